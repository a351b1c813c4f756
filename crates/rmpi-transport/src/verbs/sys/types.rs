//! The layouts and constants that we use, under the libraries' own names.
//!
//! A structure that only the library allocates is declared as far as we read it. `layout.rs` holds
//! all of this against the system's headers.
#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_void};

use bytemuck::Zeroable;

pub const IBV_TRANSPORT_IB: c_int = 0;
pub const IBV_TRANSPORT_IWARP: c_int = 1;
pub const IBV_PORT_INIT: u32 = 2;
pub const IBV_PORT_ACTIVE: u32 = 4;
pub const IBV_LINK_LAYER_ETHERNET: u8 = 2;
pub const IBV_QPF_GRH_REQUIRED: u8 = 1;
pub const IBV_FORK_UNNEEDED: u32 = 2;

pub const IBV_ACCESS_LOCAL_WRITE: u32 = 1;
pub const IBV_ACCESS_REMOTE_WRITE: u32 = 2;
pub const IBV_ACCESS_REMOTE_READ: u32 = 4;
pub const IBV_ACCESS_RELAXED_ORDERING: u32 = 1 << 20;

pub const IBV_WC_EX_WITH_BYTE_LEN: u64 = 1;
pub const IBV_WC_EX_WITH_QP_NUM: u64 = 4;
pub const IBV_CQ_INIT_ATTR_MASK_FLAGS: u32 = 1;
pub const IBV_CREATE_CQ_ATTR_SINGLE_THREADED: u32 = 1;

pub const IBV_QPT_RC: u32 = 2;
pub const IBV_QPS_RESET: u32 = 0;
pub const IBV_QPS_INIT: u32 = 1;
pub const IBV_QPS_RTR: u32 = 2;
pub const IBV_QPS_RTS: u32 = 3;
pub const IBV_QPS_ERR: u32 = 6;

pub const IBV_QP_STATE: u32 = 1;
pub const IBV_QP_ACCESS_FLAGS: u32 = 1 << 3;
pub const IBV_QP_PKEY_INDEX: u32 = 1 << 4;
pub const IBV_QP_PORT: u32 = 1 << 5;
pub const IBV_QP_AV: u32 = 1 << 7;
pub const IBV_QP_PATH_MTU: u32 = 1 << 8;
pub const IBV_QP_TIMEOUT: u32 = 1 << 9;
pub const IBV_QP_RETRY_CNT: u32 = 1 << 10;
pub const IBV_QP_RNR_RETRY: u32 = 1 << 11;
pub const IBV_QP_RQ_PSN: u32 = 1 << 12;
pub const IBV_QP_MAX_QP_RD_ATOMIC: u32 = 1 << 13;
pub const IBV_QP_MIN_RNR_TIMER: u32 = 1 << 15;
pub const IBV_QP_SQ_PSN: u32 = 1 << 16;
pub const IBV_QP_MAX_DEST_RD_ATOMIC: u32 = 1 << 17;
pub const IBV_QP_DEST_QPN: u32 = 1 << 20;
pub const IBV_SRQ_LIMIT: u32 = 2;

pub const IBV_WR_RDMA_WRITE: u32 = 0;
pub const IBV_WR_SEND: u32 = 2;
pub const IBV_WR_RDMA_READ: u32 = 4;
pub const IBV_SEND_SIGNALED: u32 = 2;
pub const IBV_SEND_INLINE: u32 = 8;

pub const IBV_WC_SUCCESS: u32 = 0;
pub const IBV_WC_WR_FLUSH_ERR: u32 = 5;
pub const IBV_WC_REM_ACCESS_ERR: u32 = 10;
pub const IBV_WC_RETRY_EXC_ERR: u32 = 12;

pub const IBV_EVENT_CQ_ERR: u32 = 0;
pub const IBV_EVENT_QP_FATAL: u32 = 1;
pub const IBV_EVENT_DEVICE_FATAL: u32 = 8;
pub const IBV_EVENT_PORT_ERR: u32 = 10;
pub const IBV_EVENT_SRQ_ERR: u32 = 14;
pub const IBV_EVENT_SRQ_LIMIT_REACHED: u32 = 15;
pub const IBV_EVENT_QP_LAST_WQE_REACHED: u32 = 16;

pub const RDMA_PS_TCP: u32 = 0x0106;
pub const RDMA_OPTION_ID: c_int = 0;
pub const RDMA_OPTION_ID_TOS: c_int = 0;
pub const RDMA_OPTION_ID_ACK_TIMEOUT: c_int = 3;

pub const RDMA_CM_EVENT_ADDR_RESOLVED: u32 = 0;
pub const RDMA_CM_EVENT_ROUTE_RESOLVED: u32 = 2;
pub const RDMA_CM_EVENT_CONNECT_REQUEST: u32 = 4;
pub const RDMA_CM_EVENT_REJECTED: u32 = 8;
pub const RDMA_CM_EVENT_ESTABLISHED: u32 = 9;
pub const RDMA_CM_EVENT_DISCONNECTED: u32 = 10;
pub const RDMA_CM_EVENT_ADDR_CHANGE: u32 = 14;
pub const RDMA_CM_EVENT_TIMEWAIT_EXIT: u32 = 15;

