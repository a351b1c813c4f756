//! Handles, which are integers in Fortran.

use smallvec::SmallVec;

use crate::{Intent, Pointer};

pub trait Kind {
    /// The handle in C.
    type C: Copy;
    const NULL: i32;

    fn to_c(handle: i32) -> Self::C;
    fn from_c(handle: Self::C) -> i32;
}

/// One handle or an array of them, which C gets by address.
pub struct Handles<K: Kind> {
    place: *mut i32,
    converted: SmallVec<[K::C; 8]>,
    intent: Intent,
}

impl<K: Kind> Handles<K> {
    /// Where C's handles are Fortran's, nothing is copied.
    const ARE_ALIKE: bool = size_of::<K::C>() == size_of::<i32>();

    #[inline]
    pub unsafe fn new(place: Pointer, length: impl FnOnce() -> usize, intent: Intent) -> Self {
        let place = place.cast::<i32>();
        let mut converted = SmallVec::new();
        if !Self::ARE_ALIKE {
            for index in 0..length() {
                converted.push(K::to_c(match intent {
                    Intent::OUT => K::NULL,
                    Intent::IN | Intent::INOUT => place.add(index).read(),
                }));
            }
        }
        Handles {
            place,
            converted,
            intent,
        }
    }

    #[inline]
    pub fn as_c(&mut self) -> Pointer {
        match Self::ARE_ALIKE {
            true => self.place.cast(),
            false => self.converted.as_mut_ptr().cast(),
        }
    }
}

impl<K: Kind> Drop for Handles<K> {
    #[inline]
    fn drop(&mut self) {
        if self.intent != Intent::IN {
            for (index, handle) in self.converted.iter().enumerate() {
                // SAFETY: `new` was promised an array of this length.
                unsafe { self.place.add(index).write(K::from_c(*handle)) };
            }
        }
    }
}
