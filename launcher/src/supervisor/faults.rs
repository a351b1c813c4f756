//! What the launcher does when a rank ends, a host is lost, or the user interrupts.

use std::time::{Duration, Instant};

use rmpi_job::diagnosis::Testimony;
use rmpi_job::{LauncherMessage, RankMessage};
use rustix::process::{Signal, getpid, kill_process};

use super::Supervisor;
use super::events::Alarm;
use super::verdict::{Cause, Failure};
use crate::protocol::{Action, Audience, Ending, Exit, Order, Periods, Stage};
use crate::sys::signal_name;
use crate::topology::format_list;

/// Beyond the grace period, how long an interrupted job waits for its hosts and its reader.
const GIVE_UP_AFTER: Duration = Duration::from_secs(3);
/// How long the others run on, after a rank has failed past `MPI_Finalize`, before the user is told.
pub const OUTLIVED_AFTER: Duration = Duration::from_secs(3);
/// `timeout` signals both its child and its group, which is one request and not two.
const ECHO: Duration = Duration::from_millis(200);

impl Supervisor {
    pub(super) fn on_exit(&mut self, rank: u32, exit: Exit) {
        self.remove_rank(rank, |supervisor, world| {
            supervisor.judge_exit(world, rank, exit)
        });
    }

    /// Does all that follows a rank's end. `judge` decides what it means for the rank's world.
    fn remove_rank(&mut self, rank: u32, judge: impl FnOnce(&mut Supervisor, u32)) {
        let ((number, in_world), host) =
            (self.job.locate(rank), self.job.ranks[rank as usize].host);
        let world = self.job.worlds.get_mut(&number);
        let Some(world) = world.filter(|it| !it.fence.is_gone(in_world)) else {
            return;
        };
        world.fence.remove(in_world);
        let (is_last, is_unborn) = (world.fence.are_all_gone(), world.birth.is_some());
        self.hosts.capacities[host].load -= 1;
        self.job.excuse_from_flush(rank);
        self.names
            .retain(|_, (_, publisher)| *publisher != Some(rank));
        if is_unborn {
            // Its world has talked to no other, and so leaves their counts as they are.
            let left = Testimony::Left {
                frames_sent: 0,
                frames_received: 0,
            };
            self.on_message(rank, RankMessage::Testimony(left));
        }
        judge(self, number);
        self.fail_births_of(rank..rank + 1);
        self.check_fence(number);
        if is_last {
            self.job.worlds.remove(&number);
        }
        self.advance_spawns();
        self.release_hosts([host]);
    }

    fn announce_loss(&mut self, world: u32, rank: u32) {
        let (_, rank) = self.job.locate(rank);
        self.job
            .tell(Audience::Job(world), LauncherMessage::RankFailed { rank });
        if let Some(job) = self
            .job
            .worlds
            .get(&world)
            .map(|it| it.id)
            .filter(|_| self.job.worlds.len() > 1)
        {
            let lost = LauncherMessage::Lost {
                job,
                rank: Some(rank),
            };
            self.job.tell(Audience::OtherJobs(world), lost);
        }
    }

