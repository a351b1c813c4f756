//! A part of a request that changes, and that needs a lock only if the program's threads call at once.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::sync::Mutex;

use rmpi_job::locked;

use crate::process::is_threaded;

pub struct Serial<T> {
    lock: Mutex<()>,
    value: UnsafeCell<T>,
}

// SAFETY: one thread at a time reaches the value, as `with` explains.
unsafe impl<T: Send> Sync for Serial<T> {}

impl<T> Serial<T> {
    pub fn new(value: T) -> Self {
        let (lock, value) = (Mutex::new(()), UnsafeCell::new(value));
        Self { lock, value }
    }

    /// Only for the program's own calls.
    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let _guard = is_threaded().then(|| locked(&self.lock));
        // SAFETY: either we hold the lock, or the program has promised one call at a time. MPI allows
        // none inside the functions of the program's that `work` may run.
        work(unsafe { &mut *self.value.get() })
    }
}
