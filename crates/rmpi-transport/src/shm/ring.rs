//! A queue of frames from one process to one other.
//!
//! Layout: a ring of cells, each one cache line, and a ring of data. A cell announces one piece of a
//! frame; a small piece lies in the cell itself, so that flag and payload travel in one line. A longer
//! one lies in the data, or in a [block](super::blocks) that the cell names.
//!
//! Rules:
//! 1. The writer fills a cell and its data, then stores the stamp with `Release`. The reader loads
//!    the stamp with `Acquire`, and takes the cell if it shows the current lap.
//! 2. The reader stores how far it has got with `Release`, now and then. The writer loads that with
//!    `Acquire`, and only when it seems to have run out of room.
//! 3. Both work out where a piece's data lies from the same lengths, so cells carry no offsets.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::blocks::{Block, Blocks};
use super::memory::RingMemory;
use super::stores::{STREAMABLE, Store};
use crate::{Body, Head};

/// The most payload that a cell holds.
pub const INLINE_BYTES: usize = 40;
pub const LINE: usize = 64;

/// A piece in a block has this flag, and the block's name above its length.
const IN_BLOCK: usize = 1 << 22;
const BLOCK_SHIFT: u32 = 16;

/// Lap (8 bits), whether a frame begins (1), the piece (23) and the frame's length (32).
#[derive(Clone, Copy)]
struct Stamp(u64);

impl Stamp {
    #[inline]
    fn new(lap: u8, frame_len: Option<usize>, piece: usize) -> Self {
        let frame = frame_len.map_or(0, |len| (len as u64) << 32 | 1 << 8);
        Self(frame | (piece as u64) << 9 | u64::from(lap))
    }

    #[inline]
    fn frame_len(self) -> Option<usize> {
        (self.0 & 1 << 8 != 0).then_some((self.0 >> 32) as usize)
    }

    #[inline]
    fn piece(self) -> usize {
        (self.0 as u32 >> 9) as usize
    }

    #[inline]
    fn block(self) -> Option<(Block, usize)> {
        let piece = self.piece().checked_sub(IN_BLOCK)?;
        Some((
            Block((piece >> BLOCK_SHIFT) as u8),
            piece % (1 << BLOCK_SHIFT),
        ))
    }
}

/// How many cells and data bytes have passed. Both wrap round.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Position {
    cells: u32,
    data: u32,
}

impl Position {
    #[inline]
    fn bits(self) -> u64 {
        u64::from(self.data) << 32 | u64::from(self.cells)
    }

    #[inline]
    fn from_bits(bits: u64) -> Self {
        let (cells, data) = (bits as u32, (bits >> 32) as u32);
        Self { cells, data }
    }

    /// Fresh memory is zero, so laps count from one.
    #[inline]
    fn lap<M: RingMemory>(self) -> u8 {
        (self.cells / M::CELLS).wrapping_add(1) as u8
    }

    /// Where a piece's data begins, and the position after it. A piece never wraps round.
    #[inline]
    fn place(self, piece: usize, capacity: u32) -> (usize, Self) {
        let cells = self.cells.wrapping_add(1);
        if piece <= INLINE_BYTES {
            return (0, Self { cells, ..self });
        }
        let at = self.data & (capacity - 1);
        let len = piece.next_multiple_of(LINE) as u32;
        let (at, skipped) = match at + len > capacity {
            true => (0, capacity - at),
            false => (at, 0),
        };
        let data = self.data.wrapping_add(skipped + len);
        (at as usize, Self { cells, data })
    }
}

/// One end's view of a ring.
pub struct Writer<M> {
    pub memory: M,
    written: Position,
    /// How far the reader was when we last looked.
    read: Position,
}

impl<M: RingMemory> Writer<M> {
    pub fn new(memory: M) -> Self {
        Self {
            memory,
            written: Position::default(),
            read: Position::default(),
        }
    }

    /// The longest piece. Several fit, so the reader copies one out while the writer copies the next in.
    #[inline]
    pub fn longest_piece(&self) -> usize {
        self.memory.data_capacity() as usize / 4
    }

    #[inline]
    fn fits(&mut self, after: Position) -> bool {
        let capacity = self.memory.data_capacity();
        let fits = |read: Position| {
            after.cells.wrapping_sub(read.cells) <= M::CELLS
                && after.data.wrapping_sub(read.data) <= capacity
        };
        fits(self.read) || {
            self.read = Position::from_bits(self.memory.read_position().load(Acquire));
            fits(self.read)
        }
    }

    pub fn has_room_for_any_piece(&mut self) -> bool {
        let (_, after) = (self.written).place(self.longest_piece(), self.memory.data_capacity());
        self.fits(after)
    }

    /// Writes one piece, which begins a frame if `frame` gives its head and length. False if there is no room.
    #[inline(always)]
    pub fn write(&mut self, frame: Option<(Head, usize)>, piece: Body<'_>, store: Store) -> bool {
        let (at, after) = self.written.place(piece.len(), self.memory.data_capacity());
        let needs_only_a_cell =
            piece.len() <= INLINE_BYTES && after.cells.wrapping_sub(self.read.cells) <= M::CELLS;
        if !needs_only_a_cell && !self.fits(after) {
            return false;
        }
        let cell = self.written.cells % M::CELLS;
        let head = frame.map_or(Head::default(), |(head, _)| head);
        if piece.len() <= INLINE_BYTES {
            self.memory.write_cell(cell, head, piece);
        } else {
            self.memory.write_data(at, piece, store);
            self.memory.write_cell(cell, head, Body::Bytes(&[]));
        }
        self.publish(frame, piece.len(), after, piece.len());
        true
    }

