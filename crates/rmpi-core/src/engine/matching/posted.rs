//! Receives that wait for a message.

use super::{Key, Place, Queue, Wildcards};
use crate::engine::OperationId;

/// A program that always has some receives posted pays for a shift of them only this rarely.
const MATCHED_SLACK: usize = 256;

#[derive(Default)]
pub struct Posted {
    /// The newest receives. While messages come in the order of their receives, this is all there is.
    fresh: Vec<(Key, OperationId)>,
    /// How many at the front of `fresh` have been matched.
    matched: usize,
    /// The older ones, which a message has had to pass.
    searchable: Queue<OperationId>,
    /// The place of each searchable receive, by operation.
    places: Vec<Option<Place>>,
    /// How many searchable patterns of each kind wait, so that a search skips the absent kinds.
    kinds: [usize; 4],
}

impl Posted {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.fresh.is_empty() & self.searchable.is_empty()
    }

    #[inline(always)]
    pub fn push(&mut self, pattern: Key, receive: OperationId) {
        self.fresh.push((pattern, receive));
    }

    pub fn remove(&mut self, receive: OperationId) {
        self.make_searchable();
        self.remove_at(self.places[receive.0 as usize].expect("the receive is posted"));
    }

    /// Removes the oldest receive that `message` fits.
    #[inline(always)]
    pub fn take(&mut self, message: Key) -> Option<OperationId> {
        if self.searchable.is_empty() {
            let &(pattern, receive) = self.fresh.get(self.matched)?;
            if pattern.matches(message) {
                self.matched += 1;
                if self.matched == self.fresh.len() {
                    self.fresh.clear();
                    self.matched = 0;
                } else if self.matched > self.fresh.len() / 2 + MATCHED_SLACK {
                    self.forget_matched();
                }
                return Some(receive);
            }
        }
        self.search(message)
    }

    #[cold]
    fn forget_matched(&mut self) {
        self.fresh.drain(..std::mem::take(&mut self.matched));
    }

    #[inline(never)]
    fn search(&mut self, message: Key) -> Option<OperationId> {
        if !self.fresh.is_empty() {
            self.make_searchable();
        }
        let kinds = &self.kinds;
        let by_hash = |queue: &mut Queue<OperationId>| {
            let mut oldest = queue.oldest_with(Wildcards::NONE, message);
            for &wildcards in Wildcards::ALL_KINDS[1..]
                .iter()
                .filter(|kind| kinds[kind.index()] > 0)
            {
                let found = queue.oldest_with(Wildcards::NONE, message.opened(wildcards));
                oldest = found
                    .into_iter()
                    .chain(oldest)
                    .min_by_key(|&place| queue.order(place));
            }
            oldest
        };
        let place = self
            .searchable
            .find(|pattern| pattern.matches(message), by_hash)?;
        Some(self.remove_at(place))
    }

    fn make_searchable(&mut self) {
        for (pattern, receive) in self.fresh.drain(..).skip(std::mem::take(&mut self.matched)) {
            let row = receive.0 as usize;
            if row >= self.places.len() {
                self.places.resize(row + 1, None);
            }
            self.kinds[pattern.wildcards().index()] += 1;
            self.places[row] = Some(self.searchable.push(pattern, receive));
        }
    }

    #[inline(always)]
    fn remove_at(&mut self, place: Place) -> OperationId {
        let (pattern, receive) = self.searchable.remove(place);
        self.kinds[pattern.wildcards().index()] -= 1;
        receive
    }
}
