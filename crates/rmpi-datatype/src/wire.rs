//! A datatype as bytes, so that another rank can lay data out by it.
//!
//! The encoding is a sequence of little-endian 64-bit words: the number of derived types, each of
//! them after those it is made of, then a reference to the root. A type used twice is written once.
//! Decoding runs the ordinary constructors, so whatever it accepts is a valid datatype.

use std::collections::HashMap;
use std::sync::Arc;

use crate::datatype::{Derived, Kind};
use crate::error::{DatatypeError, Result};
use crate::{Builtin, Datatype, Layout};

const VECTOR: usize = 0;
const INDEXED: usize = 1;
const STRUCT: usize = 2;
const RESIZED: usize = 3;

/// References below this name built-in types; the others name derived ones, in order.
const FIRST_DERIVED: usize = 256;
const WORD: usize = size_of::<usize>();

impl Datatype {
    /// Appends this type's encoding to `out`.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut encoder = Encoder {
            words: vec![0],
            written: HashMap::new(),
        };
        let root = encoder.reference(self);
        encoder.words[0] = encoder.written.len();
        out.extend(
            encoder
                .words
                .iter()
                .chain([&root])
                .flat_map(|word| word.to_le_bytes()),
        );
    }

    /// Reads one encoded type from the front of `bytes`, and advances them past it.
    pub fn decode(bytes: &mut &[u8]) -> Result<Datatype> {
        let mut decoder = Decoder {
            bytes,
            read: Vec::new(),
        };
        for _ in 0..decoder.word()? {
            let next = decoder.derived()?;
            decoder.read.push(next);
        }
        decoder.reference()
    }
}

struct Encoder {
    words: Vec<usize>,
    written: HashMap<*const Derived, usize>,
}

impl Encoder {
    fn reference(&mut self, datatype: &Datatype) -> usize {
        let derived = match &datatype.0 {
            Kind::Builtin(builtin) => return *builtin as usize,
            Kind::Derived(derived) => derived,
        };
        if let Some(&reference) = self.written.get(&Arc::as_ptr(derived)) {
            return reference;
        }
        let mut parts = Vec::new();
        for (_, part) in derived.layout.parts() {
            parts.push(self.reference(part));
        }
        self.write(&derived.layout, &parts);
        let reference = FIRST_DERIVED + self.written.len();
        self.written.insert(Arc::as_ptr(derived), reference);
        reference
    }

    fn write(&mut self, layout: &Layout, parts: &[usize]) {
        let words = &mut self.words;
        match layout {
            Layout::Vector {
                count,
                block_len,
                stride,
                ..
            } => words.extend([VECTOR, parts[0], *count, *block_len, *stride as usize]),
            Layout::Indexed { blocks, .. } => {
                words.extend([INDEXED, parts[0], blocks.len()]);
                words.extend(
                    blocks
                        .iter()
                        .flat_map(|block| [block.count, block.displacement as usize]),
                );
            }
            Layout::Struct(fields) => {
                words.extend([STRUCT, fields.len()]);
                for (field, &part) in fields.iter().zip(parts) {
                    words.extend([field.count, field.displacement as usize, part]);
                }
            }
            Layout::Resized {
                lower_bound,
                extent,
                ..
            } => words.extend([RESIZED, parts[0], *lower_bound as usize, *extent as usize]),
        }
    }
}

struct Decoder<'a, 'b> {
    bytes: &'a mut &'b [u8],
    read: Vec<Datatype>,
}

impl Decoder<'_, '_> {
    fn word(&mut self) -> Result<usize> {
        let (word, rest) = self
            .bytes
            .split_first_chunk::<WORD>()
            .ok_or(DatatypeError::Malformed)?;
        *self.bytes = rest;
        Ok(usize::from_le_bytes(*word))
    }

    fn signed(&mut self) -> Result<isize> {
        self.word().map(|word| word as isize)
    }

    fn reference(&mut self) -> Result<Datatype> {
        let reference = self.word()?;
        match reference.checked_sub(FIRST_DERIVED) {
            None => Builtin::ALL.get(reference).copied().map(Datatype::builtin),
            Some(index) => self.read.get(index).cloned(),
        }
        .ok_or(DatatypeError::Malformed)
    }

    /// Grows only as entries arrive, so a false length allocates nothing.
    fn list<T>(&mut self, entry: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.word()?).map(|_| entry(self)).collect()
    }

    fn derived(&mut self) -> Result<Datatype> {
        match self.word()? {
            VECTOR => self
                .reference()?
                .hvector(self.word()?, self.word()?, self.signed()?),
            INDEXED => self
                .reference()?
                .hindexed(self.list(|d| Ok((d.word()?, d.signed()?)))?),
            STRUCT => {
                Datatype::structure(self.list(|d| Ok((d.word()?, d.signed()?, d.reference()?)))?)
            }
            RESIZED => self.reference()?.resized(self.signed()?, self.signed()?),
            _ => Err(DatatypeError::Malformed),
        }
    }
}
