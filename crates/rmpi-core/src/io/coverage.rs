//! Which bytes of an aggregator's window were given to it, so that it writes no others.

use std::ops::Range;

const BITS: usize = u64::BITS as usize;

/// One bit a byte.
#[derive(Default)]
pub(super) struct Coverage(Vec<u64>);

impl Coverage {
    pub fn reset(&mut self, bytes: usize) {
        self.0.clear();
        self.0.resize(bytes.div_ceil(BITS), 0);
    }

    /// `range` is not empty.
    #[inline]
    pub fn mark(&mut self, range: Range<usize>) {
        let (first, last) = (range.start / BITS, (range.end - 1) / BITS);
        let head = u64::MAX << (range.start % BITS);
        let tail = u64::MAX >> (BITS - 1 - (range.end - 1) % BITS);
        if first == last {
            self.0[first] |= head & tail;
        } else {
            self.0[first] |= head;
            self.0[first + 1..last].fill(u64::MAX);
            self.0[last] |= tail;
        }
    }

    /// The longest marked ranges, in order.
    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        let mut at = 0;
        std::iter::from_fn(move || {
            let start = self.find(at, 0)?;
            at = self.find(start, u64::MAX).unwrap_or(self.0.len() * BITS);
            Some(start..at)
        })
    }

    /// The first bit from `from` on that differs from those of `background`.
    fn find(&self, from: usize, background: u64) -> Option<usize> {
        let mut index = from / BITS;
        let mut differing = (self.0.get(index)? ^ background) & (u64::MAX << (from % BITS));
        while differing == 0 {
            index += 1;
            differing = self.0.get(index)? ^ background;
        }
        Some(index * BITS + differing.trailing_zeros() as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn touching_and_overlapping_marks_join() {
        let mut coverage = Coverage::default();
        coverage.reset(256);
        [3..5, 60..64, 64..200, 100..130, 201..202, 250..256]
            .into_iter()
            .for_each(|range| coverage.mark(range));
        assert!(coverage.ranges().eq([3..5, 60..200, 201..202, 250..256]));
    }
}
