//! The layout of the memory that a host's ranks share, and the ordering rules for it. It knows no
//! collective.
//!
//! ```text
//! Header | whom each sleeper awaits | rank 0: slot 0 .. slot 7 | rank 1: ... | two pair buffers for each pair of ranks
//! slot: 48 bytes of payload, stamp, size | a longer payload
//! ```
//!
//! A slot is for what any rank may read, and a pair buffer for what goes to just one.
//!
//! 1. Ranks go through the same numbered steps, and step `s` uses slot `s % SLOTS` of each.
//! 2. A rank writes only its own slot and the pair buffers that it holds, and then its stamp with release order.
//! 3. Others read those only after reading that step's stamp with acquire order.
//! 4. A rank that posts a step has finished reading all earlier ones. So a slot may be written again
//!    once every rank has posted a step later than the one that the slot holds.
//! 5. Each rank of a pair holds one of its pair buffers. Having seen each other's stamps, they trade them.
//!    So a rank next writes the lines that it has just read, which are in its cache and in no other:
//!    between distant cores that halves the time.
//!
//! The collectives' `Steps` keep these rules. If a faulty program breaks them, ranks read wrong bytes, but never
//! outside the segment: no address or length is taken from it.
#![allow(unsafe_code)]

mod pool;
mod stamps;
mod tree;

use std::marker::PhantomData;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rmpi_datatype::{Buffer, Datatype};
use rmpi_transport::Peer;
use rmpi_transport::shm::{Backoff, STREAMABLE, Segment, Store, StoreChoice, Ticket};

pub(crate) use pool::{Held, Pool};
use stamps::{AtomicU32, Head, Header, Sleepers};
pub(crate) use stamps::{Notice, SLOTS, step_to_await};
pub(crate) use tree::{Branch, Run, Tree};

/// A notice has room for a root below this.
pub(crate) const MOST_RANKS: usize = 4096;
pub(crate) const SLOT_BYTES: usize = 64 << 10;
/// A broadcast of up to this size takes one step.
pub(crate) const SHORTEST_CHUNK: usize = 8 << 10;

/// What one rank's pair buffers hold together, among up to 64 ranks. It should fit in a core's own cache.
const PAIR_BUFFERS_BYTES: usize = 256 << 10;

const LINE: usize = 64;
const INLINE_BYTES: usize = 48;
/// The odd lines spread the slots' heads over the sets of a cache.
const SLOT_STRIDE: usize = SLOT_BYTES + 2 * LINE;

pub(crate) struct Board {
    segment: Segment,
    pub ranks: usize,
    me: usize,
    /// The processes, if another communicator of theirs may have the board after this one.
    pub members: Vec<Peer>,
    pub branch: Option<Arc<Branch>>,
    /// How much a pair buffer holds.
    pub pair_bytes: usize,
    /// Whether the pair buffers have been traded an odd number of times.
    traded: bool,
    stores: StoreChoice,
    pub backoff: Backoff,
    /// The step that this rank is in. The first is 1, as a new segment holds zeros.
    pub step: u64,
    /// A step that every rank is known to have posted.
    pub horizon: u64,
    /// The lines of slots that this rank has used, each with its writer.
    #[cfg(test)]
    pub lines_read: std::sync::Mutex<std::collections::BTreeSet<(usize, usize)>>,
}

impl Board {
    pub fn bytes_for(ranks: usize) -> usize {
        pair_buffers_offset(ranks) + ranks * ranks * (pair_bytes(ranks) + 2 * LINE)
    }

    pub fn new(segment: Segment, ranks: usize, me: usize) -> Board {
        assert!(segment.len() >= Board::bytes_for(ranks) && me < ranks);
        let board = Board {
            segment,
            ranks,
            me,
            members: Vec::new(),
            branch: None,
            pair_bytes: pair_bytes(ranks),
            traded: false,
            stores: StoreChoice::default(),
            backoff: Backoff::default(),
            step: 0,
            horizon: 0,
            #[cfg(test)]
            lines_read: Default::default(),
        };
        board.header().users.0.fetch_add(1, Relaxed);
        board
    }

    pub fn ticket(&self) -> Ticket {
        self.segment.ticket()
    }

    /// A step beyond any that a rank has posted, even if they did not all take the same ones.
    pub fn step_past_all(&self) -> u64 {
        self.step + 2 * SLOTS
    }

