//! Where the objects of one kind live. Finding one takes no lock, and objects never move.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, OnceLock};

use super::{Handle, Kind};
use crate::failure::{Failure, Result};
use crate::mpi;
use crate::process::{is_threaded, lock};

/// The first chunk holds the predefined objects, and each later one as many as all before it.
const CHUNKS: usize = (Handle::INDEX_BITS - Handle::FIRST_INDEX.ilog2() + 1) as usize;
/// No handle has these bits, since no kind has the number 0.
const VACANT: u32 = Handle::MADE;

pub struct Table<T> {
    chunks: [OnceLock<Box<[Slot<T>]>>; CHUNKS],
    /// Reached only through [`Table::with_vacancies`].
    vacancies: UnsafeCell<Vacancies>,
    vacancies_lock: Mutex<()>,
}

struct Vacancies {
    freed: Vec<u32>,
    next_unused: u32,
}

pub(super) struct Slot<T> {
    /// The object's handle while `value` is initialised, and otherwise [`VACANT`].
    handle: AtomicU32,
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

#[inline]
fn position(index: u32) -> (usize, usize) {
    if index < 2 * Handle::FIRST_INDEX {
        return (
            (index / Handle::FIRST_INDEX) as usize,
            (index % Handle::FIRST_INDEX) as usize,
        );
    }
    let magnitude = index.ilog2();
    let chunk = magnitude + 1 - Handle::FIRST_INDEX.ilog2();
    let start = 1 << magnitude;
    (chunk as usize, (index - start) as usize)
}

impl<T> Table<T> {
    pub const fn new() -> Table<T> {
        let vacancies = Vacancies {
            freed: Vec::new(),
            next_unused: Handle::FIRST_INDEX,
        };
        Table {
            chunks: [const { OnceLock::new() }; CHUNKS],
            vacancies: UnsafeCell::new(vacancies),
            vacancies_lock: Mutex::new(()),
        }
    }

    #[inline(always)]
    pub(super) fn find(&self, handle: Handle) -> Option<&Slot<T>> {
        let (chunk, offset) = position(handle.index());
        let slot = self.chunks[chunk].get()?.get(offset)?;
        (slot.handle.load(Ordering::Acquire) == handle.0 && handle.0 != VACANT).then_some(slot)
    }

    /// A handle that names nothing yet, and that nobody else gets until it is recycled.
    #[inline(always)]
    pub(super) fn reserve(&self, kind: Kind) -> Result<Handle> {
        let index = self.with_vacancies(kind, |vacancies| {
            vacancies.freed.pop().or_else(|| {
                let index = vacancies.next_unused;
                (index >> Handle::INDEX_BITS == 0).then(|| vacancies.next_unused += 1)?;
                Some(index)
            })
        });
        index.map(|index| Handle::made(kind, index)).ok_or_else(|| {
            let text = "2^26 handles of this kind exist, which is the limit; free some";
            Failure::new(mpi::ERR_NO_MEM, text)
        })
    }

    #[inline(always)]
    pub(super) fn recycle(&self, kind: Kind, handle: Handle) {
        if !handle.is_predefined() {
            self.with_vacancies(kind, |vacancies| vacancies.freed.push(handle.index()));
        }
    }

    /// # Safety
    /// The handle is reserved by the caller, or predefined and filled only this once.
    #[inline(always)]
    pub(super) unsafe fn fill(&self, handle: Handle, value: impl FnOnce() -> T) -> &Slot<T> {
        let (chunk, offset) = position(handle.index());
        let length = Handle::FIRST_INDEX << chunk.saturating_sub(1);
        let slots =
            self.chunks[chunk].get_or_init(|| (0..length).map(|_| Slot::vacant()).collect());
        let slot = &slots[offset];
        // SAFETY: the slot is vacant, so nobody reads it, and it is the caller's to write.
        unsafe { (*slot.value.get()).write(value()) };
        slot.given.store(1, Ordering::Relaxed);
        slot.references.store(1, Ordering::Relaxed);
        slot.handle.store(handle.0, Ordering::Release);
        slot
    }

    #[inline(always)]
    fn with_vacancies<R>(&self, kind: Kind, change: impl FnOnce(&mut Vacancies) -> R) -> R {
        let _guard = (kind != Kind::Request || is_threaded()).then(|| lock(&self.vacancies_lock));
        // SAFETY: either we hold the lock, or these are requests, which only the program's calls
        // make and free, and it has promised to make one call at a time.
        change(unsafe { &mut *self.vacancies.get() })
    }
}

impl<T> Slot<T> {
    fn vacant() -> Slot<T> {
        Slot {
            handle: AtomicU32::new(VACANT),
            given: AtomicU32::new(0),
            references: AtomicU32::new(0),
            value: UnsafeCell::new(MaybeUninit::uninit()),
        }
    }

    #[inline]
    pub fn handle(&self) -> Handle {
        Handle(self.handle.load(Ordering::Relaxed))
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
    #[inline(always)]
    pub unsafe fn vacate_in_place<R>(&self, salvage: impl FnOnce(&mut T) -> R) -> R {
        self.handle.store(VACANT, Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe {
            let salvaged = salvage((*self.value.get()).assume_init_mut());
            (*self.value.get()).assume_init_drop();
            salvaged
        }
    }

    /// # Safety
    /// The slot is filled, and nobody else uses its value.
    #[inline]
    pub unsafe fn vacate(&self) -> T {
        self.handle.store(VACANT, Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe { (*self.value.get()).assume_init_read() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_cover_every_index_once() {
        assert_eq!(position(0), (0, 0));
        assert_eq!(position(255), (0, 255));
        assert_eq!(position(256), (1, 0));
        assert_eq!(position(511), (1, 255));
        assert_eq!(position(512), (2, 0));
        assert_eq!(position((1 << 26) - 1), (CHUNKS - 1, (1 << 25) - 1));
    }
}
