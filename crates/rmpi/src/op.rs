//! The operations of reductions: the predefined ones, and closures.
//!
//! ```
//! use rmpi::op::{self, Max, Sum};
//!
//! # let world = rmpi::init()?;
//! let ranks = world.size();
//! assert_eq!(world.allreduce(&[1, 10], Sum)?, [ranks, 10 * ranks]);
//! assert_eq!(world.allreduce(&world.rank(), Max)?, ranks - 1);
//!
//! // A closure must be associative. Its operands come in rank order...
//! assert_eq!(world.allreduce(&world.rank(), |first: usize, _: usize| first)?, 0);
//! // ...unless it allows any order, which can be faster.
//! let length = world.allreduce(&3.0, op::commutative(f64::hypot))?;
//! # Ok::<(), rmpi::Error>(())
//! ```
//!
//! A predefined operation applies to arrays element by element, and using it on a type that it is
//! not defined for does not compile. With the same placement of ranks, a reduction gives the same
//! bits on every rank and run. For the same bits under any placement, see [`ExactSum`].
#![allow(unsafe_code)]

use std::ops::{Add, Mul};
use std::panic::{AssertUnwindSafe, catch_unwind};

use rmpi_datatype::{Buffer, BuiltinOp, Op};

use crate::data::zeroed;
use crate::operation::Side;
use crate::{Data, DataMut, Datatype, Error, ErrorClass, ExactSum, Located, Pod, Result};

/// An associative way to combine two `T`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a reduction of `{T}`",
    note = "pass a closure with the types of its arguments written out: `|a: {T}, b: {T}| ...`"
)]
pub trait Reduction<T: Datatype> {
    /// The core's form of the operation.
    #[doc(hidden)]
    fn into_op(self) -> Operator<T>;
}

/// An operation of the core that is known to suit `T`. Only this module can make one, so no
/// program's code is ever shown a `Buffer`.
#[doc(hidden)]
pub struct Operator<T>(pub(crate) Op, std::marker::PhantomData<fn(T) -> T>);

impl<T> Operator<T> {
    #[inline]
    fn new(op: Op) -> Self {
        Operator(op, std::marker::PhantomData)
    }
}

/// A type with [`Sum`] and [`Product`].
///
/// A struct whose fields are all of one such type may implement this and the traits below, to be
/// reduced field by field.
pub trait Number: Datatype {}
/// A type with [`Min`] and [`Max`].
pub trait Real: Number {}
/// A type with the bitwise and logical operations.
pub trait Integer: Real {}
/// A type with [`MinLoc`] and [`MaxLoc`].
pub trait Indexed: Datatype {}

macro_rules! classify {
    ($class:ident: $($type:ty),*) => {
        $(impl $class for $type {})*
    };
}

classify!(Number: u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize, f32, f64);
classify!(Real: u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize, f32, f64);
classify!(Integer: u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);
#[cfg(feature = "complex")]
classify!(Number: crate::Complex<f32>, crate::Complex<f64>);
#[cfg(feature = "half")]
classify!(Number: half::f16, half::bf16);
#[cfg(feature = "half")]
classify!(Real: half::f16, half::bf16);

impl<T, I> Indexed for Located<T, I> where Self: Datatype {}

impl<T: Number, const N: usize> Number for [T; N] {}
impl<T: Real, const N: usize> Real for [T; N] {}
impl<T: Integer, const N: usize> Integer for [T; N] {}
impl<T: Indexed, const N: usize> Indexed for [T; N] {}

macro_rules! predefined {
    ($($(#[$doc:meta])* $name:ident: $class:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        impl<T: $class> Reduction<T> for $name {
            #[inline]
            fn into_op(self) -> Operator<T> {
                Operator::new(Op::builtin(BuiltinOp::$name))
            }
        }
    )*};
}

predefined! {
    /// Addition. Integers wrap.
    Sum: Number,
    /// Multiplication. Integers wrap.
    Product: Number,
    /// The least.
    Min: Real,
    /// The greatest.
    Max: Real,
    /// Bitwise and.
    BitAnd: Integer,
    /// Bitwise or.
    BitOr: Integer,
    /// Bitwise exclusive or.
    BitXor: Integer,
    /// One if no operand is zero.
    LogicalAnd: Integer,
    /// One if some operand is not zero.
    LogicalOr: Integer,
    /// One if an odd number of operands are not zero.
    LogicalXor: Integer,
    /// The [`Located`] with the least value.
    MinLoc: Indexed,
    /// The [`Located`] with the greatest value.
    MaxLoc: Indexed,
}

