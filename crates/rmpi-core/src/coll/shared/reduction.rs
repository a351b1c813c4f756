//! Reductions that read their operands straight from the board, in the order that [`Fold`] lays down.

use std::ops::Range;

use rmpi_datatype::{Buffer, Op};
use rmpi_job::settings::Family;

use super::board::{Part, SLOT_BYTES};
use super::meeting::{Meeting, Outcome};
use super::movement::{chunks, pipeline_chunk};
use crate::coll::algorithms::{Fold, Reduction};
use crate::coll::blocks::Cuts;
use crate::coll::scratch;

/// From this size on, more than two ranks share the arithmetic out, at the price of a second step.
const SMALLEST_SHARED_OUT: usize = 4 << 10;

/// Whether items of this type lie in a slot just as they do in the program.
#[inline]
pub(super) fn suits(vector: &Buffer) -> bool {
    let datatype = vector.datatype();
    datatype.true_lower_bound() == 0
        && datatype.is_contiguous(2)
        && (1..=4096).contains(&datatype.size())
}

/// With no root, every rank gets the result.
#[inline]
pub(super) fn reduce(
    meeting: &mut Meeting<'_>,
    reduction: Reduction<'_>,
    root: Option<usize>,
) -> Outcome {
    let Reduction { input, output, op } = reduction;
    let (team, bytes, item) = (meeting.team, input.bytes(), input.datatype().size());
    meeting.open(
        root.map_or(Family::Allreduce, |_| Family::Reduce),
        root.unwrap_or(0),
        bytes,
    )?;
    if bytes == 0 {
        return meeting.pass();
    }
    let wants_result = root.is_none_or(|root| root == team.me);
    let shares_out = team.size > 2 && bytes >= SMALLEST_SHARED_OUT;
    let longest = if team.size == 2 && root.is_some() {
        pipeline_chunk(meeting, bytes)
    } else {
        SLOT_BYTES
    };
    let has_many_steps = shares_out || bytes > longest;

    for chunk in chunks(
        input.count(),
        if bytes > longest {
            longest / item
        } else {
            bytes
        },
    ) {
        let count = chunk.len();
        meeting.advance()?;
        if team.size > 2 || root != Some(team.me) {
            meeting
                .board
                .write(Part::whole(count * item), input, chunk.start * item);
        }
        meeting.post();
        if wants_result || shares_out || (has_many_steps && chunk.start == 0) {
            meeting.heed_all()?;
        }
        let result = wants_result.then(|| output.slice(chunk.start, count));
        let (board, step) = (&*meeting.board, meeting.board.step);
        let posted = |rank| board.items(rank, step, count, input.datatype());
        match result {
            _ if shares_out => share_out(meeting, reduction, count, result)?,
            Some(result) if team.size == 2 => {
                let (mine, theirs) = (input.slice(chunk.start, count), posted(1 - team.me));
                let (left, right) = if team.me == 0 {
                    (&mine, &theirs)
                } else {
                    (&theirs, &mine)
                };
                op.combine(left, right, &result);
            }
            Some(result) => total(team.size, op, &posted, &result),
            None => {}
        }
    }
    Ok(())
}

/// Each rank reduces its share of the `count` items that all have posted, and posts that.
fn share_out(
    meeting: &mut Meeting<'_>,
    reduction: Reduction<'_>,
    count: usize,
    result: Option<Buffer>,
) -> Outcome {
    let (team, datatype) = (meeting.team, reduction.input.datatype());
    let cuts = Cuts::balanced(count, team.size);
    let share_of = |rank: usize| cuts.start(rank + 1) - cuts.start(rank);
    meeting.advance()?;
    let (board, step) = (&*meeting.board, meeting.board.step);
    let operand = |rank| cuts.block(&board.items(rank, step - 1, count, datatype), team.me);
    total(
        team.size,
        reduction.op,
        &operand,
        &board.items(team.me, step, share_of(team.me), datatype),
    );
    meeting.post();
    let Some(result) = result else { return Ok(()) };
    meeting.heed_all()?;
    for rank in 0..team.size {
        let part = Part::whole(share_of(rank) * datatype.size());
        meeting
            .board
            .read(rank, part, &result, cuts.start(rank) * datatype.size());
    }
    Ok(())
}

/// Combines the operands of two or more ranks into `out`, which overlaps none of them.
fn total(ranks: usize, op: &Op, operand: &dyn Fn(usize) -> Buffer, out: &Buffer) {
    let fold = Fold::new(ranks, 0);
    let levels = fold.seats.ilog2() as usize;
    let spare = scratch::items(out.count() * levels, out.datatype());
    Tree {
        fold,
        op,
        operand,
        spare,
    }
    .total(0..fold.seats, out);
}

struct Tree<'a> {
    fold: Fold,
    op: &'a Op,
    operand: &'a dyn Fn(usize) -> Buffer,
    /// Room for the total of one left branch on each level.
    spare: Buffer,
}

impl Tree<'_> {
    /// The total of these seats: in `room`, or where it was posted if it is one rank's operand.
    fn total(&self, seats: Range<usize>, room: &Buffer) -> Buffer {
        let ranks = self.fold.ranks(seats.clone());
        let (left, right) = match ranks.len() {
            1 => return (self.operand)(ranks.start),
            2 => ((self.operand)(ranks.start), (self.operand)(ranks.start + 1)),
            _ => {
                let (middle, level) = (
                    seats.start.midpoint(seats.end),
                    seats.len().ilog2() as usize - 1,
                );
                let left_room = self.spare.slice(level * room.count(), room.count());
                (
                    self.total(seats.start..middle, &left_room),
                    self.total(middle..seats.end, room),
                )
            }
        };
        self.op.combine(&left, &right, room);
        room.clone()
    }
}
