//! Strings, which Fortran pads with blanks where C ends them with a null.

use std::ptr::null_mut;
use std::slice;

use crate::{Pointer, c, sentinels};

pub struct InText(Vec<u8>);

impl InText {
    pub unsafe fn new(text: Pointer, length: i32, keeps_indent: bool) -> InText {
        let mut text: &[u8] = match length {
            ..=0 => &[],
            _ => slice::from_raw_parts(text.cast(), length as usize),
        };
        while let [rest @ .., b' '] = text {
            text = rest;
        }
        while let ([b' ', rest @ ..], false) = (text, keeps_indent) {
            text = rest;
        }
        InText([text, b"\0"].concat())
    }

    pub fn as_c(&mut self) -> Pointer {
        self.0.as_mut_ptr().cast()
    }
}

pub struct OutText {
    place: *mut u8,
    length: usize,
    room: Vec<u8>,
}

impl OutText {
    /// C writes no longer string than one of these, or than the program says it has room for.
    const LIMITS: [i32; 3] = [
        c::MPI_MAX_LIBRARY_VERSION_STRING,
        c::MPI_MAX_INFO_VAL,
        c::MPI_MAX_PORT_NAME,
    ];

    pub unsafe fn new(place: Pointer, length: i32) -> OutText {
        let length = length.max(0) as usize;
        let longest = OutText::LIMITS.into_iter().sum::<i32>() as usize;
        // It has no null until C writes a string.
        OutText {
            place: place.cast(),
            length,
            room: vec![b' '; longest + length],
        }
    }

    pub fn as_c(&mut self) -> Pointer {
        self.room.as_mut_ptr().cast()
    }
}

impl Drop for OutText {
    fn drop(&mut self) {
        if let Some(end) = self.room.iter().position(|&byte| byte == 0) {
            let kept = end.min(self.length);
            // SAFETY: `new` was promised a string of this length.
            unsafe {
                self.place.copy_from(self.room.as_ptr(), kept);
                self.place.add(kept).write_bytes(b' ', self.length - kept);
            }
        }
    }
}

/// The commands or arguments of a spawn, for `count` programs.
#[derive(Default)]
pub struct Texts {
    /// As C takes them, ended by a null pointer. Without any, C gets a null pointer itself.
    pointers: Vec<Pointer>,
    _texts: Vec<InText>,
    _lists: Vec<Texts>,
}

impl Texts {
    pub unsafe fn array_of_commands(first: Pointer, length: i32, count: usize) -> Texts {
        Texts::of(every(first, length, 1).take(count).collect())
    }

    pub unsafe fn argv(first: Pointer, length: i32, count: usize) -> Texts {
        match count == 0 || sentinels::is_no_arguments(first) {
            true => Texts::default(),
            false => Texts::until_blank(first, length, 1),
        }
    }

    /// Each program's arguments are a row of the array.
    pub unsafe fn array_of_argv(first: Pointer, length: i32, count: usize) -> Texts {
        if sentinels::is_no_arguments(first) {
            return Texts::default();
        }
        let row = |row| Texts::until_blank(first.byte_add(row * length as usize), length, count);
        let mut lists = Vec::from_iter((0..count).map(row));
        Texts {
            pointers: lists.iter_mut().map(Texts::as_c).collect(),
            _lists: lists,
            _texts: Vec::new(),
        }
    }

    unsafe fn until_blank(first: Pointer, length: i32, step: usize) -> Texts {
        Texts::of(
            every(first, length, step)
                .take_while(|text| text.0 != b"\0")
                .collect(),
        )
    }

    fn of(mut texts: Vec<InText>) -> Texts {
        let pointers = texts
            .iter_mut()
            .map(InText::as_c)
            .chain([null_mut()])
            .collect();
        Texts {
            pointers,
            _texts: texts,
            _lists: Vec::new(),
        }
    }

    pub fn as_c(&mut self) -> Pointer {
        match self.pointers.is_empty() {
            true => null_mut(),
            false => self.pointers.as_mut_ptr().cast(),
        }
    }
}

/// Every `step`th string of an array. The caller stops at its end.
unsafe fn every(first: Pointer, length: i32, step: usize) -> impl Iterator<Item = InText> {
    (0..).map(move |index| {
        InText::new(
            first.byte_add(index * step * length as usize),
            length,
            false,
        )
    })
}
