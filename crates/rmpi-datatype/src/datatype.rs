//! The datatype handle and what can be asked of it.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};

use crate::error::{DatatypeError, Result};
use crate::plan::Plan;
use crate::shape::Shape;
use crate::{Builtin, Signature};

/// Where the bytes of one item lie. Immutable, ready for use once built, and cheap to clone.
///
/// Two datatypes are equal when they are the same built-in or clones of one derived type.
#[derive(Clone)]
pub struct Datatype(pub(crate) Kind);

#[derive(Clone)]
pub(crate) enum Kind {
    Builtin(Builtin),
    Derived(Arc<Derived>),
}

pub(crate) struct Derived {
    pub shape: Shape,
    pub layout: Layout,
    pub plan: Plan,
    pub signature: Signature,
    pub external32_size: usize,
    pub depth: usize,
    pub twin: AssertUnwindSafe<OnceLock<Box<dyn Any + Send + Sync>>>,
}

/// How a derived type is made of others. Every constructor comes down to these four.
#[derive(Clone, Debug)]
pub enum Layout {
    /// Equal blocks at equal distances.
    Vector {
        /// The number of blocks.
        count: usize,
        /// The items in each block.
        block_len: usize,
        /// The bytes from the start of one block to the start of the next.
        stride: isize,
        /// The type of the items.
        item: Datatype,
    },
    /// Blocks of one type, anywhere.
    Indexed {
        /// The blocks, in the order in which they are packed.
        blocks: Vec<Block>,
        /// The type of the items.
        item: Datatype,
    },
    /// Blocks of any types, anywhere, padded like a C struct.
    Struct(Vec<Field>),
    /// Another type with new bounds.
    Resized {
        /// The new lower bound.
        lower_bound: isize,
        /// The new extent.
        extent: isize,
        /// The type whose data it has.
        item: Datatype,
    },
}

/// Consecutive items in an indexed type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    /// Where the first lies, in bytes.
    pub displacement: isize,
    /// How many there are.
    pub count: usize,
}

/// Consecutive items in a struct type.
#[derive(Clone, Debug)]
pub struct Field {
    /// Where the first lies, in bytes.
    pub displacement: isize,
    /// How many there are.
    pub count: usize,
    /// Their type.
    pub datatype: Datatype,
}

impl Layout {
    /// The types that this one is made of, in order, each with its number of items.
    pub(crate) fn parts(&self) -> impl Iterator<Item = (usize, &Datatype)> {
        let (only, fields) = match self {
            // Counts can saturate only for items without data, where they do not matter.
            Layout::Vector {
                count,
                block_len,
                item,
                ..
            } => (Some((count.saturating_mul(*block_len), item)), &[][..]),
            Layout::Indexed { blocks, item } => {
                let count = blocks
                    .iter()
                    .fold(0, |sum, block| block.count.saturating_add(sum));
                (Some((count, item)), &[][..])
            }
            Layout::Resized { item, .. } => (Some((1, item)), &[][..]),
            Layout::Struct(fields) => (None, &fields[..]),
        };
        only.into_iter()
            .chain(fields.iter().map(|field| (field.count, &field.datatype)))
    }
}

impl Datatype {
    /// Uninterpreted bytes.
    pub const BYTE: Datatype = Datatype::builtin(Builtin::Byte);

    /// A predefined type.
    #[inline]
    pub const fn builtin(builtin: Builtin) -> Datatype {
        Datatype(Kind::Builtin(builtin))
    }

    /// The predefined type that this is, unless it is derived.
    #[inline]
    pub fn as_builtin(&self) -> Option<Builtin> {
        match self.0 {
            Kind::Builtin(builtin) => Some(builtin),
            Kind::Derived(_) => None,
        }
    }

    /// How this type is made of others, unless it is predefined.
    pub fn layout(&self) -> Option<&Layout> {
        match &self.0 {
            Kind::Builtin(_) => None,
            Kind::Derived(derived) => Some(&derived.layout),
        }
    }

