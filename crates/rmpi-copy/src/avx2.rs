//! A copy loop of whole cache lines.

use std::arch::x86_64::{__cpuid, __m256i, _mm_sfence, _mm256_loadu_si256, _mm256_stream_si256};
use std::sync::LazyLock;

const LINE: usize = 64;

/// Intel's `rep movsb` is as fast at any alignment, and writes lines without reading them first.
pub fn beats_the_library() -> bool {
    static ON_AMD: LazyLock<bool> = LazyLock::new(|| {
        #[allow(unused_unsafe, reason = "older compilers need it")]
        // SAFETY: every x86-64 CPU has leaf 0, which names its maker.
        let maker = unsafe { __cpuid(0) }.ebx;
        maker == u32::from_le_bytes(*b"Auth") && is_x86_feature_detected!("avx2")
    });
    *ON_AMD
}

/// # Safety
/// The CPU has AVX2, and the two ranges are valid, apart and at least a line long.
#[target_feature(enable = "avx2")]
pub unsafe fn copy<const STREAM: bool>(from: *const u8, to: *mut u8, len: usize) {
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
            let halves = [
                _mm256_loadu_si256(source),
                _mm256_loadu_si256(source.add(1)),
            ];
            for (half, value) in halves.into_iter().enumerate() {
                if STREAM {
                    _mm256_stream_si256(target.add(half), value);
                } else {
                    // A plain store would let the compiler turn the loop back into a library call.
                    target.add(half).write_volatile(value);
                }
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
