//! A stand-in for libibverbs and its devices, within one thread.
//!
//! It is stricter than a card: it panics at an overfull queue, a bad key or a stale registration.
//! With a seed it holds requests back, lets queue pairs overtake each other and sends overtake reads,
//! and lands the end of a write before its start.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ffi::{c_char, c_int, c_void};
use std::ops::Range;
use std::os::fd::{BorrowedFd, IntoRawFd};
use std::ptr::null_mut;

use bytemuck::Zeroable;
use rustix::event::{EventfdFlags, eventfd};

use super::newer_ops::{self, NewerOps};
use crate::verbs::sys::*;

/// "plain" has no shared receive queues and sends nothing inline. "short" grants less than is asked.
/// "bcom0" is Broadcom's, and "mlnx0" Mellanox's.
const DEVICES: [&str; 6] = ["card0", "card1", "plain", "short", "bcom0", "mlnx0"];

const PARTITIONS: [u16; 5] = [0x7fff, 0, 0x8005, 0x0006, 0xffff];

struct Memory {
    range: Range<u64>,
    access: u32,
    domain: usize,
    is_stale: bool,
}

#[derive(Default)]
struct Receives {
    posted: VecDeque<(u64, ibv_sge)>,
    capacity: usize,
    limit: usize,
}

struct Completions {
    entries: VecDeque<ibv_wc>,
    capacity: usize,
    channel: c_int,
    is_armed: bool,
}

struct Send {
    request: ibv_send_wr,
    buffer: ibv_sge,
    inline: Vec<u8>,
    is_torn: bool,
}

struct Pair {
    raw: ibv_qp,
    capacity: ibv_qp_cap,
    remote: u32,
    sends: VecDeque<Send>,
    /// Requests that no completion has accounted for.
    unaccounted: u32,
    unsignalled: u32,
    is_broken: bool,
    /// Its next request is carried out, and then fails.
    loses_acknowledgement: bool,
}

#[derive(Default)]
pub struct World {
    /// Holds requests until [`World::carry_some`].
    pub delays: Option<fastrand::Rng>,
    pub not_ready: u64,
    /// Registrations longer than this are refused.
    pub largest_registration: Option<usize>,
    /// Requests on this device get no answer.
    pub dead_device: Option<&'static str>,
    /// Requests neither end nor fail, as on a device that retries for ever.
    pub is_cut: bool,
    /// How many queue pairs a rank may have.
    pub most_pairs: Option<usize>,
    /// Shared queues take a limit, but never warn.
    pub ignores_limits: bool,
    /// Where the devices' sysfs folders are.
    pub sysfs: std::path::PathBuf,
    pub newer_ops: NewerOps,
    next_number: u32,
    memory: BTreeMap<u32, Memory>,
    pairs: BTreeMap<u32, Pair>,
    /// By the address of the queue pair or shared queue.
    receives: BTreeMap<usize, Receives>,
    completions: BTreeMap<usize, Completions>,
    events: BTreeMap<usize, VecDeque<ibv_async_event>>,
}

thread_local! {
    static WORLD: RefCell<World> = RefCell::default();
}

pub fn world<T>(act: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(act)
}

/// The stand-in's objects are never freed.
pub fn leak<T>(object: T) -> *mut T {
    Box::into_raw(Box::new(object))
}

fn new_fd() -> c_int {
    eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::SEMAPHORE)
        .unwrap()
        .into_raw_fd()
}

unsafe fn signal(fd: c_int) {
    rustix::io::write(BorrowedFd::borrow_raw(fd), &1u64.to_ne_bytes()).unwrap();
}

unsafe fn take_signal(fd: c_int) -> bool {
    rustix::io::read(BorrowedFd::borrow_raw(fd), &mut [0; 8]).is_ok()
}

unsafe fn name(context: *mut ibv_context) -> &'static str {
    DEVICES[(*(*context).device).ops[0]]
}

/// The bytes that the process has allocated and not freed.
pub fn heap_bytes() -> usize {
    // SAFETY: the call has no precondition.
    let heap = unsafe { libc::mallinfo2() };
    heap.uordblks + heap.hblkhd
}

