//! Reliable queue pairs, shared receive queues, and the posting of receives to either.

use std::io;
use std::ptr::null_mut;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::{CmId, CompletionQueue, Domain};
use crate::verbs::sys::*;

/// The count of retries after receiver-not-ready that means "for ever".
pub(super) const WHILE_NOT_READY: u8 = 7;
/// The code for 0.16 ms, which a sender waits after finding a shared queue empty.
const NOT_READY_DELAY: u8 = 8;

/// How a queue pair repeats a packet that gets no answer. iWARP leaves that to TCP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retries {
    /// The wait is 4.096 microseconds times 2 to this power.
    pub timeout: u8,
    pub count: u8,
}

/// What a queue pair is made from.
pub struct Shape {
    pub domain: Arc<Domain>,
    pub completions: Arc<CompletionQueue>,
    pub shared: Option<Arc<SharedQueue>>,
    pub sends: u32,
    pub receives: u32,
    pub inline: u32,
    pub retries: Retries,
}

/// One end of a connection, as the other end needs to know it when RDMA CM is not used.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Endpoint {
    pub gid: [u8; 16],
    pub number: u32,
    pub first_packet: u32,
    pub mtu: u16,
    /// Without the bit of full membership. 0 where there are none.
    pub partition: u16,
    pub lid: u16,
    /// RDMA reads that may be outstanding in either direction.
    pub reads: u16,
}

/// How packets leave this host.
#[derive(Clone, Copy, Debug)]
pub struct PathOptions {
    pub port: u8,
    pub gid_index: u8,
    pub partition_index: u16,
    /// Whether packets must carry GIDs even within a subnet, as on Ethernet.
    pub global: bool,
    pub service_level: u8,
    pub traffic_class: u8,
}

pub struct QueuePair {
    pub(super) raw: Handle<ibv_qp>,
    pub(super) post_send: Post<ibv_qp, ibv_send_wr>,
    pub number: u32,
    connection: Option<Arc<CmId>>,
    /// What the device has granted, which may be less to send inline than was asked for.
    pub shape: Shape,
}

impl QueuePair {
    /// With a `connection`, RDMA CM takes the pair through its states.
    pub fn new(mut shape: Shape, connection: Option<Arc<CmId>>) -> io::Result<Self> {
        let shared = shape.shared.as_ref();
        let mut wanted = ibv_qp_init_attr {
            send_cq: shape.completions.raw.get(),
            recv_cq: shape.completions.raw.get(),
            srq: shared.map_or(null_mut(), |shared| shared.raw.get()),
            cap: ibv_qp_cap {
                max_send_wr: shape.sends,
                max_recv_wr: shape.receives,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: shape.inline,
            },
            qp_type: IBV_QPT_RC,
            ..Zeroable::zeroed()
        };
        let domain = &shape.domain;
        // SAFETY: the pair keeps everything that `wanted` points to alive, and its connection too.
        unsafe {
            let raw = created(match &connection {
                None => (domain.library().ibv_create_qp)(domain.for_queues(), &mut wanted),
                Some(id) => {
                    let create = id.library().rdma_create_qp;
                    status(create(id.raw.get(), domain.for_queues(), &mut wanted))?;
                    (*id.raw.get()).qp
                }
            })?;
            let (number, post_send) = ((*raw.get()).qp_num, domain.context.ops().post_send);
            shape.inline = shape.inline.min(wanted.cap.max_inline_data);
            Ok(Self {
                raw,
                post_send,
                number,
                connection,
                shape,
            })
        }
    }

    fn modify(&self, mut change: ibv_qp_attr, fields: u32) -> io::Result<()> {
        // SAFETY: the pair is live, and `change` holds no pointer.
        status(unsafe {
            (self.shape.domain.library().ibv_modify_qp)(self.raw.get(), &mut change, fields as i32)
        })
    }

    /// Binds the pair to a port, after which receives may be posted.
    pub fn initialize(&self, path: PathOptions) -> io::Result<()> {
        let change = ibv_qp_attr {
            qp_state: IBV_QPS_INIT,
            port_num: path.port,
            pkey_index: path.partition_index,
            qp_access_flags: IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
            ..Zeroable::zeroed()
        };
        let port = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
        self.modify(change, IBV_QP_STATE | port)
    }

    /// Makes an initialized pair ready to receive from `theirs` and to send to it.
    pub fn connect(&self, ours: &Endpoint, theirs: &Endpoint, path: PathOptions) -> io::Result<()> {
        let other_subnet = ours.gid[..8] != theirs.gid[..8];
        let reads = ours.reads.min(theirs.reads) as u8;
        let mut change = ibv_qp_attr {
            qp_state: IBV_QPS_RTR,
            path_mtu: ours.mtu.min(theirs.mtu).into(),
            dest_qp_num: theirs.number,
            rq_psn: theirs.first_packet,
            sq_psn: ours.first_packet,
            max_dest_rd_atomic: reads,
            max_rd_atomic: reads,
            min_rnr_timer: NOT_READY_DELAY,
            timeout: self.shape.retries.timeout,
            retry_cnt: self.shape.retries.count,
            rnr_retry: WHILE_NOT_READY,
            ah_attr: ibv_ah_attr {
                grh: ibv_global_route {
                    dgid: ibv_gid { raw: theirs.gid },
                    flow_label: 0,
                    sgid_index: path.gid_index,
                    hop_limit: 64,
                    traffic_class: path.traffic_class,
                },
                dlid: theirs.lid,
                sl: path.service_level,
                is_global: u8::from(path.global || other_subnet),
                port_num: path.port,
                ..Zeroable::zeroed()
            },
            ..Zeroable::zeroed()
        };
        let route = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN;
        let receiving = IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        self.modify(change, IBV_QP_STATE | route | receiving)?;
        change.qp_state = IBV_QPS_RTS;
        let retrying = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
        let sending = IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;
        self.modify(change, IBV_QP_STATE | retrying | sending)
    }

