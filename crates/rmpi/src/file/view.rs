//! What a rank sees of a file.

use std::ops::Range;

use crate::engine::io::{Representation, View};
use crate::{Datatype, Layout, LayoutError, Order, Result};

/// The items of a file that a rank sees, which it then counts from zero as if there were no others.
///
/// A file starts out seen whole, as bytes. In a file, the items of a `T` have no padding.
#[derive(Clone, Debug)]
#[must_use]
pub struct FileView {
    displacement: u64,
    item: Layout,
    tile: Layout,
    representation: Representation,
}

impl FileView {
    /// The whole file, as an array of `T`.
    pub fn of<T: Datatype>() -> Result<FileView> {
        let item = packed::<T>()?;
        Ok(FileView::from_layouts(item.clone(), item))
    }

    /// Blocks of `len` items that begin `stride` items apart, from item `first` to the file's end.
    pub fn strided<T: Datatype>(first: usize, len: usize, stride: usize) -> Result<FileView> {
        let item = packed::<T>()?;
        let [first, stride] = [first, stride].map(|items| {
            isize::try_from(items.saturating_mul(item.size())).or(Err(LayoutError::Overflow))
        });
        let tile = item.hindexed([(len, first?)])?.resized(0, stride?)?;
        Ok(FileView::from_layouts(item, tile))
    }

    /// A box in a row-major array of `sizes`, given by a range along each axis.
    pub fn subarray<T: Datatype>(sizes: &[usize], ranges: &[Range<usize>]) -> Result<FileView> {
        let item = packed::<T>()?;
        let (starts, lengths): (Vec<_>, Vec<_>) = ranges
            .iter()
            .map(|range| (range.start, range.len()))
            .unzip();
        let tile = item.subarray(sizes, &lengths, &starts, Order::C)?;
        Ok(FileView::from_layouts(item, tile))
    }

    /// Copies of `tile` laid end to end, counted in `item`s: MPI's file type and elementary type.
    pub fn from_layouts(item: Layout, tile: Layout) -> FileView {
        FileView {
            displacement: 0,
            item,
            tile,
            representation: Representation::Native,
        }
    }

    /// The same, after a header of `bytes`.
    pub fn after(self, bytes: u64) -> FileView {
        FileView {
            displacement: bytes,
            ..self
        }
    }

    /// The same, with numbers stored in MPI's portable, big-endian form.
    pub fn external32(self) -> FileView {
        FileView {
            representation: Representation::External32,
            ..self
        }
    }

    pub(super) fn to_core(&self) -> Result<View> {
        View::new(
            self.displacement,
            &self.item,
            self.tile.clone(),
            self.representation,
        )
    }
}

fn packed<T: Datatype>() -> Result<Layout> {
    Ok(Layout::BYTE.contiguous(T::layout().size())?)
}
