//! Holds the threads of another process still with `ptrace`, for as long as their stacks are read.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_uint};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use rmpi_job::diagnosis::{FILE_THREAD, PASSIVE_THREADS};
use rustix::process::Pid;

use super::unwind::Registers;

/// How long the threads of a process have to get a CPU, on which to stop.
const PATIENCE: Duration = Duration::from_secs(2);

/// Applies `read` to each of the program's threads. None may be waited for elsewhere meanwhile.
pub fn visit<T: Send>(
    process: Pid,
    mut read: impl FnMut(Registers) -> T + Send,
) -> io::Result<Vec<T>> {
    let trace = move || {
        let mut seized = Vec::new();
        for task in std::fs::read_dir(format!("/proc/{}/task", process.as_raw_nonzero()))? {
            let task = task?;
            let name = std::fs::read_to_string(task.path().join("comm")).unwrap_or_default();
            let is_ours =
                name.trim_end() == FILE_THREAD || PASSIVE_THREADS.contains(&name.trim_end());
            if let Some(id) = task
                .file_name()
                .to_str()
                .and_then(|it| it.parse().ok())
                .filter(|_| !is_ours)
            {
                seized.push(Thread::seize(id).map(|thread| (thread, task.path())));
            }
        }
        // One that is ending cannot be seized.
        if seized.iter().all(Result::is_err) {
            return Err(seized
                .pop()
                .and_then(Result::err)
                .unwrap_or(io::ErrorKind::NotFound.into()));
        }
        let deadline = Instant::now() + PATIENCE;
        let visit = |(mut thread, folder): (Thread, std::path::PathBuf)| {
            while !thread.has_stopped() && !is_out_of_reach(&folder) && Instant::now() < deadline {
                std::thread::sleep(Duration::from_micros(200));
            }
            thread
                .registers()
                .or_else(|| in_system_call(&folder))
                .map(&mut read)
        };
        Ok(seized.into_iter().flatten().filter_map(visit).collect())
    };
    // Only the end of its tracer frees a thread that has not stopped.
    std::thread::scope(|scope| {
        let tracer = std::thread::Builder::new().spawn_scoped(scope, trace)?;
        tracer
            .join()
            .map_err(|_| io::Error::other("reading it failed"))?
    })
}

/// Whether it has ended, or waits for a disk or a file server and takes no signal until then.
fn is_out_of_reach(folder: &Path) -> bool {
    let stat = std::fs::read(folder.join("stat")).unwrap_or_default();
    let state = stat
        .rsplit(|&byte| byte == b')')
        .next()
        .and_then(|it| it.get(1));
    matches!(state, None | Some(b'D' | b'Z' | b'X'))
}

/// The kernel tells two registers of a thread that sleeps, which mostly suffice.
fn in_system_call(folder: &Path) -> Option<Registers> {
    let line = std::fs::read_to_string(folder.join("syscall")).ok()?;
    let mut words = line.split_whitespace().rev();
    let mut number = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    Some(Registers::only(number()?, number()?))
}

struct Thread {
    id: libc::pid_t,
    /// Once it has stopped: the signal that it was about to take, or 0.
    signal: Option<c_int>,
}

impl Thread {
    fn seize(id: libc::pid_t) -> io::Result<Thread> {
        let thread = Thread { id, signal: None };
        thread.request(libc::PTRACE_SEIZE, 0)?;
        thread.request(libc::PTRACE_INTERRUPT, 0).map(|()| thread)
    }

    fn request(&self, request: c_uint, number: c_int) -> io::Result<()> {
        // SAFETY: none of the requests made here takes an address.
        match unsafe { libc::ptrace(request, self.id, 0_usize, number as usize) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    fn has_stopped(&mut self) -> bool {
        // With no `WEXITED`, the end of a rank stays for its parent to collect.
        let flags = libc::WSTOPPED | libc::WNOHANG | libc::__WALL;
        // SAFETY: zeros are valid for the record, which outlives the call that fills it.
        let (id, status) = unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            libc::waitid(libc::P_PID, self.id as libc::id_t, &raw mut info, flags);
            (info.si_pid(), info.si_status())
        };
        self.signal = (id == self.id).then_some(if status >> 8 == 0 { status } else { 0 });
        self.signal.is_some()
    }

    fn registers(&self) -> Option<Registers> {
        let mut words = [0_u64; size_of::<libc::user_regs_struct>() / 8];
        let mut room = libc::iovec {
            iov_base: words.as_mut_ptr().cast(),
            iov_len: size_of_val(&words),
        };
        let set = libc::NT_PRSTATUS as usize;
        // SAFETY: the kernel writes no more than the room that it is given.
        let result = unsafe { libc::ptrace(libc::PTRACE_GETREGSET, self.id, set, &raw mut room) };
        Registers::in_thread(&words).filter(|_| result == 0)
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        if let Some(signal) = self.signal {
            // It fails only if the thread has been killed.
            let _ = self.request(libc::PTRACE_DETACH, signal);
        }
    }
}
