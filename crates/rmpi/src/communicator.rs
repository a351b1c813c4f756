//! Communicators, and making new ones from old.

use std::fmt;

use crate::engine::{Channel, Comm, Runtime};
use crate::{Error, ErrorClass, Group, Result, Root, Similarity, address, world};

/// A set of ranks whose messages are kept apart from all others.
///
/// [`init`](crate::init) returns the one of the whole job. A clone is the same communicator, and
/// any number of threads may use it at once. As in MPI, all its ranks must call its collectives in
/// the same order.
///
/// ```
/// use rmpi::op::Sum;
///
/// let world = rmpi::init()?;
/// let parity = world.rank() % 2;
/// let half = world.split(parity, 0)?.expect("every rank gave a colour");
/// assert_eq!(half.allreduce(&parity, Sum)?, parity * half.size());
/// # Ok::<(), rmpi::Error>(())
/// ```
#[derive(Clone)]
pub struct Communicator(Comm);

impl Communicator {
    pub(crate) fn new(comm: Comm) -> Communicator {
        Communicator(comm)
    }

    #[inline]
    pub(crate) fn core(&self) -> &Comm {
        &self.0
    }

    #[inline]
    pub(crate) fn channel(&self) -> &Channel {
        self.0.channel()
    }

    #[inline]
    pub(crate) fn runtime(&self) -> &'static Runtime {
        self.0.runtime()
    }

    /// See [`world::enter`].
    #[inline]
    #[track_caller]
    pub(crate) fn enter(&self, name: &'static str) -> impl Sized + use<> {
        world::enter(name)
    }

    /// Runs one of the core's collective constructors to its end.
    #[track_caller]
    pub(crate) fn construct<T>(&self, name: &'static str, work: impl Future<Output = T>) -> T {
        let _call = self.enter(name);
        self.runtime().block_on(work)
    }

    /// How many ranks a message can go to, and how many blocks a gather has.
    #[inline]
    pub(crate) fn peers(&self) -> usize {
        self.0.peer_group().size()
    }

    #[inline]
    pub(crate) fn is_root(&self, root: Root) -> bool {
        root == Root::Here || (root == Root::Rank(self.rank()) && !self.0.is_inter())
    }

    /// This process's rank, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.0.rank().index()
    }

    /// The number of ranks; for an intercommunicator, those on this side.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// The name of the host that this process runs on.
    pub fn host_name(&self) -> String {
        self.runtime().host_name()
    }

    /// The number of the host of `rank`. The job's hosts are numbered from 0.
    pub fn host_of(&self, rank: usize) -> Result<usize> {
        let peer = self.0.peer_group().peer(address::rank(rank)?)?;
        Ok(self.runtime().host_of(peer) as usize)
    }

    /// Ends every rank of the job, with `status` as the launcher's exit status.
    pub fn abort(&self, status: i32, reason: &str) -> ! {
        self.runtime().abort(status, reason)
    }

    /// Its processes, in rank order.
    pub fn group(&self) -> Group {
        Group(self.0.group().clone())
    }

    /// How it relates to another.
    pub fn compare(&self, other: &Communicator) -> Similarity {
        self.0.compare(&other.0)
    }

    /// The same ranks with separate messages, as a library needs. Collective.
    #[track_caller]
    pub fn duplicate(&self) -> Result<Communicator> {
        self.construct("duplicate", self.0.duplicate()).map(Self)
    }

    /// One communicator for each colour, ranked by `key` and then by present rank. A rank whose
    /// colour is `None` gets none. Collective.
    #[track_caller]
    pub fn split(&self, color: impl Into<Option<usize>>, key: i32) -> Result<Option<Communicator>> {
        let color = color.into().map(color_to_core).transpose()?;
        Ok(self.construct("split", self.0.split(color, key))?.map(Self))
    }

    /// The ranks on this host. Collective.
    #[track_caller]
    pub fn split_by_host(&self) -> Result<Communicator> {
        let local = self.construct("split_by_host", self.0.split_by_host(true, 0))?;
        local.map(Self).ok_or_else(|| {
            let message = "the other side of the intercommunicator has no rank on this host";
            Error::new(ErrorClass::Comm, message)
        })
    }

    /// The communicator of `group`, for its members. Collective.
    #[track_caller]
    pub fn create(&self, group: &Group) -> Result<Option<Communicator>> {
        Ok(self.construct("create", self.0.create(&group.0))?.map(Self))
    }

    /// Like [`create`](Self::create), but only the members of `group` call it. Calls that may
    /// overlap in time need different tags.
    #[track_caller]
    pub fn create_among(&self, group: &Group, tag: i32) -> Result<Option<Communicator>> {
        let creation = self.0.create_group(&group.0, address::tag(tag)?);
        Ok(self.construct("create_among", creation)?.map(Self))
    }

    /// Joins this communicator to a disjoint one in an intercommunicator, where ranks name the
    /// other side. Collective over both.
    ///
    /// This side's rank `leader` reaches the other side's as `remote_leader` of `bridge`, and both
    /// give the same `tag`.
    #[track_caller]
    pub fn intercommunicator(
        &self,
        leader: usize,
        bridge: &Communicator,
        remote_leader: usize,
        tag: i32,
    ) -> Result<Communicator> {
        let (leader, remote_leader) = (address::rank(leader)?, address::rank(remote_leader)?);
        let creation =
            (self.0).intercomm(leader, Some(&bridge.0), remote_leader, address::tag(tag)?);
        self.construct("intercommunicator", creation).map(Self)
    }

    /// The other side, if this is an intercommunicator.
    pub fn remote_group(&self) -> Option<Group> {
        self.0.remote_group().cloned().map(Group)
    }

    /// Both sides of an intercommunicator as one, with the side that says `last` ranked last.
    /// Collective.
    #[track_caller]
    pub fn merge(&self, last: bool) -> Result<Communicator> {
        self.construct("merge", self.0.merge(last)).map(Self)
    }
}

fn color_to_core(color: usize) -> Result<i32> {
    i32::try_from(color).map_err(|_| {
        let message = format!("colour {color} is past the limit of {}", i32::MAX);
        Error::new(ErrorClass::Arg, message)
    })
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Communicator(rank {} of {})", self.rank(), self.size())
    }
}
