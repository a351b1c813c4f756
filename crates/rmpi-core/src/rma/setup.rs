//! Making a window: the ranks describe their parts, each host shares one segment, and every rank
//! picks its route to every other.
//!
//! A host's segment begins with a [`Control`] for each of its ranks. The parts of an allocated or
//! shared window follow, or else a [`Mailbox`] for each origin and target. A rank that the kernel
//! keeps out of the segment makes one of its own, and is then reached like a rank of another host.

use std::io;
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, Zeroable};
use rmpi_datatype::{Buffer, Datatype};
use rmpi_job::Kind;
use rmpi_transport::shm;

use super::command::Channels;
use super::control::Control;
use super::desk::Desk;
use super::gate::Visitor;
use super::mailbox::Mailbox;
use super::memory::{Extent, Own, SharedControl, bytes_of};
use super::neighbour::Courier;
use super::remote::Remote;
use super::server::Server;
use super::{Route, Service, Target, Window};
use crate::{
    Allocation, Collective, Comm, Error, ErrorClass, Rank, Result, Segment, Ticket, WindowKey,
};

/// Allocated parts begin on pages of their own, so each lies near the rank that touches it first.
const PAGE: usize = 4096;
/// Mailboxes take address space with the square of the ranks on a host, though memory only when used.
const MOST_RANKS_WITH_MAILBOXES: usize = 64;

/// Where this rank's part of a window comes from. All ranks choose the same kind.
#[derive(Clone, Debug)]
pub enum Memory {
    /// Contiguous bytes of the program's, which stay valid until the window is freed.
    Created(Buffer),
    /// This many new zero bytes.
    Allocated(usize),
    /// This many new zero bytes, directly after the previous rank's, which every rank can address.
    Shared(usize),
    /// None until the program attaches some.
    Dynamic,
}

/// What a rank says of its part.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Offer {
    kind: usize,
    bytes: usize,
    unit: usize,
    /// The shared allocation that holds a created part, or zeroes.
    allocation: Ticket,
    offset_in_allocation: usize,
}

/// What came of a rank's attempts to share memory.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Outcome {
    /// Why it has no memory at all, as an error number, or zero.
    refusal: i32,
    in_host_segment: u32,
    maps_everyone: u64,
}

/// The ranks that use one segment, and where their parts lie in it.
struct Floorplan {
    ranks: Vec<usize>,
    offsets: Vec<usize>,
    first_mailbox: Option<usize>,
    bytes: usize,
}

impl Floorplan {
    fn mailbox(&self, segment: &Arc<Segment>, origin: usize, target: usize) -> Option<Mailbox> {
        let [origin, target] = [origin, target].map(|rank| self.ranks.binary_search(&rank).ok());
        let number = target? * self.ranks.len() + origin?;
        Mailbox::at(segment, self.first_mailbox? + number * Mailbox::BYTES)
    }
}

impl Memory {
    fn offer(&self, unit: usize) -> Offer {
        let (kind, bytes, found) = match self {
            Memory::Created(part) => (
                0,
                part.bytes(),
                Allocation::locate(part.base(), part.bytes()),
            ),
            Memory::Allocated(bytes) => (1, *bytes, None),
            Memory::Shared(bytes) => (2, *bytes, None),
            Memory::Dynamic => (3, 0, None),
        };
        let (allocation, offset_in_allocation) = found.unwrap_or_default();
        Offer {
            kind,
            bytes,
            unit,
            allocation,
            offset_in_allocation,
        }
    }

    fn floorplan(&self, ranks: Vec<usize>, offers: &[Offer]) -> Floorplan {
        let mut bytes = (ranks.len() * size_of::<Control>()).next_multiple_of(PAGE);
        let has_mailboxes = matches!(self, Memory::Created(_) | Memory::Dynamic)
            && ranks.len() <= MOST_RANKS_WITH_MAILBOXES;
        let first_mailbox = has_mailboxes.then_some(bytes);
        if has_mailboxes {
            bytes += ranks.len().pow(2) * Mailbox::BYTES;
        }
        let place = |&rank: &usize| {
            let (offset, len) = (bytes, offers[rank].bytes);
            bytes = bytes.saturating_add(match self {
                Memory::Allocated(_) => len.checked_next_multiple_of(PAGE).unwrap_or(len),
                Memory::Shared(_) => len,
                Memory::Created(_) | Memory::Dynamic => 0,
            });
            offset
        };
        let offsets = ranks.iter().map(place).collect();
        Floorplan {
            ranks,
            offsets,
            first_mailbox,
            bytes,
        }
    }

