//! The shared memory of one ring, and the words beside it that its two ends signal through.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::AtomicU64;
use super::assist::Board;
use super::blocks::{Area, BLOCK_BYTES, BLOCK_STRIDE, MOST_BLOCKS};
use super::ring::{INLINE_BYTES, LINE};
use super::segment::{Segment, memory_file};
use super::stores::{STREAMABLE, Store};
use crate::{Body, Head};

/// Storage for a ring. Its caller keeps to the ring's rules, so no cell or data is read while written.
pub trait RingMemory {
    /// A power of two.
    const CELLS: u32;

    /// A power of two.
    fn data_capacity(&self) -> u32;
    fn stamp(&self, cell: u32) -> &AtomicU64;
    fn read_position(&self) -> &AtomicU64;
    fn write_cell(&self, cell: u32, head: Head, inline: Body<'_>);
    fn head(&self, cell: u32) -> Head;
    fn read_inline(&self, cell: u32, take: impl FnOnce(&[u8; INLINE_BYTES]));
    fn write_data(&self, at: usize, piece: Body<'_>, store: Store);
    /// Asks for the lines that the next pieces will fill, if they are like this one.
    fn claim_ahead(&self, _next_cell: u32, _next_data: usize, _len: usize) {}
    fn prefetch_data(&self, _at: usize) {}
    fn read_data(&self, at: usize, len: usize, take: impl FnOnce(&[u8]));
}

/// CPUs fetch lines in pairs, so words that different sides write stay two lines apart.
#[repr(C, align(128))]
pub struct Apart<T>(pub T);

#[repr(C)]
pub struct Header {
    read_position: Apart<AtomicU64>,
    /// Set by an end that is about to sleep; cleared by the other end, which then wakes it.
    pub reader_sleeps: Apart<AtomicBool>,
    pub writer_sleeps: Apart<AtomicBool>,
    pub board: Board,
}

#[repr(C, align(64))]
struct Cell {
    stamp: AtomicU64,
    head: [u64; 2],
    inline: [u8; INLINE_BYTES],
}

const CELLS_AHEAD: u32 = 6;
const CELLS_AT: usize = 1024;
/// Large buffers start at the start of a page, or just after. The data starts in the middle of one,
/// so that copies of them do not [seem to overlap](rmpi_copy::seem_to_overlap).
const DATA_AT: usize = CELLS_AT + Mapped::CELLS as usize * size_of::<Cell>() + 1024;
const STAGE_BYTES: usize = 8 << 10;
#[cfg(not(loom))]
const _: () = assert!(size_of::<Header>() <= CELLS_AT && size_of::<Cell>() == LINE);

pub const SPOILT: &str = "a stray write has spoilt a ring of shared memory";

/// The header, the cells, the data and the blocks, in that order.
pub struct Mapped {
    segment: Arc<Segment>,
    /// The segment's, one load nearer.
    base: *mut u8,
    capacity: u32,
}

// SAFETY: `base` is only a copy of what the segment gives any thread.
unsafe impl Send for Mapped {}

fn block_count(capacity: u32) -> usize {
    (capacity as usize / BLOCK_BYTES).clamp(1, MOST_BLOCKS)
}

fn bytes_for(capacity: u32) -> usize {
    DATA_AT + capacity as usize + block_count(capacity) * BLOCK_STRIDE
}

impl Mapped {
    /// A new ring, and the file to send to its reader.
    pub fn create(data_capacity: u32) -> io::Result<(Self, OwnedFd)> {
        let file = memory_file("rmpi-ring", bytes_for(data_capacity))?;
        Ok((Self::open(file.as_fd(), data_capacity)?, file))
    }

    pub fn open(file: BorrowedFd<'_>, capacity: u32) -> io::Result<Self> {
        if !capacity.is_power_of_two() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let segment = Arc::new(Segment::map(file, bytes_for(capacity))?);
        let base = segment.base();
        Ok(Self {
            segment,
            base,
            capacity,
        })
    }

    pub fn blocks(&self) -> Area {
        Area {
            segment: self.segment.clone(),
            offset: DATA_AT + self.capacity as usize,
            count: block_count(self.capacity),
        }
    }

    #[inline]
    pub fn header(&self) -> &Header {
        // SAFETY: the mapping is aligned and long enough, and a header is all atomics, for which zero
        // is valid and which both ends write only as their types allow.
        unsafe { &*self.base.cast() }
    }

    #[inline]
    fn cell(&self, cell: u32) -> *mut Cell {
        let cells = self.base.wrapping_add(CELLS_AT).cast::<Cell>();
        cells.wrapping_add((cell % Self::CELLS) as usize)
    }

    #[inline]
    fn data(&self, at: usize, len: usize) -> *mut u8 {
        assert!(at + len <= self.capacity as usize, "{SPOILT}");
        self.base.wrapping_add(DATA_AT + at)
    }
}

#[inline(always)]
pub fn write_data(piece: Body<'_>, out: &mut [u8], store: Store) {
    match piece.len() {
        ..STREAMABLE => piece.copy_to(0, out),
        _ => write_long(piece, out, store),
    }
}

/// Fills `out` without fetching its lines from the reader, if the CPU and `store` allow.
#[inline(never)]
fn write_long(piece: Body<'_>, out: &mut [u8], store: Store) {
    match (store, piece) {
        (Store::Streaming, Body::Bytes(bytes)) => rmpi_copy::stream(bytes, out),
        (Store::Streaming, _) => write_staged(piece, out, rmpi_copy::stream),
        (_, Body::Bytes(bytes)) if !rmpi_copy::seem_to_overlap(bytes.as_ptr(), out.as_ptr()) => {
            rmpi_copy::copy_slice(bytes, out);
        }
        _ if rmpi_copy::overwrites_unfetched() => write_staged(piece, out, rmpi_copy::copy_slice),
        _ => piece.copy_to(0, out),
    }
}

/// Gathers the piece in this core's cache, bit by bit, for `copy` to take from there.
#[inline(never)]
fn write_staged(piece: Body<'_>, out: &mut [u8], copy: fn(&[u8], &mut [u8])) {
    let mut room = [0; STAGE_BYTES + LINE];
    let skipped = usize::from(rmpi_copy::seem_to_overlap(room.as_ptr(), out.as_ptr())) * LINE;
    let stage = &mut room[skipped..];
    for (offset, out) in (0..).step_by(STAGE_BYTES).zip(out.chunks_mut(STAGE_BYTES)) {
        piece.copy_to(offset, &mut stage[..out.len()]);
        copy(&stage[..out.len()], out);
    }
}

impl RingMemory for Mapped {
    const CELLS: u32 = 256;

    #[inline]
    fn data_capacity(&self) -> u32 {
        self.capacity
    }

    #[inline]
    fn stamp(&self, cell: u32) -> &AtomicU64 {
        // SAFETY: the cell is in the mapping, and only its atomic is borrowed.
        unsafe { &(*self.cell(cell)).stamp }
    }

    #[inline]
    fn read_position(&self) -> &AtomicU64 {
        &self.header().read_position.0
    }

    #[inline(always)]
    fn write_cell(&self, cell: u32, head: Head, inline: Body<'_>) {
        // SAFETY: the cell is in the mapping, and by the ring's rules the reader is not using these fields.
        let (own_head, bytes) =
            unsafe { (&mut (*self.cell(cell)).head, &mut (*self.cell(cell)).inline) };
        inline.copy_to(0, &mut bytes[..inline.len()]);
        *own_head = [head.0, head.1];
    }

    #[inline]
    fn head(&self, cell: u32) -> Head {
        // SAFETY: the cell is in the mapping, and by the ring's rules the writer leaves it alone.
        let [first, second] = unsafe { (*self.cell(cell)).head };
        Head(first, second)
    }

    #[inline]
    fn read_inline(&self, cell: u32, take: impl FnOnce(&[u8; INLINE_BYTES])) {
        // SAFETY: as for the head.
        take(unsafe { &(*self.cell(cell)).inline });
    }

    #[inline(always)]
    fn write_data(&self, at: usize, piece: Body<'_>, store: Store) {
        // SAFETY: the range is in the mapping, and by the ring's rules the reader is not using it.
        let out =
            unsafe { std::slice::from_raw_parts_mut(self.data(at, piece.len()), piece.len()) };
        write_data(piece, out, store);
    }

    #[inline(always)]
    fn claim_ahead(&self, next_cell: u32, next_data: usize, len: usize) {
        // The further cell keeps a burst from waiting for each line in turn.
        for cell in [next_cell, next_cell + CELLS_AHEAD] {
            rmpi_copy::prefetch_to_write(self.cell(cell).cast());
        }
        if (INLINE_BYTES + 1..=STREAMABLE).contains(&len) {
            let data = self.base.wrapping_add(DATA_AT + next_data);
            (0..len)
                .step_by(LINE)
                .for_each(|at| rmpi_copy::prefetch_to_write(data.wrapping_add(at)));
        }
    }

    #[inline]
    fn prefetch_data(&self, at: usize) {
        rmpi_copy::prefetch(self.base.wrapping_add(DATA_AT + at));
    }

    #[inline]
    fn read_data(&self, at: usize, len: usize, take: impl FnOnce(&[u8])) {
        // SAFETY: the range is in the mapping, and by the ring's rules the writer leaves it alone.
        take(unsafe { std::slice::from_raw_parts(self.data(at, len), len) });
    }
}
