//! How the ranks of a host end, by themselves or by order, and everything that they started.

use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitStatus, getpgid, kill_process, kill_process_group};

use super::rank::Which;
use super::{Daemon, family};
use crate::protocol::{Ending, Exit, Report};

/// How long the children of finished ranks get to end by themselves, as a `tee` would.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Running,
    /// Every rank has exited, but something that one started has not.
    Lingering {
        until: Instant,
    },
    /// SIGTERM has been sent.
    Stopping {
        until: Instant,
    },
    Finished,
}

impl Phase {
    pub fn deadline(self) -> Option<Instant> {
        match self {
            Phase::Lingering { until } | Phase::Stopping { until } => Some(until),
            Phase::Running | Phase::Finished => None,
        }
    }
}

impl Daemon {
    pub(super) fn advance_phase(&mut self) {
        let is_due = self
            .phase
            .deadline()
            .is_some_and(|deadline| Instant::now() >= deadline);
        let phase = self.phase;
        match phase {
            Phase::Running if !self.all_ranks_have_exited() => {}
            Phase::Finished => {}
            _ if !self.reap() => self.finish(),
            Phase::Running => {
                self.phase = Phase::Lingering {
                    until: Instant::now() + LINGER,
                }
            }
            Phase::Lingering { .. } if is_due => self.stop(),
            Phase::Stopping { .. } if is_due => self.kill(),
            _ => {}
        }
    }

    fn all_ranks_have_exited(&self) -> bool {
        !self.plans.is_empty()
            && self.ranks.len() == self.plans.len()
            && self.ranks.iter().all(|rank| rank.process.is_none())
    }

    pub(super) fn stop(&mut self) {
        if matches!(self.phase, Phase::Stopping { .. } | Phase::Finished) {
            return;
        }
        self.reap();
        for index in 0..self.ranks.len() {
            self.serve_rank(index, Which::Control);
            self.serve_rank(index, Which::Pmi);
            // A rank whose sockets have closed was already dying, perhaps as the cause of all this.
            let rank = &mut self.ranks[index];
            rank.is_provoked = rank.ports.pmi.is_open();
        }
        let grace_period = self
            .job
            .as_ref()
            .map_or(Duration::ZERO, |job| job.grace_period);
        self.phase = Phase::Stopping {
            until: Instant::now() + grace_period,
        };
        // A rank that aborted is left to flush its output and exit, which it does when PMI closes.
        let spared: Vec<Pid> = self
            .ranks
            .iter()
            .filter(|r| r.has_aborted)
            .filter_map(|r| r.process)
            .collect();
        let doomed = family::descendants().into_iter();
        for process in
            doomed.filter(|&p| getpgid(Some(p)).is_ok_and(|group| !spared.contains(&group)))
        {
            // A stopped process takes the first signal only after the second.
            for signal in [Signal::TERM, Signal::CONT] {
                let _ = kill_process(process, signal);
            }
        }
        self.ranks
            .iter_mut()
            .filter(|rank| rank.has_aborted)
            .for_each(|rank| rank.ports.pmi.close());
    }

    pub(super) fn kill(&mut self) {
        if self.phase == Phase::Finished {
            return;
        }
        self.ranks
            .iter_mut()
            .for_each(|rank| rank.is_provoked = true);
        self.signal_ranks(Signal::KILL);
        family::kill_all(|process, status| self.record_exit(process, status));
        self.finish();
    }

    pub(super) fn signal_ranks(&self, signal: Signal) {
        for group in self.ranks.iter().filter_map(|rank| rank.process) {
            let _ = kill_process_group(group, signal);
        }
    }

    /// Reports the ranks that have ended, and says whether any process is left.
    pub(super) fn reap(&mut self) -> bool {
        family::reap(|process, status| self.record_exit(process, status))
    }

    fn record_exit(&mut self, process: Pid, status: WaitStatus) {
        let Some(index) = self
            .ranks
            .iter()
            .position(|rank| rank.process == Some(process))
        else {
            return;
        };
        self.serve_rank(index, Which::Control);
        self.serve_rank(index, Which::Pmi);
        let rank = &mut self.ranks[index];
        rank.process = None;
        rank.ports.input.close();
        rank.forward_leftovers(&mut self.buffer, &mut self.uplink);
        let ending = match status.terminating_signal() {
            Some(signal) => Ending::Signal(signal),
            None => Ending::Status(status.exit_status().unwrap_or(1) as u8),
        };
        let took_our_signal =
            self.phase != Phase::Running && ending == Ending::Signal(Signal::TERM.as_raw());
        let was_provoked = rank.is_provoked || rank.has_aborted || took_our_signal;
        let exit = Exit {
            ending,
            stage: rank.stage,
            was_provoked,
        };
        self.uplink.report(&Report::Exited {
            rank: rank.number,
            exit,
        });
    }

    fn finish(&mut self) {
        for rank in &mut self.ranks {
            rank.forward_leftovers(&mut self.buffer, &mut self.uplink);
        }
        self.ranks.clear();
        self.plans.clear();
        self.pmi = Default::default();
        self.uplink.report(&Report::Finished);
        self.phase = Phase::Finished;
    }
}
