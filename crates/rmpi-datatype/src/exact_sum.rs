//! A sum of floating-point numbers with no rounding until the end.
#![allow(unsafe_code)]

use std::ops::{Add, AddAssign};

/// Finite `f64` values span 2,098 bits; the other 78 hold the sign and the carries of 2^77 terms.
const LIMBS: usize = 34;
const FRACTION_BITS: usize = 52;

const SAW_NAN: u64 = 1;
const SAW_INFINITY: u64 = 2;
const SAW_NEGATIVE_INFINITY: u64 = 4;

/// An accumulator whose value does not depend on the order or grouping of its terms.
///
/// ```
/// use rmpi_datatype::ExactSum;
///
/// let sum: ExactSum = [1e100, 1.0, -1e100].into_iter().collect();
/// assert_eq!(sum.value(), 1.0);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct ExactSum {
    /// A two's complement integer in units of 2^-1074, least significant limb first.
    limbs: [u64; LIMBS],
    non_finite: u64,
}

// SAFETY: it is `repr(C)` and holds only `u64`, so it has no padding and every bit pattern is valid.
unsafe impl bytemuck::Zeroable for ExactSum {}
// SAFETY: as for `Zeroable`.
unsafe impl bytemuck::Pod for ExactSum {}

impl ExactSum {
    /// The sum of no terms.
    pub const ZERO: ExactSum = ExactSum {
        limbs: [0; LIMBS],
        non_finite: 0,
    };

    /// The `f64` nearest to the sum, ties to even. A sum of zero is `+0.0`.
    pub fn value(&self) -> f64 {
        match self.non_finite {
            0 if (self.limbs[LIMBS - 1] as i64) < 0 => -round(&negated(self.limbs)),
            0 => round(&self.limbs),
            SAW_INFINITY => f64::INFINITY,
            SAW_NEGATIVE_INFINITY => f64::NEG_INFINITY,
            _ => f64::NAN,
        }
    }
}

fn negated(limbs: [u64; LIMBS]) -> [u64; LIMBS] {
    let mut carry = true;
    limbs.map(|limb| {
        let negative;
        (negative, carry) = (!limb).overflowing_add(carry.into());
        negative
    })
}

fn round(limbs: &[u64; LIMBS]) -> f64 {
    let Some(top) = limbs.iter().rposition(|&limb| limb != 0) else {
        return 0.0;
    };
    let bit = |index: usize| limbs[index / 64] >> (index % 64) & 1;
    let highest = top * 64 + limbs[top].ilog2() as usize;
    let dropped = highest.saturating_sub(FRACTION_BITS);
    let mut significand = (dropped..=highest)
        .rev()
        .fold(0, |bits, index| bits << 1 | bit(index));
    let at_least_half = dropped > 0 && bit(dropped - 1) == 1;
    if at_least_half && (significand % 2 == 1 || (0..dropped - 1).any(|index| bit(index) == 1)) {
        significand += 1;
    }
    // The significand's leading one adds one to the exponent, as does a carry out of it.
    let bits = ((dropped as u64) << FRACTION_BITS) + significand;
    f64::from_bits(bits.min(f64::INFINITY.to_bits()))
}

impl AddAssign<f64> for ExactSum {
    fn add_assign(&mut self, term: f64) {
        if !term.is_finite() {
            self.non_finite |= match term {
                f64::INFINITY => SAW_INFINITY,
                f64::NEG_INFINITY => SAW_NEGATIVE_INFINITY,
                _ => SAW_NAN,
            };
            return;
        }
        let bits = term.abs().to_bits();
        let shift = (bits >> FRACTION_BITS).saturating_sub(1);
        let significand = bits - (shift << FRACTION_BITS);
        let magnitude = i128::from(significand) << (shift % 64);
        let mut carry = if term < 0.0 { -magnitude } else { magnitude };
        for limb in &mut self.limbs[shift as usize / 64..] {
            carry += i128::from(*limb);
            *limb = carry as u64;
            carry >>= 64;
            if carry == 0 {
                break;
            }
        }
    }
}

impl Add for ExactSum {
    type Output = ExactSum;

    fn add(mut self, other: ExactSum) -> ExactSum {
        let mut carry = 0;
        for (limb, addend) in self.limbs.iter_mut().zip(other.limbs) {
            carry += u128::from(*limb) + u128::from(addend);
            *limb = carry as u64;
            carry >>= 64;
        }
        self.non_finite |= other.non_finite;
        self
    }
}

impl Default for ExactSum {
    fn default() -> ExactSum {
        ExactSum::ZERO
    }
}

impl From<f64> for ExactSum {
    fn from(term: f64) -> ExactSum {
        [term].into_iter().collect()
    }
}

impl FromIterator<f64> for ExactSum {
    fn from_iter<I: IntoIterator<Item = f64>>(terms: I) -> ExactSum {
        let mut sum = ExactSum::ZERO;
        terms.into_iter().for_each(|term| sum += term);
        sum
    }
}
