//! What a panic does to the job.

use std::cell::Cell;
use std::io::{self, Write};
use std::panic::{self, UnwindSafe};
use std::sync::Mutex;
use std::thread;

use rmpi_job::locked;

use crate::engine::Runtime;

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Nothing tells whether a panic on another thread will be carried to a [`catch_panic`], so it is
/// judged when the calls that were running have returned.
struct Catchers {
    begun: u64,
    running: Vec<u64>,
    undecided: Vec<Undecided>,
}

struct Undecided {
    runtime: &'static Runtime,
    reason: String,
    /// The calls that may still catch it.
    catchers: Vec<u64>,
}

static CATCHERS: Mutex<Catchers> = Mutex::new(Catchers {
    begun: 0,
    running: Vec::new(),
    undecided: Vec::new(),
});

/// Like [`std::panic::catch_unwind`], and spares the job, which any other panic ends.
///
/// It also catches a panic that another thread carries back to `body`, as rayon, `thread::scope` and
/// `join().unwrap()` do. So a panic on another thread ends the job only when every `catch_panic`
/// that was running at the time has returned `Ok`. Keep `body` to one task, which does not wait for
/// threads that could die unnoticed.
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
    let call = locked(&CATCHERS).begin();
    let outer = CATCHING.replace(true);
    let outcome = panic::catch_unwind(body);
    CATCHING.set(outer);
    let uncaught = locked(&CATCHERS).end(call, outcome.is_err());
    uncaught.inspect(|panic| end_job(panic.runtime, &panic.reason));
    outcome
}

impl Catchers {
    fn begin(&mut self) -> u64 {
        self.begun += 1;
        self.running.push(self.begun);
        self.begun
    }

    /// Gives a panic that nothing can catch any more.
    fn end(&mut self, call: u64, has_caught: bool) -> Option<Undecided> {
        self.running.retain(|&other| other != call);
        // One may stand for many: when several of its tasks panic, rayon carries back the first.
        (self.undecided).retain(|panic| !(has_caught && panic.catchers.contains(&call)));
        for panic in &mut self.undecided {
            panic.catchers.retain(|&other| other != call);
        }
        (self.undecided.extract_if(.., |it| it.catchers.is_empty())).next()
    }
}

/// For a process that exits while a `catch_panic` is still running.
pub(crate) fn end_job_if_undecided() {
    let uncaught = locked(&CATCHERS).undecided.pop();
    uncaught.inspect(|panic| end_job(panic.runtime, &panic.reason));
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
        let reason = format!("it panicked{place}: {message}");
        let mut all = locked(&CATCHERS);
        let catchers = all.running.clone();
        if catchers.is_empty() || cfg!(panic = "abort") {
            drop(all);
            end_job(runtime, &reason);
        }
        all.undecided.push(Undecided {
            runtime,
            reason,
            catchers,
        });
        drop(all);
        // A write that fails must not panic again.
        let _ = writeln!(
            io::stderr(),
            "note: the job ends unless this panic reaches a running `rmpi::catch_panic`"
        );
    }));
}

/// Ends the job with the status of a panic.
pub(crate) fn end_job(runtime: &'static Runtime, reason: &str) -> ! {
    runtime.abort(Runtime::PANIC_STATUS, reason)
}
