//! Completion queues, and the channel by which they end a sleep.

use std::ffi::c_int;
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::Arc;

use bytemuck::Zeroable;

use super::Context;
use crate::verbs::sys::*;

pub struct CompletionChannel {
    raw: Handle<ibv_comp_channel>,
    context: Arc<Context>,
}

impl CompletionChannel {
    pub fn new(context: &Arc<Context>) -> io::Result<Arc<Self>> {
        // SAFETY: the context is open.
        let raw = created(unsafe { (context.library.ibv_create_comp_channel)(context.raw.get()) })?;
        let channel = Self {
            raw,
            context: context.clone(),
        };
        rustix::io::ioctl_fionbio(channel.fd(), true)?;
        Ok(Arc::new(channel))
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open as long as the channel is.
        unsafe { BorrowedFd::borrow_raw((*self.raw.get()).fd) }
    }

    /// Takes one notification, if there is one.
    pub fn take_event(&self) -> bool {
        let library = self.context.library;
        let (mut queue, mut unused) = (null_mut(), null_mut());
        // SAFETY: the channel is open, and the library keeps a queue until its events are acknowledged.
        unsafe {
            let taken = (library.ibv_get_cq_event)(self.raw.get(), &mut queue, &mut unused) == 0;
            if taken {
                (library.ibv_ack_cq_events)(queue, 1);
            }
            taken
        }
    }
}

impl Drop for CompletionChannel {
    fn drop(&mut self) {
        // SAFETY: the channel's queues held it alive, and so are gone.
        unsafe { (self.context.library.ibv_destroy_comp_channel)(self.raw.get()) };
    }
}

pub struct CompletionQueue {
    pub(super) raw: Handle<ibv_cq>,
    poll: PollCq,
    channel: Arc<CompletionChannel>,
}

impl CompletionQueue {
    /// With `drops_lock`, only one thread at a time may use it.
    pub fn new(
        channel: &Arc<CompletionChannel>,
        entries: u32,
        drops_lock: bool,
    ) -> io::Result<Arc<Self>> {
        let context = &channel.context;
        let unlocked = drops_lock
            .then(|| create_unlocked(channel, entries))
            .flatten();
        let (raw, poll) = match unlocked {
            Some(raw) => (raw, poll_unlocked as PollCq),
            None => {
                let (create, entries) = (context.library.ibv_create_cq, entries as i32);
                // SAFETY: the context and its channel are open.
                let raw =
                    unsafe { create(context.raw.get(), entries, null_mut(), channel.raw.get(), 0) };
                (created(raw)?, context.ops().poll_cq)
            }
        };
        let channel = channel.clone();
        Ok(Arc::new(Self { raw, poll, channel }))
    }

    /// Fills the start of `into`, and says how much of it. A broken queue shows as a device event.
    #[inline]
    pub fn poll(&self, into: &mut [ibv_wc]) -> usize {
        // SAFETY: the queue is live, and the call writes at most `into.len()` entries.
        unsafe { (self.poll)(self.raw.get(), into.len() as i32, into.as_mut_ptr()) }.max(0) as usize
    }

    /// Asks that the next new completion make the channel readable.
    pub fn notify(&self) -> io::Result<()> {
        // SAFETY: the queue is live.
        status(unsafe { (self.channel.context.ops().req_notify_cq)(self.raw.get(), 0) })
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: its queue pairs held it alive, and so are gone.
        unsafe { (self.channel.context.library.ibv_destroy_cq)(self.raw.get()) };
    }
}

fn create_unlocked(channel: &CompletionChannel, entries: u32) -> Option<Handle<ibv_cq>> {
    let table = channel.context.newer_ops()?;
    let mut wanted = ibv_cq_init_attr_ex {
        cqe: entries,
        channel: channel.raw.get(),
        wc_flags: IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_QP_NUM,
        comp_mask: IBV_CQ_INIT_ATTR_MASK_FLAGS,
        flags: IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
        ..Zeroable::zeroed()
    };
    // SAFETY: the table does not change, and the context and its channel are open.
    let raw = unsafe { (*table).create_cq_ex?(channel.context.raw.get(), &mut wanted) };
    created(raw.cast()).ok()
}

/// In place of `ibv_poll_cq`, which locks even a queue that was made for one thread.
///
/// # Safety
/// `queue` is from [`create_unlocked`], and `into` has room for `most` entries.
unsafe extern "C" fn poll_unlocked(queue: *mut ibv_cq, most: c_int, into: *mut ibv_wc) -> c_int {
    let queue = queue.cast::<ibv_cq_ex>();
    // SAFETY: the caller's promise. Only fields that were asked for are read, and only within a poll.
    unsafe {
        if most == 0 || ((*queue).start_poll)(queue, &mut Zeroable::zeroed()) != 0 {
            return 0;
        }
        let mut found = 0;
        loop {
            let entry = &mut *into.add(found as usize);
            (entry.wr_id, entry.status) = ((*queue).wr_id, (*queue).status);
            entry.qp_num = ((*queue).read_qp_num)(queue);
            match entry.status {
                IBV_WC_SUCCESS => entry.byte_len = ((*queue).read_byte_len)(queue),
                _ => entry.vendor_err = ((*queue).read_vendor_err)(queue),
            }
            found += 1;
            // The next one is taken off the queue as it is asked for, so there must be room first.
            if found == most || ((*queue).next_poll)(queue) != 0 {
                ((*queue).end_poll)(queue);
                return found;
            }
        }
    }
}
