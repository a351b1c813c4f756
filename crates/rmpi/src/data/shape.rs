//! Selections of a slice's items, checked against its length, that travel without a copy.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use rmpi_datatype::Buffer;

use crate::{Data, DataMut, Datatype, Error, ErrorClass, Layout, Order, Result};

/// Some of the items of a slice of `T`, in some order: a column, a block, a list of ranges.
///
/// Making a shape compiles its packing plan, so make it once and apply it often.
///
/// ```
/// # let world = rmpi::init()?;
/// # let me = world.rank();
/// let matrix = [1, 2, 3,
///               4, 5, 6];
/// let second_column = rmpi::Shape::strided(1, 2, 3)?;
/// let mut received = [0; 2];
/// world.sendrecv(&second_column.of(&matrix)?, me, &mut received, me)?;
/// assert_eq!(received, [2, 5]);
/// # Ok::<(), rmpi::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Shape<T> {
    placement: Placement,
    item: PhantomData<T>,
}

/// A shape without its type.
#[derive(Clone, Debug)]
pub(crate) struct Placement {
    layout: Layout,
    count: usize,
    /// Bytes from the start of the slice to where the layout's displacements count from.
    origin: usize,
    /// The least length of a slice that holds every selected byte.
    reach: usize,
}

impl<T: Datatype> Shape<T> {
    /// Consecutive items.
    pub fn range(range: Range<usize>) -> Result<Shape<T>> {
        Shape::place(range.start, range.len(), T::layout())
    }

    /// `count` items, `stride` apart, beginning with item `first`.
    pub fn strided(first: usize, count: usize, stride: usize) -> Result<Shape<T>> {
        Shape::blocks(first, count, 1, stride)
    }

    /// `count` blocks of `len` items that begin `stride` items apart, from item `first`.
    pub fn blocks(first: usize, count: usize, len: usize, stride: usize) -> Result<Shape<T>> {
        let block = T::layout().contiguous(len)?;
        Shape::place(first, count, block.resized(0, bytes_of::<T>(stride)?)?)
    }

    /// These ranges of items, in this order.
    pub fn indexed(ranges: impl IntoIterator<Item = Range<usize>>) -> Result<Shape<T>> {
        let block = |range: Range<usize>| Ok((range.len(), bytes_of::<T>(range.start)?));
        let blocks: Vec<_> = ranges.into_iter().map(block).collect::<Result<_>>()?;
        Shape::place(0, 1, T::layout().hindexed(blocks)?)
    }

    /// A box in a row-major array of `sizes`, given by a range along each axis.
    pub fn subarray(sizes: &[usize], ranges: &[Range<usize>]) -> Result<Shape<T>> {
        let (starts, lengths): (Vec<_>, Vec<_>) =
            (ranges.iter().map(|range| (range.start, range.len()))).unzip();
        let layout = T::layout().subarray(sizes, &lengths, &starts, Order::C)?;
        Shape::place(0, 1, layout)
    }

