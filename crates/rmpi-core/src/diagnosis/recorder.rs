//! Times calls and counts messages for `--profile`, and keeps the timeline for `--trace`.

use std::cell::Cell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::{ManuallyDrop, take};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::Instant;

use rmpi_job::diagnosis::{CallTotal, Event, EventKind, Profile, Testimony, TrafficTotal};
use rmpi_job::{Job, RankMessage, crash, locked};
use rmpi_transport::{Directory, Guests, Peer};
use rustc_hash::FxHashMap;
use rustix::time::{ClockId, clock_gettime};

use super::testify;
use crate::engine::{Key, OperationId};
use crate::{Context, Status};

const EVENTS_PER_BATCH: usize = 16 << 10;

static RECORDER: OnceLock<Recorder> = OnceLock::new();
static THREADS: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static THREAD: u32 = THREADS.fetch_add(1, Relaxed);
    /// A call that another makes, or that a callback makes, counts as part of the outer one.
    static IS_IN_CALL: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
struct Log {
    /// Set between joining the job and finalizing.
    began: Option<u64>,
    calls: Vec<CallTotal>,
    /// Those of `calls`, ready for a crash, which cannot copy them.
    names: Vec<String>,
    places: FxHashMap<&'static str, usize>,
    /// By thread: the place in `calls` and the start of the call that it is in.
    unfinished: FxHashMap<u32, (usize, u64)>,
    traffic: Vec<TrafficTotal>,
    /// The places in `traffic`.
    receivers: FxHashMap<Peer, usize>,
    /// How many more events the timeline takes.
    room: u64,
    /// It has space for the unfinished calls, since a crash cannot grow it.
    events: Vec<Event>,
    /// By operation.
    receives: FxHashMap<u32, Context>,
    /// How many messages have been sent, or received, with each address.
    turns: FxHashMap<(Key, Peer, bool), u64>,
}

pub struct Recorder {
    job: &'static Job,
    guests: &'static Guests,
    log: Mutex<Log>,
}

/// A call in progress, which is recorded when this is dropped.
pub struct Timing {
    recorder: &'static Recorder,
}

impl Drop for Timing {
    #[cold]
    fn drop(&mut self) {
        IS_IN_CALL.set(false);
        self.recorder.end_call(now());
    }
}

