//! A rank's engine with what surrounds it: the lock, waiting, tasks and the service thread.

mod clocks;
mod completion;
mod exit;
mod follower;
mod guarded;
mod guests;
mod lifecycle;
mod lock;
mod queue;
mod remote;
mod request;
mod service;
mod sharing;
mod tasks;
mod transports;
mod unwinding;
mod wait;

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rmpi_job::{Job, Settings};
use rmpi_transport::{Directory, Peer, Roster};

pub(crate) use completion::all_of;
pub use completion::{Completion, State};
pub(crate) use guarded::Guarded;
pub(crate) use guests::Lease;
pub use lock::BiasedLock;
use lock::Guard;
pub use remote::{Exposure, WindowKey};
pub use request::{Completer, Request};
use service::Service;
use sharing::CpuSharing;
use tasks::Tasks;
pub(crate) use tasks::poll_with;
use transports::Opener;
use wait::Sleepers;
pub(crate) use wait::Subject;

use crate::board::Pool;
use crate::diagnosis::LongWaits;
use crate::engine::Engine;
use crate::types::Pending;
use crate::{Call, CallGuard, Context, Result, Site};

/// One rank. Any thread may call it.
pub struct Runtime {
    engine: BiasedLock<Engine>,
    me: Peer,
    hosts: Arc<[u32]>,
    settings: Settings,
    /// These two are `None` in a simulation.
    directory: Option<&'static Directory>,
    opener: Option<Mutex<Opener>>,
    tasks: Tasks,
    cpu: CpuSharing,
    sleepers: Sleepers,
    service: Service,
    long_waits: LongWaits,
    /// What finalizing waits for besides messages.
    pub(crate) pending: Pending,
    pub(crate) boards: Pool,
    /// In a simulation, what a blocked call does in place of spinning or sleeping.
    pause: Option<Box<dyn Fn() + Send + Sync>>,
    /// The engine's, for waits that need no lock otherwise.
    may_hold_output: Arc<AtomicBool>,
    next_context: AtomicU64,
}

impl Runtime {
    #[inline]
    pub fn me(&self) -> Peer {
        self.me
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.hosts.len()
    }

    /// The job's hosts are numbered from 0. A guest's host may have another number in its own job.
    #[inline]
    pub fn host_of(&self, peer: Peer) -> u32 {
        let of_guest = || self.guests()?.host_of(peer);
        (self.hosts.get(peer.index()).copied().or_else(of_guest)).unwrap_or(u32::MAX)
    }

