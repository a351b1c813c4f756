//! Runs the futures that collectives, windows and files are written as.
//!
//! A task is polled outside the engine's lock, by whichever thread waits or tests next.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, TryLockError};
use std::time::{Duration, Instant};
use std::task::{Context, Poll, RawWaker, RawWakerVTable, Wake, Waker};

use rmpi_job::locked;

use super::{Runtime, Subject};
use crate::{Completer, Request, Result, Status};

thread_local! {
    /// The data pointer of the waker of the task that this thread is polling.
    static POLLED_TASK: Cell<*const ()> = const { Cell::new(std::ptr::null()) };
    /// Set by a future that waits for memory to change, and so needs polls that no waker asks for.
    static WATCHING_MEMORY: Cell<bool> = const { Cell::new(false) };
}

#[inline]
pub fn is_watching_memory() -> bool {
    WATCHING_MEMORY.get()
}

pub fn take_watching_memory() -> bool {
    WATCHING_MEMORY.replace(false)
}

/// While it lives, futures that this thread polls with one waker know it for the runtime's own.
pub struct Polling(*const ());

impl Polling {
    pub fn with(waker: &Waker) -> Self {
        Self(POLLED_TASK.replace(waker.data()))
    }
}

impl Drop for Polling {
    fn drop(&mut self) {
        POLLED_TASK.set(self.0);
    }
}

/// Who is polling a future.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Driver {
    /// [`Runtime::block_on`], which polls again after every event and needs no waker.
    Blocking,
    /// A task, or a blocking call whose thread sleeps until it is woken.
    Task,
    /// An executor that knows nothing of the engine.
    Foreign,
}

impl Driver {
    #[inline]
    pub fn of(context: &Context<'_>) -> Self {
        if std::ptr::eq(context.waker().vtable(), &BLOCKING) {
            Self::Blocking
        } else if !context.waker().data().is_null() && context.waker().data() == POLLED_TASK.get() {
            Self::Task
        } else {
            Self::Foreign
        }
    }
}

static BLOCKING: RawWakerVTable = RawWakerVTable::new(
    |runtime| RawWaker::new(runtime, &BLOCKING),
    wake_blocked,
    wake_blocked,
    |_| {},
);

fn wake_blocked(runtime: *const ()) {
    // SAFETY: `block_on` makes these wakers only from a `&'static Runtime`.
    let runtime = unsafe { &*runtime.cast::<Runtime>() };
    runtime.engine().protocol.signals.notify();
}

#[inline(always)]
pub fn poll_with<T>(future: Pin<&mut impl Future<Output = T>>, waker: &Waker) -> Option<T> {
    match future.poll(&mut Context::from_waker(waker)) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}

type Work = Pin<Box<dyn Future<Output = Result<Status>> + Send>>;

struct Task {
    runtime: &'static Runtime,
    served: bool,
    queued: AtomicBool,
    watching: AtomicBool,
    work: Mutex<Option<(Work, Completer)>>,
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        if !self.queued.swap(true, AcqRel) {
            let runtime = self.runtime;
            runtime.tasks.ready.push(self);
            runtime.engine().protocol.signals.notify();
        }
    }
}

impl Task {
    /// Says whether the task has ended.
    fn poll(self: &Arc<Self>) -> bool {
        self.runtime.without_unwinding(|| self.advance())
    }

