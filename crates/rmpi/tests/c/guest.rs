//! A Rust library for the C programs in this folder. A function that can fail returns the error's
//! text, or null.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{CString, c_char};
use std::pin::pin;
use std::sync::Mutex;
use std::task::{Context, Waker};
use std::time::Duration;
use std::{ptr, thread};

use rmpi::op::Sum;
use rmpi::{CommHandle, Communicator, Datatype, Result};

/// Its blocks are not `malloc`'s, so either side crashes if it frees one of the other's.
struct Shifted;

impl Shifted {
    fn around(layout: Layout) -> (Layout, usize) {
        Layout::new::<[u128; 2]>().extend(layout).unwrap()
    }
}

// SAFETY: each block lies within one of the system's, behind a header of zeros.
unsafe impl GlobalAlloc for Shifted {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (whole, offset) = Self::around(layout);
        // SAFETY: the header has a size.
        let start = unsafe { System.alloc_zeroed(whole) };
        start.wrapping_add(if start.is_null() { 0 } else { offset })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let (whole, offset) = Self::around(layout);
        // SAFETY: this undoes `alloc`.
        unsafe { System.dealloc(block.sub(offset), whole) }
    }
}

#[global_allocator]
static ALLOCATOR: Shifted = Shifted;

static COMM: Mutex<Option<Communicator>> = Mutex::new(None);
static HANDLE: Mutex<Option<CommHandle>> = Mutex::new(None);

fn comm() -> Communicator {
    COMM.lock().unwrap().clone().unwrap()
}

fn keep(comm: Result<Communicator>) -> *const c_char {
    text(comm.map(|it| *COMM.lock().unwrap() = Some(it)))
}

fn text(outcome: Result<()>) -> *const c_char {
    match outcome {
        Ok(()) => ptr::null(),
        Err(error) => CString::new(error.to_string()).unwrap().into_raw(),
    }
}

#[unsafe(no_mangle)]
extern "C" fn guest_init() -> *const c_char {
    keep(rmpi::init())
}

#[unsafe(no_mangle)]
extern "C" fn guest_finalize() -> *const c_char {
    text(rmpi::finalize())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn guest_take(handle: usize) -> *const c_char {
    // SAFETY: the program has one thread, and passes what is or was a handle.
    keep(unsafe { Communicator::from_c(handle) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn guest_take_fortran(handle: i32) -> *const c_char {
    // SAFETY: the program has one thread.
    keep(unsafe { Communicator::from_fortran(handle) })
}

#[unsafe(no_mangle)]
extern "C" fn guest_reverse() -> *const c_char {
    keep((comm().split(0, -(comm().rank() as i32))).map(Option::unwrap))
}

#[unsafe(no_mangle)]
extern "C" fn guest_give(c: &mut usize, fortran: &mut i32) -> *const c_char {
    text(comm().to_c().map(|handle| {
        (*c, *fortran) = (handle.raw(), handle.fortran());
        *HANDLE.lock().unwrap() = Some(handle);
    }))
}

#[unsafe(no_mangle)]
extern "C" fn guest_drop_handle() {
    drop(HANDLE.lock().unwrap().take());
}

#[unsafe(no_mangle)]
extern "C" fn guest_sum(value: &mut i32) -> *const c_char {
    text(comm().allreduce(value, Sum).map(|sum| *value = sum))
}

#[unsafe(no_mangle)]
extern "C" fn guest_receive(value: &mut i32, from: i32) -> *const c_char {
    text(comm().recv_into(value, (from as usize, 7)).map(drop))
}

/// Another thread sends, long after the launcher has begun to look for a deadlock.
#[unsafe(no_mangle)]
extern "C" fn guest_send_later(value: i32, to: i32) {
    thread::spawn(move || {
        thread::sleep(Duration::from_secs(3));
        comm().send(&value, (to as usize, 7)).unwrap();
    });
}

/// Starts a reduction that needs this rank's turns, and leaves it to whoever waits.
#[unsafe(no_mangle)]
extern "C" fn guest_leave_reduction() -> *const c_char {
    let reduction = (comm().prepare())
        .allreduce_in_place(vec![1; 100_000], |a: i32, b: i32| a + b)
        .start();
    text(reduction.map(std::mem::forget))
}

#[unsafe(no_mangle)]
extern "C" fn guest_reduce() -> *const c_char {
    let reduction = (comm().prepare())
        .allreduce_in_place(vec![1; 100_000], |a: i32, b: i32| a + b)
        .start();
    let sums = reduction.and_then(|it| it.wait());
    text(sums.map(|it| assert!(it.iter().all(|&sum| sum as usize == comm().size()))))
}

#[derive(Clone, Copy, Datatype, Debug, PartialEq)]
struct Padded(u8, u64);

/// Has the engine keep, call and free what this library has allocated, and the reverse.
#[unsafe(no_mangle)]
extern "C" fn guest_share_objects() -> *const c_char {
    let work = |comm: Communicator| {
        let add = |a: Padded, b: Padded| Padded(a.0 + b.0, a.1 + b.1);
        let (rank, size) = (comm.rank(), comm.size());
        assert_eq!(
            comm.allreduce(&Padded(1, 2), add)?,
            Padded(size as u8, 2 * size as u64)
        );

        let mut arriving = pin!(comm.irecv(vec![0], rank)?);
        let polled = arriving
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()));
        assert!(polled.is_pending());
        comm.send(&1, rank)?;
        drop(comm.isend(vec![rank; 100_000], (rank + 1) % size)?);
        let (numbers, status) = comm.recv_vec::<usize>((rank + size - 1) % size)?;
        assert_eq!(numbers, [status.source(); 100_000]);

        let mut window = comm.dynamic_window()?;
        let address = window.attach(vec![rank])?;
        assert_eq!(window.detach(address)?, [rank]);
        assert!(
            comm.send(&0, size)
                .unwrap_err()
                .to_string()
                .contains("rank")
        );
        assert_eq!(comm.allgather_objects(&comm.host_name())?.len(), size);
        comm.barrier()
    };
    text(comm().duplicate().and_then(work))
}

/// Says whether the panic was caught.
#[unsafe(no_mangle)]
extern "C" fn guest_panic() -> bool {
    std::panic::catch_unwind(|| panic!("on purpose")).is_err()
}
