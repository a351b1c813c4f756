//! Data that a scope or an epoch holds, so that its operations can borrow it.
#![allow(unsafe_code)]

use std::cell::RefCell;

use crate::Data;

/// Boxes of any types, each with the function that frees it.
#[derive(Default)]
pub(crate) struct Kept(RefCell<Vec<(*mut (), Free)>>);

type Free = unsafe fn(*mut ());

impl Kept {
    /// Holds `data` until `self` is dropped. By then what it borrows may be gone, which the
    /// destructor of a [`Data`] does not mind.
    #[allow(clippy::mut_from_ref)]
    pub(crate) fn keep<'a, D: Data + 'a>(&'a self, data: D) -> &'a mut D {
        let data = Box::into_raw(Box::new(data));
        // SAFETY: it is called once, with this pointer.
        let free: Free = |data| drop(unsafe { Box::from_raw(data.cast::<D>()) });
        self.0.borrow_mut().push((data.cast(), free));
        // SAFETY: nothing else reaches the box while `self` is borrowed.
        unsafe { &mut *data }
    }
}

impl Drop for Kept {
    #[inline]
    fn drop(&mut self) {
        // Later data may be a view of earlier data.
        while let Some((data, free)) = self.0.get_mut().pop() {
            // SAFETY: the two belong together, and every borrow from `keep` has ended.
            unsafe { free(data) };
        }
    }
}
