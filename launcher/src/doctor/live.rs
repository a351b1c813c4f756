//! The live test: a ping-pong between pairs of hosts. A pair that does badly is tried again before it
//! is accused, and not at all if its hosts were too busy to tell.

use std::collections::BTreeMap;
use std::ffi::OsString;

use serde::Serialize;

use super::Patient;
use super::findings::{Findings, Severity};
use super::jobs::{self, Runner};
use super::load::{BENCHMARK_FLAG, Load};

pub const PROGRAM: &str = "rmpi-bench";
const SMALL: u32 = 8;
const LARGE: u32 = 1 << 20;
const SMALL_TRIPS: u32 = 200;
const LARGE_TRIPS: u32 = 8;
const SECONDS: u32 = 15;
const DEAD_AFTER_SECONDS: u32 = 10;
/// Up to this many hosts every pair is tried. Beyond, each host meets `FEW_ROUNDS` others.
const ALL_PAIRS_UP_TO: usize = 8;
const FEW_ROUNDS: usize = 3;
/// An offer, its answer, the payload and an acknowledgement.
const MESSAGES_PER_LARGE: f64 = 4.0;
/// How often a slow pair runs again alone, and how many pairs do.
const SOLO_TURNS: usize = 3;
const MOST_SOLOISTS: usize = 16;
/// How many times worse than the good pairs a slow one is, and a faulty one.
const SLOW: f64 = 2.0;
const FAULTY: f64 = 4.0;
/// The [`Load::share`] from which load may have slowed a run, and that from which a host is called busy.
const DISTURBED: f64 = 0.1;
const BUSY: f64 = 0.3;

#[derive(Clone, Debug, Serialize)]
pub struct Pair {
    pub transport: &'static str,
    pub hosts: [String; 2],
    /// The best figures of all its runs.
    #[serde(flatten)]
    pub outcome: Outcome,
    /// Those that came to an end.
    #[serde(skip)]
    pub runs: Vec<Run>,
    /// Why the last of the others did not.
    #[serde(skip)]
    failure: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub figures: (f64, f64),
    pub loads: [Load; 2],
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Outcome {
    Measured {
        microseconds: f64,
        megabytes_per_second: f64,
    },
    Dead {
        error: String,
    },
}

/// Rounds in which no host appears twice, by the circle method of tournaments.
pub fn rounds(hosts: usize) -> Vec<Vec<[usize; 2]>> {
    // With an odd number, the host that meets the made-up last one sits the round out.
    let circle = hosts.next_multiple_of(2).saturating_sub(1);
    let count = if hosts <= ALL_PAIRS_UP_TO {
        circle
    } else {
        FEW_ROUNDS
    };
    let round = |index: usize| {
        let pivot = index * circle / count;
        let others = (1..=circle / 2)
            .map(|step| [(pivot + step) % circle, (pivot + circle - step) % circle]);
        let pairs = others
            .chain([[pivot, circle]])
            .map(|[a, b]| [a.min(b), a.max(b)]);
        pairs
            .filter(|&[_, second]| second < hosts)
            .collect::<Vec<_>>()
    };
    (0..count)
        .map(round)
        .filter(|pairs| !pairs.is_empty())
        .collect()
}

pub fn measure(runner: &Runner, transport: &'static str, patients: &[&Patient]) -> Vec<Pair> {
    let words = |text: String| Vec::from_iter(text.split(' ').map(OsString::from));
    let arguments = [
        words(format!("--mca btl self,{transport} --mca link_timeout {DEAD_AFTER_SECONDS}")),
        vec![runner.own_name()],
        words(format!("{BENCHMARK_FLAG} PingPong -msgsz {SMALL},{LARGE} -iter {SMALL_TRIPS},{LARGE_TRIPS} -pause 0 -msgwr off -msgrd off")),
    ].concat();
    let rounds = rounds(patients.len());
    let schedule = rounds.concat();
    let hosts = |index: usize| schedule[index].map(|it| &patients[it].host);
    let run = |&index: &usize| {
        let ended = runner.run(&hosts(index), SECONDS, &arguments);
        let ended = ended.map_err(|complaint| jobs::gist(&complaint))?;
        Run::read(&ended.output).ok_or(format!("{PROGRAM} printed no result"))
    };
    let untried = |index| Pair::new(transport, hosts(index).map(|it| it.name.clone()));
    let mut pairs = Vec::from_iter((0..schedule.len()).map(untried));
    let run_together = |pairs: &mut [Pair], indexes: &[usize]| {
        for (&index, result) in indexes.iter().zip(jobs::in_parallel(indexes, run)) {
            pairs[index].add(result);
        }
    };
    // Every pair, and then each that has done badly, perhaps by chance.
    for _ in 0..2 {
        let (usual, mut start) = (Usual::among(&pairs), 0);
        for round in &rounds {
            let is_due =
                |&it: &usize| pairs[it].runs.is_empty() || usual.shortfall(&pairs[it]) > SLOW;
            let due = Vec::from_iter((start..start + round.len()).filter(is_due));
            run_together(&mut pairs, &due);
            start += round.len();
        }
    }
    // The others in a round may have been what slowed a pair, or kept its hosts busy.
    for turn in 0..SOLO_TURNS {
        let (usual, mut busy) = (Usual::among(&pairs), busy_hosts(&pairs));
        let is_due = |&index: &usize| {
            let pair = &pairs[index];
            let checks_load = turn == 0
                && !pair.runs.is_empty()
                && pair.hosts.iter().any(|it| busy.contains_key(it));
            busy.retain(|host, _| !checks_load || !pair.hosts.contains(host));
            checks_load || usual.shortfall(pair) > SLOW
        };
        for index in Vec::from_iter((0..pairs.len()).filter(is_due).take(MOST_SOLOISTS)) {
            run_together(&mut pairs, &[index]);
        }
    }
    pairs
}

impl Run {
    /// The columns are bytes, repetitions, microseconds and megabytes a second.
    fn read(output: &str) -> Option<Run> {
        let cell = |size: u32, column: usize| {
            let mut rows = output.lines().map(str::split_whitespace);
            let mut row = rows.find(|row| row.clone().next() == Some(&size.to_string()))?;
            row.nth(column)?.parse().ok()
        };
        Some(Run {
            figures: (cell(SMALL, 2)?, cell(LARGE, 3)?),
            loads: [0, 1].map(|rank| Load::read(output, rank)),
        })
    }

