//! Leaving the job when the process exits.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::time::Instant;

use super::Runtime;
use crate::diagnosis::{PATIENCE, Recorder};

unsafe extern "C" {
    /// glibc's `atexit` that also tells the exit status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// The process that joined the job, and how it leaves.
static ON_EXIT: OnceLock<(u32, fn())> = OnceLock::new();

impl Runtime {
    /// Has `leave` called if this process exits with status 0. Only the first call counts.
    pub fn on_successful_exit(&self, leave: fn()) {
        if ON_EXIT.set((std::process::id(), leave)).is_ok() {
            // SAFETY: the handler has glibc's signature, and our libraries are never unloaded.
            unsafe { on_exit(leave_on_success, std::ptr::null_mut()) };
        }
    }

    /// Such a process has a copy of the runtime, but is no rank and has none of its threads.
    pub fn is_forked_child(&self) -> bool {
        (ON_EXIT.get()).is_some_and(|&(joiner, _)| joiner != std::process::id())
    }
}

extern "C" fn leave_on_success(status: c_int, _: *mut c_void) {
    // A forked child inherits the handler, but is no rank.
    if let Some(&(joiner, leave)) = ON_EXIT.get()
        && joiner == std::process::id()
    {
        if status == 0 {
            leave();
        }
        // It sends nothing for a rank that has finalized.
        Recorder::get().inspect(|it| it.abandon(Instant::now() + PATIENCE));
    }
}
