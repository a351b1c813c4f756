//! Groups, communicators and their topologies: who talks to whom, and in which matching context.
//!
//! It knows no transport. Constructors agree on a context through the algorithms of [`crate::coll`].

mod construct;
mod group;
mod inter;
mod recovery;
mod topology;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

pub use group::{Group, Similarity};
pub use recovery::Agreement;
pub use topology::{Cartesian, DistributedGraph, Edge, Graph, Topology, balanced_dimensions};

use crate::coll::Venue;
use crate::{Channel, Context, Error, ErrorClass, Members, Rank, Result, Runtime};

/// The plane of a context on which collectives talk. The program's own messages use plane 0.
pub(crate) const COLLECTIVE_PLANE: u8 = 1;
/// The plane of constructors that only some ranks call, and that the program's tags keep apart.
pub(crate) const CONSTRUCTION_PLANE: u8 = 2;
/// The plane of agreements, which a revocation spares.
const RECOVERY_PLANE: u8 = 3;

/// An intracommunicator or an intercommunicator. Clones are the same communicator.
#[derive(Clone)]
pub struct Comm(Arc<Communicator>);

struct Communicator {
    runtime: &'static Runtime,
    context: Context,
    rank: Rank,
    group: Group,
    remote: Option<Group>,
    channel: Channel,
    topology: Option<Topology>,
    venue: Venue,
    /// How many of the lost members the program has acknowledged.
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
    fn assemble(
        runtime: &'static Runtime,
        context: Context,
        group: Group,
        remote: Option<Group>,
        topology: Option<Topology>,
    ) -> Comm {
        let rank = group.rank_of(runtime.me()).expect("only members assemble");
        let destinations = remote.as_ref().unwrap_or(&group).members().clone();
        Comm(Arc::new(Communicator {
            runtime,
            context,
            rank,
            channel: Channel::new(runtime, context, rank, destinations),
            venue: Venue::new(runtime, context, rank, &group, remote.as_ref()),
            group,
            remote,
            topology,
            acknowledged: AtomicUsize::new(0),
        }))
    }

    #[inline]
    pub fn runtime(&self) -> &'static Runtime {
        self.0.runtime
    }

    /// Where the program's point-to-point messages go.
    #[inline]
    pub fn channel(&self) -> &Channel {
        &self.0.channel
    }

    /// A channel to the same ranks that matches nothing else. Planes 4 to 7 are free.
    pub fn private_channel(&self, plane: u8) -> Channel {
        let destinations = self.peer_group().members().clone();
        let context = self.context().plane(plane);
        Channel::new(self.runtime(), context, self.rank(), destinations)
    }

    #[inline]
    pub fn context(&self) -> Context {
        self.0.context
    }

    #[inline]
    pub fn rank(&self) -> Rank {
        self.0.rank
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

    #[inline]
    pub(crate) fn venue(&self) -> &Venue {
        &self.0.venue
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
fn index_among(size: usize, rank: Rank, role: &str) -> Result<usize> {
    match usize::try_from(rank.0) {
        Ok(index) if index < size => Ok(index),
        _ => Err(Error::new(
            ErrorClass::Rank,
            format!(
                "{role} {} does not exist: there are {size} ranks, numbered from 0",
                rank.0
            ),
        )),
    }
}
