//! A value under the engine's lock, which seldom takes an atomic instruction.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;

use super::Runtime;

pub(crate) struct Guarded<T> {
    runtime: &'static Runtime,
    value: UnsafeCell<T>,
}

// SAFETY: one thread at a time reaches the value, as `with` explains.
unsafe impl<T: Send> Sync for Guarded<T> {}

impl<T> Guarded<T> {
    pub fn new(runtime: &'static Runtime, value: T) -> Self {
        let value = UnsafeCell::new(value);
        Self { runtime, value }
    }

    /// `work` must not call the runtime, nor anything of the program's.
    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let _engine = self.runtime.engine.lock();
        // SAFETY: every access holds this lock, which no thread can take twice.
        work(unsafe { &mut *self.value.get() })
    }
}