impl Recorder {
    pub fn get() -> Option<&'static Recorder> {
        RECORDER.get()
    }

    pub(super) fn start(directory: &'static Directory) -> Option<&'static Recorder> {
        let (job, guests) = (directory.job, &directory.guests);
        let settings = job.settings();
        let traces = !settings.trace.is_empty();
        if !(settings.profile || traces) {
            return None;
        }
        if job.control().is_none() {
            job.notice("profile and trace are ignored: only rmpirun collects them");
            return None;
        }
        let room = if traces { settings.trace_events } else { 0 };
        let log = Mutex::new(Log {
            room,
            ..Log::default()
        });
        Some(RECORDER.get_or_init(|| Recorder { job, guests, log }))
    }

    pub fn begin(&self) {
        self.log().began = Some(now());
    }

    pub fn end(&self) {
        let log = &mut *self.log();
        self.send_profile(log, log.calls.clone());
        log.began = None;
    }

    #[cold]
    pub fn time(&'static self, name: &'static str) -> Option<Timing> {
        if IS_IN_CALL.replace(true) {
            return None;
        }
        let log = &mut *self.log();
        let place = *log.places.entry(name).or_insert_with(|| {
            log.calls.push(CallTotal {
                name: name.into(),
                ..CallTotal::default()
            });
            log.names.push(name.into());
            log.calls.len() - 1
        });
        log.unfinished.insert(this_thread(), (place, now()));
        if log.room > 0 {
            log.events.reserve(log.unfinished.len());
        }
        Some(Timing { recorder: self })
    }

    fn end_call(&self, end: u64) {
        let log = &mut *self.log();
        if let Some((place, start)) = log.unfinished.remove(&this_thread()) {
            let call = count_call(&mut log.calls, place, end - start);
            self.note(log, start, call);
        }
    }

    pub fn sent(&self, key: Key, to: Peer, bytes: usize) {
        let log = &mut *self.log();
        let Some(to) = log.began.and(self.guests.number(to)).map(Peer) else {
            return;
        };
        let place = *log.receivers.entry(to).or_insert_with(|| {
            log.traffic.push(TrafficTotal::default());
            log.traffic.len() - 1
        });
        let total = &mut log.traffic[place];
        total.to = to.0;
        total.messages += 1;
        total.bytes += bytes as u64;
        if let Some(message) = log.number(key, to, true) {
            self.note(log, now(), EventKind::Sent { message });
        }
    }

    pub fn expect(&self, receive: OperationId, context: Context) {
        self.log().receives.insert(receive.0, context);
    }

    /// The program learns that an operation has ended. If it is a receive, that is where its arrow points.
    pub fn ended(&self, id: OperationId, status: Option<Status>) {
        let log = &mut *self.log();
        let Some((context, status)) = log.receives.remove(&id.0).zip(status) else {
            return;
        };
        let key = Key::new(context, status.source, status.tag);
        if !status.cancelled
            && let Some(message) = log.number(
                key,
                Peer(self.job.universe().first + self.job.rank()),
                false,
            )
        {
            self.note(log, now(), EventKind::Received { message });
        }
    }

    fn note(&self, log: &mut Log, time: u64, kind: EventKind) {
        if log.room == 0 {
            return;
        }
        log.room -= 1;
        let thread = this_thread();
        log.events.push(Event { time, thread, kind });
        if log.room == 0 {
            let limit = self.job.settings().trace_events;
            self.job.notice(&format!(
                "the trace of a rank ends after {limit} events; --trace-events allows more"
            ));
        }
        if log.events.len() >= EVENTS_PER_BATCH {
            self.send_events(log);
        }
        log.events.reserve(log.unfinished.len());
    }

    fn send_events(&self, log: &mut Log) {
        if !log.events.is_empty() {
            let names = log.names.clone();
            let events = take(&mut log.events);
            testify(self.job, Testimony::Events { names, events });
        }
    }

    /// Brings the launcher up to date. Calls count as far as they have come, since in a hung job they
    /// are what matters. The timeline gets each again when it ends, and the launcher keeps the last.
    pub fn flush(&self) {
        let log = &mut *self.log();
        let mut calls = log.calls.clone();
        for (&thread, &(place, time)) in &log.unfinished {
            let kind = count_call(&mut calls, place, now() - time);
            if log.room > 0 {
                log.events.push(Event { time, thread, kind });
            }
        }
        self.send_profile(log, calls);
    }

    /// [`Recorder::flush`] for a process that is dying, perhaps in a signal handler. It neither
    /// allocates nor frees, and ends the record.
    pub fn abandon(&self, deadline: Instant) {
        let Some(log) = &mut crash::try_lock(&self.log) else {
            return;
        };
        let log = &mut *ManuallyDrop::new(take(&mut **log));
        let Some(began) = log.began else { return };
        for (&thread, &(place, time)) in &log.unfinished {
            let kind = count_call(&mut log.calls, place, now() - time);
            if log.room > 0 && log.events.len() < log.events.capacity() {
                log.events.push(Event { time, thread, kind });
            }
        }
        let (names, events) = (take(&mut log.names), take(&mut log.events));
        let profile = Profile {
            nanoseconds: now() - began,
            calls: take(&mut log.calls),
            traffic: take(&mut log.traffic),
        };
        for testimony in [
            Testimony::Events { names, events },
            Testimony::Profile(profile),
        ] {
            let message = ManuallyDrop::new(RankMessage::Testimony(testimony));
            self.job
                .control()
                .inspect(|it| _ = it.send_in_crash(&message, &[], deadline));
        }
    }

    fn send_profile(&self, log: &mut Log, mut calls: Vec<CallTotal>) {
        calls.retain(|call| call.count > 0);
        let Some(began) = log.began else { return };
        let profile = Profile {
            nanoseconds: now() - began,
            calls,
            traffic: log.traffic.clone(),
        };
        self.send_events(log);
        testify(self.job, Testimony::Profile(profile));
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        locked(&self.log)
    }
}

pub fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn this_thread() -> u32 {
    THREAD.with(|thread| *thread)
}

/// Adds a call to the totals, and gives its event.
fn count_call(calls: &mut [CallTotal], place: usize, nanoseconds: u64) -> EventKind {
    calls[place].count += 1;
    calls[place].nanoseconds += nanoseconds;
    let name = place as u32;
    EventKind::Call { name, nanoseconds }
}

impl Log {
    /// Messages with one address keep their order, so both ends can number them without a word.
    fn number(&mut self, key: Key, receiver: Peer, is_sent: bool) -> Option<u64> {
        if self.room == 0 || !key.context().is_on(crate::Plane::Program) {
            return None;
        }
        let turn = self.turns.entry((key, receiver, is_sent)).or_default();
        *turn += 1;
        let mut hasher = DefaultHasher::new();
        (key, receiver, *turn).hash(&mut hasher);
        Some(hasher.finish())
    }
}
