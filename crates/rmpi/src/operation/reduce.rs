//! One constructor for each reduction.

use super::form::Form;
use super::{Input, Operation, Output, Prepare};
use crate::Root;
use crate::op::Reduction;

/// # Reductions
impl<'c> Prepare<'c> {
    /// Combines the ranks' `send`, item by item, into the root's `recv`.
    #[inline]
    pub fn reduce<S: Input, R: Output<Item = S::Item>>(
        self,
        send: S,
        recv: R,
        op: impl Reduction<S::Item>,
        root: impl Into<Root>,
    ) -> Operation<'c, (S, R)> {
        self.between(
            "reduce",
            send,
            recv,
            Form::Reduce(op.into_op().0, root.into()),
        )
    }

    /// [`reduce`](Self::reduce) at the root, whose own operand is in `data`.
    pub fn reduce_in_place<D: Output>(
        self,
        data: D,
        op: impl Reduction<D::Item>,
    ) -> Operation<'c, D> {
        self.in_place(
            "reduce",
            data,
            Form::Reduce(op.into_op().0, self.0.rank().into()),
        )
    }

    /// Combines the ranks' `send`, item by item, into every rank's `recv`.
    #[inline]
    pub fn allreduce<S: Input, R: Output<Item = S::Item>>(
        self,
        send: S,
        recv: R,
        op: impl Reduction<S::Item>,
    ) -> Operation<'c, (S, R)> {
        self.between("allreduce", send, recv, Form::Allreduce(op.into_op().0))
    }

    /// [`allreduce`](Self::allreduce), replacing `data`.
    #[inline]
    pub fn allreduce_in_place<D: Output>(
        self,
        data: D,
        op: impl Reduction<D::Item>,
    ) -> Operation<'c, D> {
        self.in_place("allreduce", data, Form::Allreduce(op.into_op().0))
    }

    /// Combines the ranks' `send`, and gives each rank its block of the result.
    pub fn reduce_scatter_block<S: Input, R: Output<Item = S::Item>>(
        self,
        send: S,
        recv: R,
        op: impl Reduction<S::Item>,
    ) -> Operation<'c, (S, R)> {
        self.between(
            "reduce_scatter_block",
            send,
            recv,
            Form::ReduceScatterBlock(op.into_op().0),
        )
    }

    /// [`reduce_scatter_block`](Self::reduce_scatter_block), with the block left at the start of `data`.
    pub fn reduce_scatter_block_in_place<D: Output>(
        self,
        data: D,
        op: impl Reduction<D::Item>,
    ) -> Operation<'c, D> {
        self.in_place(
            "reduce_scatter_block",
            data,
            Form::ReduceScatterBlock(op.into_op().0),
        )
    }

    /// Combines the ranks' `send`, and gives rank `i` the next `counts[i]` items of the result.
    pub fn reduce_scatter<S: Input, R: Output<Item = S::Item>>(
        self,
        send: S,
        recv: R,
        counts: &[usize],
        op: impl Reduction<S::Item>,
    ) -> Operation<'c, (S, R)> {
        let form = Form::ReduceScatter(counts.to_vec(), op.into_op().0);
        self.between("reduce_scatter", send, recv, form)
    }

    /// [`reduce_scatter`](Self::reduce_scatter), with this rank's items left at the start of `data`.
    pub fn reduce_scatter_in_place<D: Output>(
        self,
        data: D,
        counts: &[usize],
        op: impl Reduction<D::Item>,
    ) -> Operation<'c, D> {
        let form = Form::ReduceScatter(counts.to_vec(), op.into_op().0);
        self.in_place("reduce_scatter", data, form)
    }

    /// Combines the `send` of the ranks up to and including this one into `recv`.
    pub fn scan<S: Input, R: Output<Item = S::Item>>(
        self,
        send: S,
        recv: R,
        op: impl Reduction<S::Item>,
    ) -> Operation<'c, (S, R)> {
        self.between("scan", send, recv, Form::Scan(op.into_op().0))
    }

    /// [`scan`](Self::scan), replacing `data`.
    pub fn scan_in_place<D: Output>(
        self,
        data: D,
        op: impl Reduction<D::Item>,
    ) -> Operation<'c, D> {
        self.in_place("scan", data, Form::Scan(op.into_op().0))
    }

    /// Combines the `send` of the ranks before this one into `recv`. Rank 0's is left as it is.
    pub fn exscan<S: Input, R: Output<Item = S::Item>>(
        self,
        send: S,
        recv: R,
        op: impl Reduction<S::Item>,
    ) -> Operation<'c, (S, R)> {
        self.between("exscan", send, recv, Form::Exscan(op.into_op().0))
    }

    /// [`exscan`](Self::exscan), replacing `data`.
    pub fn exscan_in_place<D: Output>(
        self,
        data: D,
        op: impl Reduction<D::Item>,
    ) -> Operation<'c, D> {
        self.in_place("exscan", data, Form::Exscan(op.into_op().0))
    }
}
