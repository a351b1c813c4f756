//! Starting ranks when `rmpi-bench` is run with no launcher.

use std::ffi::OsString;
use std::process::ExitCode;

use crate::Failure;
use crate::options::Options;

/// Under a launcher that rmpi cannot join, it is for `rmpi::init` to say so.
const LAUNCHER_VARIABLES: [&str; 4] = ["PMI_FD", "PMI_PORT", "PMIX_RANK", "OMPI_COMM_WORLD_SIZE"];
const DEFAULT_RANKS: usize = 2;

pub fn has_launcher() -> bool {
    let slurm_tasks = std::env::var("SLURM_STEP_NUM_TASKS");
    LAUNCHER_VARIABLES
        .iter()
        .any(|name| std::env::var_os(name).is_some())
        || slurm_tasks.is_ok_and(|tasks| tasks != "1")
}

/// Runs this program again, as the ranks of a job on this host.
pub fn local_ranks(options: &Options) -> Result<ExitCode, Failure> {
    let ranks = options.local_ranks.unwrap_or(DEFAULT_RANKS).try_into()?;
    let program = OsString::from(std::env::current_exe()?);
    let command = [program].into_iter().chain(std::env::args_os().skip(1));
    Ok(rmpirun::run_local(ranks, command.collect()))
}