impl World {
    /// Notes that addresses have new pages, which earlier registrations do not reach.
    pub fn replace_pages(&mut self, pages: Range<u64>) {
        for memory in self.memory.values_mut() {
            memory.is_stale |= memory.range.start < pages.end && pages.start < memory.range.end;
        }
    }

    /// Lets each queue pair carry out a few requests, or none.
    pub fn carry_some(&mut self) {
        for number in self.pairs.keys().copied().collect::<Vec<_>>() {
            let delays = self.delays.as_mut();
            let steps = delays.map_or(usize::MAX, |random| random.usize(..8).saturating_sub(3));
            // SAFETY: every address is checked against a live registration first.
            (0..steps).all(|_| unsafe { self.carry_one(number) });
        }
    }

    /// Has some queue pair fail at its next request, before or after that has arrived.
    pub fn break_pair(&mut self, random: &mut fastrand::Rng) {
        let chosen = random.usize(..self.pairs.len().max(1));
        match self.pairs.values_mut().nth(chosen) {
            Some(pair) if random.bool() => pair.is_broken = true,
            Some(pair) => pair.loses_acknowledgement = true,
            None => {}
        }
    }

    /// What mlx5's provider would allocate for a domain's queue pairs and completion queues. A send
    /// takes 192 bytes beside its inline data, in blocks of 64 that each have 16 of bookkeeping.
    pub fn provider_bytes(&self, pair: u32) -> usize {
        let domain = self.pairs[&pair].raw.pd;
        let pairs = self.pairs.values().filter(|it| it.raw.pd == domain);
        let mut queues = BTreeMap::new();
        let send_queue = |pair: &Pair| {
            let completions = self.completions[&pair.raw.send_cq.addr()].capacity;
            queues.insert(pair.raw.send_cq, (completions + 1).next_power_of_two() * 64);
            let send = (192 + 4 + pair.capacity.max_inline_data).next_multiple_of(64);
            (send * pair.capacity.max_send_wr).next_power_of_two() as usize / 64 * (64 + 16)
        };
        pairs.map(send_queue).sum::<usize>() + queues.values().sum::<usize>()
    }

    /// Whether each queue pair is in a thread domain.
    pub fn pairs_unlocked(&self) -> impl Iterator<Item = bool> {
        (self.pairs.values()).map(|it| self.newer_ops.parents.contains_key(&it.raw.pd.addr()))
    }

    /// The access flags of every registration.
    pub fn accesses(&self) -> impl Iterator<Item = u32> {
        self.memory.values().map(|it| it.access)
    }

    /// Fails the device under the newest queue pair.
    pub fn break_device(&mut self) {
        let context = self.pairs.last_key_value().unwrap().1.raw.context;
        // SAFETY: a queue pair keeps its context open.
        unsafe { self.raise(context, IBV_EVENT_DEVICE_FATAL, 0) }
    }

    unsafe fn raise(&mut self, context: *mut ibv_context, event_type: u32, element: usize) {
        let events = self.events.entry(context.addr()).or_default();
        events.push_back(ibv_async_event {
            element,
            event_type,
        });
        signal((*context).async_fd);
    }

    fn checked(&self, pair: u32, address: u64, len: u32, key: u32, access: u32) -> *mut u8 {
        let memory = self.memory.get(&key).expect("the key is not registered");
        assert!(!memory.is_stale, "a stale registration was used");
        let made_in = self.pairs[&pair].raw.pd.addr();
        let domain = *self.newer_ops.parents.get(&made_in).unwrap_or(&made_in);
        assert_eq!(memory.domain, domain, "the key is another port's");
        assert_eq!(memory.access & access, access, "the access is not allowed");
        assert!(memory.range.start <= address && address + u64::from(len) <= memory.range.end);
        std::ptr::with_exposed_provenance_mut(address as usize)
    }

