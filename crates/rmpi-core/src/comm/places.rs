//! The ranks of a communicator as its collectives see them, and the order of those.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::Group;
use crate::runtime::Lease;
use crate::{Channel, Context, Members, Plane, Rank, Runtime, Tag};

/// Blocking collectives, persistent ones, `--check` and non-blocking ones each cycle through this
/// many tags. As many again are for their boards.
const TAG_CYCLE: u32 = (Tag::MAX.0 as u32 / 8 + 1).next_power_of_two();

/// The planes on which a survivor may wait for another that has met a loss first and will never call.
const NEED_EVERYONE: [Plane; 2] = [Plane::Collective, Plane::Constructor];

/// Both groups of an intercommunicator in one row, the one with the lower first process first. A
/// rank's number in that row is its *place*.
pub(crate) struct Places {
    pub collectives: Channel,
    pub constructors: Channel,
    pub local: Range<usize>,
    pub remote: Range<usize>,
    pub lease: Lease,
}

impl Places {
    pub fn new(
        runtime: &'static Runtime,
        context: Context,
        rank: Rank,
        group: &Group,
        remote: Option<&Group>,
    ) -> Places {
        let (ours, theirs) = (group.size(), remote.map_or(0, Group::size));
        let first = |group: &Group| runtime.name(group.members().peer(0));
        let (everyone, local, remote) = match remote {
            None => (group.clone(), 0..ours, 0..0),
            Some(remote) if first(group) < first(remote) => {
                (group.union(remote), 0..ours, ours..ours + theirs)
            }
            Some(remote) => (remote.union(group), theirs..theirs + ours, 0..theirs),
        };
        let (members, me) = (everyone.members(), Rank::at(local.start + rank.index()));
        if runtime.settings().keep_going {
            for context in NEED_EVERYONE.map(|plane| context.on(plane)) {
                let members = members.clone();
                runtime.engine().protocol.make_fragile(context, members);
            }
        }
        let channel = |plane| Channel::new(runtime, context.on(plane), me, members.clone());
        Places {
            collectives: channel(Plane::Collective),
            constructors: channel(Plane::Constructor),
            local,
            remote,
            lease: Lease::new(runtime, members),
        }
    }

    /// The processes, by place.
    #[inline]
    pub fn members(&self) -> &Members {
        self.collectives.destinations()
    }
}

impl Drop for Places {
    fn drop(&mut self) {
        let runtime = self.collectives.runtime();
        if runtime.settings().keep_going {
            for context in NEED_EVERYONE.map(|plane| self.collectives.context().on(plane)) {
                runtime.engine().protocol.forget_fragile(context);
            }
        }
    }
}

/// The calls that every rank makes in the same order, and that take their tags from that order.
#[derive(Clone, Copy)]
pub(crate) enum Series {
    Blocking,
    /// Each keeps one tag for all its starts, so the order of those is free.
    Persistent,
    /// MPI wants one order for blocking and non-blocking collectives, but MPICH keeps two, and
    /// mpi4py relies on that.
    Nonblocking,
    Constructor,
    /// After a loss, ranks no longer agree on how far the other series have come.
    Recovery,
}

#[derive(Default)]
pub(crate) struct Tags([AtomicU32; 5]);

impl Tags {
    #[inline(always)]
    pub fn next(&self, series: Series) -> Tag {
        // A rank's threads must order their collectives on one communicator themselves.
        let counter = &self.0[series as usize];
        let count = counter.load(Relaxed);
        counter.store(count.wrapping_add(1), Relaxed);
        let part = match series {
            Series::Persistent => 1,
            Series::Nonblocking => 3,
            Series::Blocking | Series::Constructor | Series::Recovery => 0,
        };
        Tag((part * TAG_CYCLE + count % TAG_CYCLE) as i32)
    }

    pub const FIRST_NONBLOCKING: Tag = Tag(3 * TAG_CYCLE as i32);

    /// The tag on which ranks set up the board of the series that begins with this one, and wake
    /// each other.
    #[inline(always)]
    pub fn for_board(tag: Tag) -> Tag {
        Tag(tag.0 + 4 * TAG_CYCLE as i32)
    }

    /// The tag on which `--check` compares the calls of the blocking collective with this one.
    pub fn for_comparison(tag: Tag) -> Tag {
        Tag(tag.0 + 2 * TAG_CYCLE as i32)
    }
}
