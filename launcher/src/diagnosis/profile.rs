//! Gathers the ranks' profiles, prints where the time went, and writes the page.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;

use rmpi_job::RankMessage;
use rmpi_job::diagnosis::{Profile, Testimony};

use super::page;
use crate::supervisor::{Job, Observer};

const MOST_CALLS_PRINTED: usize = 12;
const MOST_RANKS_PRINTED: usize = 64;
const CALLS_PER_RANK: usize = 3;

/// By rank.
pub type Profiles = BTreeMap<u32, Profile>;

/// One call, over all ranks.
pub struct CallSummary<'a> {
    pub name: &'a str,
    pub count: u64,
    pub nanoseconds: u64,
    /// The most time that one rank spent in it, and that rank.
    pub most: (u64, u32),
}

/// The costliest first.
pub fn by_call(profiles: &Profiles) -> Vec<CallSummary<'_>> {
    let mut summaries = BTreeMap::new();
    for (&rank, profile) in profiles {
        for call in &profile.calls {
            let blank = CallSummary {
                name: &call.name,
                count: 0,
                nanoseconds: 0,
                most: (0, rank),
            };
            let summary = summaries.entry(&call.name).or_insert(blank);
            summary.count += call.count;
            summary.nanoseconds += call.nanoseconds;
            summary.most = summary.most.max((call.nanoseconds, rank));
        }
    }
    let mut summaries: Vec<_> = summaries.into_values().collect();
    summaries.sort_by_key(|call| Reverse(call.nanoseconds));
    summaries
}

pub fn time_in_calls(profile: &Profile) -> u64 {
    profile.calls.iter().map(|call| call.nanoseconds).sum()
}

pub fn total_time(profiles: &Profiles) -> u64 {
    profiles.values().map(|rank| rank.nanoseconds).sum()
}

pub fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

/// With three digits, as in "1.23 s" or "123 ms".
pub fn duration(nanoseconds: u64) -> String {
    let decimals = match nanoseconds.max(1).ilog10() {
        ..3 | 11.. => 0,
        power => 2 - power as usize % 3,
    };
    let text = format!(
        "{:.decimals$?}",
        std::time::Duration::from_nanos(nanoseconds)
    );
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(0));
    format!("{number} {unit}")
}

fn table(profiles: &Profiles) -> Result<String, std::fmt::Error> {
    let (mut text, calls) = (String::new(), by_call(profiles));
    let calls = &calls[..calls.len().min(MOST_CALLS_PRINTED)];
    let width = calls
        .iter()
        .map(|call| call.name.len())
        .max()
        .unwrap_or(0)
        .max(4);
    writeln!(
        text,
        "  {:width$} {:>11} {:>11} {:>7}  most on one rank",
        "call", "calls", "mean a rank", "share"
    )?;
    for call in calls {
        let mean = duration(call.nanoseconds / profiles.len() as u64);
        let share = percent(call.nanoseconds, total_time(profiles));
        let (name, count, most, rank) = (call.name, call.count, duration(call.most.0), call.most.1);
        writeln!(
            text,
            "  {name:width$} {count:>11} {mean:>11} {share:>6.1}%  {most} (rank {rank})"
        )?;
    }
    writeln!(text, "\n  rank       time  in calls  costliest calls")?;
    for (rank, profile) in profiles.iter().take(MOST_RANKS_PRINTED) {
        let mut calls: Vec<_> = profile.calls.iter().collect();
        calls.sort_by_key(|call| Reverse(call.nanoseconds));
        let share = |nanoseconds| percent(nanoseconds, profile.nanoseconds);
        let calls = calls.iter().take(CALLS_PER_RANK);
        let calls: Vec<_> = calls
            .map(|call| format!("{} {:.1}%", call.name, share(call.nanoseconds)))
            .collect();
        let (time, inside) = (duration(profile.nanoseconds), share(time_in_calls(profile)));
        writeln!(
            text,
            "  {rank:>4} {time:>10} {inside:>8.1}%  {}",
            calls.join(", ")
        )?;
    }
    if profiles.len() > MOST_RANKS_PRINTED {
        writeln!(text, "  The page shows the other ranks.")?;
    }
    Ok(text)
}

pub struct Profiler {
    page: PathBuf,
    profiles: Profiles,
}

impl Profiler {
    pub fn new(page: PathBuf) -> Profiler {
        Profiler {
            page,
            profiles: Profiles::new(),
        }
    }
}

impl Observer for Profiler {
    fn on_message(&mut self, _job: &mut Job, rank: u32, message: &RankMessage) {
        if let RankMessage::Testimony(Testimony::Profile(profile)) = message {
            self.profiles.insert(rank, profile.clone());
        }
    }

    fn on_finish(&mut self, job: &mut Job) {
        if self.profiles.is_empty() {
            return job.print(
                "rmpirun: there is no profile, since no rank reached MPI_Finalize\n".into(),
            );
        }
        let (heard, ranks) = (self.profiles.len(), job.ranks.len());
        let table = table(&self.profiles).expect("a string takes any text");
        job.print(format!(
            "rmpirun: where the time went, on {heard} of {ranks} ranks\n{table}"
        ));
        let host = |rank: &crate::placement::Placed| job.request.hosts[rank.host].name.as_str();
        let hosts: Vec<_> = job.ranks.iter().map(host).collect();
        let html = page::render(&job.title(), &hosts, &self.profiles);
        let file = self.page.display();
        match std::fs::write(&self.page, html) {
            Ok(()) => job.print(format!(
                "rmpirun: wrote the profile and the traffic to {file}\n"
            )),
            Err(error) => job.end(1, format!("cannot write {file}: {error}")),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn durations_have_three_digits() {
        assert_eq!(
            [60, 1_234, 45_678_000, 1_049_000_000, 7_200_000_000_000].map(super::duration),
            ["60 ns", "1.23 µs", "45.7 ms", "1.05 s", "7200 s"]
        );
    }
}
