//! Which failure gives the job its status.
//!
//! A rank's death makes its peers fail too, and their news may arrive first. So failures are ranked
//! by how likely each is to be the cause, and only equals by their order.

use std::fmt::Write;

use crate::protocol::{Ending, Exit, Stage};
use crate::sys::signal_name;

/// How many failures are shown.
const SHOWN: usize = 4;

/// From the likeliest cause to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// The launcher decided to end the job; whatever follows is clean-up.
    Launcher,
    /// A signal, a lost host, or a rank that could not start.
    Outside,
    Exit,
    Abort,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub cause: Cause,
    pub status: u8,
    /// Who failed, such as "rank 1 on b "; empty for the launcher.
    pub subject: String,
    pub text: String,
}

impl Failure {
    pub fn of_launcher(status: u8, text: String) -> Failure {
        Failure {
            cause: Cause::Launcher,
            status,
            subject: String::new(),
            text,
        }
    }

    pub fn of_abort(subject: String, status: i32, reason: &str) -> Failure {
        // A status of 256 must not turn into success.
        let status = if status != 0 && status as u8 == 0 {
            1
        } else {
            status as u8
        };
        Failure {
            cause: Cause::Abort,
            status,
            subject,
            text: format!("ended the job: {reason}"),
        }
    }

    /// `None` if the rank ended well, or because we ended it.
    pub fn of_exit(subject: String, exit: Exit) -> Option<Failure> {
        let (cause, status, text) = match (exit.ending, exit.stage) {
            _ if exit.was_provoked => return None,
            (Ending::Signal(signal), _) => (
                Cause::Outside,
                128 + signal as u8,
                format!("was killed by {}", signal_name(signal)),
            ),
            (Ending::Status(0), Stage::Joined) => {
                (Cause::Exit, 1, "exited without calling MPI_Finalize".into())
            }
            (Ending::Status(0), _) => return None,
            (Ending::Status(status), _) => {
                (Cause::Exit, status, format!("exited with status {status}"))
            }
        };
        Some(Failure {
            cause,
            status,
            subject,
            text,
        })
    }
}

#[derive(Default)]
pub struct Verdict {
    failures: Vec<Failure>,
}

impl Verdict {
    pub fn record(&mut self, failure: Failure) {
        let is_clean_up = match self.failures.first() {
            Some(first) => first.cause == Cause::Launcher || failure.cause == Cause::Launcher,
            None => false,
        };
        if !is_clean_up {
            let place = self
                .failures
                .partition_point(|earlier| earlier.cause <= failure.cause);
            self.failures.insert(place, failure);
        }
    }

    pub fn status(&self) -> u8 {
        self.failures.first().map_or(0, |failure| failure.status)
    }

    /// The cause, then a few failures that say something else.
    pub fn explanation(&self) -> String {
        let mut text = String::new();
        let mut shown: Vec<&str> = vec![""];
        for failure in &self.failures {
            if shown.len() <= SHOWN && !shown.contains(&failure.text.as_str()) {
                let also = if shown.len() > 1 { "also, " } else { "" };
                let _ = writeln!(text, "rmpirun: {also}{}{}", failure.subject, failure.text);
                shown.push(&failure.text);
            }
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exit(ending: Ending, was_provoked: bool) -> Option<Failure> {
        Failure::of_exit(
            String::new(),
            Exit {
                ending,
                stage: Stage::Joined,
                was_provoked,
            },
        )
    }

    fn status(failures: impl IntoIterator<Item = Option<Failure>>) -> u8 {
        let mut verdict = Verdict::default();
        failures
            .into_iter()
            .flatten()
            .for_each(|failure| verdict.record(failure));
        verdict.status()
    }

    #[test]
    fn a_death_outranks_the_complaint_that_overtook_it() {
        let complaint = Some(Failure::of_abort(String::new(), 1, "lost rank 1"));
        assert_eq!(status([complaint, exit(Ending::Signal(9), false)]), 137);
    }

    #[test]
    fn clean_up_never_gives_the_status() {
        let timeout = || Some(Failure::of_launcher(110, String::new()));
        assert_eq!(
            status([
                exit(Ending::Status(3), false),
                exit(Ending::Signal(15), true),
                timeout()
            ]),
            3
        );
        assert_eq!(status([timeout(), exit(Ending::Signal(11), false)]), 110);
    }
}
