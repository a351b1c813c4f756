//! The loops of a reduction, over packed elements at any alignment.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

/// Stores `left op right` in `out` for `bytes` of packed elements.
///
/// # Safety
/// All three are valid for `bytes`, and `out` overlaps an operand only by being equal to it.
pub(super) type Kernel = unsafe fn(left: *const u8, right: *const u8, out: *mut u8, bytes: usize);

/// An operation on two elements. Every bit pattern must be a valid `T`.
pub(super) trait Combine<T> {
    fn combine(left: T, right: T) -> T;
}

/// Elements read before any is written, which lets the compiler use vectors although `out` may be
/// an operand.
const LANES: usize = 32;

/// A [`Kernel`] for types that the CPU has no vector instructions for.
#[inline(always)]
pub(super) unsafe fn scalar<T, C: Combine<T>>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    bytes: usize,
) {
    let (left, right, out) = (left.cast::<T>(), right.cast::<T>(), out.cast::<T>());
    for index in 0..bytes / size_of::<T>() {
        // SAFETY: the element lies within `bytes`.
        unsafe {
            out.add(index).write_unaligned(C::combine(
                left.add(index).read_unaligned(),
                right.add(index).read_unaligned(),
            ))
        }
    }
}

/// A [`Kernel`] that uses the widest vectors that pay on this CPU.
pub(super) unsafe fn vector<T, C: Combine<T>>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    bytes: usize,
) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the CPU has AVX2, and the rest is the caller's promise.
        return unsafe { lanes_avx2::<T, C>(left, right, out, bytes) };
    }
    // SAFETY: the caller's promise.
    unsafe { lanes::<T, C>(left, right, out, bytes) }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn lanes_avx2<T, C: Combine<T>>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    bytes: usize,
) {
    // SAFETY: the caller's promise.
    unsafe { lanes::<T, C>(left, right, out, bytes) }
}

#[inline(always)]
unsafe fn lanes<T, C: Combine<T>>(left: *const u8, right: *const u8, out: *mut u8, bytes: usize) {
    let group = size_of::<[T; LANES]>();
    let mut done = 0;
    // SAFETY: each group and the rest lie within `bytes`, and `results` is filled before it is copied.
    unsafe {
        while bytes - done >= group {
            let mut results = MaybeUninit::<[T; LANES]>::uninit();
            scalar::<T, C>(
                left.add(done),
                right.add(done),
                results.as_mut_ptr().cast(),
                group,
            );
            out.add(done)
                .cast::<MaybeUninit<[T; LANES]>>()
                .write_unaligned(results);
            done += group;
        }
        scalar::<T, C>(
            left.add(done),
            right.add(done),
            out.add(done),
            bytes % group,
        );
    }
}
