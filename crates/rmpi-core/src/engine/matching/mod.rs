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
