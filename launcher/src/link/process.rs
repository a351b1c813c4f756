//! The local process behind a link, and its error output.

use std::io::PipeWriter;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rmpi_job::locked;
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::agent::Agent;
use super::callback::Callback;
use super::ssh::{MasterSocket, Remote};
use crate::hosts::Host;

/// How much of an agent's standard error is kept, from the end.
const ERROR_OUTPUT_BYTES: usize = 2048;
/// How long an agent may take to exit, before and after SIGTERM.
const EXIT_WAIT: Duration = Duration::from_secs(2);
/// How long a master that has lost its connection may take to exit.
const MASTER_WAIT: Duration = Duration::from_millis(500);
/// The status of an `ssh` that has none from its command.
const SSH_FAILURE: i32 = 255;

#[derive(Default)]
pub struct Process {
    watchdog: Option<Pid>,
    agent: Option<tokio::process::Child>,
    /// Outlives the agent, which may create it at any moment.
    master_socket: Option<MasterSocket>,
    /// The session ends when this is dropped.
    session: Option<Remote>,
    error_output: Arc<Mutex<Vec<u8>>>,
    listener: Option<JoinHandle<()>>,
    /// No daemon descends from it, so it is killed when dropped.
    is_rejoining: bool,
    /// From the start of the agent to the greeting.
    pub login_time: Duration,
}

impl Process {
    pub fn adopt_watchdog(&mut self, watchdog: Pid) {
        self.watchdog = Some(watchdog);
    }