    /// Whether its ranks' waits for a CPU come to half of the time that it lost.
    fn is_slowed_by_load(&self, usual: &Usual) -> bool {
        let total = |(time, rate): (f64, f64)| {
            2.0 * (f64::from(SMALL_TRIPS) * time + f64::from(LARGE_TRIPS * LARGE) / rate)
        };
        let lost = total(self.figures) - total((usual.microseconds, usual.megabytes_per_second));
        let disturbed = self.loads.iter().filter(|it| it.share() > DISTURBED);
        disturbed.map(|it| it.waiting_microseconds).sum::<f64>() > lost.max(0.0) / 2.0
    }

    /// Ranks wait for a CPU while they wait for a slow link too. So this asks whether a large message
    /// would have been slow with whole CPUs, and no delay in the small ones that go with it.
    fn lacks_bandwidth(&self, usual: &Usual) -> bool {
        let ((time, rate), large) = (self.figures, f64::from(LARGE));
        let cpu = 1.0 - self.loads[0].share().max(self.loads[1].share());
        (large / rate - MESSAGES_PER_LARGE * time) * cpu
            > FAULTY * large / usual.megabytes_per_second
    }
}

/// The hosts that were busy in every run, each with its least load.
fn busy_hosts(pairs: &[Pair]) -> BTreeMap<String, f64> {
    let mut hosts = BTreeMap::<String, f64>::new();
    for pair in pairs {
        for (host, load) in pair
            .runs
            .iter()
            .flat_map(|run| pair.hosts.iter().zip(run.loads))
        {
            let least = hosts.entry(host.clone()).or_insert(1.0);
            *least = least.min(load.share());
        }
    }
    hosts.retain(|_, least| *least > BUSY);
    hosts
}

/// What a good pair does: the better quartile, since one bad host spoils up to half of the pairs.
struct Usual {
    microseconds: f64,
    megabytes_per_second: f64,
}

impl Usual {
    fn among(pairs: &[Pair]) -> Usual {
        let (mut times, mut rates): (Vec<f64>, Vec<f64>) =
            pairs.iter().filter_map(Pair::figures).unzip();
        times.sort_by(f64::total_cmp);
        rates.sort_by(|a, b| b.total_cmp(a));
        let quartile = |figures: &[f64]| figures.get(figures.len() / 4).copied().unwrap_or(0.0);
        Usual {
            microseconds: quartile(&times),
            megabytes_per_second: quartile(&rates),
        }
    }

