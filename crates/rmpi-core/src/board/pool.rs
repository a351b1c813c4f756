//! Keeps the boards of freed communicators, so that the next with the same ranks maps nothing.
//!
//! Each rank has its own mapping and pool. The board's first rank takes it for all of them at once,
//! which it can do only after each has given it back. A rank unmaps an idle board only by retiring
//! it, which the same word decides.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, OnceLock};

use rmpi_job::locked;
use rmpi_job::machine::Place;
use rmpi_transport::Peer;
use rmpi_transport::shm::Ticket;

use super::Board;

const MOST_IDLE: usize = 16;

#[derive(Default)]
pub(crate) struct Pool {
    state: Mutex<State>,
    /// Where this process is bound, as of its first board.
    pub place: OnceLock<Place>,
}

#[derive(Default)]
struct State {
    /// The longest idle first.
    idle: VecDeque<Box<Board>>,
    held: usize,
}

impl Pool {
    /// How many boards are in use.
    pub fn held(&self) -> usize {
        locked(&self.state).held
    }

    pub fn hold(&'static self, board: Box<Board>) -> Held {
        locked(&self.state).held += 1;
        Held(Some(board), self)
    }

    /// For the first of `members`: takes a board that they have all given back.
    pub fn claim(&'static self, members: impl Iterator<Item = Peer> + Clone) -> Option<Held> {
        self.take(|board| {
            (board.members.iter().copied()).eq(members.clone()) && board.header().claim(board.ranks)
        })
    }

    /// For the others: the board that the first has claimed.
    pub fn find(&'static self, ticket: Ticket) -> Option<Held> {
        self.take(|board| board.ticket() == ticket)
    }

    fn take(&'static self, is_it: impl Fn(&Board) -> bool) -> Option<Held> {
        let mut state = locked(&self.state);
        let at = state.idle.iter().rposition(|board| is_it(board))?;
        state.held += 1;
        Some(Held(state.idle.remove(at), self))
    }

    pub fn clear(&self) {
        locked(&self.state).idle.clear();
    }
}

/// A board in use, which goes back to the pool when dropped.
pub(crate) struct Held(Option<Box<Board>>, &'static Pool);

impl Deref for Held {
    type Target = Board;

    #[inline(always)]
    fn deref(&self) -> &Board {
        self.0.as_ref().expect("it is held")
    }
}

impl DerefMut for Held {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Board {
        self.0.as_mut().expect("it is held")
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut state = locked(&self.1.state);
        state.held -= 1;
        if let Some(board) = self.0.take().filter(|board| !board.members.is_empty()) {
            board.header().give_back();
            state.idle.push_back(board);
        }
        let mut excess = state.idle.len().saturating_sub(MOST_IDLE);
        state.idle.retain(|board| {
            let goes = excess > 0 && board.header().retire();
            excess -= usize::from(goes);
            !goes
        });
    }
}