    unsafe fn complete(&mut self, pair: u32, wr_id: u64, status: u32, byte_len: u32) {
        let address = self.pairs[&pair].raw.send_cq.addr();
        let queue = self.completions.get_mut(&address).unwrap();
        assert!(
            queue.entries.len() < queue.capacity,
            "a completion queue overflowed"
        );
        queue.entries.push_back(ibv_wc {
            wr_id,
            status,
            byte_len,
            qp_num: pair,
            ..Zeroable::zeroed()
        });
        if std::mem::take(&mut queue.is_armed) {
            signal(queue.channel);
        }
    }

    unsafe fn carry_one(&mut self, number: u32) -> bool {
        if self.is_cut {
            return false;
        }
        let pair = self.pairs.get_mut(&number).unwrap();
        let opcodes = [0, 1].map(|at| pair.sends.get(at).map(|send| send.request.opcode));
        if opcodes == [Some(IBV_WR_RDMA_READ), Some(IBV_WR_SEND)]
            && self.delays.as_mut().is_some_and(fastrand::Rng::bool)
        {
            pair.sends.swap(0, 1);
        }
        let Some(mut send) = pair.sends.pop_front() else {
            return false;
        };
        let (remote, context, was_broken) = (pair.remote, pair.raw.context, pair.is_broken);
        if was_broken
            || self.pairs.get(&remote).is_none_or(|it| it.is_broken)
            || self.dead_device == Some(name(context))
        {
            self.pairs.get_mut(&number).unwrap().is_broken = true;
            let status = if was_broken {
                IBV_WC_WR_FLUSH_ERR
            } else {
                IBV_WC_RETRY_EXC_ERR
            };
            self.complete(number, send.request.wr_id, status, 0);
            return true;
        }
        let is_done = self.execute(number, remote, &mut send);
        let pair = self.pairs.get_mut(&number).unwrap();
        if !is_done {
            pair.sends.push_front(send);
            return false;
        }
        if pair.loses_acknowledgement {
            pair.is_broken = true;
            self.complete(number, send.request.wr_id, IBV_WC_RETRY_EXC_ERR, 0);
            return true;
        }
        pair.unsignalled += 1;
        if send.request.send_flags & IBV_SEND_SIGNALED != 0 {
            pair.unaccounted -= std::mem::take(&mut pair.unsignalled);
            self.complete(number, send.request.wr_id, IBV_WC_SUCCESS, 0);
        }
        true
    }

    unsafe fn execute(&mut self, number: u32, remote: u32, send: &mut Send) -> bool {
        let (request, ibv_sge { addr, lkey, .. }) = (send.request, send.buffer);
        let (opcode, remote_addr, rkey) = (request.opcode, request.remote_addr, request.rkey);
        let len = send.buffer.length;
        let local = match (send.inline.is_empty(), opcode == IBV_WR_RDMA_READ) {
            (true, writes) => self.checked(number, addr, len, lkey, writes.into()),
            (false, _) => send.inline.as_mut_ptr(),
        };
        if opcode == IBV_WR_RDMA_READ {
            let source = self.checked(remote, remote_addr, len, rkey, IBV_ACCESS_REMOTE_READ);
            local.copy_from(source, len as usize);
            return true;
        }
        if opcode == IBV_WR_RDMA_WRITE {
            let target = self.checked(remote, remote_addr, len, rkey, IBV_ACCESS_REMOTE_WRITE);
            send.is_torn = !send.is_torn && self.delays.as_mut().is_some_and(fastrand::Rng::bool);
            let skipped = if send.is_torn { len as usize / 2 } else { 0 };
            target
                .add(skipped)
                .copy_from(local.add(skipped), len as usize - skipped);
            return !send.is_torn;
        }
        let pair = self.pairs[&remote].raw;
        let (srq, own) = (pair.srq.addr(), pair.qp_context.addr());
        let address = if pair.srq.is_null() { own } else { srq };
        let queue = self.receives.get_mut(&address).unwrap();
        let Some((id, buffer)) = queue.posted.pop_front() else {
            self.not_ready += 1;
            return false;
        };
        if queue.posted.len() < queue.limit && !self.ignores_limits {
            queue.limit = 0;
            self.raise(pair.context, IBV_EVENT_SRQ_LIMIT_REACHED, srq);
        }
        assert!(len <= buffer.length, "a packet outgrew its buffer");
        let access = IBV_ACCESS_LOCAL_WRITE;
        let target = self.checked(remote, buffer.addr, len, buffer.lkey, access);
        target.copy_from(local, len as usize);
        self.complete(remote, id, IBV_WC_SUCCESS, len);
        true
    }
}

