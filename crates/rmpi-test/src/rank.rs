//! The process of one rank.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;

use rmpi_job::control::{FD_VARIABLE, Welcome};
use rmpi_job::{LauncherMessage, codec};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::{RANK_OF, START_MARK, Test};

/// Dropping it ends the process.
pub struct Rank {
    child: Child,
    output: File,
    pub pmi: Arc<UnixStream>,
    pub control: Arc<UnixStream>,
    is_welcomed: bool,
    /// Whether all that it has said over `control` has been heard.
    pub is_silent: bool,
    /// What a launcher would have printed for it.
    added: String,
}

impl Rank {
    /// Starts this binary again to run only `test`.
    pub fn start(test: &Test, rank: usize, size: usize) -> io::Result<Rank> {
        let ((pmi, their_pmi), (control, their_control)) =
            (UnixStream::pair()?, UnixStream::pair()?);
        let output = File::from(memfd_create("rank-output", MemfdFlags::CLOEXEC)?);
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args([test.name, "--exact", "--nocapture", "--include-ignored"])
            .envs(test.environment.iter().cloned())
            .env(RANK_OF, test.name)
            .env("PMI_FD", their_pmi.as_raw_fd().to_string())
            .env("PMI_RANK", rank.to_string())
            .env("PMI_SIZE", size.to_string())
            .env(FD_VARIABLE, their_control.as_raw_fd().to_string())
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?);
        let prepare = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            fcntl_setfd(&their_pmi, FdFlags::empty())?;
            Ok(fcntl_setfd(&their_control, FdFlags::empty())?)
        };
        // SAFETY: the closure makes only system calls, and neither allocates nor locks.
        let child = unsafe { command.pre_exec(prepare) }.spawn()?;
        Ok(Rank {
            child,
            output,
            pmi: pmi.into(),
            control: control.into(),
            is_welcomed: false,
            is_silent: false,
            added: String::new(),
        })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn welcome(&mut self, welcome: Welcome) {
        self.is_welcomed = true;
        self.tell(&LauncherMessage::Welcome(welcome));
    }

    /// A rank that is gone tells so by its exit status.
    pub fn tell(&self, message: &LauncherMessage) {
        if self.is_welcomed {
            let _ = codec::frame(message).map(|frame| (&*self.control).write_all(&frame));
        }
    }

    pub fn add_line(&mut self, text: &str) {
        self.added += &format!("rmpi: {text}\n");
    }

    /// A rank that aborts waits for this.
    pub fn let_exit(&self) {
        let _ = self.pmi.shutdown(Shutdown::Both);
    }

    pub fn exit_status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.child.try_wait()
    }

    /// The calls fail only if the process is already gone.
    pub fn end(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        // A process that it has forked may hold the other end.
        let _ = self.control.shutdown(Shutdown::Read);
    }

    /// What it wrote to standard output and standard error.
    pub fn output(&mut self) -> io::Result<String> {
        let mut bytes = Vec::new();
        self.output.rewind()?;
        self.output.read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        let own = text.split_once(START_MARK).map_or(&*text, |(_, own)| own);
        Ok(own
            .lines()
            .chain(self.added.lines())
            .flat_map(|line| [line, "\n"])
            .collect())
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        self.end();
    }
}
