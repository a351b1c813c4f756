//! Waiting: the calling thread drives the engine, spins briefly, and then sleeps.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::{Duration, Instant};

use rmpi_job::diagnosis::Role;
use rmpi_job::locked;
use rmpi_transport::Peer;
use rustix::event::{PollFd, PollFlags, Timespec};

use super::follower::Follower;
use super::tasks::{self, Which};
use super::{Locked, Runtime};
use crate::diagnosis::{self, LongWait};
use crate::engine::{Key, OperationId, Started, Wakeup};
use crate::{Result, Status};

/// How many idle turns a wait takes without letting go of the lock.
const HELD_TURNS: u32 = 32;
/// How many idle turns pass between looks at the clock.
const TURNS_PER_LOOK: u32 = 256;
/// A wait makes no system call of its own before this, and then one or two each time it passes again.
const UNDISTURBED: Duration = Duration::from_micros(40);
/// A shared-memory sender may miss that we have just gone to sleep, so the first sleep is short.
const FIRST_SLEEP: Duration = Duration::from_micros(500);
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// Bounds for the naps of a thread that watches memory, for which nothing wakes it.
const NAPS: (Duration, Duration) = (Duration::from_micros(20), Duration::from_millis(4));
/// A program that polls gives way after so many idle polls in a row.
const POLLS_PER_YIELD: u32 = 1024;

/// Of the threads that wait and give way to each other, any past this many go to sleep at once.
const MOST_SPINNERS: usize = 8;

/// What sleeping threads wait on.
#[derive(Default)]
pub struct Sleepers {
    wake_fds: Mutex<Arc<[OwnedFd]>>,
    /// Held by the one thread of the program that sleeps on the descriptors. Others are followers.
    wakeup: Mutex<Option<Arc<Wakeup>>>,
    /// Each thread that spins holds a clone.
    spinners: Arc<()>,
}

impl Sleepers {
    pub fn new(wake_fds: Vec<OwnedFd>) -> std::io::Result<Self> {
        Ok(Self {
            wake_fds: Mutex::new(wake_fds.into()),
            wakeup: Mutex::new(Some(Wakeup::new()?)),
            spinners: Arc::default(),
        })
    }

    /// A thread that sleeps already must be woken to see them.
    pub fn watch(&self, wake_fds: Vec<OwnedFd>) {
        *locked(&self.wake_fds) = wake_fds.into();
    }

    pub fn wake_fds(&self) -> Arc<[OwnedFd]> {
        locked(&self.wake_fds).clone()
    }
}

