//! The collectives on a board that only move data. Each is cut into chunks of its packed stream, so
//! ranks may lay it out differently.

use std::ops::Range;

use rmpi_datatype::Buffer;
use rmpi_job::settings::Family;

use super::board::{Part, SLOT_BYTES};
use super::meeting::{Meeting, Outcome, Stop};
use crate::coll::blocks::Blocks;

/// From this size of block on, one copy between two processes beats two through the board.
const SMALLEST_DIRECT_BLOCK: usize = 256 << 10;

/// `0..total` in runs of at most `longest`. There is always a first.
#[inline]
pub(super) fn chunks(total: usize, longest: usize) -> impl Iterator<Item = Range<usize>> {
    let first = 0..total.min(longest);
    std::iter::successors(Some(first), move |last| {
        (last.end < total).then(|| last.end..total.min(last.end + longest))
    })
}

#[inline]
pub(super) fn barrier(meeting: &mut Meeting<'_>) -> Outcome {
    meeting.open(Family::Barrier, 0, 0)?;
    meeting.synchronize()
}

/// The root writes a chunk while the others read the one before.
pub(super) fn broadcast(meeting: &mut Meeting<'_>, buffer: &Buffer, root: usize) -> Outcome {
    let (bytes, is_root) = (buffer.bytes(), meeting.team.me == root);
    meeting.open(Family::Broadcast, root, bytes)?;
    let longest = pipeline_chunk(meeting, bytes);
    for chunk in chunks(bytes, longest) {
        let part = Part::whole(chunk.len());
        meeting.advance()?;
        if is_root {
            meeting.board.write(part, buffer, chunk.start);
        }
        meeting.post();
        if chunk.start == 0 && bytes > longest {
            meeting.heed_all()?;
        }
        if !is_root {
            meeting.heed(root)?;
            meeting.board.read(root, part, buffer, chunk.start);
        }
    }
    Ok(())
}

/// Short chunks let the reader start early, which is worth nothing if it has no CPU of its own.
pub(super) fn pipeline_chunk(meeting: &Meeting<'_>, bytes: usize) -> usize {
    let _ = meeting;
    (bytes / 8).next_power_of_two().clamp(8 << 10, SLOT_BYTES)
}

pub(super) fn allgather(
    meeting: &mut Meeting<'_>,
    send: Option<&Buffer>,
    recv: &Buffer,
) -> Outcome {
    let team = meeting.team;
    let block = recv.bytes() / team.size;
    if let Some(send) = send {
        team.expect_bytes(team.me, send.bytes(), block);
    }
    open_blocks(meeting, Family::Allgather, block)?;
    if block == 0 {
        return Ok(());
    }
    let (source, start) = send.map_or((recv, team.me * block), |send| (send, 0));
    for chunk in chunks(block, SLOT_BYTES) {
        let part = Part::whole(chunk.len());
        meeting.advance()?;
        meeting.board.write(part, source, start + chunk.start);
        meeting.post();
        if send.is_some() {
            meeting
                .board
                .read(team.me, part, recv, team.me * block + chunk.start);
        }
        meeting.heed_all()?;
        for rank in meeting.others() {
            meeting
                .board
                .read(rank, part, recv, rank * block + chunk.start);
        }
    }
    Ok(())
}

/// A payload holds a chunk of the block for each other rank, starting with the next one.
pub(super) fn alltoall(meeting: &mut Meeting<'_>, send: Option<&Buffer>, recv: &Buffer) -> Outcome {
    let team = meeting.team;
    let (source, of) = (send.unwrap_or(recv), team.size - 1);
    let block = recv.bytes() / team.size;
    team.expect_bytes(team.me, source.bytes() / team.size, block);
    open_blocks(meeting, Family::Alltoall, block)?;
    if block == 0 {
        return Ok(());
    }
    for chunk in chunks(block, SLOT_BYTES >> of.next_power_of_two().ilog2()) {
        let len = chunk.len();
        meeting.advance()?;
        for (index, rank) in meeting.others().enumerate() {
            meeting
                .board
                .write(Part { index, of, len }, source, rank * block + chunk.start);
        }
        meeting.post();
        if let Some(send) = send.filter(|_| chunk.start == 0) {
            let own = |whole| Blocks::even(whole, team.size).get(team.me);
            own(recv).copy_from(&own(send));
        }
        meeting.heed_all()?;
        for (behind, rank) in meeting.others().enumerate() {
            let index = of - 1 - behind;
            meeting.board.read(
                rank,
                Part { index, of, len },
                recv,
                rank * block + chunk.start,
            );
        }
    }
    Ok(())
}

/// Takes the only step of an exchange whose blocks are empty, misfit or too large for the board.
#[inline]
fn open_blocks(meeting: &mut Meeting<'_>, family: Family, block: usize) -> Outcome {
    meeting.open(family, 0, block)?;
    if meeting.team.call.has_failed() {
        meeting.pass().and(Err(Stop::Failed))
    } else if block == 0 {
        meeting.pass()
    } else if block >= SMALLEST_DIRECT_BLOCK {
        meeting.synchronize().and(Err(Stop::UseMessages))
    } else {
        Ok(())
    }
}
