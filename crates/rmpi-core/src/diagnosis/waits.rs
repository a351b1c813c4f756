//! Which threads have long been asleep in a blocking call, and the portrait that the launcher asks for.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use rmpi_job::diagnosis::{Exchange, OUTSIDER, Portrait, Testimony, Wait};
use rmpi_job::locked;
use rmpi_transport::{Directory, Peer};

use super::activity::Threads;
use super::{Recorder, call_site, testify};
use crate::types::Pending;

pub const NOTED_AFTER: Duration = Duration::from_millis(50);
const IDLE_AFTER: Duration = Duration::from_millis(500);

#[derive(Default)]
struct State {
    /// Each with the id of its thread.
    waits: BTreeMap<u64, (Wait, i32)>,
    last_id: u64,
    has_said_idle: bool,
    has_finalized: bool,
    is_funneled: bool,
}

#[derive(Default)]
pub struct LongWaits {
    directory: Option<&'static Directory>,
    state: Mutex<State>,
    /// The waits for something that no rank of this launcher does.
    pub outside: Pending,
}

/// Keeps a wait on the list, for as long as nothing happens.
pub struct LongWait {
    list: &'static LongWaits,
    id: u64,
}

impl Drop for LongWait {
    #[cold]
    fn drop(&mut self) {
        locked(&self.list.state).waits.remove(&self.id);
    }
}

impl LongWaits {
    pub fn of(directory: &'static Directory) -> Self {
        let directory = Some(directory);
        Self {
            directory,
            ..Self::default()
        }
    }

    pub fn declare_funneled(&self, is_funneled: bool) {
        locked(&self.state).is_funneled = is_funneled;
    }

    /// A thread that has slept for `asleep` in vain is about to sleep again.
    pub fn note_sleep(
        &'static self,
        noted: &mut Option<LongWait>,
        asleep: Duration,
        awaited: impl FnOnce() -> Option<Exchange>,
    ) {
        if asleep < NOTED_AFTER {
            return;
        }
        let id = noted.get_or_insert_with(|| self.add(awaited())).id;
        let mut state = locked(&self.state);
        state.waits.entry(id).and_modify(|(wait, _)| wait.naps += 1);
        if asleep >= IDLE_AFTER {
            self.say_idle(&mut state);
        }
    }

    fn add(&'static self, awaited: Option<Exchange>) -> LongWait {
        let (call, naps) = (call_site(), 0);
        let mut state = locked(&self.state);
        state.last_id += 1;
        let id = state.last_id;
        let wait = Wait {
            id,
            naps,
            call,
            awaited,
        };
        let thread = rustix::thread::gettid().as_raw_nonzero().get();
        state.waits.insert(id, (wait, thread));
        LongWait { list: self, id }
    }

    /// The program has called finalize, and other ranks may not have.
    pub fn note_finalizing(&self) {
        let mut state = locked(&self.state);
        state.has_finalized = true;
        self.say_idle(&mut state);
    }

    /// It takes the state so that the launcher hears of changes in the order they were made.
    fn say_idle(&self, state: &mut State) {
        if !std::mem::replace(&mut state.has_said_idle, true)
            && let Some(Directory { job, .. }) = self.directory
        {
            testify(job, Testimony::Idle);
        }
    }

    pub fn send_portrait(&self, round: u64, of_engine: impl FnOnce() -> Portrait) {
        let Some(Directory { job, guests, .. }) = self.directory else {
            return;
        };
        // The job may be about to be ended.
        Recorder::get().inspect(|it| it.flush());
        let mut portrait = of_engine();
        let mut state = locked(&self.state);
        portrait.round = round;
        portrait.has_finalized = state.has_finalized;
        let waiting: Vec<i32>;
        (portrait.waits, waiting) = state.waits.values().cloned().unzip();
        let survey = Threads::survey(&waiting).ok();
        let active = |it: &Threads| it.files + if state.is_funneled { 1 } else { it.programs };
        // If the threads cannot be counted, there may be any number.
        let threads = survey.as_ref().map_or(usize::MAX, active);
        // Frames to and from another launcher's ranks are in no balance that ours could check.
        let looks_outside = guests.had_outsiders() || !self.outside.are_done();
        let free_threads = threads
            .saturating_sub(state.waits.len())
            .max(looks_outside.into());
        let awaited = portrait.waits.iter_mut().flat_map(|it| &mut it.awaited);
        for exchange in awaited
            .chain(&mut portrait.pending)
            .chain(&mut portrait.unreceived)
        {
            exchange.peer = (exchange.peer).map(|row| guests.number(Peer(row)).unwrap_or(OUTSIDER));
        }
        portrait.free_threads = free_threads.try_into().unwrap_or(u32::MAX);
        state.has_said_idle &= portrait.is_stuck();
        if let Some(survey) = survey.filter(|_| !looks_outside) {
            testify(job, Testimony::Activity(survey.activity));
        }
        testify(job, Testimony::Portrait(Box::new(portrait)));
    }
}
