//! A call to the other side. Its arguments and its answer are words, which each side writes into its
//! own memory and the other reads at once.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};

use smallvec::SmallVec;

/// A value that can be told to the other side. `take` must read exactly what `put` wrote.
pub trait Cross {
    /// What the other side gets.
    type Far;

    fn put(&self, out: &mut Writer);
    fn take(from: &mut Reader) -> Self::Far;
}

#[derive(Default)]
pub struct Writer(SmallVec<[usize; 32]>);

/// Only [`call`] and [`serve`] make one, for the types that were written.
pub struct Reader(*const usize);

const WORD: usize = size_of::<usize>();

impl Writer {
    #[inline]
    pub fn word(&mut self, word: usize) {
        self.0.push(word);
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks::<WORD>();
        let mut last = [0; WORD];
        last[..rest.len()].copy_from_slice(rest);
        self.word(bytes.len());
        (self.0).extend(
            words
                .iter()
                .chain([&last])
                .map(|it| usize::from_ne_bytes(*it)),
        );
    }
}

impl Reader {
    #[inline]
    pub fn word(&mut self) -> usize {
        self.words(1)[0]
    }

    pub fn bytes(&mut self) -> &[u8] {
        let len = self.word();
        // SAFETY: the words hold that many bytes.
        unsafe { std::slice::from_raw_parts(self.words(len / WORD + 1).as_ptr().cast(), len) }
    }

    /// A value that is the same on both sides.
    #[inline]
    pub fn value<T: Cross<Far = T>>(&mut self) -> T {
        T::take(self)
    }

    #[inline]
    fn words(&mut self, count: usize) -> &[usize] {
        let first = self.0;
        self.0 = first.wrapping_add(count);
        // SAFETY: `take` reads only what `put` wrote, and the writer waits meanwhile.
        unsafe { std::slice::from_raw_parts(first, count) }
    }
}

/// Takes the arguments, and passes its answer and `place` to `reply`, once.
pub type Entry = unsafe extern "C" fn(arguments: *const usize, reply: Reply, place: *mut ());
pub type Reply = unsafe extern "C" fn(answer: *const usize, place: *mut ());

/// # Safety
/// `entry` takes the types that `ask` puts, and answers with an `R`.
#[inline]
pub unsafe fn call<R: Cross>(entry: Entry, ask: impl FnOnce(&mut Writer)) -> R::Far {
    unsafe extern "C" fn reply<R: Cross>(answer: *const usize, place: *mut ()) {
        // SAFETY: it is the place below.
        unsafe { place.cast::<R::Far>().write(R::take(&mut Reader(answer))) }
    }
    let (mut arguments, mut place) = (Writer::default(), MaybeUninit::<R::Far>::uninit());
    ask(&mut arguments);
    // SAFETY: the caller's promise, and an entry has replied when it returns.
    unsafe {
        entry(arguments.0.as_ptr(), reply::<R>, place.as_mut_ptr().cast());
        place.assume_init()
    }
}

/// The body of an [`Entry`].
///
/// # Safety
/// The first three come from a [`call`] that put the types that `work` takes, and expects an `R`.
#[inline]
pub unsafe fn serve<R: Cross>(
    arguments: *const usize,
    reply: Reply,
    place: *mut (),
    work: impl FnOnce(&mut Reader) -> R,
) {
    without_unwinding(|| {
        let mut answer = Writer::default();
        work(&mut Reader(arguments)).put(&mut answer);
        // SAFETY: the caller's promise.
        unsafe { reply(answer.0.as_ptr(), place) }
    });
}

/// Neither side can catch the other's panic, or knows what it has in flight.
#[inline]
pub fn without_unwinding(work: impl FnOnce()) {
    if let Err(_panic) = catch_unwind(AssertUnwindSafe(work)) {
        crate::table::end_job_for_panic();
    }
}
