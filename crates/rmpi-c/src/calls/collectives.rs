//! Collectives that only move data. Each function serves the blocking, immediate and persistent call.

use rmpi_core::{Collective, Persistent, Rank};
use rmpi_datatype::Buffer;

use super::{Comm, Hints, OutRequest};
use crate::Abi;
use crate::boundary::{Blocks, Data, Owner};
use crate::failure::{Result, refuse};
use crate::objects::{Request, errhandler};

/// Which of a collective's three calls was made.
pub enum Form {
    Blocking,
    Immediate(OutRequest),
    Persistent(OutRequest),
}

impl Form {
    pub(crate) fn persistent(_info: Hints, request: OutRequest) -> Form {
        Form::Persistent(request)
    }

    #[inline(always)]
    pub(super) fn run(self, comm: Comm, collective: Collective) -> Result {
        match self {
            Form::Blocking => Ok(comm.run(&collective)?),
            Form::Immediate(request) => {
                request.create(Request::once(comm.start(collective)?, comm))
            }
            Form::Persistent(request) => {
                let prepared = comm.prepare(collective)?;
                let persistent = Persistent::with(move || prepared.start());
                request.create(Request::persistent(persistent, comm))
            }
        }
    }
}

/// Which of a rooted collective's buffers mean something on this rank.
#[derive(Clone, Copy)]
pub(super) struct Role {
    pub is_root: bool,
    /// It has a share of its own, which on an intercommunicator the root's group has not.
    pub is_member: bool,
}

impl Role {
    #[inline]
    pub fn of(comm: Comm, root: Rank) -> Role {
        match comm.is_inter() {
            true => Role {
                is_root: root == Rank::ROOT,
                is_member: root.0 >= 0,
            },
            false => Role {
                is_root: root == comm.rank(),
                is_member: true,
            },
        }
    }

    /// This rank's share, or `None` for the root's `MPI_IN_PLACE`.
    fn share(self, data: Data) -> Result<Option<Buffer>> {
        match data.unless_in_place() {
            _ if !self.is_member => Ok(Some(Buffer::empty())),
            None if self.is_root => Ok(None),
            _ => data.buffer().map(Some),
        }
    }
}

fn peers(comm: Comm) -> usize {
    comm.peer_group().size()
}

/// The commonest overlap: one buffer passed as both, where `MPI_IN_PLACE` was meant.
#[inline]
fn is_aliased(one: Option<&Buffer>, other: Option<&Buffer>) -> bool {
    one.zip(other).is_some_and(|(one, other)| {
        one.base() == other.base()
            && one.datatype() == other.datatype()
            && one.bytes().min(other.bytes()) > 0
    })
}

fn refuse_alias<T>() -> Result<T> {
    refuse!(
        ERR_BUFFER,
        "sendbuf",
        "it is the same memory as recvbuf: pass MPI_IN_PLACE for that"
    )
}

/// Open MPI lets some erroneous calls pass, and its programs rely on that. So for them the job goes
/// on where the error would have ended it.
#[inline]
pub(super) fn is_lenient(comm: Comm) -> bool {
    Abi::ours() == Abi::OpenMpi && errhandler::is_fatal(Owner::of(comm))
}

/// `one`, which is `None` for `MPI_IN_PLACE`, if it is not `other`. Open MPI takes most such calls
/// as in place.
#[inline]
pub(super) fn distinct(
    comm: Comm,
    one: Option<Buffer>,
    other: Option<&Buffer>,
) -> Result<Option<Buffer>> {
    if !is_aliased(one.as_ref(), other) {
        Ok(one)
    } else if is_lenient(comm) {
        Ok(None)
    } else {
        refuse_alias()
    }
}

/// This rank's block of an array with one for each rank.
fn own_block(comm: Comm, all: &Buffer) -> Option<Buffer> {
    let count = all.count() / comm.size();
    (!comm.is_inter()).then(|| all.slice(comm.rank().index() * count, count))
}

fn own_of(comm: Comm, blocks: &[Buffer]) -> Option<&Buffer> {
    blocks.get(comm.rank().index()).filter(|_| !comm.is_inter())
}

#[inline]
pub fn barrier(comm: Comm, form: Form) -> Result {
    form.run(comm, Collective::Barrier)
}

#[inline]
pub fn bcast(data: Data, root: Rank, comm: Comm, form: Form) -> Result {
    let is_idle = comm.is_inter() && root == Rank::NULL;
    let buffer = if is_idle {
        Buffer::empty()
    } else {
        data.buffer()?
    };
    form.run(comm, Collective::Broadcast { buffer, root })
}

/// The buffers of a gather or scatter: this rank's share, and the root's array.
fn rooted(share: Data, all: Data, root: Rank, comm: Comm) -> Result<(Option<Buffer>, Buffer)> {
    let role = Role::of(comm, root);
    let all = if role.is_root {
        all.times(peers(comm))?
    } else {
        Buffer::empty()
    };
    let share = role.share(share)?;
    let share = distinct(comm, share, own_block(comm, &all).as_ref())?;
    Ok((share, all))
}

