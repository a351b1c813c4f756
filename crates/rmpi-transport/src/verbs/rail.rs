//! One port in use, with its protection domain and completion queues.

use std::io;
use std::sync::Arc;

use rmpi_job::Settings;

use super::device::{
    CompletionChannel, CompletionQueue, Domain, Endpoint, MAX_INLINE, PathOptions, Pinned,
    QueuePair, ReadDepths, Retries, Shape, Use, pinning_failure,
};
use super::discovery::{Network, Port};
use super::packet::Header;
use super::packet_memory::PacketMemory;
use super::plan::Plan;
use super::quirks;
use super::sys::{IBV_PORT_ACTIVE, IBV_QPF_GRH_REQUIRED, ibv_sge};
use crate::session::{Cause, Fault};

const FIRST_QUEUE_ENTRIES: u32 = 1023;
const MOST_READS: i32 = 16;
/// The most that the field holds. Soft-RoCE takes it for "for ever".
const MOST_RETRIES: u8 = 7;
/// 268 ms, so that a device gives a path up within seconds, and the session can try another.
/// Soft-RoCE waits this long after a lost packet of a read; less fires on a busy host.
const TIMEOUT: u8 = 16;

pub fn port_down() -> Fault {
    Cause::Down.because("the port is down. Check its cable and its switch")
}

pub struct Rail {
    pub port: Port,
    pub domain: Arc<Domain>,
    pub channel: Arc<CompletionChannel>,
    /// Not every device can resize one, so a full queue is joined by a larger one.
    pub completions: Vec<Arc<CompletionQueue>>,
    /// The size of each, and how much of it no lane has a claim on.
    room: Vec<(u32, u32)>,
    pub memory: PacketMemory,
    /// Set from the device's word of it until the port is seen to be active again.
    pub is_down: bool,
    /// Why no lane can be made here any more.
    pub breakdown: Option<String>,
    pub path: PathOptions,
    /// Unless the choice is the kernel's.
    pub traffic_class: Option<u8>,
    pub is_soft_roce: bool,
    most_inline: usize,
    pub why_not_inline: Option<String>,
    timeout: u8,
    /// A hello, then a byte for reads whose result does not matter.
    scratch: Pinned,
    pub rdma_bytes: u64,
}

impl Rail {
    pub fn new(port: Port, plan: &Plan, settings: &Settings) -> io::Result<Rail> {
        let ((gid_index, _), (partition_index, _)) = (port.gid, port.partition);
        let traffic_class = (settings.verbs_traffic_class).or_else(|| port.traffic_class());
        let why_not_inline =
            quirks::why_not_inline(&port).filter(|_| settings.verbs_max_inline.is_none());
        let most_inline = match why_not_inline {
            Some(_) => 0,
            None => settings.verbs_max_inline.unwrap_or(MAX_INLINE),
        };
        let (may_relax, drops_locks) = (
            settings.verbs_relaxed_ordering,
            quirks::can_drop_locks(&port),
        );
        let domain = Domain::new(port.context.clone(), may_relax, drops_locks)?;
        Ok(Rail {
            channel: CompletionChannel::new(&port.context)?,
            completions: Vec::new(),
            room: Vec::new(),
            memory: PacketMemory::new(&domain, plan),
            is_down: false,
            breakdown: None,
            path: PathOptions {
                port: port.number,
                gid_index,
                partition_index,
                global: port.network != Network::InfiniBand
                    || port.state.flags & IBV_QPF_GRH_REQUIRED != 0
                    || settings.verbs_gid_index.is_some(),
                service_level: settings.verbs_service_level,
                traffic_class: traffic_class.unwrap_or(0),
            },
            traffic_class,
            most_inline,
            why_not_inline,
            is_soft_roce: port.network == Network::Roce && port.is_software(),
            timeout: settings.verbs_timeout.unwrap_or(TIMEOUT),
            scratch: Pinned::new(&domain, Header::BYTES + 1, Use::Fetched)?,
            rdma_bytes: 0,
            port,
            domain,
        })
    }

    /// A completion queue that cannot overflow with `entries` more. Any one queue may also get all
    /// `shared` receives. No more than `lanes` such claims are expected at once.
    pub fn completions_for(
        &mut self,
        entries: u32,
        shared: u32,
        lanes: usize,
    ) -> io::Result<Arc<CompletionQueue>> {
        if self.room.iter().all(|&(_, free)| free < entries) {
            let most = self.port.limits.max_cqe as u32;
            let least = entries + shared;
            if least > most {
                let name = &self.port.name;
                return Err(io::Error::other(format!(
                    "the receive queues need {least} completions, but {most} are the most on {name}. Use fewer buffers"
                )));
            }
            let claimed: u32 = self
                .room
                .iter()
                .map(|(size, free)| size - free - shared)
                .sum();
            let to_come = lanes
                .saturating_mul(entries as usize)
                .saturating_sub(claimed as usize);
            let enough = to_come
                .max(claimed as usize / 4)
                .saturating_add(shared as usize);
            let size = ((4 * self.largest_queue()).min(enough) as u32)
                .max(FIRST_QUEUE_ENTRIES)
                .max(least + 3 * entries)
                .min(most);
            let queue =
                CompletionQueue::new(&self.channel, size, quirks::can_drop_locks(&self.port));
            self.completions
                .push(queue.map_err(|error| pinning_failure("create a completion queue", error))?);
            self.room.push((size, size - shared));
        }
        let queue = self.room.iter().position(|&(_, free)| free >= entries);
        let queue = queue.expect("one has just been made");
        self.room[queue].1 -= entries;
        Ok(self.completions[queue].clone())
    }

