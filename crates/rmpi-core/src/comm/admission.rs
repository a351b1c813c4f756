//! Lets only so many of a communicator's non-blocking collectives run at once. The others hold their
//! arguments, but no algorithm's state and no messages.
//!
//! All ranks start them in one order, and the oldest that has not ended always runs. So none waits
//! for ever. A file's communicator has no such collectives, and admits its atomic accesses.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use crate::Runtime;
use crate::runtime::Guarded;

const MOST_RUNNING: u64 = 64;

#[derive(Default)]
struct State {
    begun: u64,
    ended: u64,
    waiting: VecDeque<Option<Waker>>,
}

pub(crate) struct Admission(Guarded<State>);

/// Counts as running until it is dropped.
pub(crate) struct Admitted<'a>(&'a Admission);

impl Admission {
    pub fn new(runtime: &'static Runtime) -> Admission {
        Admission(Guarded::new(runtime, State::default()))
    }

    /// Its first poll takes its place in line, and it must then be polled to its end.
    #[inline]
    pub fn enter(&self) -> impl Future<Output = Admitted<'_>> {
        let mut place = None;
        poll_fn(move |context| {
            // A waker may be the program's, so it is cloned and dropped outside the lock.
            let mut waker = None;
            let mut is_admitted = |waker: &mut Option<Waker>| {
                self.0.with(|state| {
                    let is_new = place.is_none();
                    let place = *place.get_or_insert(state.begun);
                    state.begun += u64::from(is_new);
                    let Some(ahead) = place.checked_sub(state.ended + MOST_RUNNING) else {
                        return true;
                    };
                    match state.waiting.get_mut(ahead as usize) {
                        Some(earlier) if waker.is_some() => std::mem::swap(earlier, waker),
                        Some(_) => {}
                        None => state.waiting.push_back(None),
                    }
                    false
                })
            };
            let is_admitted = is_admitted(&mut waker) || {
                waker = Some(context.waker().clone());
                is_admitted(&mut waker)
            };
            match is_admitted {
                true => Poll::Ready(Admitted(self)),
                false => Poll::Pending,
            }
        })
    }
}

impl Drop for Admitted<'_> {
    #[inline]
    fn drop(&mut self) {
        let next = self.0.0.with(|state| {
            state.ended += 1;
            state.waiting.pop_front()
        });
        next.flatten().into_iter().for_each(Waker::wake);
    }
}
