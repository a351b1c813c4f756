//! The result of a `v` collective.

use std::marker::PhantomData;
use std::ops::Deref;

#[cfg(feature = "ndarray")]
use ndarray::{Array, ArrayView, Axis, Dimension};

use crate::Partition;

/// Items from several ranks, end to end in rank order. It dereferences to all of them: a slice,
/// or an `ndarray` array whose parts are ranges of its rows.
///
/// ```
/// # let world = rmpi::init()?;
/// let all = world.allgatherv(&vec![7u8; world.rank() + 1])?;
/// assert_eq!(all.part(0), [7]);
/// assert_eq!(all.len(), all.parts().map(<[u8]>::len).sum::<usize>());
/// # Ok::<(), rmpi::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ragged<T, A = Vec<T>> {
    items: A,
    partition: Partition,
    item: PhantomData<T>,
}

impl<T, A> Ragged<T, A> {
    pub(super) fn new(items: A, partition: Partition) -> Self {
        Ragged {
            items,
            partition,
            item: PhantomData,
        }
    }

    /// Where each rank's rows lie.
    pub fn partition(&self) -> &Partition {
        &self.partition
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

impl<T> AsRef<[T]> for Ragged<T> {
    fn as_ref(&self) -> &[T] {
        &self.items
    }
}

#[cfg(feature = "ndarray")]
impl<T, D: Dimension> Ragged<T, Array<T, D>> {
    /// The rows from one rank, or from one neighbour by its place among them.
    ///
    /// # Panics
    /// If there is no such part.
    pub fn part(&self, index: usize) -> ArrayView<'_, T, D> {
        let rows = self.partition.ranges()[index].clone();
        self.items.slice_axis(Axis(0), rows.into())
    }

    /// The rows from each rank in turn.
    pub fn parts(&self) -> impl ExactSizeIterator<Item = ArrayView<'_, T, D>> {
        (0..self.partition.ranges().len()).map(|index| self.part(index))
    }

    /// All the rows.
    pub fn into_array(self) -> Array<T, D> {
        self.items
    }
}

#[cfg(feature = "ndarray")]
impl<T, D> Deref for Ragged<T, Array<T, D>> {
    type Target = Array<T, D>;

    fn deref(&self) -> &Array<T, D> {
        &self.items
    }
}
