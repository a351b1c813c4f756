//! Joins the ranks' timelines on one clock, and writes them in the Trace Event format that Perfetto opens.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use rmpi_job::RankMessage;
use rmpi_job::diagnosis::{Event, EventKind, Testimony};
use serde_json::json;

use crate::supervisor::{Job, Observer};

const FORMAT_VERSION: u32 = 1;

/// Instants as (a host's time, the reference time).
#[derive(Clone, Default)]
struct Clock(Vec<(u64, u64)>);

impl Clock {
    /// The offset drifts evenly from the first reading to the last. With none, this is the reference.
    fn to_reference(&self, local: u64) -> i64 {
        let offset = |&(local, reference): &(u64, u64)| reference as i64 - local as i64;
        let correction = match &self.0[..] {
            [] => 0,
            [only] => offset(only),
            [first, .., last] => {
                let part =
                    (local as i64 - first.0 as i64) as f64 / (last.0 - first.0).max(1) as f64;
                offset(first) + (part * (offset(last) - offset(first)) as f64) as i64
            }
        };
        local as i64 + correction
    }
}

#[derive(Default)]
struct Timeline {
    names: Vec<String>,
    events: Vec<Event>,
}

struct Arrow {
    id: usize,
    sender: u32,
}

impl Timeline {
    /// A call that was still going on when its rank reported is in the timeline more than once.
    fn keep_last_reports(&mut self) {
        let mut seen = HashSet::new();
        self.events.reverse();
        self.events.retain(|event| match event.kind {
            EventKind::Call { name, .. } => seen.insert((event.thread, event.time, name)),
            _ => true,
        });
        self.events.reverse();
    }