    /// As in "rank 3 on b".
    pub(crate) fn name_of(&self, peer: Peer) -> String {
        match self.directory {
            Some(directory) if self.is_guest(peer) => directory.describe(peer),
            Some(Directory { job, .. }) => format!("{peer} on {}", job.host_name(peer.0)),
            None => peer.to_string(),
        }
    }

    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// `None` in a simulation.
    #[inline]
    pub fn job(&self) -> Option<&'static Job> {
        self.directory.map(|it| it.job)
    }

    /// Empty in a simulation.
    pub fn host_name(&self) -> String {
        (self.job()).map_or_else(String::new, |job| job.host_name(job.rank()))
    }

    /// How many ranks there is room for.
    pub fn universe_size(&self) -> usize {
        (self.job()).map_or(self.size(), |job| job.universe().size as usize)
    }

    pub(crate) fn directory(&self) -> Option<&'static Directory> {
        self.directory
    }

    /// Whether the job has more ranks on this host than it has CPUs.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.cpu.is_crowded()
    }

    /// A context that no rank has used or will make again.
    pub fn fresh_context(&self) -> Context {
        if self.guests().is_some_and(|it| it.have_come()) {
            return Context::at_random();
        }
        Context::made_by(self.me, self.next_context.fetch_add(1, Relaxed))
    }

    /// The size above which messages to `peer` change protocol, unless no transport carries them.
    pub fn eager_limit(&self, peer: Peer) -> Option<usize> {
        (peer != self.me).then(|| self.engine_routed_to(peer).eager_limit(peer))?
    }

    /// The peers known to have failed, in the order they were found.
    pub fn failed_peers(&self) -> Vec<Peer> {
        self.engine().protocol.failed_peers().to_vec()
    }

    #[inline]
    pub fn failure_count(&self) -> usize {
        self.engine().protocol.failed_peers().len()
    }

    /// Why `peer` is lost, if it is.
    pub fn check_peer(&self, peer: Peer) -> Result<()> {
        self.engine().protocol.check_peer(peer)
    }

    /// From now on, the failure of just these peers does not disturb receives from any source in `context`.
    pub fn acknowledge_failures(&self, context: Context, peers: Vec<Peer>) {
        self.engine().protocol.acknowledge(context, peers);
    }

    /// Why `context` can no longer be used, if it has been revoked or has lost a rank that it needs.
    #[inline(always)]
    pub fn check_context(&self, context: Context) -> Result<()> {
        match self.step(|engine| engine.protocol.is_plain.then_some(())) {
            Some(()) => Ok(()),
            None => self.check_any_context(context),
        }
    }

    #[inline(never)]
    fn check_any_context(&self, context: Context) -> Result<()> {
        self.engine().protocol.check_context(context)
    }

    #[inline]
    pub fn enter(&self, name: &'static str, site: Site) -> CallGuard {
        Call::enter(name, site)
    }

    /// Whether the program has promised that only the thread that started the runtime will call it.
    /// Its other threads then do not count as a way out of a deadlock.
    pub fn declare_funneled(&self, is_funneled: bool) {
        self.long_waits.declare_funneled(is_funneled);
    }

    /// The engine, after any look-up that choosing a route to `peer` takes.
    fn engine_routed_to(&self, peer: Peer) -> Locked<'_> {
        let mut engine = self.engine();
        if peer == self.me || engine.link_to(peer).is_some() {
            return engine;
        }
        drop(engine);
        self.engine()
    }

    /// Takes a step of the short path, if this thread has the lock's bias. Other threads reach the
    /// same step by the general way.
    #[inline(always)]
    pub(crate) fn step<T>(&self, step: impl FnOnce(&mut Engine) -> Option<T>) -> Option<T> {
        self.engine.if_biased(step)
    }

    /// [`Runtime::step`] for one that calls a transport, and so may leave deferred work.
    #[inline(always)]
    pub(crate) fn step_with_link<T>(
        &self,
        step: impl FnOnce(&mut Engine) -> Option<T>,
    ) -> Option<T> {
        let (result, has_deferred) = self.step(
            #[inline(always)]
            |engine| Some((step(engine), engine.protocol.signals.has_deferred())),
        )?;
        if has_deferred {
            self.run_deferred();
        }
        result
    }

    #[cold]
    fn run_deferred(&self) {
        drop(self.engine());
    }

    #[inline(always)]
    pub(crate) fn engine(&self) -> Locked<'_> {
        Locked {
            guard: Some(self.engine.lock()),
            runtime: self,
        }
    }
}

/// The engine, locked. Unlocking does what it has deferred.
pub(crate) struct Locked<'a> {
    /// `None` only while it is being dropped.
    guard: Option<Guard<'a, Engine>>,
    runtime: &'a Runtime,
}

#[cold]
fn unlock_and_run_deferred(mut engine: Guard<'_, Engine>, runtime: &Runtime) {
    let deferred = engine.protocol.signals.take_deferred();
    let directory = engine.links.directory;
    drop(engine);
    directory.inspect(|it| it.show_notices());
    for peer in runtime.without_unwinding(|| deferred.run()) {
        directory.inspect(|it| it.look_up(peer));
        runtime.engine().looked_up(peer);
    }
}

impl Deref for Locked<'_> {
    type Target = Engine;

    #[inline]
    fn deref(&self) -> &Engine {
        self.guard.as_ref().expect("the engine is locked")
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Engine {
        self.guard.as_mut().expect("the engine is locked")
    }
}

impl Drop for Locked<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let has_notices = self.links.directory.is_some_and(|it| it.has_notices());
        if (has_notices || self.protocol.signals.has_deferred())
            && let Some(engine) = self.guard.take()
        {
            unlock_and_run_deferred(engine, self.runtime);
        }
    }
}
