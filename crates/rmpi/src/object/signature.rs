//! A digest of the kinds of value in an object, which bincode's bytes do not show.
//!
//! The sender's and the receiver's are equal if each value is read as the kind that it was written
//! as. What bincode writes alike and reads back unchanged counts as one kind: structs and tuples,
//! sequences and maps, text and bytes, and integers of one sign and of 16 bits or more.

use std::cell::Cell;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Bool = 1,
    Char,
    I8,
    Signed,
    Unsigned,
    F32,
    F64,
    Length,
    Option,
    Variant,
}

#[derive(Default)]
pub(super) struct Signature(Cell<u64>);

impl Signature {
    #[inline]
    pub fn note(&self, kind: Kind) {
        // No count of bytes reaches the kind's bits, and the product carries both everywhere.
        let mixed = (self.0.get() ^ (kind as u64) << 56).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.0.set(mixed.rotate_left(31));
    }

    /// Bytes are only counted, so that a run of them is the same whether it is noted at once or not.
    #[inline]
    pub fn note_bytes(&self, count: usize) {
        self.0.set(self.0.get().wrapping_add(count as u64));
    }

    pub fn digest(&self) -> [u8; 8] {
        self.0.get().to_le_bytes()
    }

    #[inline]
    pub fn watch<X>(&self, inner: X) -> Watched<'_, X> {
        Watched(inner, self)
    }
}

/// A value, or any part of serde's machinery, that adds what passes through it to a signature.
pub(super) struct Watched<'s, X>(pub X, pub &'s Signature);
