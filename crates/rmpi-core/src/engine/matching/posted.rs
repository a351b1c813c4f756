//! Receives that wait for a message.
//!
//! They lie in the order they were posted, with gaps where some have been matched. While messages
//! come in that order too, only the front is looked at, and nothing is hashed.

use super::index::Index;
use super::queue::SHORT;
use super::{Key, Wildcards};
use crate::engine::OperationId;

/// Gaps are closed when they outnumber the receives by this much.
const SLACK: usize = 4096;
const GAP: OperationId = OperationId(u32::MAX);

#[derive(Default)]
pub struct Posted {
    entries: Vec<(Key, OperationId)>,
    /// The first entry that is no gap.
    front: usize,
    waiting: usize,
    /// Holds the receives among the first `indexed` entries.
    index: Index,
    indexed: usize,
    /// The entry of each indexed receive, by operation.
    places: Vec<u32>,
    /// Which kinds of pattern have been indexed, so that a search skips the others.
    kinds: [bool; 4],
}

impl Posted {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.waiting == 0
    }

    #[inline]
    pub fn is_one(&self) -> bool {
        self.waiting == 1
    }

    #[inline(always)]
    pub fn push(&mut self, pattern: Key, receive: OperationId) {
        self.entries.push((pattern, receive));
        self.waiting += 1;
    }

    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.entries.len() != self.entries.capacity()
    }

    /// The oldest receive, if all so far have been matched in their order.
    #[inline(always)]
    pub fn first_of_run(&self) -> Option<(Key, OperationId)> {
        let is_run = self.indexed == 0 && self.front + self.waiting == self.entries.len();
        (self.entries.get(self.front).copied()).filter(|_| is_run && self.front < SLACK)
    }

    /// Says whether that was the last.
    #[inline(always)]
    pub fn remove_first_of_run(&mut self) -> bool {
        self.entries[self.front].1 = GAP;
        (self.front, self.waiting) = (self.front + 1, self.waiting - 1);
        if self.waiting == 0 {
            self.entries.clear();
            self.front = 0;
        }
        self.waiting == 0
    }

    pub fn remove(&mut self, receive: OperationId) {
        self.index_the_rest();
        self.remove_at(self.places[receive.0 as usize] as usize);
    }

    /// Removes the oldest receive that `message` fits.
    #[inline(always)]
    pub fn take(&mut self, message: Key) -> Option<OperationId> {
        if self.entries.get(self.front)?.0.matches(message) {
            return Some(self.remove_at(self.front));
        }
        self.search(message)
    }

    #[inline(never)]
    fn search(&mut self, message: Key) -> Option<OperationId> {
        let rest = &self.entries[self.front..];
        if rest.len() <= SHORT {
            let fits = |&(pattern, receive): &(Key, _)| receive != GAP && pattern.matches(message);
            let at = rest.iter().position(fits)?;
            return Some(self.remove_at(self.front + at));
        }
        if self.indexed < self.entries.len() {
            self.index_the_rest();
        }
        let key_of = |at: u32| self.entries[at as usize].0;
        if self.kinds == [true, false, false, false] {
            let at = self.index.take_oldest(message, key_of)?;
            return Some(self.leave_gap(at as usize));
        }
        let kinds = Wildcards::ALL_KINDS.into_iter();
        let kinds = kinds.filter(|kind| self.kinds[kind.index()]);
        let found = kinds.filter_map(|kind| self.index.oldest(message.opened(kind), key_of));
        let at = found.min()?;
        Some(self.remove_at(at as usize))
    }

    #[inline(never)]
    fn index_the_rest(&mut self) {
        let first = self.indexed.max(self.front);
        for (at, &(pattern, receive)) in (first as u32..).zip(&self.entries[first..]) {
            if receive != GAP {
                let row = receive.0 as usize;
                if row >= self.places.len() {
                    self.places.resize(row + 1, 0);
                }
                self.places[row] = at;
                self.kinds[pattern.wildcards().index()] = true;
                self.index.append(at, |at| self.entries[at as usize].0);
            }
        }
        self.indexed = self.entries.len();
    }

    #[inline(always)]
    fn remove_at(&mut self, at: usize) -> OperationId {
        if at < self.indexed {
            self.index.remove(at as u32, self.entries[at].0);
        }
        self.leave_gap(at)
    }

    #[inline(always)]
    fn leave_gap(&mut self, at: usize) -> OperationId {
        let receive = std::mem::replace(&mut self.entries[at].1, GAP);
        self.waiting -= 1;
        if self.waiting == 0 {
            self.entries.clear();
            (self.front, self.indexed, self.kinds) = (0, 0, [false; 4]);
        } else if self.entries.len() > 2 * self.waiting + SLACK {
            self.close_gaps();
        } else {
            // So a receive that stands for long, as a window's does, leaves the others a short list.
            while self.entries.pop_if(|last| last.1 == GAP).is_some() {}
            self.indexed = self.indexed.min(self.entries.len());
            while self.entries[self.front].1 == GAP {
                self.front += 1;
            }
        }
        receive
    }

    #[cold]
    fn close_gaps(&mut self) {
        self.entries.retain(|&(_, receive)| receive != GAP);
        (self.front, self.indexed, self.index) = (0, 0, Index::default());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Context, Rank, Tag};

    #[test]
    fn one_receive_that_never_matches_does_not_keep_the_gaps_behind_it() {
        let key = |tag| Key::new(Context::WORLD, Rank(0), Tag(tag));
        let mut posted = Posted::default();
        posted.push(key(0), OperationId(0));
        posted.push(key(1), OperationId(1));
        for number in 1..4 * SLACK as u32 {
            posted.push(key(1), OperationId(number + 1));
            assert_eq!(posted.take(key(1)), Some(OperationId(number)));
            assert!(posted.entries.len() <= SLACK + 4);
        }
        assert_eq!(posted.take(key(0)), Some(OperationId(0)));
    }
}
