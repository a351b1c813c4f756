//! The exchanges of a few 64-bit words by which ranks agree on a new communicator.

use bytemuck::Pod;
use rmpi_datatype::Buffer;

use super::algorithms::{alltoall, broadcast};
use super::blocks::{Blocks, Cuts};
use super::team::Team;
use super::{dispatch, scratch};
use crate::types::owned;
use crate::{Context, Result};

const WORD: usize = size_of::<u64>();

pub(crate) fn encode(words: &[u64]) -> Buffer {
    owned::bytes(bytemuck::cast_slice(words).to_vec())
}

pub(crate) fn decode(buffer: &Buffer) -> Vec<u64> {
    values(buffer)
}

fn values<T: Pod>(buffer: &Buffer) -> Vec<T> {
    let mut values = vec![T::zeroed(); buffer.bytes() / size_of::<T>()];
    buffer.pack(0, bytemuck::cast_slice_mut(&mut values));
    values
}

pub(crate) fn room_for(words: usize) -> Buffer {
    owned::bytes(vec![0; words * WORD])
}

fn received<T: Pod>(team: &Team<'_>, buffer: &Buffer) -> Result<Vec<T>> {
    team.call.outcome().map(|()| values(buffer))
}

/// A new context, the same for the whole team.
pub(crate) async fn common_context(team: &Team<'_>) -> Result<Context> {
    let offer = (team.me == 0).then(|| team.runtime().fresh_context().to_bits());
    Ok(Context::from_bits(
        from_first(team, offer.unwrap_or(0)).await?,
    ))
}

/// The value that the first rank gives.
pub(crate) async fn from_first<T: Pod>(team: &Team<'_>, mut value: T) -> Result<T> {
    let buffer = scratch::bytes(size_of::<T>());
    buffer.unpack(0, bytemuck::bytes_of(&value));
    broadcast::binomial(team, &buffer).await;
    buffer.pack(0, bytemuck::bytes_of_mut(&mut value));
    team.call.outcome().map(|()| value)
}

/// Everyone's value, by index.
pub(crate) async fn pool<T: Pod>(team: &Team<'_>, mine: T) -> Result<Vec<T>> {
    let all = owned::bytes(bytemuck::bytes_of(&mine).repeat(team.size));
    dispatch::allgather(team, None, Blocks::even(&all, team.size)).await;
    received(team, &all)
}

/// Everyone's bytes, by index.
pub(crate) async fn pool_bytes(team: &Team<'_>, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
    let lengths = pool(team, mine.len()).await?;
    let mut padded = mine.to_vec();
    padded.resize(lengths.iter().copied().fold(1, usize::max), 0);
    let all = owned::bytes(padded.repeat(team.size));
    dispatch::allgather(team, None, Blocks::even(&all, team.size)).await;
    let all: Vec<u8> = received(team, &all)?;
    let each = all.chunks(padded.len()).zip(lengths);
    Ok(each.map(|(bytes, len)| bytes[..len].to_vec()).collect())
}

/// The root's `words`, of which the others need not know the number.
pub(crate) async fn announce<T: Pod>(team: &Team<'_>, root: usize, words: &[T]) -> Result<Vec<T>> {
    let (team, bytes) = (&team.starting_at(root), bytemuck::cast_slice(words));
    let count = encode(&[bytes.len() as u64]);
    broadcast::binomial(team, &count).await;
    let body = owned::bytes(match team.me {
        0 => bytes.to_vec(),
        _ => vec![0; decode(&count)[0] as usize],
    });
    broadcast::binomial(team, &body).await;
    received(team, &body)
}

/// Trades any number of words with one rank.
pub(crate) async fn swap<T: Pod>(team: &Team<'_>, with: usize, mine: &[T]) -> Result<Vec<T>> {
    let (count, mine) = (
        room_for(1),
        owned::bytes(bytemuck::cast_slice(mine).to_vec()),
    );
    team.exchange(with, &encode(&[mine.bytes() as u64]), with, &count)
        .await;
    let theirs = owned::bytes(vec![0; decode(&count)[0] as usize]);
    team.exchange(with, &mine, with, &theirs).await;
    received(team, &theirs)
}

/// Sends each rank its list, and returns those for this rank, joined in the order of their senders.
pub(crate) async fn deliver(team: &Team<'_>, lists: &[Vec<u64>]) -> Result<Vec<u64>> {
    let lengths: Vec<u64> = lists.iter().map(|list| list.len() as u64).collect();
    let lengths = encode(&lengths);
    let blocks = Blocks::even(&lengths, team.size);
    alltoall::bruck(team, blocks, blocks).await;
    // After a fault the lengths may be garbage.
    let lengths = received(team, &lengths).unwrap_or_else(|_| vec![0u64; team.size]);

    let starts = Cuts::starts(lengths.iter().map(|&length| length as usize * WORD));
    let joined = room_for(starts[team.size] / WORD);
    let lists: Vec<Buffer> = lists.iter().map(|list| encode(list)).collect();
    let recv = Blocks::Cut(&joined, Cuts::At(&starts));
    alltoall::linear(team, Blocks::Listed(&lists), recv, alltoall::WINDOW).await;
    received(team, &joined)
}