    /// Gives back what [`Rail::completions_for`] claimed.
    pub fn release_completions(&mut self, queue: &Arc<CompletionQueue>, entries: u32) {
        let at = self
            .completions
            .iter()
            .position(|it| Arc::ptr_eq(it, queue));
        self.room[at.expect("queues are never dropped")].1 += entries;
    }

    /// Fails unless lanes can be made here. A port that is back may have another LID.
    pub fn check_state(&mut self) -> Result<(), Fault> {
        if let Some(why) = &self.breakdown {
            return Err(Cause::Lasting.because(why));
        } else if self.is_down {
            let state = self.port.context.port(self.port.number).ok();
            let active = state.filter(|it| it.state == IBV_PORT_ACTIVE);
            self.port.state = active.ok_or_else(port_down)?;
            self.is_down = false;
        }
        Ok(())
    }

    pub fn largest_queue(&self) -> usize {
        (self.room.iter().map(|&(size, _)| size as usize).max()).unwrap_or(0)
    }

    /// Whether it is for us to notice a cut link. We can where credits make sure that nothing else
    /// holds a request up.
    pub fn needs_probes(&self, is_credited: bool) -> bool {
        is_credited && (self.is_soft_roce || self.port.network == Network::Iwarp)
    }

    pub fn retries(&self, is_credited: bool) -> Retries {
        Retries {
            timeout: self.timeout.min(31),
            count: MOST_RETRIES - u8::from(self.is_soft_roce && !is_credited),
        }
    }

    /// For a queue pair that will carry nothing.
    pub fn smallest_shape(&self, inline: usize) -> io::Result<Shape> {
        Ok(Shape {
            domain: self.domain.clone(),
            completions: CompletionQueue::new(&self.channel, 2, false)?,
            shared: None,
            sends: 1,
            receives: 1,
            inline: inline as u32,
            retries: self.retries(false),
        })
    }

    /// How many bytes the device sends inline. Verbs tell only by refusing a queue pair, or by
    /// granting it less.
    pub fn probe_inline(&self) -> io::Result<usize> {
        let granted = |inline: usize| {
            let pair = QueuePair::new(self.smallest_shape(inline)?, None)?;
            Ok(pair.shape.inline as usize)
        };
        let sizes = [MAX_INLINE, 128, 96, 64, 48].map(|size| size.min(self.most_inline));
        let found = sizes.into_iter().find_map(|inline| granted(inline).ok());
        found
            .map_or_else(|| granted(0), Ok)
            .map_err(|error| self.pair_failure(error))
    }

    /// A device that has no queue pair left gives the same error as the locked-memory limit.
    pub fn pair_failure(&self, error: io::Error) -> io::Error {
        let (name, most) = (self.port.context.name(), self.port.limits.max_qp);
        let may_be_full = matches!(error.raw_os_error(), Some(libc::ENOMEM | libc::EINVAL));
        let action = match may_be_full {
            true => format!(
                "create a queue pair, so all the {most} queue pairs of {name} may be in use on that host (`rdma resource show` counts them)"
            ),
            false => "create a queue pair".into(),
        };
        pinning_failure(&action, error)
    }

    pub fn read_depths(&self) -> ReadDepths {
        let limits = &self.port.limits;
        ReadDepths {
            issued: limits.max_qp_init_rd_atom.min(MOST_READS) as u8,
            served: limits.max_qp_rd_atom.min(MOST_READS) as u8,
        }
    }

    pub fn endpoint(&self, pair: &QueuePair) -> Endpoint {
        let reads = self.read_depths();
        Endpoint {
            gid: self.port.gid.1,
            number: pair.number,
            first_packet: fastrand::u32(..1 << 24),
            mtu: self.port.state.active_mtu as u16,
            partition: self.port.partition.1.0,
            lid: self.port.state.lid,
            reads: reads.issued.min(reads.served).into(),
        }
    }

    pub fn hello(&self) -> ibv_sge {
        self.scratch.local(0, Header::BYTES)
    }

    pub fn discarded_byte(&self) -> ibv_sge {
        self.scratch.local(Header::BYTES, 1)
    }
}
