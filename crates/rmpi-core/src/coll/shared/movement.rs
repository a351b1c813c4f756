//! The collectives on a board that only move data. Each is cut into chunks of its packed stream, so
//! ranks may lay it out differently.

use std::ops::Range;

use rmpi_datatype::Buffer;
use rmpi_job::settings::Family;

use super::steps::{Outcome, Steps, digest};
use crate::board::{SHORTEST_CHUNK, SLOT_BYTES, SLOTS};
use crate::coll::blocks::Blocks;
use crate::coll::team::Team;

/// `0..total` in runs of at most `longest`. There is always a first.
#[inline(always)]
pub(super) fn chunks(total: usize, longest: usize) -> impl Iterator<Item = Range<usize>> {
    let first = 0..total.min(longest);
    std::iter::successors(Some(first), move |last| {
        (last.end < total).then(|| last.end..total.min(last.end + longest))
    })
}

/// What lies in `chunk` of a block that takes up `block` of its buffer.
#[inline(always)]
pub(super) fn clip(block: Range<usize>, chunk: &Range<usize>) -> Range<usize> {
    block.end.min(block.start + chunk.start)..block.end.min(block.start + chunk.end)
}

#[inline]
pub(super) fn longest(blocks: &[Buffer]) -> usize {
    blocks.iter().map(Buffer::bytes).fold(0, usize::max)
}

/// The root writes a chunk while the others read the one before.
#[inline(always)]
pub(super) fn broadcast(
    steps: &mut Steps<'_>,
    buffer: &Buffer,
    root: usize,
) -> impl Future<Output = Outcome> {
    inlined!({
        let (bytes, is_root) = (buffer.bytes(), steps.team.me == root);
        steps.open(Family::Broadcast, root, bytes)?;
        let longest = pipeline_chunk(bytes);
        for chunk in chunks(bytes, longest) {
            steps.advance().await?;
            if is_root {
                steps.board.fill_payload(buffer, chunk.start, chunk.len());
            }
            steps.post();
            if chunk.start == 0 && bytes > longest {
                steps.wait_for_all().await?;
            }
            if !is_root {
                steps.wait_for(root).await?;
                let payload = steps.board.payload(root, chunk.len());
                payload.copy_to(buffer, chunk.start);
            }
        }
        Ok(())
    })
}

/// Short chunks let the reader start early, and long ones need fewer stamps.
#[inline(always)]
pub(super) fn pipeline_chunk(bytes: usize) -> usize {
    (bytes / SLOTS as usize)
        .next_power_of_two()
        .clamp(SHORTEST_CHUNK, SLOT_BYTES)
}

pub(super) async fn allgather(
    steps: &mut Steps<'_>,
    send: Option<&Buffer>,
    all: Blocks<'_>,
) -> Outcome {
    let Team { me, size, .. } = *steps.team;
    let (home, place) = all.locate(me);
    let (source, own) = send.map_or((home, place.clone()), |send| (send, 0..send.bytes()));
    steps.team.expect_bytes(me, own.len(), place.len());
    let (most, detail) = match all {
        Blocks::Listed(blocks) => (longest(blocks), digest(blocks.iter().map(Buffer::bytes))),
        _ => (place.len(), 0),
    };
    steps.open(Family::Allgather, detail, most * size)?;
    if most == 0 || steps.team.call.has_failed() {
        return steps.pass().await;
    }
    if size == 2 {
        return exchange(steps, |_| (source, own.clone()), all, most, send.is_some()).await;
    }
    for chunk in chunks(most, SLOT_BYTES) {
        let mine = clip(own.clone(), &chunk);
        steps.advance().await?;
        steps.board.fill_payload(source, mine.start, mine.len());
        steps.post();
        if let Some(send) = send {
            home.copy_range_from(place.start + mine.start, send, mine.start, mine.len());
        }
        steps.wait_for_all().await?;
        for rank in steps.others() {
            let (buffer, block) = all.locate(rank);
            let part = clip(block, &chunk);
            (steps.board.payload(rank, part.len())).copy_to(buffer, part.start);
        }
    }
    Ok(())
}

#[inline(always)]
pub(super) fn alltoall(
    steps: &mut Steps<'_>,
    send: Option<&Buffer>,
    recv: &Buffer,
) -> impl Future<Output = Outcome> {
    inlined!({
        let (team, source) = (steps.team, send.unwrap_or(recv));
        let (all, block) = (Blocks::even(recv, team.size), recv.bytes() / team.size);
        team.expect_bytes(team.me, source.bytes(), recv.bytes());
        steps.open(Family::Alltoall, 0, recv.bytes())?;
        if block == 0 || team.call.has_failed() {
            return steps.pass().await;
        }
        let outgoing = |rank| (source, rank * block..(rank + 1) * block);
        exchange(steps, outgoing, all, block, send.is_some()).await
    })
}

/// Gives each rank the bytes that `outgoing` names for it. No rank has more than `most` for another.
#[inline(always)]
fn exchange<'a>(
    steps: &mut Steps<'_>,
    outgoing: impl Fn(usize) -> (&'a Buffer, Range<usize>),
    recv: Blocks<'_>,
    most: usize,
    copies_own: bool,
) -> impl Future<Output = Outcome> {
    inlined!({
        for chunk in chunks(most, steps.board.pair_bytes) {
            let within = |(buffer, block)| (buffer, clip(block, &chunk));
            steps.advance().await?;
            for rank in steps.others() {
                let (source, part) = within(outgoing(rank));
                (steps.outgoing(rank, part.len(), chunk.len())).fill(source, part.start);
            }
            steps.post();
            if copies_own {
                let (source, part) = within(outgoing(steps.team.me));
                let (home, place) = recv.locate(steps.team.me);
                home.copy_range_from(clip(place, &chunk).start, source, part.start, part.len());
            }
            steps.trade(chunk.len()).await?;
            for rank in steps.others() {
                let (buffer, block) = recv.locate(rank);
                let part = clip(block, &chunk);
                (steps.incoming(rank, part.len(), chunk.len())).copy_to(buffer, part.start);
            }
        }
        Ok(())
    })
}
