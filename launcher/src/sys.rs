//! The process and signal calls that need `unsafe`, behind safe functions.
#![allow(unsafe_code)]

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::FdFlags;
use rustix::process::{self, Pid, Resource, Rlimit, Signal};
use rustix::thread::CpuSet;

/// The same on every architecture that Rust's `libc` leaves it out for.
const F_SETSIG: libc::c_int = 10;

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

/// `/proc/self/task` would count the threads of an emulator too, such as qemu-user's.
fn has_one_thread() -> io::Result<bool> {
    let stat = std::fs::read("/proc/self/stat")?;
    // The count is the 20th field. The second is the program's name, which may hold any byte.
    let after_name = stat.rsplit(|&byte| byte == b')').next().unwrap_or_default();
    Ok(after_name.split(|&byte| byte == b' ').nth(18) == Some(b"1"))
}

/// Gives the child's id in the parent, and `None` in the child.
pub fn fork() -> io::Result<Option<Pid>> {
    if !has_one_thread()? {
        return Err(io::Error::other("a job must be started before any thread"));
    }
    // SAFETY: the process has one thread, so the child inherits no lock that another holds.
    Ok(Pid::from_raw(checked(unsafe { libc::fork() })?))
}

/// Ends a forked process without running the exit handlers of the one that it was forked from.
pub fn exit_at_once(status: u8) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status.into()) }
}

fn signal_set(signals: &[Signal]) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set, and each number is a real signal.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal.as_raw());
        }
        set.assume_init()
    }
}

/// Blocks exactly these signals in the calling thread.
pub fn block_only(signals: &[Signal]) {
    // SAFETY: the set is initialised, and the old mask is not asked for.
    unsafe {
        libc::pthread_sigmask(
            libc::SIG_SETMASK,
            &signal_set(signals),
            std::ptr::null_mut(),
        )
    };
}

pub fn restore_default_action(signal: Signal) {
    // SAFETY: the default action runs none of our code.
    unsafe { libc::signal(signal.as_raw(), libc::SIG_DFL) };
}

pub fn is_ignored(signal: Signal) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action the call only fills `action`, for which zeros are valid too.
    unsafe {
        libc::sigaction(signal.as_raw(), std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Signals as a descriptor that can be polled.
pub struct SignalQueue(pub OwnedFd);

impl SignalQueue {
    pub fn new(signals: &[Signal]) -> io::Result<SignalQueue> {
        signals.iter().copied().for_each(restore_default_action);
        block_only(signals);
        let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
        // SAFETY: the set is initialised, and the new descriptor is ours alone.
        Ok(SignalQueue(unsafe {
            OwnedFd::from_raw_fd(checked(libc::signalfd(-1, &signal_set(signals), flags))?)
        }))
    }

    pub fn take(&self) -> Option<Signal> {
        let mut record = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut record).ok()?;
        Signal::from_named_raw(i32::from_ne_bytes(*record.first_chunk()?))
    }
}

/// Lifts the soft limit on open files to the hard one, and gives the limit as it was.
pub fn raise_open_file_limit() -> Rlimit {
    let before = process::getrlimit(Resource::Nofile);
    // If this is refused, running out later gives the better message.
    let _ = process::setrlimit(
        Resource::Nofile,
        Rlimit {
            current: before.maximum,
            ..before
        },
    );
    before
}

fn end_with_parent(parent: Pid, signal: Signal) -> io::Result<()> {
    process::set_parent_process_death_signal(Some(signal))?;
    if process::getppid() != Some(parent) {
        return Err(rustix::io::Errno::SRCH.into());
    }
    Ok(())
}

/// Keeps a launch agent away from the terminal, so that it can neither prompt nor be hit by
/// Ctrl-C, and ends it when we die.
pub fn prepare_agent(command: &mut Command) {
    let parent = process::getpid();
    let prepare = move || {
        process::setsid()?;
        end_with_parent(parent, Signal::TERM)
    };
    // SAFETY: the closure makes only system calls, which is allowed between fork and exec.
    unsafe { command.pre_exec(prepare) };
}

/// What a rank's process does to itself before it becomes the program.
pub struct RankSetup {
    pub cpus: CpuSet,
    pub open_files: Rlimit,
    /// The rank's ends of its sockets.
    pub sockets: [OwnedFd; 2],
    /// A pipe that only the daemon can write to. When the daemon dies, the kernel kills the rank's
    /// process group, even if nothing of ours is left to do it. Ranks cannot share one pipe: before
    /// Linux 5.6, any reader's exit signals the other readers.
    pub lifeline: OwnedFd,
}

pub fn prepare_rank(command: &mut Command, setup: RankSetup) {
    let parent = process::getpid();
    let prepare = move || {
        process::setpgid(None, None)?;
        end_with_parent(parent, Signal::KILL)?;
        if setup.cpus.count() > 0 {
            rustix::thread::sched_setaffinity(None, &setup.cpus)?;
        }
        process::setrlimit(Resource::Nofile, setup.open_files)?;
        for fd in setup.sockets.iter().chain([&setup.lifeline]) {
            rustix::io::fcntl_setfd(fd, FdFlags::empty())?;
        }
        let group = -process::getpid().as_raw_nonzero().get();
        for (request, value) in [
            (libc::F_SETOWN, group),
            (F_SETSIG, libc::SIGKILL),
            (libc::F_SETFL, libc::O_ASYNC),
        ] {
            // SAFETY: each request takes an integer, and the descriptor is open.
            checked(unsafe { libc::fcntl(setup.lifeline.as_raw_fd(), request, value) })?;
        }
        block_only(&[]);
        Ok(())
    };
    // SAFETY: the closure makes only system calls, which is allowed between fork and exec.
    unsafe { command.pre_exec(prepare) };
}

/// `signal 9 (SIGKILL)`, for messages.
pub fn signal_name(number: i32) -> String {
    macro_rules! named {
        ($($name:ident),+) => {
            match number {
                $(libc::$name => format!("signal {number} ({})", stringify!($name)),)+
                _ => format!("signal {number}"),
            }
        };
    }
    named!(
        SIGHUP, SIGINT, SIGQUIT, SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGKILL, SIGUSR1,
        SIGSEGV, SIGUSR2, SIGPIPE, SIGALRM, SIGTERM, SIGXCPU, SIGXFSZ
    )
}
