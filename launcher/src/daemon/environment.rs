//! A rank's environment and program file. They are worked out on the rank's own host, because the
//! prefix and the host's own variables are known only there.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use crate::protocol::{JobPlan, Program};

pub type Environment = BTreeMap<OsString, OsString>;

/// Left by another launcher, they would tell a rank of the wrong job. A final `*` matches any rest.
const OF_ANOTHER_JOB: &[&str] = &["PMI_*", "PMIX_*", "OMPI_COMM_WORLD_*", "HYDI_*"];
/// These mean nothing on another host, and are never forwarded.
const OF_A_HOST: &[&str] = &[
    "HOST",
    "HOSTNAME",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "SSH_*",
    "XDG_RUNTIME_DIR",
    "XDG_SESSION_*",
    "DBUS_SESSION_BUS_ADDRESS",
    "KRB5CCNAME",
    "SLURMD_NODENAME",
    "_",
];
/// These are forwarded only to a host that has no value of its own.
const HOST_DECIDES: &[&str] = &[
    "USER", "LOGNAME", "HOME", "SHELL", "MAIL", "SLURM_*", "SLURMD_*", "PBS_*", "LSB_*", "LSF_*",
    "SGE_*",
];
const OF_A_BATCH_JOB: &[&str] = &["SLURMD_NODENAME", "PBS_JOBID", "LSB_JOBID", "PE_HOSTFILE"];
/// A scheduler sets these for each host.
const SCHEDULER_DECIDES: &[&str] = &[
    "TMPDIR",
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ZE_AFFINITY_MASK",
];
/// Unless the user has set them, they keep a crash from losing what a rank has printed. The C
/// library does the same for `stdio`.
const UNBUFFERED: [(&str, &str); 2] = [
    ("PYTHONUNBUFFERED", "1"),
    ("GFORTRAN_UNBUFFERED_PRECONNECTED", "y"),
];

/// The environment that all ranks of `program` share on this host.
pub fn for_program(job: &JobPlan, program: &Program) -> Environment {
    let mut environment: Environment = std::env::vars_os().collect();
    let names = environment
        .keys()
        .chain(job.environment.iter().map(|(name, _)| name));
    let is_scheduled = names.into_iter().any(|name| matches(name, OF_A_BATCH_JOB));
    for (name, value) in &job.environment {
        let host_decides =
            matches(name, HOST_DECIDES) || (is_scheduled && matches(name, SCHEDULER_DECIDES));
        let is_kept = host_decides && environment.contains_key(name);
        let is_missing_here = name == "TMPDIR" && !Path::new(value).is_dir();
        let is_withheld = matches(name, OF_A_HOST) || matches(name, &program.withheld);
        if !(is_withheld || is_kept || is_missing_here) {
            environment.insert(name.clone(), value.clone());
        }
    }
    environment.retain(|name, _| !matches(name, OF_ANOTHER_JOB));
    environment.extend(program.variables.iter().cloned());
    for (name, value) in UNBUFFERED {
        environment.entry(name.into()).or_insert(value.into());
    }
    environment.retain(|name, _| !matches(name, &program.unset));
    environment
}

/// A rank's place in the job, under the names that scripts know from Open MPI and Hydra.
pub fn rank_variables(
    rank: u32,
    job: &JobPlan,
    local_rank: usize,
    local_size: usize,
) -> [(&'static str, String); 10] {
    let size = job.welcome.hosts.len();
    [
        ("PMI_RANK", rank as usize),
        ("PMI_SIZE", size),
        ("MPI_LOCALRANKID", local_rank),
        ("MPI_LOCALNRANKS", local_size),
        ("OMPI_COMM_WORLD_RANK", rank as usize),
        ("OMPI_COMM_WORLD_SIZE", size),
        ("OMPI_COMM_WORLD_LOCAL_RANK", local_rank),
        ("OMPI_COMM_WORLD_NODE_RANK", local_rank),
        ("OMPI_COMM_WORLD_LOCAL_SIZE", local_size),
        ("OMPI_UNIVERSE_SIZE", job.universe.size as usize),
    ]
    .map(|(name, number)| (name, number.to_string()))
}

/// Looks in `--path`, on PATH, in the working directory as Open MPI does, and beside `rmpirun`.
pub fn find_program(
    program: &Program,
    environment: &Environment,
    directory: &Path,
) -> Option<PathBuf> {
    let name = &program.command[0];
    if name.as_bytes().contains(&b'/') {
        return Some(directory.join(name)).filter(|path| path.exists());
    }
    let lists = program
        .search_first
        .iter()
        .chain(environment.get(OsStr::new("PATH")));
    let beside_us = std::env::current_exe()
        .ok()
        .and_then(|path| Some(path.parent()?.to_owned()));
    let places = lists
        .flat_map(std::env::split_paths)
        .chain([PathBuf::new()])
        .chain(beside_us);
    let files: Vec<PathBuf> = places
        .map(|place| directory.join(place).join(name))
        .filter(|p| p.is_file())
        .collect();
    let runnable = files
        .iter()
        .find(|path| rustix::fs::access(*path, Access::EXEC_OK).is_ok());
    runnable.or(files.first()).cloned()
}

fn matches(name: &OsStr, patterns: &[impl AsRef<str>]) -> bool {
    patterns
        .iter()
        .map(AsRef::as_ref)
        .any(|pattern| match pattern.strip_suffix('*') {
            Some(start) => name.as_bytes().starts_with(start.as_bytes()),
            None => name == pattern,
        })
}
