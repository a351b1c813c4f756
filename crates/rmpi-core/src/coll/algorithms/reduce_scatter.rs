//! Reductions that leave each rank one block of the result, at that block's place in its output.

use super::partial::Partial;
use super::{Fold, Reduction, broadcast, reduce};
use crate::coll::blocks::Cuts;
use crate::coll::scratch;
use crate::coll::team::{Team, doublings};

/// A reduction to the first rank and a scatter from it, which keeps rank order.
pub(in crate::coll) async fn binomial(team: Team<'_>, reduction: Reduction<'_>, cuts: Cuts<'_>) {
    reduce::binomial(team, reduction, 0).await;
    broadcast::down_the_tree(team, |blocks| cuts.span(reduction.output, blocks)).await;
}

/// Partners, the farthest first, swap the halves that they do not need. The operation must commute.
pub(in crate::coll) async fn recursive_halving(
    team: Team<'_>,
    reduction: Reduction<'_>,
    cuts: Cuts<'_>,
) {
    let fold = Fold::new(team.size, 0);
    let mut partial = Partial::new(team, reduction);
    let acts = partial.take_seat(fold).await;
    if acts {
        for distance in doublings(fold.seats).rev() {
            let partner = fold.partner(team.me, distance);
            let [kept, given] = [team.me, partner].map(|rank| {
                let ranks = fold.run_around(rank, distance);
                cuts.start(ranks.start)..cuts.start(ranks.end)
            });
            partial.absorb(partner, kept, Some(given)).await;
        }
        partial.settle();
    }
    match fold.mate(team.me) {
        Some(mate) if acts => team.send(mate, &cuts.block(reduction.output, mate)).await,
        Some(actor) => {
            team.recv(actor, &cuts.block(reduction.output, team.me))
                .await
        }
        None => {}
    }
}

/// Each block goes once round the ring, and ends at its rank. The operation must commute.
pub(in crate::coll) async fn ring(team: Team<'_>, reduction: Reduction<'_>, cuts: Cuts<'_>) {
    let Reduction { input, output, op } = reduction;
    if team.size == 1 {
        return Partial::new(team, reduction).settle();
    }
    let mut outgoing = cuts.block(input, team.before(1));
    for distance in 2..=team.size {
        let [mine, sum] = [input, output].map(|vector| cuts.block(vector, team.before(distance)));
        let theirs = if reduction.is_in_place() {
            scratch::like(&sum)
        } else {
            sum.clone()
        };
        team.exchange(team.after(1), &outgoing, team.before(1), &theirs)
            .await;
        team.combine(op, &theirs, &mine, &sum);
        outgoing = sum;
    }
}
