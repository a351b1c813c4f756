//! The daemon's parent, which only waits. Whichever of the two is killed, the other ends the ranks.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::{Daemon, processes};
use crate::sys::{self, SignalQueue};

/// The only argument of a daemon's command line.
pub const FLAG: &str = "--daemon";

/// Serves the launcher at the other end of standard input and output.
pub fn serve_standard_streams() -> Result<u8> {
    let input = std::io::stdin().as_fd().try_clone_to_owned()?;
    let output = std::io::stdout().as_fd().try_clone_to_owned()?;
    watch(input, output)
}

/// Serves the launcher that this ticket names.
pub fn call_back(ticket: &std::path::Path) -> Result<u8> {
    let stream = OwnedFd::from(crate::link::callback::call(ticket)?);
    watch(stream.try_clone()?, stream)
}

/// Forks this machine's watchdog and daemon. It needs no program file, no shell and no network.
pub fn fork_local() -> Result<(Pid, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    if let Some(watchdog) = sys::fork().context("cannot start the local daemon")? {
        return Ok((watchdog, ours));
    }
    drop(ours);
    let serve = || {
        // Out of the launcher's group, a signal to that whole group leaves someone to clean up.
        process::setsid()?;
        watch(theirs.try_clone()?.into(), theirs.into())
    };
    sys::exit_at_once(status_of(serve()))
}

fn watch(input: OwnedFd, output: OwnedFd) -> Result<u8> {
    processes::adopt_orphans()?;
    // A scheduler's signals to the whole job are meant for the ranks. If this process died of one,
    // Slurm would end the step while they save their state.
    let signals = SignalQueue::new(&[Signal::CHILD, Signal::TERM, Signal::USR1, Signal::USR2])?;
    let Some(daemon) = sys::fork().context("cannot start the daemon")? else {
        drop(signals);
        let served = Daemon::new(input, output).and_then(Daemon::serve);
        sys::exit_at_once(status_of(served.map(|()| 0)))
    };
    let ended = loop {
        if let Some(ended) = process::waitpid(Some(daemon), WaitOptions::NOHANG).transpose() {
            break ended;
        }
        let _ = poll(&mut [PollFd::new(&signals.0, PollFlags::IN)], None);
        if signals.take() == Some(Signal::TERM) {
            let _ = process::kill_process(daemon, Signal::TERM);
        }
    };
    processes::kill_all(|_, _| {});
    // The link stayed open until here, so its end tells the launcher that the host is clean.
    drop((input, output));
    Ok(ended?.1.exit_status().map_or(1, |status| status as u8))
}

fn status_of(outcome: Result<u8>) -> u8 {
    outcome.unwrap_or_else(|error| {
        eprintln!(
            "rmpirun: the daemon on {} failed: {error:#}",
            crate::hosts::local::name()
        );
        1
    })
}
