//! MPI's portable representation: big-endian, `long` in four bytes, `long double` as binary128.

use rustc_apfloat::ieee::Quad;
use rustc_apfloat::{Float, FloatConvert};

use crate::builtin::Form;
use crate::datatype::Kind;
use crate::op::LongDouble;
use crate::{Buffer, Builtin, Datatype};

/// How many native bytes are converted at a time.
const PIECE_BYTES: usize = 4096;

impl Builtin {
    /// The bytes that one item takes in external32.
    pub fn external32_size(self) -> usize {
        match self.form() {
            _ if matches!(self, Builtin::Long | Builtin::ULong) => 4,
            Form::Array(part, count) => part.external32_size() * count,
            Form::Pair(value, index) => value.external32_size() + index.external32_size(),
            Form::Scalar(_) | Form::Marker => self.size(),
        }
    }
}

impl Datatype {
    /// The bytes that one item takes in external32; never more than its size.
    pub fn external32_size(&self) -> usize {
        match &self.0 {
            Kind::Builtin(builtin) => builtin.external32_size(),
            Kind::Derived(derived) => derived.external32_size,
        }
    }

    /// Calls `visit(scalar, count)` for each stretch of equal scalars in `count` items.
    fn for_each_scalar(&self, count: usize, visit: &mut dyn FnMut(Builtin, usize)) {
        if count == 0 || self.size() == 0 {
            return;
        }
        if let Some(element) = self.element() {
            let count = count * (self.size() / element.size());
            return match element.form() {
                Form::Array(part, parts) => visit(part, count * parts),
                Form::Pair(value, index) => (0..count)
                    .flat_map(|_| [value, index])
                    .for_each(|part| visit(part, 1)),
                Form::Scalar(_) | Form::Marker => visit(element, count),
            };
        }
        for layout in (0..count).filter_map(|_| self.layout()) {
            for (count, part) in layout.parts() {
                part.for_each_scalar(count, visit);
            }
        }
    }
}

impl Buffer {
    /// The length of the items in external32.
    pub fn external32_bytes(&self) -> usize {
        self.count() * self.datatype().external32_size()
    }

    /// Writes the items to the front of `out` in external32. A `long` keeps its low four bytes.
    ///
    /// # Panics
    /// If `out` is shorter than [`external32_bytes`](Self::external32_bytes).
    pub fn pack_external32(&self, out: &mut [u8]) {
        let mut written = 0;
        self.for_each_piece(|scalar, offset, native| {
            self.pack(offset, native);
            for value in native.chunks_exact(scalar.size()) {
                let external = &mut out[written..][..scalar.external32_size()];
                external.copy_from_slice(
                    &to_external(scalar, value).to_be_bytes()[16 - external.len()..],
                );
                written += external.len();
            }
        });
    }

    /// Reads the items from the front of `bytes`, which are in external32.
    ///
    /// # Panics
    /// If `bytes` is shorter than [`external32_bytes`](Self::external32_bytes).
    pub fn unpack_external32(&self, mut bytes: &[u8]) {
        self.for_each_piece(|scalar, offset, native| {
            for value in native.chunks_exact_mut(scalar.size()) {
                let external;
                (external, bytes) = bytes.split_at(scalar.external32_size());
                value
                    .copy_from_slice(&from_external(scalar, external).to_le_bytes()[..value.len()]);
            }
            self.unpack(offset, native);
        });
    }

    /// Calls `convert(scalar, offset, room)` for pieces of the packed stream, each of one scalar type.
    fn for_each_piece(&self, mut convert: impl FnMut(Builtin, usize, &mut [u8])) {
        let (mut room, mut offset) = ([0; PIECE_BYTES], 0);
        self.datatype()
            .for_each_scalar(self.count(), &mut |scalar, count| {
                let end = offset + count * scalar.size();
                while offset < end {
                    let len = PIECE_BYTES.min(end - offset);
                    convert(scalar, offset, &mut room[..len]);
                    offset += len;
                }
            });
    }
}

const _: () = assert!(
    cfg!(target_endian = "little"),
    "native values are read as little-endian"
);

fn to_external(scalar: Builtin, native: &[u8]) -> u128 {
    let bits = native
        .iter()
        .rfold(0, |bits, &byte| bits << 8 | u128::from(byte));
    match scalar {
        Builtin::LongDouble => {
            FloatConvert::<Quad>::convert(LongDouble::from_bits(bits), &mut false)
                .value
                .to_bits()
        }
        _ => bits,
    }
}

fn from_external(scalar: Builtin, external: &[u8]) -> u128 {
    let bits = external
        .iter()
        .fold(0, |bits, &byte| bits << 8 | u128::from(byte));
    match scalar {
        Builtin::LongDouble => {
            FloatConvert::<LongDouble>::convert(Quad::from_bits(bits), &mut false)
                .value
                .to_bits()
        }
        Builtin::Long => bits as i32 as u128,
        _ => bits,
    }
}
