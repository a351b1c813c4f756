//! Which Rust values can be the data of a message, and how the core sees their memory.
#![allow(unsafe_code)]

mod datatype;
mod dense;
mod memory;
#[cfg(feature = "ndarray")]
mod ndarray;
mod partition;
mod pod;
mod shape;

use std::alloc;
use std::borrow::Cow;
use std::rc::Rc;
use std::sync::Arc;

use rmpi_datatype::Buffer;

pub use datatype::{Datatype, Located, cached_layout, field_layout, struct_layout};
pub use dense::Dense;
pub use memory::Memory;
pub use partition::Partition;
pub use pod::{Pod, pod_field_layout};
pub(crate) use shape::Placement;
pub use shape::{Disjoint, Shape, View, ViewMut};

use crate::{Error, ErrorClass, Ragged, Result};

/// Something to send: a [`Datatype`] value, a slice, array or `Vec` of them, text, a [`View`], or
/// with the feature `ndarray` an array of any strides.
///
/// # Safety
/// `buffer` describes only the bytes of `items()` initialised `Item`s, without their padding, and
/// they stay in place and unchanged for as long as `self` is borrowed. Dropping `self` reads nothing
/// that it borrows.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be sent as raw data",
    note = "derive `rmpi::Datatype` for a struct of numbers, or send any serde value with `send_object`",
    note = "wrap another crate's `bytemuck::Pod` type in `rmpi::Pod`",
    note = "an array of `ndarray` needs rmpi's feature `ndarray`, and the version that `rmpi::ndarray` is"
)]
pub unsafe trait Data {
    /// What it consists of.
    type Item: Datatype;

    /// How many items it has.
    fn items(&self) -> usize;

    /// The core's description of the memory.
    ///
    /// # Safety
    /// Nothing writes through the result, or uses it after the borrow of `self` has ended.
    #[doc(hidden)]
    unsafe fn buffer(&self) -> Buffer;

    /// Promises that the buffer's datatype is the layout of `Item`, and its count `items()`.
    #[doc(hidden)]
    #[inline]
    fn is_always_dense(&self) -> bool {
        false
    }
}

/// Something to receive into.
///
/// # Safety
/// `buffer_mut` describes the same bytes as `buffer`, nothing else reaches them while `self` is
/// borrowed, and any bits in them leave `self` valid.
#[diagnostic::on_unimplemented(
    message = "raw data cannot be received into `{Self}`",
    note = "a message may hold any bits; receive into numbers, or use `recv_object` for any serde value"
)]
pub unsafe trait DataMut: Data {
    /// The core's description of the memory.
    ///
    /// # Safety
    /// Nothing uses the result after the borrow of `self` has ended.
    #[doc(hidden)]
    unsafe fn buffer_mut(&mut self) -> Buffer;
}

/// A value whose bytes are all zero.
#[inline]
pub(crate) fn zeroed<T: Datatype>() -> T {
    // SAFETY: a datatype is valid for every bit pattern.
    unsafe { std::mem::zeroed() }
}

/// `len` zeroes. The length often comes from a peer, so running out of memory is an error.
pub(crate) fn zeroed_vec<T: Datatype>(len: usize) -> Result<Vec<T>> {
    let layout = alloc::Layout::array::<T>(len).map_err(|_| no_memory::<T>(len))?;
    if layout.size() == 0 {
        return Ok(vec![zeroed(); len]);
    }
    // SAFETY: the size is not zero.
    let items = unsafe { alloc::alloc_zeroed(layout) }.cast::<T>();
    if items.is_null() {
        return Err(no_memory::<T>(len));
    }
    // SAFETY: the global allocator made room for exactly `len` items, and zeroes are valid ones.
    Ok(unsafe { Vec::from_raw_parts(items, len, len) })
}

#[cold]
fn no_memory<T>(len: usize) -> Error {
    let name = std::any::type_name::<T>();
    let message = format!("there is no memory for {len} items of {name}");
    Error::new(ErrorClass::NoMem, message)
}

// SAFETY: a datatype is an array of its elements, or is its own element.
unsafe impl<T: Datatype> Data for T {
    type Item = T::Element;

