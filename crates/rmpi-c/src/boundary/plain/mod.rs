//! The commonest calls in their commonest form: predefined types and operations, and plain ranks and
//! tags. Each does the whole call and returns `Some`, or changes nothing and leaves it to the full
//! entry, which can say what is wrong. The table marks them `plain`.
//!
//! # Safety
//! For each, the program passes what MPI demands of the call.

mod collectives;
mod point_to_point;

use std::mem::ManuallyDrop;

use rmpi_datatype::{Buffer, Builtin, Datatype};

pub use collectives::*;
pub use point_to_point::*;

use super::{FromC, Out, Pointer, Value};
use crate::failure::Result;
use crate::handles::{Handle, Object, Ref};
use crate::objects::{Communicator, Type};
use crate::{Abi, mpi};

/// A buffer, a count and a datatype.
type Items = (Pointer, Value, Value);

/// No panic may cross into C. Catching one would keep `work` from being inlined.
#[inline(always)]
pub fn without_unwinding<R>(work: impl FnOnce() -> R) -> R {
    struct Abort;
    impl Drop for Abort {
        fn drop(&mut self) {
            std::process::abort();
        }
    }
    let abort = Abort;
    let result = work();
    std::mem::forget(abort);
    result
}

#[inline(always)]
fn object<T: Object>(handle: Value) -> Option<Ref<T>> {
    Ref::find_near(Handle::from_c(handle.bits))
}

#[inline(always)]
unsafe fn place<T>(pointer: Pointer) -> Option<Out<T>> {
    // SAFETY: the program's promise.
    unsafe { Option::from_c(pointer) }.ok()?
}

/// The address of `len` bytes, unless it is one that the full entry must look at.
#[inline(always)]
fn plain_address(buffer: Pointer, len: usize) -> Option<*mut u8> {
    let is_special = buffer.address.is_null() || mpi::IN_PLACE.is(buffer.address as i64);
    (len == 0 || !is_special).then_some(buffer.address.cast())
}

/// `blocks` times the items, as the bytes that they are. Such a buffer has nothing to drop.
#[inline(always)]
unsafe fn bytes((buffer, count, datatype): Items, blocks: usize) -> Option<ManuallyDrop<Buffer>> {
    let (_, size) = object::<Type>(datatype)?.plain?;
    let len = (size as usize * u32::try_from(count.bits).ok()? as usize).checked_mul(blocks)?;
    // SAFETY: the program leaves these bytes to the operation.
    let buffer = unsafe { Buffer::from_raw_bytes(plain_address(buffer, len)?, len) };
    Some(ManuallyDrop::new(buffer))
}

/// The items with their type, for a reduction.
#[inline(always)]
unsafe fn elements((buffer, count, datatype): Items) -> Option<ManuallyDrop<Buffer>> {
    let (builtin, _) = object::<Type>(datatype)?.plain?;
    // Open MPI's programs may mean bytes as numbers.
    (Abi::ours() != Abi::OpenMpi || builtin != Builtin::Byte).then_some(())?;
    let count = u32::try_from(count.bits).ok()? as usize;
    let (base, datatype) = (plain_address(buffer, count)?, Datatype::builtin(builtin));
    // SAFETY: the program leaves these items to the operation.
    Some(ManuallyDrop::new(unsafe {
        Buffer::new(base, count, datatype)
    }))
}

#[inline(always)]
pub unsafe fn type_size(datatype: Value, size: Pointer) -> Option<Result> {
    // SAFETY: the program's promise.
    Some(unsafe { place(size) }?.set(object::<Type>(datatype)?.layout.size()))
}

#[inline(always)]
pub unsafe fn comm_rank(comm: Value, rank: Pointer) -> Option<Result> {
    // SAFETY: the program's promise.
    Some(unsafe { place(rank) }?.set(object::<Communicator>(comm)?.rank()))
}

#[inline(always)]
pub unsafe fn comm_size(comm: Value, size: Pointer) -> Option<Result> {
    // SAFETY: the program's promise.
    Some(unsafe { place(size) }?.set(object::<Communicator>(comm)?.size()))
}
