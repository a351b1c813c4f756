//! A lock that costs one thread, the favourite, no atomic instruction while no other wants it.
//!
//! Rules:
//! 1. The favourite enters by setting the flag of its seat and then reading `favourite` again.
//! 2. Anyone else holds `shared`, clears `favourite`, and waits for that flag to clear. The membarrier
//!    between the two stands in for the fence that rule 1 leaves out: after it, either the flag is
//!    visible or the favourite sees that it is so no more.
//! 3. A thread makes itself the favourite, holding `shared`, after a streak of entries of its own.
//! 4. A seat is never given to another thread, as a former favourite may yet set and clear its flag.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

#[cfg(loom)]
use models::system;
use system::{AtomicBool, AtomicU32, AtomicUsize, Mutex, MutexGuard, this_thread};

#[cfg(not(loom))]
mod system {
    use std::sync::LazyLock;
    pub use std::sync::atomic::{
        AtomicBool, AtomicU32, AtomicUsize, compiler_fence as light_fence,
    };
    pub use std::sync::{Mutex, MutexGuard};
    pub use std::thread::yield_now;

    use rustix::thread::{MembarrierCommand, membarrier};

    pub use crate::threads::this_thread;

    /// The first call registers for them, which is quick only while the process has one thread.
    pub fn has_heavy_fences() -> bool {
        static IS_REGISTERED: LazyLock<bool> =
            LazyLock::new(|| membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok());
        *IS_REGISTERED
    }

    /// Turns every other thread's light fence into a real one.
    pub fn heavy_fence() {
        membarrier(MembarrierCommand::PrivateExpedited).expect("the process has registered for it");
    }
}

/// So many entries in a row by one thread repay the cost of taking the bias away again.
const STREAK_TO_BIAS: u32 = if cfg!(loom) { 1 } else { 128 };
/// Further threads never become the favourite.
const SEATS: usize = if cfg!(loom) { 2 } else { 64 };
const NOBODY: usize = 0;

pub struct BiasedLock<T> {
    favourite: AtomicUsize,
    /// That of the latest favourite.
    seat: AtomicU32,
    contenders: AtomicU32,
    /// By seat.
    inside: [AtomicBool; SEATS],
    /// The holder's guard of `shared`, unless it entered by rule 1. It is locked as the value is, and
    /// lies here so that a [`Guard`] is one word.
    holder: UnsafeCell<Option<MutexGuard<'static, Visitors>>>,
    /// The thread of each seat, written under `shared`.
    seated: [AtomicUsize; SEATS],
    shared: Mutex<Visitors>,
    value: UnsafeCell<T>,
}

struct Visitors {
    may_be_favoured: bool,
    latest: usize,
    streak: u32,
}

// SAFETY: the rules above let one thread at a time reach the value.
unsafe impl<T: Send> Sync for BiasedLock<T> {}
// SAFETY: `holder` is empty unless a guard borrows the lock.
unsafe impl<T: Send> Send for BiasedLock<T> {}

pub struct Guard<'a, T> {
    lock: &'a BiasedLock<T>,
    _stays_on_its_thread: PhantomData<*const ()>,
}

/// An entry by rule 1, which gives no access to the value and ends with no call.
pub struct Entry<'a>(&'a AtomicBool);

impl Drop for Entry<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

/// Loom's atomics cannot be made in a constant.
macro_rules! constructor {
    ($($const:ident)?; $array:ident) => {
        pub $($const)? fn new(value: T, can_bias: bool) -> Self {
            Self {
                favourite: AtomicUsize::new(NOBODY),
                seat: AtomicU32::new(0),
                contenders: AtomicU32::new(0),
                inside: $array!(AtomicBool::new(false)),
                holder: UnsafeCell::new(None),
                seated: $array!(AtomicUsize::new(NOBODY)),
                shared: Mutex::new(Visitors {
                    may_be_favoured: can_bias,
                    latest: NOBODY,
                    streak: 0,
                }),
                value: UnsafeCell::new(value),
            }
        }
    };
}

