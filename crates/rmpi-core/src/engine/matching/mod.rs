//! MPI's matching rule: a message takes the oldest receive that fits, and a receive the oldest
//! message. Either takes constant time, however long the queues and whatever the wildcards.

mod key;
#[cfg(test)]
mod model;
mod queue;

pub use key::{Key, Wildcards};
pub use queue::{Order, Place, Queue};

/// Receives that wait for a message, by pattern.
pub struct Posted<T> {
    queue: Queue<T>,
    /// How many patterns of each kind wait, so that a search skips the absent kinds.
    kinds: [usize; 4],
}

impl<T> Default for Posted<T> {
    fn default() -> Self {
        Self {
            queue: Queue::default(),
            kinds: [0; 4],
        }
    }
}

impl<T> Posted<T> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    #[inline]
    pub fn push(&mut self, pattern: Key, value: T) -> Place {
        self.kinds[pattern.wildcards().index()] += 1;
        self.queue.push(pattern, value)
    }

    #[inline]
    pub fn remove(&mut self, place: Place) -> T {
        let (pattern, value) = self.queue.remove(place);
        self.kinds[pattern.wildcards().index()] -= 1;
        value
    }

    /// Removes the oldest receive that `message` fits.
    #[inline]
    pub fn take(&mut self, message: Key) -> Option<T> {
        let kinds = &self.kinds;
        let by_hash = |queue: &mut Queue<T>| {
            let mut oldest = None;
            for wildcards in Wildcards::ALL_KINDS
                .into_iter()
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
            .queue
            .find(|pattern| pattern.matches(message), by_hash)?;
        Some(self.remove(place))
    }
}

impl<T> Queue<T> {
    /// In a queue of messages, the oldest that `pattern` fits.
    #[inline]
    pub fn first_match(&mut self, pattern: Key) -> Option<Place> {
        self.find(
            |message| pattern.matches(message),
            |queue| queue.oldest_with(pattern.wildcards(), pattern),
        )
    }
}
