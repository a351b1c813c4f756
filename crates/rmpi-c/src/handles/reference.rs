//! References to the objects behind handles.
//!
//! A [`Ref`] leans on the program's own handle, which MPI forbids it to free during a call that
//! uses it. So a `Ref` must not outlive the call that found it, nor be used after
//! [`free`](Ref::free). Whatever keeps an object for longer holds an [`Owned`].
#![allow(unsafe_code)]

use std::ops::Deref;
use std::sync::atomic::Ordering;

use super::table::Slot;
use super::{Handle, Kind, Table};
use crate::failure::{Failure, Result};
use crate::{Constant, mpi, process};

/// Something that a handle names. Implement it with [`object!`].
pub trait Object: Send + Sync + Sized + 'static {
    const KIND: Kind;
    fn table() -> &'static Table<Self>;
    /// Makes the predefined objects that exist even before `MPI_Init`.
    fn predefine() {}
}

/// `object!(Type, Kind)`, or `object!(Type, Kind, function)` with a function that makes the
/// predefined objects when one is first named.
macro_rules! object {
    ($type:ty, $kind:ident $(, $predefine:path)?) => {
        impl $crate::handles::Object for $type {
            const KIND: $crate::handles::Kind = $crate::handles::Kind::$kind;

            #[inline]
            fn table() -> &'static $crate::handles::Table<Self> {
                static TABLE: $crate::handles::Table<$type> = $crate::handles::Table::new();
                &TABLE
            }

            $(fn predefine() {
                static ONCE: std::sync::Once = std::sync::Once::new();
                ONCE.call_once($predefine);
            })?
        }
    };
}
pub(crate) use object;

pub struct Ref<T: Object>(&'static Slot<T>);

impl<T: Object> Clone for Ref<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: Object> Copy for Ref<T> {}

impl<T: Object> Deref for Ref<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: by the module's rule, the program's handle or an `Owned` keeps the slot filled.
        unsafe { self.0.value() }
    }
}

impl<T: Object> Ref<T> {
    /// Makes an object, whose one handle the caller gives to the program.
    #[inline(always)]
    pub fn new(value: T) -> Result<Ref<T>> {
        Ok(Reserved::new()?.fill(value))
    }

    /// Makes a predefined object, unless this ABI lacks it or it has another name. Calls for one
    /// kind do not overlap.
    pub fn predefine(constant: Constant, value: T) {
        let handle = Handle::of(constant);
        if !constant.is(Constant::ABSENT) && T::table().find(T::KIND, handle).is_none() {
            // SAFETY: the handle is predefined and was not filled before.
            unsafe { T::table().predefined_place(handle).fill(handle, || value) };
        }
    }

    #[inline(always)]
    pub fn find(handle: Handle) -> Option<Ref<T>> {
        T::table()
            .find(T::KIND, handle)
            .map(Ref)
            .or_else(|| Ref::find_predefined(handle))
    }

    /// Like [`find`](Self::find) with no call, and so blind to some objects.
    #[inline(always)]
    pub fn find_near(handle: Handle) -> Option<Ref<T>> {
        T::table().find_near(T::KIND, handle).map(Ref)
    }

    /// Like [`new`](Self::new) with no call. It may decline, and then does not ask `make`.
    #[inline(always)]
    pub fn new_near(make: impl FnOnce() -> Option<T>) -> Option<Handle> {
        T::table().refill(T::KIND, make)
    }

    #[cold]
    fn find_predefined(handle: Handle) -> Option<Ref<T>> {
        T::predefine();
        T::table().find(T::KIND, handle).map(Ref)
    }

    /// Like [`find`](Self::find), with an error that names the argument.
    #[inline(always)]
    pub fn named(handle: Handle, argument: &'static str) -> Result<Ref<T>> {
        Ref::find(handle).ok_or_else(|| invalid(T::KIND, handle).about(argument))
    }

    #[inline]
    pub fn handle(self) -> Handle {
        self.0.handle()
    }

    pub fn keep(self) -> Owned<T> {
        self.0.references.fetch_add(1, Ordering::Relaxed);
        Owned(self)
    }

    /// One more copy of the handle for the program, which it frees separately.
    pub fn give(self) -> Ref<T> {
        self.0.given.fetch_add(1, Ordering::Relaxed);
        self.0.references.fetch_add(1, Ordering::Relaxed);
        self
    }

    /// Whether [`free`](Self::free) would take the program's last handle.
    pub fn is_last_given(self) -> bool {
        self.0.given.load(Ordering::Relaxed) == 1
    }

