//! Runs a collective on one team, by the algorithm that `choice` picks.
//!
//! A future is as large as the largest of its branches, and each communicator may have dozens running.
//! So each collective has a future of its own, in which algorithms for long vectors or many ranks
//! are boxed.

use std::pin::Pin;

use rmpi_datatype::{Buffer, Op};
use rmpi_job::settings::{Algorithm, Family};

use super::Collective::{self, *};
use super::algorithms::{
    self, Reduction, allgather, allreduce, alltoall, broadcast, gather, reduce, reduce_scatter,
    scan, scatter,
};
use super::blocks::{Blocks, Cuts};
use super::choice::choose;
use super::scratch;
use super::team::Team;
use crate::Runtime;

/// What becomes of a collective's future.
pub(super) trait Runner<'a> {
    type Output;

    fn run(self, future: impl Future<Output = ()> + Send + 'a) -> Self::Output;
}

/// It runs to its end, on the caller's stack.
impl<'a> Runner<'a> for &'static Runtime {
    type Output = ();

    #[inline(never)]
    fn run(self, future: impl Future<Output = ()> + Send + 'a) {
        self.block_on(future);
    }
}

/// It is handed back, on the heap.
pub(super) struct Boxed;

impl<'a> Runner<'a> for Boxed {
    type Output = Pin<Box<dyn Future<Output = ()> + Send + 'a>>;

    fn run(self, future: impl Future<Output = ()> + Send + 'a) -> Self::Output {
        Box::pin(future)
    }
}

/// A root is an index in the team.
pub(super) fn execute<'a, R: Runner<'a>>(
    runner: R,
    team: &'a Team<'a>,
    collective: &'a Collective,
) -> R::Output {
    let even = |whole| Blocks::even(whole, team.size);
    let listed = Blocks::Listed;
    let root = collective.root().map_or(0, |root| root.index());
    match collective {
        Barrier => runner.run(barrier(team)),
        Broadcast { buffer, .. } => runner.run(broadcast(team, buffer, root)),
        Gather { send, recv, .. } => runner.run(gather(team, send.as_ref(), even(recv), root)),
        Gatherv { send, recv, .. } => {
            runner.run(gather::linear(team, send.as_ref(), listed(recv), root))
        }
        Scatter { send, recv, .. } => runner.run(scatter(team, even(send), recv.as_ref(), root)),
        Scatterv { send, recv, .. } => {
            runner.run(scatter::linear(team, listed(send), recv.as_ref(), root))
        }
        Allgather { send, recv } => runner.run(allgather(team, send.as_ref(), even(recv))),
        Allgatherv { send, recv } => runner.run(allgather(team, send.as_ref(), listed(recv))),
        Alltoall { send, recv } => {
            let algorithm = choose(team, Family::Alltoall, recv.bytes(), true);
            alltoall(runner, algorithm, team, send.as_ref().map(even), even(recv))
        }
        Alltoallv { send, recv } => {
            let send = send.as_deref().map(listed);
            alltoall(runner, Algorithm::Linear, team, send, listed(recv))
        }
        Reduce { send, recv, op, .. } => {
            runner.run(reduce(team, send.as_ref().unwrap_or(recv), recv, op, root))
        }
        Allreduce { send, recv, op } => allreduce(runner, team, Reduction::new(send, recv, op)),
        ReduceScatterBlock { send, recv, op } => {
            let reduction = Reduction::new(send, recv, op);
            let cuts = Cuts::balanced(reduction.input.count(), team.size);
            runner.run(reduce_scatter(team, reduction, cuts))
        }
        ReduceScatter {
            send,
            recv,
            counts,
            op,
        } => runner.run(async move {
            let starts = Cuts::starts(counts.iter().copied());
            reduce_scatter(team, Reduction::new(send, recv, op), Cuts::At(&starts)).await;
        }),
        Scan { send, recv, op } => {
            runner.run(scan::inclusive(team, Reduction::new(send, recv, op)))
        }
        Exscan { send, recv, op } => {
            runner.run(scan::exclusive(team, Reduction::new(send, recv, op)))
        }
        _ => unreachable!("a neighborhood is not a team"),
    }
}

pub(super) async fn barrier(team: &Team<'_>) {
    match choose(team, Family::Barrier, 0, true) {
        Algorithm::Binomial => Box::pin(algorithms::barrier::binomial(team)).await,
        _ => algorithms::barrier::dissemination(team).await,
    }
}

pub(super) async fn broadcast(team: &Team<'_>, buffer: &Buffer, root: usize) {
    let team = &team.starting_at(root);
    match choose(team, Family::Broadcast, buffer.bytes(), true) {
        Algorithm::ScatterAllgather => Box::pin(broadcast::scatter_allgather(team, buffer)).await,
        _ => broadcast::binomial(team, buffer).await,
    }
}

