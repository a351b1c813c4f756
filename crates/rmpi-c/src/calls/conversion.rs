//! Handles as integers, and what the ABI says of itself and of Fortran.

use crate::boundary::{Address, Length, Out};
use crate::failure::{Result, refuse};
use crate::handles::{Handle, Kind, Ref};
use crate::objects::Info;
use crate::{Abi, mpi};

/// Every handle fits in 32 bits, so one function serves all kinds.
#[inline]
pub fn comm_toint(handle: Handle) -> i64 {
    handle.to_int().into()
}

#[inline]
pub fn comm_fromint(kind: Kind, integer: i64) -> Handle {
    Handle::from_int(kind, integer as i32)
}

pub fn abi_get_version(major: Out<i32>, minor: Out<i32>) -> Result {
    let is_standard = Abi::ours() == Abi::Standard;
    major.set(if is_standard {
        mpi::ABI_VERSION.int()
    } else {
        -1
    })?;
    minor.set(if is_standard {
        mpi::ABI_SUBVERSION.int()
    } else {
        -1
    })
}

pub fn abi_get_info(info: Out<Ref<Info>>) -> Result {
    info.create(Info::of(&[
        ("mpi_aint_size", "8"),
        ("mpi_count_size", "8"),
        ("mpi_offset_size", "8"),
    ]))
}

/// The sizes of gfortran's default kinds, which the predefined datatypes assume.
const FORTRAN_SIZES: [(&str, &str); 4] = [
    ("mpi_logical_size", "4"),
    ("mpi_integer_size", "4"),
    ("mpi_real_size", "4"),
    ("mpi_double_precision_size", "8"),
];

pub fn abi_get_fortran_info(info: Out<Ref<Info>>) -> Result {
    let known = Info::of(&FORTRAN_SIZES);
    known.set("mpi_double_complex_supported", "true");
    let kinds: [(&str, &[u8]); 4] = [
        ("logical", &[1, 2, 4, 8, 16]),
        ("integer", &[1, 2, 4, 8, 16]),
        ("real", &[2, 4, 8, 16]),
        ("complex", &[4, 8, 16, 32]),
    ];
    for (class, sizes) in kinds {
        sizes
            .iter()
            .for_each(|size| known.set(&format!("mpi_{class}{size}_supported"), "true"));
    }
    info.create(known)
}

pub fn abi_set_fortran_info(info: Ref<Info>) -> Result {
    for (key, size) in FORTRAN_SIZES {
        if let Some(other) = info.get(key).filter(|other| other != size) {
            refuse!(
                ERR_ABI,
                "info",
                "{key} is {other}, and rmpi's is always {size}"
            );
        }
    }
    Ok(())
}

/// The bytes of `.TRUE.` or `.FALSE.` in a logical of `size` bytes.
fn logical(size: usize, value: bool) -> Result<Vec<u8>> {
    if !matches!(size, 1 | 2 | 4 | 8 | 16) {
        refuse!(ERR_ARG, "logical_size", "no logical has {size} bytes");
    }
    let mut bytes = vec![0; size];
    bytes[if cfg!(target_endian = "little") {
        0
    } else {
        size - 1
    }] = value.into();
    Ok(bytes)
}

pub fn abi_get_fortran_booleans(
    Length(size): Length,
    logical_true: Address,
    logical_false: Address,
    is_set: Out<bool>,
) -> Result {
    for (place, value) in [(logical_true, true), (logical_false, false)] {
        let ours = logical(size, value)?;
        place.with_bytes(size, |bytes| bytes.copy_from_slice(&ours))?;
    }
    is_set.set(true)
}

pub fn abi_set_fortran_booleans(
    Length(size): Length,
    logical_true: Address,
    logical_false: Address,
) -> Result {
    for (place, value) in [(logical_true, true), (logical_false, false)] {
        let ours = logical(size, value)?;
        if !place.with_bytes(size, |bytes| *bytes == *ours)? {
            refuse!(
                ERR_ABI,
                "logical_true",
                "rmpi's logicals are always 1 and 0"
            );
        }
    }
    Ok(())
}
