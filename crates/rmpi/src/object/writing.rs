//! Takes the signature of a value while it is serialized.

use serde::ser::{self, Serialize, Serializer};

use super::signature::{Kind, Watched};

type Name = &'static str;

impl<T: Serialize + ?Sized> Serialize for Watched<'_, &T> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(self.1.watch(serializer))
    }
}

/// Methods that write all of their value.
macro_rules! plain {
    ($($method:ident($($argument:ident: $type:ty),*) $(as $kind:ident)? $(, bytes $bytes:expr)?;)*) => {$(
        #[inline]
        fn $method(self, $($argument: $type),*) -> Result<S::Ok, S::Error> {
            $(self.1.note(Kind::$kind);)?
            $(self.1.note_bytes($bytes);)?
            self.0.$method($($argument),*)
        }
    )*};
}

/// Methods that take one value inside theirs.
macro_rules! wrapping {
    ($($method:ident($($argument:ident: $type:ty),*) $(as $kind:ident)?;)*) => {$(
        #[inline]
        fn $method<T: Serialize + ?Sized>(
            self,
            $($argument: $type,)*
            value: &T,
        ) -> Result<S::Ok, S::Error> {
            $(self.1.note(Kind::$kind);)?
            self.0.$method($($argument,)* &self.1.watch(value))
        }
    )*};
}

/// Methods that begin a value of many parts.
macro_rules! compound {
    ($($method:ident($($argument:ident: $type:ty),*) -> $parts:ident $(as $kind:ident)?;)*) => {$(
        type $parts = Watched<'s, S::$parts>;

        #[inline]
        fn $method(self, $($argument: $type),*) -> Result<Self::$parts, S::Error> {
            $(self.1.note(Kind::$kind);)?
            Ok(self.1.watch(self.0.$method($($argument),*)?))
        }
    )*};
}

impl<'s, S: Serializer> Serializer for Watched<'s, S> {
    type Ok = S::Ok;
    type Error = S::Error;

    plain! {
        serialize_bool(value: bool) as Bool;
        serialize_char(value: char) as Char;
        serialize_i8(value: i8) as I8;
        serialize_i16(value: i16) as Signed;
        serialize_i32(value: i32) as Signed;
        serialize_i64(value: i64) as Signed;
        serialize_i128(value: i128) as Signed;
        serialize_u8(value: u8), bytes 1;
        serialize_u16(value: u16) as Unsigned;
        serialize_u32(value: u32) as Unsigned;
        serialize_u64(value: u64) as Unsigned;
        serialize_u128(value: u128) as Unsigned;
        serialize_f32(value: f32) as F32;
        serialize_f64(value: f64) as F64;
        serialize_str(value: &str) as Length, bytes value.len();
        serialize_bytes(value: &[u8]) as Length, bytes value.len();
        serialize_none() as Option;
        serialize_unit();
        serialize_unit_struct(name: Name);
        serialize_unit_variant(name: Name, index: u32, variant: Name) as Variant;
    }

    wrapping! {
        serialize_some() as Option;
        serialize_newtype_struct(name: Name);
        serialize_newtype_variant(name: Name, index: u32, variant: Name) as Variant;
    }

    compound! {
        serialize_seq(len: Option<usize>) -> SerializeSeq as Length;
        serialize_map(len: Option<usize>) -> SerializeMap as Length;
        serialize_tuple(len: usize) -> SerializeTuple;
        serialize_tuple_struct(name: Name, len: usize) -> SerializeTupleStruct;
        serialize_struct(name: Name, len: usize) -> SerializeStruct;
        serialize_tuple_variant(name: Name, index: u32, variant: Name, len: usize)
            -> SerializeTupleVariant as Variant;
        serialize_struct_variant(name: Name, index: u32, variant: Name, len: usize)
            -> SerializeStructVariant as Variant;
    }

    fn is_human_readable(&self) -> bool {
        self.0.is_human_readable()
    }
}

macro_rules! parts {
    ($($trait:ident: $($method:ident($($key:ident)?)),*;)*) => {$(
        impl<S: ser::$trait> ser::$trait for Watched<'_, S> {
            type Ok = S::Ok;
            type Error = S::Error;

            $(
                #[inline]
                fn $method<T: Serialize + ?Sized>(
                    &mut self,
                    $($key: Name,)?
                    value: &T,
                ) -> Result<(), S::Error> {
                    self.0.$method($($key,)? &self.1.watch(value))
                }
            )*

            #[inline]
            fn end(self) -> Result<S::Ok, S::Error> {
                self.0.end()
            }
        }
    )*};
}

parts! {
    SerializeSeq: serialize_element();
    SerializeMap: serialize_key(), serialize_value();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeStruct: serialize_field(key);
    SerializeTupleVariant: serialize_field();
    SerializeStructVariant: serialize_field(key);
}