impl Reduction<ExactSum> for Sum {
    fn into_op(self) -> Operator<ExactSum> {
        Operator::new(Op::SUM)
    }
}

impl<T: bytemuck::Pod + Send + Sync + Add<Output = T>> Reduction<Pod<T>> for Sum {
    fn into_op(self) -> Operator<Pod<T>> {
        closure(true, |Pod(a), Pod(b)| Pod(a + b))
    }
}

/// In rank order, since matrices and quaternions do not commute.
impl<T: bytemuck::Pod + Send + Sync + Mul<Output = T>> Reduction<Pod<T>> for Product {
    fn into_op(self) -> Operator<Pod<T>> {
        closure(false, |Pod(a), Pod(b)| Pod(a * b))
    }
}

impl<T: Datatype, F: Fn(T, T) -> T + Send + Sync + 'static> Reduction<T> for F {
    fn into_op(self) -> Operator<T> {
        closure(false, self)
    }
}

/// A closure whose operands may be swapped. See [`commutative`].
#[derive(Clone, Copy, Debug)]
pub struct Commutative<F>(F);

/// Marks a closure as commutative, which frees a reduction from rank order.
pub fn commutative<T, F: Fn(T, T) -> T>(combine: F) -> Commutative<F> {
    Commutative(combine)
}

impl<T: Datatype, F: Fn(T, T) -> T + Send + Sync + 'static> Reduction<T> for Commutative<F> {
    fn into_op(self) -> Operator<T> {
        closure(true, self.0)
    }
}

/// Stores `input op inout` in `inout`, item by item, without communicating.
pub fn reduce_local<S, D>(input: &S, inout: &mut D, op: impl Reduction<S::Item>) -> Result<()>
where
    S: Data + ?Sized,
    D: DataMut<Item = S::Item> + ?Sized,
{
    if input.items() != inout.items() {
        let message = format!(
            "cannot combine {} items with {}",
            input.items(),
            inout.items()
        );
        return Err(Error::new(ErrorClass::Count, message));
    }
    let op = op.into_op().0;
    op.check(&S::Item::layout())?;
    // SAFETY: both buffers are dropped within the borrows, and only the second is written.
    let (input, inout) = unsafe { (Side::read(input), Side::written(inout)) };
    let ((input, _), (inout, copy)) = (input.dense(), inout.dense());
    op.reduce(&input, &inout);
    copy.inspect(|copy| copy.write_back());
    Ok(())
}

fn closure<T: Datatype>(
    commutative: bool,
    combine: impl Fn(T, T) -> T + Send + Sync + 'static,
) -> Operator<T> {
    Operator::new(Op::custom(commutative, move |input, inout| {
        // Unwinding through a collective would free buffers that its messages still use.
        if catch_unwind(AssertUnwindSafe(|| apply(&combine, input, inout))).is_err() {
            crate::panic::end_job(
                crate::world::runtime(),
                "the closure of a reduction panicked",
            );
        }
    }))
}

/// Copies the operands into aligned, typed slices a piece at a time, since the core's buffers need
/// not be aligned for `T` nor have room for its padding.
fn apply<T: Datatype>(combine: &impl Fn(T, T) -> T, input: &Buffer, inout: &Buffer) {
    const PIECE_BYTES: usize = 8192;
    let count = inout.count();
    let piece = (PIECE_BYTES / size_of::<T>().max(1)).clamp(1, count.max(1));
    let mut stage = vec![zeroed::<T>(); 2 * piece];
    let (left, right) = stage.split_at_mut(piece);
    for first in (0..count).step_by(piece) {
        let len = piece.min(count - first);
        let (left, right, out) = (&mut left[..len], &mut right[..len], inout.slice(first, len));
        // SAFETY: each buffer is dropped at the end of its statement.
        unsafe {
            left.buffer_mut().copy_from(&input.slice(first, len));
            right.buffer_mut().copy_from(&out);
        }
        for (left, right) in left.iter().zip(right.iter_mut()) {
            *right = combine(*left, *right);
        }
        // SAFETY: the buffer is only read, and dropped at the end of the statement.
        out.copy_from(&unsafe { right.buffer() });
    }
}
