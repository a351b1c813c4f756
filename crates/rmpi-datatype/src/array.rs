//! The constructors that cut a part out of a many-dimensional array.

use crate::Datatype;
use crate::error::{DatatypeError, Result};
use crate::shape::fit;

/// Which index of an array varies fastest in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The last, as in Rust and C.
    C,
    /// The first.
    Fortran,
}

/// How one dimension of an array is dealt out to processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    /// One block each, of the given length or else of the least that suffices.
    Block(Option<usize>),
    /// Blocks in turn, of the given length or else of one item.
    Cyclic(Option<usize>),
    /// Not divided.
    None,
}

impl Order {
    fn fastest_first(self, dimensions: usize) -> impl Iterator<Item = usize> {
        (0..dimensions).map(move |step| match self {
            Order::C => dimensions - 1 - step,
            Order::Fortran => step,
        })
    }
}

macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(DatatypeError::Argument(format!($($message)*)));
        }
    };
}

impl Datatype {
    /// The box of `subsizes` items from `starts` in an array of `sizes`, with the array's extent.
    pub fn subarray(
        &self,
        sizes: &[usize],
        subsizes: &[usize],
        starts: &[usize],
        order: Order,
    ) -> Result<Datatype> {
        require!(
            !sizes.is_empty() && sizes.len() == subsizes.len() && sizes.len() == starts.len(),
            "a subarray needs at least one dimension, and a size, a subsize and a start for each"
        );
        order.fastest_first(sizes.len()).try_fold(self.clone(), |row, dimension| {
            let (size, subsize, start) = (sizes[dimension], subsizes[dimension], starts[dimension]);
            require!(
                subsize <= size && start <= size - subsize,
                "in dimension {dimension}, {subsize} items from {start} do not fit in the array's {size}"
            );
            row.hindexed([(subsize, row.offset_of(start)?)])?.resized(0, row.offset_of(size)?)
        })
    }

    /// The share that `rank` has of an array of `sizes` dealt out over a row-major `grid` of
    /// `processes`, with the whole array's extent.
    pub fn darray(
        &self,
        processes: usize,
        rank: usize,
        sizes: &[usize],
        distributions: &[Distribution],
        grid: &[usize],
        order: Order,
    ) -> Result<Datatype> {
        require!(
            !sizes.is_empty() && sizes.len() == distributions.len() && sizes.len() == grid.len(),
            "a distributed array needs at least one dimension, and a size, a distribution and a process count for each"
        );
        require!(
            rank < processes,
            "rank {rank} is not among {processes} processes"
        );
        require!(
            grid.iter()
                .try_fold(1usize, |product, &side| product.checked_mul(side))
                == Some(processes),
            "a grid of {grid:?} does not have {processes} processes"
        );
        order.fastest_first(sizes.len()).try_fold(self.clone(), |row, dimension| {
            let (size, side) = (sizes[dimension], grid[dimension]);
            let position = rank / grid[dimension + 1..].iter().product::<usize>() % side;
            match distributions[dimension] {
                Distribution::None => row.cyclic_share(size, size.max(1), 1, 0),
                Distribution::Block(length) => {
                    let length = length.unwrap_or(size.div_ceil(side).max(1));
                    require!(
                        length.saturating_mul(side) >= size.max(1),
                        "in dimension {dimension}, {side} blocks of {length} do not cover {size} items"
                    );
                    row.cyclic_share(size, length, side, position)
                }
                Distribution::Cyclic(length) => {
                    require!(length != Some(0), "in dimension {dimension}, the cyclic block is empty");
                    row.cyclic_share(size, length.unwrap_or(1), side, position)
                }
            }
        })
    }

    /// Of `size` items dealt to `side` processes in blocks of `length`, those at `position`.
    fn cyclic_share(
        &self,
        size: usize,
        length: usize,
        side: usize,
        position: usize,
    ) -> Result<Datatype> {
        let (whole, rest) = (size / length, size % length);
        let mine = whole.saturating_sub(position).div_ceil(side);
        let mut fields = Vec::new();
        if mine > 0 {
            let stride = if mine > 1 {
                self.offset_of(length * side)?
            } else {
                0
            };
            fields.push((
                1,
                self.offset_of(position * length)?,
                self.hvector(mine, length, stride)?,
            ));
        }
        if whole % side == position {
            fields.push((rest, self.offset_of(size - rest)?, self.clone()));
        }
        Datatype::structure(fields)?.resized(0, self.offset_of(size)?)
    }

    fn offset_of(&self, index: usize) -> Result<isize> {
        fit(index as i128 * self.extent() as i128)
    }
}