    fn advance(self: &Arc<Self>) -> bool {
        let mut work = match self.work.try_lock() {
            Ok(work) => work,
            Err(TryLockError::WouldBlock) => {
                // Whoever is polling it may be past the event that woke it.
                self.clone().wake();
                return false;
            }
            // Dropping the work fails its request, which would otherwise never end.
            Err(TryLockError::Poisoned(work)) => return work.into_inner().take().is_some(),
        };
        let Some((future, _)) = work.as_mut() else {
            return false;
        };
        let waker = Waker::from(self.clone());
        let (polling, was_watching) = (Polling::with(&waker), take_watching_memory());
        let polled = future.as_mut().poll(&mut Context::from_waker(&waker));
        drop(polling);
        let tasks = &self.runtime.tasks;
        if WATCHING_MEMORY.replace(was_watching) && !self.watching.swap(true, Relaxed) {
            tasks.watching.push(self.clone());
        }
        let Poll::Ready(outcome) = polled else {
            return false;
        };
        if let Some((future, completer)) = work.take() {
            // The future lets go of its buffers before anyone learns that it has ended.
            drop((future, work));
            tasks.served.fetch_sub(self.served.into(), Relaxed);
            completer.complete(outcome);
        }
        true
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Which {
    All,
    /// Only those that may run on the service thread while the program computes.
    Served,
}

/// Tasks in the order of their coming. The served ones are apart, so that finding one takes no search.
#[derive(Default)]
struct Queue {
    by_served: Mutex<[VecDeque<Arc<Task>>; 2]>,
    len: AtomicUsize,
}

impl Queue {
    fn push(&self, task: Arc<Task>) {
        let mut queues = locked(&self.by_served);
        queues[usize::from(task.served)].push_back(task);
        self.len.store(queues[0].len() + queues[1].len(), Release);
    }

    /// Hands over, one by one and outside the lock, at most as many as there are now.
    fn drain(&self, which: Which, mut take: impl FnMut(Arc<Task>)) {
        if self.len.load(Acquire) == 0 {
            return;
        }
        let mut queues = locked(&self.by_served);
        for kind in usize::from(which == Which::Served)..2 {
            for _ in 0..queues[kind].len() {
                let Some(task) = queues[kind].pop_front() else {
                    break;
                };
                self.len.store(queues[0].len() + queues[1].len(), Release);
                drop(queues);
                take(task);
                queues = locked(&self.by_served);
            }
        }
    }
}

#[derive(Default)]
pub struct Tasks {
    ready: Queue,
    /// Tasks that wait for memory to change.
    watching: Queue,
    served: AtomicUsize,
}

impl Tasks {
    /// Whether [`Tasks::run`] has anything to do.
    #[inline]
    pub fn any(&self) -> bool {
        self.ready.len.load(Acquire) > 0 || self.watch_memory()
    }

    #[inline]
    pub fn watch_memory(&self) -> bool {
        self.watching.len.load(Relaxed) > 0
    }

    pub fn any_served(&self) -> bool {
        self.served.load(Relaxed) > 0
    }

    /// Polls the tasks that are ready or watching. Says whether any got further.
    #[inline]
    pub fn run(&self, which: Which) -> bool {
        self.any() && self.run_some(which)
    }

    #[inline(never)]
    fn run_some(&self, which: Which) -> bool {
        let mut active = false;
        self.ready.drain(which, |task| {
            task.queued.swap(false, AcqRel);
            task.poll();
            active = true;
        });
        self.watching.drain(which, |task| {
            task.watching.store(false, Relaxed);
            active |= task.poll();
        });
        active
    }

    pub fn clear(&self) {
        self.ready.drain(Which::All, drop);
        self.watching.drain(Which::All, drop);
    }
}

impl Runtime {
    /// Drives the engine until `future` is ready. It allocates nothing.
    #[inline]
    pub fn block_on<T>(&'static self, future: impl Future<Output = T>) -> T {
        let (waker, mut future) = (self.blocking_waker(), pin!(future));
        self.without_unwinding(|| {
            self.wait_about(Subject::Unknown, |follower| {
                poll_with(future.as_mut(), follower.unwrap_or(&waker))
            })
        })
    }

    /// [`Runtime::block_on`] for a future that is mostly ready at its first poll.
    #[inline(always)]
    pub(crate) fn block_on_inline<T>(&'static self, future: impl Future<Output = T>) -> T {
        let (waker, mut future) = (ManuallyDrop::new(self.blocking_waker()), pin!(future));
        let first = self.without_unwinding(
            #[inline(always)]
            || poll_with(future.as_mut(), &waker),
        );
        let found = first.inspect(|_| self.release_held_output());
        found.unwrap_or_else(|| self.block_on_any(future))
    }

    #[inline(never)]
    fn block_on_any<T>(&'static self, future: Pin<&mut dyn Future<Output = T>>) -> T {
        self.block_on(future)
    }

    #[inline(always)]
    fn blocking_waker(&'static self) -> Waker {
        // SAFETY: the functions of `BLOCKING` need only a runtime that lives for ever, and are thread-safe.
        unsafe { Waker::new(std::ptr::from_ref(self).cast(), &BLOCKING) }
    }

    /// Polls `future` now, and again whenever it can go on and some thread waits or tests.
    pub fn spawn(
        &'static self,
        future: impl Future<Output = Result<Status>> + Send + 'static,
    ) -> Request {
        self.start_task(Box::pin(future), false)
    }

    /// As [`Runtime::spawn`], but the service thread also drives it while the program computes.
    pub fn spawn_served(
        &'static self,
        future: impl Future<Output = Result<Status>> + Send + 'static,
    ) -> Request {
        self.tasks.served.fetch_add(1, Relaxed);
        self.engine().protocol.signals.request_service();
        self.start_task(Box::pin(future), true)
    }

    fn start_task(&'static self, work: Work, served: bool) -> Request {
        let (request, completer) = self.manual_request();
        let (queued, watching) = Default::default();
        Arc::new(Task {
            runtime: self,
            served,
            queued,
            watching,
            work: Mutex::new(Some((work, completer))),
        })
        .poll();
        request
    }

    /// [`Runtime::until`] for as long as a wait would spin. After `None`, the caller arranges to be woken.
    pub(crate) async fn watch<T>(&self, mut look: impl FnMut() -> Option<T>) -> Option<T> {
        // A simulated rank must not look at a clock.
        self.job()?;
        let (mut found, mut looks, mut since) = (None, 0u32, None);
        let spin = Duration::from_micros(self.settings.spin_microseconds);
        let has_ended = || {
            (found, looks) = (look(), looks + 1);
            // The service thread never spins.
            found.is_some()
                || (looks == 4 || looks.is_multiple_of(32))
                    && (since.get_or_insert_with(Instant::now).elapsed() >= spin
                        || self.service.is_this_thread())
        };
        self.until(has_ended).await;
        found
    }

    /// Ready once `holds` does: for flags in shared memory, of which the engine hears nothing.
    /// A waiting thread then naps, for longer the longer it has waited, in place of sleeping.
    #[inline]
    pub fn until(&self, mut holds: impl FnMut() -> bool) -> impl Future<Output = ()> {
        let mut flagged = false;
        std::future::poll_fn(move |context| {
            if holds() {
                if flagged && Driver::of(context) == Driver::Blocking {
                    WATCHING_MEMORY.set(false);
                }
                return Poll::Ready(());
            }
            match Driver::of(context) {
                Driver::Foreign => context.waker().wake_by_ref(),
                _ => WATCHING_MEMORY.set(true),
            }
            flagged = true;
            Poll::Pending
        })
    }
}
