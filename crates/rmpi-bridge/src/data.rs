//! How buffers, datatypes and reductions cross. The memory that they describe stays where it is.
#![allow(unsafe_code)]

use std::sync::Arc;

use rmpi_core::Rank;
use rmpi_core::rma::{Place, Update, WindowOp};
use rmpi_datatype::{Buffer, Builtin, BuiltinOp, Datatype, Op};

use crate::client::Runtime;
use crate::frame::Cross;
use crate::library;
use crate::objects::{Function, Given, Proxy, give};
use crate::values::cross;

// The word that begins a datatype, unless it is the number of a predefined one.
const TWIN: usize = usize::MAX;
const ENCODED: usize = usize::MAX - 1;

fn encode(datatype: &Datatype) -> Vec<u8> {
    let mut bytes = Vec::new();
    datatype.encode(&mut bytes);
    bytes
}

pub fn decode(mut bytes: &[u8]) -> Datatype {
    Datatype::decode(&mut bytes).expect("both sides have one release")
}

/// The host's copy of a client's derived type, which is made once. The host keeps none of its own
/// types in a client.
fn twin(datatype: &Datatype) -> Option<&Proxy<Datatype>> {
    library::found()?;
    datatype.twin(|| Runtime::datatype(&encode(datatype)))
}

type Reduce = Function<(Buffer, Buffer), ()>;

cross! {
    [] Datatype => Self,
        |it, out| match it.as_builtin() {
            Some(builtin) => out.word(builtin as usize),
            None => match twin(it) {
                Some(twin) => (TWIN, twin).put(out),
                None => (ENCODED, encode(it)).put(out),
            },
        },
        |from| match from.word() {
            TWIN => Proxy::<Datatype>::take(from).clone(),
            ENCODED => decode(from.bytes()),
            number => Builtin::ALL[number].into(),
        };
    [] Buffer => Self,
        |it, out| {
            let owner = it.is_kept_alive().then(|| give(it.clone()));
            (it.base(), it.count(), it.datatype(), owner).put(out)
        },
        |from| {
            // SAFETY: it describes the same memory as the other side's, whose maker answers for that.
            let buffer = unsafe { Buffer::new(from.value(), from.value(), from.value()) };
            match <Option<Given<Buffer>> as Cross>::take(from) {
                Some(owner) => buffer.kept_alive_by(Arc::new(owner)),
                None => buffer,
            }
        };
    [] Op => Self,
        |it, out| {
            it.as_builtin().put(out);
            if it.as_builtin().is_none() {
                let op = it.clone();
                let reduce = Reduce::new(move |(input, inout)| op.reduce(&input, &inout));
                (it.is_commutative(), reduce).put(out);
            }
        },
        |from| from.value::<Option<BuiltinOp>>().map_or_else(|| {
            let (commutative, reduce) = <(bool, Reduce)>::take(from);
            Op::custom(commutative, move |input, inout| reduce.call(&(input.clone(), inout.clone())))
        }, Op::builtin);
    [] Place<'_> => OwnedPlace,
        |it, out| (it.rank, it.displacement, it.count, it.datatype).put(out),
        |from| OwnedPlace(from.value(), from.value(), from.value(), from.value());
    [] WindowOp<'_> => OwnedOp,
        |it, out| match *it {
            WindowOp::Put(buffer) => (0, buffer).put(out),
            WindowOp::Get(buffer) => (1, buffer).put(out),
            WindowOp::Update { update, previous } => match update {
                Update::Combine { op, operand } => (2, op, operand, previous).put(out),
                Update::CompareAndSwap { expected, new } => (3, expected, new, previous).put(out),
            },
        },
        |from| match i32::take(from) {
            0 => OwnedOp::Put(from.value()),
            1 => OwnedOp::Get(from.value()),
            2 => OwnedOp::Combine(from.value(), from.value(), from.value()),
            _ => OwnedOp::CompareAndSwap(from.value(), from.value(), from.value()),
        };
}

/// A [`Place`] with what it borrows.
pub struct OwnedPlace(Rank, isize, usize, Datatype);

/// A [`WindowOp`] with what it borrows.
pub enum OwnedOp {
    Put(Buffer),
    Get(Buffer),
    Combine(BuiltinOp, Buffer, Option<Buffer>),
    CompareAndSwap(Buffer, Buffer, Option<Buffer>),
}

impl OwnedPlace {
    pub fn lend(&self) -> Place<'_> {
        let &OwnedPlace(rank, displacement, count, ref datatype) = self;
        Place {
            rank,
            displacement,
            count,
            datatype,
        }
    }
}

impl OwnedOp {
    pub fn lend(&self) -> WindowOp<'_> {
        let (update, previous) = match self {
            Self::Put(buffer) => return WindowOp::Put(buffer),
            Self::Get(buffer) => return WindowOp::Get(buffer),
            Self::Combine(op, operand, previous) => {
                (Update::Combine { op: *op, operand }, previous)
            }
            Self::CompareAndSwap(expected, new, previous) => {
                (Update::CompareAndSwap { expected, new }, previous)
            }
        };
        let previous = previous.as_ref();
        WindowOp::Update { update, previous }
    }
}
