//! The stacks of a rank's threads, read from outside its process, so that a broken heap or stack
//! cannot break the reading.

mod memory;
mod threads;
mod unwind;
mod words;

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use rmpi_job::crash::{Crash, Origin, Remains};
use rmpi_job::diagnosis::{CallSite, Place, read_traceback};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use memory::Memory;
use unwind::{Registers, Unwinder};
pub use words::{describe_crashes, describe_stacks};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stack {
    /// Innermost first.
    frames: Vec<Place>,
    /// Whether it was too deep to follow to its end.
    is_cut: bool,
}

/// Of each of the program's threads, or why they cannot be read.
pub type Stacks = Result<Vec<Stack>, String>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CrashReport {
    crash: Crash,
    stack: Stack,
    /// Python's own frames.
    script: Vec<CallSite>,
}

impl CrashReport {
    /// Takes what came with [`rmpi_job::RankMessage::Crashing`], and then lets the rank die.
    pub fn read(mut crash: Crash, registers: u64, files: Vec<OwnedFd>) -> CrashReport {
        let (mut stack, mut script) = Default::default();
        if let Some(remains) = Remains::from_files(files)
            && let Ok(memory) = Memory::new(remains.maps.into(), remains.memory.into())
            && let Some(registers) = Registers::in_context(&memory, registers)
        {
            // A large frame takes the stack pointer far past the guard page.
            if let (libc::SIGSEGV, Origin::Fault { address, .. }) = (crash.signal, crash.origin)
                && registers.stack().is_some_and(|it| !memory.is_writable(it))
            {
                crash.origin = Origin::StackOverflow { address };
            }
            stack = Unwinder::new(&memory).unwind(registers);
            script = remains.traceback.map(read_traceback).unwrap_or_default();
        }
        CrashReport {
            crash,
            stack,
            script,
        }
    }
}

/// Stops each thread for a moment, as a debugger does.
pub fn of_process(process: Pid) -> Stacks {
    let read = || -> io::Result<_> {
        let open = |name| File::open(format!("/proc/{}/{name}", process.as_raw_nonzero()));
        let memory = Memory::new(open("maps")?, open("mem")?)?;
        let mut unwinder = Unwinder::new(&memory);
        threads::visit(process, |registers| unwinder.unwind(registers))
    };
    read().map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => {
            "it may not be traced; a debugger has it, or kernel.yama.ptrace_scope is above 1".into()
        }
        io::ErrorKind::NotFound => "it has ended".into(),
        _ => error.to_string(),
    })
}
