//! Asks the ranks for portraits: to find a hang, and when the user wants a picture. It does no I/O.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rmpi_job::RankMessage;
use rmpi_job::diagnosis::{Portrait, Testimony};

use crate::deadlock::{Detector, Portraits};
use crate::stall::{PATIENCE, Stall};

/// How often [`Watch::handle_tick`] is to be called.
pub const TICK: Duration = Duration::from_secs(1);
/// How long a picture waits for ranks that do not answer.
const PICTURE_TICKS: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hang {
    /// No rank can ever go on.
    Deadlock,
    /// None has for a long while, but some thread outside MPI still could.
    Stall,
}

impl Hang {
    pub fn heading(self) -> String {
        match self {
            Hang::Deadlock => "deadlock: no rank can go on, and no message is on its way".into(),
            Hang::Stall => format!(
                "the job looks stuck: for {PATIENCE} s no message has moved and no thread has computed. \
                 It is left running, since a thread outside MPI could still act"
            ),
        }
    }
}

/// What the owner of a [`Watch`] is to do.
#[derive(Debug)]
pub enum Step {
    /// Send every rank [`rmpi_job::LauncherMessage::Portray`].
    Ask { round: u64 },
    /// With no hang, it is the picture that was wanted.
    Show(Option<Hang>, Portraits),
}

struct Sitting {
    round: u64,
    answers: Portraits,
    ticks: u8,
}

#[derive(Default)]
pub struct Watch {
    ticks: u64,
    last_round: u64,
    detector: Detector,
    stall: Stall,
    /// The last that was reported. Each is reported once.
    found: Option<Hang>,
    sitting: Option<Sitting>,
    /// The frames sent and received by each rank that answers no more.
    left: BTreeMap<u32, [u64; 2]>,
    /// How many ranks there were when the last round was asked for.
    asked: usize,
    steps: VecDeque<Step>,
}

impl Watch {
    /// Call it until it gives `None`, after each of the other methods.
    pub fn poll(&mut self) -> Option<Step> {
        self.steps.pop_front()
    }

    pub fn handle_message(&mut self, rank: u32, message: &RankMessage) {
        match message {
            RankMessage::Testimony(Testimony::Idle) => self.detector.note_idle(rank),
            RankMessage::Testimony(Testimony::Activity(activity)) => {
                self.stall.note(rank, *activity)
            }
            RankMessage::Testimony(Testimony::Portrait(portrait)) => self.hear(rank, portrait),
            &RankMessage::Testimony(Testimony::Left {
                frames_sent,
                frames_received,
            }) => {
                self.left.insert(rank, [frames_sent, frames_received]);
                self.detector.note_idle(rank);
                self.answer_for(rank, [frames_sent, frames_received]);
            }
            // It starts MPI again.
            RankMessage::Hello { .. } | RankMessage::MayExit(false) => _ = self.left.remove(&rank),
            _ => {}
        }
    }

    pub fn handle_tick(&mut self, ranks: usize) {
        self.ticks += 1;
        if self.asked != ranks {
            self.detector.close();
        }
        if self.left.len() < ranks
            && self.found != Some(Hang::Deadlock)
            && self.detector.open(self.last_round + 1, ranks)
        {
            self.ask(ranks);
        }
        if let Some(sitting) = &mut self.sitting {
            sitting.ticks += 1;
            if sitting.ticks >= PICTURE_TICKS {
                self.end_sitting();
            }
        }
    }

    pub fn want_picture(&mut self, ranks: usize) {
        if self.sitting.is_none() && ranks > 0 {
            let (round, answers) = (self.last_round + 1, Portraits::new());
            self.sitting = Some(Sitting {
                round,
                answers,
                ticks: 0,
            });
            self.ask(ranks);
        }
    }

    pub fn handle_finish(&mut self) {
        // A program that never used MPI has nothing to show.
        self.sitting.take_if(|sitting| sitting.answers.is_empty());
        self.end_sitting();
    }

    fn ask(&mut self, ranks: usize) {
        (self.last_round, self.asked) = (self.last_round + 1, ranks);
        self.steps.push_back(Step::Ask {
            round: self.last_round,
        });
        for (rank, counts) in self.left.clone() {
            self.answer_for(rank, counts);
        }
    }

    fn answer_for(&mut self, rank: u32, [frames_sent, frames_received]: [u64; 2]) {
        let (round, has_finalized) = (self.last_round, true);
        let portrait = Portrait {
            round,
            has_finalized,
            frames_sent,
            frames_received,
            ..Portrait::default()
        };
        self.hear(rank, &portrait);
    }

    fn hear(&mut self, rank: u32, portrait: &Portrait) {
        if let Some(round) = self.detector.hear(rank, portrait, self.asked) {
            self.judge(round);
        }
        if let Some(sitting) = self
            .sitting
            .as_mut()
            .filter(|it| it.round == portrait.round)
        {
            sitting.answers.insert(rank, portrait.clone());
            if sitting.answers.len() == self.asked {
                self.end_sitting();
            }
        }
    }

    fn judge(&mut self, mut round: Portraits) {
        if self.detector.proves_deadlock(&round) {
            self.found = Some(Hang::Deadlock);
        } else if self.found.is_none() && self.stall.hear(&round, self.ticks) {
            self.found = Some(Hang::Stall);
            // The heading speaks of them.
            round.values_mut().for_each(|rank| rank.free_threads = 0);
        } else {
            return;
        }
        self.steps.push_back(Step::Show(self.found, round));
    }

    fn end_sitting(&mut self) {
        let answers = self.sitting.take().map(|it| it.answers);
        self.steps.extend(answers.map(|it| Step::Show(None, it)));
    }
}

#[cfg(test)]
mod tests;
