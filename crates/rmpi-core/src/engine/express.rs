//! The shortest way for a blocking receive: when nothing else is going on, the next frame from its
//! sender can only be its message or no concern of matching yet, so it needs no operation at all.

use rmpi_datatype::Buffer;
use rmpi_transport::Peer;

use super::payload::Payload;
use super::wire::Frame;
use super::{Engine, Key};

impl Engine {
    /// The size of the message, if it came promptly and whole. Otherwise nothing has changed.
    #[inline(always)]
    pub fn receive_express(&mut self, buffer: &Buffer, from: Peer, key: Key) -> Option<usize> {
        let protocol = &self.protocol;
        let is_quiet = protocol.posted.is_empty()
            && protocol.early.queue.is_empty()
            && protocol.backlogged.is_empty()
            && protocol.operations.attended == 0
            && !protocol.trouble.exists()
            && protocol.observers.is_none()
            && !self.may_hold_output;
        if !is_quiet {
            return None;
        }
        let into = Payload(buffer).whole()?;
        let size = self
            .links
            .first()?
            .take_next(from, Frame::Eager(key).head(), into)?;
        self.protocol.frames.received += 1;
        self.count_unheard(size);
        Some(size)
    }
}
