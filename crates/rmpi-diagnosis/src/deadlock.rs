//! Decides whether a job is deadlocked. It does no I/O.
//!
//! Once every rank has said that it is idle, all are asked for a portrait, round after round. The
//! job is deadlocked if in two successive rounds every rank is finalized or has all its threads in
//! the same waits, each of which has looked again in between, and if the counts of frames are
//! unchanged and balance. Then nothing was on its way at the moment between the two rounds.

use std::collections::{BTreeMap, HashSet};

use rmpi_job::diagnosis::Portrait;

/// By rank.
pub type Portraits = BTreeMap<u32, Portrait>;

#[derive(Default)]
pub struct Detector {
    idle: HashSet<u32>,
    /// The round that is open, and its answers so far.
    open: Option<(u64, Portraits)>,
    /// An earlier round in which all were stuck, with no change seen since.
    suspicion: Option<Portraits>,
}

impl Detector {
    pub fn note_idle(&mut self, rank: u32) {
        self.idle.insert(rank);
    }

    /// Opens `round`, if there is reason to.
    pub fn open(&mut self, round: u64, ranks: usize) -> bool {
        let is_due = self.open.is_none() && ranks > 0 && self.idle.len() == ranks;
        if is_due {
            self.open = Some((round, Portraits::new()));
        }
        is_due
    }

    /// Gives up a round that the ranks of a new job were not asked in.
    pub fn close(&mut self) {
        (self.open, self.suspicion) = (None, None);
    }

    /// Takes a portrait, whoever asked for it. Returns the open round once it is whole.
    pub fn hear(&mut self, rank: u32, portrait: &Portrait, ranks: usize) -> Option<Portraits> {
        if !portrait.is_stuck() {
            self.idle.remove(&rank);
        }
        let (_, answers) = self.open.as_mut().filter(|open| open.0 == portrait.round)?;
        answers.insert(rank, portrait.clone());
        let whole = self.open.take_if(|(_, answers)| answers.len() == ranks);
        whole.map(|(_, answers)| answers)
    }

    /// Takes each whole round.
    pub fn proves_deadlock(&mut self, now: &Portraits) -> bool {
        let before = self.suspicion.take();
        if !is_standstill(now) {
            return false;
        }
        match before.filter(|before| pairs(before, now).all(|(a, b)| is_unchanged(a, b))) {
            Some(before) if pairs(&before, now).all(|(a, b)| has_looked_again(a, b)) => {
                return true;
            }
            before => self.suspicion = before.or_else(|| Some(now.clone())),
        }
        false
    }
}

pub fn pairs<'a>(
    a: &'a Portraits,
    b: &'a Portraits,
) -> impl Iterator<Item = (&'a Portrait, &'a Portrait)> {
    a.values().zip(b.values())
}

/// Whether no message seems to be on its way.
pub fn is_quiet(round: &Portraits) -> bool {
    let total = |count: fn(&Portrait) -> u64| round.values().map(count).sum::<u64>();
    round.values().all(|rank| !rank.is_transferring)
        && total(|rank| rank.frames_sent) == total(|rank| rank.frames_received)
}

fn is_standstill(round: &Portraits) -> bool {
    is_quiet(round)
        && round.values().all(Portrait::is_stuck)
        && round.values().any(|rank| !rank.has_finalized)
}

pub fn is_unchanged(before: &Portrait, now: &Portrait) -> bool {
    let state = |rank: &Portrait| {
        let waits: Vec<_> = rank.waits.iter().map(|wait| wait.id).collect();
        (
            rank.has_finalized,
            rank.frames_sent,
            rank.frames_received,
            waits,
        )
    };
    state(before) == state(now)
}

/// A thread that is starved, or busy inside a callback, has not seen what it may be waiting for.
fn has_looked_again(before: &Portrait, now: &Portrait) -> bool {
    let mut waits = before.waits.iter().zip(&now.waits);
    waits.all(|(before, now)| now.naps > before.naps)
}
