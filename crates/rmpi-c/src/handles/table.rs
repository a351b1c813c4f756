//! Where the objects of one kind live. Finding one takes no lock, and objects never move.
//!
//! An empty table is all zeros, so it takes memory only as it fills.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, Ordering};

use rmpi_core::BiasedLock;

use super::{Handle, Kind};
use crate::failure::{Failure, Result};
use crate::mpi;
use crate::process::is_threaded;

const PREDEFINED: usize = 256;
/// So many of the program's objects lie in the table itself, where one comparison finds them.
const FIRST: usize = 4096;
/// Each later chunk holds as many as all before it.
const CHUNKS: usize = (Handle::INDEX_BITS - FIRST.ilog2()) as usize;

pub struct Table<T> {
    predefined: [Slot<T>; PREDEFINED],
    first: [Slot<T>; FIRST],
    later: [AtomicPtr<Slot<T>>; CHUNKS],
    /// Reached only through [`Table::with_vacancies`].
    vacancies: UnsafeCell<Vacancies>,
}

/// Guards the vacancies of every table.
static VACANCIES: BiasedLock<()> = BiasedLock::new((), true);

struct Vacancies {
    /// The handle that was recycled last, or zero. Its slot's `given` names the one before.
    latest: u32,
    next_unused: u32,
}

pub(super) struct Slot<T> {
    /// The object's handle plus one while `value` is initialised, and otherwise zero.
    label: AtomicU64,
    /// How many copies of the handle the program has yet to free.
    pub given: AtomicU32,
    /// Those, and the library's own references.
    pub references: AtomicU32,
    value: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: `vacancies` is guarded as `with_vacancies` explains, and a value is only written while
// its slot is vacant.
unsafe impl<T: Send + Sync> Sync for Table<T> {}
// SAFETY: as above.
unsafe impl<T: Send + Sync> Sync for Slot<T> {}

/// The chunk that holds an index from [`FIRST`] on, and the place in it.
fn position(index: usize) -> (usize, usize) {
    let magnitude = index.ilog2();
    (
        (magnitude - FIRST.ilog2()) as usize,
        index - (1 << magnitude),
    )
}

impl<T> Table<T> {
    pub const fn new() -> Table<T> {
        Table {
            predefined: [const { Slot::vacant() }; PREDEFINED],
            first: [const { Slot::vacant() }; FIRST],
            later: [const { AtomicPtr::new(std::ptr::null_mut()) }; CHUNKS],
            vacancies: UnsafeCell::new(Vacancies {
                latest: 0,
                next_unused: 0,
            }),
        }
    }

    #[inline(always)]
    pub(super) fn find(&self, kind: Kind, handle: Handle) -> Option<&Slot<T>> {
        self.find_near(kind, handle).or_else(|| self.search(handle))
    }

    /// Finds nearly every object, with no call.
    #[inline(always)]
    pub(super) fn find_near(&self, kind: Kind, handle: Handle) -> Option<&Slot<T>> {
        let predefined = &self.predefined[handle.0 as usize % PREDEFINED];
        if kind != Kind::Request && predefined.holds(handle) {
            return Some(predefined);
        }
        Some(&self.first[handle.0 as usize % FIRST]).filter(|made| made.holds(handle))
    }

    #[cold]
    fn search(&self, handle: Handle) -> Option<&Slot<T>> {
        self.place_of(handle).filter(|slot| slot.holds(handle))
    }

    /// Where the object of this handle would lie. `None` if its chunk has not been made.
    #[inline(always)]
    fn place_of(&self, handle: Handle) -> Option<&Slot<T>> {
        let index = handle.index() as usize;
        if handle.is_predefined() {
            return self.predefined.get(index);
        }
        self.first.get(index).or_else(|| self.later_place(index))
    }