    /// Goes on for another communicator, once every rank has given the board back.
    pub fn resume(&mut self, step: u64) {
        (self.step, self.horizon, self.traded) = (step, step, false);
    }

    #[inline(always)]
    pub fn sleepers(&self) -> Sleepers<'_> {
        let first = self.segment.base().wrapping_add(size_of::<Header>());
        // SAFETY: a word for each rank follows the header, and all access it atomically.
        let awaits = unsafe { slice::from_raw_parts(first.cast(), self.ranks) };
        let count = &self.header().sleepers;
        Sleepers { count, awaits }
    }

    #[inline(always)]
    fn note_read(&self, _writer: usize, _start: *mut u8, _len: usize) {
        #[cfg(test)]
        {
            let offset = _start.addr() - self.segment.base().addr();
            let lines = offset / LINE..(offset + _len).div_ceil(LINE);
            rmpi_job::locked(&self.lines_read).extend(lines.map(|line| (_writer, line)));
        }
    }

    #[inline(always)]
    pub fn header(&self) -> &Header {
        // SAFETY: the segment starts on a page and holds a `Header`, all of whose fields are atomic.
        unsafe { &*self.segment.base().cast() }
    }

    #[inline(always)]
    fn slot(&self, rank: usize, step: u64) -> *mut u8 {
        assert!(rank < self.ranks);
        let index = rank * SLOTS as usize + (step % SLOTS) as usize;
        let offset = slots_offset(self.ranks) + index * SLOT_STRIDE;
        self.segment.base().wrapping_add(offset)
    }

    #[inline(always)]
    pub fn head(&self, rank: usize, step: u64) -> &Head {
        self.note_read(rank, self.slot(rank, step), LINE);
        // SAFETY: the head lies inside the slot, is aligned, and no payload overlaps it.
        unsafe { &*self.slot(rank, step).add(INLINE_BYTES).cast() }
    }

    /// Publishes this rank's current step, and the payload written for it. It also asks for the next
    /// step's line, which the others still have from their last look at it.
    #[inline(always)]
    pub fn post(&self, notice: Notice) {
        self.head(self.me, self.step).post(self.step, notice);
        rmpi_copy::prefetch_to_write(self.slot(self.me, self.step + 1));
    }

    /// The `len` bytes in the slot of `rank` for this step. A few share their line with the stamp.
    #[inline(always)]
    pub fn payload(&self, rank: usize, len: usize) -> Area<'_> {
        assert!(len <= SLOT_BYTES);
        let offset = if len <= INLINE_BYTES { 0 } else { LINE };
        let start = self.slot(rank, self.step).wrapping_add(offset);
        self.note_read(rank, start, len);
        Area::new(start, len)
    }

    /// Fills this rank's payload from `offset` of `source`, with the kind of store that is faster here.
    #[inline(always)]
    pub fn fill_payload(&mut self, source: &Buffer, offset: usize, len: usize) {
        let mut stores = match len {
            ..STREAMABLE => return self.payload(self.me, len).fill(source, offset),
            _ => std::mem::take(&mut self.stores),
        };
        let payload = self.payload(self.me, len);
        stores.write(len, |store| {
            match store {
                Store::Cached => payload.fill(source, offset),
                Store::Streaming => payload.stream(source, offset),
            }
            true
        });
        self.stores = stores;
    }

    /// Whether `len` bytes for each other rank fit beside the stamp, and need no pair buffers.
    #[inline(always)]
    pub fn fits_inline(&self, len: usize) -> bool {
        len <= INLINE_BYTES && len * (self.ranks - 1) <= INLINE_BYTES
    }

    /// The `len` bytes that `from` has put beside its stamp for `to`.
    #[inline(always)]
    pub fn inline(&self, from: usize, to: usize, len: usize) -> Area<'_> {
        assert!(self.fits_inline(len) && to < self.ranks && to != from);
        let index = to - usize::from(to > from);
        Area::new(self.slot(from, self.step).wrapping_add(index * len), len)
    }

    /// The first `len` bytes of the pair buffer that this rank holds of its pair with `other`.
    #[inline(always)]
    pub fn pair_buffer(&self, other: usize, len: usize) -> Area<'_> {
        assert!(other < self.ranks && len <= self.pair_bytes);
        let (row, column) = if self.traded {
            (other, self.me)
        } else {
            (self.me, other)
        };
        let offset = pair_buffers_offset(self.ranks)
            + (row * self.ranks + column) * (self.pair_bytes + 2 * LINE);
        Area::new(self.segment.base().wrapping_add(offset), len)
    }

    #[inline(always)]
    pub fn swap_pair_buffers(&mut self) {
        self.traded = !self.traded;
    }
}

