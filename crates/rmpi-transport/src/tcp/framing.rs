//! Frames in a stream of bytes: the body's length, the head, then the body. It does no I/O.

use crate::{Head, MAX_FRAME_BYTES, Peer, Sink};

pub const PREFIX_BYTES: usize = 4 + Head::BYTES;

#[inline]
pub fn prefix(head: Head, len: usize) -> [u8; PREFIX_BYTES] {
    let mut prefix = [0; PREFIX_BYTES];
    prefix[..4].copy_from_slice(&(len as u32).to_le_bytes());
    prefix[4..].copy_from_slice(&head.to_bytes());
    prefix
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the stream is corrupt: a frame claims {0} bytes")]
pub struct Oversized(usize);

/// Takes the stream in pieces of any size.
#[derive(Default)]
pub struct Deframer {
    /// The start of a prefix that the last piece ended in.
    torn: Vec<u8>,
    owed: usize,
}

impl Deframer {
    /// How many bytes the unfinished frame still lacks.
    #[inline]
    pub fn owed(&self) -> usize {
        self.owed
    }

    /// Accounts for bytes that went straight into the sink's landing.
    #[inline]
    pub fn landed(&mut self, from: Peer, len: usize, sink: &mut dyn Sink) {
        self.owed -= len;
        sink.landed(from, len);
    }

    #[inline]
    pub fn feed(
        &mut self,
        from: Peer,
        mut bytes: &[u8],
        sink: &mut dyn Sink,
    ) -> Result<(), Oversized> {
        if self.owed > 0 && !bytes.is_empty() {
            sink.more(from, self.take_body(&mut bytes));
        }
        while let Some([a, b, c, d, head @ ..]) = self.take_prefix(&mut bytes) {
            let len = u32::from_le_bytes([a, b, c, d]) as usize;
            if len > MAX_FRAME_BYTES {
                return Err(Oversized(len));
            }
            self.owed = len;
            let first = self.take_body(&mut bytes);
            sink.frame(from, Head::from_bytes(head), len, first);
        }
        Ok(())
    }

    #[inline]
    fn take_body<'a>(&mut self, bytes: &mut &'a [u8]) -> &'a [u8] {
        let (body, rest) = bytes.split_at(self.owed.min(bytes.len()));
        self.owed -= body.len();
        *bytes = rest;
        body
    }

    #[inline]
    fn take_prefix(&mut self, bytes: &mut &[u8]) -> Option<[u8; PREFIX_BYTES]> {
        if self.torn.is_empty()
            && let Some((prefix, rest)) = bytes.split_first_chunk()
        {
            *bytes = rest;
            return Some(*prefix);
        }
        let (part, rest) = bytes.split_at(bytes.len().min(PREFIX_BYTES - self.torn.len()));
        *bytes = rest;
        self.torn.extend_from_slice(part);
        let prefix = self.torn[..].try_into().ok()?;
        self.torn.clear();
        Some(prefix)
    }
}
