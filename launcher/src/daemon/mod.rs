//! The daemon: one process on each host, which starts that host's ranks, serves them and ends them.
//!
//! It is one thread around one `poll`, and it knows the job only through the launcher's orders.

mod environment;
mod handover;
mod inspection;
mod jobs;
mod listener;
mod origin;
pub mod pmi;
mod port;
mod processes;
mod rank;
mod reconnection;
mod serving;
mod shutdown;
mod spawn;
mod substitution;
mod uplink;
mod watchdog;

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rmpi_job::reconnect::Requests;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::Signal;

pub use handover::{REJOIN_FLAG, hand_over_standard_streams};
pub use watchdog::{FLAG, call_back, fork_local, serve_standard_streams};

use crate::protocol::{Order, Periods, Report};
use crate::sys::{self, SignalQueue};
use rank::{Rank, Which};
use shutdown::Phase;

const READ_BYTES: usize = 64 << 10;

struct Daemon {
    uplink: uplink::Uplink,
    signals: SignalQueue,
    spawner: spawn::Spawner,
    jobs: BTreeMap<u32, jobs::Job>,
    /// Those that have been started, in ascending order.
    ranks: Vec<Rank>,
    /// See [`Order::Finish`].
    may_finish: bool,
    periods: Periods,
    /// Standard input that the launcher waits to hear of, and whether that was its end.
    input_in_flight: Option<bool>,
    phase: Phase,
    wait: Option<shutdown::Wait>,
    /// See [`Order::AllowSaving`].
    allows_saving: bool,
    requests: Requests,
    buffer: Vec<u8>,
}

enum Ready {
    Uplink,
    Signals,
    Requests,
    Rank(usize, Which),
}

impl Daemon {
    fn new(input: OwnedFd, output: OwnedFd) -> Result<Daemon> {
        let signals = [
            Signal::CHILD,
            Signal::TERM,
            Signal::INT,
            Signal::HUP,
            Signal::USR1,
            Signal::USR2,
        ];
        let hangups_are_ignored = sys::is_ignored(Signal::HUP);
        let signals: Vec<_> = signals
            .into_iter()
            .filter(|&s| s != Signal::HUP || !hangups_are_ignored)
            .collect();
        let signals = SignalQueue::new(&signals)?;
        rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?;
        processes::adopt_orphans()?;
        let mut uplink = uplink::Uplink::new(input, output)?;
        uplink.report(&Report::Ready {
            cpus: crate::topology::Hardware::of_this_host().context("cannot list the CPUs")?,
            machine: rmpi_job::dynamic::this_machine(),
        });
        Ok(Daemon {
            uplink,
            signals,
            spawner: spawn::Spawner::new(),
            jobs: BTreeMap::new(),
            ranks: Vec::new(),
            may_finish: false,
            periods: Periods::default(),
            input_in_flight: None,
            phase: Phase::Running,
            wait: None,
            allows_saving: false,
            requests: Requests::open().context("cannot make a pipe for the ranks' requests")?,
            buffer: vec![0; READ_BYTES],
        })
    }

    fn serve(mut self) -> Result<()> {
        loop {
            self.start_next_rank();
            self.advance_input();
            self.uplink.tend();
            if self.uplink.is_lost() {
                self.stop();
            }
            self.advance_phase();
            self.forget_ended_jobs();
            self.uplink.tend();
            if self.phase == Phase::Finished && self.uplink.is_settled() {
                return Ok(());
            }
            for ready in self.poll()? {
                match ready {
                    Ready::Uplink => {
                        let orders = self.uplink.receive(&mut self.buffer)?;
                        orders.into_iter().for_each(|order| self.obey(order));
                    }
                    Ready::Signals => self.take_signals(),
                    Ready::Requests => self.serve_requests(),
                    Ready::Rank(index, which) => self.serve_rank(index, which),
                }
            }
        }
    }

