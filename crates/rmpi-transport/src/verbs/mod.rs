//! Frames and remote memory over RDMA verbs: InfiniBand, RoCE and iWARP.
//!
//! ```text
//! transport, arrivals     the contract; what a poll finds
//! carrier, connect/       links of the session's calls, by RDMA CM or by direct exchange
//! link, ring, lane        one peer; its polled ring of `slot`s; one of its queue pairs, with `credits`
//! liveness, idle          finding a cut link that the device would not; and one to close
//! transfers               gets and puts, on memory from `registrations`
//! fabric, rail            what all peers share, as `discovery`, `quirks` and `plan` chose it
//! packet_memory, buffers  what a port pins for packets
//! device/, sys/           safe owners of the libraries' objects; their C interface
//! ```

mod arrivals;
mod buffers;
mod carrier;
pub(crate) mod connect;
mod credits;
mod device;
mod discovery;
mod fabric;
mod idle;
pub mod inventory;
mod kept;
mod lane;
mod link;
mod links;
mod liveness;
pub(crate) mod packet;
mod packet_memory;
mod plan;
mod quirks;
mod rail;
mod registrations;
mod ring;
pub(crate) mod slot;
mod sys;
#[cfg(test)]
mod tests;
mod transfers;
mod transport;

use rmpi_job::{Job, Settings, VerbsConnect};
use rustix::event::{EventfdFlags, eventfd};

use crate::sockets::descriptors;
use crate::{Directory, Peer, Reach, Roster, Transport, TransportError};
use connect::{Card, CmExchange, DirectExchange, Exchange, Terms};
use device::Context;
use discovery::{Network, Port};
use fabric::Fabric;
use packet::WorkId;
use plan::Plan;
pub use plan::is_small_job;
use rail::Rail;
use registrations::Registrations;
use sys::Ibverbs;
use transfers::Transfers;
use transport::Verbs;

const DEVICES: &str = "/sys/class/infiniband";
/// The channels, timers and epolls of a rank, beside the two files of each open device.
const OWN_FILES: usize = 10;

/// Opens the host's RDMA ports and adds the rank's card. A host with no device gives `None`, at the
/// cost of one system call.
pub fn open(
    directory: &'static Directory,
    reach: Reach,
) -> Result<Option<Box<dyn Transport>>, TransportError> {
    let job = directory.job;
    let devices = match std::fs::read_dir(DEVICES).map(Iterator::count) {
        Err(error) if error.raw_os_error() == Some(libc::EMFILE) => 1,
        Ok(0) | Err(_) => return Ok(None),
        Ok(devices) => devices,
    };
    check_spare_files(2 * devices + OWN_FILES).map_err(|why| unusable(job, &why))?;
    let host = job.hosts()[job.rank() as usize];
    let place = Place {
        me: Peer(job.rank()),
        ranks: job.size().max(reach.verbs_ranks),
        planned_ranks: reach.verbs_ranks,
        host_ranks: job.hosts().iter().filter(|&&it| it == host).count(),
        one_host: reach.one_host,
        roster: directory,
    };
    let opened = Ibverbs::load()
        .map_err(|why| format!("{why}. Install libibverbs and its providers (rdma-core)"))
        .and_then(|library| start(library, &place, job.settings()))
        .inspect(|verbs| directory.add_card(Card::KEY, verbs.card()));
    Ok(Some(Box::new(opened.map_err(|why| unusable(job, &why))?)))
}

/// Short of files, libibverbs would report that there is no device or no provider.
fn check_spare_files(needed: usize) -> Result<(), String> {
    let take = |_| descriptors::create(|| eventfd(0, EventfdFlags::CLOEXEC));
    let taken: Result<Vec<_>, _> = (0..needed).map(take).collect();
    taken.map(drop).map_err(|_| {
        format!("a rank has fewer than {needed} open files to spare. Raise nofile in limits.conf")
    })
}

/// Why [`open`] gave `None`.
pub fn why_absent(job: &Job) -> TransportError {
    let why = format!(
        "the host has no RDMA device ({DEVICES} is empty). Load the card's driver, add Soft-RoCE \
         with `rdma link add`, or allow tcp in btl"
    );
    unusable(job, &why)
}

