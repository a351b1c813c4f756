//! Reductions that read their operands straight from the board, in the order that [`Fold`] lays down.

use rmpi_datatype::{Buffer, Op};
use rmpi_job::settings::Family;

use super::movement::{chunks, clip, pipeline_chunk};
use super::steps::{Outcome, Steps, Stop, digest};
use super::tree;
use crate::board::{Area, Run};
use crate::coll::algorithms::{Fold, Reduction};
use crate::coll::blocks::Cuts;
use crate::coll::scratch;
use crate::coll::team::Team;

/// From this size on, more than two ranks share the arithmetic out, at the price of a second step.
const SMALLEST_SHARED_OUT: usize = 4 << 10;

/// A vector is cut only between items of at most this size.
const LARGEST_ITEM: usize = 4 << 10;

/// With no root, every rank gets the result.
#[inline(always)]
pub(super) fn reduce(
    steps: &mut Steps<'_>,
    reduction: Reduction<'_>,
    root: Option<usize>,
) -> impl Future<Output = Outcome> {
    inlined!({
        let (bytes, size) = (reduction.input.bytes(), steps.team.size);
        let family = root.map_or(Family::Allreduce, |_| Family::Reduce);
        steps.open(family, root.unwrap_or(0), bytes)?;
        let wants_result = root.is_none_or(|root| root == steps.team.me);
        let carries = (steps.board.branch.as_ref()).map(|it| tree::carries(it, size, bytes));
        match (size, root, carries) {
            (.., Some(true)) => Box::pin(tree::meet(steps, Some((reduction, wants_result)))).await,
            _ if bytes == 0 => steps.pass().await,
            (2, None, _) if bytes <= steps.board.pair_bytes => swap(steps, reduction).await,
            (2, None, _) => Box::pin(swap_in_chunks(steps, reduction)).await,
            (2, ..) => stream(steps, reduction, wants_result).await,
            (.., None) if bytes < SMALLEST_SHARED_OUT => {
                all_at_once(steps, reduction, wants_result).await
            }
            _ => Box::pin(share_out(steps, reduction, wants_result)).await,
        }
    })
}

/// Ranks agree on the bytes of a vector, but may lay them out differently. So before any cuts its
/// vector, all learn in their first step whether they can do it alike.
async fn propose_cuts(steps: &mut Steps<'_>, vector: &Buffer, by_tree: bool) -> Outcome {
    let datatype = vector.datatype();
    let is_dense = datatype.true_lower_bound() == 0 && datatype.is_contiguous(2);
    let can_cut = is_dense && (1..=LARGEST_ITEM).contains(&datatype.size());
    if can_cut {
        steps.propose_unit(datatype.size() as u16);
    }
    if by_tree {
        steps.meet().await?;
    } else if !can_cut {
        steps.synchronize().await?;
    }
    can_cut.then_some(()).ok_or(Stop::UseMessages)
}

/// The items in `area`, laid out as those of `model`: where they lie, unless that has gaps.
#[inline(always)]
pub(super) fn operand_in(area: Area<'_>, model: &Buffer) -> Buffer {
    (area.items(model.count(), model.datatype())).unwrap_or_else(|| {
        let unpacked = scratch::like(model);
        area.copy_to(&unpacked, 0);
        unpacked
    })
}

/// The input and the output in chunks of at most `longest` bytes.
fn in_chunks(reduction: Reduction<'_>, longest: usize) -> impl Iterator<Item = [Buffer; 2]> {
    let Reduction { input, output, .. } = reduction;
    let items = match input.bytes() <= longest {
        true => input.count(),
        false => longest / input.datatype().size(),
    };
    chunks(input.count(), items)
        .map(move |chunk| [input, output].map(|it| it.slice(chunk.start, chunk.len())))
}

/// Two ranks swap their vectors, and each does all the arithmetic.
#[inline(always)]
fn swap(steps: &mut Steps<'_>, reduction: Reduction<'_>) -> impl Future<Output = Outcome> {
    inlined!({
        let (other, len) = (1 - steps.team.me, reduction.input.bytes());
        steps.advance().await?;
        steps.outgoing(other, len, len).fill(reduction.input, 0);
        steps.post();
        steps.trade(len).await?;
        combine_pair(reduction, steps.incoming(other, len, len), other);
        Ok(())
    })
}

