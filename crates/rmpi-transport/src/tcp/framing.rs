//! Frames in a stream of bytes: the body's length, the head, then the body. It does no I/O.
//!
//! The length's top bit marks a body that is lent, and asks for a receipt once all of it has been read.

use crate::{Head, MAX_FRAME_BYTES, Peer, Sink};

pub const PREFIX_BYTES: usize = 4 + Head::BYTES;

pub const RECEIPT: [u8; PREFIX_BYTES] = [0xff; PREFIX_BYTES];
const LENT: u32 = 1 << 31;

#[inline]
pub fn prefix(head: Head, len: usize, is_lent: bool) -> [u8; PREFIX_BYTES] {
    let word = len as u32 | if is_lent { LENT } else { 0 };
    let mut prefix = [0; PREFIX_BYTES];
    prefix[..4].copy_from_slice(&word.to_le_bytes());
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
    /// Whether the latest frame was lent and has no receipt yet.
    is_lent: bool,
    has_receipt: bool,
}

/// No frame follows a loan until its receipt has arrived, so neither needs counting.
pub struct Receipts {
    /// The peer's loan has been read to its end.
    pub due: bool,
    pub arrived: bool,
}

impl Deframer {
    /// How many bytes the unfinished frame still lacks.
    #[inline]
    pub fn owed(&self) -> usize {
        self.owed
    }

    #[inline]
    pub fn take_receipts(&mut self) -> Receipts {
        Receipts {
            due: self.owed == 0 && std::mem::take(&mut self.is_lent),
            arrived: std::mem::take(&mut self.has_receipt),
        }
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
        while let Some(prefix @ [a, b, c, d, head @ ..]) = self.take_prefix(&mut bytes) {
            if prefix == RECEIPT {
                self.has_receipt = true;
                continue;
            }
            let word = u32::from_le_bytes([a, b, c, d]);
            let len = (word & !LENT) as usize;
            if len > MAX_FRAME_BYTES {
                return Err(Oversized(len));
            }
            (self.owed, self.is_lent) = (len, word & LENT != 0);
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
