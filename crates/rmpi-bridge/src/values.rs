//! How plain values cross: each side ends up with a copy of its own.
#![allow(unsafe_code)]

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rmpi_core::dynamic::Command;
use rmpi_core::io::{FileAccess, Flow, Hints, OpenMode, Position, Representation, Whence};
use rmpi_core::rma::{LockKind, Locking, Memory, Part};
use rmpi_core::{
    Agreement, Cartesian, Collective, DistributedGraph, Edge, Error, ErrorClass, Group, Mode, Peer,
    Rank, Result, Similarity, Status, Tag,
};
use rmpi_datatype::BuiltinOp;
use rmpi_job::codec;

use crate::frame::{Cross, Reader, Writer};

/// `Type => Far, |value, out| put, |from| take`, after any generic parameters in brackets.
macro_rules! cross {
    ($([$($generics:tt)*] $type:ty => $far:ty, |$value:pat_param, $out:ident| $put:expr, |$from:ident| $take:expr;)*) => {$(
        impl<$($generics)*> $crate::frame::Cross for $type {
            type Far = $far;

            #[inline]
            fn put(&self, $out: &mut $crate::frame::Writer) {
                let $value = self;
                $put
            }

            #[inline]
            fn take($from: &mut $crate::frame::Reader) -> $far {
                $take
            }
        }
    )*};
}
pub(crate) use cross;

macro_rules! numbers {
    ($($type:ty),*) => {
        cross! { $([] $type => Self, |it, out| out.word(*it as usize), |from| from.word() as Self;)* }
    };
}

macro_rules! tuples {
    ($(($($type:ident $index:tt),*))*) => {
        cross! {$(
            [$($type: Cross),*] ($($type,)*) => ($($type::Far,)*),
                |it, out| { $(it.$index.put(out);)* }, |from| ($($type::take(from),)*);
        )*}
    };
}

macro_rules! structs {
    ($($type:ident { $($field:tt),* })*) => {
        cross! {$(
            [] $type => Self,
                |it, out| { $(it.$field.put(out);)* }, |from| Self { $($field: from.value()),* };
        )*}
    };
}

macro_rules! enums {
    ($($type:ident { $($variant:ident $(($item:ident))? $({ $($field:ident),* })?),* $(,)? })*) => {$(
        const _: () = {
            enum Number { $($variant),* }

            impl Cross for $type {
                type Far = Self;

                fn put(&self, out: &mut Writer) {
                    match self {$(
                        Self::$variant $(($item))? $({ $($field),* })? => {
                            out.word(Number::$variant as usize);
                            $($item.put(out);)?
                            $($($field.put(out);)*)?
                        }
                    )*}
                }

                fn take(from: &mut Reader) -> Self {
                    match [$(Number::$variant),*][from.word()] {$(
                        Number::$variant => {
                            $(let $item = from.value();)?
                            $($(let $field = from.value();)*)?
                            Self::$variant $(($item))? $({ $($field),* })?
                        }
                    )*}
                }
            }
        };
    )*};
}

macro_rules! serialized {
    ($($type:ty),*) => {
        cross! {$(
            [] $type => Self, |it, out| out.bytes(&codec::encode(it).expect("it is plain data")),
                |from| codec::decode(from.bytes()).expect("both sides have one release");
        )*}
    };
}

numbers!(i32, u32, i64, u64, isize, usize);
tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
serialized!(Command, Duration, ErrorClass, Hints);

structs! {
    Agreement { flags, outcome }
    DistributedGraph { sources, destinations, weights }
    Edge { source, destination, weight }
    FileAccess { flow, position, collective, buffer }
    OpenMode { read, write, create, exclusive, append, sequential, delete_on_close }
    Part { base, bytes, unit }
    Peer { 0 }
    Rank { 0 }
    Status { source, tag, bytes, cancelled }
    Tag { 0 }
}

