//! Runs a test on several ranks, under plain `cargo test` or nextest, with no launcher installed.
//!
//! ```no_run
//! #[rmpi_test::test(ranks = 4)]
//! fn ranks_add_up(world: rmpi::Communicator) -> rmpi::Result<()> {
//!     assert_eq!(world.allreduce(&world.rank(), rmpi::op::Sum)?, 6);
//!     Ok(())
//! }
//! ```
//!
//! The test starts its own binary once for each rank, and those processes run the body. It fails as
//! soon as one rank does, and then shows which, with the output of all. The function may take the
//! world or nothing, and return `()` or a `Result`. `#[ignore]` and `#[should_panic]` work as usual.
//!
//! A deadlock or a crash fails the test with the report that `rmpirun` would give. A job that only looks
//! stuck is reported at once on standard error, and runs on until its timeout.
//!
//! | Option | Meaning | Default |
//! |---|---|---|
//! | `ranks = 4`, `ranks = [1, 2, 5]` | the number of processes; a list runs a job for each | required |
//! | `hosts = 2` | deal the ranks in blocks to this many pretended hosts, joined by loopback TCP | 1 |
//! | `setting = "btl=tcp"` | a run-time setting, as for `--mca`; may be repeated | |
//! | `timeout = 30` | seconds after which the job is ended and the test fails | 120 |
//! | `fails_with = "text"` | the job must fail, with this text in its report | |

#![warn(missing_docs)]
#![allow(clippy::test_attr_in_doctest)]

mod control;
mod job;
mod pmi;
mod rank;

use std::io::Write;
use std::process::{self, ExitCode, Termination};
use std::time::Duration;
use std::{env, io, panic};

use rmpi::Communicator;
use rmpi_job::{Setting, Settings};
pub use rmpi_macros::test;

/// In a rank, the name of the test that it is a rank of.
const RANK_OF: &str = "RANK_OF_RMPI_TEST";
/// What a rank prints to mark the end of the test harness's own greeting.
const START_MARK: &str = "\u{1}rmpi-test\n";

/// A test and its options. [`macro@test`] writes the calls.
#[doc(hidden)]
pub struct Test {
    name: &'static str,
    hosts: usize,
    timeout: Duration,
    environment: Vec<(String, &'static str)>,
    expected_failure: Option<&'static str>,
}

impl Test {
    /// `path` is the function's, beginning with the crate.
    pub fn new(path: &'static str) -> Test {
        let test = Test {
            name: path.split_once("::").map_or(path, |(_, name)| name),
            hosts: 1,
            timeout: Duration::from_secs(120),
            environment: Vec::new(),
            expected_failure: None,
        };
        test.setting("btl_tcp_if_include=lo")
    }

    #[track_caller]
    pub fn hosts(self, hosts: usize) -> Test {
        assert!(hosts > 0, "a test needs at least one host");
        Test { hosts, ..self }
    }

    pub fn timeout(self, seconds: u64) -> Test {
        let timeout = Duration::from_secs(seconds);
        Test { timeout, ..self }
    }

    #[track_caller]
    pub fn setting(mut self, assignment: &'static str) -> Test {
        let Some((name, value)) = assignment.split_once('=') else {
            panic!("write the setting {assignment:?} as \"name=value\"");
        };
        let (name, value) = (name.trim(), value.trim());
        if let Err(error) = Settings::default().set(name, value) {
            panic!("{error}");
        }
        (self.environment).extend(Setting::find(name).map(|row| (row.variable(), value)));
        self
    }

    pub fn fails_with(mut self, text: &'static str) -> Test {
        self.expected_failure = Some(text);
        self
    }

    #[track_caller]
    pub fn run<T: Termination>(self, rank_counts: &[usize], body: fn(Communicator) -> T) {
        if env::var_os(RANK_OF).is_some_and(|name| name == self.name) {
            be_a_rank(body);
        }
        for &ranks in rank_counts {
            assert!(ranks > 0, "a test needs at least one rank");
            let ending = match job::run(&self, ranks) {
                Ok(ending) => ending,
                Err(error) => panic!("cannot run {ranks} ranks: {error}"),
            };
            let report = ending.report();
            match (self.expected_failure, &ending.failure) {
                (None, None) => print!("{report}"),
                (None, Some(_)) => panic!("{report}"),
                (Some(text), Some(_)) if report.contains(text) => {}
                (Some(text), _) => panic!("the job should have failed with {text:?}\n{report}"),
            }
        }
    }
}

/// Exits instead of returning, so that the harness's verdict on the test plays no part.
fn be_a_rank<T: Termination>(body: fn(Communicator) -> T) -> ! {
    print!("{START_MARK}");
    if rustix::thread::gettid() != rustix::process::getpid() {
        // Unless it is known by this name, a deadlock only looks stuck.
        let _ = std::fs::write("/proc/self/comm", rmpi_job::diagnosis::HARNESS_THREAD);
    }
    let outcome = panic::catch_unwind(|| rmpi::init().map(body).report());
    // The exit status is what counts, whether or not the output can still be written.
    let _ = io::stdout().flush();
    process::exit(match outcome {
        Ok(code) => i32::from(code != ExitCode::SUCCESS),
        Err(_) => 101,
    })
}
