//! Where the elements of an array section are.

use crate::Pointer;

const MOST_DIMENSIONS: usize = 15;

/// The modules' `rmpi_section`. Fortran fills in the rank and the extents.
#[repr(C)]
pub struct Section {
    pub address: Pointer,
    element_bytes: isize,
    /// 0 once it is known to be contiguous, and -1 if its strides cannot be read.
    rank: isize,
    extents: [isize; MOST_DIMENSIONS],
    strides: [isize; MOST_DIMENSIONS],
}

/// How `CFI_cdesc_t` begins. Fortran fixes the first three fields, and the rest are as gfortran and
/// flang have them. Three words for each dimension follow: its lower bound, extent and stride.
#[repr(C)]
struct Descriptor {
    address: Pointer,
    element_bytes: isize,
    _version: i32,
    rank: u8,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rmpi_read_descriptor(
    descriptor: *const Descriptor,
    is_contiguous: bool,
    section: *mut Section,
) {
    (*section).address = (*descriptor).address;
    (*section).element_bytes = (*descriptor).element_bytes;
    let rank = (*section).rank;
    if is_contiguous {
        (*section).rank = 0;
        return;
    }
    let dimensions = descriptor.add(1).cast::<[isize; 3]>();
    for index in 0..rank as usize {
        let [_, extent, stride] = dimensions.add(index).read();
        (*section).strides[index] = stride;
        if extent != (*section).extents[index] || rank != (*descriptor).rank.into() {
            (*section).rank = -1;
        }
    }
}

#[derive(Clone, Copy)]
pub struct Dimension {
    pub extent: isize,
    pub stride: isize,
}

/// A section as runs of contiguous bytes. The first dimension varies fastest.
pub struct Layout {
    pub address: Pointer,
    pub run: isize,
    pub dimensions: Vec<Dimension>,
}

impl Section {
    pub fn is_contiguous(&self) -> bool {
        self.rank == 0
    }

    pub fn layout(&self) -> Option<Layout> {
        let mut layout = Layout {
            address: self.address,
            run: self.element_bytes,
            dimensions: Vec::new(),
        };
        for index in 0..usize::try_from(self.rank).ok()? {
            let (extent, stride) = (self.extents[index], self.strides[index]);
            if layout.dimensions.is_empty() && stride == layout.run {
                layout.run *= extent;
            } else if extent != 1 {
                layout.dimensions.push(Dimension { extent, stride });
            }
        }
        Some(layout)
    }
}

impl Layout {
    pub fn runs(&self) -> isize {
        self.dimensions.iter().map(|it| it.extent).product()
    }

    /// Calls `visit` with the address of each run, in order.
    pub fn each_run(&self, mut visit: impl FnMut(*mut u8)) {
        fn walk(start: *mut u8, dimensions: &[Dimension], visit: &mut impl FnMut(*mut u8)) {
            let [inner @ .., outer] = dimensions else {
                return visit(start);
            };
            for index in 0..outer.extent {
                walk(start.wrapping_offset(index * outer.stride), inner, visit);
            }
        }
        walk(self.address.cast(), &self.dimensions, &mut visit);
    }
}
