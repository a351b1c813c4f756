//! The size and bounds of a datatype, and MPI's rules for deriving them from those of its parts.

use crate::Block;
use crate::builtin::{Builtin, Form};
use crate::error::{DatatypeError, Result};

/// One end of a type. A fixed bound came from a marker or from resizing, and beats any other.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bound {
    pub at: isize,
    pub fixed: bool,
}

impl Bound {
    const fn natural(at: usize) -> Bound {
        Bound {
            at: at as isize,
            fixed: false,
        }
    }

    fn outermost(self, other: Bound, pick: fn(isize, isize) -> isize) -> Bound {
        match (self.fixed, other.fixed) {
            (true, false) => self,
            (false, true) => other,
            _ => Bound {
                at: pick(self.at, other.at),
                ..self
            },
        }
    }
}

/// What is known of a type without walking it. Its extents and its size fit in an `isize`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub size: usize,
    pub lower: Bound,
    pub upper: Bound,
    pub true_lower: isize,
    pub true_upper: isize,
    pub alignment: usize,
    /// The type of every element, if they all have the same.
    pub element: Option<Builtin>,
    /// The most items that are together one run of memory, in order: 0, 1 or `usize::MAX`.
    pub contiguous_items: usize,
}

impl Shape {
    pub const EMPTY: Shape = Shape {
        size: 0,
        lower: Bound::natural(0),
        upper: Bound::natural(0),
        true_lower: 0,
        true_upper: 0,
        alignment: 1,
        element: None,
        contiguous_items: usize::MAX,
    };

    pub const fn of_builtin(builtin: Builtin) -> Shape {
        let size = builtin.size();
        let (alignment, end) = match builtin.form() {
            Form::Scalar(bytes) => (bytes, size),
            Form::Array(part, _) => (part.size(), size),
            Form::Pair(value, index) => {
                let alignment = if value.size() > index.size() {
                    value.size()
                } else {
                    index.size()
                };
                (alignment, alignment + index.size())
            }
            Form::Marker => {
                let mut shape = Shape::EMPTY;
                shape.lower.fixed = matches!(builtin, Builtin::LowerBound);
                shape.upper.fixed = !shape.lower.fixed;
                return shape;
            }
        };
        let mut shape = Shape {
            size,
            upper: Bound::natural(end.next_multiple_of(alignment)),
            true_upper: end as isize,
            alignment,
            element: Some(builtin),
            ..Shape::EMPTY
        };
        shape.note_contiguity(end == size);
        shape
    }

    #[inline]
    pub const fn extent(&self) -> isize {
        self.upper.at - self.lower.at
    }

    pub const fn note_contiguity(&mut self, item_is_one_run: bool) {
        self.contiguous_items = match item_is_one_run {
            false => 0,
            true if self.size == 0 || self.extent() == self.size as isize => usize::MAX,
            true => 1,
        };
    }

    /// Whether the type map has neither data nor markers.
    fn is_blank(&self) -> bool {
        self.size == 0 && !self.lower.fixed && !self.upper.fixed
    }

    /// The shape of `count` copies, the first at `displacement` and the others `stride` apart.
    pub fn repeated(&self, displacement: isize, count: usize, stride: isize) -> Result<Shape> {
        if count == 0 || self.is_blank() {
            return Ok(Shape::EMPTY);
        }
        let last = fit(displacement as i128 + (count as i128 - 1) * stride as i128)?;
        self.spread(displacement.min(last), displacement.max(last), count)
    }

    /// The shape of `count` copies, of which the outermost lie at `lowest` and `highest`.
    fn spread(&self, lowest: isize, highest: isize, count: usize) -> Result<Shape> {
        let down = |at: isize| fit(at as i128 + lowest as i128);
        let up = |at: isize| fit(at as i128 + highest as i128);
        let mut shape = *self;
        shape.size = self
            .size
            .checked_mul(count)
            .ok_or(DatatypeError::Overflow)?;
        shape.lower.at = down(self.lower.at)?;
        shape.upper.at = up(self.upper.at)?;
        if self.size > 0 {
            shape.true_lower = down(self.true_lower)?;
            shape.true_upper = up(self.true_upper)?;
        }
        shape.checked()
    }

    /// The shape of these blocks of items. Only the outermost items bear on the bounds.
    pub fn placed(&self, blocks: &[Block]) -> Result<Shape> {
        let (mut lowest, mut highest, mut items) = (isize::MAX, isize::MIN, 0_usize);
        for block in blocks
            .iter()
            .filter(|block| block.count > 0 && !self.is_blank())
        {
            let first = block.displacement;
            let last = fit(first as i128 + (block.count as i128 - 1) * self.extent() as i128)?;
            lowest = lowest.min(first.min(last));
            highest = highest.max(first.max(last));
            items = items.saturating_add(block.count);
        }
        match items {
            0 => Ok(Shape::EMPTY),
            _ => self.spread(lowest, highest, items),
        }
    }

    /// The shape of both type maps together.
    pub fn joined(&self, other: &Shape) -> Result<Shape> {
        if self.is_blank() || other.is_blank() {
            return Ok(if self.is_blank() { *other } else { *self });
        }
        let mut shape = if self.size == 0 { *other } else { *self };
        shape.lower = self.lower.outermost(other.lower, isize::min);
        shape.upper = self.upper.outermost(other.upper, isize::max);
        if self.size > 0 && other.size > 0 {
            shape.size = self.size + other.size;
            shape.true_lower = self.true_lower.min(other.true_lower);
            shape.true_upper = self.true_upper.max(other.true_upper);
            shape.alignment = self.alignment.max(other.alignment);
            shape.element = self.element.filter(|_| self.element == other.element);
        }
        shape.checked()
    }

    /// Rounds the extent up as a C compiler pads a struct, unless a bound is fixed.
    pub fn padded(mut self) -> Result<Shape> {
        if !self.lower.fixed && !self.upper.fixed {
            let extent = self
                .extent()
                .unsigned_abs()
                .next_multiple_of(self.alignment);
            self.upper.at = fit(self.lower.at as i128 + extent as i128)?;
        }
        self.checked()
    }

    pub fn resized(mut self, lower_bound: isize, extent: isize) -> Result<Shape> {
        self.lower = Bound {
            at: lower_bound,
            fixed: true,
        };
        self.upper = Bound {
            at: fit(lower_bound as i128 + extent as i128)?,
            fixed: true,
        };
        Ok(self)
    }

    fn checked(self) -> Result<Shape> {
        fit(self.size as i128)?;
        fit(self.upper.at as i128 - self.lower.at as i128)?;
        fit(self.true_upper as i128 - self.true_lower as i128)?;
        Ok(self)
    }
}

/// Narrows the result of wide arithmetic to a displacement.
pub(crate) fn fit(value: i128) -> Result<isize> {
    isize::try_from(value).map_err(|_| DatatypeError::Overflow)
}
