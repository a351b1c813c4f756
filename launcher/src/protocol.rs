//! What the launcher and a daemon say to each other. The daemon writes [`greeting`], and from then
//! on both use a `channel`. They must be the same release, so this format may change freely.

use std::ffi::OsString;
use std::net::IpAddr;
use std::time::Duration;

use rmpi_diagnosis::stack::{CrashReport, Stacks};
use rmpi_job::control::Welcome;
use rmpi_job::dynamic::Universe;
use rmpi_job::{LauncherMessage, RankMessage, Settings};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::rejoin::Key;
use crate::topology::Hardware;

/// Marks where a login shell's chatter ends. The release and a newline follow.
pub const GREETING_MARK: &str = "\u{1}rmpirun daemon ";
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");
/// The longest time between two beats.
const BEAT_INTERVAL: Duration = Duration::from_secs(3);
/// What a link that comes back at the last moment has for the new login.
const LOGIN_TIME: Duration = Duration::from_secs(6);
/// The longest that TCP waits before it sends again.
const TCP_BACK_OFF: Duration = Duration::from_secs(120);

pub fn greeting() -> String {
    format!("{GREETING_MARK}{RELEASE}\n")
}

pub type Variables = Vec<(OsString, OsString)>;

/// How a link is watched. Both ends count intervals, not seconds, so that a job survives being
/// frozen and thawed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Pace {
    pub interval: Duration,
    /// The intervals of silence that end the link. `None` waits for ever.
    pub patience: Option<u64>,
}

impl Pace {
    /// A link that `waits_for_tcp` stays silent after an outage, for up to as long again.
    pub fn new(link_timeout: u32, waits_for_tcp: bool) -> Pace {
        if link_timeout == 0 {
            return Pace {
                interval: BEAT_INTERVAL,
                patience: None,
            };
        }
        let outage = Duration::from_secs(link_timeout.into());
        let interval = BEAT_INTERVAL.min(outage / 5);
        let recovery = outage.min(if waits_for_tcp {
            TCP_BACK_OFF
        } else {
            LOGIN_TIME
        });
        let intervals = (outage + recovery)
            .as_millis()
            .div_ceil(interval.as_millis());
        Pace {
            interval,
            // The first interval may have passed before the outage.
            patience: Some(intervals as u64 + 1),
        }
    }
}

/// From the launcher to a daemon. Jobs count from 1, and a rank is its number among those of all jobs.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// The first order. With no pace silence is no fault, and with no key nobody logs in again.
    Watch {
        pace: Option<Pace>,
        key: Option<Key>,
    },
    /// While the launcher is suspended, it sends no beats.
    Suspended(bool),
    /// What all hosts share; it is encoded once.
    Describe(Box<JobPlan>),
    Start {
        job: u32,
        /// See [`Universe::host`].
        host: u64,
        ranks: Vec<RankPlan>,
    },
    /// Every rank of the job has reached the fence.
    Release {
        job: u32,
    },
    Value {
        job: u32,
        key: String,
        value: Option<String>,
    },
    Tell(Audience, LauncherMessage),
    /// Standard input; no bytes mean its end. Each is answered by [`Report::InputTaken`].
    Input(ByteBuf),
    /// This much more may be sent from `source`.
    Credit {
        source: Source,
        bytes: usize,
    },
    Signal(i32),
    /// Answered by [`Inspection::Stacks`] for each rank.
    ReadStacks,
    /// The job itself got SIGTERM, so what handles that signal has [`Periods::saving`].
    AllowSaving,
    /// Signal the ranks of one job, and start no more of them.
    End {
        job: u32,
        signal: i32,
    },
    /// No further job will come.
    Finish,
    /// End the ranks: SIGTERM now, and SIGKILL after the grace period.
    Stop,
    Kill,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Audience {
    Rank(u32),
    Job(u32),
    OtherJobs(u32),
    All,
}

