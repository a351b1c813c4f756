//! How long to wait before the first look at a cache line that a peer is about to write.
//!
//! A look that comes too early takes the line from the writer, who must fetch it back before the
//! answer can travel: two crossings in place of one. So after speaking, a rank pauses for about as
//! long as answers have lately taken.

use std::hint::spin_loop;

/// Sixteenths of a pause instruction.
const UNIT: u32 = 16;
const LONGEST: u32 = 12 * UNIT;
/// An answer that takes more looks than this was not held up by the first one.
const PROMPT_LOOKS: u32 = 20;
/// Looks are a pause apart, so this is about 2 microseconds.
const MOST_LOOKS: u32 = 96;

#[derive(Clone, Copy, Default)]
pub struct Backoff(u32);

/// The one spin of a thread that has a CPU to itself: looks until `holds` does, or for a microsecond
/// or two.
#[inline]
pub fn spin_until(mut holds: impl FnMut() -> bool) -> bool {
    (Backoff::default().spin(false, || holds().then_some(()))).is_some()
}

impl Backoff {
    /// Looks until `look` finds something, or for a microsecond or two. What is awaited `is_answer`
    /// if this rank has just spoken.
    #[inline(always)]
    pub fn spin<T>(&mut self, is_answer: bool, mut look: impl FnMut() -> Option<T>) -> Option<T> {
        if is_answer {
            self.pause();
        }
        let (mut found, mut vain_looks) = (look(), 0);
        while found.is_none() && vain_looks < MOST_LOOKS {
            spin_loop();
            (found, vain_looks) = (look(), vain_looks + 1);
        }
        if is_answer {
            self.learn(vain_looks);
        }
        found
    }

    #[inline]
    fn pause(self) {
        for _ in 0..self.0 / UNIT {
            spin_loop();
        }
        rmpi_copy::hold_back_loads();
    }

    /// Notes how many looks, a pause apart, found nothing. It settles where one first look in five does:
    /// with fewer, two ranks would keep delaying each other.
    #[inline]
    fn learn(&mut self, vain_looks: u32) {
        self.0 = match vain_looks {
            0 => self.0.saturating_sub(1),
            1..=PROMPT_LOOKS => (self.0 + UNIT / 4).min(LONGEST),
            _ => self.0 / 2,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_prompt_answers_and_gives_up_on_slow_ones() {
        let mut backoff = Backoff::default();
        let mut settle = |answer_after: u32| {
            for _ in 0..1000 {
                backoff.learn(answer_after.saturating_sub(backoff.0 / UNIT));
            }
            backoff.0 / UNIT
        };
        assert!((4..=5).contains(&settle(5)));
        assert_eq!(settle(1000), 0);
        assert!((7..=8).contains(&settle(8)));
        assert_eq!(settle(0), 0);
    }
}