#[cfg(not(loom))]
macro_rules! seats {
    ($each:expr) => {
        [const { $each }; SEATS]
    };
}
#[cfg(loom)]
macro_rules! seats {
    ($each:expr) => {
        std::array::from_fn(|_| $each)
    };
}

impl<T> BiasedLock<T> {
    #[cfg(not(loom))]
    constructor!(const; seats);
    #[cfg(loom)]
    constructor!(; seats);

    /// A lock biased to this thread, where the kernel can take a bias away.
    pub fn biased(value: T) -> Self {
        let lock = Self::new(value, true);
        lock.favour_this_thread();
        lock
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        match self.enter_biased() {
            Some(entry) => std::mem::forget(entry),
            None => self.enter_shared(),
        }
        Guard {
            lock: self,
            _stays_on_its_thread: PhantomData,
        }
    }

    /// Runs `work` if the lock can be had by rule 1, which takes no call and no guard.
    /// If `work` panics, the lock stays taken.
    #[inline(always)]
    pub fn if_biased<R>(&self, work: impl FnOnce(&mut T) -> Option<R>) -> Option<R> {
        let entry = ManuallyDrop::new(self.enter_biased()?);
        // SAFETY: this thread is inside, by rule 1.
        let result = work(unsafe { &mut *self.value.get() });
        drop(ManuallyDrop::into_inner(entry));
        result
    }

    #[inline(always)]
    pub fn enter_biased(&self) -> Option<Entry<'_>> {
        // Whoever changes the seat has cleared `favourite` first, so this is ours if we are that.
        let inside = &self.inside[self.seat.load(Acquire) as usize % SEATS];
        if self.favourite.load(Relaxed) != this_thread() || inside.load(Relaxed) {
            return None;
        }
        inside.store(true, Relaxed);
        let entry = Entry(inside);
        system::light_fence(SeqCst);
        (self.favourite.load(Acquire) == this_thread()).then_some(entry)
    }

    #[cold]
    fn enter_shared(&self) {
        let seat = self.seat.load(Relaxed) as usize % SEATS;
        assert!(
            self.seated[seat].load(Relaxed) != this_thread() || !self.inside[seat].load(Relaxed),
            "an MPI call was made inside another, as from a signal handler"
        );
        let visitors = self.lock_shared();
        // SAFETY: we hold the lock, and our guard, which borrows the mutex, takes this out again.
        unsafe {
            let visitors = std::mem::transmute::<
                MutexGuard<'_, Visitors>,
                MutexGuard<'static, Visitors>,
            >(visitors);
            *self.holder.get() = Some(visitors);
        }
    }

    fn lock_shared(&self) -> MutexGuard<'_, Visitors> {
        let mut visitors = self.shared.try_lock().ok().unwrap_or_else(|| {
            self.contenders.fetch_add(1, Relaxed);
            let guard = self.shared.lock().unwrap_or_else(PoisonError::into_inner);
            self.contenders.fetch_sub(1, Relaxed);
            guard
        });
        if std::mem::replace(&mut visitors.latest, this_thread()) != this_thread() {
            visitors.streak = 0;
        }
        visitors.streak = visitors.streak.wrapping_add(1);
        if self.favourite.load(Relaxed) != NOBODY {
            self.favourite.store(NOBODY, SeqCst);
            system::heavy_fence();
            while self.flag_of_favourite().load(Acquire) {
                system::yield_now();
            }
        }
        visitors
    }

    #[inline(always)]
    fn flag_of_favourite(&self) -> &AtomicBool {
        &self.inside[self.seat.load(Relaxed) as usize % SEATS]
    }

    #[cold]
    fn leave_shared(&self) {
        // SAFETY: only a guard calls this, and the mutex stays locked until `visitors` is dropped.
        let visitors = unsafe { (*self.holder.get()).take() };
        let is_due = |it: &Visitors| it.may_be_favoured && it.streak.is_multiple_of(STREAK_TO_BIAS);
        if visitors.as_deref().is_some_and(is_due) && !self.is_contended() {
            self.favour_this_thread();
        }
    }

    /// Nobody else may be inside or be the favourite.
    fn favour_this_thread(&self) {
        let suits = |it: &AtomicUsize| [NOBODY, this_thread()].contains(&it.load(Relaxed));
        if let Some(seat) = self.seated.iter().position(suits)
            && system::has_heavy_fences()
        {
            self.seated[seat].store(this_thread(), Relaxed);
            self.seat.store(seat as u32, Release);
            self.favourite.store(this_thread(), Release);
        }
    }

    /// Whether a thread is blocked on the lock, which a spinning holder should let in.
    #[inline]
    pub fn is_contended(&self) -> bool {
        self.contenders.load(Relaxed) > 0
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the guard is the only one in existence.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard is the only one in existence, and is borrowed exclusively.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the guard is the only one in existence.
        match unsafe { &*self.lock.holder.get() } {
            None => self.lock.flag_of_favourite().store(false, Release),
            Some(_) => self.lock.leave_shared(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_can_be_taken_after_a_panic_inside() {
        let lock = BiasedLock::new(0, false);
        let inside = || {
            let _guard = lock.lock();
            panic!("on purpose");
        };
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(inside)).is_err());
        assert_eq!(*lock.lock(), 0);
    }

    #[test]
    fn no_update_is_lost_while_the_bias_comes_and_goes() {
        const BURSTS: u64 = 200;
        const BURST: u64 = 3 * STREAK_TO_BIAS as u64;
        let lock = BiasedLock::biased(0u64);
        let work = || {
            for _ in 0..BURSTS {
                for _ in 0..BURST {
                    let mut count = lock.lock();
                    *count = std::hint::black_box(*count) + 1;
                }
                std::thread::yield_now();
            }
        };
        std::thread::scope(|scope| {
            (0..3).for_each(|_| drop(scope.spawn(work)));
            work();
        });
        assert_eq!(*lock.lock(), 4 * BURSTS * BURST);
    }

    #[test]
    fn the_bias_goes_to_the_thread_that_uses_the_lock() {
        let lock = BiasedLock::biased(());
        let is_favoured_after_a_streak = || {
            (0..STREAK_TO_BIAS).for_each(|_| drop(lock.lock()));
            lock.enter_biased().is_some()
        };
        let there = std::thread::scope(|it| it.spawn(is_favoured_after_a_streak).join().unwrap());
        assert!(lock.enter_biased().is_none());
        let expected = system::has_heavy_fences();
        assert_eq!([there, is_favoured_after_a_streak()], [expected; 2]);
    }
}