    #[inline]
    fn items(&self) -> usize {
        size_of::<T>() / size_of::<T::Element>().max(1)
    }

    #[inline]
    unsafe fn buffer(&self) -> Buffer {
        let base = std::ptr::from_ref(self).cast_mut().cast();
        // SAFETY: the caller keeps to the borrow.
        unsafe { Buffer::new(base, self.items(), T::Element::layout()) }
    }

    #[inline]
    fn is_always_dense(&self) -> bool {
        true
    }
}

// SAFETY: a datatype is valid for every bit pattern.
unsafe impl<T: Datatype> DataMut for T {
    #[inline]
    unsafe fn buffer_mut(&mut self) -> Buffer {
        let items = self.items();
        // SAFETY: the caller keeps to the borrow.
        unsafe { Buffer::new(std::ptr::from_mut(self).cast(), items, T::Element::layout()) }
    }
}

// SAFETY: the extent of a datatype's layout is the stride of a slice.
unsafe impl<T: Datatype> Data for [T] {
    type Item = T;

    #[inline]
    fn items(&self) -> usize {
        self.len()
    }

    #[inline]
    unsafe fn buffer(&self) -> Buffer {
        // SAFETY: the caller keeps to the borrow.
        unsafe { Buffer::new(self.as_ptr().cast_mut().cast(), self.len(), T::layout()) }
    }

    #[inline]
    fn is_always_dense(&self) -> bool {
        true
    }
}

// SAFETY: a datatype is valid for every bit pattern.
unsafe impl<T: Datatype> DataMut for [T] {
    #[inline]
    unsafe fn buffer_mut(&mut self) -> Buffer {
        let len = self.len();
        // SAFETY: the caller keeps to the borrow.
        unsafe { Buffer::new(self.as_mut_ptr().cast(), len, T::layout()) }
    }
}

/// Implements `Data` and `Dense` for a type that lends out a slice.
macro_rules! readable_slice {
    ($(impl[$($generics:tt)*] for $owner:ty as [$item:ty];)*) => {$(
        // SAFETY: it is the slice's implementation.
        unsafe impl<$($generics)*> Data for $owner {
            type Item = $item;

            #[inline]
            fn items(&self) -> usize {
                self.len()
            }

            #[inline]
            unsafe fn buffer(&self) -> Buffer {
                // SAFETY: the caller's promise covers the slice.
                unsafe { AsRef::<[$item]>::as_ref(self).buffer() }
            }

            #[inline]
            fn is_always_dense(&self) -> bool {
                true
            }
        }

        dense::gives_vectors!([$($generics)*] $owner);
    )*};
}

readable_slice! {
    impl[T: Datatype] for Vec<T> as [T];
    impl[T: Datatype] for Box<[T]> as [T];
    impl[T: Datatype] for Rc<[T]> as [T];
    impl[T: Datatype] for Arc<[T]> as [T];
    impl[T: Datatype] for Cow<'_, [T]> as [T];
    impl[T: Datatype] for Memory<T> as [T];
    impl[T: Datatype] for Ragged<T> as [T];
    impl[T: Datatype] for &[T] as [T];
    impl[T: Datatype] for &mut [T] as [T];
    impl[T: Datatype] for &Vec<T> as [T];
    impl[T: Datatype] for &mut Vec<T> as [T];
    impl[T: Datatype, const N: usize] for &[T; N] as [T];
    impl[] for str as [u8];
    impl[] for &str as [u8];
    impl[] for String as [u8];
}

/// Implements `DataMut` for a type that lends out a mutable slice of `T`.
macro_rules! writable_slice {
    ($($owner:ty),*) => {$(
        // SAFETY: it is the slice's implementation.
        unsafe impl<T: Datatype> DataMut for $owner {
            #[inline]
            unsafe fn buffer_mut(&mut self) -> Buffer {
                // SAFETY: the caller's promise covers the slice.
                unsafe { self[..].buffer_mut() }
            }
        }
    )*};
}

writable_slice!(Vec<T>, Box<[T]>, Memory<T>, &mut [T]);