enums! {
    BuiltinOp {
        Sum, Product, Min, Max, LogicalAnd, LogicalOr, LogicalXor, BitAnd, BitOr, BitXor, MinLoc,
        MaxLoc, Replace, NoOp,
    }
    Collective {
        Barrier,
        Broadcast { buffer, root },
        Gather { send, recv, root },
        Gatherv { send, recv, root },
        Scatter { send, recv, root },
        Scatterv { send, recv, root },
        Allgather { send, recv },
        Allgatherv { send, recv },
        Alltoall { send, recv },
        Alltoallv { send, recv },
        Reduce { send, recv, op, root },
        Allreduce { send, recv, op },
        ReduceScatterBlock { send, recv, op },
        ReduceScatter { send, recv, counts, op },
        Scan { send, recv, op },
        Exscan { send, recv, op },
        NeighborAllgather { send, recv },
        NeighborAllgatherv { send, recv },
        NeighborAlltoall { send, recv },
        NeighborAlltoallv { send, recv },
    }
    Flow { Read, Write }
    LockKind { Shared, Exclusive }
    Locking { Real, Assumed }
    Memory { Created(buffer), Allocated(bytes), Shared(bytes), Dynamic }
    Mode { Standard, Synchronous }
    Position { At(offset), Individual, Shared }
    Representation { Native, External32 }
    Similarity { Identical, Congruent, Similar, Unequal }
    Whence { Start, Current, End }
}

/// Text that is not copied, since neither side is ever unloaded.
pub struct Static(pub &'static str);

cross! {
    [] () => (), |_, _out| (), |_from| ();
    [] bool => bool, |it, out| out.word((*it).into()), |from| from.word() != 0;
    [T] *mut T => Self,
        |it, out| out.word(it.expose_provenance()),
        |from| std::ptr::with_exposed_provenance_mut(from.word());
    [T: Cross + ?Sized] &T => T::Far, |it, out| T::put(it, out), |from| T::take(from);
    [T: Cross] Option<T> => Option<T::Far>,
        |it, out| { it.is_some().put(out); it.iter().for_each(|it| it.put(out)) },
        |from| bool::take(from).then(|| T::take(from));
    [T: Cross] Result<T> => Result<T::Far>,
        |it, out| match it {
            Ok(value) => (true, value).put(out),
            Err(error) => (false, error).put(out),
        },
        |from| if bool::take(from) { Ok(T::take(from)) } else { Err(from.value()) };
    [T: Cross] [T] => Vec<T::Far>,
        |it, out| { out.word(it.len()); it.iter().for_each(|it| it.put(out)) },
        |from| (0..from.word()).map(|_| T::take(from)).collect();
    [T: Cross] Vec<T> => Vec<T::Far>, |it, out| it[..].put(out), |from| <[T]>::take(from);
    [] [u8] => Vec<u8>, |it, out| out.bytes(it), |from| from.bytes().into();
    [] Vec<u8> => Self, |it, out| out.bytes(it), |from| from.bytes().into();
    [] str => String,
        |it, out| out.bytes(it.as_bytes()), |from| String::from_utf8_lossy(from.bytes()).into();
    [] String => Self, |it, out| it[..].put(out), |from| str::take(from);
    [] Path => PathBuf,
        |it, out| out.bytes(it.as_os_str().as_bytes()), |from| OsStr::from_bytes(from.bytes()).into();
    [] Static => &'static str,
        |Static(it), out| (it.as_ptr().cast_mut(), it.len()).put(out),
        // SAFETY: these are the parts of a static `str`.
        |from| unsafe {
            str::from_utf8_unchecked(std::slice::from_raw_parts(from.value::<*mut u8>(), from.word()))
        };
    [] BorrowedFd<'_> => BorrowedFd<'static>,
        |it, out| it.as_raw_fd().put(out),
        // SAFETY: it is borrowed during the call, and the taker does not keep it.
        |from| unsafe { BorrowedFd::borrow_raw(from.value()) };
    [] Group => Self,
        |it, out| Vec::from_iter(it.members().iter()).put(out),
        |from| Vec::<Peer>::take(from).into_iter().collect();
    [] Cartesian => Self,
        |it, out| (it.dimensions(), it.periodic()).put(out),
        |from| Cartesian::new(&<[usize]>::take(from), &<[bool]>::take(from)).expect("it was a grid");
    [] Error => Self,
        |it, out| {
            let os_error = it.downcast_ref().and_then(io::Error::raw_os_error);
            (os_error, it.class(), it.to_string(), it.status()).put(out)
        },
        |from| match from.value() {
            (Some(number), ErrorClass::Io, _, _) => io::Error::from_raw_os_error(number).into(),
            (_, class, message, status) => Error::with_status(class, message, status),
        };
}
