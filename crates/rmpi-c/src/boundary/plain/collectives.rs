//! Blocking collectives. Knowing the kind and the types here lets the compiler drop most of the
//! core's checks and dispatch. Their buffers and operations hold nothing, so they are not dropped.

use std::mem::ManuallyDrop;

use rmpi_core::{Collective, Rank, Site};
use rmpi_datatype::{Buffer, Op};

use super::{Items, bytes, elements, object};
use crate::boundary::{Call, Pointer, Value};
use crate::failure::Result;
use crate::handles::Ref;
use crate::mpi;
use crate::objects::{Communicator, Operation};

type Plain = ManuallyDrop<Buffer>;

/// `--check` compares the ranks' datatypes, which the shortcuts turn into bytes.
#[inline(always)]
fn plain_communicator(comm: Value) -> Option<Ref<Communicator>> {
    object::<Communicator>(comm).filter(|comm| !comm.is_inter() && !comm.runtime().settings().check)
}

/// The send buffer, unless it is `MPI_IN_PLACE`, and the receive buffer.
#[inline(always)]
fn both(
    send: Items,
    recv: Items,
    convert: impl Fn(Items) -> Option<Plain>,
) -> Option<(Option<Buffer>, Buffer)> {
    let whole = convert(recv).filter(|_| send.0.address != recv.0.address)?;
    let own = match mpi::IN_PLACE.is(send.0.address as i64) {
        true => None,
        false => Some(ManuallyDrop::into_inner(convert(send)?)),
    };
    Some((own, ManuallyDrop::into_inner(whole)))
}

#[inline(always)]
fn run(call: &'static Call, comm: Ref<Communicator>, collective: &Collective) -> Option<Result> {
    let _call = comm.runtime().enter(call.name, Site::C);
    Some(comm.run_inline(collective).map_err(Into::into))
}

#[inline(always)]
pub unsafe fn barrier(call: &'static Call, comm: Value) -> Option<Result> {
    run(call, plain_communicator(comm)?, &Collective::Barrier)
}

#[inline(always)]
pub unsafe fn bcast(call: &'static Call, items: Items, root: Value, comm: Value) -> Option<Result> {
    let root = Some(Rank(root.bits as i32)).filter(|root| root.0 >= 0)?;
    // SAFETY: the program's promise.
    let buffer = ManuallyDrop::into_inner(unsafe { bytes(items, 1) }?);
    let comm = plain_communicator(comm)?;
    run(
        call,
        comm,
        &ManuallyDrop::new(Collective::Broadcast { buffer, root }),
    )
}

#[inline(always)]
pub unsafe fn alltoall(
    call: &'static Call,
    send: Items,
    recv: Items,
    comm: Value,
) -> Option<Result> {
    let comm = plain_communicator(comm)?;
    // SAFETY: the program's promise.
    let (send, recv) = both(send, recv, |items| unsafe { bytes(items, comm.size()) })?;
    run(
        call,
        comm,
        &ManuallyDrop::new(Collective::Alltoall { send, recv }),
    )
}

#[inline(always)]
pub unsafe fn allreduce(
    call: &'static Call,
    send: Pointer,
    recv: Pointer,
    count: Value,
    datatype: Value,
    op: Value,
    comm: Value,
) -> Option<Result> {
    let Operation::Builtin(op) = *object::<Operation>(op)? else {
        return None;
    };
    let (send, recv) = ((send, count, datatype), (recv, count, datatype));
    // SAFETY: the program's promise.
    let (send, recv) = both(send, recv, |items| unsafe { elements(items) })?;
    let (comm, op) = (plain_communicator(comm)?, Op::builtin(op));
    run(
        call,
        comm,
        &ManuallyDrop::new(Collective::Allreduce { send, recv, op }),
    )
}
