//! Counts work that must end before something closes, even if the program has let go of its request.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

#[derive(Default)]
pub struct Errands(Arc<AtomicUsize>);

/// Counts until it is dropped.
pub struct Errand(Arc<AtomicUsize>);

impl Errands {
    pub fn begin(&self) -> Errand {
        self.0.fetch_add(1, Relaxed);
        Errand(self.0.clone())
    }

    pub fn are_done(&self) -> bool {
        self.0.load(Acquire) == 0
    }
}

impl Drop for Errand {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Release);
    }
}