/// C structures that can start as all zeros. Pointers in them are addresses, typed where we follow them.
macro_rules! structures {
    ($($(#[$attribute:meta])* $name:ident { $($field:ident: $type:ty),+ $(,)? })+) => {$(
        #[derive(Clone, Copy, Zeroable)]
        #[repr(C)]
        $(#[$attribute])*
        pub struct $name { $(pub $field: $type),+ }
    )+};
}

pub type PollCq = unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int;
pub type NotifyCq = unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int;
pub type RegisterAt =
    unsafe extern "C" fn(*mut ibv_pd, *mut c_void, usize, u64, u32) -> *mut ibv_mr;
pub type Post<Queue, Request> =
    unsafe extern "C" fn(*mut Queue, *mut Request, *mut *mut Request) -> c_int;

/// The provider's hot functions, which the headers call inline.
#[repr(C)]
pub struct ibv_context_ops {
    pub before_poll_cq: [usize; 11],
    pub poll_cq: PollCq,
    pub req_notify_cq: NotifyCq,
    pub before_post_srq_recv: [usize; 7],
    pub post_srq_recv: Option<Post<ibv_srq, ibv_recv_wr>>,
    pub before_post_send: [usize; 4],
    pub post_send: Post<ibv_qp, ibv_send_wr>,
    pub post_recv: Post<ibv_qp, ibv_recv_wr>,
    pub after_post_recv: [usize; 5],
}

#[repr(C)]
pub struct ibv_context {
    pub device: *mut ibv_device,
    pub ops: ibv_context_ops,
    pub cmd_fd: c_int,
    pub async_fd: c_int,
    pub num_comp_vectors: c_int,
    pub mutex: libc::pthread_mutex_t,
    /// All ones where the context is the end of a [`verbs_context`].
    pub abi_compat: usize,
}

pub type Create<Wanted, Object> =
    unsafe extern "C" fn(*mut ibv_context, *mut Wanted) -> *mut Object;

/// The provider's newer functions. It has grown at its start, so only the last `sz` bytes exist.
#[repr(C)]
pub struct verbs_context {
    pub alloc_parent_domain: Option<Create<ibv_parent_domain_init_attr, ibv_pd>>,
    pub dealloc_td: Option<unsafe extern "C" fn(*mut ibv_td) -> c_int>,
    pub alloc_td: Option<Create<ibv_td_init_attr, ibv_td>>,
    pub before_create_cq_ex: [usize; 8],
    pub create_cq_ex: Option<Create<ibv_cq_init_attr_ex, ibv_cq_ex>>,
    pub before_sz: [usize; 13],
    pub sz: usize,
    pub context: ibv_context,
}

pub type ReadField = unsafe extern "C" fn(*mut ibv_cq_ex) -> u32;

/// It is an [`ibv_cq`] too. A poll leaves one completion at a time in it.
#[repr(C)]
pub struct ibv_cq_ex {
    pub before_mutex: [u64; 4],
    pub mutex: libc::pthread_mutex_t,
    pub cond: libc::pthread_cond_t,
    pub before_status: [u32; 3],
    pub status: u32,
    pub wr_id: u64,
    pub start_poll: unsafe extern "C" fn(*mut ibv_cq_ex, *mut ibv_poll_cq_attr) -> c_int,
    pub next_poll: unsafe extern "C" fn(*mut ibv_cq_ex) -> c_int,
    pub end_poll: unsafe extern "C" fn(*mut ibv_cq_ex),
    pub read_opcode: usize,
    pub read_vendor_err: ReadField,
    pub read_byte_len: ReadField,
    pub read_imm_data: usize,
    pub read_qp_num: ReadField,
}

structures! {
    ibv_device {
        ops: [usize; 2], node_type: c_int, transport_type: c_int, name: [c_char; 64],
        dev_name: [c_char; 64], dev_path: [c_char; 256], ibdev_path: [c_char; 256],
    }
    ibv_device_attr {
        identity: [u64; 10], max_mr_size: u64, page_size_cap: u64, vendor_id: u32,
        part: [u32; 2], max_qp: c_int, max_qp_wr: c_int, device_cap_flags: u32, max_sge: c_int, max_sge_rd: c_int,
        max_cq: c_int, max_cqe: c_int, max_mr: c_int, max_pd: c_int, max_qp_rd_atom: c_int,
        max_ee_rd_atom: c_int, max_res_rd_atom: c_int, max_qp_init_rd_atom: c_int,
        other_limits: [c_int; 13], max_srq: c_int, max_srq_wr: c_int, max_srq_sge: c_int,
        max_pkeys: u16, local_ca_ack_delay: u8, phys_port_cnt: u8,
    }
    ibv_port_attr {
        state: u32, max_mtu: u32, active_mtu: u32, gid_tbl_len: c_int, port_cap_flags: u32,
        max_msg_sz: u32, violations: [u32; 2], pkey_tbl_len: u16, lid: u16, sm_lid: u16,
        subnet: [u8; 5], active_width: u8, active_speed: u8, phys_state: u8, link_layer: u8,
        flags: u8, port_cap_flags2: u16, active_speed_ex: u32,
    }
    #[repr(align(8))]
    ibv_gid { raw: [u8; 16] }
    ibv_async_event { element: usize, event_type: u32 }
    ibv_pd { context: *mut ibv_context }
    ibv_td { context: *mut ibv_context }
    ibv_td_init_attr { comp_mask: u32 }
    ibv_parent_domain_init_attr { pd: *mut ibv_pd, td: *mut ibv_td, comp_mask: u32, allocator: [usize; 3] }
    ibv_mr {
        context: *mut ibv_context, pd: *mut ibv_pd, addr: *mut c_void, length: usize,
        handle: u32, lkey: u32, rkey: u32,
    }
    ibv_comp_channel { context: *mut ibv_context, fd: c_int }
    ibv_cq { context: *mut ibv_context }
    ibv_cq_init_attr_ex {
        cqe: u32, cq_context: *mut c_void, channel: *mut ibv_comp_channel, comp_vector: u32,
        wc_flags: u64, comp_mask: u32, flags: u32, parent_domain: *mut ibv_pd,
    }
    ibv_poll_cq_attr { comp_mask: u32 }
    ibv_wc {
        wr_id: u64, status: u32, opcode: u32, vendor_err: u32, byte_len: u32, imm_data: u32,
        qp_num: u32, datagram_fields: [u32; 4],
    }
    ibv_srq { context: *mut ibv_context }
    ibv_srq_attr { max_wr: u32, max_sge: u32, srq_limit: u32 }
    ibv_srq_init_attr { srq_context: *mut c_void, attr: ibv_srq_attr }
    ibv_qp {
        context: *mut ibv_context, qp_context: *mut c_void, pd: *mut ibv_pd, send_cq: *mut ibv_cq,
        recv_cq: *mut ibv_cq, srq: *mut ibv_srq, handle: u32, qp_num: u32,
    }
    ibv_qp_cap {
        max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32,
        max_inline_data: u32,
    }
    ibv_qp_init_attr {
        qp_context: *mut c_void, send_cq: *mut ibv_cq, recv_cq: *mut ibv_cq, srq: *mut ibv_srq,
        cap: ibv_qp_cap, qp_type: u32, sq_sig_all: c_int,
    }
    ibv_global_route {
        dgid: ibv_gid, flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8,
    }
    ibv_ah_attr {
        grh: ibv_global_route, dlid: u16, sl: u8, src_path_bits: u8, static_rate: u8,
        is_global: u8, port_num: u8,
    }
    ibv_qp_attr {
        qp_state: u32, cur_qp_state: u32, path_mtu: u32, path_mig_state: u32, qkey: u32,
        rq_psn: u32, sq_psn: u32, dest_qp_num: u32, qp_access_flags: u32, cap: ibv_qp_cap,
        ah_attr: ibv_ah_attr, alt_ah_attr: ibv_ah_attr, pkey_index: u16, alt_pkey_index: u16,
        en_sqd_async_notify: u8, sq_draining: u8, max_rd_atomic: u8, max_dest_rd_atomic: u8,
        min_rnr_timer: u8, port_num: u8, timeout: u8, retry_cnt: u8, rnr_retry: u8,
        alt_port_num: u8, alt_timeout: u8, rate_limit: u32,
    }
    ibv_sge { addr: u64, length: u32, lkey: u32 }
    ibv_recv_wr { wr_id: u64, next: *mut ibv_recv_wr, sg_list: *mut ibv_sge, num_sge: c_int }
    ibv_send_wr {
        wr_id: u64, next: *mut ibv_send_wr, sg_list: *mut ibv_sge, num_sge: c_int, opcode: u32,
        send_flags: u32, imm_data: u32, remote_addr: u64, rkey: u32, other_opcodes: [u64; 9],
    }

    rdma_event_channel { fd: c_int }
    rdma_cm_id {
        verbs: *mut ibv_context, channel: *mut rdma_event_channel, context: *mut c_void,
        qp: *mut ibv_qp, route: [u64; 39], ps: u32, port_num: u8,
    }
    rdma_conn_param {
        private_data: *const c_void, private_data_len: u8, responder_resources: u8,
        initiator_depth: u8, flow_control: u8, retry_count: u8, rnr_retry_count: u8, srq: u8,
        qp_num: u32,
    }
    rdma_cm_event {
        id: *mut rdma_cm_id, listen_id: *mut rdma_cm_id, event: u32, status: c_int,
        param: rdma_conn_param,
    }
}
