//! The exchanges of a few 64-bit words by which ranks agree on a new communicator.

use rmpi_datatype::Buffer;

use super::algorithms::{alltoall, broadcast};
use super::blocks::{Blocks, Cuts};
use super::dispatch;
use super::team::Team;
use crate::{Context, Result};

const WORD: usize = size_of::<u64>();

pub(crate) fn encode(words: &[u64]) -> Buffer {
    Buffer::from_vec(words.iter().flat_map(|word| word.to_le_bytes()).collect())
}

pub(crate) fn decode(buffer: &Buffer) -> Vec<u64> {
    let bytes = buffer.to_vec();
    bytes
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(u64::from_le_bytes)
        .collect()
}

pub(crate) fn room_for(words: usize) -> Buffer {
    Buffer::from_vec(vec![0; words * WORD])
}

fn received(team: Team<'_>, buffer: &Buffer) -> Result<Vec<u64>> {
    team.call.outcome().map(|()| decode(buffer))
}

/// A new context, the same for the whole team.
pub(crate) async fn common_context(team: Team<'_>) -> Result<Context> {
    let offer = (team.me == 0).then(|| team.runtime().fresh_context().to_bits());
    let buffer = encode(&[offer.unwrap_or(0)]);
    broadcast::binomial(team, &buffer).await;
    Ok(Context::from_bits(received(team, &buffer)?[0]))
}

/// Everyone's words, by index.
pub(crate) async fn pool<const N: usize>(team: Team<'_>, mine: [u64; N]) -> Result<Vec<[u64; N]>> {
    let all = room_for(N * team.size);
    dispatch::allgather(team, Some(&encode(&mine)), Blocks::even(&all, team.size)).await;
    Ok(received(team, &all)?.as_chunks().0.to_vec())
}

/// The root's `words`, of which the others need not know the number.
pub(crate) async fn announce(team: Team<'_>, root: usize, words: &[u64]) -> Result<Vec<u64>> {
    let team = team.starting_at(root);
    let count = encode(&[words.len() as u64]);
    broadcast::binomial(team, &count).await;
    let body = if team.me == 0 {
        encode(words)
    } else {
        room_for(decode(&count)[0] as usize)
    };
    broadcast::binomial(team, &body).await;
    received(team, &body)
}

/// Trades any number of words with one rank.
pub(crate) async fn swap(team: Team<'_>, with: usize, mine: &[u64]) -> Result<Vec<u64>> {
    let count = room_for(1);
    team.exchange(with, &encode(&[mine.len() as u64]), with, &count)
        .await;
    let theirs = room_for(decode(&count)[0] as usize);
    team.exchange(with, &encode(mine), with, &theirs).await;
    received(team, &theirs)
}

/// Sends each rank its letter, and returns those for this rank, joined in the order of their senders.
pub(crate) async fn deliver(team: Team<'_>, letters: &[Vec<u64>]) -> Result<Vec<u64>> {
    let lengths: Vec<u64> = letters.iter().map(|letter| letter.len() as u64).collect();
    let (lengths, incoming) = (encode(&lengths), room_for(team.size));
    alltoall::bruck(
        team,
        Blocks::even(&lengths, team.size),
        Blocks::even(&incoming, team.size),
    )
    .await;

    let starts = Cuts::starts(
        decode(&incoming)
            .into_iter()
            .map(|length| length as usize * WORD),
    );
    let joined = room_for(starts[team.size] / WORD);
    let letters: Vec<Buffer> = letters.iter().map(|letter| encode(letter)).collect();
    alltoall::linear(
        team,
        Blocks::Listed(&letters),
        Blocks::Cut(&joined, Cuts::At(&starts)),
    )
    .await;
    received(team, &joined)
}
