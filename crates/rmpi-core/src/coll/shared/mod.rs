//! Collectives among the ranks of one host, straight through memory that they share, a board.
//!
//! `setup` gets one, and `steps` is the order in which ranks use it. `movement`, `uneven`,
//! `reduction` and `tree` are the collectives. This file runs them in each form.

/// An `async` block that is compiled into whatever awaits it, which `async fn` cannot ask for.
macro_rules! inlined {
    ($body:block) => {
        std::convert::identity(
            #[inline(always)]
            async move {
                $body
            },
        )
    };
}

mod movement;
mod reduction;
mod setup;
mod steps;
#[cfg(test)]
mod tests;
mod tree;
mod uneven;

use rmpi_job::settings::Family;

use self::steps::{Outcome, Steps, Stop};
use super::Collective::{self, *};
use super::algorithms::Reduction;
use super::blocks::{Blocks, Cuts};
use super::choice;
use super::hierarchy::Stage;
use super::team::Team;
use crate::board::MOST_RANKS;
use crate::comm::{Lane, Seat, Tags, Turn};
use crate::{Comm, Error, ErrorClass, Tag};

/// A collective of the ranks that a communicator has on this host.
#[derive(Clone, Copy)]
pub(super) struct Local<'a> {
    host: &'a Team<'a>,
    collective: &'a Collective,
    /// Whether the call that it is a part of has a root.
    is_rooted: bool,
}

/// A non-blocking or persistent collective's place in the order of a board.
#[derive(Clone, Copy)]
pub(super) struct Booking<'a> {
    pub lane: &'a Lane,
    pub turn: Turn,
    /// The first tag of the lane's series, or the only one.
    pub series: Tag,
}

impl<'a> Local<'a> {
    #[inline(always)]
    pub fn whole(host: &'a Team<'a>, collective: &'a Collective) -> Self {
        let is_rooted = collective.root().is_some();
        Local {
            host,
            collective,
            is_rooted,
        }
    }

    pub fn stage(stage: &'a Stage<'a>, whole: &Collective) -> Self {
        let is_rooted = whole.root().is_some();
        Local {
            is_rooted,
            ..Local::whole(&stage.team, &stage.collective)
        }
    }

    /// Runs it to its end, and says whether it did. If not, all ranks go on with messages.
    #[inline(always)]
    pub fn run(self, comm: &Comm) -> bool {
        let Some((family, bytes)) = shape(self.host, self.collective) else {
            return false;
        };
        let Some(mut seat) = comm.board().with(Option::take) else {
            self.host.call.fail(called_at_once());
            return true;
        };
        let has_run = self.run_on(&mut seat, family, bytes);
        // What it replaces is `None`.
        std::mem::forget(comm.board().with(|place| place.replace(seat)));
        has_run
    }

    #[inline(always)]
    fn run_on(self, seat: &mut Seat, family: Family, bytes: usize) -> bool {
        let (runtime, tag) = (self.host.runtime(), Tags::for_board(Tag(0)));
        if let Seat::Empty { .. } = *seat {
            setup::block_on(seat, self, tag);
        }
        let Seat::Ready(board) = seat else {
            return false;
        };
        let steps = &mut Steps::new(board, self.host, tag, runtime.may_spin());
        if !choice::takes_board(self.host, family, bytes, false) {
            runtime.block_on(steps.compare(family, self.collective.root(), bytes));
            steps.wake_sleepers();
            return self.host.call.has_failed();
        }
        if let Alltoallv { send, recv } = self.collective {
            let long = uneven::start_long(self.host, send.as_deref(), recv);
            let outcome = runtime.block_on(uneven::trade_short(steps, send.as_deref(), recv));
            steps.wake_sleepers();
            runtime.block_on(long.finish(outcome));
            return true;
        }
        let outcome = runtime.block_on_inline(execute(steps, self.collective));
        steps.wake_sleepers();
        outcome != Err(Stop::UseMessages)
    }

    /// Whether [`Local::perform`] would try a board.
    #[inline]
    pub fn suits(host: &Team<'_>, collective: &Collective) -> bool {
        shape(host, collective)
            .is_some_and(|(it, bytes)| choice::takes_board(host, it, bytes, true))
    }