    fn judge_exit(&mut self, number: u32, rank: u32, mut exit: Exit) {
        // Between sessions a rank may leave, but if it fails, others may be left waiting for it.
        let is_excused = (exit.stage, exit.ending) == (Stage::Idle, Ending::Status(0));
        if exit.stage == Stage::Idle {
            exit.stage = if is_excused {
                Stage::Finalized
            } else {
                Stage::Joined
            };
        }
        let subject = self.job.name_rank(rank) + " ";
        let failure = Failure::of_exit(subject.clone(), exit);
        let how = failure.as_ref().map_or("exited", |it| &it.text);
        if self.fail_birth(
            number,
            &format!("{subject}{how}, before the end of MPI_Init"),
        ) {
            return;
        }
        let (_, in_world) = self.job.locate(rank);
        let Some(world) = self.job.worlds.get_mut(&number) else {
            return;
        };
        if exit.was_provoked && exit.ending == Ending::Signal(Signal::TERM.as_raw()) {
            self.terminated.push(rank);
        }
        if is_excused {
            world.fence.excuse(in_world);
        }
        let keeps_going =
            self.job.request.settings.keep_going && !self.job.is_stopping && !world.is_ending;
        match failure {
            // A spawned job that ended before the first death has survived nothing.
            None => {
                self.has_survivor |=
                    !exit.was_provoked && (number == 1 || self.first_death.is_some())
            }
            Some(failure)
                if keeps_going
                    && (failure.cause == Cause::Outside || exit.stage == Stage::Joined) =>
            {
                self.survive(failure);
            }
            Some(failure) if keeps_going => self.job.verdict.record(failure),
            // Past MPI_Finalize nobody waits for this rank, and the others may be writing results.
            Some(failure) if exit.stage == Stage::Finalized => {
                if self.job.verdict.status() == 0 {
                    self.events.set_alarm(Alarm::Outlived(rank), OUTLIVED_AFTER);
                }
                self.job.verdict.record(failure);
            }
            Some(failure) => self.fail_world(number, Some(failure)),
        }
        if keeps_going && exit.stage != Stage::Finalized {
            self.announce_loss(number, rank);
        }
    }

    pub(super) fn on_host_lost(&mut self, host: usize, reason: String) {
        let name = &self.job.request.hosts[host].name;
        let has_started = self.job.output.is_some();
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
        let is_there =
            |rank: &u32| self.job.ranks[*rank as usize].host == host && self.job.is_running(*rank);
        let ranks = Vec::from_iter((0..self.job.ranks.len() as u32).filter(is_there));
        let (keeps_going, is_one_job) = (
            self.job.request.settings.keep_going,
            self.job.firsts.len() == 1,
        );
        if !has_started || self.job.is_stopping || is_one_job && !keeps_going {
            self.job.fail(failure.clone());
        } else if keeps_going || ranks.is_empty() {
            self.survive(failure.clone());
        }
        for rank in ranks {
            self.remove_rank(rank, |supervisor, world| {
                match supervisor.fail_birth(world, &format!("{}{}", failure.subject, failure.text))
                {
                    true => {}
                    false if keeps_going => supervisor.announce_loss(world, rank),
                    false
                        if supervisor.job.is_stopping
                            || supervisor.job.worlds[&world].is_ending => {}
                    false => supervisor.fail_world(world, Some(failure.clone())),
                }
            });
        }
    }

    /// With `--keep-going`, a death counts only if no rank finishes.
    fn survive(&mut self, failure: Failure) {
        self.job.print(format!(
            "rmpirun: {}{}; the job goes on\n",
            failure.subject, failure.text
        ));
        self.first_death.get_or_insert(failure);
    }

    pub(super) fn check_fence(&mut self, job: u32) {
        let Some(world) = self.job.worlds.get_mut(&job) else {
            return;
        };
        // In a job that is being ended, ranks that handle SIGTERM still get through MPI_Finalize.
        if !(self.job.is_stopping || world.is_ending || self.job.request.settings.keep_going)
            && let Some(rank) = world.fence.absentee().map(|it| world.ranks.start + it)
        {
            let failure = Failure {
                cause: Cause::Exit,
                status: 1,
                subject: self.job.name_rank(rank) + " ",
                text: "exited while other ranks wait for it in MPI_Init or MPI_Finalize".into(),
            };
            self.fail_world(job, Some(failure));
        } else if !(world.is_ending && world.birth.is_some()) && world.fence.try_release() {
            self.job.order_world(job, &Order::Release { job });
        }
    }

