//! The two ways to copy whole cache lines, and which of them suits the CPU.

use std::arch::x86_64::{__cpuid, __m256i, _mm_sfence, _mm256_loadu_si256, _mm256_stream_si256};
use std::sync::LazyLock;

const LINE: usize = 64;
const ZEN_5: u32 = 0x1a;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    /// On Intel's CPUs the C library knows when to use `rep movsb`.
    Library,
    /// On Zen 3, `rep movsb` takes five times as long when the two addresses are aligned differently.
    Vectors,
    /// On Zen 5 it is fast at any alignment, and writes lines without first fetching them from the
    /// core that read them last.
    Strings,
}

#[inline]
pub fn best_way() -> Way {
    static WAY: LazyLock<Way> = LazyLock::new(|| {
        #[allow(unused_unsafe, reason = "older compilers need it")]
        // SAFETY: every x86-64 CPU has leaves 0 and 1, which name its maker and its family.
        let (maker, model) = unsafe { (__cpuid(0).ebx, __cpuid(1).eax) };
        let family = (model >> 8 & 0xf) + (model >> 20 & 0xff);
        match maker == u32::from_le_bytes(*b"Auth") && is_x86_feature_detected!("avx2") {
            false => Way::Library,
            true if family < ZEN_5 => Way::Vectors,
            true => Way::Strings,
        }
    });
    *WAY
}

/// # Safety
/// The two ranges are valid and apart.
#[inline]
pub unsafe fn copy_string(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: it touches only the two ranges, and Rust keeps the direction flag clear.
    unsafe {
        std::arch::asm!(
            "rep movsb",
            inout("rsi") from => _,
            inout("rdi") to => _,
            inout("rcx") len => _,
            options(nostack, preserves_flags),
        );
    }
}

/// # Safety
/// The CPU has AVX2, and the two ranges are valid, apart and at least a line long.
#[target_feature(enable = "avx2")]
pub unsafe fn copy_vectors<const STREAM: bool>(from: *const u8, to: *mut u8, len: usize) {
    let first = to.addr().wrapping_neg() % LINE;
    let last = first + (len - first) / LINE * LINE;
    // SAFETY: the three parts lie within `len`, and those in the loop are aligned where they are stored.
    unsafe {
        if first > 0 {
            to.copy_from_nonoverlapping(from, LINE);
        }
        let mut at = first;
        while at < last {
            let (source, target) = (from.add(at).cast::<__m256i>(), to.add(at).cast::<__m256i>());
            let (low, high) = (
                _mm256_loadu_si256(source),
                _mm256_loadu_si256(source.add(1)),
            );
            if STREAM {
                _mm256_stream_si256(target, low);
                _mm256_stream_si256(target.add(1), high);
            } else {
                // Plain stores would let the compiler turn the loop back into a library call.
                target.write_volatile(low);
                target.add(1).write_volatile(high);
            }
            at += LINE;
        }
        if STREAM {
            _mm_sfence();
        }
        if last < len {
            to.add(last)
                .copy_from_nonoverlapping(from.add(last), len - last);
        }
    }
}