// The four calls on a message's way. An instruction count leaves out whatever lies below a `hot_*`.

unsafe extern "C" fn hot_post_send(
    raw: *mut ibv_qp,
    mut next: *mut ibv_send_wr,
    _: *mut *mut ibv_send_wr,
) -> c_int {
    world(|world| {
        let number = (*raw).qp_num;
        let pair = world.pairs.get_mut(&number).unwrap();
        while let Some(&request) = next.as_ref() {
            let buffer = *request.sg_list;
            assert_ne!(buffer.length, 0, "a length of 0 can mean 2 GiB");
            let mut inline = Vec::new();
            if request.send_flags & IBV_SEND_INLINE != 0 {
                assert!(buffer.length <= pair.capacity.max_inline_data);
                let (start, len) = (buffer.addr as *const u8, buffer.length as usize);
                inline.extend(std::slice::from_raw_parts(start, len));
            }
            pair.unaccounted += 1;
            assert!(
                pair.unaccounted <= pair.capacity.max_send_wr,
                "a send queue overflowed"
            );
            pair.sends.push_back(Send {
                request,
                buffer,
                inline,
                is_torn: false,
            });
            next = request.next;
        }
        while world.delays.is_none() && world.carry_one(number) {}
    });
    0
}

unsafe extern "C" fn hot_post_receive<Queue>(
    raw: *mut Queue,
    mut next: *mut ibv_recv_wr,
    _: *mut *mut ibv_recv_wr,
) -> c_int {
    world(|world| {
        let queue = world.receives.get_mut(&raw.addr()).unwrap();
        while let Some(request) = next.as_ref() {
            assert!(
                queue.posted.len() < queue.capacity,
                "a receive queue overflowed"
            );
            queue.posted.push_back((request.wr_id, *request.sg_list));
            next = request.next;
        }
    });
    0
}

pub unsafe fn add_completions<T>(
    raw: *mut T,
    capacity: usize,
    channel: *mut ibv_comp_channel,
) -> *mut T {
    let queue = Completions {
        entries: VecDeque::new(),
        capacity,
        channel: (*channel).fd,
        is_armed: false,
    };
    world(|world| world.completions.insert(raw.addr(), queue));
    raw
}

pub unsafe extern "C" fn hot_poll(raw: *mut ibv_cq, most: c_int, into: *mut ibv_wc) -> c_int {
    world(|world| {
        let entries = &mut world.completions.get_mut(&raw.addr()).unwrap().entries;
        let found = entries.len().min(most as usize);
        entries
            .drain(..found)
            .enumerate()
            .for_each(|(index, entry)| into.add(index).write(entry));
        found as c_int
    })
}

unsafe extern "C" fn hot_notify(raw: *mut ibv_cq, _: c_int) -> c_int {
    world(|world| world.completions.get_mut(&raw.addr()).unwrap().is_armed = true);
    0
}

macro_rules! library {
    ($(fn $name:ident($($argument:tt: $type:ty),*) $(-> $result:ty)? $body:block)+) => {
        $(unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? $body)+
        pub static LIBRARY: Ibverbs = Ibverbs { $($name),+ };
    };
}