    #[cold]
    fn later_place(&self, index: usize) -> Option<&Slot<T>> {
        let (chunk, offset) = position(index);
        let slots = self.later[chunk].load(Ordering::Acquire);
        // SAFETY: a chunk is never freed, and is longer than any offset that `position` gives for it.
        (!slots.is_null()).then(|| unsafe { &*slots.add(offset) })
    }

    /// A handle that names nothing yet, and that nobody else gets until it is recycled.
    #[inline(always)]
    pub(super) fn reserve(&self, kind: Kind) -> Result<(Handle, &Slot<T>)> {
        let reserved = self.with_vacancies(kind, |vacancies| {
            if vacancies.latest == 0 {
                return self.grow(kind, vacancies);
            }
            let handle = Handle::made(kind, Handle(vacancies.latest).index());
            let slot = self.place_of(handle)?;
            vacancies.latest = slot.given.load(Ordering::Relaxed);
            Some((handle, slot))
        });
        reserved.ok_or_else(exhausted)
    }

    /// Puts what `make` gives in the slot that was recycled last, if that takes no call.
    #[inline(always)]
    pub(super) fn refill(&self, kind: Kind, make: impl FnOnce() -> Option<T>) -> Option<Handle> {
        let _entry = match needs_no_lock(kind) {
            true => None,
            false => Some(VACANCIES.enter_biased()?),
        };
        // SAFETY: as in `with_vacancies`, and `make` makes no handle.
        let latest = unsafe { &mut (*self.vacancies.get()).latest };
        let handle = Handle(*latest);
        let slot = self
            .first
            .get(latest.wrapping_sub(Handle::made(kind, 0).0) as usize)?;
        let value = make()?;
        *latest = slot.given.load(Ordering::Relaxed);
        // SAFETY: this is the handle's slot, which has just left the vacancies.
        unsafe { slot.fill(handle, || value) };
        Some(handle)
    }

    /// The reverse of [`Table::refill`]: vacates a slot that only this handle refers to, if `drain`
    /// gives something. The value is then forgotten, not dropped.
    #[inline(always)]
    pub(super) fn drain<R>(
        &self,
        kind: Kind,
        handle: Handle,
        drain: impl FnOnce(&mut T) -> Option<R>,
    ) -> Option<R> {
        let slot = &self.first[handle.0 as usize % FIRST];
        if !(slot.holds(handle) && slot.references.load(Ordering::Acquire) == 1) {
            return None;
        }
        // SAFETY: the slot is filled, and its one reference is the one that the caller gives up.
        let drained = drain(unsafe { (*slot.value.get()).assume_init_mut() })?;
        slot.label.store(0, Ordering::Relaxed);
        let recycle = |it: &mut Vacancies| {
            (slot.given).store(
                std::mem::replace(&mut it.latest, handle.0),
                Ordering::Relaxed,
            );
        };
        self.with_vacancies(kind, recycle);
        Some(drained)
    }

    #[cold]
    fn grow(&self, kind: Kind, vacancies: &mut Vacancies) -> Option<(Handle, &Slot<T>)> {
        let index = Some(vacancies.next_unused).filter(|index| index >> Handle::INDEX_BITS == 0)?;
        vacancies.next_unused += 1;
        if index as usize >= FIRST && index.is_power_of_two() {
            let slots: Box<[Slot<T>]> = (0..index).map(|_| Slot::vacant()).collect();
            let chunk = &self.later[position(index as usize).0];
            chunk.store(Box::into_raw(slots).cast(), Ordering::Release);
        }
        let handle = Handle::made(kind, index);
        Some((handle, self.place_of(handle)?))
    }

    /// `slot` is the handle's, and vacant.
    #[inline(always)]
    pub(super) fn recycle(&self, kind: Kind, handle: Handle, slot: &Slot<T>) {
        if !handle.is_predefined() {
            self.with_vacancies(kind, |vacancies| {
                slot.given.store(vacancies.latest, Ordering::Relaxed);
                vacancies.latest = handle.0;
            });
        }
    }

