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

struct State {
    schedule: Schedule,
    /// `None` once the run is over.
    holder: Option<usize>,
    failure: Option<Failure>,
}

pub struct Turns {
    state: Mutex<State>,
    handed_to: Vec<Condvar>,
}

impl Turns {
    pub fn new(schedule: Schedule) -> Self {
        Self {
            handed_to: (0..schedule.ranks()).map(|_| Condvar::new()).collect(),
            state: Mutex::new(State {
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
            self.await_turn(rank, self.state());
            // Rust 1.89 takes an assignment before an endless loop for unused.
            result.replace(body(runtime));
            self.state().schedule.retire(rank);
            loop {
                // An idle turn pauses.
                runtime.progress();
            }
        }));
        if !panic.is::<Dismissal>() {
            self.end(&mut self.state(), Some(Failure::Panic(rank, panic)));
        }
        result
    }

    /// Ends the rank's turn, and returns at its next. A thread that a body started runs freely.
    pub fn pause(&self, rank: usize) {
        let mut state = self.state();
        if state.holder.is_some() && !IS_RANK.get() {
            drop(state);
            return thread::yield_now();
        }
        if state.holder.is_some() {
            match state.schedule.next() {
                Ok(Some(next)) => {
                    state.holder = Some(next);
                    self.handed_to[next].notify_one();
                }
                ended => self.end(&mut state, ended.err().map(Failure::Stall)),
            }
        }
        self.await_turn(rank, state);
    }

    pub fn take_failure(&self) -> Option<Failure> {
        self.state().failure.take()
    }

    fn await_turn(&self, rank: usize, state: MutexGuard<'_, State>) {
        let is_anothers = |state: &mut State| state.holder.is_some_and(|holder| holder != rank);
        let waited = self.handed_to[rank].wait_while(state, is_anothers);
        let is_over = waited
            .unwrap_or_else(PoisonError::into_inner)
            .holder
            .is_none();
        if is_over {
            resume_unwind(Box::new(Dismissal));
        }
    }

    fn end(&self, state: &mut State, failure: Option<Failure>) {
        state.holder = None;
        state.failure = state.failure.take().or(failure);
        self.handed_to.iter().for_each(Condvar::notify_all);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        locked(&self.state)
    }
}
