//! Runs a collective on one team, by the algorithm that `choice` picks.

use rmpi_datatype::{Buffer, Op};
use rmpi_job::settings::{Algorithm, Family};

use super::Collective::{self, *};
use super::algorithms::{self, Reduction};
use super::blocks::{Blocks, Cuts};
use super::choice::choose;
use super::scratch;
use super::team::Team;

/// A root is an index in the team.
pub(super) async fn execute(team: Team<'_>, collective: &Collective) {
    let even = |whole| Blocks::even(whole, team.size);
    match collective {
        Barrier => barrier(team).await,
        Broadcast { buffer, root } => broadcast(team, buffer, root.index()).await,
        Gather { send, recv, root } => gather(team, send.as_ref(), even(recv), root.index()).await,
        Gatherv { send, recv, root } => {
            algorithms::gather::linear(team, send.as_ref(), Blocks::Listed(recv), root.index())
                .await;
        }
        Scatter { send, recv, root } => {
            scatter(team, even(send), recv.as_ref(), root.index()).await
        }
        Scatterv { send, recv, root } => {
            algorithms::scatter::linear(team, Blocks::Listed(send), recv.as_ref(), root.index())
                .await;
        }
        Allgather { send, recv } => allgather(team, send.as_ref(), even(recv)).await,
        Allgatherv { send, recv } => allgather(team, send.as_ref(), Blocks::Listed(recv)).await,
        Alltoall { send, recv } => alltoall(team, send.as_ref().map(even), even(recv)).await,
        Alltoallv { send: None, recv } => {
            algorithms::alltoall::in_place(team, Blocks::Listed(recv)).await
        }
        Alltoallv {
            send: Some(send),
            recv,
        } => {
            algorithms::alltoall::linear(team, Blocks::Listed(send), Blocks::Listed(recv)).await;
        }
        Reduce {
            send,
            recv,
            op,
            root,
        } => {
            reduce(team, send.as_ref().unwrap_or(recv), recv, op, root.index()).await;
        }
        Allreduce { send, recv, op } => allreduce(team, Reduction::new(send, recv, op)).await,
        ReduceScatterBlock { send, recv, op } => {
            let input = send.as_ref().unwrap_or(recv);
            reduce_scatter(
                team,
                input,
                recv,
                op,
                Cuts::balanced(input.count(), team.size),
            )
            .await;
        }
        ReduceScatter {
            send,
            recv,
            counts,
            op,
        } => {
            let (input, starts) = (
                send.as_ref().unwrap_or(recv),
                Cuts::starts(counts.iter().copied()),
            );
            reduce_scatter(team, input, recv, op, Cuts::At(&starts)).await;
        }
        Scan { send, recv, op } => {
            algorithms::scan::inclusive(team, Reduction::new(send, recv, op)).await
        }
        Exscan { send, recv, op } => {
            algorithms::scan::exclusive(team, Reduction::new(send, recv, op)).await
        }
        NeighborAllgather { .. }
        | NeighborAllgatherv { .. }
        | NeighborAlltoall { .. }
        | NeighborAlltoallv { .. } => {
            unreachable!("a neighborhood is not a team")
        }
    }
}

pub(super) async fn barrier(team: Team<'_>) {
    match choose(&team, Family::Barrier, 0, true) {
        Algorithm::Binomial => algorithms::barrier::binomial(team).await,
        _ => algorithms::barrier::dissemination(team).await,
    }
}

pub(super) async fn broadcast(team: Team<'_>, buffer: &Buffer, root: usize) {
    let team = team.starting_at(root);
    match choose(&team, Family::Broadcast, buffer.bytes(), true) {
        Algorithm::ScatterAllgather => algorithms::broadcast::scatter_allgather(team, buffer).await,
        _ => algorithms::broadcast::binomial(team, buffer).await,
    }
}

/// The size of one block of a gather or a scatter, which only the root has all of.
fn block_bytes(team: &Team<'_>, own: Option<&Buffer>, all: Blocks<'_>, root: usize) -> usize {
    match own {
        Some(own) if team.me != root => own.bytes(),
        _ => all.bytes(0..1),
    }
}

