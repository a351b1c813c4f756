//! Joining the job and leaving it.

use std::panic::Location;
use std::sync::OnceLock;

use crate::engine::{Comm, Runtime, Site};
use crate::{Communicator, Result, panic};

static WORLD: OnceLock<Result<Communicator>> = OnceLock::new();
static PARENT: OnceLock<Communicator> = OnceLock::new();

/// Joins the job and returns the communicator of all its ranks. Further calls return it again.
///
/// There is nothing to keep alive. When the process exits with status 0, it completes its sends and
/// waits for the other ranks. Any other status, such as that of a `main` that returns an error,
/// ends the whole job, and so does a panic on any thread (but see [`catch_panic`]).
///
/// With the feature `c`, this is `MPI_Init_thread`. If C or Python has called that already, the
/// result is `MPI_COMM_WORLD`, and finalizing and panics are left to that program.
///
/// ```
/// let world = rmpi::init()?;
/// println!("rank {} of {} on {}", world.rank(), world.size(), world.host_name());
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// [`catch_panic`]: crate::catch_panic
pub fn init() -> Result<Communicator> {
    WORLD.get_or_init(join).clone()
}

/// Leaves the job now instead of at exit, waiting for the other ranks to do the same.
/// Communicating afterwards is an error. With the feature `c` this is `MPI_Finalize`, and an error
/// unless Rust started MPI.
pub fn finalize() -> Result<()> {
    match WORLD.get() {
        Some(Ok(world)) => world.runtime().finalize(),
        _ => Ok(()),
    }
}

pub(crate) fn parent() -> Result<Option<Communicator>> {
    init().map(|_| PARENT.get().cloned())
}

/// The runtime of this process, for code that holds proof that [`init`] succeeded.
#[cfg(not(feature = "c"))]
#[inline]
pub(crate) fn runtime() -> &'static Runtime {
    match WORLD.get() {
        Some(Ok(world)) => world.runtime(),
        _ => unreachable!("requests and reductions come from communicators"),
    }
}

/// A library may have had its communicator from C, and never call [`init`].
#[cfg(feature = "c")]
pub(crate) fn runtime() -> &'static Runtime {
    &Runtime
}

/// Labels the thread's current call for hang reports and profiles, until the result is dropped.
#[inline]
#[track_caller]
pub(crate) fn enter(name: &'static str) -> impl Sized + use<> {
    runtime().enter(name, Site::Rust(Location::caller()))
}

fn join() -> Result<Communicator> {
    let (world, parent, has_started) = start()?;
    // A lone process leaves nobody waiting, and may be a test harness that has more to do. In another's
    // program, a panic is that program's affair.
    if has_started && (world.runtime().size() > 1 || parent.is_some()) {
        panic::end_job_on_panic(world.runtime());
    }
    if let Some(parent) = parent {
        PARENT.get_or_init(|| Communicator::new(parent));
    }
    Ok(Communicator::new(world))
}

/// The world, the parent of a spawned job, and whether MPI was not running yet.
#[cfg(not(feature = "c"))]
fn start() -> Result<(Comm, Option<Comm>, bool)> {
    let runtime = Runtime::start()?;
    let parent = runtime.block_on(Comm::meet_parent(runtime))?;
    runtime.on_successful_exit(finalize_at_exit);
    Ok((Comm::world(runtime), parent, true))
}

#[cfg(feature = "c")]
fn start() -> Result<(Comm, Option<Comm>, bool)> {
    Runtime::join(finalize_at_exit)
}

fn finalize_at_exit() {
    panic::end_job_if_undecided();
    if let Err(error) = finalize() {
        runtime().abort(1, &error.to_string());
    }
}
