//! Opening and closing each kind of epoch around a closure.

use super::{Epoch, Window};
use crate::engine::rma::{self, LockKind, Locking};
use crate::kept::Kept;
use crate::{Datatype, Error, ErrorClass, Group, Result, address, panic, world};

/// # Epochs
///
/// Each runs `body`, completes its operations and closes the epoch, also if `body` fails. A panic
/// that leaves `body` ends the job, since peers may be using its buffers.
impl<T: Datatype> Window<T> {
    /// Collective. An epoch on every rank, between two fences.
    #[track_caller]
    pub fn fence<'env, R>(
        &'env mut self,
        body: impl for<'scope> FnOnce(&'scope Epoch<'scope, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        let _call = world::enter("fence");
        self.scoped(|core| core.fence(true), |core| core.fence(false), body)
    }

    /// An epoch on `rank` under an exclusive lock.
    #[inline]
    #[track_caller]
    pub fn lock<'env, R>(
        &'env mut self,
        rank: usize,
        body: impl for<'scope> FnOnce(&'scope Epoch<'scope, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.locked(rank, LockKind::Exclusive, body)
    }

    /// An epoch on `rank` under a shared lock.
    #[inline]
    #[track_caller]
    pub fn lock_shared<'env, R>(
        &'env mut self,
        rank: usize,
        body: impl for<'scope> FnOnce(&'scope Epoch<'scope, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.locked(rank, LockKind::Shared, body)
    }

    /// An epoch on every rank under shared locks. It is not collective.
    #[track_caller]
    pub fn lock_all<'env, R>(
        &'env mut self,
        body: impl for<'scope> FnOnce(&'scope Epoch<'scope, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        let _call = world::enter("lock_all");
        self.scoped(
            |core| core.lock_all(Locking::Real),
            rma::Window::unlock_all,
            body,
        )
    }

    /// An epoch on `targets`, during which `origins` may have theirs on this rank: MPI's post, start,
    /// complete and wait. Either group may be empty, and only their members take part.
    #[track_caller]
    pub fn exchange<'env, R>(
        &'env mut self,
        origins: &Group,
        targets: &Group,
        body: impl for<'scope> FnOnce(&'scope Epoch<'scope, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        let _call = world::enter("exchange");
        let open = |core: &rma::Window| core.post(&origins.0).and_then(|()| core.start(&targets.0));
        let close = |core: &rma::Window| {
            let completed = core.complete();
            // Only the wait shows that the origins are done, so its error comes first.
            core.wait().and(completed)
        };
        self.scoped(open, close, body)
    }

    #[inline]
    #[track_caller]
    fn locked<'env, R>(
        &'env mut self,
        rank: usize,
        kind: LockKind,
        body: impl for<'scope> FnOnce(&'scope Epoch<'scope, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        let _call = world::enter("lock");
        let rank = address::rank(rank)?;
        self.core.part(rank)?;
        self.scoped(
            |core| core.lock(rank, kind, Locking::Real),
            |core| core.unlock(rank),
            body,
        )
    }

    #[inline]
    pub(super) fn scoped<'env, R>(
        &'env mut self,
        open: impl FnOnce(&rma::Window) -> Result<()>,
        close: impl FnOnce(&rma::Window) -> Result<()>,
        body: impl for<'scope> FnOnce(&'scope Epoch<'scope, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        if self.broken {
            return Err(Error::new(
                ErrorClass::Win,
                "an earlier epoch of this window could not be opened or closed; make a new window",
            ));
        }
        open(&self.core).inspect_err(|_| self.broken = true)?;
        let kept = Kept::default();
        let guard = EndJobOnUnwind;
        let outcome = body(&Epoch::new(&self.core, &kept));
        let closed = close(&self.core);
        std::mem::forget(guard);
        // An access outside attached memory is reported here, but the epoch has closed in order.
        self.broken = closed
            .as_ref()
            .is_err_and(|error| error.class() != ErrorClass::RmaRange);
        outcome.and_then(|value| closed.map(|()| value))
    }
}

struct EndJobOnUnwind;

impl Drop for EndJobOnUnwind {
    fn drop(&mut self) {
        panic::end_job(world::runtime(), "a panic left an epoch of a window");
    }
}
