//! What is known about a message.

use crate::{Datatype, address, engine};

/// The sender, tag and length of a message that was received or probed.
#[derive(Clone, Copy, Debug)]
pub struct Status(pub(crate) engine::Status);

impl Status {
    /// The rank that sent the message.
    ///
    /// # Panics
    /// If there was no message: the receive was from `None`, or was cancelled.
    /// [`sender`](Self::sender) covers those cases.
    #[inline]
    #[track_caller]
    pub fn source(&self) -> usize {
        self.sender()
            .expect("a receive that was cancelled or from `None` has no source")
    }

    /// The rank that sent the message, if there was one.
    #[inline]
    pub fn sender(&self) -> Option<usize> {
        address::index(self.0.source).filter(|_| !self.0.cancelled)
    }

    /// The message's tag, or 0 if there was no message.
    #[inline]
    pub fn tag(&self) -> i32 {
        self.0.tag.0.max(0)
    }

    /// The length of the message.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.0.bytes
    }

    /// How many `T` the message holds, unless it ends inside one.
    #[inline]
    pub fn count<T: Datatype>(&self) -> Option<usize> {
        let size = T::layout().size();
        (self.bytes().is_multiple_of(size)).then(|| self.bytes() / size.max(1))
    }

    /// Whether the receive was cancelled before a message matched it.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled
    }
}
