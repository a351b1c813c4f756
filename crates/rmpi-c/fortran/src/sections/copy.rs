//! A contiguous copy of an array section.

use std::cell::UnsafeCell;
use std::slice;

use super::descriptor::Layout;
use crate::{Pointer, c};

pub struct Staged {
    layout: Layout,
    /// What MPI works on, aligned for any element.
    copy: Box<[UnsafeCell<u128>]>,
    /// What the section held. Only bytes that MPI changes go back, because the program may use the
    /// elements that are no part of the operation, and may have passed a constant.
    original: Vec<u8>,
}

impl Staged {
    pub unsafe fn new(layout: Layout) -> Staged {
        let bytes = (layout.run * layout.runs()) as usize;
        let copy = (0..bytes.div_ceil(size_of::<u128>()))
            .map(|_| UnsafeCell::new(0))
            .collect();
        let mut staged = Staged {
            layout,
            copy,
            original: Vec::with_capacity(bytes),
        };
        staged.load();
        staged
    }

    pub fn address(&self) -> Pointer {
        UnsafeCell::raw_get(self.copy.as_ptr()).cast()
    }

    unsafe fn load(&mut self) {
        let length = self.layout.run as usize;
        self.original.clear();
        (self.layout).each_run(|run| self.original.extend(slice::from_raw_parts(run, length)));
        (self.address().cast::<u8>()).copy_from(self.original.as_ptr(), self.original.len());
    }

    pub unsafe fn store(&mut self) {
        let copy = slice::from_raw_parts(self.address().cast::<u8>(), self.original.len());
        if copy == self.original {
            return;
        }
        let mut bytes = copy.iter().zip(&mut self.original);
        self.layout.each_run(|run| {
            for (offset, (new, old)) in (0..self.layout.run).zip(&mut bytes) {
                if new != old {
                    *old = *new;
                    run.offset(offset).write(*new);
                }
            }
        });
    }

    /// Returns an error code.
    pub unsafe fn leave_to(self: Box<Self>, request: Pointer) -> i32 {
        c::MPII_Request_watch(
            request,
            follow as Pointer,
            release as Pointer,
            Box::into_raw(self).cast(),
        )
    }
}

unsafe extern "C" fn follow(staged: &mut Staged, has_ended: bool) {
    match has_ended {
        true => staged.store(),
        false => staged.load(),
    }
}

unsafe extern "C" fn release(_staged: Box<Staged>) {}
