//! The safe API, used as programs use it, on real processes.

mod collectives;
mod communicators;
mod data;
mod dynamic;
mod examples;
mod files;
mod futures;
#[cfg(feature = "ndarray")]
mod ndarray;
mod objects;
mod operations;
mod p2p;
mod panics;
mod pod;
mod scopes;
mod shared_memory;
mod soundness;
mod windows;

use rmpi::{ErrorClass, Result};

/// Asserts that a call failed with this class, and with `text` in its message.
#[track_caller]
fn assert_fails<T>(outcome: Result<T>, class: ErrorClass, text: &str) {
    let error = outcome.err().expect("the call should have failed");
    assert_eq!(error.class(), class, "{error}");
    assert!(error.to_string().contains(text), "{error}");
}

/// Numbers that are too many to be sent eagerly, and that differ with the seed.
fn large(seed: u64) -> Vec<u64> {
    (0..1 << 17).map(|index| index * 31 + seed).collect()
}
