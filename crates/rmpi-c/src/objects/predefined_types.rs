//! What each predefined datatype is on 64-bit Linux, with gfortran's default kinds.

use rmpi_datatype::Builtin::{self, *};
use rmpi_datatype::Datatype;

use super::{Name, Recipe, Type};
use crate::Constant;
use crate::handles::Ref;
use crate::mpi::{self, *};

/// Where one handle has two names, the first is the one that `MPI_Type_get_name` gives.
const TYPES: &[(Builtin, &[Constant])] = &[
    (Byte, &[BYTE]),
    (Packed, &[PACKED]),
    (Char, &[CHAR, CHARACTER]),
    (WChar, &[WCHAR]),
    (Bool, &[C_BOOL, CXX_BOOL, LOGICAL1]),
    (Logical16, &[LOGICAL2]),
    (Logical32, &[LOGICAL, LOGICAL4]),
    (Logical64, &[LOGICAL8]),
    (Logical128, &[LOGICAL16]),
    (I8, &[SIGNED_CHAR, INT8_T, INTEGER1]),
    (I16, &[SHORT, INT16_T, INTEGER2]),
    (I32, &[INT, INT32_T, INTEGER, INTEGER4]),
    (
        I64,
        &[
            LONG_LONG_INT,
            LONG_LONG,
            INT64_T,
            INTEGER8,
            AINT,
            OFFSET,
            COUNT,
        ],
    ),
    (I128, &[INTEGER16]),
    (U8, &[UNSIGNED_CHAR, UINT8_T]),
    (U16, &[UNSIGNED_SHORT, UINT16_T]),
    (U32, &[UNSIGNED, UINT32_T]),
    (U64, &[UNSIGNED_LONG_LONG, UINT64_T]),
    (Long, &[LONG]),
    (ULong, &[UNSIGNED_LONG]),
    (F16, &[MPIX_C_FLOAT16, REAL2]),
    (Bf16, &[MPIX_BFLOAT16]),
    (F32, &[FLOAT, REAL, REAL4]),
    (F64, &[DOUBLE, DOUBLE_PRECISION, REAL8]),
    (F128, &[REAL16]),
    (LongDouble, &[LONG_DOUBLE]),
    (
        ComplexF16,
        &[
            COMPLEX4,
            MPIX_C_SHORT_FLOAT_COMPLEX,
            MPIX_CXX_SHORT_FLOAT_COMPLEX,
        ],
    ),
    (
        ComplexF32,
        &[
            C_COMPLEX,
            C_FLOAT_COMPLEX,
            CXX_FLOAT_COMPLEX,
            COMPLEX,
            COMPLEX8,
            MPIR_C_COMPLEX,
        ],
    ),
    (
        ComplexF64,
        &[
            C_DOUBLE_COMPLEX,
            CXX_DOUBLE_COMPLEX,
            DOUBLE_COMPLEX,
            COMPLEX16,
        ],
    ),
    (ComplexF128, &[COMPLEX32]),
    (
        ComplexLongDouble,
        &[
            C_LONG_DOUBLE_COMPLEX,
            CXX_LONG_DOUBLE_COMPLEX,
            MPIR_LONG_DOUBLE_COMPLEX,
        ],
    ),
    (FloatInt, &[FLOAT_INT]),
    (DoubleInt, &[DOUBLE_INT]),
    (LongInt, &[LONG_INT]),
    (IntInt, &[TWO_INT, TWO_INTEGER]),
    (ShortInt, &[SHORT_INT]),
    (LongDoubleInt, &[LONG_DOUBLE_INT]),
    (FloatFloat, &[TWO_REAL]),
    (DoubleDouble, &[TWO_DOUBLE_PRECISION]),
    (LowerBound, &[LB]),
    (UpperBound, &[UB]),
];

/// The value-index pairs: (value, index, pair).
pub const PAIRS: [(Constant, Constant, Constant); 9] = [
    (FLOAT, INT, FLOAT_INT),
    (DOUBLE, INT, DOUBLE_INT),
    (LONG, INT, LONG_INT),
    (INT, INT, TWO_INT),
    (SHORT, INT, SHORT_INT),
    (LONG_DOUBLE, INT, LONG_DOUBLE_INT),
    (REAL, REAL, TWO_REAL),
    (DOUBLE_PRECISION, DOUBLE_PRECISION, TWO_DOUBLE_PRECISION),
    (INTEGER, INTEGER, TWO_INTEGER),
];

/// Fortran's types of explicit size, by class.
pub const SIZED: [(Constant, &[Constant]); 4] = [
    (
        TYPECLASS_INTEGER,
        &[INTEGER1, INTEGER2, INTEGER4, INTEGER8, INTEGER16],
    ),
    (TYPECLASS_REAL, &[REAL2, REAL4, REAL8, REAL16]),
    (
        TYPECLASS_COMPLEX,
        &[COMPLEX4, COMPLEX8, COMPLEX16, COMPLEX32],
    ),
    (
        MPIX_TYPECLASS_LOGICAL,
        &[LOGICAL1, LOGICAL2, LOGICAL4, LOGICAL8, LOGICAL16],
    ),
];

pub(super) fn predefine() {
    let define = |constant: Constant, layout| {
        let mut made = Type::new(layout, Recipe::new(mpi::COMBINER_NAMED));
        made.name = Name::new(constant.name);
        Ref::predefine(constant, made);
    };
    for &(builtin, constants) in TYPES {
        for &constant in constants {
            define(constant, Datatype::builtin(builtin));
        }
    }
    for (half, constant) in [(ComplexF32, TWO_COMPLEX), (ComplexF64, TWO_DOUBLE_COMPLEX)] {
        let pair = Datatype::builtin(half).contiguous(2);
        define(constant, pair.expect("two numbers are not too large"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::handles::Handle;

    #[test]
    fn each_type_has_the_size_that_its_mpich_handle_encodes() {
        for &constant in TYPES.iter().flat_map(|(_, constants)| *constants) {
            if constant.value() >> 24 == 0x4c {
                let size = Ref::<Type>::find(Handle::of(constant))
                    .unwrap()
                    .layout
                    .size();
                assert_eq!(
                    size as i64,
                    constant.value() >> 8 & 0xff,
                    "{}",
                    constant.name
                );
            }
        }
    }
}