/// From a daemon to the launcher.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// Answers [`Order::Watch`].
    Watching {
        /// Its process id.
        daemon: i32,
        /// The addresses that the launcher's host may have used.
        launcher: Vec<IpAddr>,
    },
    Ready {
        cpus: Hardware,
        machine: u64,
    },
    Put {
        job: u32,
        key: String,
        value: String,
    },
    Get {
        job: u32,
        key: String,
    },
    AtFence {
        rank: u32,
    },
    Message {
        rank: u32,
        message: RankMessage,
    },
    /// No bytes mean that the stream has ended.
    Output {
        source: Source,
        bytes: ByteBuf,
    },
    /// Also sent once when the last rank has started, to ask for the first input.
    InputTaken {
        wants_more: bool,
    },
    Inspected {
        rank: u32,
        inspection: Inspection,
    },
    Exited {
        rank: u32,
        exit: Exit,
    },
    /// What the daemon is doing about some processes, and their names in a phrase.
    Handling {
        action: Action,
        names: String,
    },
    /// A rank of a spawned job cannot be started.
    Refused {
        job: u32,
        reason: String,
    },
    /// The daemon cannot go on, and is ending its ranks.
    Failed {
        status: u8,
        reason: String,
    },
    /// Every process of the job on this host is gone.
    Finished,
}

/// What a daemon has seen of a rank's process.
#[derive(Debug, Serialize, Deserialize)]
pub enum Inspection {
    /// The id of what it has started, and later of the program that this wraps.
    Process(u32),
    Stacks(Stacks),
    Crash(CrashReport),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct JobPlan {
    pub welcome: Welcome,
    pub universe: Universe,
    pub process_mapping: Option<String>,
    pub programs: Vec<Program>,
    /// The launcher's environment.
    pub environment: Variables,
    pub readers: Readers,
    /// The launcher writes to a terminal, so the ranks should see one too.
    pub wants_terminal: bool,
    /// The credit that each output stream starts with.
    pub output_window: usize,
    pub periods: Periods,
    /// Programs built for MPICH keep their own library.
    pub keeps_mpi: bool,
}

/// How long processes have to end by themselves.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Periods {
    /// From SIGTERM to SIGKILL.
    pub grace: Duration,
    /// The same after [`Order::AllowSaving`], while a process that does not ignore SIGTERM lives.
    pub saving: Duration,
    /// From the exit of a host's last rank to SIGTERM for what the ranks left running.
    pub linger: Duration,
}

impl Periods {
    pub fn of(settings: &Settings) -> Periods {
        let seconds = |count: u32| Duration::from_secs(count.into());
        Periods {
            grace: seconds(settings.grace_period.unwrap_or(3)),
            saving: seconds(settings.grace_period.unwrap_or(30)),
            linger: seconds(settings.linger_period),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Action {
    AwaitLeftovers,
    EndLeftovers,
    AwaitSaving,
    Kill,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// Those that the command line sets. A later one wins.
    pub variables: Variables,
    pub directory: OsString,
    /// The user named the directory, so no other will do.
    pub directory_is_required: bool,
    pub search_first: Option<OsString>,
    /// The variables that are not forwarded, and those that a rank must not have. A final `*` matches any rest.
    pub withheld: Vec<String>,
    pub unset: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RankPlan {
    /// Within its job.
    pub rank: u32,
    /// An index into [`JobPlan::programs`].
    pub program: usize,
    /// None leave it unbound.
    pub cpus: Vec<u32>,
}

/// The ranks that get standard input.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Readers {
    Nobody,
    One(u32),
    All,
}

impl Readers {
    pub fn include(self, rank: u32) -> bool {
        match self {
            Readers::Nobody => false,
            Readers::One(reader) => reader == rank,
            Readers::All => true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    pub const BOTH: [Stream; 2] = [Stream::Stdout, Stream::Stderr];

    pub fn name(self) -> &'static str {
        match self {
            Stream::Stdout => "stdout",
            Stream::Stderr => "stderr",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Source {
    pub rank: u32,
    pub stream: Stream,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Exit {
    pub ending: Ending,
    pub stage: Stage,
    /// The rank was being ended anyway, so this is clean-up and no failure of its own.
    pub was_provoked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Status(u8),
    Signal(i32),
}

/// How far a rank has come with MPI.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    #[default]
    Outside,
    Joined,
    Finalized,
    /// It has closed all its sessions, and may open more.
    Idle,
}

impl Stage {
    pub fn is_in_job(self) -> bool {
        matches!(self, Stage::Joined | Stage::Idle)
    }
}