    pub(super) async fn on_signal(&mut self, signal: Signal) {
        match signal {
            Signal::USR1 | Signal::USR2 | Signal::TSTP if self.job.ranks.is_empty() => {}
            Signal::USR1 | Signal::USR2 => self.job.order_all(&Order::Signal(signal.as_raw())),
            Signal::TSTP => self.suspend().await,
            Signal::QUIT if !self.job.ranks.is_empty() && !self.job.is_stopping => {
                self.want_picture(true)
            }
            _ if self
                .interrupted_at
                .is_some_and(|first| first.elapsed() > ECHO) =>
            {
                self.job.order_all(&Order::Kill);
                self.events.set_alarm(Alarm::GiveUp, Duration::from_secs(1));
            }
            _ => {
                if signal == Signal::TERM {
                    self.job.order_all(&Order::AllowSaving);
                }
                let reason = format!("the job was ended by {}", signal_name(signal.as_raw()));
                self.interrupt(128 + signal.as_raw() as u8, reason);
            }
        }
    }

    /// Ends the job within a bounded time, even if a host or the reader of our output is stuck.
    pub(super) fn interrupt(&mut self, status: u8, reason: String) {
        self.job.end(status, reason);
        self.interrupted_at.get_or_insert_with(Instant::now);
        self.events.set_alarm(Alarm::Overdue, self.time_to_end());
    }

    /// Ctrl-Z stops the ranks with the launcher, and tells the daemons not to expect beats.
    async fn suspend(&mut self) {
        self.job.order_all(&Order::Signal(Signal::STOP.as_raw()));
        self.job.order_all(&Order::Suspended(true));
        tokio::time::sleep(Duration::from_millis(50)).await;
        let _ = kill_process(getpid(), Signal::STOP);
        self.job.order_all(&Order::Suspended(false));
        self.job.order_all(&Order::Signal(Signal::CONT.as_raw()));
    }

    pub(super) fn time_to_end(&self) -> Duration {
        Periods::of(&self.job.request.settings).grace + GIVE_UP_AFTER
    }

    /// Tells of each kill, and of the first host's wait of each kind.
    pub(super) fn on_handling(&mut self, host: usize, action: Action, names: &str) {
        let periods = Periods::of(&self.job.request.settings);
        let is_first = self.actions.insert(action);
        let text = match action {
            Action::AwaitLeftovers | Action::AwaitSaving if !is_first => return,
            Action::AwaitLeftovers => format!("the ranks have exited; waiting for {names}"),
            Action::EndLeftovers => {
                format!(
                    "ending what the ranks left running: {names}. --linger-period gives it longer"
                )
            }
            Action::AwaitSaving => {
                self.events
                    .set_alarm(Alarm::GiveUp, periods.saving + GIVE_UP_AFTER);
                format!(
                    "waiting up to {} s (--grace-period) for {names} to handle SIGTERM; a second \
                     signal ends the job at once",
                    periods.saving.as_secs()
                )
            }
            Action::Kill => format!("sending SIGKILL to {names}, which SIGTERM has not ended"),
        };
        let host = &self.job.request.hosts[host].name;
        self.notify(format!("on {host}, {text}"));
    }

    pub(super) fn notify(&self, text: String) {
        if !self.job.request.options.quiet {
            self.job.print(format!("rmpirun: {text}\n"));
        }
    }

    /// The ranks that we ended, and then why.
    pub(super) fn explanation(&mut self) -> String {
        let why = self.job.verdict.explanation();
        self.terminated.sort_unstable();
        if why.is_empty() || self.job.request.options.quiet {
            return why;
        }
        let located = Vec::from_iter(self.terminated.iter().map(|&rank| self.job.locate(rank)));
        let line = |ended: &[(u32, u32)]| {
            let noun = if ended.len() == 1 { "rank" } else { "ranks" };
            let ranks = format_list(&Vec::from_iter(ended.iter().map(|it| it.1)));
            match ended[0].0 {
                1 => format!("rmpirun: ended {noun} {ranks} with SIGTERM\n"),
                job => format!("rmpirun: ended {noun} {ranks} of job {job} with SIGTERM\n"),
            }
        };
        located
            .chunk_by(|a, b| a.0 == b.0)
            .map(line)
            .chain([why])
            .collect()
    }
}