#[inline(always)]
fn slots_offset(ranks: usize) -> usize {
    size_of::<Header>() + (ranks * size_of::<AtomicU32>()).next_multiple_of(2 * LINE)
}

#[inline(always)]
fn pair_buffers_offset(ranks: usize) -> usize {
    slots_offset(ranks) + ranks * SLOTS as usize * SLOT_STRIDE
}

#[inline]
pub(crate) fn pair_bytes(ranks: usize) -> usize {
    SLOT_BYTES.min(PAIR_BUFFERS_BYTES >> ranks.min(64).next_power_of_two().ilog2())
}

/// Bytes of a slot or a pair buffer, which the rules above let this rank write or read.
#[derive(Clone, Copy)]
pub(crate) struct Area<'a> {
    start: *mut u8,
    len: usize,
    board: PhantomData<&'a Board>,
}

impl Area<'_> {
    #[inline(always)]
    fn new(start: *mut u8, len: usize) -> Self {
        Area {
            start,
            len,
            board: PhantomData,
        }
    }

    #[inline(always)]
    pub fn part(self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.len && len <= self.len - offset);
        Area::new(self.start.wrapping_add(offset), len)
    }

    #[inline]
    pub fn word(self, index: usize) -> u32 {
        let start = self.part(index * size_of::<u32>(), size_of::<u32>()).start;
        // SAFETY: the word lies in the area, whose writer has finished.
        unsafe { start.cast::<u32>().read_unaligned() }
    }

    #[inline]
    pub fn set_word(self, index: usize, word: u32) {
        let start = self.part(index * size_of::<u32>(), size_of::<u32>()).start;
        // SAFETY: the word lies in the area, which nobody else uses in this step.
        unsafe { start.cast::<u32>().write_unaligned(word) }
    }

    #[inline(always)]
    pub fn fill(self, source: &Buffer, offset: usize) {
        // SAFETY: the area lies in the segment, and nobody else uses it in this step.
        unsafe { source.pack_to(offset, self.start, self.len) }
    }

    fn stream(self, source: &Buffer, offset: usize) {
        let left = source.bytes().checked_sub(offset);
        let holds = left.is_some_and(|left| left >= self.len);
        let Some(from) = source.contiguous().filter(|_| holds) else {
            return self.fill(source, offset);
        };
        // SAFETY: the source holds the range and is not written meanwhile; the area is as for `fill`.
        unsafe {
            let from = slice::from_raw_parts(from.add(offset), self.len);
            rmpi_copy::stream(from, slice::from_raw_parts_mut(self.start, self.len));
        }
    }

    #[inline(always)]
    pub fn copy_to(self, target: &Buffer, offset: usize) {
        // SAFETY: the area lies in the segment, and its writer has finished.
        unsafe { target.unpack_from(offset, self.start, self.len) }
    }

    /// The area as `count` items, unless they have gaps. The buffer must not outlive the step.
    #[inline(always)]
    pub fn items(self, count: usize, datatype: &Datatype) -> Option<Buffer> {
        assert!(count.checked_mul(datatype.size()) == Some(self.len));
        let is_dense = datatype.true_lower_bound() == 0 && datatype.is_contiguous(count);
        // SAFETY: the items fill the area exactly, and the rules above order the accesses to it.
        is_dense.then(|| unsafe { Buffer::new(self.start, count, datatype.clone()) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_stays_posted_when_its_slot_is_used_again() {
        let mut board = Board::new(Segment::create(Board::bytes_for(1)).unwrap(), 1, 0);
        assert!(board.head(0, 1).notice(1).is_none());
        board.step = 1 + SLOTS;
        board.post(Notice {
            label: 7,
            bytes: 0,
            unit: 0,
        });
        assert!(board.head(0, 1).notice(1).is_some());
        assert!(board.head(0, 1 + SLOTS).notice(1 + SLOTS).is_some());
        assert!(board.head(0, 1 + 2 * SLOTS).notice(1 + 2 * SLOTS).is_none());
    }
}