#[cfg(loom)]
mod models {
    /// A light fence and a heavy one together order as two real fences do.
    pub mod system {
        pub use loom::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, fence as light_fence};
        pub use loom::sync::{Mutex, MutexGuard};
        pub use loom::thread::yield_now;

        loom::thread_local!(static MARK: Box<u8> = Box::new(0));

        pub fn this_thread() -> usize {
            MARK.with(|mark| (&raw const **mark).addr())
        }

        pub fn has_heavy_fences() -> bool {
            true
        }

        pub fn heavy_fence() {
            light_fence(super::super::SeqCst);
        }
    }

    #[test]
    fn one_thread_at_a_time_is_inside_while_the_bias_goes_and_returns() {
        type Count = loom::cell::UnsafeCell<u32>;
        // SAFETY: loom checks each access.
        let add_one = |count: &mut Count| count.with_mut(|count| unsafe { *count += 1 });
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(move || {
            let lock = loom::sync::Arc::new(super::BiasedLock::biased(Count::new(0)));
            let theirs = lock.clone();
            let visitor =
                loom::thread::spawn(move || (0..2).for_each(|_| add_one(&mut theirs.lock())));
            add_one(&mut lock.lock());
            if lock.if_biased(|count| Some(add_one(count))).is_none() {
                add_one(&mut lock.lock());
            }
            visitor.join().unwrap();
            // SAFETY: as above.
            assert_eq!(lock.lock().with(|count| unsafe { *count }), 4);
        });
    }
}
