//! Counts ranks into PMI's barrier.

use std::collections::HashSet;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Working,
    Waiting,
    Gone,
}

#[derive(Default)]
pub struct Fence {
    ranks: Vec<State>,
    waiting: usize,
    gone: usize,
    /// Those of the gone that nobody needs.
    excused: HashSet<u32>,
}

impl Fence {
    pub fn new(ranks: usize) -> Fence {
        Fence {
            ranks: vec![State::Working; ranks],
            waiting: 0,
            gone: 0,
            excused: HashSet::new(),
        }
    }

    pub fn enter(&mut self, rank: u32) {
        if let Some(state @ State::Working) = self.ranks.get_mut(rank as usize) {
            *state = State::Waiting;
            self.waiting += 1;
        }
    }

    /// Records that a rank has ended.
    pub fn remove(&mut self, rank: u32) {
        let before = std::mem::replace(&mut self.ranks[rank as usize], State::Gone);
        self.waiting -= usize::from(before == State::Waiting);
        self.gone += usize::from(before != State::Gone);
    }

    pub fn is_gone(&self, rank: u32) -> bool {
        self.ranks[rank as usize] == State::Gone
    }

    pub fn are_all_gone(&self) -> bool {
        self.gone == self.ranks.len()
    }

    pub fn excuse(&mut self, rank: u32) {
        self.excused.insert(rank);
    }

    /// A rank that has ended while others wait for it.
    pub fn absentee(&self) -> Option<u32> {
        let is_absent =
            |rank: &u32| self.ranks[*rank as usize] == State::Gone && !self.excused.contains(rank);
        (self.waiting > 0 && self.gone > self.excused.len())
            .then(|| (0..self.ranks.len() as u32).find(is_absent))?
    }

    /// Opens the fence if every living rank waits at it.
    pub fn try_release(&mut self) -> bool {
        if self.waiting == 0 || self.waiting + self.gone < self.ranks.len() {
            return false;
        }
        self.waiting = 0;
        self.ranks
            .iter_mut()
            .filter(|state| **state == State::Waiting)
            .for_each(|state| *state = State::Working);
        true
    }
}
