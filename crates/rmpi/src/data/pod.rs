//! Other crates' plain data.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};

use bytemuck::{TransparentWrapper, TransparentWrapperAlloc};

use super::cached_layout;
use crate::{Datatype, Layout};

/// Makes a [`Datatype`] of any `bytemuck::Pod` type, such as the vectors and matrices of nalgebra
/// and glam with their feature `bytemuck`. No conversion copies the items.
///
/// ```
/// # type Vector = [f32; 3];
/// use rmpi::Pod;
///
/// # let world = rmpi::init()?;
/// let points: Vec<Vector> = vec![Vector::default(); 10];
/// world.send(Pod::slice(&points), world.rank())?;
/// let (received, _) = world.recv_vec::<Pod<Vector>>(world.rank())?;
/// assert_eq!(Pod::into_vec(received), points);
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// [`Sum`](crate::op::Sum) and [`Product`](crate::op::Product) use the type's own `+` and `*`. In a
/// struct that derives `Datatype`, mark such a field `#[datatype(pod)]` instead of wrapping it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Pod<T>(pub T);

// SAFETY: it is `repr(transparent)`, and asks nothing of its field.
unsafe impl<T> TransparentWrapper<T> for Pod<T> {}

// SAFETY: a `bytemuck::Pod` has no padding, and is valid for every bit pattern.
unsafe impl<T: bytemuck::Pod + Send + Sync> Datatype for Pod<T> {
    type Element = Self;

    fn layout() -> Layout {
        cached_layout(|| (Layout::BYTE.contiguous(size_of::<T>())).expect("a value fits in memory"))
    }
}

/// The layout of the field of a `T` that the function points to, as bytes.
pub fn pod_field_layout<T, Field>(_: fn(&T) -> *const Field) -> Layout
where
    Field: bytemuck::Pod + Send + Sync,
{
    Pod::<Field>::layout()
}

impl<T> Pod<T> {
    /// The items, to send.
    pub fn slice(items: &[T]) -> &[Pod<T>] {
        Pod::wrap_slice(items)
    }

    /// The items, to receive into.
    pub fn slice_mut(items: &mut [T]) -> &mut [Pod<T>] {
        Pod::wrap_slice_mut(items)
    }

    /// The items, for a request to own.
    pub fn from_vec(items: Vec<T>) -> Vec<Pod<T>> {
        Pod::wrap_vec(items)
    }

    /// The items of a result, unwrapped.
    pub fn into_vec(items: Vec<Pod<T>>) -> Vec<T> {
        Pod::peel_vec(items)
    }
}

impl<T> Deref for Pod<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Pod<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
