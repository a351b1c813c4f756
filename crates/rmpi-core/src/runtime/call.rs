//! Which public call each thread is in, for reports.

use std::cell::Cell;
use std::marker::PhantomData;
use std::panic::Location;

use super::Runtime;
use crate::diagnosis::Timing;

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

thread_local! {
    static LATEST: Cell<Call> = const { Cell::new(Call { name: "", site: Site::C }) };
}

impl Call {
    /// The call that this thread entered last.
    pub fn latest() -> Self {
        LATEST.get()
    }
}

/// Lives as long as the call.
#[must_use]
pub struct CallGuard {
    _timing: Option<Timing>,
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl Runtime {
    #[inline]
    pub fn enter(&'static self, name: &'static str, site: Site) -> CallGuard {
        LATEST.set(Call { name, site });
        let recorder = self.diagnosis.recorder.as_ref();
        CallGuard {
            _timing: recorder.and_then(|recorder| recorder.time(name)),
            _stays_on_its_thread: PhantomData,
        }
    }
}