    fn poll(&self) -> Result<Vec<Ready>> {
        let requests = (Ready::Requests, PollFd::new(&self.requests, PollFlags::IN));
        let signals = (Ready::Signals, PollFd::new(&self.signals.0, PollFlags::IN));
        let uplink = self.uplink.interests().map(|fd| (Ready::Uplink, fd));
        let own = [requests].into_iter().chain(uplink).chain([signals]);
        let served = if self.uplink.is_full() {
            &[]
        } else {
            &self.ranks[..]
        };
        let of_ranks = served.iter().enumerate().flat_map(|(index, rank)| {
            rank.interests()
                .map(move |(which, fd)| (Ready::Rank(index, which), fd))
        });
        // Ranks come first, because an order or a signal may do away with them.
        let (meanings, mut fds): (Vec<_>, Vec<_>) = of_ranks.chain(own).unzip();
        let has_work = self.phase == Phase::Running
            && (self.jobs.values().any(jobs::Job::is_starting) || self.uplink.is_lost());
        let deadline = self
            .uplink
            .deadline()
            .into_iter()
            .chain(self.wait.as_ref().map(|wait| wait.next_look))
            .min();
        let timeout = match deadline {
            _ if has_work => Some(Duration::ZERO),
            deadline => deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())),
        };
        match rustix::event::poll(
            &mut fds,
            timeout.map(Timespec::try_from).transpose()?.as_ref(),
        ) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error).context("cannot wait for the ranks"),
        }
        let ready = meanings
            .into_iter()
            .zip(&fds)
            .filter(|(_, fd)| !fd.revents().is_empty());
        Ok(ready.map(|(meaning, _)| meaning).collect())
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Watch { .. } | Order::Suspended(_) => {}
            Order::Describe(plan) => {
                self.periods = plan.periods;
                self.jobs.insert(plan.universe.job, jobs::Job::new(plan));
            }
            Order::Start { job, host, ranks } => {
                if let Some(job) = self.jobs.get_mut(&job) {
                    (job.plan.universe.host, job.ranks) = (host, ranks);
                }
            }
            Order::Release { job } => self.release_fence(job),
            Order::Value { job, key, value } => self.answer_lookup(job, key, value),
            Order::Tell(audience, message) => self.tell(audience, message),
            Order::End { job, signal } => Signal::from_named_raw(signal)
                .into_iter()
                .for_each(|it| self.end_job(job, it)),
            Order::Finish => self.may_finish = true,
            Order::Input(bytes) => self.accept_input(&bytes),
            Order::Credit { source, bytes } => {
                if let Some(rank) = self.rank(source.rank) {
                    rank.grant(source.stream, bytes);
                }
            }
            Order::Signal(number) => Signal::from_named_raw(number)
                .into_iter()
                .for_each(|s| self.signal_ranks(s)),
            Order::ReadStacks => self.report_stacks(),
            Order::AllowSaving => self.allows_saving = true,
            Order::Stop => self.stop(),
            Order::Kill => self.kill(),
        }
    }

    fn take_signals(&mut self) {
        while let Some(signal) = self.signals.take() {
            match signal {
                Signal::CHILD => _ = self.reap(),
                Signal::USR1 | Signal::USR2 => {}
                _ => {
                    // A scheduler sends its SIGTERM to every process of the job.
                    self.allows_saving |= signal == Signal::TERM;
                    let reason = format!(
                        "the daemon was ended by {}",
                        sys::signal_name(signal.as_raw())
                    );
                    self.uplink.forgo_repair();
                    self.fail(128 + signal.as_raw() as u8, reason);
                }
            }
        }
    }

    fn fail(&mut self, status: u8, reason: String) {
        self.uplink.report(&Report::Failed { status, reason });
        self.stop();
    }

    fn rank(&mut self, number: u32) -> Option<&mut Rank> {
        let index = self
            .ranks
            .binary_search_by_key(&number, |rank| rank.number)
            .ok()?;
        Some(&mut self.ranks[index])
    }
}
