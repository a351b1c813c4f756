//! How a one-sided call names items on another rank.

use super::Address;
use crate::engine::rma::Place;
use crate::{Datatype, Layout, LayoutError, Result, Shape, address};

/// Items of a window. Calls take anything that converts into one.
///
/// | Written | Means |
/// |---|---|
/// | `(3, 10)` | on rank 3, from item 10 on, as many as the call has |
/// | `(3, &shape)` | on rank 3, the items that a [`Shape`] selects |
/// | `(3, address)` | in a dynamic window, on rank 3, from an [`Address`] on |
#[derive(Clone, Copy, Debug)]
pub struct Target<'a, T> {
    rank: usize,
    displacement: usize,
    shape: Option<&'a Shape<T>>,
}

impl<T: Datatype> Target<'_, T> {
    /// The place for a call on `items` of the layout `dense`, which is `T`'s.
    #[inline]
    pub(super) fn place<'a>(&'a self, items: usize, dense: &'a Layout) -> Result<Place<'a>> {
        let (displacement, count, datatype) =
            match self.shape.map(|shape| shape.placement().parts()) {
                None => (self.displacement, items, dense),
                Some((origin, count, layout)) => (origin / size_of::<T>(), count, layout),
            };
        let displacement = isize::try_from(displacement).map_err(|_| LayoutError::Overflow)?;
        Ok(Place {
            rank: address::rank(self.rank)?,
            displacement,
            count,
            datatype,
        })
    }
}

impl<T> From<(usize, usize)> for Target<'_, T> {
    #[inline]
    fn from((rank, displacement): (usize, usize)) -> Self {
        Target {
            rank,
            displacement,
            shape: None,
        }
    }
}

impl<'a, T> From<(usize, &'a Shape<T>)> for Target<'a, T> {
    fn from((rank, shape): (usize, &'a Shape<T>)) -> Self {
        Target {
            rank,
            displacement: 0,
            shape: Some(shape),
        }
    }
}

impl<T: Datatype> From<(usize, Address<T>)> for Target<'_, T> {
    fn from((rank, address): (usize, Address<T>)) -> Self {
        (rank, address.bytes()).into()
    }
}