    /// Another rank's part, or this rank's own if it is new, as an address of this process.
    fn map(&self, offer: &Offer, segment: &Arc<Segment>, offset: usize) -> Option<Buffer> {
        match self {
            Memory::Allocated(_) | Memory::Shared(_) => bytes_of(segment, offset, offer.bytes),
            Memory::Created(_) if offer.bytes == 0 => Some(Buffer::empty()),
            Memory::Created(_) if offer.allocation != Ticket::default() => bytes_of(
                &Arc::new(Segment::attach(&offer.allocation).ok()?),
                offer.offset_in_allocation,
                offer.bytes,
            ),
            Memory::Created(_) | Memory::Dynamic => None,
        }
    }
}

/// A rank of this segment, as far as this process can address it.
struct Neighbour {
    rank: usize,
    control: SharedControl,
    memory: Option<Buffer>,
    /// The mailboxes to it and from it.
    outgoing: Option<Mailbox>,
    incoming: Option<Mailbox>,
}

impl Window {
    /// Collective. Displacements into this rank's part count in units of `unit` bytes.
    pub fn new(comm: &Comm, memory: Memory, unit: usize) -> Result<Window> {
        if comm.is_inter() {
            return Err(Error::new(
                ErrorClass::Comm,
                "a window needs an intracommunicator; merge the two groups first",
            ));
        }
        if !(1..=isize::MAX as usize).contains(&unit) {
            return Err(Error::new(
                ErrorClass::Disp,
                format!("the unit of displacement is {unit}; it must be at least one byte"),
            ));
        }
        let comm = comm.runtime().block_on(comm.duplicate())?;
        let offers = gather(&comm, memory.offer(unit))?;
        if offers.iter().any(|offer| offer.kind != offers[0].kind) {
            return Err(Error::new(
                ErrorClass::RmaFlavor,
                "the ranks are making different kinds of window",
            ));
        }
        let (neighbours, outcomes) = meet(&comm, &memory, &offers)?;
        if let Some(rank) = outcomes.iter().position(|outcome| outcome.refusal != 0) {
            let message = format!(
                "{} cannot get shared memory for its {} bytes of the window: {}",
                comm.runtime().name_of(comm.group().members().peer(rank)),
                offers[rank].bytes,
                shm::explain(&io::Error::from_raw_os_error(outcomes[rank].refusal))
            );
            return Err(Error::new(ErrorClass::NoMem, message));
        }
        let needs_server = outcomes.iter().any(|outcome| outcome.maps_everyone == 0);
        if needs_server && matches!(memory, Memory::Shared(_)) {
            let message = "the ranks of a shared window must be able to share memory; split the communicator by host first";
            return Err(Error::new(ErrorClass::RmaShared, message));
        }
        Window::assemble(comm, &offers, neighbours, needs_server)
    }

    fn assemble(
        comm: Comm,
        offers: &[Offer],
        neighbours: Vec<Neighbour>,
        needs_server: bool,
    ) -> Result<Window> {
        let (runtime, channels) = (comm.runtime(), Channels::of(&comm));
        let neighbour = |rank| {
            neighbours
                .binary_search_by_key(&rank, |it| it.rank)
                .ok()
                .map(|index| &neighbours[index])
        };
        let me = neighbour(comm.rank().index()).expect("a rank with memory is its own neighbour");
        let extent = me
            .memory
            .clone()
            .map_or_else(|| Extent::Attached(Mutex::default()), Extent::Fixed);
        let own = Arc::new(Own {
            control: me.control.clone(),
            visitor: Visitor::this_process(comm.rank()),
            extent,
        });
        let incoming = |it: &Neighbour| Some((Rank::at(it.rank), it.incoming.clone()?));
        let desk = Desk::new(
            own.clone(),
            neighbours.iter().filter_map(incoming).collect(),
        );
        // Both ends of a mailbox must be running at once, and a simulated rank has no clock.
        let may_post = runtime.job().is_some() && !runtime.is_crowded();
        let courier = |it: &Neighbour| {
            let mailbox = it.outgoing.clone().filter(|_| may_post)?;
            Some(Courier::new(mailbox, desk.clone()))
        };

        let (mut keys, mut service) = (Vec::new(), None);
        if needs_server {
            let exposure = me.memory.as_ref().map(|memory| runtime.expose(memory));
            keys = gather(
                &comm,
                exposure
                    .as_ref()
                    .map_or_else(WindowKey::default, |it| it.key()),
            )?;
            let server = Server::new(channels.clone(), own.clone(), desk.clone());
            service = Some(Service {
                server: runtime.spawn_served(server.run()),
                _exposure: exposure,
            });
        }
        let target = |(rank, offer): (usize, &Offer)| {
            let route = match neighbour(rank) {
                Some(Neighbour {
                    control,
                    memory: Some(memory),
                    ..
                }) => Route::Mapped {
                    memory: memory.clone(),
                    control: control.clone(),
                },
                near => Route::Remote {
                    remote: Remote::new(
                        channels.clone(),
                        Rank::at(rank),
                        keys[rank],
                        near.is_some(),
                        near.and_then(courier),
                    ),
                    control: near.map(|it| it.control.clone()),
                },
            };
            Target {
                bytes: me.memory.as_ref().map(|_| offer.bytes),
                unit: offer.unit,
                route,
                hold: Default::default(),
            }
        };
        let targets: Box<[Target]> = offers.iter().enumerate().map(target).collect();
        let remotes = targets.iter().filter_map(Target::remote).cloned().collect();
        Ok(Window {
            comm,
            own,
            targets,
            remotes,
            epochs: Default::default(),
            service: Mutex::new(service),
        })
    }
}

