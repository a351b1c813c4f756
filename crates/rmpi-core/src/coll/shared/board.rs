//! The layout of the memory that a host's ranks share, and the ordering rules for it.
//!
//! ```text
//! Hall | rank 0: slot 0 .. slot 7 | rank 1: ...
//! slot: 48 bytes of payload, stamp, size | a longer payload
//! ```
//!
//! 1. Ranks go through the same numbered steps, and step `s` uses slot `s % SLOTS` of each.
//! 2. Only its owner writes a slot. It writes the payload, and then the stamp with release order.
//! 3. Others read the payload only after reading that step's stamp with acquire order.
//! 4. A rank that posts a step has finished reading all earlier ones. So a slot may be written again
//!    once every rank has posted a step later than the one that the slot holds.
//!
//! `Meeting` keeps these rules. If a faulty program breaks them, ranks read wrong bytes, but never
//! outside the segment: no address or length is taken from it.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use rmpi_datatype::{Buffer, Datatype};

use super::MOST_RANKS;
use crate::Segment;

pub(super) const SLOTS: u64 = 8;
pub(super) const SLOT_BYTES: usize = 64 << 10;

const LINE: usize = 64;
const INLINE_BYTES: usize = 48;
/// The odd lines spread the slots' heads over the sets of a cache.
const SLOT_STRIDE: usize = SLOT_BYTES + 2 * LINE;
const LABEL_BITS: u32 = 16;

/// Written only when a rank sleeps or gives up.
#[repr(C, align(128))]
pub(super) struct Hall {
    pub sleepers: AtomicU32,
    /// Not zero once a rank has left a step unfinished, after which nobody may use the board.
    pub abandoned: AtomicU32,
    /// For each sleeping rank, one more than the rank that must wake it.
    pub awaits: [AtomicU32; MOST_RANKS],
}

#[repr(C)]
struct Head {
    stamp: AtomicU64,
    bytes: AtomicU64,
}

/// What a rank says with each step about the collective that it is in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Notice {
    pub label: u16,
    pub bytes: usize,
}

pub(super) struct Board {
    segment: Segment,
    ranks: usize,
    me: usize,
    /// The step that this rank is in. The first is 1, as a new segment holds zeros.
    pub step: u64,
    /// A step that every rank is known to have posted.
    pub horizon: u64,
}

impl Board {
    pub fn bytes_for(ranks: usize) -> usize {
        size_of::<Hall>() + ranks * SLOTS as usize * SLOT_STRIDE
    }

    pub fn new(segment: Segment, ranks: usize, me: usize) -> Board {
        assert!(segment.len() >= Board::bytes_for(ranks) && me < ranks);
        Board {
            segment,
            ranks,
            me,
            step: 0,
            horizon: 0,
        }
    }

    #[inline]
    pub fn hall(&self) -> &Hall {
        // SAFETY: the segment starts on a page and holds a `Hall`, all of whose fields are atomic.
        unsafe { &*self.segment.base().cast() }
    }

    #[inline]
    fn slot(&self, rank: usize, step: u64) -> *mut u8 {
        assert!(rank < self.ranks);
        let index = rank * SLOTS as usize + (step % SLOTS) as usize;
        self.segment
            .base()
            .wrapping_add(size_of::<Hall>() + index * SLOT_STRIDE)
    }

    #[inline]
    fn head(&self, rank: usize, step: u64) -> &Head {
        // SAFETY: the head lies inside the slot, is aligned, and no payload overlaps it.
        unsafe { &*self.slot(rank, step).add(INLINE_BYTES).cast() }
    }

    /// Publishes this rank's current step, and the payload written for it.
    #[inline]
    pub fn post(&self, notice: Notice) {
        let head = self.head(self.me, self.step);
        head.bytes.store(notice.bytes as u64, Relaxed);
        head.stamp
            .store(self.step << LABEL_BITS | u64::from(notice.label), Release);
    }

    /// What `rank` has posted for `step`, if it has. The stamp's 48 bits of step last for months of
    /// nothing but barriers, and may wrap round.
    ///
    /// A later step in the same slot counts too. A rank that asks about a step behind its own, to free
    /// a slot, may find that `rank` has run ahead; by rule 4 that cannot happen for its current step.
    #[inline]
    pub fn notice(&self, rank: usize, step: u64) -> Option<Notice> {
        let head = self.head(rank, step);
        let stamp = head.stamp.load(Acquire);
        (stamp.wrapping_sub(step << LABEL_BITS) as i64 >= 0).then(|| Notice {
            label: stamp as u16,
            bytes: head.bytes.load(Relaxed) as usize,
        })
    }

    /// The payload of `rank` in `step`, as `count` items without gaps. It must not outlive the step.
    #[inline]
    pub fn items(&self, rank: usize, step: u64, count: usize, datatype: &Datatype) -> Buffer {
        assert!(datatype.true_lower_bound() == 0 && datatype.is_contiguous(count));
        let payload = self.payload(rank, step, count.saturating_mul(datatype.size()));
        // SAFETY: the items fill the payload exactly, and the rules above order the accesses to it.
        unsafe { Buffer::new(payload, count, datatype.clone()) }
    }

    /// Fills a part of this rank's payload in the current step, from `offset` of `source`.
    #[inline]
    pub fn write(&self, part: Part, source: &Buffer, offset: usize) {
        // SAFETY: the part lies inside this rank's own slot, which rule 4 has freed.
        unsafe { source.pack_to(offset, self.part(self.me, part), part.len) }
    }

    /// Copies a part of the payload of `rank` in the current step to `offset` of `target`.
    #[inline]
    pub fn read(&self, rank: usize, part: Part, target: &Buffer, offset: usize) {
        // SAFETY: the part lies inside the slot, which by rule 3 its owner has finished writing.
        unsafe { target.unpack_from(offset, self.part(rank, part), part.len) }
    }

    #[inline]
    fn part(&self, rank: usize, part: Part) -> *mut u8 {
        assert!(part.index < part.of);
        let payload = self.payload(rank, self.step, part.of.saturating_mul(part.len));
        payload.wrapping_add(part.index * part.len)
    }

    /// A short payload shares its cache line with the stamp.
    #[inline]
    fn payload(&self, rank: usize, step: u64, len: usize) -> *mut u8 {
        assert!(len <= SLOT_BYTES);
        self.slot(rank, step)
            .wrapping_add(if len <= INLINE_BYTES { 0 } else { LINE })
    }
}

/// One of the equal parts that make up a payload.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub index: usize,
    pub of: usize,
    pub len: usize,
}

impl Part {
    #[inline]
    pub fn whole(len: usize) -> Part {
        Part {
            index: 0,
            of: 1,
            len,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_stays_posted_when_its_slot_is_used_again() {
        let mut board = Board::new(Segment::create(Board::bytes_for(1)).unwrap(), 1, 0);
        assert!(board.notice(0, 1).is_none());
        board.step = 1 + SLOTS;
        board.post(Notice { label: 7, bytes: 0 });
        assert!(board.notice(0, 1).is_some());
        assert!(board.notice(0, 1 + SLOTS).is_some());
        assert!(board.notice(0, 1 + 2 * SLOTS).is_none());
    }
}