fn rooted_blocks(
    share: Data,
    all: &Blocks,
    root: Rank,
    comm: Comm,
) -> Result<(Option<Buffer>, Vec<Buffer>)> {
    let role = Role::of(comm, root);
    let all = all.buffers(if role.is_root { peers(comm) } else { 0 })?;
    let share = role.share(share)?;
    let share = distinct(comm, share, own_of(comm, &all))?;
    Ok((share, all))
}

pub fn gather(send: Data, recv: Data, root: Rank, comm: Comm, form: Form) -> Result {
    let (send, recv) = rooted(send, recv, root, comm)?;
    form.run(comm, Collective::Gather { send, recv, root })
}

pub fn gatherv(send: Data, recv: Blocks, root: Rank, comm: Comm, form: Form) -> Result {
    let (send, recv) = rooted_blocks(send, &recv, root, comm)?;
    form.run(comm, Collective::Gatherv { send, recv, root })
}

pub fn scatter(send: Data, recv: Data, root: Rank, comm: Comm, form: Form) -> Result {
    let (recv, send) = rooted(recv, send, root, comm)?;
    form.run(comm, Collective::Scatter { send, recv, root })
}

pub fn scatterv(send: Blocks, recv: Data, root: Rank, comm: Comm, form: Form) -> Result {
    let (recv, send) = rooted_blocks(recv, &send, root, comm)?;
    form.run(comm, Collective::Scatterv { send, recv, root })
}

pub fn allgather(send: Data, recv: Data, comm: Comm, form: Form) -> Result {
    let send = send.unless_in_place().map(Data::buffer).transpose()?;
    let recv = recv.times(peers(comm))?;
    let send = distinct(comm, send, own_block(comm, &recv).as_ref())?;
    form.run(comm, Collective::Allgather { send, recv })
}

pub fn allgatherv(send: Data, recv: Blocks, comm: Comm, form: Form) -> Result {
    let send = send.unless_in_place().map(Data::buffer).transpose()?;
    let recv = recv.buffers(peers(comm))?;
    let send = distinct(comm, send, own_of(comm, &recv))?;
    form.run(comm, Collective::Allgatherv { send, recv })
}

pub fn alltoall(send: Data, recv: Data, comm: Comm, form: Form) -> Result {
    let send = send
        .unless_in_place()
        .map(|send| send.times(peers(comm)))
        .transpose()?;
    let recv = recv.times(peers(comm))?;
    let send = distinct(comm, send, Some(&recv))?;
    form.run(comm, Collective::Alltoall { send, recv })
}

pub fn alltoallv(send: Blocks, recv: Blocks, comm: Comm, form: Form) -> Result {
    let send = (!send.is_in_place())
        .then(|| send.buffers(peers(comm)))
        .transpose()?;
    let recv = recv.buffers(peers(comm))?;
    if is_aliased(
        send.as_deref().and_then(|send| own_of(comm, send)),
        own_of(comm, &recv),
    ) {
        return refuse_alias();
    }
    form.run(comm, Collective::Alltoallv { send, recv })
}

/// How many neighbours this rank hears from, and how many it sends to.
fn degrees(comm: Comm) -> Result<(usize, usize)> {
    let (sources, destinations) = comm.neighbors()?;
    Ok((sources.len(), destinations.len()))
}

pub fn neighbor_allgather(send: Data, recv: Data, comm: Comm, form: Form) -> Result {
    let (incoming, outgoing) = degrees(comm)?;
    let (send, recv) = (send.times(outgoing.min(1))?, recv.times(incoming)?);
    form.run(comm, Collective::NeighborAllgather { send, recv })
}

pub fn neighbor_allgatherv(send: Data, recv: Blocks, comm: Comm, form: Form) -> Result {
    let (incoming, outgoing) = degrees(comm)?;
    let (send, recv) = (send.times(outgoing.min(1))?, recv.buffers(incoming)?);
    form.run(comm, Collective::NeighborAllgatherv { send, recv })
}

pub fn neighbor_alltoall(send: Data, recv: Data, comm: Comm, form: Form) -> Result {
    let (incoming, outgoing) = degrees(comm)?;
    let (send, recv) = (send.times(outgoing)?, recv.times(incoming)?);
    form.run(comm, Collective::NeighborAlltoall { send, recv })
}

pub fn neighbor_alltoallv(send: Blocks, recv: Blocks, comm: Comm, form: Form) -> Result {
    let (incoming, outgoing) = degrees(comm)?;
    let (send, recv) = (send.buffers(outgoing)?, recv.buffers(incoming)?);
    form.run(comm, Collective::NeighborAlltoallv { send, recv })
}
