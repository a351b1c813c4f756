//! Arithmetic on each kind of element, those that Rust lacks included.

use std::cmp::Ordering;
use std::marker::PhantomData;

use rustc_apfloat::{Float, ieee};

#[cfg(target_arch = "x86_64")]
pub(crate) type LongDouble = ieee::X87DoubleExtended;
#[cfg(not(target_arch = "x86_64"))]
pub(crate) type LongDouble = ieee::Quad;

pub(super) trait Number: Copy {
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

macro_rules! number {
    ([$($generics:tt)*] $type:ty, |$a:ident, $b:ident| $plus:expr, $minus:expr, $times:expr) => {
        impl<$($generics)*> Number for $type {
            #[inline(always)]
            fn plus(self, $b: Self) -> Self { let $a = self; $plus }
            #[inline(always)]
            fn minus(self, $b: Self) -> Self { let $a = self; $minus }
            #[inline(always)]
            fn times(self, $b: Self) -> Self { let $a = self; $times }
        }
    };
    (wrapping $($type:ty),*) => {
        $(number!([] $type, |a, b| a.wrapping_add(b), a.wrapping_sub(b), a.wrapping_mul(b));)*
    };
    // `widen` gives a type with arithmetic, and `narrow` rounds its result.
    (widened [$($generics:tt)*] $type:ty) => {
        number!([$($generics)*] $type, |a, b|
            Self::narrow(a.widen() + b.widen()),
            Self::narrow(a.widen() - b.widen()),
            Self::narrow(a.widen() * b.widen()));

        impl<$($generics)*> PartialEq for $type {
            #[inline(always)]
            fn eq(&self, other: &Self) -> bool { self.widen() == other.widen() }
        }

        impl<$($generics)*> PartialOrd for $type {
            #[inline(always)]
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> { self.widen().partial_cmp(&other.widen()) }
        }
    };
}

number!(wrapping u8, u16, u32, u64, u128);
number!([] f32, |a, b| a + b, a - b, a * b);
number!([] f64, |a, b| a + b, a - b, a * b);
number!(widened [] F16);
number!(widened [] Bf16);
number!(widened [F: Float] Soft<F>);
number!([T: Number] Complex<T>, |a, b|
    Complex(a.0.plus(b.0), a.1.plus(b.1)),
    Complex(a.0.minus(b.0), a.1.minus(b.1)),
    Complex(a.0.times(b.0).minus(a.1.times(b.1)), a.0.times(b.1).plus(a.1.times(b.0))));

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Complex<T>(T, T);

/// A 16-byte float whose arithmetic is done in software.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Soft<F>(u128, PhantomData<F>);

impl<F: Float> Soft<F> {
    fn widen(self) -> F {
        F::from_bits(self.0 & u128::MAX >> (128 - F::BITS))
    }

    fn narrow(result: rustc_apfloat::StatusAnd<F>) -> Self {
        Soft(result.value.to_bits(), PhantomData)
    }
}

/// IEEE binary16. An `f32` has over twice its precision, so rounding twice changes no result.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct F16(u16);

impl F16 {
    const INFINITY: u32 = 0x7c00;
    const QUIET: u32 = 0x0200;
    const DROPPED_BITS: u32 = 13;
    /// The difference between the two exponent biases, in an `f32`'s exponent field.
    const REBIAS: u32 = (127 - 15) << 23;
    const LEAST_NORMAL: f32 = 1.0 / 16384.0;
    const LEAST: f32 = F16::LEAST_NORMAL / 1024.0;

    #[inline(always)]
    fn widen(self) -> f32 {
        let (sign, magnitude) = (u32::from(self.0 & 0x8000), u32::from(self.0 & 0x7fff));
        let bits = match magnitude {
            ..0x0400 => (magnitude as f32 * F16::LEAST).to_bits(),
            F16::INFINITY.. => magnitude << F16::DROPPED_BITS | f32::INFINITY.to_bits(),
            _ => (magnitude << F16::DROPPED_BITS) + F16::REBIAS,
        };
        f32::from_bits(sign << 16 | bits)
    }

    #[inline(always)]
    fn narrow(value: f32) -> F16 {
        let magnitude = if value.is_nan() {
            F16::INFINITY | F16::QUIET
        } else if value.abs() < F16::LEAST_NORMAL {
            // One unit in the last place of 0.5 is `LEAST`, so this addition does the rounding.
            (value.abs() + 0.5).to_bits() - 0.5f32.to_bits()
        } else {
            shift_rounding(value.abs().to_bits() - F16::REBIAS, F16::DROPPED_BITS)
                .min(F16::INFINITY)
        };
        F16((value.to_bits() >> 16 & 0x8000 | magnitude) as u16)
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Bf16(u16);

impl Bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.0) << 16)
    }

    #[inline(always)]
    fn narrow(value: f32) -> Bf16 {
        let value = if value.is_nan() { f32::NAN } else { value };
        Bf16(shift_rounding(value.to_bits(), 16) as u16)
    }
}

/// Drops the low `by` bits, rounding to nearest and ties to even.
#[inline(always)]
fn shift_rounding(bits: u32, by: u32) -> u32 {
    (bits + (1 << (by - 1)) - 1 + (bits >> by & 1)) >> by
}
