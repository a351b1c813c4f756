//! How frames leave on a link. Small ones are copied. A long one goes from the program's memory to
//! the kernel, in *spans* that take turns on the link's sockets. Within one host, the longest are lent.
//!
//! Of a long frame only what has been acknowledged counts as taken, so the engine still has the rest
//! if the link breaks. Once all is written, what is still under way is copied, and the send ends.

use std::collections::VecDeque;

use rustix::net::SendFlags;

use super::framing::Kind;
use super::outlet::{GATHER_BYTES, Outlet, Sending};
use crate::session::{Resend, Stream, after};
use crate::{Body, Head};

/// A frame up to this size is taken whole, and is copied out of what has been read with others.
pub const COPY_BYTES: usize = 8 << 10;
/// From this size, the copy that a loan saves outweighs pinning its pages and waiting for its receipt.
/// Between hosts a receipt takes too long for that.
pub const LEND_BYTES: usize = 4 << 20;
/// Bounds for a span on a link with stripes. The receiver reads them in order, so the kernel must
/// be able to hold one while another is read.
const STRIPE_BYTES: (usize, usize) = (64 << 10, 256 << 10);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Loan {
    #[default]
    None,
    /// The kernel reads the memory until the peer has, so none of it counts as taken.
    Open,
    Returned,
}

/// A part of the long frame that is not taken yet.
struct Span {
    outlet: usize,
    len: usize,
    /// Among its socket's bytes.
    end: u64,
}

pub struct Output {
    /// The first carries all but the spans.
    pub outlets: Vec<Outlet>,
    /// In the frame's order, from where the engine's rest of it begins.
    spans: VecDeque<Span>,
    next_outlet: usize,
    may_lend: bool,
    loan: Loan,
    owes_receipt: bool,
}

impl Output {
    pub fn new(may_lend: bool) -> Output {
        Output {
            outlets: Vec::new(),
            spans: VecDeque::new(),
            next_outlet: 0,
            may_lend,
            loan: Loan::None,
            owes_receipt: false,
        }
    }

    #[inline]
    pub fn is_backlogged(&self) -> bool {
        self.outlets.iter().any(|it| it.backlogged)
    }

    #[inline]
    pub fn begin(
        &mut self,
        stream: &mut Stream,
        head: Head,
        body: Body<'_>,
        sending: &mut Sending,
    ) -> Option<usize> {
        let (lead, start) = (&mut self.outlets[0], Some((head, body.len())));
        (stream.may_send() && lead.has_room()).then_some(())?;
        sending.frames += 1;
        // What leaves as one segment offload is seldom acknowledged in time to be spared its copy.
        let first = if body.len() <= GATHER_BYTES {
            body
        } else {
            Body::Bytes(&[])
        };
        lead.gather(stream.position, Kind::of(start), first);
        stream.position = after(stream.position, start, first.len());
        if first.len() == body.len() {
            lead.flush(sending);
            return Some(body.len());
        }
        self.next_outlet = 0;
        Some(self.put(stream, body, sending))
    }

    /// Takes what it can of the rest of the frame begun.
    pub fn put(&mut self, stream: &mut Stream, rest: Body<'_>, sending: &mut Sending) -> usize {
        let taken = match rest {
            _ if !stream.may_send() => 0,
            Body::Bytes(bytes) => self.put_bytes(stream, bytes, sending),
            Body::Packed { .. } => self.put_packed(stream, rest, sending),
        };
        self.catch_up(stream, sending);
        taken
    }

    /// The next outlet in turn that can take a piece now.
    fn free_outlet(&mut self) -> Option<usize> {
        let count = self.outlets.len();
        let in_turn = (0..count).map(|step| (self.next_outlet + step) % count);
        let is_free = |&at: &usize| self.outlets[at].is_writable() && self.outlets[at].unsent == 0;
        let free = in_turn.into_iter().find(is_free)?;
        self.next_outlet = free + 1;
        Some(free)
    }

    fn put_packed(&mut self, stream: &mut Stream, rest: Body<'_>, sending: &mut Sending) -> usize {
        let mut taken = 0;
        while taken < rest.len()
            && let Some(outlet) = self.free_outlet()
        {
            // Even pieces leave no small one to pay for a write of its own.
            let left = rest.len() - taken;
            let len = left.div_ceil(left.div_ceil(GATHER_BYTES));
            self.outlets[outlet].gather(stream.position, Kind::More, rest.part(taken, len));
            self.outlets[outlet].flush(sending);
            stream.position += len as u64;
            taken += len;
        }
        taken
    }