    /// As [`Writer::write`], for a holder of blocks.
    #[inline(always)]
    pub fn write_block(
        &mut self,
        frame: Option<(Head, usize)>,
        piece: Body<'_>,
        blocks: &mut Blocks,
    ) -> bool {
        let (_, after) = self.written.place(0, self.memory.data_capacity());
        let Some(Block(block)) = self.fits(after).then(|| blocks.fill(piece)).flatten() else {
            return false;
        };
        let head = frame.map_or(Head::default(), |(head, _)| head);
        (self.memory).write_cell(self.written.cells % M::CELLS, head, Body::Bytes(&[]));
        self.publish(
            frame,
            IN_BLOCK | usize::from(block) << BLOCK_SHIFT | piece.len(),
            after,
            0,
        );
        true
    }

    /// `like` is how much data the next piece may be expected to have.
    #[inline(always)]
    fn publish(
        &mut self,
        frame: Option<(Head, usize)>,
        piece: usize,
        after: Position,
        like: usize,
    ) {
        let stamp = Stamp::new(self.written.lap::<M>(), frame.map(|(_, len)| len), piece);
        (self.memory.stamp(self.written.cells % M::CELLS)).store(stamp.0, Release);
        self.written = after;
        let next_data = after.data & (self.memory.data_capacity() - 1);
        (self.memory).claim_ahead(after.cells % M::CELLS, next_data as usize, like);
    }
}

pub struct Reader<M> {
    pub memory: M,
    /// Also for the ring the other way.
    pub blocks: Blocks,
    /// How much has come in them. It wraps round.
    in_blocks: u32,
    read: Position,
    /// How far the writer has been told that we are.
    told: Position,
    /// Going by the last one with data. Asking early for a long one would only hold up its writer.
    pieces_are_short: bool,
}

impl<M: RingMemory> Reader<M> {
    pub fn new(memory: M) -> Self {
        Self {
            memory,
            blocks: Blocks::default(),
            in_blocks: 0,
            read: Position::default(),
            told: Position::default(),
            pieces_are_short: true,
        }
    }

    #[inline]
    fn next_stamp(&self) -> Option<Stamp> {
        let stamp = self.memory.stamp(self.read.cells % M::CELLS).load(Acquire);
        (stamp as u8 == self.read.lap::<M>()).then_some(Stamp(stamp))
    }

    #[inline]
    pub fn has_piece(&self) -> bool {
        self.next_len().is_some()
    }

    /// The length of the next piece, if there is one. One in a block counts as longer than any other.
    #[inline]
    pub fn next_len(&self) -> Option<usize> {
        if self.pieces_are_short {
            // It then travels beside its cell, and not after it.
            let next = self.read.data & (self.memory.data_capacity() - 1);
            self.memory.prefetch_data(next as usize);
        }
        self.next_stamp().map(Stamp::piece)
    }

    /// A count of the data that has been read. It wraps round.
    pub fn data_read(&self) -> u32 {
        self.read.data.wrapping_add(self.in_blocks)
    }

    /// Shows `take` the next piece, with the head and length of the frame if it begins one.
    /// `None` if there is no piece; otherwise says whether the writer was given room.
    #[inline(always)]
    pub fn read(&mut self, take: impl FnOnce(Option<(Head, usize)>, &[u8])) -> Option<bool> {
        let stamp = self.next_stamp()?;
        let (piece, cell) = (stamp.piece(), self.read.cells % M::CELLS);
        let frame = stamp.frame_len().map(|len| (self.memory.head(cell), len));
        if piece <= INLINE_BYTES {
            self.pass(piece);
            self.memory
                .read_inline(cell, |inline| take(frame, &inline[..piece]));
        } else if let Some((block, len)) = stamp.block() {
            self.pass(0);
            (self.pieces_are_short, self.in_blocks) =
                (false, self.in_blocks.wrapping_add(len as u32));
            self.blocks.read(block, len, |bytes| take(frame, bytes));
        } else {
            let at = self.pass(piece);
            self.pieces_are_short = piece < STREAMABLE;
            self.memory.read_data(at, piece, |bytes| take(frame, bytes));
        }
        Some(self.tell())
    }

    /// Returns where the data begins.
    #[inline(always)]
    fn pass(&mut self, data: usize) -> usize {
        let at;
        (at, self.read) = self.read.place(data, self.memory.data_capacity());
        at
    }

    /// What stays untold is under a quarter of either ring, so the writer never starves for it.
    #[inline(always)]
    fn tell(&mut self) -> bool {
        let is_due = self.read.cells.wrapping_sub(self.told.cells) >= M::CELLS.div_ceil(4)
            || self.read.data.wrapping_sub(self.told.data) >= self.memory.data_capacity() / 8;
        if is_due {
            self.memory.read_position().store(self.read.bits(), Release);
            self.told = self.read;
        }
        is_due
    }
}
