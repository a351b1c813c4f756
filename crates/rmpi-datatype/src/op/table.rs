//! Which predefined operation applies to which element type, and the kernel for each pair.

use std::ffi::c_char;
use std::ops;

use rustc_apfloat::ieee::Quad;

use super::kernel::{Combine, Kernel, scalar, vector};
use super::number::{Bf16, Complex, F16, LongDouble, Number, Soft};
use crate::{Builtin, BuiltinOp, ExactSum};

macro_rules! operation {
    ($name:ident, [$($bounds:tt)*], |$a:ident, $b:ident| $result:expr) => {
        struct $name;

        impl<T: $($bounds)*> Combine<T> for $name {
            #[inline(always)]
            fn combine($a: T, $b: T) -> T { $result }
        }
    };
}

/// What C treats as a truth value: anything but zero is true.
trait Truth: PartialEq + From<bool> {
    #[inline(always)]
    fn is_true(&self) -> bool {
        *self != Self::from(false)
    }
}

impl<T: PartialEq + From<bool>> Truth for T {}

operation!(Sum, [Number], |a, b| a.plus(b));
operation!(Product, [Number], |a, b| a.times(b));
operation!(Min, [PartialOrd], |a, b| if a < b { a } else { b });
operation!(Max, [PartialOrd], |a, b| if a > b { a } else { b });
operation!(LogicalAnd, [Truth], |a, b| T::from(
    a.is_true() & b.is_true()
));
operation!(LogicalOr, [Truth], |a, b| T::from(
    a.is_true() | b.is_true()
));
operation!(LogicalXor, [Truth], |a, b| T::from(
    a.is_true() ^ b.is_true()
));
operation!(BitAnd, [ops::BitAnd<Output = T>], |a, b| a & b);
operation!(BitOr, [ops::BitOr<Output = T>], |a, b| a | b);
operation!(BitXor, [ops::BitXor<Output = T>], |a, b| a ^ b);

impl Combine<ExactSum> for Sum {
    fn combine(a: ExactSum, b: ExactSum) -> ExactSum {
        a + b
    }
}

/// A value and its index as they lie in the packed stream.
#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Pair<V, I>(V, I);

struct Locate<const GREATEST: bool>;

impl<V: Copy + PartialOrd, I: Copy + PartialOrd, const GREATEST: bool> Combine<Pair<V, I>>
    for Locate<GREATEST>
{
    #[inline(always)]
    fn combine(a: Pair<V, I>, b: Pair<V, I>) -> Pair<V, I> {
        let (Pair(a_value, a_index), Pair(b_value, b_index)) = (a, b);
        let better = if GREATEST {
            a_value > b_value
        } else {
            a_value < b_value
        };
        if better || (a_value == b_value && a_index < b_index) {
            a
        } else {
            b
        }
    }
}

