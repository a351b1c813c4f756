//! MPI's datatype constructors, but for the two on whole arrays.
//!
//! Each is a method of the item's type. Those whose names begin with `h` count displacements in
//! bytes, the others in extents of the item.

use std::sync::Arc;

use crate::datatype::{Derived, Kind};
use crate::error::{DatatypeError, Result};
use crate::plan::Plan;
use crate::shape::{Shape, fit};
use crate::{Block, Datatype, Field, Layout, Signature};

/// How deep constructors may nest. Walking a type takes stack in proportion.
pub const MAX_DEPTH: usize = 2048;

impl Datatype {
    /// `count` consecutive items.
    pub fn contiguous(&self, count: usize) -> Result<Datatype> {
        self.hvector(1, count, 0)
    }

    /// `count` blocks of `block_len` items, beginning `stride` items apart.
    pub fn vector(&self, count: usize, block_len: usize, stride: isize) -> Result<Datatype> {
        self.hvector(count, block_len, self.extents(stride)?)
    }

    /// `count` blocks of `block_len` items, beginning `stride` bytes apart.
    pub fn hvector(&self, count: usize, block_len: usize, stride: isize) -> Result<Datatype> {
        Datatype::from_layout(Layout::Vector {
            count,
            block_len,
            stride,
            item: self.clone(),
        })
    }

    /// Blocks given as (number of items, displacement in items).
    pub fn indexed(&self, blocks: impl IntoIterator<Item = (usize, isize)>) -> Result<Datatype> {
        let in_bytes = |(count, at)| {
            Ok(Block {
                count,
                displacement: self.extents(at)?,
            })
        };
        let blocks = blocks.into_iter().map(in_bytes).collect::<Result<_>>()?;
        Datatype::from_layout(Layout::Indexed {
            blocks,
            item: self.clone(),
        })
    }

    /// Blocks given as (number of items, displacement in bytes).
    pub fn hindexed(&self, blocks: impl IntoIterator<Item = (usize, isize)>) -> Result<Datatype> {
        let blocks = blocks
            .into_iter()
            .map(|(count, displacement)| Block {
                count,
                displacement,
            })
            .collect();
        Datatype::from_layout(Layout::Indexed {
            blocks,
            item: self.clone(),
        })
    }

    /// Fields given as (number of items, displacement in bytes, type).
    ///
    /// The extent is padded to the strictest alignment, unless a field has a fixed bound.
    /// Displacements may be addresses, for use with a null base.
    pub fn structure(
        fields: impl IntoIterator<Item = (usize, isize, Datatype)>,
    ) -> Result<Datatype> {
        let field = |(count, displacement, datatype)| Field {
            count,
            displacement,
            datatype,
        };
        Datatype::from_layout(Layout::Struct(fields.into_iter().map(field).collect()))
    }

    /// The same data with fixed bounds, which types built on this one inherit.
    pub fn resized(&self, lower_bound: isize, extent: isize) -> Result<Datatype> {
        Datatype::from_layout(Layout::Resized {
            lower_bound,
            extent,
            item: self.clone(),
        })
    }

    /// Checks a layout and compiles its packing plan.
    pub fn from_layout(layout: Layout) -> Result<Datatype> {
        let depth = 1 + layout
            .parts()
            .map(|(_, part)| part.depth())
            .max()
            .unwrap_or(0);
        if depth > MAX_DEPTH {
            return Err(DatatypeError::TooDeep);
        }
        let mut shape = shape_of(&layout)?;
        let plan = if shape.size == 0 {
            Plan::EMPTY
        } else {
            Plan::compile(&layout)
        };
        shape.note_contiguity(plan.is_one_run());
        let signature = Signature::of_layout(&layout);
        let external32_size = layout
            .parts()
            .map(|(count, part)| count * part.external32_size())
            .sum();
        let derived = Derived {
            shape,
            layout,
            plan,
            signature,
            external32_size,
            depth,
            twin: Default::default(),
        };
        Ok(Datatype(Kind::Derived(Arc::new(derived))))
    }

    fn extents(&self, count: isize) -> Result<isize> {
        fit(count as i128 * self.extent() as i128)
    }

    fn depth(&self) -> usize {
        match &self.0 {
            Kind::Builtin(_) => 0,
            Kind::Derived(derived) => derived.depth,
        }
    }
}

fn shape_of(layout: &Layout) -> Result<Shape> {
    let block = |item: &Datatype, displacement, count| {
        item.shape().repeated(displacement, count, item.extent())
    };
    match layout {
        Layout::Vector { count: 0, .. } => Ok(Shape::EMPTY),
        Layout::Vector {
            count,
            block_len,
            stride,
            item,
        } => block(item, 0, *block_len)?.repeated(0, *count, *stride),
        Layout::Indexed { blocks, item } => item.shape().placed(blocks),
        Layout::Struct(fields) => fields
            .iter()
            .try_fold(Shape::EMPTY, |shape, next| {
                shape.joined(&block(&next.datatype, next.displacement, next.count)?)
            })?
            .padded(),
        Layout::Resized {
            lower_bound,
            extent,
            item,
        } => item.shape().resized(*lower_bound, *extent),
    }
}
