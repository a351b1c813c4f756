//! Protection domains, and the thread domains that spare their queues a lock.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use bytemuck::Zeroable;

use super::Context;
use crate::verbs::sys::*;

/// A protection domain: the queue pairs in it reach the memory registered in it, and no other.
pub struct Domain {
    pub(super) raw: Handle<ibv_pd>,
    pub context: Arc<Context>,
    /// Set where message buffers ask for relaxed ordering.
    pub(super) register_relaxed: Option<RegisterAt>,
    unlocked: Option<ThreadDomain>,
    /// How many registrations were ever made, and what the live ones add up to.
    pub registrations: AtomicUsize,
    pub pinned_bytes: AtomicUsize,
}

impl Domain {
    /// With `drops_locks`, only one thread at a time may use any of its queues.
    pub fn new(
        context: Arc<Context>,
        may_relax: bool,
        drops_locks: bool,
    ) -> io::Result<Arc<Domain>> {
        rustix::io::ioctl_fionbio(context.event_fd(), true)?;
        // SAFETY: the context is open.
        let raw = created(unsafe { (context.library.ibv_alloc_pd)(context.raw.get()) })?;
        Ok(Arc::new(Domain {
            unlocked: drops_locks
                .then(|| ThreadDomain::new(&context, &raw))
                .flatten(),
            raw,
            register_relaxed: context.library.register_at().filter(|_| may_relax),
            context,
            registrations: 0.into(),
            pinned_bytes: 0.into(),
        }))
    }

    pub(super) fn library(&self) -> &'static Ibverbs {
        self.context.library
    }

    /// What queue pairs and shared queues are made in.
    pub(super) fn for_queues(&self) -> *mut ibv_pd {
        (self.unlocked.as_ref().map_or(&self.raw, |it| &it.parent)).get()
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: whatever was made in the domain held it alive, and so is gone.
        unsafe {
            if let Some(it) = &self.unlocked {
                (self.library().ibv_dealloc_pd)(it.parent.get());
                (it.dealloc)(it.raw.get());
            }
            (self.library().ibv_dealloc_pd)(self.raw.get());
        }
    }
}

/// Its queues take no lock, and share one doorbell register that no others use.
struct ThreadDomain {
    raw: Handle<ibv_td>,
    /// Stands for the protection domain and this one together.
    parent: Handle<ibv_pd>,
    dealloc: unsafe extern "C" fn(*mut ibv_td) -> std::ffi::c_int,
}

impl ThreadDomain {
    /// `None` if the provider has none, or the card has no register left.
    fn new(context: &Context, protection: &Handle<ibv_pd>) -> Option<ThreadDomain> {
        let table = context.newer_ops()?;
        // SAFETY: the table does not change, and the context and its protection domain are live.
        unsafe {
            let (alloc_parent, dealloc) = ((*table).alloc_parent_domain?, (*table).dealloc_td?);
            let raw = (*table).alloc_td?(context.raw.get(), &mut Zeroable::zeroed());
            let raw = created(raw).ok()?;
            let mut wanted = ibv_parent_domain_init_attr {
                pd: protection.get(),
                td: raw.get(),
                ..Zeroable::zeroed()
            };
            let Ok(parent) = created(alloc_parent(context.raw.get(), &mut wanted)) else {
                dealloc(raw.get());
                return None;
            };
            Some(ThreadDomain {
                raw,
                parent,
                dealloc,
            })
        }
    }
}
