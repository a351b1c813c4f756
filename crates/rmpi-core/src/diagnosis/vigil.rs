//! Which threads have long been asleep in a blocking call, and the portrait that the launcher asks for.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use rmpi_job::diagnosis::{Exchange, Role, Testimony, Wait};
use rmpi_job::locked;
use rmpi_transport::Peer;

use super::{call_site, exchange, testify};
use crate::Runtime;
use crate::engine::{Key, OperationId};

const NOTED_AFTER: Duration = Duration::from_millis(50);
const IDLE_AFTER: Duration = Duration::from_millis(500);
/// Threads of ours that act only when something else has.
const PASSIVE_THREADS: [&str; 2] = ["rmpi-service", "rmpi-unmap"];
/// Ours too, but it may be about to end a request.
const FILE_THREAD: &str = "rmpi-file";

/// What a wait is for.
#[derive(Clone, Copy, Default)]
pub enum Subject {
    #[default]
    Unknown,
    Operation(OperationId),
    /// A message to probe, from this peer or from any.
    Message(Key, Option<Peer>),
}

#[derive(Default)]
struct Roll {
    waits: BTreeMap<u64, Wait>,
    last_id: u64,
    has_said_idle: bool,
    has_finalized: bool,
    is_funneled: bool,
}

#[derive(Default)]
pub struct Vigils(Mutex<Roll>);

impl Vigils {
    fn roll(&self) -> MutexGuard<'_, Roll> {
        locked(&self.0)
    }
}

/// Keeps a wait on the roll, for as long as nothing happens.
pub struct Vigil {
    vigils: &'static Vigils,
    id: u64,
}

impl Drop for Vigil {
    #[cold]
    fn drop(&mut self) {
        self.vigils.roll().waits.remove(&self.id);
    }
}

impl Runtime {
    /// The program has promised that only the thread that started the runtime will call it, so its
    /// other threads no longer count as a way out of a deadlock.
    pub fn declare_funneled(&self) {
        self.diagnosis.vigils.roll().is_funneled = true;
    }

    /// A thread that has slept for `asleep` in vain is about to sleep again.
    pub(crate) fn note_nap(
        &'static self,
        vigil: &mut Option<Vigil>,
        subject: Subject,
        asleep: Duration,
    ) {
        if asleep < NOTED_AFTER {
            return;
        }
        let id = vigil.get_or_insert_with(|| self.begin_vigil(subject)).id;
        let mut roll = self.diagnosis.vigils.roll();
        roll.waits.entry(id).and_modify(|wait| wait.naps += 1);
        if asleep >= IDLE_AFTER {
            self.say_idle(&mut roll);
        }
    }

    fn begin_vigil(&'static self, subject: Subject) -> Vigil {
        let (call, awaited) = (call_site(), self.describe(subject));
        let vigils = &self.diagnosis.vigils;
        let mut roll = vigils.roll();
        roll.last_id += 1;
        let id = roll.last_id;
        roll.waits.insert(
            id,
            Wait {
                id,
                naps: 0,
                call,
                awaited,
            },
        );
        Vigil { vigils, id }
    }

    fn describe(&self, subject: Subject) -> Option<Exchange> {
        match subject {
            Subject::Unknown => None,
            Subject::Operation(id) => self.engine().protocol.operations[id].unmatched(),
            Subject::Message(pattern, from) => exchange(Role::Receive, from, pattern, 0),
        }
    }

    pub(super) fn end_vigils(&self) {
        let mut roll = self.diagnosis.vigils.roll();
        roll.has_finalized = true;
        self.say_idle(&mut roll);
    }

    /// It takes the roll so that the launcher hears of changes in the order they were made.
    fn say_idle(&self, roll: &mut Roll) {
        if !std::mem::replace(&mut roll.has_said_idle, true)
            && let Some(job) = self.job()
        {
            testify(job, Testimony::Idle);
        }
    }

    pub(crate) fn send_portrait(&self, round: u64) {
        let Some(job) = self.job() else { return };
        // The job may be about to be ended.
        if let Some(recorder) = &self.diagnosis.recorder {
            recorder.flush();
        }
        let mut portrait = self.engine().portrait();
        let mut roll = self.diagnosis.vigils.roll();
        portrait.round = round;
        portrait.has_finalized = roll.has_finalized;
        portrait.waits = roll.waits.values().cloned().collect();
        // If the threads cannot be counted, there may be any number.
        let threads = active_threads(roll.is_funneled).unwrap_or(usize::MAX);
        let free_threads = threads.saturating_sub(roll.waits.len());
        portrait.free_threads = free_threads.try_into().unwrap_or(u32::MAX);
        roll.has_said_idle &= portrait.is_stuck();
        testify(job, Testimony::Portrait(Box::new(portrait)));
    }
}

/// How many threads could make this rank send or end something.
fn active_threads(is_funneled: bool) -> std::io::Result<usize> {
    let (mut programs, mut files) = (0, 0);
    for task in std::fs::read_dir("/proc/self/task")? {
        match std::fs::read_to_string(task?.path().join("comm"))?.trim_end() {
            name if PASSIVE_THREADS.contains(&name) => {}
            FILE_THREAD => files += 1,
            _ => programs += 1,
        }
    }
    Ok(files + if is_funneled { 1 } else { programs })
}