    /// How many times worse the pair is. Latency counts half, as it varies with the distance.
    fn shortfall(&self, pair: &Pair) -> f64 {
        pair.figures().map_or(0.0, |(time, rate)| {
            (time / self.microseconds / 2.0).max(self.megabytes_per_second / rate)
        })
    }
}

impl Pair {
    pub fn new(transport: &'static str, hosts: [String; 2]) -> Pair {
        let (outcome, runs) = (
            Outcome::Dead {
                error: String::new(),
            },
            Vec::new(),
        );
        Pair {
            transport,
            hosts,
            outcome,
            runs,
            failure: None,
        }
    }

    pub fn add(&mut self, result: Result<Run, String>) {
        match result {
            Ok(run) => {
                let (time, rate) = self.figures().unwrap_or(run.figures);
                self.outcome = Outcome::Measured {
                    microseconds: time.min(run.figures.0),
                    megabytes_per_second: rate.max(run.figures.1),
                };
                self.runs.push(run);
            }
            Err(error) => {
                self.failure = Some(error.clone());
                if self.runs.is_empty() {
                    self.outcome = Outcome::Dead { error };
                }
            }
        }
    }

    fn is_slowed_by_load(&self, usual: &Usual) -> bool {
        let slowed = self.runs.iter().filter(|it| it.is_slowed_by_load(usual));
        2 * slowed.count() >= self.runs.len()
            && !self.runs.iter().all(|it| it.lacks_bandwidth(usual))
    }

    fn figures(&self) -> Option<(f64, f64)> {
        match self.outcome {
            Outcome::Measured {
                microseconds,
                megabytes_per_second,
            } => Some((microseconds, megabytes_per_second)),
            Outcome::Dead { .. } => None,
        }
    }
}

const LOAD_CURE: &str =
    "see with top what else runs there, and run the doctor again when it has ended";

/// Names the hosts on which other work competed with the whole live test.
pub fn check_load(pairs: &[Pair], findings: &mut Findings) {
    for host in busy_hosts(pairs).keys() {
        let text =
            "the host is busy: ranks had to wait for a CPU, so its figures understate its links";
        findings.warn("load", host, text, LOAD_CURE);
    }
}

/// Judges the pairs of one transport.
pub fn check(pairs: &[Pair], findings: &mut Findings) {
    let usual = Usual::among(pairs);
    let describe = |(time, rate): (f64, f64)| format!("{time:.2} us, {rate:.0} MB/s");
    let typical = describe((usual.microseconds, usual.megabytes_per_second));
    let mut good = Vec::new();
    for pair in pairs {
        let (transport, label, [first, second]) =
            (pair.transport, pair.hosts.join(" to "), &pair.hosts);
        let repeat = format!(
            "rmpirun -v --mca btl self,{transport} --host {first},{second} {PROGRAM} PingPong"
        );
        let cure = format!("check their links, routes and firewalls, and repeat with: {repeat}");
        let own = pair.figures().map(describe).unwrap_or_default();
        if let Some(error) = pair.failure.as_ref().filter(|_| !pair.runs.is_empty()) {
            let text = format!("this pair failed in one run, and worked in another\n{error}");
            findings.warn(transport, &label, text, &cure);
        }
        match (&pair.outcome, usual.shortfall(pair)) {
            (Outcome::Dead { error }, _) => findings.fault(
                transport,
                &label,
                format!("this pair is dead\n{error}"),
                cure,
            ),
            (_, times) if times > SLOW && pair.is_slowed_by_load(&usual) => findings.warn(
                "load",
                &label,
                format!("too busy to judge over {transport}: the ranks waited for a CPU, and made {own}, against {typical}"),
                LOAD_CURE,
            ),
            (_, times) if times > SLOW => {
                let severity = if times > FAULTY {
                    Severity::Fault
                } else {
                    Severity::Warning
                };
                findings.add(
                    severity,
                    transport,
                    &label,
                    format!("this pair is slow: {own}, against {typical}"),
                    Some(cure),
                );
            }
            _ => good.push(pair),
        }
    }
    match good.as_slice() {
        [] => {}
        [only] => findings.ok(
            only.transport,
            &only.hosts.join(" to "),
            only.figures().map(describe).unwrap_or_default(),
        ),
        [first, ..] => findings.ok(
            first.transport,
            &format!("{} pairs", good.len()),
            format!("typically {typical}"),
        ),
    }
}
