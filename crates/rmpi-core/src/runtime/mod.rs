//! A rank's engine with what surrounds it: the lock, waiting, tasks and the service thread.

mod call;
mod errands;
mod exit;
mod lifecycle;
mod lock;
mod manners;
mod remote;
mod service;
mod tasks;
mod threads;
mod unwinding;
mod wait;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use rmpi_job::{Job, Settings};
use rmpi_transport::Peer;

pub use call::{Call, CallGuard, Site};
pub(crate) use errands::Errands;
use lock::{BiasedLock, Guard};
use manners::Manners;
pub use remote::{Exposure, WindowKey};
use service::Service;
pub(crate) use tasks::Driver;
use tasks::Tasks;
use wait::Dormitory;

use crate::diagnosis::Diagnosis;
use crate::engine::Engine;
use crate::{Context, Result};

/// One rank. Any thread may call it.
pub struct Runtime {
    engine: BiasedLock<Engine>,
    me: Peer,
    hosts: Arc<[u32]>,
    settings: Settings,
    job: Option<&'static Job>,
    tasks: Tasks,
    manners: Manners,
    dormitory: Dormitory,
    service: Service,
    pub(crate) diagnosis: Diagnosis,
    /// What finalizing waits for besides messages.
    pub(crate) errands: Errands,
    /// In a simulation, what a blocked call does in place of spinning or sleeping.
    pause: Option<Box<dyn Fn() + Send + Sync>>,
    /// Whether a transport may hold a frame that a wait should send on its way.
    held_output: AtomicBool,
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

    #[inline]
    pub fn host_of(&self, peer: Peer) -> u32 {
        self.hosts[peer.index()]
    }

    /// As in "rank 3 on b".
    pub(crate) fn name_of(&self, peer: Peer) -> String {
        match self.job {
            Some(job) => format!("{peer} on {}", job.host_name(peer.0)),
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
        self.job
    }

    /// Whether the job has more ranks on this host than it has CPUs.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.manners.is_crowded()
    }

    /// A context that no rank has used or will make again.
    pub fn fresh_context(&self) -> Context {
        Context::made_by(self.me, self.next_context.fetch_add(1, Relaxed))
    }

    /// The size above which messages to `peer` change protocol, unless no transport carries them.
    pub fn eager_limit(&self, peer: Peer) -> Option<usize> {
        self.engine().eager_limit(peer)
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
        match self.express(|engine| engine.is_untroubled().then_some(())) {
            Some(()) => Ok(()),
            None => self.check_context_in_full(context),
        }
    }

    #[inline(never)]
    fn check_context_in_full(&self, context: Context) -> Result<()> {
        self.engine().protocol.check_context(context)
    }

    /// Whether a wait may begin by spinning on one peer alone.
    #[inline]
    pub(crate) fn may_spin(&self) -> bool {
        !self.manners.is_sharing() && !self.tasks.any()
    }

    /// Tries one of the engine's shortcuts.
    #[inline(always)]
    pub(crate) fn express<T>(&self, shortcut: impl FnOnce(&mut Engine) -> Option<T>) -> Option<T> {
        self.engine.if_biased(shortcut)
    }

    #[inline(always)]
    pub(crate) fn engine(&self) -> Locked<'_> {
        Locked {
            guard: Some(self.engine.lock()),
            runtime: self,
        }
    }
}

/// The engine, locked. Unlocking pays what it has come to owe other threads.
pub(crate) struct Locked<'a> {
    /// `None` only while it is being dropped.
    guard: Option<Guard<'a, Engine>>,
    runtime: &'a Runtime,
}

#[cold]
fn unlock_and_pay(mut engine: Guard<'_, Engine>, runtime: &Runtime) {
    let debts = engine.protocol.signals.take_debts();
    drop(engine);
    runtime.without_unwinding(|| debts.pay());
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
        self.runtime
            .held_output
            .store(self.may_hold_output, Relaxed);
        if self.protocol.signals.has_debts()
            && let Some(engine) = self.guard.take()
        {
            unlock_and_pay(engine, self.runtime);
        }
    }
}
