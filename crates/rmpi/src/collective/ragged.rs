//! The result of a `v` collective.

use std::ops::Deref;

use crate::data::zeroed_vec;
use crate::{Datatype, Partition, Result};

/// Items from several ranks, end to end in rank order. It dereferences to all of them.
///
/// ```
/// # let world = rmpi::init()?;
/// let all = world.allgatherv(&vec![7u8; world.rank() + 1])?;
/// assert_eq!(all.part(0), [7]);
/// assert_eq!(all.len(), all.parts().map(<[u8]>::len).sum::<usize>());
/// # Ok::<(), rmpi::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ragged<T> {
    pub(super) items: Vec<T>,
    pub(super) partition: Partition,
}

impl<T: Datatype> Ragged<T> {
    pub(super) fn zeroed(counts: Vec<usize>) -> Result<Ragged<T>> {
        let partition = Partition::from_counts(counts);
        let items = zeroed_vec(partition.end())?;
        Ok(Ragged { items, partition })
    }
}

impl<T> Ragged<T> {
    /// The items from one rank, or from one neighbour by its place among them.
    ///
    /// # Panics
    /// If there is no such part.
    pub fn part(&self, index: usize) -> &[T] {
        &self.items[self.partition.ranges()[index].clone()]
    }

    /// The items from each rank in turn.
    pub fn parts(&self) -> impl ExactSizeIterator<Item = &[T]> {
        (self.partition.ranges().iter()).map(|range| &self.items[range.clone()])
    }

    /// Where each rank's items lie.
    pub fn partition(&self) -> &Partition {
        &self.partition
    }

    /// All the items.
    pub fn into_vec(self) -> Vec<T> {
        self.items
    }
}

impl<T> Deref for Ragged<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.items
    }
}
