//! Lets one rank's thread run at a time.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use rmpi_job::locked;

use super::Stall;
use super::schedule::Schedule;
use crate::Runtime;

pub type Panic = Box<dyn Any + Send>;

pub enum Failure {
    Stall(Stall),
    Panic(usize, Panic),
}

/// Unwinds a thread that is still inside a call when the run is over.
struct Dismissal;

thread_local! {
    static IS_RANK: Cell<bool> = const { Cell::new(false) };
}

struct Relay {
    schedule: Schedule,
    /// `None` once the run is over.
    holder: Option<usize>,
    failure: Option<Failure>,
}

pub struct Baton {
    relay: Mutex<Relay>,
    handed_to: Vec<Condvar>,
}

impl Baton {
    pub fn new(schedule: Schedule) -> Self {
        Self {
            handed_to: (0..schedule.ranks()).map(|_| Condvar::new()).collect(),
            relay: Mutex::new(Relay {
                schedule,
                holder: Some(0),
                failure: None,
            }),
        }
    }

    /// The life of a rank's thread, which lasts until the run is over.
    pub fn run<T>(
        &self,
        rank: usize,
        runtime: &'static Runtime,
        body: impl Fn(&'static Runtime) -> T,
    ) -> Option<T> {
        IS_RANK.set(true);
        let mut result = None;
        let Err(panic) = catch_unwind(AssertUnwindSafe(|| -> std::convert::Infallible {
            self.await_turn(rank, self.relay());
            result = Some(body(runtime));
            self.relay().schedule.retire(rank);
            loop {
                // An idle turn pauses.
                runtime.progress();
            }
        }));
        if !panic.is::<Dismissal>() {
            self.end(&mut self.relay(), Some(Failure::Panic(rank, panic)));
        }
        result
    }

    /// Hands the baton on, and returns when it is back. A thread that a body started runs freely.
    pub fn pause(&self, rank: usize) {
        let mut relay = self.relay();
        if relay.holder.is_some() && !IS_RANK.get() {
            drop(relay);
            return thread::yield_now();
        }
        if relay.holder.is_some() {
            match relay.schedule.next() {
                Ok(Some(next)) => {
                    relay.holder = Some(next);
                    self.handed_to[next].notify_one();
                }
                ended => self.end(&mut relay, ended.err().map(Failure::Stall)),
            }
        }
        self.await_turn(rank, relay);
    }

    pub fn take_failure(&self) -> Option<Failure> {
        self.relay().failure.take()
    }

    fn await_turn(&self, rank: usize, relay: MutexGuard<'_, Relay>) {
        let is_anothers = |relay: &mut Relay| relay.holder.is_some_and(|holder| holder != rank);
        let waited = self.handed_to[rank].wait_while(relay, is_anothers);
        let is_over = waited
            .unwrap_or_else(PoisonError::into_inner)
            .holder
            .is_none();
        if is_over {
            resume_unwind(Box::new(Dismissal));
        }
    }

    fn end(&self, relay: &mut Relay, failure: Option<Failure>) {
        relay.holder = None;
        relay.failure = relay.failure.take().or(failure);
        self.handed_to.iter().for_each(Condvar::notify_all);
    }

    fn relay(&self) -> MutexGuard<'_, Relay> {
        locked(&self.relay)
    }
}