    /// `count` items of any layout, from the start of the slice. `T` must have no padding.
    ///
    /// ```
    /// use rmpi::{Datatype, Shape};
    ///
    /// let backwards = i32::layout().indexed([(1, 2), (1, 1), (1, 0)])?;
    /// let shape = Shape::<i32>::from_layout(backwards, 1)?;
    /// # let world = rmpi::init()?;
    /// assert_eq!(world.allgather(&shape.of(&[1, 2, 3])?)?[..3], [3, 2, 1]);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    pub fn from_layout(layout: Layout, count: usize) -> Result<Shape<T>> {
        let name = std::any::type_name::<T>();
        let bytes = layout.packed_size(count)?;
        let fault = if T::layout().size() != size_of::<T>() {
            format!("{name} has padding, which a layout could read; use `Shape::indexed`")
        } else if !bytes.is_multiple_of(size_of::<T>()) {
            format!("the layout selects {bytes} bytes, which is no whole number of {name}")
        } else {
            return Shape::place(0, count, layout);
        };
        Err(Error::new(ErrorClass::Type, fault))
    }

    fn place(first: usize, count: usize, layout: Layout) -> Result<Shape<T>> {
        let origin = bytes_of::<T>(first)?.unsigned_abs();
        let reach = match layout.packed_size(count)? {
            0 => 0,
            _ => {
                let selected = selected_bytes(&layout, count)?;
                (origin + selected.end).div_ceil(size_of::<T>())
            }
        };
        Ok(Shape {
            placement: Placement {
                layout,
                count,
                origin,
                reach,
            },
            item: PhantomData,
        })
    }

    /// These items of `slice`, to send. It is an error if the slice is too short.
    pub fn of<'a>(&'a self, slice: &'a [T]) -> Result<View<'a, T>> {
        self.placement.check_fits(slice.len())?;
        Ok(View::new(self, slice.as_ptr().cast_mut()))
    }

    /// These items of `slice`, to receive into. It is an error if the slice is too short.
    pub fn of_mut<'a>(&'a self, slice: &'a mut [T]) -> Result<ViewMut<'a, T>> {
        self.placement.check_fits(slice.len())?;
        Ok(ViewMut(View::new(self, slice.as_mut_ptr())))
    }

    pub(crate) fn placement(&self) -> &Placement {
        &self.placement
    }
}

fn bytes_of<T>(items: usize) -> Result<isize> {
    let bytes = items.checked_mul(size_of::<T>());
    Ok(
        (bytes.and_then(|bytes| isize::try_from(bytes).ok()))
            .ok_or(crate::LayoutError::Overflow)?,
    )
}

/// From the first to the last byte that `count` items touch, which excludes their nominal bounds.
fn selected_bytes(layout: &Layout, count: usize) -> Result<Range<usize>> {
    let all = layout.contiguous(count)?;
    let start = usize::try_from(all.true_lower_bound()).map_err(|_| {
        let message = "the layout reaches before the start of the slice";
        Error::new(ErrorClass::Type, message)
    })?;
    Ok(start..start + all.true_extent().unsigned_abs())
}

impl Placement {
    /// The selection as the bytes to its origin, a count and a layout.
    pub(crate) fn parts(&self) -> (usize, usize, &Layout) {
        (self.origin, self.count, &self.layout)
    }

    fn check_fits(&self, len: usize) -> Result<()> {
        if self.reach > len {
            let reach = self.reach;
            let message =
                format!("the shape reaches to item {reach}, but the slice has only {len}");
            return Err(Error::new(ErrorClass::Buffer, message));
        }
        Ok(())
    }

    /// # Safety
    /// `slice` holds `reach` items of the shape's type, under the terms of [`Buffer::new`].
    unsafe fn at(&self, slice: *mut u8) -> Buffer {
        let base = slice.wrapping_add(self.origin);
        // SAFETY: every selected byte lies within `reach` items.
        unsafe { Buffer::new(base, self.count, self.layout.clone()) }
    }

    /// The selected part of a dense buffer, which must hold items of the shape's type.
    pub(crate) fn within(&self, whole: &Buffer) -> Result<Buffer> {
        self.check_fits(whole.count())?;
        // SAFETY: the part lies within the whole, and is used only where the whole could be.
        Ok(unsafe { self.at(whole.base()) })
    }
}

/// The items of a slice that a [`Shape`] selects, for sending.
#[derive(Clone, Copy)]
pub struct View<'a, T> {
    shape: &'a Shape<T>,
    slice: *mut T,
}

/// The items of a slice that a [`Shape`] selects, for receiving into or sending.
pub struct ViewMut<'a, T>(View<'a, T>);

// SAFETY: a view is a borrow of datatype values, which are `Send` and `Sync`.
unsafe impl<T: Datatype> Send for View<'_, T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Datatype> Sync for View<'_, T> {}

impl<'a, T> View<'a, T> {
    /// The callers borrow the slice for `'a` and have checked its length.
    fn new(shape: &'a Shape<T>, slice: *mut T) -> Self {
        View { shape, slice }
    }
}

