//! The loops that move bytes between a layout and its packed stream.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr;

use crate::Datatype;
use crate::plan::{Visitor, step};

/// So many stay in the nearest cache from their first field to their last.
const RECORDS_AT_ONCE: usize = 32;

/// Moves `len` bytes from `offset` of the packed stream of the items at `base`: to `stream` if
/// `PACK`, else from it.
///
/// # Safety
/// Those bytes of the items and `len` bytes at `stream` are valid for that, and do not overlap.
pub(crate) unsafe fn transfer<const PACK: bool>(
    base: *mut u8,
    datatype: &Datatype,
    offset: usize,
    stream: *mut u8,
    len: usize,
) {
    // A null base with absolute displacements has no provenance, so addresses are used throughout.
    let origin = base.expose_provenance() as isize;
    datatype.plan().walk_copies(
        origin,
        datatype.extent(),
        offset,
        len,
        &mut Mover::<PACK> { stream },
    );
}

/// Made only by [`transfer`], whose caller vouches for every run that it is shown.
struct Mover<const PACK: bool> {
    stream: *mut u8,
}

/// Runs of one length, evenly spaced both in memory and in the stream.
#[derive(Clone, Copy)]
struct Column<const PACK: bool> {
    at: isize,
    stride: isize,
    stream: *mut u8,
    stream_stride: usize,
    len: usize,
    count: usize,
}

impl<const PACK: bool> Column<PACK> {
    /// Calls `copy(from, to)` for each run.
    #[inline(always)]
    fn each(self, copy: impl Fn(*const u8, *mut u8)) {
        let mut memory = ptr::with_exposed_provenance_mut::<u8>(self.at as usize);
        let mut stream = self.stream;
        for _ in 0..self.count {
            if PACK {
                copy(memory, stream)
            } else {
                copy(stream, memory)
            }
            memory = memory.wrapping_offset(self.stride);
            stream = stream.wrapping_add(self.stream_stride);
        }
    }

    /// Runs of exactly `N` bytes.
    #[inline(always)]
    fn exact<const N: usize>(self) {
        // SAFETY: both ends of a run are valid for its `N` bytes.
        self.each(|from, to| unsafe { copy_fixed::<N>(from, to) });
    }

    /// Runs of `N` to `2 * N` bytes, each as two moves that overlap in the middle.
    #[inline(always)]
    fn both_ends<const N: usize>(self) {
        // SAFETY: both ends of a run are valid for `len` bytes, and `N <= len`.
        self.each(|from, to| unsafe {
            copy_fixed::<N>(from, to);
            copy_fixed::<N>(from.add(self.len - N), to.add(self.len - N));
        });
    }

    #[inline(always)]
    fn any_length(self) {
        match self.len {
            1 => self.exact::<1>(),
            2..4 => self.both_ends::<2>(),
            4..8 => self.both_ends::<4>(),
            8..16 => self.both_ends::<8>(),
            16..32 => self.both_ends::<16>(),
            32..64 => self.both_ends::<32>(),
            64..=128 => self.both_ends::<64>(),
            // SAFETY: both ends of a run are valid for `len` bytes, and do not overlap.
            len => self.each(|from, to| unsafe { rmpi_copy::copy(from, to, len) }),
        }
    }

    fn copy(self) {
        match self.len {
            2 => self.exact::<2>(),
            4 => self.exact::<4>(),
            8 => self.exact::<8>(),
            16 => self.exact::<16>(),
            32 => self.exact::<32>(),
            64 => self.exact::<64>(),
            _ => self.any_length(),
        }
    }
}

impl<const PACK: bool> Mover<PACK> {
    /// Runs that follow each other in the stream, from where it stands.
    #[inline(always)]
    fn next_column(&mut self, at: isize, len: usize, count: usize, stride: isize) -> Column<PACK> {
        let stream = self.stream;
        self.stream = stream.wrapping_add(len * count);
        Column {
            at,
            stride,
            stream,
            stream_stride: len,
            len,
            count,
        }
    }
}

impl<const PACK: bool> Visitor for Mover<PACK> {
    #[inline]
    fn run(&mut self, at: isize, len: usize) {
        self.next_column(at, len, 1, 0).any_length();
    }

    fn strided(&mut self, at: isize, len: usize, count: usize, stride: isize) {
        self.next_column(at, len, count, stride).copy();
    }

    /// Goes field by field through a few records at a time, so that a length is looked at once for all.
    fn records(
        &mut self,
        at: isize,
        fields: impl Iterator<Item = (isize, usize)> + Clone,
        size: usize,
        count: usize,
        stride: isize,
    ) {
        for first in (0..count).step_by(RECORDS_AT_ONCE) {
            let few = RECORDS_AT_ONCE.min(count - first);
            let mut column = self.next_column(0, size, few, stride);
            for (field, len) in fields.clone() {
                (column.at, column.len) = (step(at, first, stride).wrapping_add(field), len);
                column.copy();
                column.stream = column.stream.wrapping_add(len);
            }
        }
    }
}

/// # Safety
/// Both pointers are valid for `N` bytes.
#[inline(always)]
unsafe fn copy_fixed<const N: usize>(from: *const u8, to: *mut u8) {
    // SAFETY: the caller's promise; the type has alignment 1 and admits uninitialised bytes.
    unsafe {
        to.cast::<MaybeUninit<[u8; N]>>()
            .write(from.cast::<MaybeUninit<[u8; N]>>().read())
    }
}
