//! The predefined types, by representation: `MPI_INT`, `MPI_INT32_T` and `MPI_INTEGER` are all
//! [`Builtin::I32`]. Sizes are those of 64-bit Linux.

use crate::shape::Shape;

macro_rules! builtins {
    ($($(#[$doc:meta])* $name:ident: $form:expr,)*) => {
        /// A predefined type.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        // A whole word, so that a datatype moves as two words and not byte by byte.
        #[repr(usize)]
        pub enum Builtin { $($(#[$doc])* $name,)* }

        impl Builtin {
            /// Every predefined type, in the order of their discriminants.
            pub const ALL: &[Builtin] = &[$(Builtin::$name,)*];

            pub(crate) const fn form(self) -> Form {
                use {Builtin::*, Form::*};
                match self { $($name => $form,)* }
            }
        }
    };
}

/// How a predefined type is put together.
#[derive(Clone, Copy)]
pub(crate) enum Form {
    /// One value of this many bytes, aligned to its size.
    Scalar(usize),
    /// One element made of this many values of a scalar type.
    Array(Builtin, usize),
    /// A C struct of a value and an index, which count as two elements.
    Pair(Builtin, Builtin),
    /// No data.
    Marker,
}

builtins! {
    /// An uninterpreted byte.
    Byte: Scalar(1),
    /// A byte of a stream that the program packed itself.
    Packed: Scalar(1),
    /// C's `char` or Fortran's `CHARACTER`.
    Char: Scalar(1),
    /// C's `wchar_t`.
    WChar: Scalar(4),
    /// The `bool` of Rust, C and C++, and Fortran's `LOGICAL*1`.
    Bool: Scalar(1),
    /// Fortran's `LOGICAL*2`.
    Logical16: Scalar(2),
    /// Fortran's `LOGICAL`.
    Logical32: Scalar(4),
    /// Fortran's `LOGICAL*8`.
    Logical64: Scalar(8),
    /// Fortran's `LOGICAL*16`.
    Logical128: Scalar(16),
    /// `i8`.
    I8: Scalar(1),
    /// `i16`.
    I16: Scalar(2),
    /// `i32`.
    I32: Scalar(4),
    /// `i64`.
    I64: Scalar(8),
    /// `i128`.
    I128: Scalar(16),
    /// `u8`.
    U8: Scalar(1),
    /// `u16`.
    U16: Scalar(2),
    /// `u32`.
    U32: Scalar(4),
    /// `u64`.
    U64: Scalar(8),
    /// `u128`.
    U128: Scalar(16),
    /// C's `long`: an `i64` that external32 stores in four bytes.
    Long: Scalar(8),
    /// C's `unsigned long`: a `u64` that external32 stores in four bytes.
    ULong: Scalar(8),
    /// IEEE binary16.
    F16: Scalar(2),
    /// The upper half of an `f32`.
    Bf16: Scalar(2),
    /// `f32`.
    F32: Scalar(4),
    /// `f64`.
    F64: Scalar(8),
    /// IEEE binary128, Fortran's `REAL*16`.
    F128: Scalar(16),
    /// C's `long double`: x87's 80 bits on x86-64, binary128 elsewhere.
    LongDouble: Scalar(16),
    /// A complex number of two binary16 values.
    ComplexF16: Array(F16, 2),
    /// A complex number of two `f32`.
    ComplexF32: Array(F32, 2),
    /// A complex number of two `f64`.
    ComplexF64: Array(F64, 2),
    /// A complex number of two binary128 values.
    ComplexF128: Array(F128, 2),
    /// A complex number of two `long double`.
    ComplexLongDouble: Array(LongDouble, 2),
    /// `MPI_FLOAT_INT`.
    FloatInt: Pair(F32, I32),
    /// `MPI_DOUBLE_INT`.
    DoubleInt: Pair(F64, I32),
    /// `MPI_LONG_INT`.
    LongInt: Pair(Long, I32),
    /// `MPI_2INT` and `MPI_2INTEGER`.
    IntInt: Pair(I32, I32),
    /// `MPI_SHORT_INT`.
    ShortInt: Pair(I16, I32),
    /// `MPI_LONG_DOUBLE_INT`.
    LongDoubleInt: Pair(LongDouble, I32),
    /// `MPI_2REAL`.
    FloatFloat: Pair(F32, F32),
    /// `MPI_2DOUBLE_PRECISION`.
    DoubleDouble: Pair(F64, F64),
    /// An [`ExactSum`](crate::ExactSum) accumulator.
    ExactSum: Array(U64, EXACT_SUM_WORDS),
    /// `MPI_LB`: fixes the lower bound of a struct.
    LowerBound: Marker,
    /// `MPI_UB`: fixes the upper bound of a struct.
    UpperBound: Marker,
    /// An `f32` with a `usize` for its index. MPI has no name for this pair or those below.
    F32Index: Pair(F32, U64),
    /// An `f64` with a `usize`.
    F64Index: Pair(F64, U64),
    /// An `i16` with a `usize`.
    I16Index: Pair(I16, U64),
    /// An `i32` with a `usize`.
    I32Index: Pair(I32, U64),
    /// An `i64` with a `usize`.
    I64Index: Pair(I64, U64),
    /// A `u32` with a `usize`.
    U32Index: Pair(U32, U64),
    /// A `u64` with a `usize`.
    U64Index: Pair(U64, U64),
}

const EXACT_SUM_WORDS: usize = size_of::<crate::ExactSum>() / size_of::<u64>();

static SHAPES: [Shape; Builtin::ALL.len()] = {
    let mut shapes = [Shape::EMPTY; Builtin::ALL.len()];
    let mut index = 0;
    while index < shapes.len() {
        shapes[index] = Shape::of_builtin(Builtin::ALL[index]);
        index += 1;
    }
    shapes
};

impl Builtin {
    /// The bytes of data in one item, without padding.
    #[inline]
    pub const fn size(self) -> usize {
        match self.form() {
            Form::Scalar(bytes) => bytes,
            Form::Array(part, count) => part.size() * count,
            Form::Pair(value, index) => value.size() + index.size(),
            Form::Marker => 0,
        }
    }

    /// The types of the value and of the index, if this is a pair.
    pub const fn pair(self) -> Option<(Builtin, Builtin)> {
        match self.form() {
            Form::Pair(value, index) => Some((value, index)),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn shape(self) -> &'static Shape {
        &SHAPES[self as usize]
    }
}
