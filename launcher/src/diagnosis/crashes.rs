//! Shows where ranks have crashed.

use rmpi_diagnosis::Symbols;
use rmpi_diagnosis::stack::{CrashReport, describe_crashes};

use crate::protocol::Inspection;
use crate::supervisor::{Job, Observer};

#[derive(Default)]
pub struct Crashes {
    /// They wait for a whole tick, so as to come after the ranks' last words and with their equals.
    unshown: Vec<(u32, CrashReport)>,
    has_waited: bool,
    symbols: Symbols,
}

impl Observer for Crashes {
    fn on_inspection(&mut self, _job: &mut Job, rank: u32, inspection: &Inspection) {
        if let Inspection::Crash(report) = inspection {
            self.unshown.push((rank, report.clone()));
        }
    }

    fn on_tick(&mut self, job: &mut Job) {
        if self.has_waited {
            self.on_finish(job);
        }
        self.has_waited = !self.unshown.is_empty();
    }

    fn on_finish(&mut self, job: &mut Job) {
        let name = |rank| match job.processes.get(&rank) {
            Some(process) => format!("{} (process {process})", job.name_rank(rank)),
            None => job.name_rank(rank),
        };
        for text in describe_crashes(&std::mem::take(&mut self.unshown), name, &mut self.symbols) {
            job.print(format!("rmpirun: {text}"));
        }
    }
}