    pub fn id(&self) -> usize {
        self.raw.get().addr()
    }

    /// Stops the pair. It acknowledges nothing more, and its requests end with errors.
    pub fn stop(&self) {
        self.enter(IBV_QPS_ERR);
    }

    /// Waits until the device has let go of a stopped pair. That may drop its completions.
    pub fn reset(&self) {
        self.enter(IBV_QPS_RESET);
    }

    fn enter(&self, qp_state: u32) {
        let change = ibv_qp_attr {
            qp_state,
            ..Zeroable::zeroed()
        };
        // Any state allows these two, so only a device that has itself stopped refuses.
        let _ = self.modify(change, IBV_QP_STATE);
    }

    /// RDMA CM leaves the delay after receiver-not-ready at its longest, 655 ms. Only a shared queue
    /// is ever not ready.
    pub fn shorten_not_ready_delay(&self) -> io::Result<()> {
        if self.shape.shared.is_none()
            || self.shape.domain.context.transport() == IBV_TRANSPORT_IWARP
        {
            return Ok(());
        }
        let change = ibv_qp_attr {
            qp_state: IBV_QPS_RTS,
            min_rnr_timer: NOT_READY_DELAY,
            ..Zeroable::zeroed()
        };
        self.modify(change, IBV_QP_STATE | IBV_QP_MIN_RNR_TIMER)
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: the pair is live, and this is its last use.
        unsafe {
            match &self.connection {
                Some(id) => (id.library().rdma_destroy_qp)(id.raw.get()),
                None => _ = (self.shape.domain.library().ibv_destroy_qp)(self.raw.get()),
            }
        }
    }
}

pub struct SharedQueue {
    raw: Handle<ibv_srq>,
    post: Post<ibv_srq, ibv_recv_wr>,
    domain: Arc<Domain>,
}

impl SharedQueue {
    /// Some kernels let bnxt_re warn only of a queue that was made with a `level`.
    pub fn new(domain: &Arc<Domain>, receives: u32, level: u32) -> io::Result<Arc<Self>> {
        let post = domain.context.ops().post_srq_recv;
        let post = post.ok_or(io::ErrorKind::Unsupported)?;
        let attr = ibv_srq_attr {
            max_wr: receives,
            max_sge: 1,
            srq_limit: level,
        };
        let mut wanted = ibv_srq_init_attr {
            srq_context: null_mut(),
            attr,
        };
        // SAFETY: the domain is live.
        let raw = created(unsafe {
            (domain.library().ibv_create_srq)(domain.for_queues(), &mut wanted)
        })?;
        Ok(Arc::new(Self {
            raw,
            post,
            domain: domain.clone(),
        }))
    }

    pub fn id(&self) -> usize {
        self.raw.get().addr()
    }

    /// Asks for one device event, when fewer than `level` receives are left.
    pub fn warn_below(&self, level: u32) -> io::Result<()> {
        let mut change = ibv_srq_attr {
            srq_limit: level,
            ..Zeroable::zeroed()
        };
        let modify = self.domain.library().ibv_modify_srq;
        // SAFETY: the queue is live.
        status(unsafe { modify(self.raw.get(), &mut change, IBV_SRQ_LIMIT as i32) })
    }
}

impl Drop for SharedQueue {
    fn drop(&mut self) {
        // SAFETY: its queue pairs held it alive, and so are gone.
        unsafe { (self.domain.library().ibv_destroy_srq)(self.raw.get()) };
    }
}

/// Where receives are posted.
pub trait ReceiveQueue {
    /// # Safety
    /// `first` starts a valid chain of requests.
    unsafe fn post_chain(&self, first: *mut ibv_recv_wr) -> i32;

    /// Posts each buffer under its work request id, many to a call.
    fn post_receives(&self, buffers: impl Iterator<Item = (u64, ibv_sge)>) -> io::Result<()> {
        const CHAIN: usize = 32;
        let mut buffers = buffers.peekable();
        let mut chain = [std::mem::MaybeUninit::<(ibv_recv_wr, ibv_sge)>::uninit(); CHAIN];
        let chain = chain.as_mut_ptr().cast::<(ibv_recv_wr, ibv_sge)>();
        while buffers.peek().is_some() {
            // SAFETY: at most CHAIN links are written, at least one is, and the last ends the chain.
            status(unsafe {
                let mut last = chain;
                for (index, (wr_id, buffer)) in buffers.by_ref().take(CHAIN).enumerate() {
                    let link = chain.add(index);
                    let request = ibv_recv_wr {
                        wr_id,
                        next: null_mut(),
                        sg_list: &raw mut (*link).1,
                        num_sge: 1,
                    };
                    (*last).0.next = &raw mut (*link).0;
                    link.write((request, buffer));
                    last = link;
                }
                self.post_chain(&raw mut (*chain).0)
            })?;
        }
        Ok(())
    }
}

impl ReceiveQueue for QueuePair {
    unsafe fn post_chain(&self, first: *mut ibv_recv_wr) -> i32 {
        // SAFETY: the pair is live, and the caller vouches for the chain.
        unsafe {
            (self.shape.domain.context.ops().post_recv)(self.raw.get(), first, &mut null_mut())
        }
    }
}

impl ReceiveQueue for SharedQueue {
    unsafe fn post_chain(&self, first: *mut ibv_recv_wr) -> i32 {
        // SAFETY: the queue is live, and the caller vouches for the chain.
        unsafe { (self.post)(self.raw.get(), first, &mut null_mut()) }
    }
}
