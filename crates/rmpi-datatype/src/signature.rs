//! Type signatures: the sequence of element types, counted and hashed without being spelled out.

use crate::builtin::Form;
use crate::datatype::Kind;
use crate::{Builtin, Datatype, Layout};

/// The hash is a polynomial in `RADIX` modulo this prime, so the hash of two sequences joined
/// follows from theirs, however the types were built.
const MODULUS: u128 = (1 << 61) - 1;
const RADIX: u64 = 0x0b17_217f_7d1c_f79a;

/// A digest of a sequence of elements. Sequences that match in a message have equal digests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signature {
    elements: usize,
    hash: u64,
    /// `RADIX` to the power of `elements`.
    shift: u64,
    untyped: bool,
}

impl Signature {
    const EMPTY: Signature = Signature {
        elements: 0,
        hash: 0,
        shift: 1,
        untyped: false,
    };

    /// The number of elements; a value-index pair has two.
    pub fn elements(self) -> usize {
        self.elements
    }

    /// A hash of the element types, the same in every process.
    pub fn hash(self) -> u64 {
        self.hash
    }

    /// Whether some elements are raw or packed bytes, which programs use in place of any type.
    pub fn has_untyped_bytes(self) -> bool {
        self.untyped
    }

    pub(crate) fn of_layout(layout: &Layout) -> Signature {
        layout.parts().fold(Signature::EMPTY, |all, (count, part)| {
            all.then(part.item_signature().times(count))
        })
    }

    fn of_builtin(builtin: Builtin) -> Signature {
        match (builtin, builtin.form()) {
            (Builtin::Long, _) => Signature::of_builtin(Builtin::I64),
            (Builtin::ULong, _) => Signature::of_builtin(Builtin::U64),
            (_, Form::Marker) => Signature::EMPTY,
            (_, Form::Pair(value, index)) => {
                Signature::of_builtin(value).then(Signature::of_builtin(index))
            }
            _ => Signature {
                elements: 1,
                hash: builtin as u64 + 1,
                shift: RADIX,
                untyped: matches!(builtin, Builtin::Byte | Builtin::Packed),
            },
        }
    }

    fn then(self, next: Signature) -> Signature {
        let shifted = |value: u64, add: u64| {
            ((value as u128 * next.shift as u128 + add as u128) % MODULUS) as u64
        };
        Signature {
            elements: self.elements + next.elements,
            hash: shifted(self.hash, next.hash),
            shift: shifted(self.shift, 0),
            untyped: self.untyped || next.untyped,
        }
    }

    fn times(self, count: usize) -> Signature {
        (0..usize::BITS - count.leading_zeros())
            .rev()
            .fold(Signature::EMPTY, |half, bit| {
                let doubled = half.then(half);
                if count >> bit & 1 == 1 {
                    doubled.then(self)
                } else {
                    doubled
                }
            })
    }
}

impl Datatype {
    /// The signature of the first `bytes` of the packed stream of as many items as that takes, or
    /// `None` if they end inside an element.
    pub fn signature(&self, mut bytes: usize) -> Option<Signature> {
        let (mut signature, mut item) = (Signature::EMPTY, self);
        while bytes > 0 {
            signature =
                signature.then(item.item_signature().times(bytes.checked_div(item.size())?));
            bytes %= item.size();
            match &item.0 {
                _ if bytes == 0 => {}
                Kind::Builtin(builtin) => {
                    let (value, _) = builtin.pair().filter(|(value, _)| value.size() == bytes)?;
                    return Some(signature.then(Signature::of_builtin(value)));
                }
                Kind::Derived(derived) => {
                    for (count, part) in derived.layout.parts() {
                        item = part;
                        if bytes < count * part.size() {
                            break;
                        }
                        signature = signature.then(part.item_signature().times(count));
                        bytes -= count * part.size();
                    }
                }
            }
        }
        Some(signature)
    }

    /// The elements in a message of `bytes` (`MPI_Get_elements`), unless it ends inside one.
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        self.signature(bytes).map(Signature::elements)
    }

    /// The bytes in a message of `elements` (`MPI_Status_set_elements`), if such a message can be.
    pub fn bytes_of_elements(&self, mut elements: usize) -> Option<usize> {
        let (mut bytes, mut item) = (0usize, self);
        while elements > 0 {
            let each = item.item_signature().elements;
            bytes = bytes.checked_add(elements.checked_div(each)?.checked_mul(item.size())?)?;
            elements %= each;
            match &item.0 {
                _ if elements == 0 => {}
                Kind::Builtin(builtin) => return bytes.checked_add(builtin.pair()?.0.size()),
                Kind::Derived(derived) => {
                    for (count, part) in derived.layout.parts() {
                        item = part;
                        let held = count * part.item_signature().elements;
                        if elements < held {
                            break;
                        }
                        bytes = bytes.checked_add(count * part.size())?;
                        elements -= held;
                    }
                }
            }
        }
        Some(bytes)
    }

    fn item_signature(&self) -> Signature {
        match &self.0 {
            Kind::Builtin(builtin) => Signature::of_builtin(*builtin),
            Kind::Derived(derived) => derived.signature,
        }
    }
}
