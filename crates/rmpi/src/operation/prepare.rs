//! One constructor for each operation that moves data as it is. Reductions are in `reduce`.

use std::marker::PhantomData;

use super::form::{Form, Parts};
use super::{Input, Operation, Output, Plan, Sides, both_sides, no_sides, read_side, written_side};
use crate::engine::Mode;
use crate::{Communicator, Datatype, Destination, Partition, Root, Shape, Source, Status};

/// Makes an [`Operation`] on the caller's own buffers. See [`Communicator::prepare`].
///
/// A buffer is anything that dereferences to data: `&[T]`, `&mut [T]` or `&mut T` to borrow, and
/// `Vec<T>`, `Box<T>` or `Arc<[T]>` to own. A buffer with a block for every rank is divided equally,
/// or by a [`Partition`] or [`Shape`]s. One that matters only at the root may be empty elsewhere.
///
/// Data with gaps, such as a column of an `ndarray` array, counts in its logical order. Where it is
/// reduced or divided, the operation works on a copy.
#[derive(Clone, Copy, Debug)]
pub struct Prepare<'c>(pub(super) &'c Communicator);

/// Who gets the result of a gather.
#[derive(Clone, Copy)]
pub(crate) enum Gather {
    Root(Root),
    All,
    Neighbors,
}

/// # Every operation in every form
impl Communicator {
    /// Begins an [`Operation`], which can then be run, started, or made persistent.
    #[inline]
    pub fn prepare(&self) -> Prepare<'_> {
        Prepare(self)
    }
}

