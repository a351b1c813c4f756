//! Making communicators out of communicators and groups.
//!
//! Any rank can make a context that is unique in the job, so a constructor only has to tell the
//! new members which one is theirs.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::{CONSTRUCTION_PLANE, Comm, Group, Topology};
use crate::coll::{CollectiveCall, words};
use crate::{Channel, Context, Error, ErrorClass, Members, Peer, Rank, Result, Runtime, Tag};

/// What each rank tells the others in a split.
#[derive(Clone, Copy)]
struct Wish {
    peer: Peer,
    color: Option<i32>,
    key: i32,
    context: Context,
}

impl Comm {
    /// The same groups and topology in a new context. It takes its place among the collectives
    /// when called, not when first polled.
    pub fn duplicate(&self) -> impl Future<Output = Result<Comm>> + Send + 'static + use<> {
        let (comm, tag) = (self.clone(), self.venue().next_tag());
        async move { comm.duplicate_with(tag, comm.topology().cloned()).await }
    }

    pub(super) async fn duplicate_with(
        &self,
        tag: Tag,
        topology: Option<Topology>,
    ) -> Result<Comm> {
        let call = self.venue().call(tag);
        let context = words::common_context(self.venue().everyone(&call)).await?;
        let (group, remote) = (self.group().clone(), self.remote_group().cloned());
        Ok(Comm::assemble(
            self.runtime(),
            context,
            group,
            remote,
            topology,
        ))
    }

    /// One communicator for each color, ordered by key and then by rank. A rank gets none if it has
    /// no color, or if no rank of the remote group has its color.
    pub async fn split(&self, color: Option<i32>, key: i32) -> Result<Option<Comm>> {
        if let Some(color @ ..0) = color {
            let message = format!("the color of a split must not be negative, but is {color}");
            return Err(Error::new(ErrorClass::Arg, message));
        }
        self.split_with(color, key, None).await
    }

    /// One communicator for the ranks of each host.
    pub async fn split_by_host(&self, take_part: bool, key: i32) -> Result<Option<Comm>> {
        let host = self.runtime().host_of(self.runtime().me()) as i32;
        self.split_with(take_part.then_some(host), key, None).await
    }

    pub(super) async fn split_with(
        &self,
        color: Option<i32>,
        key: i32,
        topology: Option<Topology>,
    ) -> Result<Option<Comm>> {
        let (runtime, venue) = (self.runtime(), self.venue());
        let call = venue.call(venue.next_tag());
        let offer = runtime.fresh_context().to_bits();
        let mine = [color.unwrap_or(-1) as u64, key as u64, offer];
        let pooled = words::pool(venue.everyone(&call), mine).await?;
        let wishes: Vec<Wish> = std::iter::zip(venue.members().iter(), pooled)
            .map(|(peer, [color, key, context])| Wish {
                peer,
                color: Some(color as i32).filter(|&color| color >= 0),
                key: key as i32,
                context: Context::from_bits(context),
            })
            .collect();

        let is_fellow = |wish: &Wish| color.is_some() && wish.color == color;
        let fellows = |side: &[Wish]| -> Group {
            let mut fellows: Vec<Wish> = side.iter().copied().filter(is_fellow).collect();
            fellows.sort_by_key(|wish| wish.key);
            fellows.iter().map(|wish| wish.peer).collect()
        };
        let group = fellows(&wishes[venue.local_places()]);
        let remote = self
            .is_inter()
            .then(|| fellows(&wishes[venue.remote_places()]));
        if remote.as_ref().is_some_and(Group::is_empty) {
            return Ok(None);
        }
        let first = wishes.into_iter().find(is_fellow);
        Ok(first.map(|first| Comm::assemble(runtime, first.context, group, remote, topology)))
    }

    /// A communicator for `group`, a part of the local group. All ranks call it; on an
    /// intracommunicator they may pass different groups that do not overlap.
    pub async fn create(&self, group: &Group) -> Result<Option<Comm>> {
        if self.is_inter() {
            self.ranks_of(group)?;
            let rank = group.rank_of(self.runtime().me());
            let key = rank.map_or(0, |rank| rank.0);
            return self.split_with(rank.map(|_| 0), key, None).await;
        }
        self.create_with(group, None).await
    }

    pub(super) async fn create_with(
        &self,
        group: &Group,
        topology: Option<Topology>,
    ) -> Result<Option<Comm>> {
        let call = self.venue().call(self.venue().next_tag());
        self.create_among(&call, group, topology).await
    }

    /// Like [`Comm::create`], but only the members of `group` call it.
    pub async fn create_group(&self, group: &Group, tag: Tag) -> Result<Option<Comm>> {
        self.require_intra("creating a communicator from a group alone")?;
        require_tag(tag)?;
        let channel = self.private_channel(CONSTRUCTION_PLANE);
        let call = CollectiveCall::new(&channel, tag);
        self.create_among(&call, group, None).await
    }

    async fn create_among(
        &self,
        call: &CollectiveCall<'_>,
        group: &Group,
        topology: Option<Topology>,
    ) -> Result<Option<Comm>> {
        let ranks = self.ranks_of(group)?;
        let Some(me) = group.rank_of(self.runtime().me()) else {
            return Ok(None);
        };
        let context = words::common_context(call.listed(&ranks, me.index())).await?;
        Ok(Some(Comm::assemble(
            self.runtime(),
            context,
            group.clone(),
            None,
            topology,
        )))
    }

    /// A communicator for `group`, with no parent. Its members call it, with the same `tag`.
    pub async fn from_group(
        runtime: &'static Runtime,
        group: &Group,
        tag: &str,
    ) -> Result<Option<Comm>> {
        if group.is_empty() {
            return Ok(None);
        }
        let context = context_without_parent(runtime, group, tag).await?;
        Ok(Some(Comm::assemble(
            runtime,
            context,
            group.clone(),
            None,
            None,
        )))
    }

    fn ranks_of(&self, group: &Group) -> Result<Vec<Rank>> {
        let rank_of = |peer| {
            self.group().rank_of(peer).ok_or_else(|| {
                let message =
                    format!("the group holds {peer} of the job, which the communicator lacks");
                Error::new(ErrorClass::Group, message)
            })
        };
        group.members().iter().map(rank_of).collect()
    }
}

