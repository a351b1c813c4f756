//! What ranks tell `rmpirun` so that it can explain a hung, faulty or slow job.
//!
//! Ranks are the launcher's numbers, whatever the communicator: in its first job, that job's ranks.
//! Times are nanoseconds on the monotonic clock of the rank's host.

use std::fmt;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Testimony {
    /// The rank has waited for long, or has finalized. It says so again only after a portrait has
    /// shown it not to be stuck, so a healthy job is never asked anything.
    Idle,
    Portrait(Box<Portrait>),
    Finding(Finding),
    /// Replaces the rank's earlier one.
    Profile(Profile),
    /// Continues the rank's timeline. An event's name is an index into `names`.
    Events {
        names: Vec<String>,
        events: Vec<Event>,
    },
    /// One instant, on the clock of the rank's host and on that of rank 0's.
    Clock {
        local: u64,
        reference: u64,
    },
    /// The rank has finalized with these counts, and answers no more.
    Left {
        frames_sent: u64,
        frames_received: u64,
    },
    /// Comes before a portrait, unless something outside the launcher's jobs could free the rank.
    Activity(Activity),
}

/// Threads of ours that act only when something else has.
pub const PASSIVE_THREADS: [&str; 3] = ["rmpi-service", "rmpi-unmap", HARNESS_THREAD];
/// The main thread of a rank under `cargo test`, which only waits for the test's own.
pub const HARNESS_THREAD: &str = "rmpi-test";
/// Ours too, but it may be about to end a request.
pub const FILE_THREAD: &str = "rmpi-file";

/// What a rank's free threads are doing.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Activity {
    /// Only its rise means something, and only while the same threads wait.
    pub cpu_milliseconds: u64,
    /// Whether one has or wants a CPU, or waits for a disk.
    pub is_running: bool,
}

/// Stands for a process that another launcher started.
pub const OUTSIDER: u32 = u32::MAX;

/// Where the program made a call.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Place {
    /// A file and a line.
    Source(String),
    /// An address within an executable or a library.
    Code {
        object: PathBuf,
        address: u64,
    },
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CallSite {
    pub name: String,
    pub place: Place,
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Place::Source(line) => out.write_str(line),
            Place::Code { object, address } => write!(out, "{}+{address:#x}", object.display()),
            Place::Unknown => Ok(()),
        }
    }
}

impl fmt::Display for CallSite {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::Unknown => out.write_str(&self.name),
            place => write!(out, "{} at {place}", self.name),
        }
    }
}

/// The frames in a file that Python's `faulthandler` has written, innermost first.
pub fn read_traceback(file: OwnedFd) -> Vec<CallSite> {
    // Python stops at 100 frames, and at 500 characters of a name.
    let mut bytes = vec![0; 128 << 10];
    let length = rustix::io::pread(file, &mut bytes[..], 0).unwrap_or(0);
    let frame = |line: &str| {
        let (file, rest) = line.strip_prefix("  File \"")?.rsplit_once("\", line ")?;
        let (number, name) = rest.split_once(" in ")?;
        let place = Place::Source(format!("{file}:{number}"));
        Some(CallSite {
            name: name.into(),
            place,
        })
    };
    String::from_utf8_lossy(&bytes[..length])
        .lines()
        .filter_map(frame)
        .collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Communicator {
    World,
    Alone,
    /// The `number`th that `maker` has named, counting from 1.
    Made {
        maker: u32,
        number: u64,
    },
    /// Made by a rank that has met other jobs, which names them at random.
    Joint(u32),
}

impl fmt::Display for Communicator {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::World => out.write_str("MPI_COMM_WORLD"),
            Self::Alone => out.write_str("MPI_COMM_SELF"),
            Self::Made { maker, number } => write!(out, "communicator {maker}:{number}"),
            Self::Joint(number) => write!(out, "communicator {number:08x}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Send,
    Receive,
    /// A send or a receive inside a collective.
    Collective,
}

/// One end of a message. `None` is a wildcard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exchange {
    pub role: Role,
    pub peer: Option<u32>,
    pub tag: Option<i32>,
    pub communicator: Communicator,
    pub bytes: u64,
}

/// A thread that sleeps in a blocking call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    /// Lasts only while nothing happens in the rank.
    pub id: u64,
    /// How often the thread has looked again, and gone back to sleep.
    pub naps: u64,
    pub call: CallSite,
    /// Set if the call waits for just one message.
    pub awaited: Option<Exchange>,
}

/// A rank at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Portrait {
    /// The launcher's number for the question that this answers.
    pub round: u64,
    pub has_finalized: bool,
    pub waits: Vec<Wait>,
    /// Threads that are in none of the waits, and could still call rmpi.
    pub free_threads: u32,
    pub frames_sent: u64,
    pub frames_received: u64,
    /// Whether a payload is partly sent or partly received.
    pub is_transferring: bool,
    /// The first few of its unmatched operations, and of the messages that it has not received.
    pub pending: Vec<Exchange>,
    pub unreceived: Vec<Exchange>,
}

impl Portrait {
    /// Whether only another rank could make this one do anything.
    pub fn is_stuck(&self) -> bool {
        self.has_finalized || !self.waits.is_empty() && self.free_threads == 0
    }
}

/// A mistake that `--check` has found.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Finding {
    pub summary: String,
    /// What was done, and in which call.
    pub evidence: Vec<(String, CallSite)>,
    /// Whether the job cannot go on.
    pub is_fatal: bool,
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "check: {}", self.summary)?;
        (self.evidence.iter()).try_for_each(|(deed, call)| write!(out, "\n  {deed} in {call}"))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Profile {
    /// Since the rank joined the job.
    pub nanoseconds: u64,
    pub calls: Vec<CallTotal>,
    pub traffic: Vec<TrafficTotal>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CallTotal {
    pub name: String,
    pub count: u64,
    pub nanoseconds: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct TrafficTotal {
    pub to: u32,
    pub messages: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Event {
    pub time: u64,
    /// Numbered from 0 within the rank.
    pub thread: u32,
    pub kind: EventKind,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum EventKind {
    Call {
        name: u32,
        nanoseconds: u64,
    },
    /// Both ends of a message work out the same number for it.
    Sent {
        message: u64,
    },
    Received {
        message: u64,
    },
}

/// As in "ranks 0-3, 8". The ranks come in rising order.
pub fn name_ranks(ranks: &[u32]) -> String {
    let runs = ranks
        .chunk_by(|low, high| low + 1 == *high)
        .map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
    let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
    format!("{noun} {}", runs.collect::<Vec<_>>().join(", "))
}