library! {
    fn ibv_get_device_list(count: *mut c_int) -> *mut *mut ibv_device {
        *count = DEVICES.len() as c_int;
        leak([0, 1, 2, 3, 4, 5].map(|index| {
            let mut device = ibv_device { ops: [index; 2], ..Zeroable::zeroed() };
            device.name[..5].copy_from_slice(bytemuck::cast_slice(DEVICES[index].as_bytes()));
            let folder = world(|world| world.sysfs.join(DEVICES[index]));
            let folder = folder.as_os_str().as_encoded_bytes();
            device.ibdev_path[..folder.len()].copy_from_slice(bytemuck::cast_slice(folder));
            leak(device)
        }))
        .cast()
    }
    fn ibv_free_device_list(_: *mut *mut ibv_device) {}
    fn ibv_open_device(device: *mut ibv_device) -> *mut ibv_context {
        let ops = ibv_context_ops {
            before_poll_cq: [0; 11],
            poll_cq: hot_poll,
            req_notify_cq: hot_notify,
            before_post_srq_recv: [0; 7],
            post_srq_recv: Some(hot_post_receive),
            before_post_send: [0; 4],
            post_send: hot_post_send,
            post_recv: hot_post_receive,
            after_post_recv: [0; 5],
        };
        let mutex = libc::PTHREAD_MUTEX_INITIALIZER;
        newer_ops::extend(ibv_context { device, ops, cmd_fd: -1, async_fd: new_fd(), num_comp_vectors: 1, mutex, abi_compat: 0 })
    }
    fn ibv_close_device(context: *mut ibv_context) -> c_int { libc::close((*context).async_fd) }
    fn ibv_query_device(context: *mut ibv_context, limits: *mut ibv_device_attr) -> c_int {
        *limits = ibv_device_attr {
            vendor_id: match name(context) { "bcom0" => 0x14e4, "mlnx0" => 0x02c9, _ => 0 },
            max_qp: world(|world| world.most_pairs).unwrap_or(1 << 18) as c_int,
            max_qp_wr: 4096, max_cqe: 16384, max_qp_rd_atom: 16, max_qp_init_rd_atom: 16,
            max_srq: (name(context) != "plain").into(), max_srq_wr: 4096, phys_port_cnt: 1,
            ..Zeroable::zeroed()
        };
        0
    }
    fn ibv_query_port(_: *mut ibv_context, _: u8, port: *mut ibv_port_attr) -> c_int {
        *port = ibv_port_attr { state: IBV_PORT_ACTIVE, max_msg_sz: 1 << 30, pkey_tbl_len: PARTITIONS.len() as u16, ..Zeroable::zeroed() };
        0
    }
    fn ibv_query_gid(_: *mut ibv_context, _: u8, index: c_int, gid: *mut ibv_gid) -> c_int {
        (*gid).raw = [1; 16];
        index
    }
    fn ibv_query_pkey(_: *mut ibv_context, _: u8, index: c_int, key: *mut u16) -> c_int {
        *key = PARTITIONS[index as usize].to_be();
        0
    }
    fn ibv_get_async_event(context: *mut ibv_context, event: *mut ibv_async_event) -> c_int {
        if !take_signal((*context).async_fd) {
            return -1;
        }
        *event = world(|world| world.events.get_mut(&context.addr())?.pop_front()).unwrap();
        0
    }
    fn ibv_ack_async_event(_: *mut ibv_async_event) {}
    fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd { leak(ibv_pd { context }) }
    fn ibv_dealloc_pd(pd: *mut ibv_pd) -> c_int { world(|world| world.newer_ops.parents.remove(&pd.addr())); 0 }
    fn ibv_reg_mr(pd: *mut ibv_pd, addr: *mut c_void, length: usize, access: c_int) -> *mut ibv_mr {
        world(|world| {
            if world.largest_registration.is_some_and(|most| length > most) {
                *libc::__errno_location() = libc::ENOMEM;
                return null_mut();
            }
            world.next_number += 1;
            let (key, start) = (world.next_number, addr.addr() as u64);
            let memory = Memory { range: start..start + length as u64, access: access as u32, domain: pd.addr(), is_stale: false };
            world.memory.insert(key, memory);
            leak(ibv_mr { lkey: key, rkey: key, ..Zeroable::zeroed() })
        })
    }
    fn ibv_dereg_mr(raw: *mut ibv_mr) -> c_int { world(|world| world.memory.remove(&(*raw).lkey).is_none().into()) }
    fn ibv_create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel { leak(ibv_comp_channel { context, fd: new_fd() }) }
    fn ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int { libc::close((*channel).fd) }
    fn ibv_create_cq(context: *mut ibv_context, entries: c_int, _: *mut c_void, channel: *mut ibv_comp_channel, _: c_int) -> *mut ibv_cq {
        add_completions(leak(ibv_cq { context }), entries as usize, channel)
    }
    fn ibv_destroy_cq(_: *mut ibv_cq) -> c_int { 0 }
    fn ibv_get_cq_event(channel: *mut ibv_comp_channel, _: *mut *mut ibv_cq, _: *mut *mut c_void) -> c_int {
        c_int::from(take_signal((*channel).fd)) - 1
    }
    fn ibv_ack_cq_events(_: *mut ibv_cq, _: u32) {}
    fn ibv_create_srq(pd: *mut ibv_pd, wanted: *mut ibv_srq_init_attr) -> *mut ibv_srq {
        let raw = leak(ibv_srq { context: (*pd).context });
        let queue = Receives { capacity: (*wanted).attr.max_wr as usize, ..Receives::default() };
        world(|world| world.receives.insert(raw.addr(), queue));
        raw
    }
    fn ibv_modify_srq(raw: *mut ibv_srq, change: *mut ibv_srq_attr, _: c_int) -> c_int {
        world(|world| world.receives.get_mut(&raw.addr()).unwrap().limit = (*change).srq_limit as usize);
        0
    }
    fn ibv_destroy_srq(_: *mut ibv_srq) -> c_int { 0 }
    fn ibv_create_qp(pd: *mut ibv_pd, wanted: *mut ibv_qp_init_attr) -> *mut ibv_qp {
        let context = (*pd).context;
        if name(context) == "short" {
            (*wanted).cap.max_inline_data = 32;
        }
        let ibv_qp_init_attr { send_cq, srq, cap, .. } = *wanted;
        if name(context) == "plain" && cap.max_inline_data != 0 {
            return null_mut();
        }
        world(|world| {
            if world.most_pairs.is_some_and(|most| world.pairs.values().filter(|it| it.raw.context == context).count() >= most) {
                *libc::__errno_location() = libc::ENOMEM;
                return null_mut();
            }
            world.next_number += 1;
            let raw = leak(ibv_qp { context, pd, send_cq, srq, qp_num: world.next_number, ..Zeroable::zeroed() });
            (*raw).qp_context = raw.cast();
            world.receives.insert(raw.addr(), Receives { capacity: cap.max_recv_wr as usize, ..Receives::default() });
            let pair = Pair { raw: *raw, capacity: cap, remote: 0, sends: VecDeque::new(), unaccounted: 0, unsignalled: 0, is_broken: false, loses_acknowledgement: false };
            world.pairs.insert(world.next_number, pair);
            raw
        })
    }
    fn ibv_modify_qp(raw: *mut ibv_qp, change: *mut ibv_qp_attr, _: c_int) -> c_int {
        world(|world| {
            if (*change).qp_state == IBV_QPS_ERR && !(*raw).srq.is_null() && name((*raw).context) == "mlnx0" {
                world.raise((*raw).context, IBV_EVENT_QP_LAST_WQE_REACHED, raw.expose_provenance());
            }
            let pair = world.pairs.get_mut(&(*raw).qp_num).unwrap();
            match (*change).qp_state {
                IBV_QPS_ERR | IBV_QPS_RESET => pair.is_broken = true,
                _ => pair.remote = (*change).dest_qp_num,
            }
        });
        0
    }
    fn ibv_destroy_qp(raw: *mut ibv_qp) -> c_int { world(|world| world.pairs.remove(&(*raw).qp_num).is_none().into()) }
    fn ibv_wc_status_str(_: u32) -> *const c_char { c"retry exceeded".as_ptr() }
    fn ibv_fork_init() -> c_int { 0 }
}