async fn swap_in_chunks(steps: &mut Steps<'_>, reduction: Reduction<'_>) -> Outcome {
    propose_cuts(steps, reduction.input, false).await?;
    for [input, output] in in_chunks(reduction, steps.board.pair_bytes) {
        let (input, output, op) = (&input, &output, reduction.op);
        swap(steps, Reduction { input, output, op }).await?;
    }
    Ok(())
}

/// One of two ranks writes a chunk while the root reduces the one before.
async fn stream(steps: &mut Steps<'_>, reduction: Reduction<'_>, is_root: bool) -> Outcome {
    let (other, bytes) = (1 - steps.team.me, reduction.input.bytes());
    let longest = pipeline_chunk(bytes);
    let mut must_compare = bytes > longest;
    if must_compare {
        propose_cuts(steps, reduction.input, false).await?;
    }
    for [input, output] in in_chunks(reduction.for_result(is_root), longest) {
        let (input, output, op, len) = (&input, &output, reduction.op, input.bytes());
        steps.advance().await?;
        if !is_root {
            steps.board.fill_payload(input, 0, len);
        }
        steps.post();
        if std::mem::take(&mut must_compare) || is_root {
            steps.wait_for_all().await?;
        }
        if is_root {
            let theirs = steps.board.payload(other, len);
            combine_pair(Reduction { input, output, op }, theirs, other);
        }
    }
    Ok(())
}

#[inline(always)]
fn combine_pair(reduction: Reduction<'_>, theirs: Area<'_>, other: usize) {
    let Reduction { input, output, op } = reduction;
    let theirs = &operand_in(theirs, input);
    match other {
        0 => op.combine(theirs, input, output),
        _ => op.combine(input, theirs, output),
    }
}

/// Every rank posts its short vector, and those that want the result each reduce them all.
async fn all_at_once(steps: &mut Steps<'_>, reduction: Reduction<'_>, is_wanted: bool) -> Outcome {
    let Reduction { input, output, op } = reduction;
    steps.advance().await?;
    steps.board.fill_payload(input, 0, input.bytes());
    steps.post();
    if is_wanted {
        steps.wait_for_all().await?;
        let operand = |rank| operand_in(steps.board.payload(rank, input.bytes()), input);
        total(steps.team.size, op, operand, output);
    }
    Ok(())
}

/// The step that hands each rank its share, which `share_of` gives in items, of every input. No share
/// has more than `most` bytes.
async fn deal(
    steps: &mut Steps<'_>,
    input: &Buffer,
    share_of: impl Fn(usize) -> Run,
    most: usize,
) -> Outcome {
    let item = input.datatype().size();
    steps.advance().await?;
    for rank in steps.others() {
        let share = share_of(rank);
        (steps.outgoing(rank, share.len() * item, most)).fill(input, share.start * item);
    }
    steps.post();
    steps.trade(most).await
}

/// Combines what [`deal`] has brought with this rank's own share.
fn total_dealt(steps: &Steps<'_>, op: &Op, mine: &Buffer, out: &Buffer, most: usize) {
    let operand = |rank| match rank == steps.team.me {
        true => mine.clone(),
        false => operand_in(steps.incoming(rank, mine.bytes(), most), mine),
    };
    total(steps.team.size, op, operand, out);
}

