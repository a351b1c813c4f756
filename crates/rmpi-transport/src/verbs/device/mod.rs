//! Safe owners of the libraries' objects. They know nothing of peers or packets.
//!
//! Each object holds an `Arc` of those it was made from, so they are destroyed in the right order.
#![allow(unsafe_code)]

mod cm;
mod completions;
mod domain;
mod doorbell;
mod mappings;
mod memory;
mod queue_pair;
mod watcher;

use std::io;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;

use bytemuck::Zeroable;
pub use cm::{CmChannel, CmEvent, CmId, ReadDepths};
pub use completions::{CompletionChannel, CompletionQueue};
pub use domain::Domain;
pub use doorbell::{Doorbell, MAX_INLINE, Operation, Request, Source};
pub use memory::{Pinned, Registration, RemoteAddress, Use, pinning_failure, raise_memlock_limit};
pub use queue_pair::{Endpoint, PathOptions, QueuePair, ReceiveQueue, Retries, Shape, SharedQueue};
pub use watcher::{Snapshot, Watcher, pages_of};

use super::sys::*;

/// Something that happened to a device apart from any work request.
pub enum DeviceEvent {
    /// The shared queue with this [`SharedQueue::id`] has fallen below its limit.
    SharedQueueLow(usize),
    PortDown(u8),
    /// The queue pair with this [`QueuePair::id`] has failed.
    PairFailed(usize),
    /// The stopped queue pair with this number takes no more from its shared queue.
    LastReceive(u32),
    Broken(&'static str),
}

/// An open device.
pub struct Context {
    library: &'static Ibverbs,
    raw: Handle<ibv_context>,
    /// librdmacm keeps the contexts that it opens, for the life of the process.
    borrowed: bool,
}

impl Context {
    /// Opens every device, and names those that refuse.
    pub fn open_all(library: &'static Ibverbs) -> io::Result<Vec<(String, io::Result<Context>)>> {
        let mut count = 0;
        // SAFETY: the list has `count` devices, which are valid until it is freed.
        unsafe {
            let list = created((library.ibv_get_device_list)(&mut count))?;
            let open = |&device: &*mut ibv_device| {
                let raw = created((library.ibv_open_device)(device));
                let context = raw.map(|raw| Context {
                    library,
                    raw,
                    borrowed: false,
                });
                (text((*device).name.as_ptr()), context)
            };
            let devices = std::slice::from_raw_parts(list.get(), count as usize);
            let opened = devices.iter().map(open).collect();
            (library.ibv_free_device_list)(list.get());
            Ok(opened)
        }
    }

    /// Keeps a `fork` from taking pinned pages away from this process, before any registration.
    /// Says whether the kernel sees to that. If not, each registration splits its mapping, and
    /// hides its pages from children.
    pub fn prepare_for_fork(library: &Ibverbs) -> bool {
        let is_unneeded = library.kernel_handles_fork();
        if !is_unneeded {
            // SAFETY: the call has no precondition.
            unsafe { (library.ibv_fork_init)() };
        }
        is_unneeded
    }

    fn device(&self) -> &ibv_device {
        // SAFETY: a context keeps its device alive, and neither field changes.
        unsafe { &*(*self.raw.get()).device }
    }

    #[inline]
    fn ops(&self) -> &ibv_context_ops {
        // SAFETY: the table does not change once the context is open.
        unsafe { &(*self.raw.get()).ops }
    }

    /// `None` if libibverbs is too old to have all that we declare of it.
    fn newer_ops(&self) -> Option<*const verbs_context> {
        let offset = std::mem::offset_of!(verbs_context, context);
        let table = self
            .raw
            .get()
            .wrapping_byte_sub(offset)
            .cast::<verbs_context>();
        // SAFETY: the context is open, and one that is marked so has `sz` before it.
        let is_whole = unsafe {
            (*self.raw.get()).abi_compat == usize::MAX && (*table).sz >= size_of::<verbs_context>()
        };
        is_whole.then_some(table)
    }

    pub fn name(&self) -> String {
        // SAFETY: the library ends the name with a zero byte.
        unsafe { text(self.device().name.as_ptr()) }
    }

    /// The device's folder in sysfs.
    pub fn folder(&self) -> PathBuf {
        // SAFETY: the library ends the path with a zero byte.
        unsafe { text(self.device().ibdev_path.as_ptr()) }.into()
    }