    fn write(
        &self,
        out: &mut impl Write,
        pid: u32,
        ranks: usize,
        arrows: &HashMap<u64, Arrow>,
    ) -> io::Result<()> {
        const FLOW: &str = r#""name":"message","cat":"message","bp":"e""#;
        let microseconds = |nanoseconds: u64| nanoseconds as f64 / 1e3;
        let names: Vec<_> = self.names.iter().map(|it| json!(it).to_string()).collect();
        for &Event { time, thread, kind } in &self.events {
            let (tid, time) = (pid as usize + thread as usize * ranks, microseconds(time));
            let mut put = |what| {
                write!(
                    out,
                    ",\n{{{what},\"pid\":{pid},\"tid\":{tid},\"ts\":{time}}}"
                )
            };
            match kind {
                EventKind::Call { name, nanoseconds } => {
                    let (name, length) = (&names[name as usize], microseconds(nanoseconds));
                    put(format!(
                        r#""name":{name},"cat":"call","ph":"X","dur":{length}"#
                    ))?;
                }
                EventKind::Sent { message } => {
                    if let Some(Arrow { id, .. }) = arrows.get(&message) {
                        put(format!(r#"{FLOW},"ph":"s","id":{id}"#))?;
                    }
                }
                // Perfetto points an arrow at whichever of its slices began later, and a receive
                // may begin before its send. So the arrow ends in a mark of its own.
                EventKind::Received { message } => {
                    if let Some(Arrow { id, sender }) = arrows.get(&message) {
                        put(format!(
                            r#""name":"from rank {sender}","cat":"message","ph":"X","dur":0"#
                        ))?;
                        put(format!(r#"{FLOW},"ph":"f","id":{id}"#))?;
                    }
                }
            }
        }
        Ok(())
    }
}

pub struct Tracer {
    file: PathBuf,
    /// By rank.
    timelines: BTreeMap<u32, Timeline>,
    /// By host.
    clocks: HashMap<usize, Clock>,
}

impl Tracer {
    pub fn new(file: PathBuf) -> Tracer {
        Tracer {
            file,
            timelines: BTreeMap::new(),
            clocks: HashMap::new(),
        }
    }

    /// Moves every event to the reference clock, counted from the first event.
    fn align(&mut self, job: &Job) {
        let clock = |rank: u32| {
            self.clocks
                .get(&job.ranks[rank as usize].host)
                .cloned()
                .unwrap_or_default()
        };
        let starts = self.timelines.iter().filter_map(|(&rank, timeline)| {
            let first = timeline.events.iter().map(|event| event.time).min()?;
            Some(clock(rank).to_reference(first))
        });
        let origin = starts.min().unwrap_or(0);
        for (&rank, timeline) in &mut self.timelines {
            let clock = clock(rank);
            for event in &mut timeline.events {
                event.time = (clock.to_reference(event.time) - origin) as u64;
            }
        }
    }

    /// An arrow for each message of which both ends were recorded.
    fn arrows(&self) -> HashMap<u64, Arrow> {
        let kinds = || {
            let timelines = self.timelines.iter();
            timelines.flat_map(|(&rank, it)| it.events.iter().map(move |event| (rank, event.kind)))
        };
        let received = kinds().filter_map(|(_, kind)| match kind {
            EventKind::Received { message } => Some(message),
            _ => None,
        });
        let received: HashSet<_> = received.collect();
        let whole = kinds()
            .zip(1..)
            .filter_map(|((sender, kind), id)| match kind {
                EventKind::Sent { message } if received.contains(&message) => {
                    Some((message, Arrow { id, sender }))
                }
                _ => None,
            });
        whole.collect()
    }

    fn write(&self, job: &Job) -> io::Result<()> {
        let (mut out, arrows) = (BufWriter::new(File::create(&self.file)?), self.arrows());
        let about = json!({"rmpiTraceVersion": FORMAT_VERSION, "program": job.title()});
        write!(
            out,
            "{{\"displayTimeUnit\":\"ns\",\"otherData\":{about},\"traceEvents\":["
        )?;
        let mut separator = "\n";
        for (&rank, timeline) in &self.timelines {
            // Viewers take process 0 for the kernel's idle task, and show the number after the name.
            let (pid, name) = (rank + 1, format!("{}, track", job.name_rank(rank)));
            let label =
                json!({"name": "process_name", "ph": "M", "pid": pid, "args": {"name": name}});
            let order = json!({"name": "process_sort_index", "ph": "M", "pid": pid, "args": {"sort_index": rank}});
            write!(out, "{separator}{label},\n{order}")?;
            separator = ",\n";
            timeline.write(&mut out, pid, job.ranks.len(), &arrows)?;
        }
        out.write_all(b"\n]}\n")?;
        out.flush()
    }
}

impl Observer for Tracer {
    fn on_message(&mut self, job: &mut Job, rank: u32, message: &RankMessage) {
        match message {
            RankMessage::Testimony(Testimony::Events { names, events }) => {
                let timeline = self.timelines.entry(rank).or_default();
                timeline.names.clone_from(names);
                timeline.events.extend(events);
            }
            &RankMessage::Testimony(Testimony::Clock { local, reference }) => {
                let clock = self
                    .clocks
                    .entry(job.ranks[rank as usize].host)
                    .or_default();
                clock.0.push((local, reference));
            }
            _ => {}
        }
    }

    fn on_finish(&mut self, job: &mut Job) {
        if self.timelines.is_empty() {
            return job
                .print("rmpirun: there is no trace, since no rank reported an MPI call\n".into());
        }
        self.timelines
            .values_mut()
            .for_each(Timeline::keep_last_reports);
        self.align(job);
        let file = self.file.display();
        match self.write(job) {
            Ok(()) => job.print(format!(
                "rmpirun: wrote the trace to {file}; open it in Perfetto\n"
            )),
            Err(error) => job.end(1, format!("cannot write {file}: {error}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Clock;

    #[test]
    fn a_clock_is_corrected_for_its_offset_and_its_drift() {
        assert_eq!(Clock(vec![]).to_reference(7), 7);
        assert_eq!(Clock(vec![(5000, 1000)]).to_reference(6000), 2000);
        assert_eq!(
            Clock(vec![(5000, 1000), (9000, 5040)]).to_reference(6000),
            2010
        );
    }
}
