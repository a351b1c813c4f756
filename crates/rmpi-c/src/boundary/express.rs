//! The commonest calls in their commonest form: a predefined type, a plain rank and tag, and an engine
//! that can take its own shortcut. Each does the whole call and returns `Some`, or changes nothing and
//! leaves it to the full entry. None can fail or block, so none needs a name or an error handler.
//!
//! # Safety
//! For each, the program passes what MPI demands of the call.

use std::ffi::c_void;

use rmpi_core::{Rank, Status, Tag};
use rmpi_datatype::Buffer;

use super::{CStatus, FromC, Out, Pointer};
use crate::abi::is_standard;
use crate::handles::{Handle, Ref, Reserved};
use crate::mpi;
use crate::objects::{Communicator, Request, Type};

/// The arguments that all four share.
pub struct Message {
    pub buffer: *mut c_void,
    pub count: i64,
    pub datatype: i64,
    pub rank: i64,
    pub tag: i64,
    pub comm: i64,
}

impl Message {
    /// Whether `work` did the call.
    #[inline(always)]
    unsafe fn attempt(
        self,
        work: impl FnOnce(Ref<Communicator>, &Buffer, Rank, Tag) -> Option<()>,
    ) -> bool {
        without_unwinding(
            #[inline(always)]
            || {
                let item = Ref::<Type>::find_existing(Handle::from_c(self.datatype))?.plain_size?;
                let comm = Ref::find_existing(Handle::from_c(self.comm))?;
                let len = item as usize * u32::try_from(self.count).ok()? as usize;
                if len > 0 && (self.buffer.is_null() || mpi::IN_PLACE.is(self.buffer as i64)) {
                    return None;
                }
                // SAFETY: the program leaves these bytes to the operation.
                let buffer = unsafe { Buffer::from_raw_bytes(self.buffer.cast(), len) };
                // The core declines every negative rank and tag, whatever the ABI means by it.
                work(
                    comm,
                    &std::mem::ManuallyDrop::new(buffer),
                    Rank(self.rank as i32),
                    Tag(self.tag as i32),
                )
            },
        )
    }
}

/// No panic may cross into C. Catching one would keep `work` from being inlined.
#[inline(always)]
fn without_unwinding(work: impl FnOnce() -> Option<()>) -> bool {
    struct Abort;
    impl Drop for Abort {
        fn drop(&mut self) {
            std::process::abort();
        }
    }
    let abort = Abort;
    let done = work().is_some();
    std::mem::forget(abort);
    done
}

#[inline(always)]
unsafe fn place_of_request(request: *mut c_void) -> Option<Out<Ref<Request>>> {
    // SAFETY: the program's promise.
    unsafe { Option::from_c(Pointer::new(request, is_standard(), "request")) }.ok()?
}

#[inline(always)]
pub unsafe fn send(message: Message) -> bool {
    // SAFETY: the program's promise.
    unsafe {
        message.attempt(
            #[inline(always)]
            |comm, buffer, to, tag| comm.channel().send_express(buffer, to, tag).then_some(()),
        )
    }
}

#[inline(always)]
pub unsafe fn isend(message: Message, request: *mut c_void) -> bool {
    // SAFETY: the program's promise.
    unsafe {
        message.attempt(
            #[inline(always)]
            |comm, buffer, to, tag| {
                let place = place_of_request(request)?;
                comm.channel().send_express(buffer, to, tag).then_some(())?;
                place.set_handle(Request::sent()).ok()
            },
        )
    }
}

#[inline(always)]
pub unsafe fn recv(message: Message, status: *mut c_void) -> bool {
    // SAFETY: the program's promise.
    unsafe {
        message.attempt(
            #[inline(always)]
            |comm, buffer, source, tag| {
                let status =
                    Option::<CStatus>::from_c(Pointer::new(status, true, "status")).ok()?;
                let bytes = comm.channel().receive_express(buffer, source, tag)?;
                if let Some(status) = status {
                    status.set(Status {
                        source,
                        tag,
                        bytes,
                        cancelled: false,
                    });
                }
                Some(())
            },
        )
    }
}

#[inline(always)]
pub unsafe fn irecv(message: Message, request: *mut c_void) -> bool {
    // SAFETY: the program's promise.
    unsafe {
        message.attempt(
            #[inline(always)]
            |comm, buffer, from, tag| {
                let (place, reserved) = (place_of_request(request)?, Reserved::new().ok()?);
                let receive = comm.channel().post_express(buffer, from, tag)?;
                place
                    .set(reserved.fill_with(|| Request::once(receive, comm)))
                    .ok()
            },
        )
    }
}