impl<'c> Prepare<'c> {
    #[inline]
    fn operation<B, R>(
        self,
        name: &'static str,
        buffers: B,
        sides: unsafe fn(&mut B) -> Sides,
        form: Form,
    ) -> Operation<'c, B, R> {
        let place = None;
        Operation {
            comm: self.0,
            name,
            buffers,
            plan: Plan { form, sides, place },
            report: PhantomData,
        }
    }

    #[inline]
    pub(super) fn between<S: Input, R: Output>(
        self,
        name: &'static str,
        send: S,
        recv: R,
        form: Form,
    ) -> Operation<'c, (S, R)> {
        self.operation(name, (send, recv), both_sides, form)
    }

    #[inline]
    pub(super) fn in_place<D: Output>(
        self,
        name: &'static str,
        data: D,
        form: Form,
    ) -> Operation<'c, D> {
        self.operation(name, data, written_side, form)
    }

    fn at_root(self, root: Root, partition: &Partition) -> Option<Parts> {
        self.0.is_root(root).then(|| partition.into())
    }

    /// A gather of any kind into a buffer whose items may be whole arrays of the sender's.
    #[inline]
    pub(crate) fn collect<S: Input, R: Output>(
        self,
        send: S,
        recv: R,
        by: Gather,
    ) -> Operation<'c, (S, R)> {
        let (name, form) = match by {
            Gather::Root(root) => ("gather", Form::Gather(root)),
            Gather::All => ("allgather", Form::Allgather),
            Gather::Neighbors => ("neighbor_allgather", Form::NeighborAllgather),
        };
        self.between(name, send, recv, form)
    }

    /// See [`Communicator::send`].
    pub fn send<S: Input>(self, send: S, to: impl Into<Destination>) -> Operation<'c, S> {
        self.operation(
            "send",
            send,
            read_side,
            Form::Send(to.into(), Mode::Standard),
        )
    }

    /// See [`Communicator::send_synchronous`].
    pub fn send_synchronous<S: Input>(
        self,
        send: S,
        to: impl Into<Destination>,
    ) -> Operation<'c, S> {
        let form = Form::Send(to.into(), Mode::Synchronous);
        self.operation("send_synchronous", send, read_side, form)
    }

    /// See [`Communicator::recv_into`].
    pub fn recv<R: Output>(self, recv: R, from: impl Into<Source>) -> Operation<'c, R, Status> {
        self.operation("recv", recv, written_side, Form::Recv(from.into()))
    }

    /// See [`Communicator::barrier`].
    #[inline]
    pub fn barrier(self) -> Operation<'c, ()> {
        self.operation("barrier", (), no_sides, Form::Barrier)
    }

    /// See [`Communicator::broadcast`].
    #[inline]
    pub fn broadcast<D: Output>(self, data: D, root: impl Into<Root>) -> Operation<'c, D> {
        self.in_place("broadcast", data, Form::Broadcast(root.into()))
    }

    /// Collects each rank's `send` in its block of the root's `recv`.
    #[inline]
    pub fn gather<S: Input, R: Output<Item = S::Item>>(
        self,
        send: S,
        recv: R,
        root: impl Into<Root>,
    ) -> Operation<'c, (S, R)> {
        self.collect(send, recv, Gather::Root(root.into()))
    }

    /// [`gather`](Self::gather) at the root, whose own block is already in `recv`.
    pub fn gather_in_place<R: Output>(self, recv: R) -> Operation<'c, R> {
        self.in_place("gather", recv, Form::Gather(self.0.rank().into()))
    }

    /// Collects each rank's `send` in its part of the root's `recv`.
    pub fn gatherv<S: Input, R: Output<Item = S::Item>>(
        self,
        send: S,
        recv: R,
        parts: &Partition,
        root: impl Into<Root>,
    ) -> Operation<'c, (S, R)> {
        let root = root.into();
        self.between(
            "gatherv",
            send,
            recv,
            Form::Gatherv(self.at_root(root, parts), root),
        )
    }

    /// [`gatherv`](Self::gatherv) at the root, whose own part is already in `recv`.
    pub fn gatherv_in_place<R: Output>(self, recv: R, parts: &Partition) -> Operation<'c, R> {
        self.in_place(
            "gatherv",
            recv,
            Form::Gatherv(Some(parts.into()), self.0.rank().into()),
        )
    }

    /// Gives each rank its block of the root's `send`.
    #[inline]
    pub fn scatter<S: Input, R: Output<Item = S::Item>>(
        self,
        send: S,
        recv: R,
        root: impl Into<Root>,
    ) -> Operation<'c, (S, R)> {
        self.between("scatter", send, recv, Form::Scatter(root.into()))
    }

    /// [`scatter`](Self::scatter) at the root, whose own block stays in `data`.
    pub fn scatter_in_place<D: Output>(self, data: D) -> Operation<'c, D> {
        self.in_place("scatter", data, Form::Scatter(self.0.rank().into()))
    }

    /// Gives each rank its part of the root's `send`.
    pub fn scatterv<S: Input, R: Output<Item = S::Item>>(
        self,
        send: S,
        parts: &Partition,
        recv: R,
        root: impl Into<Root>,
    ) -> Operation<'c, (S, R)> {
        let root = root.into();
        self.between(
            "scatterv",
            send,
            recv,
            Form::Scatterv(self.at_root(root, parts), root),
        )
    }

    /// [`scatterv`](Self::scatterv) at the root, whose own part stays in `data`.
    pub fn scatterv_in_place<D: Output>(self, data: D, parts: &Partition) -> Operation<'c, D> {
        self.in_place(
            "scatterv",
            data,
            Form::Scatterv(Some(parts.into()), self.0.rank().into()),
        )
    }

    /// Collects each rank's `send` in its block of every rank's `recv`.
    #[inline]
    pub fn allgather<S: Input, R: Output<Item = S::Item>>(
        self,
        send: S,
        recv: R,
    ) -> Operation<'c, (S, R)> {
        self.collect(send, recv, Gather::All)
    }

    /// [`allgather`](Self::allgather), with this rank's block already in `data`.
    pub fn allgather_in_place<D: Output>(self, data: D) -> Operation<'c, D> {
        self.in_place("allgather", data, Form::Allgather)
    }

    /// Collects each rank's `send` in its part of every rank's `recv`.
    pub fn allgatherv<S: Input, R: Output<Item = S::Item>>(
        self,
        send: S,
        recv: R,
        parts: &Partition,
    ) -> Operation<'c, (S, R)> {
        self.between("allgatherv", send, recv, Form::Allgatherv(parts.into()))
    }

    /// [`allgatherv`](Self::allgatherv), with this rank's part already in `data`.
    pub fn allgatherv_in_place<D: Output>(self, data: D, parts: &Partition) -> Operation<'c, D> {
        self.in_place("allgatherv", data, Form::Allgatherv(parts.into()))
    }

    /// Block `j` of rank `i`'s `send` becomes block `i` of rank `j`'s `recv`.
    #[inline]
    pub fn alltoall<S: Input, R: Output<Item = S::Item>>(
        self,
        send: S,
        recv: R,
    ) -> Operation<'c, (S, R)> {
        self.between("alltoall", send, recv, Form::Alltoall)
    }

    /// [`alltoall`](Self::alltoall), replacing the blocks of `data`.
    pub fn alltoall_in_place<D: Output>(self, data: D) -> Operation<'c, D> {
        self.in_place("alltoall", data, Form::Alltoall)
    }

    /// Part `j` of rank `i`'s `send` becomes part `i` of rank `j`'s `recv`.
    pub fn alltoallv<S: Input, R: Output<Item = S::Item>>(
        self,
        send: S,
        send_parts: &Partition,
        recv: R,
        recv_parts: &Partition,
    ) -> Operation<'c, (S, R)> {
        let form = Form::Alltoallv(send_parts.into(), recv_parts.into());
        self.between("alltoallv", send, recv, form)
    }

    /// [`alltoallv`](Self::alltoallv), replacing the parts of `data`.
    pub fn alltoallv_in_place<D: Output>(self, data: D, parts: &Partition) -> Operation<'c, D> {
        self.in_place(
            "alltoallv",
            data,
            Form::Alltoallv(parts.into(), parts.into()),
        )
    }

    /// [`alltoallv`](Self::alltoallv) with a shape for each rank, as a transpose needs.
    pub fn alltoallw<S: Input, R: Output>(
        self,
        send: S,
        send_shapes: &[Shape<S::Item>],
        recv: R,
        recv_shapes: &[Shape<R::Item>],
    ) -> Operation<'c, (S, R)> {
        let form = Form::Alltoallv(send_shapes.into(), recv_shapes.into());
        self.between("alltoallw", send, recv, form)
    }

    /// [`alltoallw`](Self::alltoallw), replacing the selected items of `data`.
    pub fn alltoallw_in_place<D: Output>(
        self,
        data: D,
        shapes: &[Shape<D::Item>],
    ) -> Operation<'c, D> {
        self.in_place(
            "alltoallw",
            data,
            Form::Alltoallv(shapes.into(), shapes.into()),
        )
    }

    /// Sends `send` to every neighbour in the topology, and receives a block from each.
    pub fn neighbor_allgather<S: Input, R: Output<Item = S::Item>>(
        self,
        send: S,
        recv: R,
    ) -> Operation<'c, (S, R)> {
        self.collect(send, recv, Gather::Neighbors)
    }

    /// Sends `send` to every neighbour, and receives a part from each.
    pub fn neighbor_allgatherv<S: Input, R: Output<Item = S::Item>>(
        self,
        send: S,
        recv: R,
        parts: &Partition,
    ) -> Operation<'c, (S, R)> {
        self.between(
            "neighbor_allgatherv",
            send,
            recv,
            Form::NeighborAllgatherv(parts.into()),
        )
    }

    /// Sends a block to each neighbour, and receives a block from each.
    pub fn neighbor_alltoall<S: Input, R: Output<Item = S::Item>>(
        self,
        send: S,
        recv: R,
    ) -> Operation<'c, (S, R)> {
        self.between("neighbor_alltoall", send, recv, Form::NeighborAlltoall)
    }

    /// Sends a part to each neighbour, and receives a part from each.
    pub fn neighbor_alltoallv<S: Input, R: Output<Item = S::Item>>(
        self,
        send: S,
        send_parts: &Partition,
        recv: R,
        recv_parts: &Partition,
    ) -> Operation<'c, (S, R)> {
        let form = Form::NeighborAlltoallv(send_parts.into(), recv_parts.into());
        self.between("neighbor_alltoallv", send, recv, form)
    }

    /// [`neighbor_alltoallv`](Self::neighbor_alltoallv) with a shape for each neighbour.
    pub fn neighbor_alltoallw<S: Input, R: Output>(
        self,
        send: S,
        send_shapes: &[Shape<S::Item>],
        recv: R,
        recv_shapes: &[Shape<R::Item>],
    ) -> Operation<'c, (S, R)> {
        let form = Form::NeighborAlltoallv(send_shapes.into(), recv_shapes.into());
        self.between("neighbor_alltoallw", send, recv, form)
    }
}

impl From<&Partition> for Parts {
    fn from(partition: &Partition) -> Parts {
        Parts::Ranges(partition.clone())
    }
}

impl<T: Datatype> From<&[Shape<T>]> for Parts {
    fn from(shapes: &[Shape<T>]) -> Parts {
        Parts::Shapes(shapes.iter().map(Shape::placement).cloned().collect())
    }
}
