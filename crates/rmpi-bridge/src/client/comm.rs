//! Communicators, their collectives, and their handles in C.

use std::fmt;
use std::sync::Arc;

use rmpi_core::{
    Agreement, Cartesian, Collective, DistributedGraph, Edge, Group, Rank, Result, Similarity, Tag,
};

use super::request::Started;
use super::{Channel, Runtime};
use crate::library;
use crate::objects::{Given, Proxy, give};
use crate::table::{host, rows};
use crate::values::cross;

#[derive(Clone)]
pub struct Comm(Arc<Facts>);

/// The host's communicator, with copies of what never changes in it.
struct Facts {
    far: Proxy<rmpi_core::Comm>,
    rank: Rank,
    group: Group,
    remote_group: Option<Group>,
    cartesian: Result<Cartesian>,
    neighbors: Result<(Vec<Rank>, Vec<Rank>)>,
}

pub type PersistentCollective = Proxy<rmpi_core::PersistentCollective>;
/// A handle for C and for Fortran, and what frees it when dropped.
pub type Handle = (usize, i32, Proxy<Owner>);
type Owner = Box<dyn Send + Sync>;
/// What a row gives for a new communicator.
pub(super) type Made = Result<rmpi_core::Comm>;
type MaybeMade = Result<Option<rmpi_core::Comm>>;

cross! {
    [] Comm => &'static rmpi_core::Comm,
        |it, out| it.0.far.put(out), |from| Proxy::<rmpi_core::Comm>::take(from);
    [] rmpi_core::Comm => Comm,
        |it, out| {
            (give(it.clone()), it.rank(), it.group(), it.remote_group()).put(out);
            (it.cartesian(), it.neighbors()).put(out)
        },
        |from| Comm(Arc::new(Facts {
            far: Given::take(from),
            rank: from.value(),
            group: from.value(),
            remote_group: from.value(),
            cartesian: from.value(),
            neighbors: from.value(),
        }));
}

rows! {
    in comm;
    impl Comm {
        pub fn compare(&self as comm, other: &Comm) -> Similarity = comm.compare(other);
        pub fn run(&self as comm, collective: &Collective) -> Result<()> = comm.run(&collective);
        pub fn start(&self as comm, collective: Collective) -> Started = comm.start(collective).map(give);
        pub fn prepare(&self as comm, collective: Collective) -> Result<Given<rmpi_core::PersistentCollective>> =
            comm.prepare(collective).map(give);

        pub async duplicate(&self as comm) -> Made = comm.duplicate();
        pub async split(&self as comm, color: Option<i32>, key: i32) -> MaybeMade = comm.split(color, key);
        pub async split_by_host(&self as comm, take_part: bool, key: i32) -> MaybeMade =
            comm.split_by_host(take_part, key);
        pub async create(&self as comm, group: &Group) -> MaybeMade = comm.create(&group);
        pub async create_group(&self as comm, group: &Group, tag: Tag) -> MaybeMade =
            comm.create_group(&group, tag);
        pub async intercomm(&self as comm, leader: Rank, bridge: Option<&Comm>, remote: Rank, tag: Tag) -> Made =
            comm.intercomm(leader, bridge, remote, tag);
        pub async merge(&self as comm, high: bool) -> Made = comm.merge(high);
        pub async with_cartesian(&self as comm, grid: Cartesian, may_reorder: bool) -> MaybeMade =
            comm.with_cartesian(grid, may_reorder);
        pub async cartesian_sub(&self as comm, keep: &[bool]) -> Made = comm.cartesian_sub(&keep);
        pub async with_adjacent(&self as comm, graph: DistributedGraph) -> Made = comm.with_adjacent(graph);
        pub async with_edges(&self as comm, edges: &[Edge], weighted: bool) -> Made =
            comm.with_edges(&edges, weighted);

        pub fn revoke(&self as comm) -> () = comm.revoke();
        pub fn is_revoked(&self as comm) -> bool = comm.is_revoked();
        pub fn failed(&self as comm) -> Group = comm.failed();
        pub fn acknowledge_failures(&self as comm, count: usize) -> Group = comm.acknowledge_failures(count);
        pub async agree(&self as comm, flags: u32) -> Agreement = comm.agree(flags);
        pub async shrink(&self as comm) -> Made = comm.shrink();

        pub fn to_c(&self as comm) -> Result<(usize, i32, Given<Owner>)> =
            host().export(comm).map(|(c, fortran, owner)| (c, fortran, give(owner)));
        fn import(handle: usize) -> Made = host().import(handle);
        fn import_fortran(handle: i32) -> Made = host().import(host().fortran_to_c(handle));
    }
    impl PersistentCollective {
        pub fn start_with(&self as place, collective: Collective) -> Started =
            place.start_with(collective).map(give);
    }
}

#[allow(unsafe_code)]
impl Comm {
    /// # Safety
    /// A handle that is an address is valid, and no other thread frees it meanwhile.
    pub unsafe fn from_c(handle: usize) -> Result<Comm> {
        library::find().and_then(|()| Self::import(handle))
    }

    /// # Safety
    /// No other thread frees the handle meanwhile.
    pub unsafe fn from_fortran(handle: i32) -> Result<Comm> {
        library::find().and_then(|()| Self::import_fortran(handle))
    }

    pub fn runtime(&self) -> &'static Runtime {
        &Runtime
    }

    pub fn channel(&self) -> &Channel {
        self
    }

    pub fn rank(&self) -> Rank {
        self.0.rank
    }

    pub fn size(&self) -> usize {
        self.group().size()
    }

    pub fn group(&self) -> &Group {
        &self.0.group
    }

    pub fn is_inter(&self) -> bool {
        self.remote_group().is_some()
    }

    pub fn remote_group(&self) -> Option<&Group> {
        self.0.remote_group.as_ref()
    }

    pub fn peer_group(&self) -> &Group {
        self.remote_group().unwrap_or(self.group())
    }

    pub fn cartesian(&self) -> Result<&Cartesian> {
        self.0.cartesian.as_ref().map_err(Clone::clone)
    }

    pub fn neighbors(&self) -> Result<(&[Rank], &[Rank])> {
        let (sources, destinations) = self.0.neighbors.as_ref().map_err(Clone::clone)?;
        Ok((sources, destinations))
    }
}

impl fmt::Debug for Comm {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Comm(rank {} of {})", self.rank(), self.size())
    }
}
