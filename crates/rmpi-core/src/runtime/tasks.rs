//! Runs the futures that collectives, windows and files are written as.
//!
//! A task is polled outside the engine's lock, by whichever thread waits or tests next.
#![allow(unsafe_code)]

use std::cell::{Cell, UnsafeCell};
use std::mem::ManuallyDrop;
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::task::{Context, Poll, RawWaker, RawWakerVTable, Waker};
use std::time::{Duration, Instant};

use super::queue::{Queue, Reason};
use super::{Locked, Runtime, Subject};
use crate::engine::OperationId;
use crate::{Request, Result, Status};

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

struct Task {
    future: Pin<Box<dyn Future<Output = Result<Status>> + Send>>,
    operation: OperationId,
    name: &'static Name,
    served: bool,
}

/// What a task's wakers point to. It is kept for the next task with that number.
struct Name(&'static Runtime, usize);

static TASK: RawWakerVTable = RawWakerVTable::new(
    |name| RawWaker::new(name, &TASK),
    wake_task,
    wake_task,
    |_| {},
);

fn wake_task(name: *const ()) {
    // SAFETY: `poll_task` makes these wakers only from a `&'static Name`.
    let &Name(runtime, number) = unsafe { &*name.cast() };
    let mut engine = runtime.engine();
    runtime.with_tasks(&mut engine, |tasks| tasks.queue.wake(number));
    engine.protocol.signals.notify();
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Which {
    All,
    /// Only those that may run on the service thread while the program computes.
    Served,
}

#[derive(Default)]
struct Table {
    queue: Queue<Task>,
    names: Vec<&'static Name>,
}

#[derive(Default)]
pub struct Tasks {
    table: UnsafeCell<Table>,
    /// By reason, the two lengths of the queue's lines, for a look without the lock.
    in_line: [AtomicU64; 2],
    served: AtomicUsize,
}

// SAFETY: only `with_tasks` reaches the table, under the engine's lock.
unsafe impl Sync for Tasks {}

impl Tasks {
    /// Whether [`Runtime::run_tasks`] has anything to do.
    #[inline]
    pub fn any(&self) -> bool {
        self.in_line[Reason::Woken as usize].load(Acquire) > 0 || self.watch_memory()
    }

    #[inline]
    pub fn watch_memory(&self) -> bool {
        self.in_line[Reason::Watching as usize].load(Relaxed) > 0
    }

    pub fn any_served(&self) -> bool {
        self.served.load(Relaxed) > 0
    }
}

impl Runtime {
    #[inline(always)]
    fn with_tasks<R>(&self, engine: &mut Locked<'_>, work: impl FnOnce(&mut Table) -> R) -> R {
        assert!(std::ptr::eq(engine.runtime, self));
        // SAFETY: the lock is held, and its guard is borrowed for as long as the table is.
        let table = unsafe { &mut *self.tasks.table.get() };
        let result = work(table);
        for reason in [Reason::Woken, Reason::Watching] {
            let [plain, served] = table.queue.lengths(reason);
            self.tasks.in_line[reason as usize]
                .store((served as u64) << 32 | plain as u64, Release);
        }
        result
    }

    /// Polls the tasks that are woken or watching. Says whether any got further.
    #[inline]
    pub(super) fn run_tasks(&self, which: Which) -> bool {
        self.tasks.any() && self.run_some_tasks(which)
    }

    /// It takes at most as many as are in line now.
    #[inline(never)]
    fn run_some_tasks(&self, which: Which) -> bool {
        let mut active = false;
        for reason in [Reason::Woken, Reason::Watching] {
            let lengths = self.tasks.in_line[reason as usize].load(Acquire);
            let plain = if which == Which::All {
                lengths as u32
            } else {
                0
            };
            for at in 0..plain + (lengths >> 32) as u32 {
                let take = |tasks: &mut Table| tasks.queue.take(reason, at >= plain);
                let taken = self.with_tasks(&mut self.engine(), take);
                let has_ended = taken.is_some_and(|task| self.poll_task(task));
                active |= has_ended || matches!(reason, Reason::Woken);
            }
        }
        active
    }

    /// Says whether the task has ended.
    #[inline]
    fn poll_task(&self, mut task: Task) -> bool {
        // SAFETY: the functions of `TASK` need only a name that lives for ever, and are thread-safe.
        let waker = unsafe { Waker::new(std::ptr::from_ref(task.name).cast(), &TASK) };
        let (waker, number) = (ManuallyDrop::new(waker), task.name.1);
        let (polling, was_watching) = (Polling::with(&waker), take_watching_memory());
        let context = &mut Context::from_waker(&waker);
        let polled = self.without_unwinding(|| task.future.as_mut().poll(context));
        drop(polling);
        let is_watching = WATCHING_MEMORY.replace(was_watching);
        let Poll::Ready(outcome) = polled else {
            let mut engine = self.engine();
            if self.with_tasks(&mut engine, |it| {
                it.queue.give_back(number, task, is_watching)
            }) {
                engine.protocol.signals.notify();
            }
            return false;
        };
        // The future lets go of its buffers before anyone learns that it has ended.
        self.without_unwinding(|| drop(task.future));
        if task.served {
            self.tasks.served.fetch_sub(1, Relaxed);
        }
        let mut engine = self.engine();
        self.with_tasks(&mut engine, |tasks| tasks.queue.end(number));
        engine.protocol.finish(task.operation, outcome);
        true
    }

    pub(super) fn drop_tasks(&self) {
        let queue = self.with_tasks(&mut self.engine(), |it| std::mem::take(&mut it.queue));
        drop(queue);
    }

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

    fn start_task(
        &'static self,
        future: Pin<Box<dyn Future<Output = Result<Status>> + Send>>,
        served: bool,
    ) -> Request {
        let mut engine = self.engine();
        let operation = engine.protocol.operations.manual();
        let name = self.with_tasks(&mut engine, |Table { queue, names }| {
            let number = queue.add(served);
            if number == names.len() {
                names.push(Box::leak(Box::new(Name(self, number))));
            }
            names[number]
        });
        drop(engine);
        self.poll_task(Task {
            future,
            operation,
            name,
            served,
        });
        if self.tasks.watch_memory() {
            // A thread that sleeps must begin to nap.
            self.engine().protocol.signals.notify();
        }
        Request::running(self, operation)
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
