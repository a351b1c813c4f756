//! Going on after ranks have been lost, in a job started with `--keep-going`.

use crate::{Communicator, Group, Result};

/// What [`Communicator::agree`] gives. It is the same on every survivor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Agreement {
    /// Whether every rank that took part said yes.
    pub unanimous: bool,
    /// Whether a rank has been lost that some survivor had not acknowledged.
    pub lost_ranks: bool,
}

impl Agreement {
    /// Whether all said yes, and nobody is newly missing.
    pub fn all_well(self) -> bool {
        self.unanimous && !self.lost_ranks
    }
}

/// A call that involves a lost rank fails with [`ErrorClass::ProcFailed`](crate::ErrorClass), and a
/// collective may fail on some survivors and succeed on others. These calls bring them together again.
///
/// ```
/// use rmpi::op::Sum;
///
/// let mut comm = rmpi::init()?;
/// let survivors = loop {
///     let count = comm.allreduce(&1, Sum);
///     if comm.agree(count.is_ok()).all_well() {
///         break count?;
///     }
///     comm = comm.shrink()?;
/// };
/// assert_eq!(survivors, comm.size());
/// # Ok::<(), rmpi::Error>(())
/// ```
impl Communicator {
    /// Makes pending and later calls on this communicator fail on every rank, but for
    /// [`agree`](Self::agree) and [`shrink`](Self::shrink). One rank calls it, to fetch the others
    /// out of whatever they wait for.
    #[track_caller]
    pub fn revoke(&self) {
        let _call = self.enter("revoke");
        self.core().revoke();
    }

    /// Whether news of a revocation has reached this rank.
    pub fn is_revoked(&self) -> bool {
        self.core().is_revoked()
    }

    /// The members that this rank knows to be lost, in the order that it learnt of them.
    pub fn failed(&self) -> Group {
        Group(self.core().failed())
    }

    /// Accepts the losses known so far, which then no longer disturb receives from any source or
    /// [`agree`](Self::agree). Returns them.
    pub fn acknowledge_failures(&self) -> Group {
        Group(self.core().acknowledge_failures(usize::MAX))
    }

    /// Takes a vote whose result is the same on every survivor, whoever is lost meanwhile. On an
    /// intercommunicator each side learns the other's. Collective.
    #[track_caller]
    pub fn agree(&self, yes: bool) -> Agreement {
        let agreement = self.construct("agree", self.core().agree(yes.into()));
        Agreement {
            unanimous: agreement.flags != 0,
            lost_ranks: agreement.outcome.is_err(),
        }
    }

    /// A communicator of the survivors, in their old order. Collective.
    #[track_caller]
    pub fn shrink(&self) -> Result<Communicator> {
        self.construct("shrink", self.core().shrink())
            .map(Communicator::new)
    }
}
