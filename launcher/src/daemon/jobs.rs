//! The jobs that have ranks on this host: starting them, ending one, and forgetting it.

use rmpi_job::LauncherMessage;
use rustix::process::{Signal, kill_process_group};

use super::shutdown::Phase;
use super::{Daemon, pmi};
use crate::protocol::{Ending, Exit, JobPlan, RankPlan, Report, Stage};

pub struct Job {
    pub plan: Box<JobPlan>,
    /// This host's ranks in ascending order.
    pub ranks: Vec<RankPlan>,
    pub started: usize,
    pub pmi: pmi::Server,
    /// Told to each rank after its welcome, since a rank may die before another has joined.
    pub failures: Vec<LauncherMessage>,
}

impl Job {
    pub fn new(plan: Box<JobPlan>) -> Job {
        let (ranks, started, pmi, failures) = Default::default();
        Job {
            plan,
            ranks,
            started,
            pmi,
            failures,
        }
    }

    pub fn is_starting(&self) -> bool {
        self.started < self.ranks.len()
    }
}

impl Daemon {
    /// One a turn, so that a host with many ranks goes on answering while it starts them.
    pub(super) fn start_next_rank(&mut self) {
        let starting = self.jobs.iter_mut().find(|(_, job)| job.is_starting());
        let Some((&number, job)) = starting.filter(|_| self.phase == Phase::Running) else {
            return;
        };
        match self
            .spawner
            .spawn(&job.plan, &job.ranks, job.started, &mut self.uplink)
        {
            Ok(rank) => {
                self.uplink.report(&rank.identify());
                self.ranks.push(rank);
            }
            Err((_, reason)) if job.plan.universe.has_parent => {
                self.uplink.report(&Report::Refused {
                    job: number,
                    reason,
                });
                return self.end_job(number, Signal::TERM);
            }
            Err((status, reason)) => return self.fail(status, reason),
        }
        job.started += 1;
        if number == 1 && !job.is_starting() {
            let wants_more = self.ranks.iter().any(|rank| rank.ports.input.is_open());
            self.uplink.report(&Report::InputTaken { wants_more });
        }
    }

    /// Ends one job while others go on.
    pub(super) fn end_job(&mut self, number: u32, signal: Signal) {
        self.reap();
        let Some(job) = self.jobs.get_mut(&number) else {
            return;
        };
        for unstarted in job.ranks.drain(job.started..) {
            let rank = job.plan.universe.first + unstarted.rank;
            let exit = Exit {
                ending: Ending::Status(1),
                stage: Stage::Outside,
                was_provoked: true,
            };
            self.uplink.report(&Report::Exited { rank, exit });
        }
        for index in 0..self.ranks.len() {
            // A wrapper may have ended before its program.
            if self.ranks[index].job != number || self.ranks[index].is_over() {
                continue;
            }
            self.provoke(index);
            let rank = &mut self.ranks[index];
            // A rank that aborted is left to flush its output and exit, which it does when PMI closes.
            match rank.has_aborted && signal == Signal::TERM {
                true => rank.ports.pmi.close(),
                false => _ = kill_process_group(rank.group, signal),
            }
        }
    }

    /// Frees the ranks of spawned jobs that are gone, with their output and all that they started.
    pub(super) fn forget_ended_jobs(&mut self) {
        let before = self.ranks.len();
        self.ranks.retain(|rank| rank.job == 1 || !rank.is_over());
        if self.ranks.len() < before || self.jobs.values().any(|job| job.ranks.is_empty()) {
            let has_ranks = |number| self.ranks.iter().any(|rank| rank.job == number);
            // Between its description and its start, a job has no host yet.
            (self.jobs).retain(|&number, job| {
                job.is_starting() || job.plan.universe.host == 0 || has_ranks(number)
            });
        }
    }
}
