//! A datatype for the first items of an array section.

use super::Refusal;
use super::descriptor::{Dimension, Layout};
use crate::{c, pointer};

/// A datatype of ours. MPI keeps it for as long as an operation needs it.
pub struct Derived(pub i32);

impl Derived {
    /// `None` if an item of `datatype` would span two runs.
    pub unsafe fn new(
        layout: &Layout,
        count: i64,
        datatype: i32,
    ) -> Result<Option<Derived>, Refusal> {
        let [mut lower, mut extent, mut first, mut span] = [0isize; 4];
        c::PMPI_Type_get_extent(datatype, pointer(&mut lower), pointer(&mut extent));
        c::PMPI_Type_get_true_extent(datatype, pointer(&mut first), pointer(&mut span));
        if span <= 0 || first < 0 || first + span > extent || layout.run % extent != 0 {
            return Ok(None);
        }
        let run = Dimension {
            extent: layout.run / extent,
            stride: extent,
        };
        if count as isize > run.extent * layout.runs() {
            return Err(Refusal::TooShort);
        }

        // The count is some whole slices of the last dimension, then some of the one before, and so on.
        let dimensions = [&[run], &layout.dimensions[..]].concat();
        let (mut slices, mut parts, mut offsets) = (Vec::<Derived>::new(), Vec::new(), Vec::new());
        let mut left = count as isize;
        for (index, dimension) in dimensions.iter().enumerate() {
            let slice = slices.last().map_or(datatype, |it| it.0);
            let whole = if index + 1 == dimensions.len() {
                left
            } else {
                left % dimension.extent
            };
            left /= dimension.extent;
            offsets
                .iter_mut()
                .for_each(|it| *it += whole * dimension.stride);
            if whole > 0 {
                offsets.insert(0, 0isize);
                parts.insert(0, Derived::repeat(slice, whole, dimension.stride));
            }
            slices.push(Derived::repeat(slice, dimension.extent, dimension.stride));
        }
        let mut types = Vec::from_iter(parts.iter().map(|part| part.0));
        let mut ones = vec![1i32; parts.len()];
        let mut made = Derived(c::MPI_DATATYPE_NULL);
        let (ones, offsets) = (ones.as_mut_ptr().cast(), offsets.as_mut_ptr().cast());
        c::PMPI_Type_create_struct(
            types.len() as i32,
            ones,
            offsets,
            types.as_mut_ptr().cast(),
            pointer(&mut made.0),
        );
        c::PMPI_Type_commit(pointer(&mut made.0));
        Ok(Some(made))
    }

    unsafe fn repeat(datatype: i32, count: isize, stride: isize) -> Derived {
        let mut made = Derived(c::MPI_DATATYPE_NULL);
        c::PMPI_Type_create_hvector_c(
            count as i64,
            1,
            stride as i64,
            datatype,
            pointer(&mut made.0),
        );
        made
    }
}

impl Drop for Derived {
    fn drop(&mut self) {
        // SAFETY: the pointer is to a handle.
        unsafe { c::PMPI_Type_free(pointer(&mut self.0)) };
    }
}