    /// Starts the agent, and gives the stream to the daemon that it will start.
    pub async fn start_agent(&mut self, agent: &Agent, host: &Host) -> Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        let errors = self.listen()?;
        if agent.needs_callback() {
            Box::pin(self.await_callback(agent, host, theirs, errors)).await?;
            return Ok(ours);
        }
        let (input, output) = (OwnedFd::from(theirs.try_clone()?), OwnedFd::from(theirs));
        if agent.is_ssh_master() {
            let socket = self.master_socket.insert(MasterSocket::new());
            let mut command = agent.command(host, Some(socket.path()))?;
            command
                .stdin(Stdio::null())
                .stdout(Stdio::piped())
                .stderr(errors.try_clone()?);
            let master = self.agent.insert(spawn(command, agent)?);
            let session = socket.run(
                master,
                agent.remote_words()?,
                [input, output, errors.into()],
            );
            self.session = Some(Box::pin(session).await?);
        } else {
            let mut command = agent.command(host, None)?;
            command.stdin(input).stdout(output).stderr(errors);
            self.agent = Some(spawn(command, agent)?);
        }
        Ok(ours)
    }

    /// Starts a scheduler's tool, and joins its daemon's connection to `link`.
    async fn await_callback(
        &mut self,
        agent: &Agent,
        host: &Host,
        link: UnixStream,
        errors: PipeWriter,
    ) -> Result<()> {
        let callback = Callback::open().await?;
        let mut command = agent.callback_command(host, &callback.ticket)?;
        command
            .stdin(Stdio::null())
            .stdout(errors.try_clone()?)
            .stderr(errors);
        let tool = self.agent.insert(spawn(command, agent)?);
        let mut stream = tokio::select! {
            stream = callback.answer() => stream?,
            status = tool.wait() => bail!(
                "{} ended before a daemon called back ({}). The job's own error output may say why; \
                 --launch-agent ssh goes round the scheduler", agent.name(), status?
            ),
        };
        link.set_nonblocking(true)?;
        let mut link = tokio::net::UnixStream::from_std(link)?;
        tokio::spawn(async move { tokio::io::copy_bidirectional(&mut link, &mut stream).await });
        Ok(())
    }

    /// Whether an SSH server hung up before it said a word, as one does past its `MaxStartups`.
    pub async fn was_turned_away(&mut self) -> bool {
        let Some(agent) = &mut self.agent else {
            return false;
        };
        let ended = timeout(EXIT_WAIT, agent.wait()).await;
        if !matches!(ended, Ok(Ok(status)) if status.code() == Some(SSH_FAILURE)) {
            return false;
        }
        // A jump host that cannot reach its target says so.
        let said = self.error_output().await;
        let is_early = ["exchange_identification", "banner exchange", "MaxStartups"]
            .iter()
            .any(|it| said.contains(it));
        let is_unreachable = [
            "forwarding failed",
            "Permission denied",
            "ssh: ",
            "verification failed",
            "timed out",
        ]
        .iter()
        .any(|it| said.contains(it));
        is_early && !is_unreachable
    }

    /// Logs in again, and gives the stream to the process that will look for the daemon.
    pub fn start_rejoining(&mut self, agent: &Agent, host: &Host) -> Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = agent.rejoin_command(host)?;
        command
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs))
            .stderr(self.listen()?);
        (self.agent, self.is_rejoining) = (Some(spawn(command, agent)?), true);
        Ok(ours)
    }

    /// A pipe whose last bytes become the process's error output.
    fn listen(&mut self) -> Result<PipeWriter> {
        let (reader, writer) = std::io::pipe()?;
        let mut reader = Receiver::from_owned_fd(reader.into())?;
        let error_output = self.error_output.clone();
        self.listener = Some(tokio::spawn(async move {
            let mut bytes = [0; 128];
            while let Ok(count @ 1..) = reader.read(&mut bytes).await {
                let mut kept = locked(&error_output);
                kept.extend(&bytes[..count]);
                let excess = kept.len().saturating_sub(ERROR_OUTPUT_BYTES);
                kept.drain(..excess);
            }
        }));
        Ok(writer)
    }

    /// Gives a process whose stream has ended time to go by itself. Says whether the connection may
    /// have failed, as opposed to the command at its other end.
    pub async fn await_exit(&mut self) -> bool {
        if let Some(watchdog) = self.watchdog.take() {
            let _ = rustix::process::waitpid(Some(watchdog), WaitOptions::empty());
        }
        let Some(agent) = &mut self.agent else {
            return false;
        };
        match self.session.take() {
            Some(session) => match timeout(EXIT_WAIT, session.wait()).await {
                Ok(Ok(_)) => false,
                // The command was killed, unless the master has gone too.
                Ok(Err(_)) => timeout(MASTER_WAIT, agent.wait()).await.is_ok(),
                Err(_) => true,
            },
            None => match timeout(EXIT_WAIT, agent.wait()).await {
                Ok(Ok(status)) => status.code().is_none_or(|code| code == SSH_FAILURE),
                _ => true,
            },
        }
    }

    pub async fn end(&mut self) {
        let Some(agent) = &mut self.agent else {
            return;
        };
        self.session = None;
        // A master has nothing to clean up, and can miss a SIGTERM that comes just as it goes idle.
        let skipped = usize::from(self.master_socket.is_some());
        for signal in [Signal::TERM, Signal::KILL].into_iter().skip(skipped) {
            if let Some(group) = group_of(agent) {
                let _ = kill_process_group(group, signal);
                let _ = timeout(EXIT_WAIT, agent.wait()).await;
            }
        }
    }

    pub fn forget_error_output(&self) {
        locked(&self.error_output).clear();
    }

    /// What the agent, the login shell and the daemon wrote to standard error.
    pub async fn error_output(&mut self) -> String {
        if let Some(listener) = self.listener.take() {
            let _ = timeout(Duration::from_millis(200), listener).await;
        }
        let bytes = locked(&self.error_output);
        String::from_utf8_lossy(&bytes).trim().into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.is_rejoining
            && let Some(group) = self.agent.as_ref().and_then(group_of)
        {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

/// `None` once the agent has been waited for, since the number may then be another's.
fn group_of(agent: &tokio::process::Child) -> Option<Pid> {
    Pid::from_raw(agent.id()? as i32)
}

fn spawn(mut command: std::process::Command, agent: &Agent) -> Result<tokio::process::Child> {
    crate::sys::prepare_agent(&mut command);
    tokio::process::Command::from(command)
        .spawn()
        .with_context(|| format!("cannot run {}", agent.name()))
}
