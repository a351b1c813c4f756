//! Making a window: the ranks describe their parts, each host shares one segment, and every rank
//! picks its route to every other.

use std::io;
use std::sync::{Arc, Mutex};

use rmpi_datatype::Buffer;
use rmpi_transport::shm;

use super::command::Channels;
use super::direct::{Direct, Keeper};
use super::fence::MOST_RANKS_TO_CARRY;
use super::memory::{Extent, Own, ServedBy};
use super::neighbour::{Neighbour, Requester};
use super::queue::Queue;
use super::remote::Remote;
use super::responder::Responder;
use super::server::Server;
use super::sharing::{LocalRank, Offer, gather, share};
use super::update_lock::Updater;
use super::{Route, Service, Target, Window};
use crate::coll::Constructor;
use crate::{Comm, Error, ErrorClass, Rank, Result};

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

impl Window {
    /// Collective. Displacements into this rank's part count in units of `unit` bytes.
    pub fn new(comm: &Comm, memory: Memory, unit: usize) -> Result<Window> {
        Window::aligned(comm, memory, unit, 1)
    }

    /// Like [`Window::new`]. If the part is new, it begins at a multiple of `alignment`, a power of two.
    pub fn aligned(comm: &Comm, memory: Memory, unit: usize, alignment: usize) -> Result<Window> {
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
        let comm = comm
            .runtime()
            .block_on(comm.duplicate_for(Constructor::Window))?;
        let offers = gather(&comm, memory.offer(&comm, unit, alignment))?;
        if offers.iter().any(|offer| offer.group != offers[0].group) {
            let message =
                "the ranks disagree on the communicator's members: make it with one group";
            return Err(Error::new(ErrorClass::Comm, message));
        }
        if offers.iter().any(|offer| offer.kind != offers[0].kind) {
            return Err(Error::new(
                ErrorClass::RmaFlavor,
                "the ranks are making different kinds of window",
            ));
        }
        let (local_ranks, outcomes) = share(&comm, &memory, &offers)?;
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
        let is_unmapped = outcomes.iter().all(|outcome| outcome.is_alone == 1)
            // An empty part counts as mapped.
            || matches!(memory, Memory::Created(_)) && comm.hosts().is_one() && offers.iter().all(|it| it.bytes > 0);
        let mut window = Window::assemble(comm, &offers, local_ranks, needs_server)?;
        // Only a reply could tell the origin that a dynamic window has refused a command.
        window.fences_carry = (2..=MOST_RANKS_TO_CARRY).contains(&offers.len())
            && !matches!(memory, Memory::Dynamic)
            && is_unmapped;
        Ok(window)
    }

    fn assemble(
        comm: Comm,
        offers: &[Offer],
        local_ranks: Vec<LocalRank>,
        needs_server: bool,
    ) -> Result<Window> {
        let (runtime, channels) = (comm.runtime(), Channels::of(&comm));
        let local_rank = |rank| {
            local_ranks
                .binary_search_by_key(&rank, |it| it.rank)
                .ok()
                .map(|index| &local_ranks[index])
        };
        let me = local_rank(comm.rank().index()).expect("a rank with memory is in its own segment");
        let extent = me
            .memory
            .clone()
            .map_or_else(|| Extent::Attached(Mutex::default()), Extent::Fixed);
        let is_apart =
            |it: &LocalRank| offers[it.rank].pid_namespace != offers[me.rank].pid_namespace;
        let updater = match runtime
            .directory()
            .filter(|_| local_ranks.iter().any(is_apart))
        {
            Some(directory) => Updater::by_alias(comm.rank(), directory),
            None => Updater::this_process(comm.rank()),
        };
        let own = Arc::new(Own {
            control: me.control.clone(),
            updater,
            extent,
            served_by: ServedBy(needs_server.then_some(runtime)),
            fences: 0.into(),
        });
        let incoming = |it: &LocalRank| Some((Rank::at(it.rank), it.incoming.clone()?));
        let responder = Responder::new(
            own.clone(),
            local_ranks.iter().filter_map(incoming).collect(),
        );
        // Both ends of a mailbox must be running at once, and a simulated rank has no clock.
        let may_post = runtime.job().is_some() && !runtime.is_crowded();
        let requester = |it: &LocalRank| {
            let mailbox = it.outgoing.clone().filter(|_| may_post)?;
            Some(Requester::new(mailbox, responder.clone()))
        };

        let (mut keys, mut service) = (Vec::new(), None);
        if needs_server {
            let exposure = me.memory.as_ref().map(|memory| runtime.expose(memory));
            let key = exposure.as_ref().map(|it| it.key());
            let has_distant_ranks = local_ranks.len() < offers.len();
            let keeper = has_distant_ranks
                .then(|| Keeper::start(&comm, &own))
                .flatten();
            let own_keys = [key, keeper.as_ref().map(Keeper::key)];
            keys = gather(&comm, own_keys.map(Option::unwrap_or_default))?;
            let server = Server::new(channels.clone(), own.clone(), responder.clone());
            service = Some(Service {
                server: runtime.spawn_served(server.run()),
                keeper,
                _exposure: exposure,
            });
        }
        let target = |(rank, offer): (usize, &Offer)| {
            let route = match local_rank(rank) {
                Some(LocalRank {
                    control,
                    memory: Some(memory),
                    ..
                }) => Route::Mapped {
                    memory: memory.clone(),
                    control: control.clone(),
                },
                near => Route::Remote {
                    remote: Arc::new(Remote {
                        runtime,
                        peer: comm.group().members().peer(rank),
                        key: keys[rank][0],
                        direct: Direct::new(&comm, Rank::at(rank), keys[rank][1])
                            .filter(|_| near.is_none()),
                        neighbour: near.map(|_| Neighbour::default()),
                        queue: Queue::new(
                            channels.clone(),
                            Rank::at(rank),
                            near.and_then(requester),
                        )
                        .into(),
                    }),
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
            fences_carry: false,
            epochs: Default::default(),
            service: Mutex::new(service),
        })
    }
}