/// Agrees on a context among the members of `group`, who may share no communicator.
pub(super) async fn context_without_parent(
    runtime: &'static Runtime,
    group: &Group,
    tag: &str,
) -> Result<Context> {
    let me = group.rank_of(runtime.me()).ok_or_else(not_a_member)?;
    // No communicator of one rank sends on this plane, so the whole job can share it.
    let context = Context::SELF.plane(CONSTRUCTION_PLANE);
    let in_job = |peer: Peer| Rank::at(peer.index());
    let channel = Channel::new(
        runtime,
        context,
        in_job(runtime.me()),
        Members::all(runtime.size()),
    );
    let ranks: Vec<Rank> = group.members().iter().map(in_job).collect();

    let mut hasher = DefaultHasher::new();
    tag.hash(&mut hasher);
    let tag = Tag((hasher.finish() % Tag::MAX.0 as u64) as i32);
    let call = CollectiveCall::new(&channel, tag);
    words::common_context(call.listed(&ranks, me.index())).await
}

pub(super) fn not_a_member() -> Error {
    let message = "the calling rank is not in the group: only its members make this call";
    Error::new(ErrorClass::Group, message)
}

pub(super) fn require_tag(tag: Tag) -> Result<()> {
    if (0..=Tag::MAX.0).contains(&tag.0) {
        return Ok(());
    }
    let message = format!("tag {} is not between 0 and {}", tag.0, Tag::MAX.0);
    Err(Error::new(ErrorClass::Tag, message))
}
