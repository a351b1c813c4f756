//! Reads the stacks of this host's ranks.

use rmpi_diagnosis::stack;

use super::Daemon;
use crate::protocol::{Inspection, Report};

impl Daemon {
    pub(super) fn report_stacks(&mut self) {
        for rank in &self.ranks {
            let program = rank.member.filter(|_| rank.ports.pmi.is_open());
            let stacks = match program.or(rank.process) {
                // What a wrapper has started is no child of ours, and its id may have been used again.
                Some(process) if rank.process == Some(process) || is_ours(process) => {
                    stack::of_process(process)
                }
                _ => Err("it has ended".into()),
            };
            let (rank, inspection) = (rank.number, Inspection::Stacks(stacks));
            self.uplink.report(&Report::Inspected { rank, inspection });
            self.uplink.tend();
        }
    }
}

fn is_ours(process: rustix::process::Pid) -> bool {
    rmpi_job::ancestry::ancestors(process).any(|it| it == rustix::process::getpid())
}
