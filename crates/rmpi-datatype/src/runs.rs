//! The contiguous pieces of a layout, for those who move bytes themselves: files and windows.

use crate::Datatype;
use crate::plan::Visitor;

/// Bytes that are consecutive both in memory and in the packed stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    /// Where they begin, from the base of the first item.
    pub displacement: isize,
    /// How many there are; never zero.
    pub len: usize,
}

impl Run {
    fn absorb(&mut self, next: Run) -> bool {
        let touches = self.displacement.wrapping_add_unsigned(self.len) == next.displacement;
        if touches {
            self.len += next.len;
        }
        touches
    }
}

/// The iterator of [`Datatype::runs`].
#[derive(Clone, Debug)]
pub struct Runs {
    datatype: Datatype,
    offset: usize,
    end: usize,
    ahead: Option<Run>,
}

impl Datatype {
    /// The longest runs that make up `len` bytes from `offset` of the packed stream of as many
    /// items as that takes. A type without data has none.
    pub fn runs(&self, offset: usize, len: usize) -> Runs {
        let len = if self.size() == 0 { 0 } else { len };
        Runs {
            datatype: self.clone(),
            offset,
            end: offset.saturating_add(len),
            ahead: None,
        }
    }

    /// Calls `visit` with each of [`runs`](Self::runs), several times faster than iterating.
    pub fn for_each_run(&self, offset: usize, len: usize, mut visit: impl FnMut(Run)) {
        if self.is_contiguous(usize::MAX) {
            return self.runs(offset, len).for_each(visit);
        }
        let mut joiner = Joiner {
            open: None,
            visit: &mut visit,
        };
        self.plan()
            .walk_copies(0, self.extent(), offset, len, &mut joiner);
        joiner.open.into_iter().for_each(visit);
    }
}

impl Runs {
    fn next_piece(&mut self) -> Option<Run> {
        let left = self.end - self.offset;
        if left == 0 {
            return None;
        }
        let (displacement, len) = self
            .datatype
            .plan()
            .locate(self.datatype.extent(), self.offset);
        let len = if self.datatype.is_contiguous(usize::MAX) {
            left
        } else {
            len.min(left)
        };
        self.offset += len;
        Some(Run { displacement, len })
    }
}

impl Iterator for Runs {
    type Item = Run;

    fn next(&mut self) -> Option<Run> {
        let mut run = self.ahead.take().or_else(|| self.next_piece())?;
        while let Some(next) = self.next_piece() {
            if !run.absorb(next) {
                self.ahead = Some(next);
                break;
            }
        }
        Some(run)
    }
}

struct Joiner<F> {
    open: Option<Run>,
    visit: F,
}

impl<F: FnMut(Run)> Visitor for Joiner<F> {
    #[inline]
    fn run(&mut self, displacement: isize, len: usize) {
        let next = Run { displacement, len };
        if !self.open.as_mut().is_some_and(|open| open.absorb(next))
            && let Some(finished) = self.open.replace(next)
        {
            (self.visit)(finished);
        }
    }
}