    /// Takes back one of the program's handles. A predefined object stays.
    pub fn free(self) -> Result {
        if self.handle().is_predefined() {
            return Ok(());
        }
        let fewer = |given: u32| given.checked_sub(1);
        match self
            .0
            .given
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, fewer)
        {
            Ok(_) => drop(Owned(self)),
            Err(_) => return Err(invalid(T::KIND, self.handle())),
        }
        Ok(())
    }

    #[inline(always)]
    fn is_only_reference(self) -> bool {
        self.0.references.load(Ordering::Acquire) == 1 && self.is_last_given()
    }

    /// Frees the handle with no call, if nothing else refers to the object and `drain` gives something.
    /// That must leave nothing to drop. It may decline, and then does not ask `drain`.
    #[inline(always)]
    pub fn free_near<R>(handle: Handle, drain: impl FnOnce(&mut T) -> Option<R>) -> Option<R> {
        T::table().drain(T::KIND, handle, drain)
    }

    /// Ends a predefined object, unless something still refers to it.
    pub fn retire(self) {
        if self.is_only_reference() {
            // SAFETY: nothing else refers to it.
            drop(unsafe { self.remove() });
        }
    }

    /// # Safety
    /// Nothing else refers to the object.
    #[inline(always)]
    unsafe fn remove(self) -> T {
        let handle = self.handle();
        // SAFETY: the caller's promise.
        let value = unsafe { self.0.vacate() };
        T::table().recycle(T::KIND, handle, self.0);
        value
    }
}

#[cold]
fn invalid(kind: Kind, handle: Handle) -> Failure {
    // A library of another ABI may have been loaded since ours was.
    crate::refuse_mixed_abis();
    let is_initial =
        kind == Kind::Comm && (handle.is(mpi::COMM_WORLD) || handle.is(mpi::COMM_SELF));
    if is_initial {
        return process::not_running();
    }
    let text = match handle.is(kind.null()) {
        true => format!("it is {}", kind.null().name),
        false => format!(
            "{:#x} is not a valid {kind:?} handle; was it freed, or never set?",
            handle.0
        ),
    };
    Failure::new(kind.error_class(), text)
}

/// Keeps an object, and its handle's meaning, after the program has freed it.
pub struct Owned<T: Object>(Ref<T>);

impl<T: Object> Owned<T> {
    /// The object itself, if this was the last reference to it.
    pub fn into_inner(self) -> Option<T> {
        std::mem::ManuallyDrop::new(self).release()
    }

    /// Called once, at the end of this reference.
    fn release(&mut self) -> Option<T> {
        let was_last = self.0.0.references.fetch_sub(1, Ordering::AcqRel) == 1;
        // SAFETY: nothing else refers to it.
        was_last.then(|| unsafe { self.0.remove() })
    }
}

impl<T: Object> Deref for Owned<T> {
    type Target = Ref<T>;

    fn deref(&self) -> &Ref<T> {
        &self.0
    }
}

impl<T: Object> Clone for Owned<T> {
    fn clone(&self) -> Self {
        self.0.keep()
    }
}

impl<T: Object> Drop for Owned<T> {
    fn drop(&mut self) {
        drop(self.release());
    }
}

/// A handle for an object that does not exist yet.
pub struct Reserved<T: Object>(Handle, &'static Slot<T>);

impl<T: Object> Reserved<T> {
    #[inline(always)]
    pub fn new() -> Result<Reserved<T>> {
        let (handle, slot) = T::table().reserve(T::KIND)?;
        Ok(Reserved(handle, slot))
    }

    #[inline(always)]
    pub fn fill(self, value: T) -> Ref<T> {
        self.fill_with(|| value)
    }

    /// Builds the object where it will live.
    #[inline(always)]
    pub fn fill_with(self, value: impl FnOnce() -> T) -> Ref<T> {
        let Reserved(handle, slot) = *std::mem::ManuallyDrop::new(self);
        // SAFETY: the reservation was ours, and this uses it up.
        unsafe { slot.fill(handle, value) };
        Ref(slot)
    }
}

impl<T: Object> Drop for Reserved<T> {
    #[inline(always)]
    fn drop(&mut self) {
        T::table().recycle(T::KIND, self.0, self.1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Label(&'static str);
    object!(Label, Info);

    #[test]
    fn an_object_lives_until_the_program_and_the_library_let_go() {
        let object = Ref::new(Label("kept")).unwrap();
        let handle = object.handle();
        let kept = object.keep();
        object.free().unwrap();
        assert!(
            kept.free().is_err(),
            "a second free must not take the library's reference"
        );
        assert_eq!(
            Ref::<Label>::find(handle).map(|found| (*found).0),
            Some("kept")
        );
        drop(kept);
        for bits in [handle.to_c(), 0, -1, 0xc000_0000, 0x1234_5678] {
            assert!(Ref::<Label>::find(Handle::from_c(bits)).is_none());
        }
    }
}
