//! Integers and handles, to and from C. Every one travels as an `i64`.

use rmpi_core::{Rank, Similarity, Tag};

use crate::failure::{Result, refuse};
use crate::handles::{Handle, Kind, Object, Ref};
use crate::process::ThreadLevel;
use crate::{Abi, Constant, mpi};

/// An integer or handle as the program gave it, with its argument's name.
#[derive(Clone, Copy)]
pub struct Value {
    pub bits: i64,
    pub name: &'static str,
}

impl Value {
    #[inline]
    pub fn new(bits: i64, name: &'static str) -> Value {
        Value { bits, name }
    }

    #[inline]
    pub fn get<T: FromValue>(self) -> Result<T> {
        T::from_value(self)
    }
}

pub trait FromValue: Sized {
    fn from_value(value: Value) -> Result<Self>;
}

pub trait ToValue {
    /// `wide` says whether C has 64 bits for it.
    fn to_value(self, wide: bool) -> i64;
}

macro_rules! plain_integers {
    ($($type:ty),*) => {$(
        impl FromValue for $type {
            #[inline]
            fn from_value(value: Value) -> Result<$type> {
                Ok(value.bits as $type)
            }
        }

        impl ToValue for $type {
            #[inline]
            fn to_value(self, _: bool) -> i64 {
                self as i64
            }
        }
    )*};
}
plain_integers!(i32, i64, isize);

impl FromValue for Value {
    #[inline]
    fn from_value(value: Value) -> Result<Value> {
        Ok(value)
    }
}

impl FromValue for bool {
    fn from_value(value: Value) -> Result<bool> {
        Ok(value.bits != 0)
    }
}

impl ToValue for bool {
    #[inline]
    fn to_value(self, _: bool) -> i64 {
        self.into()
    }
}

impl FromValue for usize {
    #[inline]
    fn from_value(Value { bits, name }: Value) -> Result<usize> {
        if bits < 0 {
            refuse!(
                ERR_COUNT,
                name,
                "it is {bits}, and a count cannot be negative"
            );
        }
        Ok(bits as usize)
    }
}

/// A number too large for its place becomes `MPI_UNDEFINED`, as the standard has it.
impl ToValue for usize {
    #[inline]
    fn to_value(self, wide: bool) -> i64 {
        let limit = if wide {
            i64::MAX as usize
        } else {
            i32::MAX as usize
        };
        if self <= limit {
            self as i64
        } else {
            mpi::UNDEFINED.value()
        }
    }
}

/// `None` is `MPI_UNDEFINED`.
impl ToValue for Option<usize> {
    #[inline]
    fn to_value(self, wide: bool) -> i64 {
        self.unwrap_or(usize::MAX).to_value(wide)
    }
}

/// A number that is no count of items but cannot be negative either.
#[derive(Clone, Copy)]
pub struct Length(pub usize);

impl FromValue for Length {
    #[inline]
    fn from_value(Value { bits, name }: Value) -> Result<Length> {
        if bits < 0 {
            refuse!(ERR_ARG, name, "it is {bits}, and cannot be negative");
        }
        Ok(Length(bits as usize))
    }
}

const SPECIAL_RANKS: [(Rank, Constant); 3] = [
    (Rank::ANY, mpi::ANY_SOURCE),
    (Rank::NULL, mpi::PROC_NULL),
    (Rank::ROOT, mpi::ROOT),
];

// The core's special ranks and tag are MPICH's, and each ABI's are a few negative numbers.
impl FromValue for Rank {
    #[inline]
    fn from_value(Value { bits, name }: Value) -> Result<Rank> {
        if bits >= 0 || Abi::ours() == Abi::Mpich {
            return Ok(Rank(bits as i32));
        }
        match SPECIAL_RANKS.iter().find(|(_, constant)| constant.is(bits)) {
            Some(&(rank, _)) => Ok(rank),
            None if bits < Rank::ROOT.0.into() => Ok(Rank(bits as i32)),
            None if name == "root" => refuse!(ERR_ROOT, name, "{bits} is not a rank"),
            None => refuse!(ERR_RANK, name, "{bits} is not a rank"),
        }
    }
}

impl ToValue for Rank {
    #[inline]
    fn to_value(self, _: bool) -> i64 {
        let special = SPECIAL_RANKS.iter().find(|(rank, _)| *rank == self);
        special.map_or(self.0.into(), |(_, constant)| constant.value())
    }
}

/// `None` is `MPI_UNDEFINED`.
impl ToValue for Option<Rank> {
    fn to_value(self, wide: bool) -> i64 {
        self.map_or(mpi::UNDEFINED.value(), |rank| rank.to_value(wide))
    }
}

impl FromValue for Tag {
    #[inline]
    fn from_value(Value { bits, name }: Value) -> Result<Tag> {
        match bits {
            0.. => Ok(Tag(bits as i32)),
            _ if mpi::ANY_TAG.is(bits) => Ok(Tag::ANY),
            _ => refuse!(
                ERR_TAG,
                name,
                "it is {bits}, and tags run from 0 to {}",
                Tag::MAX
            ),
        }
    }
}

impl ToValue for Tag {
    #[inline]
    fn to_value(self, _: bool) -> i64 {
        if self == Tag::ANY {
            mpi::ANY_TAG.value()
        } else {
            self.0.into()
        }
    }
}

impl ToValue for Constant {
    fn to_value(self, _: bool) -> i64 {
        self.value()
    }
}

impl ToValue for Similarity {
    fn to_value(self, _: bool) -> i64 {
        match self {
            Similarity::Identical => mpi::IDENT.value(),
            Similarity::Congruent => mpi::CONGRUENT.value(),
            Similarity::Similar => mpi::SIMILAR.value(),
            Similarity::Unequal => mpi::UNEQUAL.value(),
        }
    }
}

impl FromValue for ThreadLevel {
    fn from_value(Value { bits, name }: Value) -> Result<ThreadLevel> {
        match ThreadLevel::ALL
            .into_iter()
            .find(|level| level.constant().is(bits))
        {
            Some(level) => Ok(level),
            None => refuse!(ERR_ARG, name, "{bits} is not one of the MPI_THREAD_ levels"),
        }
    }
}

/// An attribute key, which may be a predefined one with no object.
impl FromValue for Handle {
    #[inline]
    fn from_value(value: Value) -> Result<Handle> {
        Ok(Handle::of_kind(Kind::Keyval, value.bits))
    }
}

impl ToValue for Handle {
    #[inline]
    fn to_value(self, _: bool) -> i64 {
        self.to_c()
    }
}

impl<T: Object> FromValue for Ref<T> {
    #[inline]
    fn from_value(value: Value) -> Result<Ref<T>> {
        Ref::named(Handle::of_kind(T::KIND, value.bits), value.name)
    }
}

impl<T: Object> ToValue for Ref<T> {
    #[inline]
    fn to_value(self, _: bool) -> i64 {
        self.handle().to_c()
    }
}

impl<T: Object> FromValue for Option<Ref<T>> {
    #[inline]
    fn from_value(value: Value) -> Result<Option<Ref<T>>> {
        match Handle::of_kind(T::KIND, value.bits).is(T::KIND.null()) {
            true => Ok(None),
            false => value.get().map(Some),
        }
    }
}

impl<T: Object> ToValue for Option<Ref<T>> {
    #[inline]
    fn to_value(self, _: bool) -> i64 {
        self.map_or(Handle::of(T::KIND.null()), Ref::handle).to_c()
    }
}