    /// What stands for a derived type in another library. `make` makes it once, and it is dropped
    /// with the type.
    #[doc(hidden)]
    pub fn twin<T: Any + Send + Sync>(&self, make: impl FnOnce() -> T) -> Option<&T> {
        match &self.0 {
            Kind::Builtin(_) => None,
            Kind::Derived(derived) => {
                (derived.twin.get_or_init(|| Box::new(make()))).downcast_ref()
            }
        }
    }

    /// The predefined type of all the data, if there is data and it has a single type.
    #[inline]
    pub fn element(&self) -> Option<Builtin> {
        self.shape().element
    }

    /// The bytes of data in one item.
    #[inline]
    pub fn size(&self) -> usize {
        self.shape().size
    }

    /// The distance from one item to the next.
    #[inline]
    pub fn extent(&self) -> isize {
        self.shape().extent()
    }

    /// Where an item nominally begins.
    #[inline]
    pub fn lower_bound(&self) -> isize {
        self.shape().lower.at
    }

    /// Where an item nominally ends.
    pub fn upper_bound(&self) -> isize {
        self.shape().upper.at
    }

    /// The displacement of the lowest byte of data.
    #[inline]
    pub fn true_lower_bound(&self) -> isize {
        self.shape().true_lower
    }

    /// The distance from the lowest byte of data to just past the highest.
    #[inline]
    pub fn true_extent(&self) -> isize {
        self.shape().true_upper - self.shape().true_lower
    }

    /// The strictest alignment among the elements.
    pub fn alignment(&self) -> usize {
        self.shape().alignment
    }

    /// Whether `count` items lie in one run of memory, in order, from the true lower bound.
    #[inline]
    pub fn is_contiguous(&self, count: usize) -> bool {
        count <= self.shape().contiguous_items
    }

    /// Whether items lie back to back from displacement zero, as in a Rust slice without padding.
    #[inline]
    pub fn is_dense(&self) -> bool {
        self.is_contiguous(usize::MAX) && self.true_lower_bound() == 0
    }

    /// The packed size of `count` items.
    #[inline]
    pub fn packed_size(&self, count: usize) -> Result<usize> {
        match self.size().checked_mul(count) {
            Some(bytes) if bytes <= isize::MAX as usize => Ok(bytes),
            _ => Err(DatatypeError::Overflow),
        }
    }

    /// The least range of displacements that holds all the data of `count` items.
    #[inline]
    pub fn span(&self, count: usize) -> Result<Range<isize>> {
        let shape = self.shape();
        if count == 0 || shape.size == 0 {
            return Ok(0..0);
        }
        let span = || {
            let last = isize::try_from(count - 1)
                .ok()?
                .checked_mul(shape.extent())?;
            let start = shape.true_lower.checked_add(last.min(0))?;
            let end = shape.true_upper.checked_add(last.max(0))?;
            end.checked_sub(start).map(|_| start..end)
        };
        span().ok_or(DatatypeError::Overflow)
    }

    #[inline]
    pub(crate) fn shape(&self) -> &Shape {
        match &self.0 {
            Kind::Builtin(builtin) => builtin.shape(),
            Kind::Derived(derived) => &derived.shape,
        }
    }

    pub(crate) fn plan(&self) -> &Plan {
        match &self.0 {
            Kind::Builtin(builtin) => Plan::of_builtin(*builtin),
            Kind::Derived(derived) => &derived.plan,
        }
    }
}

impl From<Builtin> for Datatype {
    fn from(builtin: Builtin) -> Datatype {
        Datatype::builtin(builtin)
    }
}

impl PartialEq for Datatype {
    #[inline]
    fn eq(&self, other: &Datatype) -> bool {
        match (&self.0, &other.0) {
            (Kind::Builtin(a), Kind::Builtin(b)) => a == b,
            (Kind::Derived(a), Kind::Derived(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

impl Eq for Datatype {}

impl fmt::Debug for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.as_builtin(), self.element()) {
            (Some(builtin), _) => write!(f, "{builtin:?}"),
            (None, Some(element)) => {
                write!(f, "derived({} x {element:?})", self.size() / element.size())
            }
            (None, None) => write!(f, "derived({} bytes)", self.size()),
        }
    }
}