    pub fn transport(&self) -> i32 {
        self.device().transport_type
    }

    pub fn limits(&self) -> io::Result<ibv_device_attr> {
        let mut limits = Zeroable::zeroed();
        // SAFETY: the context is open, and the call only fills `limits`.
        status(unsafe { (self.library.ibv_query_device)(self.raw.get(), &mut limits) })?;
        Ok(limits)
    }

    pub fn port(&self, port: u8) -> io::Result<ibv_port_attr> {
        let mut state = Zeroable::zeroed();
        // SAFETY: the context is open, and the call only fills `state`.
        status(unsafe { (self.library.ibv_query_port)(self.raw.get(), port, &mut state) })?;
        Ok(state)
    }

    /// The entry of a port's GID table, unless it is empty.
    pub fn gid(&self, port: u8, index: u8) -> Option<[u8; 16]> {
        let mut gid = ibv_gid::zeroed();
        // SAFETY: the context is open, and the call only fills `gid`.
        let found =
            unsafe { (self.library.ibv_query_gid)(self.raw.get(), port, index.into(), &mut gid) };
        (found == 0 && gid.raw != [0; 16]).then_some(gid.raw)
    }

    /// A port's partition keys, by index. An empty entry is 0.
    pub fn partitions(&self, port: u8, count: u16) -> Vec<u16> {
        let entry = |index: u16| {
            let mut key = 0;
            // SAFETY: the context is open, and the call only fills `key`.
            unsafe { (self.library.ibv_query_pkey)(self.raw.get(), port, index.into(), &mut key) };
            u16::from_be(key)
        };
        (0..count).map(entry).collect()
    }

    /// The files of libibverbs, and of the provider that drives this device.
    pub fn library_files(&self) -> Option<[PathBuf; 2]> {
        let library = file_of(self.library.ibv_create_qp as *const _)?;
        Some([library, file_of(self.ops().post_send as *const _)?])
    }

    /// Readable when [`Context::next_event`] has something.
    pub fn event_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open as long as the context is.
        unsafe { BorrowedFd::borrow_raw((*self.raw.get()).async_fd) }
    }

    /// The next event that no completion will tell of. It blocks unless the context is in a [`Domain`].
    pub fn next_event(&self) -> Option<DeviceEvent> {
        loop {
            let mut event = ibv_async_event::zeroed();
            // SAFETY: the context is open, and each event is acknowledged once. Until then, the
            // queue pair that it names cannot be destroyed.
            let stopped = unsafe {
                let code = (self.library.ibv_get_async_event)(self.raw.get(), &mut event);
                status(code).ok()?;
                let pair = std::ptr::with_exposed_provenance::<ibv_qp>(event.element);
                let is_stopped = event.event_type == IBV_EVENT_QP_LAST_WQE_REACHED;
                let stopped = is_stopped.then(|| (*pair).qp_num);
                (self.library.ibv_ack_async_event)(&mut event);
                stopped
            };
            if let Some(number) = stopped {
                return Some(DeviceEvent::LastReceive(number));
            }
            // The element is a union of pointers and an `int`.
            let [port, ..] = bytemuck::cast::<usize, [i32; 2]>(event.element);
            return Some(match event.event_type {
                IBV_EVENT_SRQ_LIMIT_REACHED => DeviceEvent::SharedQueueLow(event.element),
                IBV_EVENT_QP_FATAL => DeviceEvent::PairFailed(event.element),
                IBV_EVENT_PORT_ERR => DeviceEvent::PortDown(port as u8),
                IBV_EVENT_DEVICE_FATAL => DeviceEvent::Broken("the device failed or was removed"),
                IBV_EVENT_CQ_ERR => DeviceEvent::Broken("a completion queue failed"),
                IBV_EVENT_SRQ_ERR => DeviceEvent::Broken("a shared receive queue failed"),
                _ => continue,
            });
        }
    }

    pub fn describe_status(&self, status: u32) -> String {
        // SAFETY: the call takes any number and returns a static string.
        unsafe { text((self.library.ibv_wc_status_str)(status)) }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if !self.borrowed {
            // SAFETY: whatever was made from the context held it alive, and so is gone.
            unsafe { (self.library.ibv_close_device)(self.raw.get()) };
        }
    }
}
