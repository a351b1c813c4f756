//! Gives a board to one collective at a time, in an order that is the same on every rank.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Poll, Waker};

use crate::Runtime;
use crate::board::Held;
use crate::runtime::Guarded;

/// The board of one series of collectives.
pub(crate) enum Seat {
    /// After so many collectives that could have used one.
    Empty {
        calls: u32,
        was_refused: bool,
    },
    Ready(Held),
    Refused,
}

impl Default for Seat {
    fn default() -> Seat {
        Seat::Empty {
            calls: 0,
            was_refused: false,
        }
    }
}

/// A seat for collectives that may overlap.
pub(crate) struct Lane {
    begun: AtomicU64,
    state: Guarded<State>,
}

#[derive(Default)]
struct State {
    seat: Seat,
    serving: u64,
    /// Later turns that wait, or with `None` have been given up.
    later: BTreeMap<u64, Option<Waker>>,
}

/// A place in a lane's order. It must be entered or skipped.
#[derive(Clone, Copy)]
pub(crate) struct Turn(u64);

impl Lane {
    pub fn new(runtime: &'static Runtime) -> Lane {
        let (begun, state) = (AtomicU64::new(0), Guarded::new(runtime, State::default()));
        Lane { begun, state }
    }

    #[inline]
    pub fn next_turn(&self) -> Turn {
        // A rank's threads must order their collectives on one communicator themselves.
        let turn = self.begun.load(Relaxed);
        self.begun.store(turn + 1, Relaxed);
        Turn(turn)
    }

    /// Lends the seat once all earlier turns have ended. [`Lane::leave`] must follow. Only a task may
    /// have to wait here, since its waker is cloned under the lock.
    #[inline]
    pub fn enter(&self, Turn(turn): Turn) -> impl Future<Output = Seat> {
        poll_fn(move |context| {
            self.state.with(|state| {
                if state.serving == turn {
                    return Poll::Ready(std::mem::take(&mut state.seat));
                }
                state.later.insert(turn, Some(context.waker().clone()));
                Poll::Pending
            })
        })
    }

    #[inline]
    pub fn leave(&self, seat: Seat) {
        self.end(|state| {
            state.seat = seat;
            true
        });
    }

    pub fn skip(&self, Turn(turn): Turn) {
        self.end(|state| {
            let is_served = state.serving == turn;
            if !is_served {
                state.later.insert(turn, None);
            }
            is_served
        });
    }

    #[inline]
    fn end(&self, is_served: impl FnOnce(&mut State) -> bool) {
        let next = self.state.with(|state| {
            let mut next = is_served(state).then_some(None);
            while let Some(None) = next {
                state.serving += 1;
                next = (!state.later.is_empty()).then(|| state.later.remove(&state.serving))?;
            }
            next.flatten()
        });
        next.into_iter().for_each(Waker::wake);
    }
}
