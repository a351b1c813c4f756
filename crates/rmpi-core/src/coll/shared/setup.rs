//! When a series of collectives gets a board, and how its ranks agree on one.

use bytemuck::{Pod, Zeroable};
use rmpi_job::machine::Place;
use rmpi_job::settings::Kind;
use rmpi_transport::Peer;
use rmpi_transport::shm::{Segment, Ticket};

use super::{Local, tree};
use crate::Tag;
use crate::board::{Board, Held};
use crate::coll::team::Team;
use crate::coll::words;
use crate::comm::Seat;

/// What the first rank may hold. Half are kept for series that have shown that they last.
const MOST_BOARDS: usize = 64;

/// The first rank's word. With no ticket there is no board.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Offer {
    ticket: Ticket,
    /// The step to go on from, or 0 for a new board.
    step: u64,
}

#[cold]
pub(super) fn block_on(seat: &mut Seat, local: Local<'_>, tag: Tag) {
    (local.host.runtime()).block_on(consider(seat, local, tag));
}

/// Counts a collective that finds no board, and gets one if it is time. All ranks decide alike.
pub(super) async fn consider(seat: &mut Seat, local: Local<'_>, tag: Tag) {
    let Seat::Empty { calls, was_refused } = *seat else {
        return;
    };
    let (runtime, settings) = (local.host.runtime(), local.host.runtime().settings());
    if !settings.coll_shared || !settings.transports.allows(Kind::SharedMemory) {
        return *seat = Seat::Refused;
    }
    // A dead rank never gives its board back, and a guest's number may pass to another process.
    let is_reusable = !settings.keep_going && !members(local.host).any(|it| runtime.is_guest(it));
    let is_due = calls >= settings.coll_shared_after;
    // Agreeing makes all wait for all, which programs do not expect of a short call with a root.
    let is_early = is_reusable && !local.is_rooted && !was_refused;
    let mut board = None;
    if is_due || is_early {
        // A fault of the collective in hand must not spoil this, nor the other way round.
        let call = local.host.call.beside(tag);
        let has_room = runtime.boards.held() < MOST_BOARDS >> u32::from(!is_due);
        board = agree(&local.host.within(&call), has_room, is_reusable).await;
    }
    *seat = match board {
        Some(board) => Seat::Ready(board),
        None if is_due => Seat::Refused,
        None => Seat::Empty {
            calls: calls + 1,
            was_refused: was_refused || is_early,
        },
    };
}

fn members<'a>(host: &'a Team<'_>) -> impl Iterator<Item = Peer> + Clone + 'a {
    let peers = host.call.channel().destinations();
    (0..host.size).map(|index| peers.peer(host.rank(index).index()))
}

/// Either every rank gets the board, or none. One from the pool costs a broadcast.
async fn agree(host: &Team<'_>, has_room: bool, is_reusable: bool) -> Option<Held> {
    let (runtime, bytes) = (host.runtime(), Board::bytes_for(host.size));
    let leads = host.me == 0 && has_room;
    let claimed = (leads && is_reusable).then(|| runtime.boards.claim(members(host)));
    let (claimed, mut created, mut offer) = (claimed.flatten(), None, Offer::zeroed());
    if let Some(board) = &claimed {
        (offer.ticket, offer.step) = (board.ticket(), board.step_past_all());
    } else if leads {
        created = Segment::create(bytes).ok();
        offer.ticket = created.as_ref().map(Segment::ticket).unwrap_or_default();
    }
    let _open_until_attached = created.as_mut().and_then(Segment::take_file);
    let Offer { ticket, step } = words::from_first(host, offer).await.ok()?;
    if step > 0 {
        let mut board = claimed.or_else(|| runtime.boards.find(ticket))?;
        board.resume(step);
        return Some(board);
    }
    (ticket != Ticket::default()).then_some(())?;
    let attach = || Segment::attach(&ticket, runtime.directory(), members(host).next()?).ok();
    let segment = created.or_else(attach).filter(|it| it.len() >= bytes);
    // Each rank counts as a user before it votes, so the board never seems idle too soon.
    let board = segment.map(|segment| Box::new(Board::new(segment, host.size, host.me)));
    let places = Box::pin(vote(host, board.is_some())).await?;
    let mut board = board?;
    board.branch = tree::plan(&places, host.me).map(Into::into);
    board.members.extend(members(host).filter(|_| is_reusable));
    Some(runtime.boards.hold(board))
}

/// Where each rank is bound, if all have mapped the board.
async fn vote(host: &Team<'_>, has_mapped: bool) -> Option<Vec<Place>> {
    let runtime = host.runtime();
    // A simulated rank has no job, and is not where its process is.
    let find = || (runtime.job()).map_or_else(Place::default, |_| Place::of_this_process());
    let place = *runtime.boards.place.get_or_init(find);
    let parts = [place.cache, place.numa, place.package].map(|it| it.map_or(0, |part| part + 1));
    let mine = [parts[0], parts[1], parts[2], u32::from(has_mapped)];
    let read = |vote: [u32; 4]| {
        let [cache, numa, package, has_mapped] = vote.map(|word| word.checked_sub(1));
        has_mapped.map(|_| Place {
            cache,
            numa,
            package,
        })
    };
    (words::pool(host, mine).await.ok()?.into_iter().map(read)).collect()
}
