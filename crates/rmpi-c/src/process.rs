//! This process's life in MPI: the runtime, who needs it, and the thread level.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::sync::{Mutex, OnceLock};

use rmpi_core::Runtime;
use rmpi_job::locked;

use crate::failure::{Failure, Result};
use crate::{Constant, mpi};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ThreadLevel {
    Single,
    Funneled,
    Serialized,
    Multiple,
}

impl ThreadLevel {
    pub const ALL: [ThreadLevel; 4] = [
        Self::Single,
        Self::Funneled,
        Self::Serialized,
        Self::Multiple,
    ];

    pub fn constant(self) -> Constant {
        match self {
            Self::Single => mpi::THREAD_SINGLE,
            Self::Funneled => mpi::THREAD_FUNNELED,
            Self::Serialized => mpi::THREAD_SERIALIZED,
            Self::Multiple => mpi::THREAD_MULTIPLE,
        }
    }
}

/// What `MPI_Init` leaves behind.
pub struct World {
    pub level: ThreadLevel,
    pub main_thread: libc::pthread_t,
    pub finalized: AtomicBool,
}

pub static WORLD: OnceLock<World> = OnceLock::new();
/// The latest. A session after `MPI_Finalize` starts another.
static RUNTIME: AtomicPtr<Runtime> = AtomicPtr::new(std::ptr::null_mut());
static RUNNING: AtomicBool = AtomicBool::new(false);
static THREADED: AtomicBool = AtomicBool::new(false);
static LIFE: Mutex<Life> = Mutex::new(Life {
    world: None,
    sessions: 0,
    has_restarted: false,
    has_rust: false,
});

/// Who needs the runtime.
#[derive(Clone, Copy)]
pub enum User {
    World,
    Session,
}

struct Life {
    /// The world model's level, until `MPI_Finalize`.
    world: Option<ThreadLevel>,
    sessions: usize,
    has_restarted: bool,
    has_rust: bool,
}

impl Life {
    fn is_idle(&self) -> bool {
        self.world.is_none() && self.sessions == 0
    }

    /// A session may be used by any one thread, and Rust by all, whatever the world model has promised.
    fn is_funneled(&self) -> bool {
        self.world == Some(ThreadLevel::Funneled) && self.sessions == 0 && !self.has_rust
    }
}

/// Whether several threads may be inside MPI at once.
#[inline]
pub fn is_threaded() -> bool {
    THREADED.load(Ordering::Relaxed)
}

pub fn is_finalized() -> bool {
    WORLD
        .get()
        .is_some_and(|world| world.finalized.load(Ordering::Acquire))
}

pub fn this_thread() -> libc::pthread_t {
    // SAFETY: the function has no preconditions.
    unsafe { libc::pthread_self() }
}

#[inline]
pub fn started() -> Option<&'static Runtime> {
    // SAFETY: it is null, or was made from such a reference.
    unsafe { RUNTIME.load(Ordering::Acquire).as_ref() }
}

#[inline]
pub fn runtime() -> Result<&'static Runtime> {
    started().ok_or_else(not_running)
}

#[cold]
pub fn not_running() -> Failure {
    let text = match is_finalized() {
        true => "MPI_Finalize has already been called",
        false => "MPI is not initialized: call MPI_Init first",
    };
    Failure::new(mpi::ERR_OTHER, text)
}

/// Starts the runtime if need be.
pub fn join(user: User, level: ThreadLevel) -> Result<&'static Runtime> {
    let mut life = locked(&LIFE);
    let runtime = match started() {
        None => {
            let runtime = Runtime::start()?;
            crate::objects::Request::predefine(runtime);
            runtime.on_successful_exit(leave_at_exit);
            crate::calls::dynamic::meet_parent(runtime)?;
            runtime
        }
        Some(runtime) if runtime.is_forked_child() => {
            let text =
                "this process is a fork of a rank, and cannot use MPI: exec a program instead";
            return Err(Failure::new(mpi::ERR_OTHER, text));
        }
        Some(ended) if !is_running() => {
            life.has_restarted = true;
            ended.restart()?
        }
        Some(runtime) => {
            if life.is_idle() {
                runtime.allow_exit(false);
            }
            runtime
        }
    };
    RUNTIME.store(std::ptr::from_ref(runtime).cast_mut(), Ordering::Release);
    RUNNING.store(true, Ordering::Relaxed);
    THREADED.fetch_or(level == ThreadLevel::Multiple, Ordering::Relaxed);
    match user {
        User::World => life.world = Some(level),
        User::Session => life.sessions += 1,
    }
    runtime.declare_funneled(life.is_funneled());
    Ok(runtime)
}

/// Undoes [`join`]. Only `MPI_Finalize` ends the runtime: after a mere session it lives until exit,
/// since ranks need not open as many as each other.
pub fn leave(user: User) -> Result {
    let (mut life, runtime) = (locked(&LIFE), runtime()?);
    match user {
        User::World => life.world = None,
        User::Session => life.sessions -= 1,
    }
    runtime.declare_funneled(life.is_funneled());
    if life.is_idle() && is_finalized() && !life.has_restarted {
        RUNNING.store(false, Ordering::Relaxed);
        runtime.finalize()?;
    } else if life.is_idle() {
        runtime.allow_exit(true);
    }
    Ok(())
}

/// Whether the runtime has started and not finalized.
pub fn is_running() -> bool {
    RUNNING.load(Ordering::Relaxed)
}

/// Notes that Rust code shares a communicator.
pub fn admit_rust() -> Result {
    let mut life = locked(&LIFE);
    let runtime = started().filter(|_| is_running()).ok_or_else(not_running)?;
    life.has_rust = true;
    runtime.declare_funneled(false);
    Ok(())
}

/// A child that exits normally runs its parent's exit handlers, which may finalize.
pub fn is_forked_child() -> bool {
    started().is_some_and(Runtime::is_forked_child)
}

/// Changes a setting for the runtime that has yet to start.
pub fn preset(variable: &str, value: &CStr) -> Result {
    let variable = CString::new(variable).expect("a setting's name has no NUL");
    // SAFETY: both are C strings. A C program knows that changing a setting may be a `setenv`.
    match unsafe { libc::setenv(variable.as_ptr(), value.as_ptr(), 1) } {
        0 => Ok(()),
        _ => Err(Failure::new(
            mpi::T_ERR_MEMORY,
            std::io::Error::last_os_error(),
        )),
    }
}

/// Ends the whole job.
pub fn abort(status: i32, reason: &str) -> ! {
    crate::stdio::prepare_for_abort(status);
    match started() {
        Some(runtime) if is_running() => runtime.abort(status, reason),
        _ => {
            eprintln!("rmpi: {reason}");
            std::process::exit(status)
        }
    }
}

/// Ends what a Rust program or mere sessions have left running.
fn leave_at_exit() {
    crate::rust::leave_at_exit();
    let Ok(life) = LIFE.try_lock() else { return };
    if life.is_idle()
        && let Some(Err(error)) = started().map(Runtime::finalize)
    {
        eprintln!("rmpi: {error}");
    }
}
