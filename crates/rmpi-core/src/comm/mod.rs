//! Groups, communicators and their topologies: who talks to whom, and in which matching context.
//!
//! Nothing here communicates. The constructors, which agree on a context, are among the collectives.

mod admission;
mod group;
mod hosts;
mod lane;
mod places;
pub(crate) mod topology;

use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use admission::Admission;
pub use group::{Group, Similarity};
pub(crate) use hosts::{HostOrder, Hosts};
pub(crate) use lane::{Lane, Seat, Turn};
pub(crate) use places::{Places, Series, Tags};
pub use topology::{Cartesian, DistributedGraph, Edge, Graph, Topology, balanced_dimensions};

use crate::runtime::Guarded;
use crate::{Channel, Context, Error, ErrorClass, Members, Peer, Rank, Result, Runtime, Tag};

/// An intracommunicator or an intercommunicator. Clones are the same communicator.
#[derive(Clone)]
pub struct Comm(Arc<Communicator>);

struct Communicator {
    channel: Channel,
    group: Group,
    remote: Option<Group>,
    topology: Option<Topology>,
    places: Places,
    tags: Tags,
    admission: Admission,
    hosts: OnceLock<Hosts>,
    /// Of the blocking collectives, and of the non-blocking ones, which have an order of their own.
    board: Guarded<Option<Seat>>,
    lane: Lane,
    acknowledged: AtomicUsize,
}

impl Comm {
    /// All ranks of the job. Make it once and clone it: it counts the collectives called on it.
    pub fn world(runtime: &'static Runtime) -> Comm {
        let group = Group::new(Members::all(runtime.size()));
        Comm::assemble(runtime, Context::WORLD, group, None, None)
    }

    /// This rank alone. Make it once and clone it.
    pub fn alone(runtime: &'static Runtime) -> Comm {
        let group = Group::from_iter([runtime.me()]);
        Comm::assemble(runtime, Context::SELF, group, None, None)
    }

    /// Builds this rank's side of a communicator on which its members have agreed.
    pub(crate) fn assemble(
        runtime: &'static Runtime,
        context: Context,
        group: Group,
        remote: Option<Group>,
        topology: Option<Topology>,
    ) -> Comm {
        let rank = group.rank_of(runtime.me()).expect("only members assemble");
        let destinations = remote.as_ref().unwrap_or(&group).members().clone();
        Comm(Arc::new(Communicator {
            channel: Channel::new(runtime, context, rank, destinations),
            places: Places::new(runtime, context, rank, &group, remote.as_ref()),
            group,
            remote,
            topology,
            tags: Tags::default(),
            admission: Admission::new(runtime),
            hosts: OnceLock::new(),
            board: Guarded::new(runtime, Some(Seat::default())),
            lane: Lane::new(runtime),
            acknowledged: AtomicUsize::new(0),
        }))
    }

    pub(crate) fn admission(&self) -> &Admission {
        &self.0.admission
    }

    /// [`Comm::assemble`] for a communicator that is made from this one.
    pub(crate) fn derive(
        &self,
        context: Context,
        group: Group,
        remote: Option<Group>,
        topology: Option<Topology>,
    ) -> Comm {
        Comm::assemble(self.runtime(), context, group, remote, topology)
    }

    #[inline]
    pub fn runtime(&self) -> &'static Runtime {
        self.0.channel.runtime()
    }

    /// Where the program's point-to-point messages go.
    #[inline]
    pub fn channel(&self) -> &Channel {
        &self.0.channel
    }

    #[inline]
    pub fn context(&self) -> Context {
        self.0.channel.context()
    }

    #[inline]
    pub fn rank(&self) -> Rank {
        self.0.channel.me()
    }

    /// The size of the local group.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.group.size()
    }

    #[inline]
    pub fn group(&self) -> &Group {
        &self.0.group
    }

    #[inline]
    pub fn is_inter(&self) -> bool {
        self.0.remote.is_some()
    }

    pub fn remote_group(&self) -> Option<&Group> {
        self.0.remote.as_ref()
    }

    /// The group that sources, destinations and roots refer to: the remote one, if there is one.
    #[inline]
    pub fn peer_group(&self) -> &Group {
        self.0.remote.as_ref().unwrap_or(&self.0.group)
    }

    pub fn compare(&self, other: &Comm) -> Similarity {
        if Arc::ptr_eq(&self.0, &other.0) {
            return Similarity::Identical;
        }
        if self.is_inter() != other.is_inter() {
            return Similarity::Unequal;
        }
        let local = self.group().compare(other.group());
        let remote = self.peer_group().compare(other.peer_group());
        local.max(remote).max(Similarity::Congruent)
    }

    /// A color for a split, equal in the processes that `is_alike` puts with this one.
    pub fn color_of(&self, is_alike: impl Fn(Peer) -> bool) -> i32 {
        let first = self.places().members().iter().position(is_alike);
        first.expect("a process is like itself") as i32
    }

    /// Hosts have other numbers in other jobs.
    pub fn host_color(&self) -> i32 {
        let host_of = |peer| self.runtime().host_of(peer);
        let host = host_of(self.runtime().me());
        self.color_of(|peer| host_of(peer) == host)
    }

    #[inline]
    pub(crate) fn places(&self) -> &Places {
        &self.0.places
    }

    /// Takes the next turn in a series, which is the same on every rank.
    #[inline(always)]
    pub(crate) fn next_tag(&self, series: Series) -> Tag {
        self.0.tags.next(series)
    }

    #[inline(always)]
    pub(crate) fn hosts(&self) -> &Hosts {
        let find = || Hosts::new(&self.places().collectives);
        self.0.hosts.get_or_init(find)
    }

    #[inline(always)]
    pub(crate) fn board(&self) -> &Guarded<Option<Seat>> {
        &self.0.board
    }

    #[inline]
    pub(crate) fn lane(&self) -> &Lane {
        &self.0.lane
    }

    /// How many of the lost members the program has acknowledged.
    pub(crate) fn acknowledged(&self) -> &AtomicUsize {
        &self.0.acknowledged
    }

    /// The ranks here of the members of `group`.
    pub(crate) fn ranks_of(&self, group: &Group) -> Result<Vec<Rank>> {
        let rank_of = |peer| {
            self.group().rank_of(peer).ok_or_else(|| {
                let message =
                    format!("the group holds {peer} of the job, which the communicator lacks");
                Error::new(ErrorClass::Group, message)
            })
        };
        group.members().iter().map(rank_of).collect()
    }

    pub(crate) fn require_intra(&self, operation: &str) -> Result<()> {
        if self.is_inter() {
            let message =
                format!("{operation} is not defined on an intercommunicator: merge it first");
            return Err(Error::new(ErrorClass::Comm, message));
        }
        Ok(())
    }
}

impl fmt::Debug for Comm {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Comm")
            .field("rank", &self.rank().0)
            .field("size", &self.size())
            .field("remote_size", &self.remote_group().map(Group::size))
            .finish()
    }
}

/// The index of `rank` among `size` ranks. `role` says what the caller meant it as.
pub(crate) fn index_among(size: usize, Rank(rank): Rank, role: &str) -> Result<usize> {
    let index = usize::try_from(rank).ok().filter(|&index| index < size);
    index.ok_or_else(|| {
        let message =
            format!("{role} {rank} does not exist: there are {size} ranks, numbered from 0");
        Error::new(ErrorClass::Rank, message)
    })
}
