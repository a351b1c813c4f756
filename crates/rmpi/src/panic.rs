//! What a panic does to the job.

use std::cell::Cell;
use std::panic::{self, UnwindSafe};
use std::thread;

use rmpi_core::Runtime;

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Like [`std::panic::catch_unwind`], and spares the job, which any other panic ends.
///
/// A panic that leaves a [`Scope`](crate::Scope) with operations in flight, an epoch, a reduction's
/// closure, or a waker or destructor that the runtime calls, ends the job even so: buffers would be
/// freed under the peers.
///
/// ```
/// # let world = rmpi::init()?;
/// assert!(rmpi::catch_panic(|| panic!("a bad task")).is_err());
/// world.barrier()?;
/// # Ok::<(), rmpi::Error>(())
/// ```
pub fn catch_panic<T>(body: impl FnOnce() -> T + UnwindSafe) -> thread::Result<T> {
    let outer = CATCHING.replace(true);
    let outcome = panic::catch_unwind(body);
    CATCHING.set(outer);
    outcome
}

/// Acts in the panic hook, since nobody may be joining the thread or task that panicked, and a
/// destructor that communicates would hang during unwinding.
pub(crate) fn end_job_on_panic(runtime: &'static Runtime) {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        report(info);
        if CATCHING.get() {
            return;
        }
        let payload = info.payload();
        let message = (payload.downcast_ref::<&str>().copied())
            .or_else(|| payload.downcast_ref::<String>().map(String::as_str))
            .and_then(|message| message.lines().next())
            .unwrap_or("no message");
        let place = (info.location()).map_or(String::new(), |place| format!(" at {place}"));
        end_job(runtime, &format!("it panicked{place}: {message}"));
    }));
}

/// Ends the job with the status of a panic.
pub(crate) fn end_job(runtime: &'static Runtime, reason: &str) -> ! {
    runtime.abort(Runtime::PANIC_STATUS, reason)
}