    /// [`Local::run`] for the forms that do not block. It ends the booking.
    pub async fn perform(self, booking: Booking<'_>) -> bool {
        let (host, tag) = (self.host, Tags::for_board(booking.series));
        // These travel while the program computes, whatever the board is busy with.
        let long = match self.collective {
            Alltoallv { send, recv } => Some(uneven::start_long(host, send.as_deref(), recv)),
            _ => None,
        };
        let mut seat = booking.lane.enter(booking.turn).await;
        if let Seat::Empty { .. } = seat {
            Box::pin(setup::consider(&mut seat, self, tag)).await;
        }
        let mut outcome = Err(Stop::UseMessages);
        if let Seat::Ready(board) = &mut seat {
            let steps = &mut Steps::new(board, host, tag, false);
            outcome = execute(steps, self.collective).await;
            steps.wake_sleepers();
        }
        booking.lane.leave(seat);
        let Some(long) = long else {
            return outcome != Err(Stop::UseMessages);
        };
        Box::pin(long.finish(outcome)).await;
        true
    }
}

/// The family and the size that the table goes by, if a board can run such a collective. Neither
/// differs between the ranks of a correct program.
#[inline(always)]
fn shape(host: &Team<'_>, collective: &Collective) -> Option<(Family, usize)> {
    let (family, bytes) = match collective {
        Barrier => (Family::Barrier, 0),
        Broadcast { buffer, .. } => (Family::Broadcast, buffer.bytes()),
        Allgather { recv, .. } => (Family::Allgather, recv.bytes()),
        Allgatherv { recv, .. } => (Family::Allgather, movement::longest(recv) * host.size),
        Alltoall { recv, .. } => (Family::Alltoall, recv.bytes()),
        // Each pair decides for itself.
        Alltoallv { .. } => (Family::Alltoall, 0),
        Reduce { send, recv, .. } => (Family::Reduce, send.as_ref().unwrap_or(recv).bytes()),
        Allreduce { recv, .. } => (Family::Allreduce, recv.bytes()),
        ReduceScatterBlock { send, recv, .. } | ReduceScatter { send, recv, .. } => {
            let input = send.as_ref().unwrap_or(recv);
            (Family::ReduceScatter, input.bytes())
        }
        _ => return None,
    };
    let forced = host.runtime().settings().coll_algorithms.forced(family);
    ((2..=MOST_RANKS).contains(&host.size) && forced.is_none()).then_some((family, bytes))
}

#[inline(always)]
fn execute(steps: &mut Steps<'_>, collective: &Collective) -> impl Future<Output = Outcome> {
    inlined!({
        let size = steps.team.size;
        match collective {
            Barrier => {
                steps.open(Family::Barrier, 0, 0)?;
                steps.meet().await
            }
            Broadcast { buffer, root } => movement::broadcast(steps, buffer, root.index()).await,
            Allgather { send, recv } => {
                movement::allgather(steps, send.as_ref(), Blocks::even(recv, size)).await
            }
            Allgatherv { send, recv } => {
                movement::allgather(steps, send.as_ref(), Blocks::Listed(recv)).await
            }
            Alltoall { send, recv } => movement::alltoall(steps, send.as_ref(), recv).await,
            Alltoallv { send, recv } => uneven::trade_short(steps, send.as_deref(), recv).await,
            Reduce { send, recv, op, .. } | Allreduce { send, recv, op } => {
                let root = collective.root().map(|root| root.index());
                reduction::reduce(steps, Reduction::new(send, recv, op), root).await
            }
            ReduceScatterBlock { send, recv, op } => {
                let reduction = Reduction::new(send, recv, op);
                let cuts = Cuts::balanced(reduction.input.count(), size);
                reduction::reduce_scatter(steps, reduction, cuts).await
            }
            ReduceScatter {
                send,
                recv,
                counts,
                op,
            } => {
                let starts = Cuts::starts(counts.iter().copied());
                let reduction = Reduction::new(send, recv, op);
                reduction::reduce_scatter(steps, reduction, Cuts::At(&starts)).await
            }
            _ => unreachable!("a {} does not suit a board", collective.name()),
        }
    })
}

#[cold]
fn called_at_once() -> Error {
    let message = "two collectives were called at once on one communicator: give each thread its own duplicate";
    Error::new(ErrorClass::Comm, message)
}
