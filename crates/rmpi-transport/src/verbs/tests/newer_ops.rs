//! The stand-in's thread domains and extended polls, which all of its devices offer.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ptr::null_mut;

use bytemuck::Zeroable;

use super::stand_in::{add_completions, hot_poll, leak, world};
use crate::verbs::sys::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lack {
    /// The context has no table of newer functions, or one from before thread domains.
    Table,
    WholeTable,
    /// These calls fail.
    ThreadDomain,
    ParentDomain,
    ExtendedQueue,
}

#[derive(Default)]
pub struct NewerOps {
    pub lack: Option<Lack>,
    pub thread_domains: usize,
    /// The protection domain of each parent domain, by address.
    pub parents: BTreeMap<usize, usize>,
    pub polls: u64,
}

#[repr(C)]
struct Queue {
    raw: ibv_cq_ex,
    /// Set while a poll is open.
    current: Option<ibv_wc>,
}

fn lacks(what: Lack) -> bool {
    world(|world| world.newer_ops.lack == Some(what))
}

pub unsafe fn extend(context: ibv_context) -> *mut ibv_context {
    let abi_compat = if lacks(Lack::Table) { 0 } else { usize::MAX };
    let table = leak(verbs_context {
        alloc_parent_domain: Some(alloc_parent_domain),
        dealloc_td: Some(dealloc_td),
        alloc_td: Some(alloc_td),
        before_create_cq_ex: [0; _],
        create_cq_ex: Some(create_cq_ex),
        before_sz: [0; _],
        sz: size_of::<verbs_context>() - usize::from(lacks(Lack::WholeTable)) * size_of::<usize>(),
        context: ibv_context {
            abi_compat,
            ..context
        },
    });
    &raw mut (*table).context
}

unsafe extern "C" fn alloc_td(context: *mut ibv_context, _: *mut ibv_td_init_attr) -> *mut ibv_td {
    if lacks(Lack::ThreadDomain) {
        return null_mut();
    }
    world(|world| world.newer_ops.thread_domains += 1);
    leak(ibv_td { context })
}

unsafe extern "C" fn dealloc_td(_: *mut ibv_td) -> c_int {
    world(|world| {
        world.newer_ops.thread_domains -= 1;
        assert!(world.newer_ops.parents.len() <= world.newer_ops.thread_domains);
    });
    0
}

unsafe extern "C" fn alloc_parent_domain(
    context: *mut ibv_context,
    wanted: *mut ibv_parent_domain_init_attr,
) -> *mut ibv_pd {
    if lacks(Lack::ParentDomain) {
        return null_mut();
    }
    assert!(!(*wanted).td.is_null());
    let raw = leak(ibv_pd { context });
    world(|world| (world.newer_ops.parents).insert(raw.addr(), (*wanted).pd.addr()));
    raw
}

unsafe extern "C" fn create_cq_ex(
    _: *mut ibv_context,
    wanted: *mut ibv_cq_init_attr_ex,
) -> *mut ibv_cq_ex {
    if lacks(Lack::ExtendedQueue) {
        return null_mut();
    }
    let raw = ibv_cq_ex {
        before_mutex: [0; _],
        mutex: libc::PTHREAD_MUTEX_INITIALIZER,
        cond: libc::PTHREAD_COND_INITIALIZER,
        before_status: [0; _],
        status: 0,
        wr_id: 0,
        start_poll,
        next_poll,
        end_poll,
        read_opcode: 0,
        read_vendor_err,
        read_byte_len,
        read_imm_data: 0,
        read_qp_num,
    };
    let queue = leak(Queue { raw, current: None });
    add_completions(queue.cast(), (*wanted).cqe as usize, (*wanted).channel)
}

unsafe fn current<'a>(queue: *mut ibv_cq_ex) -> &'a mut Option<ibv_wc> {
    &mut (*queue.cast::<Queue>()).current
}

unsafe fn advance(queue: *mut ibv_cq_ex) -> c_int {
    let mut entry = ibv_wc::zeroed();
    if hot_poll(queue.cast(), 1, &mut entry) == 0 {
        return libc::ENOENT;
    }
    ((*queue).wr_id, (*queue).status) = (entry.wr_id, entry.status);
    *current(queue) = Some(entry);
    0
}

unsafe extern "C" fn start_poll(queue: *mut ibv_cq_ex, _: *mut ibv_poll_cq_attr) -> c_int {
    assert!(current(queue).is_none(), "the last poll is still open");
    world(|world| world.newer_ops.polls += 1);
    advance(queue)
}

unsafe extern "C" fn next_poll(queue: *mut ibv_cq_ex) -> c_int {
    current(queue).expect("no poll is open");
    advance(queue)
}

unsafe extern "C" fn end_poll(queue: *mut ibv_cq_ex) {
    current(queue).take().expect("no poll is open");
}

unsafe extern "C" fn read_vendor_err(queue: *mut ibv_cq_ex) -> u32 {
    current(queue).unwrap().vendor_err
}

unsafe extern "C" fn read_byte_len(queue: *mut ibv_cq_ex) -> u32 {
    current(queue).unwrap().byte_len
}

unsafe extern "C" fn read_qp_num(queue: *mut ibv_cq_ex) -> u32 {
    current(queue).unwrap().qp_num
}
