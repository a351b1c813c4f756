//! The descendants of this process. It is their subreaper, so not even a double fork escapes.

use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process, wait};

/// A process stuck in the kernel cannot be killed, and must not hold up the end of the job.
const UNKILLABLE_AFTER: Duration = Duration::from_secs(3);

pub fn adopt_orphans() -> std::io::Result<()> {
    Ok(rustix::process::set_child_subreaper(Some(getpid()))?)
}

pub fn descendants() -> Vec<Pid> {
    let mut found = children(getpid());
    let mut next = 0;
    while let Some(&process) = found.get(next) {
        found.extend(children(process));
        next += 1;
    }
    found
}

fn children(process: Pid) -> Vec<Pid> {
    let threads = std::fs::read_dir(format!("/proc/{}/task", process.as_raw_nonzero()));
    let lists = (threads.into_iter().flatten().flatten())
        .filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok());
    let ids = |list: String| -> Vec<Pid> {
        list.split_whitespace()
            .filter_map(|id| Pid::from_raw(id.parse().ok()?))
            .collect()
    };
    lists.flat_map(ids).collect()
}

/// Collects the children that have ended, and says whether any is left.
pub fn reap(mut ended: impl FnMut(Pid, WaitStatus)) -> bool {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some((process, status))) => ended(process, status),
            Ok(None) => return true,
            Err(Errno::INTR) => {}
            Err(_) => return false,
        }
    }
}

/// Kills until nobody is left, since a process may fork while we list.
pub fn kill_all(mut ended: impl FnMut(Pid, WaitStatus)) {
    let started = Instant::now();
    while reap(&mut ended) && started.elapsed() < UNKILLABLE_AFTER {
        for process in descendants() {
            let _ = kill_process(process, Signal::KILL);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}
