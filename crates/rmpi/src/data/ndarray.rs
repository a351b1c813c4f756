//! Arrays and views of `ndarray` as message data, in row-major order whatever their strides.
#![allow(unsafe_code)]

use ndarray::{ArrayBase, Dimension};
use rmpi_datatype::Buffer;

use crate::{Data, DataMut, Datatype};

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