/// The size of one block of a gather or a scatter, which only the root has all of.
fn block_bytes(team: &Team<'_>, own: Option<&Buffer>, all: Blocks<'_>, root: usize) -> usize {
    match own {
        Some(own) if team.me != root => own.bytes(),
        _ => all.bytes(0..1),
    }
}

async fn gather(team: &Team<'_>, own: Option<&Buffer>, all: Blocks<'_>, root: usize) {
    let block = block_bytes(team, own, all, root);
    match choose(team, Family::Gather, block * team.size, true) {
        Algorithm::Binomial => Box::pin(gather::binomial(team, own, all, root, block)).await,
        _ => gather::linear(team, own, all, root).await,
    }
}

async fn scatter(team: &Team<'_>, all: Blocks<'_>, own: Option<&Buffer>, root: usize) {
    let block = block_bytes(team, own, all, root);
    match choose(team, Family::Scatter, block * team.size, true) {
        Algorithm::Binomial => Box::pin(scatter::binomial(team, all, own, root, block)).await,
        _ => scatter::linear(team, all, own, root).await,
    }
}

pub(super) async fn allgather(team: &Team<'_>, own: Option<&Buffer>, all: Blocks<'_>) {
    if let Some(own) = own {
        team.copy(own, &all.get(team.me));
    }
    match choose(team, Family::Allgather, all.bytes(0..team.size), true) {
        Algorithm::Bruck => Box::pin(allgather::bruck(team, all)).await,
        Algorithm::RecursiveDoubling => Box::pin(allgather::recursive_doubling(team, all)).await,
        _ => allgather::ring(team, all, |_, _| false).await,
    }
}

fn alltoall<'a, R: Runner<'a>>(
    runner: R,
    algorithm: Algorithm,
    team: &'a Team<'a>,
    send: Option<Blocks<'a>>,
    recv: Blocks<'a>,
) -> R::Output {
    match (algorithm, send) {
        (Algorithm::Bruck, _) => runner.run(alltoall::bruck(team, send.unwrap_or(recv), recv)),
        (_, None) => runner.run(alltoall::in_place(team, recv, |_| true)),
        // One partner at a time, so that large blocks do not compete for a link.
        (Algorithm::Pairwise, Some(send)) => runner.run(alltoall::linear(team, send, recv, 1)),
        (_, Some(send)) => runner.run(alltoall::linear(team, send, recv, alltoall::WINDOW)),
    }
}

/// `result` is used only at the root.
pub(super) async fn reduce(team: &Team<'_>, input: &Buffer, result: &Buffer, op: &Op, root: usize) {
    let partial = (team.me != root).then(|| scratch::like(input));
    let output = partial.as_ref().unwrap_or(result);
    let reduction = Reduction { input, output, op };
    match choose(team, Family::Reduce, input.bytes(), op.is_commutative()) {
        Algorithm::ReduceScatterGather => {
            Box::pin(reduce::reduce_scatter_gather(team, reduction, root)).await
        }
        _ => reduce::binomial(team, reduction, root).await,
    }
}

fn allreduce<'a, R: Runner<'a>>(
    runner: R,
    team: &'a Team<'a>,
    reduction: Reduction<'a>,
) -> R::Output {
    let Reduction { input, op, .. } = reduction;
    match choose(team, Family::Allreduce, input.bytes(), op.is_commutative()) {
        Algorithm::Ring => runner.run(allreduce::ring(team, reduction)),
        Algorithm::ReduceScatterAllgather => {
            runner.run(allreduce::reduce_scatter_allgather(team, reduction))
        }
        _ => runner.run(allreduce::recursive_doubling(team, reduction)),
    }
}

/// This rank's share lands at the start of the output.
async fn reduce_scatter(team: &Team<'_>, reduction: Reduction<'_>, cuts: Cuts<'_>) {
    let Reduction { input, output, op } = reduction;
    let commutes = op.is_commutative();
    let algorithm = choose(team, Family::ReduceScatter, input.bytes(), commutes);
    if algorithm == Algorithm::Ring && !reduction.is_in_place() {
        return reduce_scatter::ring(team, reduction, cuts).await;
    }
    let partial = &scratch::like(input);
    let share = &cuts.block(partial, team.me);
    let into = |output| Reduction { input, output, op };
    match algorithm {
        Algorithm::Ring => reduce_scatter::ring(team, into(share), cuts).await,
        Algorithm::RecursiveHalving => {
            reduce_scatter::recursive_halving(team, into(partial), cuts).await
        }
        _ => Box::pin(reduce_scatter::binomial(team, into(partial), cuts)).await,
    }
    output.copy_from(share);
}
