//! Collectives that combine data, and their operations.

use std::sync::OnceLock;

use rmpi_core::{Collective, Rank};
use rmpi_datatype::{Buffer, BuiltinOp};

use super::collectives::{Role, distinct, is_lenient};
use super::{Comm, Form};
use crate::boundary::{Address, Array, Function, Out, Value};
use crate::failure::{Result, refuse};
use crate::handles::{Handle, Ref};
use crate::mpi;
use crate::objects::{Operation, UserForm, UserOperation};

type Op = Ref<Operation>;

/// The type of a reduction's buffers. Open MPI does arithmetic on `MPI_BYTE`.
#[inline]
fn operand_type(comm: Comm, datatype: Value) -> Value {
    match datatype.bits == Handle::of(mpi::BYTE).to_c() && is_lenient(comm) {
        true => Value::new(Handle::of(mpi::UINT8_T).to_c(), datatype.name),
        false => datatype,
    }
}

/// The buffers of a reduction that takes `whole` items and gives this rank `share` of them.
#[inline]
fn operands(
    comm: Comm,
    send: Address,
    recv: Address,
    whole: usize,
    share: usize,
    datatype: Value,
) -> Result<(Option<Buffer>, Buffer)> {
    let datatype = operand_type(comm, datatype);
    if let Some(send) = send.items_unless_in_place(whole, datatype)? {
        let result = recv.items(share, datatype)?;
        if let send @ Some(_) = distinct(comm, Some(send), Some(&result))? {
            return Ok((send, result));
        }
    }
    Ok((None, recv.items(whole, datatype)?))
}

pub fn reduce(
    send: Address,
    recv: Address,
    count: usize,
    datatype: Value,
    op: Op,
    root: Rank,
    comm: Comm,
    form: Form,
) -> Result {
    let operand = operand_type(comm, datatype);
    let (send, recv) = match Role::of(comm, root) {
        Role {
            is_root: true,
            is_member: true,
        } => operands(comm, send, recv, count, count, operand)?,
        Role { is_root: true, .. } => (Some(Buffer::empty()), recv.items(count, operand)?),
        Role {
            is_member: true, ..
        } => (Some(send.items(count, operand)?), Buffer::empty()),
        _ => (Some(Buffer::empty()), Buffer::empty()),
    };
    form.run(
        comm,
        Collective::Reduce {
            send,
            recv,
            op: op.on(datatype)?,
            root,
        },
    )
}

#[inline]
pub fn allreduce(
    send: Address,
    recv: Address,
    count: usize,
    datatype: Value,
    op: Op,
    comm: Comm,
    form: Form,
) -> Result {
    let (send, recv) = operands(comm, send, recv, count, count, datatype)?;
    form.run(
        comm,
        Collective::Allreduce {
            send,
            recv,
            op: op.on(datatype)?,
        },
    )
}

pub fn scan(
    send: Address,
    recv: Address,
    count: usize,
    datatype: Value,
    op: Op,
    comm: Comm,
    form: Form,
) -> Result {
    let (send, recv) = operands(comm, send, recv, count, count, datatype)?;
    form.run(
        comm,
        Collective::Scan {
            send,
            recv,
            op: op.on(datatype)?,
        },
    )
}

pub fn exscan(
    send: Address,
    recv: Address,
    count: usize,
    datatype: Value,
    op: Op,
    comm: Comm,
    form: Form,
) -> Result {
    // Rank 0 receives nothing, so it may have no buffer for that.
    let has_no_buffer = comm.rank() == Rank(0) && recv.bits() == 0;
    let (send, recv) = match operands(
        comm,
        send,
        recv,
        count,
        if has_no_buffer { 0 } else { count },
        datatype,
    )? {
        (Some(send), _) if has_no_buffer => (Some(send.clone()), crate::boundary::room_like(&send)),
        buffers => buffers,
    };
    form.run(
        comm,
        Collective::Exscan {
            send,
            recv,
            op: op.on(datatype)?,
        },
    )
}

pub fn reduce_scatter_block(
    send: Address,
    recv: Address,
    count: usize,
    datatype: Value,
    op: Op,
    comm: Comm,
    form: Form,
) -> Result {
    let (send, recv) = operands(
        comm,
        send,
        recv,
        count.saturating_mul(comm.size()),
        count,
        datatype,
    )?;
    form.run(
        comm,
        Collective::ReduceScatterBlock {
            send,
            recv,
            op: op.on(datatype)?,
        },
    )
}

pub fn reduce_scatter(
    send: Address,
    recv: Address,
    counts: Array<usize>,
    datatype: Value,
    op: Op,
    comm: Comm,
    form: Form,
) -> Result {
    let counts = counts.to_vec(comm.size())?;
    let whole = counts.iter().copied().fold(0, usize::saturating_add);
    let (send, recv) = operands(
        comm,
        send,
        recv,
        whole,
        counts[comm.rank().index()],
        datatype,
    )?;
    form.run(
        comm,
        Collective::ReduceScatter {
            send,
            recv,
            counts,
            op: op.on(datatype)?,
        },
    )
}

pub fn reduce_local(
    input: Address,
    inout: Address,
    count: usize,
    datatype: Value,
    op: Op,
) -> Result {
    let (input, inout) = (input.items(count, datatype)?, inout.items(count, datatype)?);
    if count > 0 && input.base() == inout.base() {
        refuse!(ERR_BUFFER, "inbuf", "it is the same memory as inoutbuf");
    }
    let op = op.on(datatype)?;
    op.check(inout.datatype())?;
    op.reduce(&input, &inout);
    Ok(())
}

fn create(function: Function, form: UserForm, commutative: bool, op: &Out<Op>) -> Result {
    op.create(Operation::User(UserOperation {
        function,
        form,
        commutative,
        proxy: OnceLock::new(),
    }))
}

pub fn op_create(function: Function, commute: bool, op: Out<Op>) -> Result {
    create(function, UserForm::Ordinary, commute, &op)
}

pub fn op_create_c(function: Function, commute: bool, op: Out<Op>) -> Result {
    create(function, UserForm::Large, commute, &op)
}

pub fn mpix_op_create_x(
    function: Function,
    destructor: Option<Function>,
    commute: bool,
    state: Address,
    op: Out<Op>,
) -> Result {
    create(
        function,
        UserForm::WithState {
            state: state.bits(),
            destructor,
        },
        commute,
        &op,
    )
}

pub fn mpii_op_set_cxx(op: Op, proxy: Function) -> Result {
    if let Operation::User(user) = &*op {
        user.proxy.get_or_init(|| proxy);
    }
    Ok(())
}

pub fn op_free(op: Out<Op>) -> Result {
    if matches!(*op.get()?, Operation::Builtin(_)) {
        refuse!(ERR_OP, "op", "a predefined operation cannot be freed");
    }
    op.free()
}

pub fn op_commutative(op: Op, commute: Out<bool>) -> Result {
    commute.set(match &*op {
        Operation::Builtin(op) => !matches!(op, BuiltinOp::Replace | BuiltinOp::NoOp),
        Operation::User(user) => user.commutative,
    })
}
