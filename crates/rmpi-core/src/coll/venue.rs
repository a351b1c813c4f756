//! What a communicator keeps for its collectives: a channel, and their order.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::hierarchy::Hosts;
use super::shared::SharedArea;
use super::team::{CollectiveCall, Team};
use crate::comm::COLLECTIVE_PLANE;
use crate::{Channel, Context, Group, Members, Rank, Result, Runtime, Tag};

/// Blocking collectives, persistent ones, `--check` and non-blocking ones each cycle through this
/// many tags.
const TAG_CYCLE: u32 = (Tag::MAX.0 as u32 / 4 + 1).next_power_of_two();

/// The channel reaches both groups of an intercommunicator, the one with the lower first process
/// first. A rank's number on it is its *place*.
pub(crate) struct Venue {
    runtime: &'static Runtime,
    channel: Channel,
    members: Members,
    place: usize,
    local: Range<usize>,
    remote: Range<usize>,
    called: AtomicU32,
    started: AtomicU32,
    prepared: AtomicU32,
    agreed: AtomicU32,
    hosts: OnceLock<Hosts>,
    pub(super) area: SharedArea,
}

impl Venue {
    pub fn new(
        runtime: &'static Runtime,
        context: Context,
        rank: Rank,
        group: &Group,
        remote: Option<&Group>,
    ) -> Venue {
        let (ours, theirs) = (group.size(), remote.map_or(0, Group::size));
        let (everyone, local, remote) = match remote {
            None => (group.clone(), 0..ours, 0..0),
            Some(remote) if group.members().peer(0) < remote.members().peer(0) => {
                (group.union(remote), 0..ours, ours..ours + theirs)
            }
            Some(remote) => (remote.union(group), theirs..theirs + ours, 0..theirs),
        };
        let (members, place) = (everyone.members().clone(), local.start + rank.index());
        let context = context.plane(COLLECTIVE_PLANE);
        if runtime.settings().keep_going {
            // A survivor may wait for another that has met the loss first and will never call.
            runtime
                .engine()
                .protocol
                .make_fragile(context, members.clone());
        }
        Venue {
            runtime,
            channel: Channel::new(runtime, context, Rank::at(place), members.clone()),
            members,
            place,
            local,
            remote,
            called: AtomicU32::new(0),
            started: AtomicU32::new(0),
            prepared: AtomicU32::new(0),
            agreed: AtomicU32::new(0),
            hosts: OnceLock::new(),
            area: SharedArea::default(),
        }
    }

    /// Takes the next place in the order of collectives, which is the same on every rank.
    #[inline(always)]
    pub fn next_tag(&self) -> Tag {
        // A rank's threads must order their collectives on one communicator themselves.
        let called = self.called.load(Relaxed);
        self.called.store(called.wrapping_add(1), Relaxed);
        Tag((called % TAG_CYCLE) as i32)
    }

    /// MPI wants one order for blocking and non-blocking collectives, but MPICH keeps two, and
    /// mpi4py relies on that. Only `--check` insists on one.
    pub fn next_nonblocking_tag(&self) -> Tag {
        if self.runtime.settings().check {
            return self.next_tag();
        }
        Tag((3 * TAG_CYCLE + self.started.fetch_add(1, Relaxed) % TAG_CYCLE) as i32)
    }

    /// A persistent collective keeps one tag for all its starts, so their order is free.
    pub fn next_persistent_tag(&self) -> Tag {
        Tag((TAG_CYCLE + self.prepared.fetch_add(1, Relaxed) % TAG_CYCLE) as i32)
    }

    /// After a failure, ranks no longer agree on how many collectives they have called.
    pub fn next_recovery_tag(&self) -> Tag {
        Tag((self.agreed.fetch_add(1, Relaxed) % TAG_CYCLE) as i32)
    }

    /// A channel between the same places on another plane.
    pub fn channel_on(&self, plane: u8) -> Channel {
        let context = self.channel.context().plane(plane);
        Channel::new(
            self.runtime,
            context,
            self.channel.me(),
            self.members.clone(),
        )
    }

    /// Fails once the communicator has been revoked, or with `keep_going` has lost a member.
    #[inline(always)]
    pub fn check_usable(&self) -> Result<()> {
        self.runtime.check_context(self.channel.context())
    }

    #[inline(always)]
    pub fn call(&self, tag: Tag) -> CollectiveCall<'_> {
        CollectiveCall::new(&self.channel, tag)
    }

    /// Where to talk about the ordinary collective with this tag, unheard by it.
    pub fn beside(&self, tag: Tag) -> (&Channel, Tag) {
        (&self.channel, Tag(tag.0 + 2 * TAG_CYCLE as i32))
    }

    /// The processes, by place.
    pub fn members(&self) -> &Members {
        &self.members
    }

    pub fn local_places(&self) -> Range<usize> {
        self.local.clone()
    }

    pub fn remote_places(&self) -> Range<usize> {
        self.remote.clone()
    }

    #[inline(always)]
    pub fn everyone<'a>(&self, call: &'a CollectiveCall<'_>) -> Team<'a> {
        call.span(0..self.members.len(), self.place)
    }

    pub fn local<'a>(&self, call: &'a CollectiveCall<'_>) -> Team<'a> {
        call.span(self.local_places(), self.place - self.local.start)
    }

    pub fn remote<'a>(&self, call: &'a CollectiveCall<'_>) -> Team<'a> {
        call.span(self.remote_places(), 0)
    }

    #[inline(always)]
    pub(super) fn hosts(&self) -> &Hosts {
        self.hosts
            .get_or_init(|| Hosts::new(self.runtime, &self.members, self.place))
    }
}

impl Drop for Venue {
    fn drop(&mut self) {
        if self.runtime.settings().keep_going {
            self.runtime
                .engine()
                .protocol
                .forget_fragile(self.channel.context());
        }
    }
}
