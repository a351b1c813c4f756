//! A collective operation with this rank's arguments.

use rmpi_datatype::{Buffer, Op};

use crate::Rank;

/// One rank's part in a collective. Send buffers are never written.
///
/// - `None` means in place. A buffer that means nothing on this rank may be empty.
/// - A *whole* buffer holds one equal block for each rank of [`crate::Comm::peer_group`], or for each
///   neighbor. A `Vec` holds one buffer for each, and serves both the `v` and the `w` form.
/// - On an intercommunicator the root passes [`Rank::ROOT`], the rest of its group [`Rank::NULL`],
///   and the other group the root's rank.
#[derive(Clone, Debug)]
pub enum Collective {
    Barrier,
    Broadcast {
        buffer: Buffer,
        root: Rank,
    },
    /// `recv` is whole.
    Gather {
        send: Option<Buffer>,
        recv: Buffer,
        root: Rank,
    },
    Gatherv {
        send: Option<Buffer>,
        recv: Vec<Buffer>,
        root: Rank,
    },
    /// `send` is whole.
    Scatter {
        send: Buffer,
        recv: Option<Buffer>,
        root: Rank,
    },
    Scatterv {
        send: Vec<Buffer>,
        recv: Option<Buffer>,
        root: Rank,
    },
    /// `recv` is whole.
    Allgather {
        send: Option<Buffer>,
        recv: Buffer,
    },
    Allgatherv {
        send: Option<Buffer>,
        recv: Vec<Buffer>,
    },
    /// Both buffers are whole.
    Alltoall {
        send: Option<Buffer>,
        recv: Buffer,
    },
    Alltoallv {
        send: Option<Vec<Buffer>>,
        recv: Vec<Buffer>,
    },
    Reduce {
        send: Option<Buffer>,
        recv: Buffer,
        op: Op,
        root: Rank,
    },
    Allreduce {
        send: Option<Buffer>,
        recv: Buffer,
        op: Op,
    },
    /// In place, `recv` holds the whole vector, and this rank's share lands at its start.
    ReduceScatterBlock {
        send: Option<Buffer>,
        recv: Buffer,
        op: Op,
    },
    /// As above, with the length of the share of each rank of the local group.
    ReduceScatter {
        send: Option<Buffer>,
        recv: Buffer,
        counts: Vec<usize>,
        op: Op,
    },
    Scan {
        send: Option<Buffer>,
        recv: Buffer,
        op: Op,
    },
    /// Rank 0's `recv` is left as it is.
    Exscan {
        send: Option<Buffer>,
        recv: Buffer,
        op: Op,
    },
    /// `recv` is whole.
    NeighborAllgather {
        send: Buffer,
        recv: Buffer,
    },
    NeighborAllgatherv {
        send: Buffer,
        recv: Vec<Buffer>,
    },
    /// Both buffers are whole.
    NeighborAlltoall {
        send: Buffer,
        recv: Buffer,
    },
    NeighborAlltoallv {
        send: Vec<Buffer>,
        recv: Vec<Buffer>,
    },
}

impl Collective {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Barrier => "barrier",
            Self::Broadcast { .. } => "broadcast",
            Self::Gather { .. } => "gather",
            Self::Gatherv { .. } => "gatherv",
            Self::Scatter { .. } => "scatter",
            Self::Scatterv { .. } => "scatterv",
            Self::Allgather { .. } => "allgather",
            Self::Allgatherv { .. } => "allgatherv",
            Self::Alltoall { .. } => "alltoall",
            Self::Alltoallv { .. } => "alltoallv",
            Self::Reduce { .. } => "reduce",
            Self::Allreduce { .. } => "allreduce",
            Self::ReduceScatterBlock { .. } => "reduce_scatter_block",
            Self::ReduceScatter { .. } => "reduce_scatter",
            Self::Scan { .. } => "scan",
            Self::Exscan { .. } => "exscan",
            Self::NeighborAllgather { .. } => "neighbor_allgather",
            Self::NeighborAllgatherv { .. } => "neighbor_allgatherv",
            Self::NeighborAlltoall { .. } => "neighbor_alltoall",
            Self::NeighborAlltoallv { .. } => "neighbor_alltoallv",
        }
    }

    #[inline(always)]
    pub fn root(&self) -> Option<Rank> {
        match self {
            Self::Broadcast { root, .. }
            | Self::Gather { root, .. }
            | Self::Gatherv { root, .. }
            | Self::Scatter { root, .. }
            | Self::Scatterv { root, .. }
            | Self::Reduce { root, .. } => Some(*root),
            _ => None,
        }
    }

    pub fn op(&self) -> Option<&Op> {
        match self {
            Self::Reduce { op, .. }
            | Self::Allreduce { op, .. }
            | Self::ReduceScatterBlock { op, .. }
            | Self::ReduceScatter { op, .. }
            | Self::Scan { op, .. }
            | Self::Exscan { op, .. } => Some(op),
            _ => None,
        }
    }

    /// The size of this rank's larger side, the one sent or the one received.
    pub fn bytes(&self) -> usize {
        let total = |buffers: &[Buffer]| buffers.iter().map(Buffer::bytes).sum::<usize>();
        let (send, recv) = self.buffers();
        total(send).max(total(recv))
    }

    /// The buffers to send from and to receive into, as they were given.
    pub fn buffers(&self) -> (&[Buffer], &[Buffer]) {
        let one = std::slice::from_ref;
        match self {
            Self::Barrier => (&[], &[]),
            Self::Broadcast { buffer, .. } => (&[], one(buffer)),
            Self::Gather { send, recv, .. }
            | Self::Allgather { send, recv }
            | Self::Alltoall { send, recv }
            | Self::Reduce { send, recv, .. }
            | Self::Allreduce { send, recv, .. }
            | Self::ReduceScatterBlock { send, recv, .. }
            | Self::ReduceScatter { send, recv, .. }
            | Self::Scan { send, recv, .. }
            | Self::Exscan { send, recv, .. } => (send.as_slice(), one(recv)),
            Self::Gatherv { send, recv, .. } | Self::Allgatherv { send, recv } => {
                (send.as_slice(), recv)
            }
            Self::Scatter { send, recv, .. } => (one(send), recv.as_slice()),
            Self::Scatterv { send, recv, .. } => (send, recv.as_slice()),
            Self::Alltoallv { send, recv } => (send.as_deref().unwrap_or_default(), recv),
            Self::NeighborAllgather { send, recv } | Self::NeighborAlltoall { send, recv } => {
                (one(send), one(recv))
            }
            Self::NeighborAllgatherv { send, recv } => (one(send), recv),
            Self::NeighborAlltoallv { send, recv } => (send, recv),
        }
    }
}
