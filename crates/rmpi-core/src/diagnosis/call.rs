//! Which public call each thread is in, for reports.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::panic::Location;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::recorder::{Recorder, Timing};
use crate::threads::this_thread;

/// Where a call was made.
#[derive(Clone, Copy, Debug)]
pub enum Site {
    Rust(&'static Location<'static>),
    /// Somewhere up the stack.
    C,
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub name: &'static str,
    pub site: Site,
}

/// Lives as long as the call.
#[must_use]
pub struct CallGuard {
    _timing: Option<Timing>,
    _stays_on_its_thread: PhantomData<*const ()>,
}

/// A thread-local costs a function call in a shared library, so one thread has a static instead.
struct Reserved {
    thread: AtomicUsize,
    latest: Cell<Call>,
}

// SAFETY: `thread` is set once, and only that thread touches the cell.
unsafe impl Sync for Reserved {}

const NO_CALL: Call = Call {
    name: "",
    site: Site::C,
};

static RESERVED: Reserved = Reserved {
    thread: AtomicUsize::new(0),
    latest: Cell::new(NO_CALL),
};

thread_local! {
    static LATEST: Cell<Call> = const { Cell::new(NO_CALL) };
    /// The name, file and line of the latest [`Call::enter_at`]. In [`Site`] they would slow every call.
    static LATEST_AT: Cell<Option<(&'static str, &'static str, u32)>> = const { Cell::new(None) };
}

/// Makes this thread's calls cheaper to note, and never timed.
pub(super) fn reserve_for_this_thread() {
    let claim = (RESERVED.thread).compare_exchange(0, this_thread(), Relaxed, Relaxed);
    if claim.is_ok() {
        RESERVED.latest.set(LATEST.get());
    }
}

#[inline(always)]
fn reserved() -> Option<&'static Cell<Call>> {
    (RESERVED.thread.load(Relaxed) == this_thread()).then_some(&RESERVED.latest)
}

impl Call {
    /// The call that this thread entered last.
    pub fn latest() -> Self {
        reserved().map_or_else(|| LATEST.get(), Cell::get)
    }

    #[inline(always)]
    pub fn enter(name: &'static str, site: Site) -> CallGuard {
        let timing = match reserved() {
            Some(latest) => {
                latest.set(Call { name, site });
                None
            }
            None => enter_on_any_thread(name, site),
        };
        CallGuard {
            _timing: timing,
            _stays_on_its_thread: PhantomData,
        }
    }

    /// For Rust code outside this library, whose `Location` may be another compiler's. Gives a guard
    /// only if dropping it matters.
    pub fn enter_at(name: &'static str, file: &'static str, line: u32) -> Option<CallGuard> {
        LATEST_AT.set(Some((name, file, line)));
        Some(Self::enter(name, Site::C)).filter(|guard| guard._timing.is_some())
    }

    /// The file and the line, if Rust made the call.
    pub(super) fn source(self) -> Option<(&'static str, u32)> {
        if let Site::Rust(location) = self.site {
            return Some((location.file(), location.line()));
        }
        let (name, file, line) = LATEST_AT.get()?;
        std::ptr::eq(name, self.name).then_some((file, line))
    }
}

#[cold]
fn enter_on_any_thread(name: &'static str, site: Site) -> Option<Timing> {
    LATEST.set(Call { name, site });
    Recorder::get()?.time(name)
}