/// Returns when a descriptor is readable, a signal arrives or the time is up, with which are readable.
pub fn await_readable<'a>(
    fds: impl Iterator<Item = BorrowedFd<'a>>,
    limit: Option<Duration>,
) -> Vec<bool> {
    let mut polled = Vec::from_iter(fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
    let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
    // Every caller looks again for itself, so an interruption is just an early return.
    let _ = rustix::event::poll(&mut polled, limit.as_ref());
    polled.iter().map(|fd| !fd.revents().is_empty()).collect()
}

/// How long to sleep after `waited` with nothing happening.
pub fn sleep_length(waited: Duration, watching_memory: bool) -> Duration {
    if watching_memory {
        (waited / 8).clamp(NAPS.0, NAPS.1)
    } else {
        waited.clamp(FIRST_SLEEP, LONGEST_SLEEP)
    }
}

/// What a wait is for.
#[derive(Clone, Copy, Default)]
pub enum Subject {
    #[default]
    Unknown,
    Operation(OperationId),
    /// A message to probe, from this peer or from any.
    Message(Key, Option<Peer>),
}

/// One stretch of waiting in which nothing happened.
#[derive(Default)]
struct Idleness {
    turns: u32,
    since: Option<Instant>,
    next_service: Duration,
    asleep_since: Option<Instant>,
    noted: Option<LongWait>,
    spinner: Option<Arc<()>>,
    follower: Option<Box<Follower>>,
    subject: Subject,
}

impl Idleness {
    #[inline]
    fn about(subject: Subject) -> Self {
        Self {
            subject,
            ..Self::default()
        }
    }
}

impl Runtime {
    /// One turn of the engine and of the tasks that are ready. It never blocks.
    #[inline]
    pub fn progress(&'static self) -> bool {
        let active = self.polite_turn(&mut self.engine());
        let active = active | self.run_tasks(Which::All);
        let idle_polls = self.service.note_poll(active);
        if !active {
            if let Some(pause) = &self.pause {
                pause();
            } else if self.cpu.is_sharing() || idle_polls.is_multiple_of(POLLS_PER_YIELD) {
                self.cpu.give_way(Instant::now());
            }
        }
        active
    }

    #[inline(always)]
    fn polite_turn(&self, engine: &mut Locked<'_>) -> bool {
        match self.cpu.is_sharing() {
            true => engine.last_turn(),
            false => engine.turn(),
        }
    }

    /// Whether a wait may begin by spinning on one peer alone.
    #[inline(always)]
    pub(crate) fn may_spin(&self) -> bool {
        !self.cpu.is_sharing()
    }

    #[inline(never)]
    pub(crate) fn turn(&self) -> bool {
        self.engine().turn()
    }

    /// Whether frames may be held for company, which any wait must send on their way.
    #[inline(always)]
    pub fn holds_output(&self) -> bool {
        self.may_hold_output.load(Relaxed)
    }

    #[inline(always)]
    pub fn release_held_output(&self) {
        if self.holds_output() {
            self.turn();
        }
    }

    /// Blocks until `done`, driving the engine. `done` may make any call that does not block. It is
    /// asked again whenever the engine has done something; for anything else, see [`Runtime::until`].
    #[inline]
    pub fn wait_until(&'static self, mut done: impl FnMut() -> bool) {
        self.wait_for_some(|| done().then_some(()));
    }

    #[inline]
    pub(crate) fn wait_for_some<T>(&'static self, mut look: impl FnMut() -> Option<T>) -> T {
        self.wait_about(Subject::Unknown, |waker| {
            waker.inspect(|waker| self.wake_at_any_event(waker));
            look()
        })
    }

    #[cold]
    pub(super) fn wake_at_any_event(&self, waker: &Waker) {
        self.engine().protocol.signals.add_sleeper(waker);
    }

    /// [`Runtime::wait_for_some`], with what a hang report is to say of it. When `look` is given a
    /// waker, it is asked again only once that has been woken.
    #[inline]
    pub(crate) fn wait_about<T>(
        &'static self,
        subject: Subject,
        mut look: impl FnMut(Option<&Waker>) -> Option<T>,
    ) -> T {
        let mut idleness = Idleness::about(subject);
        let mut epoch = None;
        loop {
            if let Some(found) = look(idleness.follower.as_ref().map(|it| &it.waker)) {
                self.release_held_output();
                return found;
            }
            if idleness.follower.is_some() {
                self.follow(&mut idleness);
                continue;
            }
            let is_watching = tasks::is_watching_memory();
            let mut engine = self.engine();
            // What changed since the last turn, `look` may have come too early for.
            let unchanged = epoch == Some(engine.protocol.signals.epoch());
            let may_hold = unchanged && !is_watching;
            let idle_turns = self.spin(&mut engine, if may_hold { HELD_TURNS } else { 1 });
            let now = engine.protocol.signals.epoch();
            drop(engine);
            self.rest(&mut idleness, idle_turns.filter(|_| unchanged), now);
            epoch = Some(now);
        }
    }

    /// `look`, and if it finds nothing, one turn, and `look` again if that did something.
    #[inline]
    pub(crate) fn try_for_some<T>(&'static self, mut look: impl FnMut() -> Option<T>) -> Option<T> {
        let found = look();
        if found.is_some() {
            self.release_held_output();
            return found;
        }
        self.progress().then(look)?
    }

    pub(crate) fn finish(&'static self, started: Started) -> Result<Status> {
        match started {
            Started::Ended(outcome) => outcome,
            Started::Running(id) => self.wait_for(id),
        }
    }

    /// Blocks until the operation has ended, and frees it.
    #[inline(never)]
    pub(crate) fn wait_for(&'static self, id: OperationId) -> Result<Status> {
        let mut engine = self.engine();
        if let Some(status) = engine.wait_short(id, || self.may_spin()) {
            return Ok(status);
        }
        let mut idleness = Idleness::about(Subject::Operation(id));
        loop {
            let most_turns = match engine.protocol.operations.is_done(id) {
                true => engine.is_turn_due().into(),
                false => HELD_TURNS,
            };
            let idle_turns = self.spin(&mut engine, most_turns);
            if let Some(outcome) = engine.protocol.take(id) {
                return outcome;
            }
            let epoch = engine.protocol.signals.epoch();
            drop(engine);
            self.rest(&mut idleness, idle_turns, epoch);
            while let Some(follower) = &idleness.follower {
                match self.wake_at_end(id, &follower.waker) {
                    true => self.follow(&mut idleness),
                    false => idleness.follower = None,
                }
            }
            engine = self.engine();
        }
    }

    /// Has `waker` woken when the operation ends. False if it has.
    #[cold]
    pub(super) fn wake_at_end(&self, id: OperationId, waker: &Waker) -> bool {
        let mut engine = self.engine();
        let is_running = !engine.protocol.operations.is_done(id);
        if let Some(unused) = engine.protocol.set_waker(id, waker.clone(), false) {
            engine.protocol.signals.drop_later(unused);
        }
        is_running
    }

    /// Takes turns until one does something. If none of them did, returns how many there were.
    #[inline]
    fn spin(&self, engine: &mut Locked<'_>, most: u32) -> Option<u32> {
        let hurried = self.cpu.is_sharing() || self.tasks.any() || self.pause.is_some();
        let turns = if hurried { most.min(1) } else { most };
        self.service.note_turn();
        for _ in 0..turns {
            if self.polite_turn(engine) {
                return None;
            }
            // Looking again at once would take lines back from a writer that is about to fill them.
            std::hint::spin_loop();
        }
        Some(turns)
    }

    /// What follows some turns, outside the lock: tasks run, and if nothing at all has happened the
    /// thread goes one step further towards sleep.
    #[inline]
    fn rest(&'static self, idleness: &mut Idleness, idle_turns: Option<u32>, epoch: u64) {
        let ran_tasks = self.run_tasks(Which::All);
        match idle_turns.filter(|_| !ran_tasks) {
            None => *idleness = Idleness::about(idleness.subject),
            Some(turns) => {
                idleness.turns += turns;
                let polite =
                    self.cpu.is_sharing() || self.engine.is_contended() || self.pause.is_some();
                if polite || idleness.turns >= TURNS_PER_LOOK || idleness.asleep_since.is_some() {
                    self.idle(idleness, epoch);
                }
            }
        }
    }

    #[inline(never)]
    fn idle(&'static self, idleness: &mut Idleness, epoch: u64) {
        idleness.turns = 0;
        if let Some(pause) = &self.pause {
            return pause();
        }
        let now = Instant::now();
        let waited = now - *idleness.since.get_or_insert(now);
        let polite = self.cpu.is_sharing() || self.engine.is_contended();
        let service_due = waited >= idleness.next_service + UNDISTURBED;
        if polite && idleness.spinner.is_none() && idleness.asleep_since.is_none() {
            let spinners = &self.sleepers.spinners;
            idleness.spinner =
                (Arc::strong_count(spinners) <= MOST_SPINNERS).then(|| spinners.clone());
        }
        let active = if idleness.asleep_since.is_some()
            || polite && idleness.spinner.is_none()
            || waited >= Duration::from_micros(self.settings.spin_microseconds)
            || (polite || service_due) && self.cpu.take_early_sleep()
        {
            let asleep = self.note_sleep(idleness, now);
            match self.sleepers.wakeup.try_lock().as_deref() {
                Ok(Some(wakeup)) => self.sleep(wakeup, asleep, epoch),
                _ => return idleness.follower = Some(Follower::new(self)),
            }
        } else {
            if polite || service_due {
                self.cpu.give_way(now);
            }
            service_due && {
                idleness.next_service = waited;
                self.engine().service()
            }
        };
        if active {
            *idleness = Idleness::about(idleness.subject);
        }
    }

    /// Returns for how long the thread has slept in vain.
    fn note_sleep(&'static self, idleness: &mut Idleness, now: Instant) -> Duration {
        let asleep = now - *idleness.asleep_since.get_or_insert(now);
        let awaited = || match idleness.subject {
            Subject::Unknown => None,
            Subject::Operation(id) => diagnosis::unmatched(&self.engine().protocol.operations[id]),
            Subject::Message(key, from) => diagnosis::exchange(Role::Receive, from, key, 0),
        };
        (self.long_waits).note_sleep(&mut idleness.noted, asleep, awaited);
        idleness.spinner = None;
        asleep
    }

    /// One sleep of a follower. Once woken, the thread drives the engine again.
    #[inline(never)]
    fn follow(&'static self, idleness: &mut Idleness) {
        let asleep = self.note_sleep(idleness, Instant::now());
        let limit = match tasks::take_watching_memory() {
            true => sleep_length(asleep, true),
            // It wakes by itself only to keep hang reports up to date.
            false => asleep.clamp(diagnosis::NOTED_AFTER, LONGEST_SLEEP),
        };
        if (idleness.follower.as_ref()).is_some_and(|it| it.sleep(limit)) {
            *idleness = Idleness::about(idleness.subject);
        } else if self.service.is_this_thread() {
            // A waker or a destructor that it ran has made a blocking call.
            self.engine().service();
            self.run_tasks(Which::All);
        }
    }

    /// Sleeps, unless something has happened since `epoch`. Says whether anything has by the end.
    fn sleep(&self, wakeup: &Arc<Wakeup>, asleep: Duration, epoch: u64) -> bool {
        let watching_memory = tasks::take_watching_memory() || self.tasks.watch_memory();
        let (waker, mut engine) = (Waker::from(wakeup.clone()), self.engine());
        if engine.protocol.signals.epoch() == epoch && engine.links.arm() {
            engine.protocol.signals.add_sleeper(&waker);
            drop(engine);
            let traffic = self.sleepers.wake_fds();
            let fds = std::iter::once(&wakeup.0).chain(&*traffic).map(AsFd::as_fd);
            if await_readable(fds, Some(sleep_length(asleep, watching_memory)))[0] {
                wakeup.clear();
            }
            engine = self.engine();
            engine.protocol.signals.remove_sleeper(&waker);
        }
        engine.service();
        engine.protocol.signals.epoch() != epoch
    }
}
