//! MPI's matching rule: a message takes the oldest receive that fits, and a receive the oldest
//! message. Either takes constant time, however long the queues and whatever the wildcards.

mod index;
mod key;
#[cfg(test)]
mod model;
mod posted;
mod queue;

pub use key::{Key, Wildcards};
pub use posted::Posted;
pub use queue::{Order, Place, Queue};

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
