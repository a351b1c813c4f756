//! Why a rank could not join its job or talk to its launcher.

use crate::codec::CodecError;
use crate::settings::SettingError;

pub type Result<T, E = JobError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum JobError {
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error(transparent)]
    Codec(#[from] CodecError),
    #[error("lost the connection to the launcher: {0}")]
    Disconnected(#[from] std::io::Error),
    #[error("cannot understand the launcher: {0}")]
    Protocol(String),
    #[error(
        "this program was started by {launcher}, without PMI-1 or PMIx, so every process \
         would be rank 0 of 1. {cure}, or set RMPI_SINGLETON=1 if the processes are meant to be \
         independent"
    )]
    WrongLauncher {
        launcher: &'static str,
        cure: &'static str,
    },
    #[error(
        "this process is one of {size} that a launcher started, but its way to the launcher is \
         lost: {how}. Have any wrapper pass on its variables and open descriptors (in Python, \
         close_fds=False), or set RMPI_SINGLETON=1 to run as a job of one"
    )]
    CutOff { size: u32, how: String },
    #[error(
        "another process has started MPI as rank {0} and has not finalized. Run a rank's programs \
         one after another, or set RMPI_SINGLETON=1 for one that is a job of its own"
    )]
    RankTaken(u32),
    #[error(
        "this process has started MPI already, in another copy of rmpi. For Rust to share one with \
         a C library or with other Rust libraries, enable the feature `c` of the crate rmpi"
    )]
    SecondEngine,
    #[error(
        "this program was started by a PMIx launcher, but {0}. Install PMIx's library (libpmix2 on \
         Debian, pmix on RHEL), or start the program with rmpirun"
    )]
    NoPmix(String),
    #[error("cannot start {0}: {1}. Put the bin folder of rmpi's prefix on PATH")]
    NoLauncher(String, std::io::Error),
    #[error("this process has already joined its job")]
    AlreadyJoined,
    #[error(
        "this launcher serves no rank after MPI_Finalize. Open the session before that call, or start the job with rmpirun"
    )]
    CannotRejoin,
    #[error("{0:?} cannot be a key: use 1 to 40 letters, digits, dots, dashes and underscores")]
    BadKey(String),
    #[error("rank {rank} has not published {key:?}")]
    NotPublished { rank: u32, key: String },
    #[error("the kernel gave no random bytes for the job's secret: {0}")]
    Random(rustix::io::Errno),
}