/// Shares memory with the ranks of this host as far as that works, and learns how every rank fared.
fn meet(comm: &Comm, memory: &Memory, offers: &[Offer]) -> Result<(Vec<Neighbour>, Vec<Outcome>)> {
    let (runtime, me) = (comm.runtime(), comm.rank().index());
    let may_share = matches!(memory, Memory::Shared(_))
        || runtime.settings().transports.allows(Kind::SharedMemory);
    let is_near = |&rank: &usize| {
        rank == me
            || (may_share
                && runtime.host_of(comm.group().members().peer(rank))
                    == runtime.host_of(runtime.me()))
    };
    let mut plan = memory.floorplan((0..comm.size()).filter(is_near).collect(), offers);
    let is_leader = plan.ranks[0] == me;
    let created = is_leader
        .then(|| Segment::create(plan.bytes).ok())
        .flatten();
    let tickets = gather(
        comm,
        created.as_ref().map(Segment::ticket).unwrap_or_default(),
    )?;
    let mut segment = if is_leader {
        created
    } else {
        Segment::attach(&tickets[plan.ranks[0]]).ok()
    };
    let in_host_segment = segment.is_some();
    let mut refusal = 0;
    if !in_host_segment {
        plan = memory.floorplan(vec![me], offers);
        match Segment::create(plan.bytes) {
            Ok(own) => segment = Some(own),
            Err(error) => refusal = error.raw_os_error().unwrap_or(libc::ENOMEM),
        }
    }

    let segment = segment.map(Arc::new);
    let reach = |(index, &rank): (usize, &usize)| {
        let segment = segment.as_ref()?;
        let memory = match memory {
            Memory::Created(part) if rank == me => Some(part.clone()),
            _ => memory.map(&offers[rank], segment, plan.offsets[index]),
        };
        Some(Neighbour {
            rank,
            control: SharedControl::at(segment, index)?,
            memory,
            outgoing: plan.mailbox(segment, me, rank),
            incoming: plan.mailbox(segment, rank, me),
        })
    };
    let mut neighbours: Vec<_> = plan.ranks.iter().enumerate().filter_map(reach).collect();
    let outcome = Outcome {
        refusal,
        in_host_segment: in_host_segment.into(),
        maps_everyone: (neighbours.iter().filter(|it| it.memory.is_some()).count() == comm.size())
            .into(),
    };
    let outcomes = gather(comm, outcome)?;
    neighbours.retain(|it| it.rank == me || outcomes[it.rank].in_host_segment == 1);
    Ok((neighbours, outcomes))
}

/// Every rank's `mine`, in rank order.
fn gather<T: Pod>(comm: &Comm, mine: T) -> Result<Vec<T>> {
    let all = Buffer::scratch(comm.size() * size_of::<T>(), &Datatype::BYTE);
    let send = Some(Buffer::from_vec(bytemuck::bytes_of(&mine).to_vec()));
    comm.run(&Collective::Allgather {
        send,
        recv: all.clone(),
    })?;
    Ok(all
        .to_vec()
        .chunks(size_of::<T>())
        .map(bytemuck::pod_read_unaligned)
        .collect())
}
