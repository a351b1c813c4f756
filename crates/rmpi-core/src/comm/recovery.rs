//! Going on after ranks have been lost, as in ULFM: acknowledge, revoke, agree and shrink.

use std::sync::atomic::Ordering::Relaxed;

use super::{Comm, Group, RECOVERY_PLANE};
use crate::coll::consensus::{Ballot, decide};
use crate::{Error, ErrorClass, Result};

/// What [`Comm::agree`] gives. Both parts are the same on every survivor of a group.
#[derive(Clone, Debug)]
pub struct Agreement {
    /// The bitwise and of the flags that arrived; on an intercommunicator, of the remote group's.
    pub flags: u32,
    /// An error if a rank has been lost, and some survivor had not acknowledged that.
    pub outcome: Result<()>,
}

impl Comm {
    /// Makes pending and later operations fail on every rank, but for [`Comm::agree`] and
    /// [`Comm::shrink`]. One rank calls it, to fetch the others out of whatever they wait for.
    pub fn revoke(&self) {
        // Plane 0 goes last, so that a rank that sees the communicator as revoked has had all the news.
        for plane in (0..8).rev().filter(|&plane| plane != RECOVERY_PLANE) {
            let context = self.context().plane(plane);
            self.runtime()
                .engine()
                .revoke(context, self.venue().members());
        }
    }

    pub fn is_revoked(&self) -> bool {
        self.runtime().progress();
        let state = self.runtime().check_context(self.context());
        state.is_err_and(|error| error.class() == ErrorClass::Revoked)
    }

    /// The members known here to have been lost, in the order that this rank learnt of it.
    pub fn failed(&self) -> Group {
        let is_member = |peer: &_| self.venue().members().position(*peer).is_some();
        self.runtime()
            .failed_peers()
            .into_iter()
            .filter(is_member)
            .collect()
    }

    /// Acknowledges the first `count` of [`Comm::failed`], so that they no longer disturb receives
    /// from any source or [`Comm::agree`]. Returns all that are acknowledged by now.
    pub fn acknowledge_failures(&self, count: usize) -> Group {
        let failed = self.failed();
        let count = count.min(failed.size());
        let count = self.0.acknowledged.fetch_max(count, Relaxed).max(count);
        let acknowledged: Group = failed.members().iter().take(count).collect();
        self.runtime()
            .acknowledge_failures(self.context(), acknowledged.members().iter().collect());
        acknowledged
    }

    /// Reaches one answer among the survivors, whoever is lost meanwhile.
    pub fn agree(&self, flags: u32) -> impl Future<Output = Agreement> + Send + 'static + use<> {
        let (comm, decision) = (self.clone(), self.vote(flags));
        async move {
            let ballot = decision.await;
            let outcome = match ballot.unacknowledged(comm.venue().members()).next() {
                None => Ok(()),
                Some(peer) => Err(Error::new(
                    ErrorClass::ProcFailed,
                    format!(
                        "{peer} of the job is lost, and not every survivor has acknowledged that"
                    ),
                )),
            };
            let side = if comm.is_inter() {
                comm.venue().remote_places()
            } else {
                comm.venue().local_places()
            };
            Agreement {
                flags: ballot.flags_of(side),
                outcome,
            }
        }
    }

    /// A communicator of the survivors, in their old order. One lost meanwhile may still be in it.
    pub fn shrink(&self) -> impl Future<Output = Result<Comm>> + Send + 'static + use<> {
        let (comm, decision) = (self.clone(), self.vote(0));
        async move {
            let ballot = decision.await;
            let lost: Group = ballot.lost(comm.venue().members()).collect();
            let group = comm.group().difference(&lost);
            let remote = comm.remote_group().map(|remote| remote.difference(&lost));
            if group.rank_of(comm.runtime().me()).is_none() {
                let message = "the other ranks have lost touch with this one, and go on without it";
                return Err(Error::new(ErrorClass::ProcFailed, message));
            }
            if remote.as_ref().is_some_and(Group::is_empty) {
                return Err(Error::new(
                    ErrorClass::ProcFailed,
                    "the whole remote group is lost",
                ));
            }
            Ok(Comm::assemble(
                comm.runtime(),
                ballot.context(),
                group,
                remote,
                None,
            ))
        }
    }

    fn vote(&self, flags: u32) -> impl Future<Output = Ballot> + Send + 'static + use<> {
        let venue = self.venue();
        let context = self.runtime().fresh_context();
        let mine = Ballot::new(
            venue,
            flags,
            context,
            &self.failed(),
            &self.acknowledge_failures(0),
        );
        decide(
            venue.channel_on(RECOVERY_PLANE),
            venue.next_recovery_tag(),
            mine,
        )
    }
}
