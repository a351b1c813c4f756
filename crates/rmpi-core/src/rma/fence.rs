//! Fences. In general each rank flushes its accesses, and then all pass a barrier.
//!
//! In a window of a few ranks, none of which maps another's part, a fence is one message from each rank
//! to each other, which carries the short puts and accumulates for that rank. That saves the round trip
//! of the flush. But a rank may then leave the fence before another has carried out its commands, so:
//!
//! 1. A rank that carries commands to anyone sends no empty message, which tells everyone.
//! 2. They then reach each target only by commands, until it has replied to one.
//! 3. A batch says how many fences its origin has ended, and the server waits until its own rank has.

use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::fence;

use rmpi_datatype::Buffer;
use smallvec::SmallVec;

use super::command::{BATCH_SLACK, CARRIED_BYTES, Envelope, Reader, malformed};
use super::epoch::Span;
use super::{Window, remote};
use crate::coll::scratch;
use crate::comm::Series;
use crate::types::owned;
use crate::{Collective, Mode, Rank, Result};

/// With more, a barrier's log n rounds are quicker than a message to everyone.
pub(super) const MOST_RANKS_TO_CARRY: usize = 8;

impl Window {
    /// Collective. Completes every rank's accesses, and allows more if `opens_next`.
    pub fn fence(&self, opens_next: bool) -> Result<()> {
        self.epochs.check_all_closed()?;
        let (mut batches, mut is_settled) = (Batches::new(), true);
        for remote in &self.remotes {
            let mut queue = remote.queue();
            batches.extend(self.fences_carry.then(|| queue.take_for_fence()));
            is_settled &= queue.is_settled();
        }
        // The other ranks are waiting, so a failed access is reported only at the end. A failed
        // barrier is the graver news: they may still be accessing this rank.
        let flushed = match is_settled {
            true => Ok(()),
            false => remote::flush(self.remotes.iter()),
        };
        fence(SeqCst);
        (self.epochs.span).set(if opens_next { Span::Fenced } else { Span::None });
        match self.fences_carry {
            true => self.exchange_batches(batches).and(flushed),
            false => self.comm.run(&Collective::Barrier).and(flushed),
        }
    }

    /// `batches` has an entry for each other rank. Goes on to the end after a failure, since the
    /// others must not be left waiting.
    fn exchange_batches(&self, batches: Batches) -> Result<()> {
        let channel = &self.comm.places().collectives;
        let tag = self.comm.next_tag(Series::Blocking);
        let others = (0..self.comm.size())
            .map(Rank::at)
            .filter(|&rank| rank != channel.me());
        let mut any_carries = batches.iter().any(Option::is_some);
        let send = |(rank, batch): (Rank, Option<Vec<u8>>)| {
            let batch = batch.or_else(|| any_carries.then(|| vec![0; size_of::<Envelope>()]));
            let message = batch.map_or_else(Buffer::empty, owned::bytes);
            channel.isend(&message, rank, tag, Mode::Standard)
        };
        let sends: SmallVec<[_; MOST_RANKS_TO_CARRY]> =
            others.clone().zip(batches).map(send).collect();

        let inbox = scratch::bytes(CARRIED_BYTES + BATCH_SLACK);
        let receive = |rank| {
            let len = channel.recv(&inbox, rank, tag)?.bytes;
            any_carries |= len > 0;
            let mut commands = match len {
                0 => return Ok(()),
                _ => Reader::open(&inbox, len)?.1,
            };
            let pass = self.pass(&self.own.control, channel.me())?;
            while let Some((command, data)) = commands.command()? {
                let is_done = self.own.perform(&command, &data, &Buffer::empty(), &pass);
                is_done.then_some(()).ok_or_else(malformed)?;
            }
            Ok(())
        };
        let received = others.map(receive).fold(Ok(()), Result::and);
        let fences = self.own.fences.fetch_add(1, Release) + 1;
        for remote in self.remotes.iter().filter(|_| received.is_ok()) {
            let mut queue = remote.queue();
            (queue.fences, queue.may_lag) = (fences, any_carries);
        }
        let sent = sends.into_iter().map(|send| send?.wait().map(drop));
        sent.fold(received, Result::and)
    }
}

type Batches = SmallVec<[Option<Vec<u8>>; MOST_RANKS_TO_CARRY]>;