async fn gather(team: Team<'_>, own: Option<&Buffer>, all: Blocks<'_>, root: usize) {
    let block = block_bytes(&team, own, all, root);
    match choose(&team, Family::Gather, block * team.size, true) {
        Algorithm::Binomial => algorithms::gather::binomial(team, own, all, root, block).await,
        _ => algorithms::gather::linear(team, own, all, root).await,
    }
}

async fn scatter(team: Team<'_>, all: Blocks<'_>, own: Option<&Buffer>, root: usize) {
    let block = block_bytes(&team, own, all, root);
    match choose(&team, Family::Scatter, block * team.size, true) {
        Algorithm::Binomial => algorithms::scatter::binomial(team, all, own, root, block).await,
        _ => algorithms::scatter::linear(team, all, own, root).await,
    }
}

pub(super) async fn allgather(team: Team<'_>, own: Option<&Buffer>, all: Blocks<'_>) {
    if let Some(own) = own {
        team.copy(own, &all.get(team.me));
    }
    match choose(&team, Family::Allgather, all.bytes(0..team.size), true) {
        Algorithm::Bruck => algorithms::allgather::bruck(team, all).await,
        Algorithm::RecursiveDoubling => algorithms::allgather::recursive_doubling(team, all).await,
        _ => algorithms::allgather::ring(team, all, |_, _| false).await,
    }
}

async fn alltoall(team: Team<'_>, send: Option<Blocks<'_>>, recv: Blocks<'_>) {
    match (
        choose(&team, Family::Alltoall, recv.bytes(0..team.size), true),
        send,
    ) {
        (Algorithm::Bruck, _) => {
            algorithms::alltoall::bruck(team, send.unwrap_or(recv), recv).await
        }
        (_, None) => algorithms::alltoall::in_place(team, recv).await,
        (Algorithm::Pairwise, Some(send)) => algorithms::alltoall::pairwise(team, send, recv).await,
        (_, Some(send)) => algorithms::alltoall::linear(team, send, recv).await,
    }
}

/// `result` is used only at the root.
pub(super) async fn reduce(team: Team<'_>, input: &Buffer, result: &Buffer, op: &Op, root: usize) {
    let algorithm = choose(&team, Family::Reduce, input.bytes(), op.is_commutative());
    let partial = if team.me == root {
        result.clone()
    } else {
        scratch::like(input)
    };
    let reduction = Reduction {
        input,
        output: &partial,
        op,
    };
    match algorithm {
        Algorithm::ReduceScatterGather => {
            algorithms::reduce::reduce_scatter_gather(team, reduction, root).await
        }
        _ => algorithms::reduce::binomial(team, reduction, root).await,
    }
}

async fn allreduce(team: Team<'_>, reduction: Reduction<'_>) {
    let Reduction { input, op, .. } = reduction;
    match choose(&team, Family::Allreduce, input.bytes(), op.is_commutative()) {
        Algorithm::Ring => algorithms::allreduce::ring(team, reduction).await,
        Algorithm::ReduceScatterAllgather => {
            algorithms::allreduce::reduce_scatter_allgather(team, reduction).await
        }
        _ => algorithms::allreduce::recursive_doubling(team, reduction).await,
    }
}

async fn reduce_scatter(team: Team<'_>, input: &Buffer, recv: &Buffer, op: &Op, cuts: Cuts<'_>) {
    let partial = scratch::like(input);
    let reduction = Reduction {
        input,
        output: &partial,
        op,
    };
    match choose(
        &team,
        Family::ReduceScatter,
        input.bytes(),
        op.is_commutative(),
    ) {
        Algorithm::Ring => algorithms::reduce_scatter::ring(team, reduction, cuts).await,
        Algorithm::RecursiveHalving => {
            algorithms::reduce_scatter::recursive_halving(team, reduction, cuts).await
        }
        _ => algorithms::reduce_scatter::binomial(team, reduction, cuts).await,
    }
    recv.copy_from(&cuts.block(&partial, team.me));
}
