//! All-to-all exchanges.

use std::ops::Range;

use rmpi_datatype::Buffer;

use crate::coll::blocks::Blocks;
use crate::coll::scratch;
use crate::coll::team::{Batch, Team};

/// How many peers the linear exchange has in flight at once.
pub(in crate::coll) const WINDOW: usize = 64;

/// Posts the sends to the ranks that are `distances` after this one, and the receives from those
/// as far before it, so that no rank is everybody's first. `meanwhile` runs while they travel.
pub(in crate::coll) fn post(
    team: &Team<'_>,
    distances: Range<usize>,
    send: Option<Blocks<'_>>,
    recv: Option<Blocks<'_>>,
    meanwhile: impl FnOnce(),
) -> impl Future<Output = ()> {
    let mut batch = Batch::new();
    if let Some(send) = send {
        let destinations = distances.clone().map(|distance| team.after(distance));
        batch.extend(destinations.map(|to| team.post_send(to, &send.get(to))));
    }
    if let Some(recv) = recv {
        let sources = distances.map(|distance| team.before(distance));
        batch.extend(sources.map(|from| team.post_recv(from, &recv.get(from))));
    }
    meanwhile();
    team.finish(batch)
}

/// Every block goes straight to its rank, with `window` partners each way at a time.
pub(in crate::coll) async fn linear(
    team: &Team<'_>,
    send: Blocks<'_>,
    recv: Blocks<'_>,
    window: usize,
) {
    for first in (1..team.size.max(2)).step_by(window) {
        let distances = first..team.size.min(first + window);
        let copy_own = || {
            if first == 1 {
                team.copy(&send.get(team.me), &recv.get(team.me))
            }
        };
        post(team, distances, Some(send), Some(recv), copy_own).await;
    }
}

/// Pairs swap those of their blocks that are `chosen`, which needs room for only one more.
pub(in crate::coll) async fn in_place(
    team: &Team<'_>,
    blocks: Blocks<'_>,
    chosen: impl Fn(&Buffer) -> bool,
) {
    for round in 0..team.size {
        let partner = (round + team.size - team.me) % team.size;
        let block = blocks.get(partner);
        if partner != team.me && chosen(&block) {
            let outgoing = scratch::bytes(block.bytes());
            outgoing.copy_from(&block);
            team.exchange(partner, &outgoing, partner, &block).await;
        }
    }
}

/// ⌈log₂ n⌉ rounds for equal blocks: a block travels one hop for each bit of its distance.
pub(in crate::coll) async fn bruck(team: &Team<'_>, send: Blocks<'_>, recv: Blocks<'_>) {
    let (size, block) = (team.size, recv.bytes(0..1));
    let packed = scratch::bytes(size * block);
    let by_distance = Blocks::even(&packed, size);
    for distance in 0..size {
        team.copy(&send.get(team.after(distance)), &by_distance.get(distance));
    }
    let outbox = scratch::bytes(size / 2 * block);
    let inbox = scratch::bytes(size / 2 * block);
    for hop in team.doublings() {
        let travelling = (hop..size).filter(move |distance| distance & hop != 0);
        let bytes = travelling.clone().count() * block;
        by_distance.pack(&outbox, travelling.clone());
        let (to, from) = (team.after(hop), team.before(hop));
        (team.exchange(to, &outbox.slice(0, bytes), from, &inbox.slice(0, bytes))).await;
        by_distance.unpack(&inbox, travelling);
    }
    recv.unpack(&packed, (0..size).map(|distance| team.before(distance)));
}
