//! Decides whether a job looks stuck, where a thread outside MPI rules out a proof. It does no I/O.
//!
//! It does if, for [`PATIENCE`] ticks, its ranks have stayed in the same waits with no message on its
//! way, and their other threads have done next to nothing.

use std::collections::BTreeMap;

use rmpi_job::diagnosis::Activity;

use crate::deadlock::{Portraits, is_quiet, is_unchanged, pairs};

pub const PATIENCE: u64 = 15;
/// A hundredth of the patience. Idle pools wake now and then, and the kernel counts in steps of 10 ms.
const IDLE_MILLISECONDS: u64 = 150;

/// By rank.
type Activities = BTreeMap<u32, Activity>;

#[derive(Default)]
pub struct Stall {
    /// What came with the latest portraits.
    activities: Activities,
    before: Activities,
    /// The tick and the round since which nothing has been seen to happen.
    start: Option<(u64, Portraits, Activities)>,
}

impl Stall {
    pub fn note(&mut self, rank: u32, activity: Activity) {
        self.activities.insert(rank, activity);
    }

    /// Takes each whole round, and says whether the job looks stuck.
    pub fn hear(&mut self, round: &Portraits, tick: u64) -> bool {
        let now = std::mem::take(&mut self.activities);
        let before = std::mem::replace(&mut self.before, now.clone());
        let unfinished = || round.iter().filter(|(_, it)| !it.has_finalized);
        let is_still = is_quiet(round)
            && unfinished().next().is_some()
            && unfinished().all(|(rank, it)| !it.waits.is_empty() && now.contains_key(rank));
        // A thread that is starved, or waits for a disk, works and yet uses no time.
        let works = |rank: &u32, first: &Activities| {
            let used = |it: &Activity| {
                now[rank]
                    .cpu_milliseconds
                    .saturating_sub(it.cpu_milliseconds)
            };
            first
                .get(rank)
                .is_none_or(|it| used(it) > IDLE_MILLISECONDS)
                || now[rank].is_running && before.get(rank).is_some_and(|it| it.is_running)
        };
        match &self.start {
            Some((since, portraits, first))
                if is_still
                    && portraits.len() == round.len()
                    && pairs(portraits, round).all(|(a, b)| is_unchanged(a, b))
                    && !unfinished().any(|(rank, _)| works(rank, first)) =>
            {
                tick - since >= PATIENCE
            }
            _ => {
                self.start = is_still.then(|| (tick, round.clone(), now));
                false
            }
        }
    }
}
