//! Ordered sets of processes.

use crate::{Result, Similarity, address, engine, world};

/// An ordered set of the job's processes, from which [`Communicator::create`] makes a communicator.
/// Nothing here communicates.
///
/// ```
/// # let world = rmpi::init()?;
/// let workers = world.group().exclude([0])?;
/// assert_eq!(workers.rank(), world.rank().checked_sub(1));
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// [`Communicator::create`]: crate::Communicator::create
#[derive(Clone, Debug)]
pub struct Group(pub(crate) engine::Group);

impl Group {
    /// The number of members.
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// This process's rank, if it is a member.
    pub fn rank(&self) -> Option<usize> {
        self.0
            .rank_of(world::runtime().me())
            .and_then(address::index)
    }

    /// The rank in `other` of this group's `rank`, if it is a member there.
    pub fn translate(&self, rank: usize, other: &Group) -> Result<Option<usize>> {
        let translated = self.0.translate(address::rank(rank)?, &other.0)?;
        Ok(translated.and_then(address::index))
    }

    /// How it relates to another.
    pub fn compare(&self, other: &Group) -> Similarity {
        self.0.compare(&other.0)
    }

    /// These ranks, in this order.
    pub fn include(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Group> {
        self.0.include(&address::ranks(ranks)?).map(Group)
    }

    /// All but these ranks.
    pub fn exclude(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Group> {
        self.0.exclude(&address::ranks(ranks)?).map(Group)
    }

    /// Its members, then those only in `other`.
    pub fn union(&self, other: &Group) -> Group {
        Group(self.0.union(&other.0))
    }

    /// Its members that are also in `other`.
    pub fn intersection(&self, other: &Group) -> Group {
        Group(self.0.intersection(&other.0))
    }

    /// Its members that are not in `other`.
    pub fn difference(&self, other: &Group) -> Group {
        Group(self.0.difference(&other.0))
    }
}
