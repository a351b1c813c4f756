//! The loops that move bytes between a layout and its packed stream.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr;

use crate::Datatype;
use crate::plan::Visitor;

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

impl<const PACK: bool> Mover<PACK> {
    /// Calls `copy(from, to)` for each of `count` runs.
    #[inline(always)]
    fn each(
        &mut self,
        at: isize,
        len: usize,
        count: usize,
        stride: isize,
        copy: impl Fn(*const u8, *mut u8),
    ) {
        let mut memory = ptr::with_exposed_provenance_mut::<u8>(at as usize);
        let mut stream = self.stream;
        for _ in 0..count {
            if PACK {
                copy(memory, stream)
            } else {
                copy(stream, memory)
            }
            memory = memory.wrapping_offset(stride);
            stream = stream.wrapping_add(len);
        }
        self.stream = stream;
    }

    /// Runs of exactly `N` bytes.
    #[inline(always)]
    fn exact<const N: usize>(&mut self, at: isize, count: usize, stride: isize) {
        // SAFETY: both ends of a run are valid for its `N` bytes.
        self.each(at, N, count, stride, |from, to| unsafe {
            copy_fixed::<N>(from, to)
        });
    }

    /// Runs of `N` to `2 * N` bytes, each as two moves that overlap in the middle.
    #[inline(always)]
    fn both_ends<const N: usize>(&mut self, at: isize, len: usize, count: usize, stride: isize) {
        // SAFETY: both ends of a run are valid for `len` bytes, and `N <= len`.
        self.each(at, len, count, stride, |from, to| unsafe {
            copy_fixed::<N>(from, to);
            copy_fixed::<N>(from.add(len - N), to.add(len - N));
        });
    }

    #[inline(always)]
    fn any_length(&mut self, at: isize, len: usize, count: usize, stride: isize) {
        match len {
            1 => self.exact::<1>(at, count, stride),
            2..4 => self.both_ends::<2>(at, len, count, stride),
            4..8 => self.both_ends::<4>(at, len, count, stride),
            8..16 => self.both_ends::<8>(at, len, count, stride),
            16..32 => self.both_ends::<16>(at, len, count, stride),
            32..64 => self.both_ends::<32>(at, len, count, stride),
            64..=128 => self.both_ends::<64>(at, len, count, stride),
            // SAFETY: both ends of a run are valid for `len` bytes, and do not overlap.
            _ => self.each(at, len, count, stride, |from, to| unsafe {
                rmpi_copy::copy(from, to, len)
            }),
        }
    }
}

impl<const PACK: bool> Visitor for Mover<PACK> {
    #[inline]
    fn run(&mut self, at: isize, len: usize) {
        self.any_length(at, len, 1, 0);
    }

    fn strided(&mut self, at: isize, len: usize, count: usize, stride: isize) {
        match len {
            2 => self.exact::<2>(at, count, stride),
            4 => self.exact::<4>(at, count, stride),
            8 => self.exact::<8>(at, count, stride),
            16 => self.exact::<16>(at, count, stride),
            32 => self.exact::<32>(at, count, stride),
            64 => self.exact::<64>(at, count, stride),
            _ => self.any_length(at, len, count, stride),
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
