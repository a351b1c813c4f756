//! The counts and displacements of the `v` collectives.

use std::ops::Range;
use std::sync::Arc;

use rmpi_datatype::Buffer;

use crate::{Error, ErrorClass, Result};

/// A range of a slice for each rank, in rank order. Cloning it is cheap.
///
/// ```
/// let rows = rmpi::Partition::even(10, 3);
/// assert_eq!(rows.ranges(), [0..4, 4..7, 7..10]);
/// assert_eq!(rows, rmpi::Partition::from_counts([4, 3, 3]));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    ranges: Arc<[Range<usize>]>,
    end: usize,
    overlaps: bool,
}

impl Partition {
    /// Parts of these lengths, one after another.
    pub fn from_counts(counts: impl IntoIterator<Item = usize>) -> Partition {
        let mut end = 0usize;
        let ranges = (counts.into_iter())
            .map(|count| {
                let start = end;
                end = end.saturating_add(count);
                start..end
            })
            .collect();
        Partition {
            ranges,
            end,
            overlaps: false,
        }
    }

    /// Parts anywhere and in any order. They may overlap if they are only sent.
    pub fn from_ranges(ranges: impl IntoIterator<Item = Range<usize>>) -> Partition {
        let ranges: Arc<[_]> = ranges.into_iter().collect();
        let mut filled: Vec<_> = ranges.iter().filter(|range| !range.is_empty()).collect();
        filled.sort_unstable_by_key(|range| range.start);
        Partition {
            end: filled.iter().map(|range| range.end).max().unwrap_or(0),
            overlaps: filled.windows(2).any(|pair| pair[1].start < pair[0].end),
            ranges,
        }
    }

    /// `len` items in `parts` consecutive parts whose lengths differ by at most one.
    pub fn even(len: usize, parts: usize) -> Partition {
        Partition::from_counts((0..parts).map(|part| len / parts + usize::from(part < len % parts)))
    }

    /// The range of each rank.
    pub fn ranges(&self) -> &[Range<usize>] {
        &self.ranges
    }

    /// The length of the shortest slice that holds every part.
    pub fn end(&self) -> usize {
        self.end
    }

    /// The parts of a buffer that is read.
    pub(crate) fn cut(&self, whole: &Buffer) -> Result<Vec<Buffer>> {
        if self.end > whole.count() {
            let (end, len) = (self.end, whole.count());
            let message = format!("the parts reach to item {end}, but the buffer has only {len}");
            return Err(Error::new(ErrorClass::Count, message));
        }
        let part = |range: &Range<usize>| whole.slice(range.start.min(self.end), range.len());
        Ok(self.ranges.iter().map(part).collect())
    }

    /// The parts of a buffer that is written.
    pub(crate) fn cut_mut(&self, whole: &Buffer) -> Result<Vec<Buffer>> {
        if self.overlaps {
            let message = "the parts of a receive buffer overlap; give each rank its own range";
            return Err(Error::new(ErrorClass::Buffer, message));
        }
        self.cut(whole)
    }
}