    /// Where to put a predefined object.
    pub(super) fn predefined_place(&self, handle: Handle) -> &Slot<T> {
        &self.predefined[handle.index() as usize]
    }

    #[inline(always)]
    fn with_vacancies<R>(&self, kind: Kind, change: impl FnOnce(&mut Vacancies) -> R) -> R {
        // SAFETY: either we hold the lock, or none is needed.
        let change = || change(unsafe { &mut *self.vacancies.get() });
        if needs_no_lock(kind) {
            return change();
        }
        under_lock(change)
    }
}

#[inline(never)]
fn under_lock<R>(work: impl FnOnce() -> R) -> R {
    let _guard = VACANCIES.lock();
    work()
}

/// Only the program's calls make and free requests and messages, and it may have promised one call at a time.
#[inline(always)]
fn needs_no_lock(kind: Kind) -> bool {
    matches!(kind, Kind::Request | Kind::Message) && !is_threaded()
}

#[cold]
fn exhausted() -> Failure {
    let text = "2^26 handles of this kind exist, which is the limit; free some";
    Failure::new(mpi::ERR_NO_MEM, text)
}

impl<T> Slot<T> {
    const fn vacant() -> Slot<T> {
        Slot {
            label: AtomicU64::new(0),
            given: AtomicU32::new(0),
            references: AtomicU32::new(0),
            value: UnsafeCell::new(MaybeUninit::uninit()),
        }
    }

    #[inline(always)]
    fn holds(&self, handle: Handle) -> bool {
        self.label.load(Ordering::Acquire) == u64::from(handle.0) + 1
    }

    #[inline]
    pub fn handle(&self) -> Handle {
        Handle(self.label.load(Ordering::Relaxed).wrapping_sub(1) as u32)
    }

    /// # Safety
    /// This is the handle's slot, which the caller has reserved, or which is predefined and vacant.
    #[inline(always)]
    pub unsafe fn fill(&self, handle: Handle, value: impl FnOnce() -> T) {
        // SAFETY: the slot is vacant, so nobody reads it, and it is the caller's to write.
        unsafe { (*self.value.get()).write(value()) };
        self.given.store(1, Ordering::Relaxed);
        self.references.store(1, Ordering::Relaxed);
        self.label.store(u64::from(handle.0) + 1, Ordering::Release);
    }

    /// # Safety
    /// The slot stays filled while the reference is used.
    #[inline]
    pub unsafe fn value(&self) -> &T {
        // SAFETY: the caller's promise.
        unsafe { (*self.value.get()).assume_init_ref() }
    }

    /// # Safety
    /// The slot is filled, and nobody else uses its value.
    #[inline]
    pub unsafe fn vacate(&self) -> T {
        self.label.store(0, Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe { (*self.value.get()).assume_init_read() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn handles_in_every_chunk_are_distinct_and_are_used_again() {
        static TABLE: Table<usize> = Table::new();
        let make = |number| {
            let (handle, slot) = TABLE.reserve(Kind::Info).unwrap();
            // SAFETY: it has just been reserved.
            unsafe { slot.fill(handle, || number) };
            handle
        };
        let handles: Vec<Handle> = (0..5 * FIRST).map(make).collect();
        for (number, &handle) in handles.iter().enumerate() {
            let slot = TABLE.find(Kind::Info, handle).unwrap();
            // SAFETY: it is filled, and only this thread knows it.
            assert_eq!(unsafe { slot.vacate() }, number);
            TABLE.recycle(Kind::Info, handle, slot);
            assert!(TABLE.find(Kind::Info, handle).is_none());
        }
        assert!((0..5 * FIRST).map(make).eq(handles.into_iter().rev()));
        assert!(
            TABLE
                .find(Kind::Info, Handle::made(Kind::Info, 1 << 25))
                .is_none()
        );
        assert_eq!(position((1 << 26) - 1), (CHUNKS - 1, (1 << 25) - 1));
    }
}
