//! The thread that sleeps beside the program. It accepts connections and answers the launcher, and
//! drives the engine only while something needs that and the program does not.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rmpi_job::{Control, LauncherMessage, locked};
use rmpi_transport::{Peer, with_signals_blocked};

use super::Runtime;
use super::tasks::Which;
use super::wait::{await_readable, sleep_length};
use crate::diagnosis;
use crate::engine::{ServiceMode, Wakeup};
use crate::threads::this_thread;

const THREAD_NAME: &str = "rmpi-service";

/// Bounds for how long the thread stands by before it looks whether the program still takes turns.
const STANDBY: (Duration, Duration) = (Duration::from_micros(500), Duration::from_millis(8));

/// How long the engine holds its first losses back.
const LAUNCHER_HEAD_START: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Service {
    thread: Mutex<Option<JoinHandle<()>>>,
    id: AtomicUsize,
    /// Changes whenever the program takes turns. Threads may overwrite each other's counts.
    turns: AtomicU32,
    idle_polls: AtomicU32,
    /// Set while the program is blocked outside the engine and leaves everything to this thread.
    in_charge: AtomicBool,
    stopping: AtomicBool,
    /// The descriptors that call for the transports' slow work.
    fds: Mutex<Arc<[OwnedFd]>>,
}

impl Service {
    /// The thread must be woken to see them.
    pub fn watch(&self, fds: Vec<OwnedFd>) {
        *locked(&self.fds) = fds.into();
    }

    pub fn is_this_thread(&self) -> bool {
        self.id.load(Relaxed) == this_thread()
    }

    #[inline]
    pub fn note_turn(&self) {
        let turns = self.turns.load(Relaxed);
        self.turns.store(turns.wrapping_add(1), Relaxed);
    }

    /// Counts a non-blocking poll, and returns how many in a row have been idle.
    #[inline]
    pub fn note_poll(&self, active: bool) -> u32 {
        self.note_turn();
        let before = self.idle_polls.load(Relaxed);
        let idle = if active { 0 } else { before.wrapping_add(1) };
        self.idle_polls.store(idle, Relaxed);
        idle
    }
}

impl Runtime {
    pub(super) fn start_service(&'static self) -> std::io::Result<()> {
        let wakeup = Wakeup::new()?;
        let mut engine = self.engine();
        self.service.watch(engine.links.service_fds()?);
        let waker = Waker::from(wakeup.clone());
        engine.protocol.signals.service_wakeup = Some(wakeup.clone());
        drop(engine);
        let service = ServiceThread {
            runtime: self,
            wakeup,
            waker,
        };
        let builder = std::thread::Builder::new().name(THREAD_NAME.into());
        let thread = with_signals_blocked(|| builder.spawn(move || service.run()))?;
        *locked(&self.service.thread) = Some(thread);
        Ok(())
    }

    /// Leaves the engine to the service thread for the rest of its life.
    pub(super) fn hand_over(&self) {
        self.service.in_charge.store(true, Relaxed);
        self.engine().protocol.signals.require_service();
    }

    pub(super) fn stop_service(&self) {
        self.service.stopping.store(true, Relaxed);
        self.engine().protocol.signals.wake_service();
        let thread = locked(&self.service.thread).take();
        // A panic there has been reported already.
        let _ = thread.map(JoinHandle::join);
    }
}

struct ServiceThread {
    runtime: &'static Runtime,
    wakeup: Arc<Wakeup>,
    waker: Waker,
}

/// How the thread waits next.
#[derive(Default)]
struct Rest {
    limit: Option<Duration>,
    /// Whether it waits for traffic too.
    armed: bool,
}

