//! What ranks and `rmpirun` say to each other about jobs that start further jobs.
//!
//! These types travel inside the messages of [`control`](crate::control), so they never change.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The flag that makes `rmpirun` serve a process that it did not start, on its standard input.
pub const SERVE_FLAG: &str = "--serve";

/// A job's place among those of its launcher.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Universe {
    /// Tells the launcher from any other.
    pub launcher: u64,
    /// It counts the launcher's jobs from 1.
    pub job: u32,
    /// The launcher numbers the ranks of all its jobs in one row. This is the number of rank 0.
    pub first: u32,
    /// `MPI_UNIVERSE_SIZE`.
    pub size: u32,
    /// Equal in processes that count as being on one host.
    pub host: u64,
    /// Whether the launcher knows of more hosts than this one.
    pub has_other_hosts: bool,
    /// How many spawns lie between the job and one that the user started.
    pub generation: u32,
    /// Whether the ranks that spawned the job wait to meet it.
    pub has_parent: bool,
    /// The size of job that the parent's verbs queues were planned for. Ours must match them.
    pub verbs_ranks: Option<u32>,
}

/// One program of a spawn. The optional fields are MPI's info keys.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Command {
    /// The program and its arguments.
    pub words: Vec<OsString>,
    pub ranks: u32,
    /// The smaller numbers of ranks that will do, as in `1:4,8`.
    pub soft: Option<String>,
    pub host: Option<String>,
    pub hostfile: Option<OsString>,
    pub wdir: Option<OsString>,
    pub path: Option<OsString>,
    pub variables: Vec<(OsString, OsString)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spawn {
    pub commands: Vec<Command>,
    /// The asker's, from which relative paths count.
    pub directory: OsString,
    /// In place of the launcher's own.
    pub environment: Option<Vec<(OsString, OsString)>>,
    pub generation: u32,
    pub verbs_ranks: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Question {
    Spawn(Spawn),
    /// A job's first rank and its spawner each give bytes, and get the other's.
    Swap {
        job: u32,
        bytes: Vec<u8>,
        is_last: bool,
    },
    /// These three are answered with the port that the name had.
    Publish {
        name: String,
        port: String,
    },
    Unpublish {
        name: String,
        port: String,
    },
    LookUp {
        name: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    /// With how many ranks each command got.
    Spawned {
        job: u32,
        ranks: Vec<u32>,
    },
    Bytes(Vec<u8>),
    Port(Option<String>),
    /// With the cause and the cure.
    Refused(String),
}

/// The shell's spelling wins, since other hosts may mount the directory elsewhere behind the same link.
pub fn working_directory() -> std::io::Result<PathBuf> {
    let (physical, logical) = (std::env::current_dir()?, std::env::var_os("PWD"));
    let is_it =
        |path: &PathBuf| path.is_absolute() && path.canonicalize().is_ok_and(|it| it == physical);
    Ok(logical.map(PathBuf::from).filter(is_it).unwrap_or(physical))
}

/// What this process passes on to a launcher or to children. They form a job, whatever made it one by itself.
pub fn environment() -> impl Iterator<Item = (OsString, OsString)> {
    std::env::vars_os().filter(|(name, _)| name != "RMPI_SINGLETON")
}

/// Equal in the processes that can meet at an abstract socket: those of one user, kernel and
/// network namespace.
pub fn this_machine() -> u64 {
    let mut hasher = hmac_sha256::Hash::new();
    hasher.update(std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default());
    hasher.update(rustix::system::uname().nodename().to_bytes());
    let network = std::fs::metadata("/proc/self/ns/net").map_or(0, |it| it.ino());
    hasher.update(network.to_le_bytes());
    hasher.update(rustix::process::geteuid().as_raw().to_le_bytes());
    u64::from_le_bytes(hasher.finalize().as_chunks().0[0])
}