/// The kernel of `op` on `element`, if MPI defines one. Like Open MPI and MPICH, it takes `char`
/// for an integer; like MPICH, it allows logical operations on Fortran's integers.
#[inline]
pub(super) fn kernel(op: BuiltinOp, element: Builtin) -> Option<Kernel> {
    match element {
        Builtin::Byte => bitwise(op),
        Builtin::Char => integer::<c_char, u8>(op),
        Builtin::Bool => logical::<u8>(op),
        Builtin::Logical16 => logical::<u16>(op),
        Builtin::Logical32 => logical::<u32>(op),
        Builtin::Logical64 => logical::<u64>(op),
        Builtin::Logical128 => logical::<u128>(op),
        Builtin::I8 => integer::<i8, u8>(op),
        Builtin::I16 => integer::<i16, u16>(op),
        Builtin::I32 => integer::<i32, u32>(op),
        Builtin::I64 | Builtin::Long => integer::<i64, u64>(op),
        Builtin::I128 => integer::<i128, u128>(op),
        Builtin::U8 => integer::<u8, u8>(op),
        Builtin::U16 => integer::<u16, u16>(op),
        Builtin::U32 => integer::<u32, u32>(op),
        Builtin::U64 | Builtin::ULong => integer::<u64, u64>(op),
        Builtin::U128 => integer::<u128, u128>(op),
        Builtin::F16 => real::<F16>(op),
        Builtin::Bf16 => real::<Bf16>(op),
        Builtin::F32 => real::<f32>(op),
        Builtin::F64 => real::<f64>(op),
        Builtin::F128 => software_real::<Soft<Quad>>(op),
        Builtin::LongDouble => software_real::<Soft<LongDouble>>(op),
        Builtin::ComplexF16 => software_arithmetic::<Complex<F16>>(op),
        Builtin::ComplexF32 => arithmetic::<Complex<f32>>(op),
        Builtin::ComplexF64 => arithmetic::<Complex<f64>>(op),
        Builtin::ComplexF128 => software_arithmetic::<Complex<Soft<Quad>>>(op),
        Builtin::ComplexLongDouble => software_arithmetic::<Complex<Soft<LongDouble>>>(op),
        Builtin::FloatInt => located::<f32, i32>(op),
        Builtin::DoubleInt => located::<f64, i32>(op),
        Builtin::LongInt => located::<i64, i32>(op),
        Builtin::IntInt => located::<i32, i32>(op),
        Builtin::ShortInt => located::<i16, i32>(op),
        Builtin::LongDoubleInt => located::<Soft<LongDouble>, i32>(op),
        Builtin::FloatFloat => located::<f32, f32>(op),
        Builtin::DoubleDouble => located::<f64, f64>(op),
        Builtin::F32Index => located::<f32, u64>(op),
        Builtin::F64Index => located::<f64, u64>(op),
        Builtin::I16Index => located::<i16, u64>(op),
        Builtin::I32Index => located::<i32, u64>(op),
        Builtin::I64Index => located::<i64, u64>(op),
        Builtin::U32Index => located::<u32, u64>(op),
        Builtin::U64Index => located::<u64, u64>(op),
        Builtin::ExactSum => (op == BuiltinOp::Sum).then_some(scalar::<ExactSum, Sum>),
        Builtin::Packed | Builtin::WChar | Builtin::LowerBound | Builtin::UpperBound => None,
    }
}

/// The kernel for `$op` among those listed, each of which is named like its operation.
macro_rules! among {
    ($op:ident, $loop:ident::<$type:ty>, $($name:ident),*) => {
        match $op {
            $(BuiltinOp::$name => Some($loop::<$type, $name> as Kernel),)*
            _ => None,
        }
    };
}

/// Only order depends on the sign, so the other kernels are those of the unsigned type `U`.
fn integer<T: PartialOrd, U: Number + Truth>(op: BuiltinOp) -> Option<Kernel> {
    arithmetic::<U>(op)
        .or(ordered::<T>(op))
        .or(logical::<U>(op))
        .or(bitwise(op))
}

fn real<T: Number + PartialOrd>(op: BuiltinOp) -> Option<Kernel> {
    arithmetic::<T>(op).or(ordered::<T>(op))
}

fn arithmetic<T: Number>(op: BuiltinOp) -> Option<Kernel> {
    among!(op, vector::<T>, Sum, Product)
}

fn ordered<T: PartialOrd>(op: BuiltinOp) -> Option<Kernel> {
    among!(op, vector::<T>, Min, Max)
}

fn logical<T: Truth>(op: BuiltinOp) -> Option<Kernel> {
    among!(op, vector::<T>, LogicalAnd, LogicalOr, LogicalXor)
}

fn bitwise(op: BuiltinOp) -> Option<Kernel> {
    among!(op, vector::<u8>, BitAnd, BitOr, BitXor)
}

fn software_real<T: Number + PartialOrd>(op: BuiltinOp) -> Option<Kernel> {
    among!(op, scalar::<T>, Sum, Product, Min, Max)
}

fn software_arithmetic<T: Number>(op: BuiltinOp) -> Option<Kernel> {
    among!(op, scalar::<T>, Sum, Product)
}

fn located<V: Copy + PartialOrd, I: Copy + PartialOrd>(op: BuiltinOp) -> Option<Kernel> {
    match op {
        BuiltinOp::MinLoc => Some(scalar::<Pair<V, I>, Locate<false>>),
        BuiltinOp::MaxLoc => Some(scalar::<Pair<V, I>, Locate<true>>),
        _ => None,
    }
}