// SAFETY: a shape selects whole items by their own layout, or any bytes of items without padding.
unsafe impl<T: Datatype> Data for View<'_, T> {
    type Item = T;

    fn items(&self) -> usize {
        let Placement { layout, count, .. } = &self.shape.placement;
        layout.size() * count / T::layout().size().max(1)
    }

    unsafe fn buffer(&self) -> Buffer {
        // SAFETY: the view borrows a slice that is long enough, and the caller keeps to the borrow.
        unsafe { self.shape.placement.at(self.slice.cast()) }
    }
}

// SAFETY: as for `View`.
unsafe impl<T: Datatype> Data for ViewMut<'_, T> {
    type Item = T;

    fn items(&self) -> usize {
        self.0.items()
    }

    unsafe fn buffer(&self) -> Buffer {
        // SAFETY: the caller keeps to the borrow.
        unsafe { self.0.buffer() }
    }
}

// SAFETY: no other borrow reaches the selected bytes, and any bits are valid in them.
unsafe impl<T: Datatype> DataMut for ViewMut<'_, T> {
    unsafe fn buffer_mut(&mut self) -> Buffer {
        // SAFETY: the pointer came from a mutable slice, and the caller keeps to the borrow.
        unsafe { self.0.shape.placement.at(self.0.slice.cast()) }
    }
}

/// Shapes to send and shapes to receive into, which can borrow one slice at the same time because
/// no item that is received into belongs to another shape. A halo exchange needs this.
///
/// ```
/// use rmpi::{Disjoint, Shape};
///
/// # let world = rmpi::init()?;
/// # let me = world.rank();
/// let column = |index| Shape::strided(index, 2, 3);
/// let halo = Disjoint::new([column(1)?], [column(0)?])?;
/// let mut grid = [0, 1, 2,
///                 0, 3, 4];
/// let ([edge], [mut ghost]) = halo.of(&mut grid)?;
/// world.sendrecv(&edge, me, &mut ghost, me)?;
/// assert_eq!(grid, [1, 1, 2, 3, 3, 4]);
/// # Ok::<(), rmpi::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Disjoint<T, const READ: usize, const WRITTEN: usize> {
    read: [Shape<T>; READ],
    written: [Shape<T>; WRITTEN],
}

type Views<'a, T, const READ: usize, const WRITTEN: usize> =
    ([View<'a, T>; READ], [ViewMut<'a, T>; WRITTEN]);

impl<T: Datatype, const READ: usize, const WRITTEN: usize> Disjoint<T, READ, WRITTEN> {
    /// Checks the shapes against each other.
    pub fn new(read: [Shape<T>; READ], written: [Shape<T>; WRITTEN]) -> Result<Self> {
        let mut runs = Vec::new();
        let shapes = (read.iter().map(|shape| (shape, false)))
            .chain(written.iter().map(|shape| (shape, true)));
        for (Shape { placement, .. }, is_written) in shapes {
            let bytes = placement.layout.size() * placement.count;
            placement.layout.for_each_run(0, bytes, |run| {
                let start = placement.origin.wrapping_add_signed(run.displacement);
                runs.push((start, start + run.len, is_written));
            });
        }
        runs.sort_unstable();
        let (mut used_until, mut written_until) = (0, 0);
        for (start, end, is_written) in runs {
            if start < written_until || (is_written && start < used_until) {
                let item = start / size_of::<T>();
                let message = format!("item {item} is received into, and also selected elsewhere");
                return Err(Error::new(ErrorClass::Buffer, message));
            }
            used_until = used_until.max(end);
            if is_written {
                written_until = end;
            }
        }
        Ok(Disjoint { read, written })
    }

    /// A view of `slice` for each shape. It is an error if the slice is too short.
    pub fn of<'a>(&'a self, slice: &'a mut [T]) -> Result<Views<'a, T, READ, WRITTEN>> {
        for shape in self.read.iter().chain(&self.written) {
            shape.placement.check_fits(slice.len())?;
        }
        let slice = slice.as_mut_ptr();
        Ok((
            (self.read.each_ref()).map(|shape| View::new(shape, slice)),
            (self.written.each_ref()).map(|shape| ViewMut(View::new(shape, slice))),
        ))
    }
}
