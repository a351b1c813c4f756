//! What the launcher does when a rank ends, a host is lost, or the user interrupts.

use std::time::{Duration, Instant};

use rmpi_job::LauncherMessage;
use rustix::process::{Signal, getpid, kill_process};

use super::Supervisor;
use super::events::Alarm;
use super::verdict::{Cause, Failure};
use crate::protocol::{Exit, Order, Stage};
use crate::sys::signal_name;

/// Beyond the grace period, how long an interrupted job waits for its hosts and its reader.
const GIVE_UP_AFTER: Duration = Duration::from_secs(3);
/// `timeout` signals both its child and its group, which is one request and not two.
const ECHO: Duration = Duration::from_millis(200);

impl Supervisor {
    pub(super) fn on_exit(&mut self, rank: u32, exit: Exit) {
        self.fence.remove(rank);
        let keeps_going = self.job.request.settings.keep_going && !self.job.is_stopping;
        match Failure::of_exit(self.job.name_rank(rank) + " ", exit) {
            None => self.has_survivor |= !exit.was_provoked,
            Some(failure)
                if keeps_going
                    && (failure.cause == Cause::Outside || exit.stage == Stage::Joined) =>
            {
                self.survive(failure);
            }
            Some(failure) if keeps_going => self.job.verdict.record(failure),
            // Past MPI_Finalize nobody waits for this rank, and the others may be writing results.
            Some(failure) if exit.stage == Stage::Finalized => {
                self.job.verdict.record(failure);
                self.events.set_alarm(Alarm::Stop, self.grace_period());
            }
            Some(failure) => self.job.fail(failure),
        }
        if keeps_going && exit.stage != Stage::Finalized {
            self.job.tell(None, LauncherMessage::RankFailed { rank });
        }
        self.check_fence();
    }

    pub(super) fn on_host_lost(&mut self, host: usize, reason: String) {
        let name = &self.job.request.hosts[host].name;
        let has_started = !self.job.ranks.is_empty();
        let subject = if has_started {
            format!("lost host {name}: ")
        } else {
            format!("cannot start on {name}: ")
        };
        let failure = Failure {
            cause: Cause::Outside,
            status: 1,
            subject,
            text: reason,
        };
        if !(has_started && self.job.request.settings.keep_going) || self.job.is_stopping {
            return self.job.fail(failure);
        }
        self.survive(failure);
        for rank in 0..self.job.ranks.len() as u32 {
            if self.job.ranks[rank as usize].host == host && self.fence.remove(rank) {
                self.job.tell(None, LauncherMessage::RankFailed { rank });
            }
        }
        self.check_fence();
    }

    /// With `--keep-going`, a death counts only if no rank finishes.
    fn survive(&mut self, failure: Failure) {
        self.job.print(format!(
            "rmpirun: {}{}; the job goes on\n",
            failure.subject, failure.text
        ));
        self.first_death.get_or_insert(failure);
    }

    pub(super) fn check_fence(&mut self) {
        if self.job.is_stopping {
            return;
        }
        if !self.job.request.settings.keep_going
            && let Some(rank) = self.fence.absentee()
        {
            let text = "exited while other ranks wait for it in MPI_Init or MPI_Finalize".into();
            self.job.fail(Failure {
                cause: Cause::Exit,
                status: 1,
                subject: self.job.name_rank(rank) + " ",
                text,
            });
        } else if self.fence.try_release() {
            self.job.order_all(&Order::Release);
        }
    }

    pub(super) async fn on_signal(&mut self, signal: Signal) {
        match signal {
            Signal::USR1 | Signal::USR2 | Signal::TSTP if self.job.ranks.is_empty() => {}
            Signal::USR1 | Signal::USR2 => self.job.order_all(&Order::Signal(signal.as_raw())),
            Signal::TSTP => self.suspend().await,
            Signal::QUIT if !self.job.ranks.is_empty() && !self.job.is_stopping => {
                self.want_picture()
            }
            _ if self
                .interrupted_at
                .is_some_and(|first| first.elapsed() > ECHO) =>
            {
                self.job.order_all(&Order::Kill);
                self.events.set_alarm(Alarm::GiveUp, Duration::from_secs(1));
            }
            _ => {
                let reason = format!("the job was ended by {}", signal_name(signal.as_raw()));
                self.interrupt(128 + signal.as_raw() as u8, reason);
            }
        }
    }

    /// Ends the job within a bounded time, even if a host or the reader of our output is stuck.
    pub(super) fn interrupt(&mut self, status: u8, reason: String) {
        self.job.end(status, reason);
        self.interrupted_at.get_or_insert_with(Instant::now);
        self.events
            .set_alarm(Alarm::GiveUp, self.grace_period() + GIVE_UP_AFTER);
    }

    /// Ctrl-Z stops the ranks with the launcher, and tells the daemons not to expect heartbeats.
    async fn suspend(&mut self) {
        self.job.order_all(&Order::Signal(Signal::STOP.as_raw()));
        self.job.order_all(&Order::Heartbeat(None));
        tokio::time::sleep(Duration::from_millis(50)).await;
        let _ = kill_process(getpid(), Signal::STOP);
        self.job.order_all(&Order::Signal(Signal::CONT.as_raw()));
    }

    fn grace_period(&self) -> Duration {
        Duration::from_secs(self.job.request.settings.grace_period.into())
    }
}
