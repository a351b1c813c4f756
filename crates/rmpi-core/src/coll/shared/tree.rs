//! A barrier or a short reduction that climbs a board's tree in one step, and descends in the next.
//!
//! A rank combines the operands below it as far as [`Fold`]'s order allows, and passes the totals up.
//! So the result has the same bits wherever the ranks lie.

use rmpi_datatype::Buffer;
use rmpi_job::machine::Place;

use super::reduction::{Operands, operand_in};
use super::steps::{Outcome, Steps, Stop};
use crate::board::{Board, Branch, Run, SLOT_BYTES, Tree};
use crate::coll::algorithms::{Fold, Reduction};
use crate::coll::scratch;

/// `None` if these ranks need no tree.
pub(super) fn plan(places: &[Place], me: usize) -> Option<Branch> {
    let (tree, fold) = (Tree::of(places)?, Fold::new(places.len(), 0));
    let mut runs: Vec<Vec<Run>> = vec![Vec::new(); places.len()];
    for rank in (0..places.len()).rev() {
        let below = tree.children[rank].iter().flat_map(|&it| runs[it].clone());
        let mut parts: Vec<Run> = below.chain(std::iter::once(rank..rank + 1)).collect();
        parts.sort_by_key(|run| run.start);
        for mut run in parts {
            let joins = |left: &Run, run: &Run| left.end == run.start && fold.joins(left, run);
            while let Some(left) = runs[rank].pop_if(|left| joins(left, &run)) {
                run.start = left.start;
            }
            runs[rank].push(run);
        }
    }
    let with_runs = |&child: &usize| (child, runs[child].clone());
    Some(Branch {
        parent: tree.parent(me),
        children: tree.children[me].iter().map(with_runs).collect(),
        most_runs: runs.iter().map(Vec::len).fold(1, usize::max),
        runs: runs.swap_remove(me),
    })
}

/// Whether a vector is too short to be worth sharing out, and every rank's totals fit its slot.
pub(super) fn carries(branch: &Branch, ranks: usize, bytes: usize) -> bool {
    bytes <= 256 * ranks && bytes * branch.most_runs <= SLOT_BYTES
}

/// Every rank takes both steps and learns of any disagreement. With a reduction comes whether this
/// rank wants the result.
pub(super) async fn meet(steps: &mut Steps<'_>, work: Option<(Reduction<'_>, bool)>) -> Outcome {
    let branch = steps.board.branch.clone().expect("the board has a tree");
    let (me, mut outcome) = (steps.team.me, Ok(()));
    steps.advance().await?;
    for &(child, _) in &branch.children {
        outcome = outcome.and(steps.relay(child).await?);
    }
    let work = work.filter(|_| !steps.team.call.has_failed());
    // The children's slots may be written again once this rank has posted a later step.
    let totals = work.map(|(reduction, _)| totals(steps.board, &branch, me, reduction));
    if let Some(totals) = totals.as_ref().filter(|_| branch.parent.is_some()) {
        steps.board.payload(me, totals.bytes()).fill(totals, 0);
    }
    steps.post();

    steps.advance().await?;
    if let Some(parent) = branch.parent {
        outcome = outcome.and(steps.relay(parent).await?);
    }
    if let Some(((Reduction { output, .. }, is_wanted), totals)) = work.zip(totals)
        && outcome.is_ok()
    {
        let result = totals.slice(0, totals.count() / branch.runs.len());
        if let Some(parent) = branch.parent {
            (steps.board.payload(parent, result.bytes())).copy_to(&result, 0);
        }
        if !branch.children.is_empty() {
            steps.board.payload(me, result.bytes()).fill(&result, 0);
        }
        if is_wanted {
            output.copy_from(&result);
        }
    }
    steps.post();
    steps.board.horizon = steps.board.step - 1;
    match steps.team.call.has_failed() {
        true => Err(Stop::Failed),
        false => outcome,
    }
}

/// The total of each of this rank's runs, back to back.
fn totals(board: &Board, branch: &Branch, me: usize, reduction: Reduction<'_>) -> Buffer {
    let Reduction { input, op, .. } = reduction;
    let (count, bytes) = (input.count(), input.bytes());
    let posted = |run: &Run| {
        let found = branch.children.iter().find_map(|(child, runs)| {
            let at = runs.binary_search_by_key(&run.start, |it| it.start).ok()?;
            (runs[at] == *run).then(|| {
                board
                    .payload(*child, runs.len() * bytes)
                    .part(at * bytes, bytes)
            })
        });
        let own = || (*run == (me..me + 1)).then(|| input.clone());
        found.map(|area| operand_in(area, input)).or_else(own)
    };
    let totals = scratch::items(branch.runs.len() * count, input.datatype());
    let operands = Operands::new(board.ranks, op, &posted, input);
    for (at, run) in branch.runs.iter().enumerate() {
        operands.total_into(run.clone(), &totals.slice(at * count, count));
    }
    totals
}
