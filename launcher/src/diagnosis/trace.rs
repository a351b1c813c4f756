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

    /// A number for each message of which both ends were recorded.
    fn arrows(&self) -> HashMap<u64, usize> {
        let kinds = || {
            self.timelines
                .values()
                .flat_map(|it| &it.events)
                .map(|event| event.kind)
        };
        let received = kinds().filter_map(|kind| match kind {
            EventKind::Received { message } => Some(message),
            _ => None,
        });
        let received: HashSet<_> = received.collect();
        let whole = kinds().filter_map(|kind| match kind {
            EventKind::Sent { message } => received.contains(&message).then_some(message),
            _ => None,
        });
        whole.zip(1..).collect()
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
            // Viewers take process 0 for the kernel's idle task.
            let pid = rank + 1;
            let label = json!({"name": "process_name", "ph": "M", "pid": pid, "args": {"name": job.name_rank(rank)}});
            let order = json!({"name": "process_sort_index", "ph": "M", "pid": pid, "args": {"sort_index": rank}});
            write!(out, "{separator}{label},\n{order}")?;
            separator = ",\n";
            let names: Vec<_> = timeline
                .names
                .iter()
                .map(|name| json!(name).to_string())
                .collect();
            for Event { time, thread, kind } in &timeline.events {
                let microseconds = |nanoseconds: &u64| *nanoseconds as f64 / 1e3;
                let (tid, time) = (
                    u64::from(pid) + u64::from(*thread) * job.ranks.len() as u64,
                    microseconds(time),
                );
                let what = match kind {
                    EventKind::Call { name, nanoseconds } => {
                        let (name, length) = (&names[*name as usize], microseconds(nanoseconds));
                        format!(r#""name":{name},"cat":"call","ph":"X","dur":{length}"#)
                    }
                    EventKind::Sent { message } | EventKind::Received { message } => {
                        let Some(id) = arrows.get(message) else {
                            continue;
                        };
                        let phase = if matches!(kind, EventKind::Sent { .. }) {
                            "s"
                        } else {
                            "f"
                        };
                        format!(
                            r#""name":"message","cat":"message","ph":"{phase}","bp":"e","id":{id}"#
                        )
                    }
                };
                write!(
                    out,
                    ",\n{{{what},\"pid\":{pid},\"tid\":{tid},\"ts\":{time}}}"
                )?;
            }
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
