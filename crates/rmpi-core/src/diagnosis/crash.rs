//! Tells of a crash from inside its signal handler. The heap may be broken and any lock held, so this
//! allocates nothing and gives up at a deadline. The launcher's side reads the stack.

use std::io::{Cursor, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rmpi_job::crash::{Crash, await_ready};
use rmpi_job::{Control, Job, RankMessage};
use rustix::event::PollFlags;
use rustix::fs::{Mode, OFlags};
use rustix::pipe::{PipeFlags, pipe_with};

use super::{Recorder, python};

/// The longest that a crash is held up.
pub const PATIENCE: Duration = Duration::from_secs(5);

/// `registers` is the address of a `ucontext_t`.
pub fn report(job: &Job, crash: Crash, registers: u64) {
    let deadline = Instant::now() + PATIENCE;
    let Some(control) = job.control() else {
        return print(job, crash, deadline);
    };
    Recorder::get().inspect(|it| it.abandon(deadline));
    let message = RankMessage::Crashing { crash, registers };
    match send_with_remains(control, &message, deadline) {
        Some(held) => _ = await_ready(held, PollFlags::empty(), deadline),
        None => _ = control.send_in_crash(&message, &[], deadline),
    }
}

/// Gives a pipe that is hung up on when the stack has been read. See [`rmpi_job::crash::Remains`].
fn send_with_remains(
    control: &Control,
    message: &RankMessage,
    deadline: Instant,
) -> Option<OwnedFd> {
    let open = |path| rustix::fs::open(path, OFlags::CLOEXEC, Mode::empty()).ok();
    let (held, hold) = pipe_with(PipeFlags::CLOEXEC).ok()?;
    let (maps, memory) = (
        open(c"/proc/thread-self/maps")?,
        open(c"/proc/thread-self/mem")?,
    );
    let traceback = python::traceback();
    let files = [&hold, &maps, &memory, traceback.as_ref().unwrap_or(&hold)].map(AsFd::as_fd);
    let files = &files[..files.len() - usize::from(traceback.is_none())];
    control
        .send_in_crash(message, files, deadline)
        .then_some(held)
}

/// Another launcher reads no stack.
fn print(job: &Job, crash: Crash, deadline: Instant) {
    let (mut line, names) = (Cursor::new([0; 512]), rustix::system::uname());
    let (rank, process) = (job.rank(), std::process::id());
    let host = names.nodename().to_str().unwrap_or_default();
    let _ = writeln!(
        line,
        "rmpi: rank {rank} on {host} (process {process}) crashed with {crash}"
    );
    if await_ready(std::io::stderr(), PollFlags::OUT, deadline) {
        let _ = rustix::io::write(
            std::io::stderr(),
            &line.get_ref()[..line.position() as usize],
        );
    }
}
