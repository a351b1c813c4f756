//! Integers that differ between the languages. Logicals do not: C takes any value but 0 for true,
//! and every compiler takes its 1.

use std::slice;

use crate::{Intent, Pointer, c, read, write};

/// Positions in an array of requests, which count from 1.
pub struct Indices {
    first: Pointer,
    count: Option<Pointer>,
}

impl Indices {
    pub unsafe fn one(index: Pointer) -> Indices {
        write(index, c::MPI_UNDEFINED);
        Indices {
            first: index,
            count: None,
        }
    }

    pub unsafe fn some(first: Pointer, count: Pointer) -> Indices {
        // A call that is refused leaves it as it is.
        write(count, c::MPI_UNDEFINED);
        Indices {
            first,
            count: Some(count),
        }
    }

    pub fn as_c(&self) -> Pointer {
        self.first
    }
}

impl Drop for Indices {
    fn drop(&mut self) {
        // SAFETY: these are the call's outputs, and it has written that many indices.
        unsafe {
            for at in 0..self.count.map_or(1, |count| read::<i32>(count)) {
                let index = &mut *self.first.cast::<i32>().offset(at as isize);
                *index += i32::from(*index >= 0);
            }
        }
    }
}

/// The length of a string, in which C counts the final null. Zero means no room in both languages.
pub struct TextLength(Pointer);

impl TextLength {
    pub unsafe fn new(place: Pointer) -> TextLength {
        let length: i32 = read(place);
        write(place, length.saturating_add((length > 0).into()));
        TextLength(place)
    }

    pub fn as_c(&self) -> Pointer {
        self.0
    }
}

impl Drop for TextLength {
    fn drop(&mut self) {
        // SAFETY: `new` was promised an integer.
        let length = unsafe { &mut *self.0.cast::<i32>() };
        *length -= i32::from(*length > 0);
    }
}

/// The addresses of MPI 1, which are default integers. They wrap, so that differences stay right.
pub struct Widened {
    place: *mut i32,
    wide: Vec<i64>,
    intent: Intent,
}

impl Widened {
    pub unsafe fn new(place: Pointer, length: usize, intent: Intent) -> Widened {
        let place = place.cast::<i32>();
        let wide = match intent {
            Intent::OUT => vec![0; length],
            _ if length == 0 => Vec::new(),
            _ => slice::from_raw_parts(place, length)
                .iter()
                .map(|&it| it.into())
                .collect(),
        };
        Widened {
            place,
            wide,
            intent,
        }
    }

    pub fn as_c(&mut self) -> Pointer {
        self.wide.as_mut_ptr().cast()
    }
}

impl Drop for Widened {
    fn drop(&mut self) {
        if self.intent != Intent::IN {
            for (index, value) in self.wide.iter().enumerate() {
                // SAFETY: `new` was promised an array of this length.
                unsafe { self.place.add(index).write(*value as i32) };
            }
        }
    }
}
