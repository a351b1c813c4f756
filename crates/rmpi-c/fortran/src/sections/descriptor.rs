//! Where the elements of an array section are.

use crate::Pointer;

const MOST_DIMENSIONS: usize = 15;

/// The modules' `rmpi_section`. Fortran fills in the rank and the extents.
#[repr(C)]
pub struct Section {
    pub address: Pointer,
    element_bytes: isize,
    /// 0 if it is contiguous, and -1 if its strides cannot be read.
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

unsafe fn dimension(descriptor: *const Descriptor, index: usize) -> [isize; 3] {
    descriptor.add(1).cast::<[isize; 3]>().add(index).read()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rmpi_read_descriptor(descriptor: *const Descriptor, section: *mut Section) {
    (*section).address = (*descriptor).address;
    (*section).element_bytes = (*descriptor).element_bytes;
    // An array that is not allocated, as a rank may pass where the call ignores it, has no true bounds.
    if (*descriptor).address.is_null() {
        (*section).rank = 0;
    }
    let rank = (*section).rank;
    let (mut bytes, mut has_gaps) = ((*descriptor).element_bytes, false);
    for index in 0..rank as usize {
        let [_, extent, stride] = dimension(descriptor, index);
        (*section).strides[index] = stride;
        if extent.max(0) != (*section).extents[index].max(0) || rank != (*descriptor).rank.into() {
            (*section).rank = -1;
            return;
        }
        has_gaps |= extent != 1 && stride != bytes;
        // An array of assumed size, which is contiguous, ends in an extent of -1.
        bytes *= extent.max(0);
    }
    if !has_gaps || bytes == 0 {
        (*section).rank = 0;
    }
}

/// gfortran's own descriptor, for which `entries.f90` has 50 words.
#[repr(C)]
struct Native {
    address: Pointer,
    offset: isize,
    element_bytes: isize,
    version: i32,
    rank: u8,
    type_and_attribute: [u8; 3],
    /// The bytes that strides count in.
    span: isize,
    /// Each one's stride, lower bound and upper bound.
    dimensions: [[isize; 3]; MOST_DIMENSIONS],
}

/// gfortran's own conversion rounds a stride to whole elements.
#[unsafe(no_mangle)]
unsafe extern "C" fn rmpi_gfortran_descriptor_(descriptor: *const Descriptor, native: *mut Native) {
    const ASSUMED_TYPE: u8 = 11;
    (*native).address = (*descriptor).address;
    (*native).offset = 0;
    (*native).element_bytes = (*descriptor).element_bytes;
    (*native).version = 0;
    (*native).rank = (*descriptor).rank;
    (*native).type_and_attribute = [ASSUMED_TYPE, 0, 0];
    (*native).span = 1;
    for index in 0..(*descriptor).rank.into() {
        let [_, extent, stride] = dimension(descriptor, index);
        (*native).dimensions[index] = [stride, 0, extent - 1];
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
