//! The daemon's parent, which only waits. Whichever of the two is killed, the other ends the ranks.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result};
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::{Daemon, family};
use crate::sys;

/// The only argument of a daemon's command line.
pub const FLAG: &str = "--daemon";

/// Serves the launcher at the other end of standard input and output.
pub fn serve_standard_streams() -> Result<u8> {
    let input = std::io::stdin().as_fd().try_clone_to_owned()?;
    let output = std::io::stdout().as_fd().try_clone_to_owned()?;
    guard(input, output)
}

/// Forks this machine's guardian and daemon. It needs no program file, no shell and no network.
pub fn fork_local() -> Result<(Pid, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    if let Some(guardian) = sys::fork().context("cannot start the local daemon")? {
        return Ok((guardian, ours));
    }
    drop(ours);
    let serve = || {
        // Out of the launcher's group, a signal to that whole group leaves someone to clean up.
        process::setsid()?;
        guard(theirs.try_clone()?.into(), theirs.into())
    };
    sys::exit_at_once(status_of(serve()))
}

fn guard(input: OwnedFd, output: OwnedFd) -> Result<u8> {
    family::adopt_orphans()?;
    sys::restore_default_action(Signal::CHILD);
    // A scheduler's warning to the whole job is meant for the ranks.
    sys::block_only(&[Signal::USR1, Signal::USR2]);
    let Some(daemon) = sys::fork().context("cannot start the daemon")? else {
        let served = Daemon::new(input, output).and_then(Daemon::serve);
        sys::exit_at_once(status_of(served.map(|()| 0)))
    };
    let ended = rustix::io::retry_on_intr(|| process::waitpid(Some(daemon), WaitOptions::empty()));
    family::kill_all(|_, _| {});
    // The link stayed open until here, so its end tells the launcher that the host is clean.
    drop((input, output));
    Ok(ended?
        .and_then(|(_, status)| status.exit_status())
        .map_or(1, |status| status as u8))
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
