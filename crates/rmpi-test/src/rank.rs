//! The process of one rank.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::{RANK_OF, START_MARK, Test};

/// Dropping it ends the process.
pub struct Rank {
    child: Child,
    output: File,
}

impl Rank {
    /// Starts this binary again to run only `test`, with `pmi` as its socket to the launcher.
    pub fn start(test: &Test, rank: usize, size: usize, pmi: UnixStream) -> io::Result<Rank> {
        let output = File::from(memfd_create("rank-output", MemfdFlags::CLOEXEC)?);
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args([test.name, "--exact", "--nocapture", "--include-ignored"])
            .envs(test.environment.iter().cloned())
            .env(RANK_OF, test.name)
            .env("PMI_FD", pmi.as_raw_fd().to_string())
            .env("PMI_RANK", rank.to_string())
            .env("PMI_SIZE", size.to_string())
            .env_remove(rmpi_job::control::FD_VARIABLE)
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?);
        let prepare = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            Ok(fcntl_setfd(&pmi, FdFlags::empty())?)
        };
        // SAFETY: the closure makes two system calls, and neither allocates nor locks.
        let child = unsafe { command.pre_exec(prepare) }.spawn()?;
        Ok(Rank { child, output })
    }

    pub fn exit_status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.child.try_wait()
    }

    /// Both calls fail only if the process is already gone.
    pub fn end(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// What it wrote to standard output and standard error.
    pub fn output(&mut self) -> io::Result<String> {
        let mut bytes = Vec::new();
        self.output.rewind()?;
        self.output.read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        Ok((text.split_once(START_MARK).map_or(&*text, |(_, own)| own)).into())
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        self.end();
    }
}
