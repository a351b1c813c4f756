//! How long a benchmark waited for a CPU, which tells a busy host from a slow link.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

/// Makes `rmpirun` run the benchmark beside it, with the arguments that follow, and print its load.
pub const BENCHMARK_FLAG: &str = "--survey-benchmark";
const MARK: &str = "load of rank";

#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub running_microseconds: f64,
    pub waiting_microseconds: f64,
}

impl Load {
    /// Finds a rank's line in a job's output. A kernel that keeps no such count shows no load.
    pub fn read(output: &str, rank: usize) -> Load {
        let start = format!("{MARK} {rank}:");
        let line = output
            .lines()
            .find_map(|it| it.strip_prefix(&start))
            .unwrap_or_default();
        let mut nanoseconds = line
            .split_whitespace()
            .map_while(|it| it.parse::<f64>().ok());
        let mut next = || nanoseconds.next().unwrap_or(0.0) / 1e3;
        Load {
            running_microseconds: next(),
            waiting_microseconds: next(),
        }
    }

    /// Of the time in which it wanted a CPU, the part in which it had none.
    pub fn share(self) -> f64 {
        self.waiting_microseconds / (self.waiting_microseconds + self.running_microseconds).max(1.0)
    }
}

pub fn run_benchmark(arguments: &[OsString]) -> Result<u8> {
    let program = std::env::current_exe()?.with_file_name(super::live::PROGRAM);
    let started = Command::new(&program).args(arguments).spawn();
    let mut child = started.with_context(|| format!("cannot run {}", program.display()))?;
    // Its counts last until it is collected.
    waitid(
        WaitId::Pid(Pid::from_child(&child)),
        WaitIdOptions::EXITED | WaitIdOptions::NOWAIT,
    )?;
    let counts = std::fs::read_to_string(format!("/proc/{}/schedstat", child.id()));
    let rank = std::env::var("PMI_RANK").unwrap_or_default();
    println!("{MARK} {rank}: {}", counts.unwrap_or_default().trim());
    let status = child.wait()?;
    Ok(status
        .code()
        .or(status.signal().map(|it| 128 + it))
        .unwrap_or(1) as u8)
}
