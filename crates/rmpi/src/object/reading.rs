//! Takes the signature of a value while it is deserialized.

use std::fmt;

use serde::de::{
    self, Deserialize, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};

use super::signature::{Kind, Signature, Watched};

type Name = &'static str;

/// A value, and the digest of what it was read as.
pub(super) struct Signed<T>(pub T, pub [u8; 8]);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Signed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let signature = Signature::default();
        let value = T::deserialize(signature.watch(deserializer))?;
        Ok(Signed(value, signature.digest()))
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Watched<'_, S> {
    type Value = S::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        self.0.deserialize(self.1.watch(deserializer))
    }
}

/// Methods whose visitor gets all of the value at once.
macro_rules! plain {
    ($($method:ident($($argument:ident: $type:ty),*) $(as $kind:ident)? $(, bytes $bytes:expr)?;)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, Self::Error> {
            $(self.1.note(Kind::$kind);)?
            $(self.1.note_bytes($bytes);)?
            self.0.$method($($argument,)* visitor)
        }
    )*};
}

/// Methods whose visitor has more to tell.
macro_rules! compound {
    ($($method:ident($($argument:ident: $type:ty),*) $(as $kind:ident)?;)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, Self::Error> {
            $(self.1.note(Kind::$kind);)?
            self.0.$method($($argument,)* self.1.watch(visitor))
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Watched<'_, D> {
    type Error = D::Error;

    plain! {
        deserialize_bool() as Bool;
        deserialize_char() as Char;
        deserialize_i8() as I8;
        deserialize_i16() as Signed;
        deserialize_i32() as Signed;
        deserialize_i64() as Signed;
        deserialize_i128() as Signed;
        deserialize_u8(), bytes 1;
        deserialize_u16() as Unsigned;
        deserialize_u32() as Unsigned;
        deserialize_u64() as Unsigned;
        deserialize_u128() as Unsigned;
        deserialize_f32() as F32;
        deserialize_f64() as F64;
        deserialize_unit();
        deserialize_unit_struct(name: Name);
        // Bincode refuses these three.
        deserialize_any();
        deserialize_identifier();
        deserialize_ignored_any();
    }

    compound! {
        deserialize_str() as Length;
        deserialize_string() as Length;
        deserialize_bytes() as Length;
        deserialize_byte_buf() as Length;
        deserialize_seq() as Length;
        deserialize_map() as Length;
        deserialize_option() as Option;
        deserialize_newtype_struct(name: Name);
        deserialize_tuple(len: usize);
        deserialize_tuple_struct(name: Name, len: usize);
        deserialize_struct(name: Name, fields: &'static [Name]);
        deserialize_enum(name: Name, variants: &'static [Name]) as Variant;
    }

    fn is_human_readable(&self) -> bool {
        self.0.is_human_readable()
    }
}

macro_rules! visit_bytes {
    ($($method:ident($type:ty)),*) => {$(
        #[inline]
        fn $method<E: de::Error>(self, value: $type) -> Result<V::Value, E> {
            self.1.note_bytes(value.len());
            self.0.$method(value)
        }
    )*};
}

macro_rules! visit_parts {
    ($($method:ident($access:ident)),*) => {$(
        #[inline]
        fn $method<A: $access<'de>>(self, parts: A) -> Result<V::Value, A::Error> {
            self.0.$method(self.1.watch(parts))
        }
    )*};
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Watched<'_, V> {
    type Value = V::Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(formatter)
    }

    fn visit_none<E: de::Error>(self) -> Result<V::Value, E> {
        self.0.visit_none()
    }

    visit_bytes! {
        visit_str(&str), visit_borrowed_str(&'de str), visit_string(String),
        visit_bytes(&[u8]), visit_borrowed_bytes(&'de [u8]), visit_byte_buf(Vec<u8>)
    }

    visit_parts! {
        visit_some(Deserializer), visit_newtype_struct(Deserializer),
        visit_seq(SeqAccess), visit_map(MapAccess), visit_enum(EnumAccess)
    }
}

macro_rules! next_part {
    ($($method:ident -> $part:ty),*) => {
        $(
            #[inline]
            fn $method<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<$part, A::Error> {
                self.0.$method(self.1.watch(seed))
            }
        )*

        fn size_hint(&self) -> Option<usize> {
            self.0.size_hint()
        }
    };
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Watched<'_, A> {
    type Error = A::Error;

    next_part!(next_element_seed -> Option<S::Value>);
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Watched<'_, A> {
    type Error = A::Error;

    next_part!(next_key_seed -> Option<S::Value>, next_value_seed -> S::Value);
}

impl<'de, 's, A: EnumAccess<'de>> EnumAccess<'de> for Watched<'s, A> {
    type Error = A::Error;
    type Variant = Watched<'s, A::Variant>;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Self::Variant), A::Error> {
        let (index, variant) = self.0.variant_seed(seed)?;
        Ok((index, self.1.watch(variant)))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Watched<'_, A> {
    type Error = A::Error;

    fn unit_variant(self) -> Result<(), A::Error> {
        self.0.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.0.newtype_variant_seed(self.1.watch(seed))
    }

    compound! {
        tuple_variant(len: usize);
        struct_variant(fields: &'static [Name]);
    }
}