impl ServiceThread {
    fn run(self) {
        let runtime = self.runtime;
        runtime.service.id.store(this_thread(), Relaxed);
        if std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.serve())).is_err() {
            runtime.abort(Runtime::PANIC_STATUS, "its service thread panicked");
        }
        // A later thread may get the same.
        runtime.service.id.store(0, Relaxed);
    }

    fn serve(&self) {
        let (runtime, wakeup) = (self.runtime, &self.wakeup);
        let control = runtime.job().and_then(|job| job.control());
        let mut rest = Rest::default();
        let (mut turns_seen, mut last_activity) = (0, Instant::now());
        let mut losses_due: Option<Instant> = None;
        loop {
            let own = [Some(wakeup.0.as_fd()), control.map(AsFd::as_fd)];
            let slow = locked(&runtime.service.fds).clone();
            let traffic = runtime.sleepers.wake_fds();
            let watched = slow.iter().chain(traffic.iter().filter(|_| rest.armed));
            let fds = own.into_iter().flatten().chain(watched.map(AsFd::as_fd));
            let until_due = losses_due.map(|due| due.saturating_duration_since(Instant::now()));
            let limit = until_due.into_iter().chain(rest.limit).min();
            let readable = await_readable(fds, limit);
            if readable[0] {
                wakeup.clear();
            }
            if runtime.service.stopping.load(Relaxed) {
                return;
            }
            if let Some(control) = control.filter(|_| readable[1]) {
                self.answer(control);
            }
            if losses_due.take_if(|due| *due <= Instant::now()).is_some() {
                runtime.engine().admit_losses();
            }
            let turns = runtime.service.turns.load(Relaxed);
            let program_drives = std::mem::replace(&mut turns_seen, turns) != turns;
            rest = match rest.limit {
                // Taking the lock would cost the program its bias.
                Some(limit) if program_drives && !rest.armed && !readable.contains(&true) => Rest {
                    limit: Some((limit * 2).clamp(STANDBY.0, STANDBY.1)),
                    armed: false,
                },
                _ => self.work(program_drives, &mut last_activity, &mut losses_due),
            };
        }
    }

    /// Does what there is to do, and decides how closely to follow from here.
    fn work(
        &self,
        program_drives: bool,
        last_activity: &mut Instant,
        losses_due: &mut Option<Instant>,
    ) -> Rest {
        let runtime = self.runtime;
        let in_charge = runtime.service.in_charge.load(Relaxed);
        let mut engine = runtime.engine();
        engine.protocol.signals.remove_sleeper(&self.waker);
        let mut active = engine.service();
        let alone = in_charge || engine.protocol.operations.awaited > 0;
        let epoch = engine.protocol.signals.epoch();
        drop(engine);
        let which = if alone { Which::All } else { Which::Served };
        active |= runtime.run_tasks(which);

        let mut engine = runtime.engine();
        let alone = in_charge || engine.protocol.operations.awaited > 0;
        let needed = alone || engine.needs_turns() || runtime.tasks.any_served();
        // The program may have disarmed the transports, and a first sleep must be short.
        if active || program_drives {
            *last_activity = Instant::now();
        }
        if engine.holds_losses() {
            losses_due.get_or_insert_with(|| Instant::now() + LAUNCHER_HEAD_START);
        }
        // While the program is busy with messages, its next request is probably near.
        let (mode, limit) = if program_drives && !alone {
            (ServiceMode::Standby, Some(STANDBY.0))
        } else if !needed {
            (ServiceMode::Parked, None)
        } else if !active && engine.protocol.signals.epoch() == epoch && engine.links.arm() {
            engine.protocol.signals.add_sleeper(&self.waker);
            let limit = sleep_length(last_activity.elapsed(), runtime.tasks.watch_memory());
            (ServiceMode::Driving, Some(limit))
        } else {
            (ServiceMode::Driving, Some(Duration::ZERO))
        };
        engine.protocol.signals.mode = mode;
        let armed = mode == ServiceMode::Driving;
        Rest { limit, armed }
    }

    fn answer(&self, control: &Control) {
        loop {
            match control.try_receive() {
                Ok(None) if control.has_replies() => {
                    return self.runtime.engine().protocol.signals.notify();
                }
                Ok(None) => return,
                Ok(Some(message)) => self.obey(message),
                Err(error) => (self.runtime).abort(1, &format!("the launcher is gone ({error})")),
            }
        }
    }

    fn obey(&self, message: LauncherMessage) {
        match message {
            LauncherMessage::Portray { round } => {
                let of_engine = || diagnosis::portrait(&self.runtime.engine());
                self.runtime.long_waits.send_portrait(round, of_engine);
            }
            LauncherMessage::Flush => _ = diagnosis::Recorder::get().inspect(|it| it.flush()),
            LauncherMessage::RankFailed { rank } => {
                self.runtime.hear_of_deaths(vec![Peer(rank)], false)
            }
            LauncherMessage::Lost { job, rank } => {
                let dead = self.runtime.guests().map(|it| it.note_deaths(job, rank));
                self.runtime
                    .hear_of_deaths(dead.unwrap_or_default(), rank.is_none());
            }
            _ => {}
        }
    }
}
