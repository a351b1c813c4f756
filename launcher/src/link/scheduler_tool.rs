//! The tools with which PBS, LSF and SGE start a task inside a job, under its limits and accounting.

use std::collections::HashSet;
use std::env::var_os;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::hosts::scheduler::Scheduler;
use crate::request::Request;

/// The words before the host's name. `None` outside a batch job, for a host that the job was not
/// given, or where the tool is missing.
pub fn of_allocation(request: &Request) -> Option<Vec<String>> {
    let allocation = request.allocation.as_ref()?;
    let (name, job_variable) = match allocation.scheduler {
        Scheduler::Pbs => ("pbs", "PBS_ENVIRONMENT"),
        Scheduler::Lsf => ("lsf", "LSB_JOBID"),
        Scheduler::Sge => ("sge", "JOB_ID"),
        Scheduler::Slurm | Scheduler::Other => return None,
    };
    let given: HashSet<&str> = allocation
        .entries
        .iter()
        .map(|it| it.name.as_str())
        .collect();
    let is_inside = var_os(job_variable).is_some()
        && (request.hosts.iter()).all(|it| {
            it.is_local
                || (given.contains(it.name.as_str()) && it.user.is_none() && it.port.is_none())
        });
    named(name).filter(|_| is_inside)?.ok()
}

/// The words before the host's name, if `name` is Hydra's or Intel MPI's for such a launcher.
pub fn named(name: &str) -> Option<Result<Vec<String>>> {
    let under = |variable, folder: PathBuf| Some(PathBuf::from(var_os(variable)?).join(folder));
    let words = match name {
        // OpenPBS has the first, and TORQUE the second.
        "pbs" | "pbsdsh" => find(
            "pbs_tmrsh",
            under("PBS_EXEC", "bin".into()).or(Some("/opt/pbs/bin".into())),
            &[],
        )
        .or_else(|| find("pbsdsh", None, &["-h"])),
        "lsf" | "blaunch" => find("blaunch", under("LSF_BINDIR", "".into()), &["-n"]),
        "sge" | "qrsh" => {
            let folder = PathBuf::from("bin").join(var_os("ARC").unwrap_or_default());
            find(
                "qrsh",
                under("SGE_ROOT", folder),
                &["-inherit", "-nostdin", "-V"],
            )
        }
        _ => return None,
    };
    Some(words.with_context(|| {
        format!("cannot find the tool of {name}; put it on PATH, or give --launch-agent ssh")
    }))
}

fn find(program: &str, folder: Option<PathBuf>, flags: &[&str]) -> Option<Vec<String>> {
    let path = var_os("PATH").unwrap_or_default();
    let folders = folder.into_iter().chain(std::env::split_paths(&path));
    let file = folders.map(|it| it.join(program)).find(|it| it.is_file())?;
    Some(
        [&[file.to_str()?], flags]
            .concat()
            .into_iter()
            .map(String::from)
            .collect(),
    )
}
