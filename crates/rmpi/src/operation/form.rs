//! The arguments of an operation other than its buffers, and how the two make work for the core.

use rmpi_datatype::{Buffer, Op};

use super::{Side, StandIn};
use crate::data::Placement;
use crate::engine::{Collective, Mode, Rank, Tag};
use crate::{Destination, Partition, Result, Root, Source};

pub(super) enum Form {
    Send(Destination, Mode),
    Recv(Source),
    Barrier,
    Broadcast(Root),
    Gather(Root),
    /// The parts are `None` where they mean nothing: off the root.
    Gatherv(Option<Parts>, Root),
    Scatter(Root),
    Scatterv(Option<Parts>, Root),
    Allgather,
    Allgatherv(Parts),
    Alltoall,
    Alltoallv(Parts, Parts),
    Reduce(Op, Root),
    Allreduce(Op),
    ReduceScatterBlock(Op),
    ReduceScatter(Vec<usize>, Op),
    Scan(Op),
    Exscan(Op),
    NeighborAllgather,
    NeighborAllgatherv(Parts),
    NeighborAlltoall,
    NeighborAlltoallv(Parts, Parts),
}

/// How a dense buffer is divided among ranks: as in the `v` or as in the `w` collectives.
#[derive(Clone)]
pub(super) enum Parts {
    Ranges(Partition),
    Shapes(Vec<Placement>),
}

pub(super) enum Work {
    Send(Buffer, Rank, Tag, Mode),
    Recv(Buffer, Rank, Tag),
    Collective(Collective),
}

impl Parts {
    fn cut(&self, whole: &Buffer) -> Result<Vec<Buffer>> {
        match self {
            Parts::Ranges(partition) => partition.cut(whole),
            Parts::Shapes(shapes) => shapes.iter().map(|shape| shape.within(whole)).collect(),
        }
    }

    fn cut_mut(&self, whole: &Buffer) -> Result<Vec<Buffer>> {
        match self {
            Parts::Ranges(partition) => partition.cut_mut(whole),
            Parts::Shapes(_) => self.cut(whole),
        }
    }
}

impl Form {
    /// The buffers for [`apply`](Self::apply), with a dense copy for each that the operation reduces
    /// or divides. One that travels whole, or whose own rows make the blocks, is packed as it goes.
    #[cold]
    pub(super) fn close_gaps(
        &self,
        peers: usize,
        send: Option<Side>,
        recv: Side,
    ) -> (Option<Buffer>, Buffer, Option<StandIn>) {
        let splits = |side: &Side| side.buffer.count().is_multiple_of(peers);
        let (send_splits, recv_splits) = (send.as_ref().is_none_or(splits), splits(&recv));
        let (send_suits, recv_suits) = match self {
            Form::Send(..) | Form::Recv(_) | Form::Broadcast(_) => (true, true),
            Form::Gather(_) | Form::Allgather => (true, recv_splits),
            Form::Alltoall => (send_splits, recv_splits),
            Form::Scatter(_) => (send_splits, send.is_some() || recv_splits),
            Form::Scatterv(..) => (false, send.is_some()),
            Form::Gatherv(..)
            | Form::Allgatherv(_)
            | Form::NeighborAllgather
            | Form::NeighborAllgatherv(_) => (true, false),
            _ => (false, false),
        };
        let suited = |side: Side, suits| match suits {
            true => (side.buffer, None),
            false => side.dense(),
        };
        let (recv, stand_in) = suited(recv, recv_suits);
        (send.map(|send| suited(send, send_suits).0), recv, stand_in)
    }

    /// Only `recv` is ever written. Without `send`, the operation works in place.
    #[inline(always)]
    pub(super) fn apply(&self, send: Option<Buffer>, recv: Buffer) -> Result<Work> {
        let given = |send: Option<Buffer>| send.unwrap_or_else(Buffer::empty);
        Ok(Work::Collective(match self {
            Form::Send(to, mode) => {
                let (rank, tag) = to.to_core()?;
                return Ok(Work::Send(given(send), rank, tag, *mode));
            }
            Form::Recv(from) => {
                let (rank, tag) = from.to_core()?;
                return Ok(Work::Recv(recv, rank, tag));
            }
            Form::Barrier => Collective::Barrier,
            Form::Broadcast(root) => Collective::Broadcast {
                buffer: recv,
                root: root.to_core()?,
            },
            Form::Gather(root) => Collective::Gather {
                send,
                recv,
                root: root.to_core()?,
            },
            Form::Gatherv(parts, root) => Collective::Gatherv {
                send,
                recv: (parts.as_ref()).map_or(Ok(Vec::new()), |parts| parts.cut_mut(&recv))?,
                root: root.to_core()?,
            },
            Form::Scatter(root) => {
                let (send, recv) = scattered(send, recv);
                let root = root.to_core()?;
                Collective::Scatter { send, recv, root }
            }
            Form::Scatterv(parts, root) => {
                let (send, recv) = scattered(send, recv);
                let send = (parts.as_ref()).map_or(Ok(Vec::new()), |parts| parts.cut(&send))?;
                let root = root.to_core()?;
                Collective::Scatterv { send, recv, root }
            }
            Form::Allgather => Collective::Allgather { send, recv },
            Form::Allgatherv(parts) => Collective::Allgatherv {
                send,
                recv: parts.cut_mut(&recv)?,
            },
            Form::Alltoall => Collective::Alltoall { send, recv },
            Form::Alltoallv(send_parts, recv_parts) => Collective::Alltoallv {
                send: send.map(|send| send_parts.cut(&send)).transpose()?,
                recv: recv_parts.cut_mut(&recv)?,
            },
            Form::Reduce(op, root) => Collective::Reduce {
                send,
                recv,
                op: op.clone(),
                root: root.to_core()?,
            },
            Form::Allreduce(op) => Collective::Allreduce {
                send,
                recv,
                op: op.clone(),
            },
            Form::ReduceScatterBlock(op) => Collective::ReduceScatterBlock {
                send,
                recv,
                op: op.clone(),
            },
            Form::ReduceScatter(counts, op) => Collective::ReduceScatter {
                send,
                recv,
                counts: counts.clone(),
                op: op.clone(),
            },
            Form::Scan(op) => Collective::Scan {
                send,
                recv,
                op: op.clone(),
            },
            Form::Exscan(op) => Collective::Exscan {
                send,
                recv,
                op: op.clone(),
            },
            Form::NeighborAllgather => Collective::NeighborAllgather {
                send: given(send),
                recv,
            },
            Form::NeighborAllgatherv(parts) => Collective::NeighborAllgatherv {
                send: given(send),
                recv: parts.cut_mut(&recv)?,
            },
            Form::NeighborAlltoall => Collective::NeighborAlltoall {
                send: given(send),
                recv,
            },
            Form::NeighborAlltoallv(send_parts, recv_parts) => Collective::NeighborAlltoallv {
                send: send_parts.cut(&given(send))?,
                recv: recv_parts.cut_mut(&recv)?,
            },
        }))
    }
}

/// A scatter in place is the one operation whose single buffer is what it sends.
#[inline]
fn scattered(send: Option<Buffer>, recv: Buffer) -> (Buffer, Option<Buffer>) {
    match send {
        Some(send) => (send, Some(recv)),
        None => (recv, None),
    }
}