    fn put_bytes(&mut self, stream: &mut Stream, rest: &[u8], sending: &mut Sending) -> usize {
        let (writes, mut spanned) = (sending.writes, 0);
        for at in 0.. {
            if at == self.spans.len()
                && self
                    .add_span(stream, rest.len() - spanned, sending)
                    .is_none()
            {
                break;
            }
            let span = &self.spans[at];
            let outlet = &mut self.outlets[span.outlet];
            spanned += span.len;
            while outlet.unsent > 0 && outlet.end() == span.end && outlet.is_writable() {
                let unsent = &rest[spanned - outlet.unsent..spanned];
                match self.loan {
                    Loan::None => outlet.write(unsent, SendFlags::empty(), sending),
                    _ => outlet.lend(unsent, sending),
                }
            }
        }
        let is_written = spanned == rest.len() && self.outlets.iter().all(|it| it.unsent == 0);
        match self.loan {
            Loan::Open => 0,
            Loan::Returned => {
                self.loan = Loan::None;
                self.spans.clear();
                rest.len()
            }
            Loan::None if is_written => {
                self.keep_spans(stream.position - rest.len() as u64, rest, sending);
                rest.len()
            }
            Loan::None if sending.writes == writes => 0,
            Loan::None => self.take_acknowledged(),
        }
    }

    /// Gives the start of the `left` bytes to an outlet, if one is free.
    fn add_span(&mut self, stream: &mut Stream, left: usize, sending: &mut Sending) -> Option<()> {
        let outlet = (left > 0).then(|| self.free_outlet())??;
        let len = match self.outlets.len() {
            count if count == 1 || left < 2 * STRIPE_BYTES.0 => left,
            count => (left / count).clamp(STRIPE_BYTES.0, STRIPE_BYTES.1),
        };
        let mut kind = Kind::Span { rest: left - len };
        let is_lendable = self.may_lend && self.outlets.len() == 1 && len >= LEND_BYTES;
        if is_lendable && !sending.lender.is_forbidden() {
            (kind, self.loan) = (Kind::Lent, Loan::Open);
            sending.loans += 1;
        }
        self.outlets[outlet].announce(stream.position, kind, len);
        stream.position += len as u64;
        let end = self.outlets[outlet].end();
        self.spans.push_back(Span { outlet, len, end });
        Some(())
    }

    /// How many of a span's last bytes are not acknowledged.
    fn unacknowledged(&self, span: &Span) -> usize {
        let bytes = span
            .end
            .saturating_sub(self.outlets[span.outlet].acknowledged());
        bytes.min(span.len as u64) as usize
    }

    fn take_acknowledged(&mut self) -> usize {
        let mut taken = 0;
        while let Some(first) = self.spans.front() {
            let left = self.unacknowledged(first);
            taken += first.len - left;
            if left > 0 {
                self.spans[0].len = left;
                break;
            }
            self.spans.pop_front();
        }
        taken
    }

    /// Copies what is still under way of `rest`, which begins at `position`.
    fn keep_spans(&mut self, position: u64, rest: &[u8], sending: &mut Sending) {
        let mut spanned = 0;
        while let Some(span) = self.spans.pop_front() {
            let (left, outlet) = (self.unacknowledged(&span), &mut self.outlets[span.outlet]);
            spanned += span.len;
            if left < span.len {
                outlet.forget(span.end - left as u64, sending);
            } else {
                outlet.forget(outlet.acknowledged(), sending);
            }
            let from = spanned - left;
            outlet.keep(
                position + from as u64,
                &rest[from..spanned],
                span.end,
                sending,
            );
        }
    }

    /// The peer has received the whole of our loan.
    pub fn loan_returned(&mut self) {
        if self.loan == Loan::Open {
            self.loan = Loan::Returned;
        }
    }

    /// The peer's loan has been received, which [`Output::catch_up`] is to tell it.
    pub fn owe_receipt(&mut self) {
        self.owes_receipt = true;
    }

    /// Sends the replay, a receipt and whatever is gathered, as far as there is room.
    pub fn catch_up(&mut self, stream: &mut Stream, sending: &mut Sending) {
        self.outlets.iter_mut().for_each(|it| it.flush(sending));
        let (lead, nothing) = (&mut self.outlets[0], Body::Bytes(&[]));
        stream.replay.run(|resend| {
            lead.has_room().then_some(())?;
            let (position, kind, bytes) = match resend {
                Resend::Piece(position, start, bytes) => (position, Kind::of(start), bytes),
                Resend::Mark(position) => (position, Kind::Mark, &[][..]),
            };
            lead.gather(position, kind, Body::Bytes(bytes));
            lead.flush(sending);
            Some(bytes.len())
        });
        if self.owes_receipt && lead.unsent == 0 {
            self.owes_receipt = false;
            lead.gather(0, Kind::Receipt, nothing);
            lead.flush(sending);
        }
    }

    /// Hands all that is not acknowledged back to the stream.
    pub fn salvage(self, stream: &mut Stream) {
        stream.rewind(self.spans.iter().map(|span| span.len).sum());
        self.outlets.into_iter().for_each(|it| it.salvage(stream));
    }
}
