//! Arrays and views of `ndarray` as message data, in row-major order whatever their strides.
#![allow(unsafe_code)]

use ndarray::{Array, ArrayBase, Dimension, IxDyn};
use rmpi_datatype::Buffer;

use super::zeroed_vec;
use crate::{Data, DataMut, Datatype, Dense, Error, ErrorClass, Result};

/// # Safety
/// As for [`Buffer::new`], with `first` the address of the array's first item.
unsafe fn describe<T: Datatype>(first: *mut T, lengths: &[usize], strides: &[isize]) -> Buffer {
    let (mut layout, mut count) = (T::layout(), 1);
    for (&length, &stride) in lengths.iter().zip(strides).rev() {
        let stride = stride * size_of::<T>() as isize;
        if length > 1 && stride != layout.extent() * count as isize {
            layout = (layout.contiguous(count))
                .and_then(|row| row.resized(0, stride))
                .expect("the array fits in memory and nests within the limit of layouts");
            count = 1;
        }
        count *= length;
    }
    // SAFETY: the layout visits the array's items and nothing else; the caller vouches for them.
    unsafe { Buffer::new(first.cast(), count, layout) }
}

// SAFETY: an array's items are initialised, and a borrow of it keeps them as they are.
unsafe impl<T: Datatype, S: ndarray::Data<Elem = T>, D: Dimension> Data for ArrayBase<S, D> {
    type Item = T;

    fn items(&self) -> usize {
        self.len()
    }

    unsafe fn buffer(&self) -> Buffer {
        // SAFETY: the caller keeps to the borrow.
        unsafe { describe(self.as_ptr().cast_mut(), self.shape(), self.strides()) }
    }
}

// SAFETY: a mutable view has its items to itself, and they are valid for every bit pattern.
unsafe impl<T: Datatype, S: ndarray::DataMut<Elem = T>, D: Dimension> DataMut for ArrayBase<S, D> {
    unsafe fn buffer_mut(&mut self) -> Buffer {
        // Taking the view unshares a shared array, which may change its strides.
        let mut view = self.view_mut();
        // SAFETY: the caller keeps to the borrow.
        unsafe { describe(view.as_mut_ptr(), view.shape(), view.strides()) }
    }
}

impl<T: Datatype, S: ndarray::Data<Elem = T>, D: Dimension> Dense for ArrayBase<S, D> {
    type Owned = Array<T, D>;
    type Gathered = Array<T, D>;
    type Rows = Array<T, D>;

    fn zeroed_like(&self) -> Result<Array<T, D>> {
        shaped(zeroed_vec(self.len())?, self.shape())
    }

    fn zeroed_copies(&self, copies: usize) -> Result<Array<T, D>> {
        let (rows, row) = Dense::rows(self);
        let items = zeroed_vec(copies.saturating_mul(self.len()))?;
        Self::from_rows(items, copies.saturating_mul(rows), row)
    }

    fn rows(&self) -> (usize, &[usize]) {
        (self.shape().split_first()).map_or((1, &[]), |(&rows, row)| (rows, row))
    }

    fn from_rows(items: Vec<T>, rows: usize, row: &[usize]) -> Result<Array<T, D>> {
        shaped(items, &[&[rows], row].concat())
    }
}

fn shaped<T, D: Dimension>(items: Vec<T>, shape: &[usize]) -> Result<Array<T, D>> {
    (Array::from_shape_vec(IxDyn(shape), items).and_then(Array::into_dimensionality)).map_err(
        |_| {
            let name = std::any::type_name::<D>();
            let message = format!(
                "a result of shape {shape:?} does not fit in an array of {name}; \
             give every rank an array with that many axes"
            );
            Error::new(ErrorClass::Dims, message)
        },
    )
}
