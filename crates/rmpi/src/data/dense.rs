//! The values in which collectives give their results back.

use super::{zeroed, zeroed_vec};
use crate::{Data, DataMut, Datatype, Result, View, ViewMut};

/// [`Data`] from which a collective can make its result: a new value of the same kind, whose items
/// lie side by side.
///
/// Collectives divide and join data by *rows*. Those of an `ndarray` array lie along its first axis,
/// and in all other data each item is one.
///
/// | Data | `Owned` | `Gathered` | `Rows` |
/// |---|---|---|---|
/// | `T` | `T` | `Vec<T>` | `Vec<T>` |
/// | `[T; N]` | `[T; N]` | `Vec<[T; N]>` | `Vec<T>` |
/// | a slice, `Vec` or [`View`] of `T` | `Vec<T>` | `Vec<T>` | `Vec<T>` |
/// | an array or view of `ndarray` | `Array<T, D>` | `Array<T, D>` | `Array<T, D>` |
#[diagnostic::on_unimplemented(
    message = "a collective cannot take `{Self}`",
    note = "pass a datatype, a slice (`&items[..]`) or an array of `ndarray`, or use an `_objects` call",
    note = "an array of `ndarray` needs rmpi's feature `ndarray`, and the version that `rmpi::ndarray` is"
)]
pub trait Dense: Data {
    /// A result of the same shape, as from a reduction.
    type Owned: DataMut<Item = Self::Item> + Dense;
    /// One of these from each rank, as from a gather.
    type Gathered: DataMut;
    /// Any number of its rows, as from a scatter.
    type Rows;

    /// As many items, all zero.
    fn zeroed_like(&self) -> Result<Self::Owned>;

    #[doc(hidden)]
    fn zeroed_copies(&self, copies: usize) -> Result<Self::Gathered>;

    /// How many rows it has, and the lengths of a row's axes.
    #[doc(hidden)]
    #[inline]
    fn rows(&self) -> (usize, &[usize]) {
        (self.items(), &[])
    }

    /// The inverse of [`rows`](Self::rows).
    #[doc(hidden)]
    fn from_rows(items: Vec<Self::Item>, rows: usize, row: &[usize]) -> Result<Self::Rows>;
}

impl<T: Datatype> Dense for T {
    type Owned = T;
    type Gathered = Vec<T>;
    type Rows = Vec<T::Element>;

    #[inline]
    fn zeroed_like(&self) -> Result<T> {
        Ok(zeroed())
    }

    fn zeroed_copies(&self, copies: usize) -> Result<Vec<T>> {
        zeroed_vec(copies)
    }

    fn from_rows(items: Self::Rows, _: usize, _: &[usize]) -> Result<Self::Rows> {
        Ok(items)
    }
}

/// Implements `Dense` for a sequence of items.
macro_rules! gives_vectors {
    ([$($generics:tt)*] $type:ty) => {
        impl<$($generics)*> Dense for $type {
            type Owned = Vec<Self::Item>;
            type Gathered = Vec<Self::Item>;
            type Rows = Vec<Self::Item>;

            #[inline]
            fn zeroed_like(&self) -> Result<Vec<Self::Item>> {
                zeroed_vec(self.items())
            }

            fn zeroed_copies(&self, copies: usize) -> Result<Self::Gathered> {
                zeroed_vec(copies.saturating_mul(self.items()))
            }

            fn from_rows(items: Self::Rows, _: usize, _: &[usize]) -> Result<Self::Rows> {
                Ok(items)
            }
        }
    };
}
pub(super) use gives_vectors;

gives_vectors!([T: Datatype] [T]);
gives_vectors!([T: Datatype] View<'_, T>);
gives_vectors!([T: Datatype] ViewMut<'_, T>);
