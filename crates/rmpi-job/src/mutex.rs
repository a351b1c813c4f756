//! Locking that goes on after a panic, for this crate and all above it.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic that passed through the mutex has been reported already, and must not cause another.
#[inline]
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
