//! Copies bytes. Packing and the transports both do little else, so it is done well in one place.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod x86;

use std::mem::MaybeUninit;
use std::ptr;

/// Below this the C library copies with vector instructions, and well.
#[cfg(target_arch = "x86_64")]
const LONG: usize = 1024;

/// Below this, starting a string instruction costs more than it saves.
#[cfg(target_arch = "x86_64")]
const LONG_STRING: usize = 2048;

/// Like [`ptr::copy`]. It is inline for a few words, and copies long ranges in the way that suits the CPU.
///
/// # Safety
/// As for [`ptr::copy`].
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: each way stays within `len` bytes, and reads a byte before it may overwrite it.
    unsafe {
        match len {
            8..=16 => copy_both_ends::<u64>(from, to, len),
            // The C library has wider moves, but what fits in a ring's cell is not worth a call.
            _ if len > 48 => copy_many(from, to, len),
            33.. => {
                let middle = from.add(16).cast::<MaybeUninit<u128>>().read_unaligned();
                copy_both_ends::<u128>(from, to, len);
                to.add(16)
                    .cast::<MaybeUninit<u128>>()
                    .write_unaligned(middle);
            }
            17.. => copy_both_ends::<u128>(from, to, len),
            4.. => copy_both_ends::<u32>(from, to, len),
            2.. => copy_both_ends::<u16>(from, to, len),
            1 => copy_both_ends::<u8>(from, to, len),
            0 => {}
        }
    }
}

/// # Safety
/// As for [`ptr::copy`].
#[inline(always)]
unsafe fn copy_many(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match len {
            #[cfg(target_arch = "x86_64")]
            LONG.. => copy_long(from, to, len),
            _ => ptr::copy(from, to, len),
        }
    }
}

/// # Safety
/// As for [`ptr::copy`], with `len` at least one word. What lies between the ends is left out.
#[inline(always)]
unsafe fn copy_both_ends<Word>(from: *const u8, to: *mut u8, len: usize) {
    let last = len - size_of::<Word>();
    // SAFETY: both words lie within `len` bytes, and are read before either is written.
    unsafe {
        let read = |at| from.add(at).cast::<MaybeUninit<Word>>().read_unaligned();
        for (at, word) in [(0, read(0)), (last, read(last))] {
            to.add(at).cast::<MaybeUninit<Word>>().write_unaligned(word);
        }
    }
}

/// # Safety
/// As for [`ptr::copy`].
#[cfg(target_arch = "x86_64")]
#[inline(never)]
unsafe fn copy_long(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the loop is given only what it can take: a CPU with AVX2, and long ranges that are apart.
    unsafe {
        match x86::best_way() {
            _ if from.addr().abs_diff(to.addr()) < len => ptr::copy(from, to, len),
            x86::Way::Library => ptr::copy(from, to, len),
            x86::Way::Strings if len >= LONG_STRING => x86::copy_string(from, to, len),
            _ => x86::copy_vectors::<false>(from, to, len),
        }
    }
}

/// [`slice::copy_from_slice`] by way of [`copy`].
#[inline(always)]
pub fn copy_slice(from: &[u8], to: &mut [u8]) {
    assert_eq!(from.len(), to.len());
    // SAFETY: both slices are that long.
    unsafe { copy(from.as_ptr(), to.as_mut_ptr(), to.len()) }
}

/// Asks for the line at `address` to be brought near. Any address will do.
#[inline]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 CPU has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Asks for the line at `address` to be taken from other cores. Any address will do.
#[inline]
pub fn prefetch_to_write(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it never faults, and an x86-64 CPU that lacks it does nothing.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Keeps the CPU from running ahead to the loads that follow. It is a hint, and orders nothing.
#[inline]
pub fn hold_back_loads() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has it.
    unsafe {
        std::arch::x86_64::_mm_lfence();
    }
}

/// Whether a long [`copy`] overwrites lines that another core holds without fetching them first.
/// Other stores wait for each line, which between dies takes three times as long.
#[inline]
pub fn overwrites_unfetched() -> bool {
    #[cfg(target_arch = "x86_64")]
    return x86::best_way() == x86::Way::Strings;
    #[cfg(not(target_arch = "x86_64"))]
    return false;
}

/// Whether the kernel, which copies by string instructions, is as fast at it as [`copy`].
#[inline]
pub fn kernel_copies_as_fast() -> bool {
    #[cfg(target_arch = "x86_64")]
    return x86::best_way() == x86::Way::Library;
    #[cfg(not(target_arch = "x86_64"))]
    return false;
}

/// Whether the CPU takes the two for overlapping, as it compares only their places in a page. It
/// then copies with plain stores.
#[inline]
pub fn seem_to_overlap(from: *const u8, to: *const u8) -> bool {
    (1..64).contains(&(to.addr().wrapping_sub(from.addr()) % 4096))
}

/// Whether [`stream`] really bypasses the caches on this CPU.
pub fn can_stream() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2");
    #[cfg(not(target_arch = "x86_64"))]
    return false;
}

/// Copies straight to memory, past the caches. A core that shares no cache with this one reads the
/// bytes sooner from there, and this one need not first take the lines back from it.
pub fn stream(from: &[u8], to: &mut [u8]) {
    assert_eq!(from.len(), to.len());
    #[cfg(target_arch = "x86_64")]
    if to.len() >= LONG && can_stream() {
        // SAFETY: the CPU has AVX2, and the slices are long, equally long and apart.
        return unsafe { x86::copy_vectors::<true>(from.as_ptr(), to.as_mut_ptr(), to.len()) };
    }
    to.copy_from_slice(from);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lengths() -> impl Iterator<Item = usize> {
        (0..70).chain(1020..1160).chain(2040..2120).chain([5000])
    }

    #[test]
    fn every_length_and_alignment_is_copied_exactly() {
        let source: Vec<u8> = (0..6000).map(|at| (at % 251) as u8 + 1).collect();
        for (len, shift) in lengths().flat_map(|len| [0, 1, 16, 33, 63].map(|shift| (len, shift))) {
            for way in [copy_slice, stream] {
                let (mut copied, mut expected) = (vec![0; 5200], vec![0; 5200]);
                way(&source[3..][..len], &mut copied[shift..][..len]);
                expected[shift..][..len].copy_from_slice(&source[3..][..len]);
                assert!(copied == expected, "{len} bytes at {shift}");
            }
        }
    }

    #[test]
    fn overlapping_ranges_move_as_with_memmove() {
        for (len, (from, to)) in lengths().flat_map(|len| [(0, 3), (3, 0)].map(|ends| (len, ends)))
        {
            let mut moved: Vec<u8> = (0..5010).map(|at| (at % 251) as u8).collect();
            let mut expected = moved.clone();
            expected.copy_within(from..from + len, to);
            let base = moved.as_mut_ptr();
            // SAFETY: both ranges lie in the vector.
            unsafe { copy(base.add(from), base.add(to), len) };
            assert!(moved == expected, "{len} bytes from {from} to {to}");
        }
    }
}