/// Each rank is handed one share of every vector, reduces it, and posts that share of the result.
async fn share_out(steps: &mut Steps<'_>, reduction: Reduction<'_>, is_wanted: bool) -> Outcome {
    let Team { me, size, .. } = *steps.team;
    propose_cuts(steps, reduction.input, steps.board.branch.is_some()).await?;
    let item = reduction.input.datatype().size();
    // The shares are read a step later, so they must lie in pair buffers and not in slots.
    let most = steps.board.pair_bytes;
    let longest = most / item * item * size;
    for [input, output] in in_chunks(reduction.for_result(is_wanted), longest) {
        let cuts = Cuts::balanced(input.count(), size);
        let share_of = |rank: usize| cuts.start(rank)..cuts.start(rank + 1);
        deal(steps, &input, share_of, most).await?;
        steps.advance().await?;
        let mine = cuts.block(&input, me);
        // These items have no gaps, so the total is written on the board.
        let result = operand_in(steps.board.payload(me, mine.bytes()), &mine);
        total_dealt(steps, reduction.op, &mine, &result, most);
        steps.post();
        if is_wanted {
            steps.wait_for_all().await?;
            for rank in 0..size {
                let share = steps.board.payload(rank, share_of(rank).len() * item);
                share.copy_to(&output, cuts.start(rank) * item);
            }
        }
    }
    Ok(())
}

/// This rank's share lands at the start of the output.
pub(super) async fn reduce_scatter(
    steps: &mut Steps<'_>,
    reduction: Reduction<'_>,
    cuts: Cuts<'_>,
) -> Outcome {
    let (Reduction { input, output, op }, Team { me, size, .. }) = (reduction, *steps.team);
    let (block, item) = (
        |it| cuts.start(it)..cuts.start(it + 1),
        input.datatype().size(),
    );
    let counts = (0..size).map(|rank| block(rank).len());
    let detail = digest(counts.clone().map(|count| count * item));
    steps.open(Family::ReduceScatter, detail, input.bytes())?;
    if input.bytes() == 0 {
        return steps.pass().await;
    }
    propose_cuts(steps, input, false).await?;
    // In place, the result would overwrite shares that are still to be dealt.
    let room = (reduction.is_in_place()).then(|| scratch::like(&cuts.block(input, me)));
    let result = room.as_ref().unwrap_or(output);
    for chunk in chunks(counts.fold(0, usize::max), steps.board.pair_bytes / item) {
        let most = chunk.len() * item;
        deal(steps, input, |rank| clip(block(rank), &chunk), most).await?;
        let own = clip(block(me), &chunk);
        if !own.is_empty() {
            let out = result.slice(chunk.start, own.len());
            total_dealt(steps, op, &input.slice(own.start, own.len()), &out, most);
        }
    }
    room.inspect(|room| output.copy_from(room));
    Ok(())
}

/// Combines each rank's operand into `out`, which overlaps none of them.
fn total(ranks: usize, op: &Op, operand: impl Fn(usize) -> Buffer, out: &Buffer) {
    let posted = |run: &Run| (run.len() == 1).then(|| operand(run.start));
    Operands::new(ranks, op, &posted, out).total_into(0..ranks, out);
}

/// The totals of runs of ranks, from those of shorter runs that have been posted.
pub(super) struct Operands<'a, F> {
    fold: Fold,
    op: &'a Op,
    posted: &'a F,
    /// Room for the total of one left branch on each level.
    spare: Buffer,
}

impl<'a, F: Fn(&Run) -> Option<Buffer>> Operands<'a, F> {
    pub fn new(ranks: usize, op: &'a Op, posted: &'a F, model: &Buffer) -> Self {
        let spare = match (ranks - 1).ilog2() as usize {
            0 => Buffer::empty(),
            levels => scratch::items(model.count() * levels, model.datatype()),
        };
        let fold = Fold::new(ranks, 0);
        Operands {
            fold,
            op,
            posted,
            spare,
        }
    }

    pub fn total_into(&self, run: Run, out: &Buffer) {
        match (self.posted)(&run) {
            Some(total) => out.copy_from(&total),
            None => self.combine(run, out, 0),
        }
    }

    fn combine(&self, run: Run, out: &Buffer, depth: usize) {
        let total = |run: Run, room: &dyn Fn() -> Buffer| {
            (self.posted)(&run).unwrap_or_else(|| {
                let room = room();
                self.combine(run, &room, depth + 1);
                room
            })
        };
        let middle = self.fold.middle(&run);
        let spare = || self.spare.slice(depth * out.count(), out.count());
        let left = total(run.start..middle, &spare);
        (self.op).combine(&left, &total(middle..run.end, &|| out.clone()), out);
    }
}