/// It names no rank, so that the ranks of a host show it once.
fn unusable(job: &Job, why: &str) -> TransportError {
    let host = job.host_name(job.rank());
    TransportError(format!("host {host} cannot use verbs: {why}"))
}

/// A rank's place in its job.
struct Place {
    me: Peer,
    ranks: u32,
    /// See [`Reach::verbs_ranks`].
    planned_ranks: u32,
    /// Those on its host, which share the devices.
    host_ranks: usize,
    one_host: bool,
    roster: &'static dyn Roster,
}

fn start(library: &'static Ibverbs, place: &Place, settings: &Settings) -> Result<Verbs, String> {
    if place.ranks > WorkId::MAX_RANKS {
        return Err(format!("a job may have {} ranks", WorkId::MAX_RANKS));
    }
    let memlock = device::raise_memlock_limit();
    let may_cache = Context::prepare_for_fork(library);
    let mut ports = discovery::find_ports(library, settings)?;
    let exchange = listen(library, &mut ports, place, settings)?;
    let plan = Plan::new(settings, place, &ports)?;
    let terms = Terms {
        byte_order: 1,
        network: ports[0].network as u16,
        uses_cm: ports[0].cm_address.is_some().into(),
        lanes: plan.fingerprint(),
    };
    if let Some(why) = settings.verbose.then(inventory::cache_fault).flatten() {
        let me = place.roster.describe(place.me);
        (place.roster).notice(&format!("{me} has no registration cache: {why}"));
    }
    // A quarter of a limit is left for the queues.
    let cache_limit = memlock.map_or(usize::MAX, |limit| (limit / 4 * 3) as usize);
    let cache_bytes = if may_cache {
        settings.verbs_cache_bytes.min(cache_limit)
    } else {
        0
    };
    let assemble = || {
        let rails = ports
            .into_iter()
            .map(|port| Rail::new(port, &plan, settings));
        let rails = rails.collect::<std::io::Result<Vec<_>>>()?;
        let domains = rails.iter().map(|rail| rail.domain.clone()).collect();
        let fastest = rails.iter().filter(|it| it.port.tier == rails[0].port.tier);
        // Half of the device's keys are left for queues, windows and other programs.
        let keys = rails[0].port.limits.max_mr as usize / 2 / place.host_ranks;
        let registrations = Registrations::new(domains, fastest.count(), cache_bytes, keys);
        let transfers = Transfers::new(registrations);
        let fabric = Fabric::new(rails, plan, place.roster.describe(place.me))?;
        let max_rings = settings.verbs_rings;
        Verbs::new(fabric, transfers, exchange, terms, place.roster, max_rings)
    };
    assemble().map_err(|error| error.to_string())
}

fn listen(
    library: &'static Ibverbs,
    ports: &mut Vec<Port>,
    place: &Place,
    settings: &Settings,
) -> Result<Box<dyn Exchange>, String> {
    let is_iwarp = ports[0].network == Network::Iwarp;
    let way = match settings.verbs_connect {
        Some(VerbsConnect::Direct) if is_iwarp => {
            return Err("iWARP connects only through RDMA CM. Leave verbs_connect unset".into());
        }
        None if is_iwarp => Some(VerbsConnect::Cm),
        // RDMA CM would choose the GID itself.
        None if settings.verbs_gid_index.is_some() => Some(VerbsConnect::Direct),
        // It would ask the subnet manager for every path, and serve only ports with IPoIB.
        None if ports[0].network == Network::InfiniBand => Some(VerbsConnect::Direct),
        chosen => chosen,
    };
    if way != Some(VerbsConnect::Direct) {
        match CmExchange::listen(library, ports, settings) {
            Ok(exchange) => return Ok(Box::new(exchange)),
            Err(why) if way.is_some() => return Err(why),
            Err(_) => {}
        }
    }
    Ok(Box::new(DirectExchange::listen(settings, place.one_host)?))
}
