//! The facts about one host, gathered by a rank on that host. Nothing here judges them, and nothing
//! is written.

pub mod places;
pub mod sysfs;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};
use std::path::Path;

use anyhow::Result;
use rmpi_transport::verbs::inventory;
use rustix::process::{Resource, geteuid, getrlimit};
use serde::{Deserialize, Serialize};

use places::Place;
use sysfs::{Card, Port};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Survey {
    pub own_name: String,
    /// A digest of `rmpirun`'s file.
    pub build: String,
    pub has_benchmarks: bool,
    pub prefix: Option<Place>,
    /// `None` if the launcher's working directory does not exist here.
    pub directory: Option<Place>,
    /// The names that `/etc/hosts` maps to a loopback address.
    pub loopback_names: BTreeMap<String, String>,
    /// The most bytes that a rank can lock; `None` for no limit, as root has.
    pub memlock: Option<u64>,
    pub interfaces: Vec<Interface>,
    pub ports: Vec<Port>,
    /// RDMA cards that no RDMA driver has taken.
    pub idle_cards: Vec<Card>,
    pub software: Vec<Lack>,
    pub tcp_segments_sent: u64,
    pub tcp_segments_resent: u64,
}

/// A network interface's IPv4 address.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interface {
    pub name: String,
    pub address: String,
    pub subnet: String,
    pub mtu: u32,
}

/// What stands between the kernel's devices and a program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lack {
    KernelInterface,
    Library(String),
    Provider { device: String },
    Access { device: String, error: String },
    ConnectionManager(String),
}

impl Survey {
    pub fn of_this_host(directory: &Path) -> Result<Survey> {
        let program = std::env::current_exe()?;
        let mut digest = DefaultHasher::new();
        digest.write(&std::fs::read(&program)?);
        let sys = Path::new("/sys");
        let (tcp_segments_sent, tcp_segments_resent) = tcp_counts().unwrap_or_default();
        let loopback = crate::hosts::local::read_hosts_file()
            .into_iter()
            .filter(|(_, ip)| ip.is_loopback());
        let mut survey = Survey {
            own_name: crate::hosts::local::name(),
            build: format!("{:016x}", digest.finish()),
            has_benchmarks: program.with_file_name(super::live::PROGRAM).is_file(),
            prefix: crate::prefix().and_then(|prefix| Place::of(&prefix)),
            directory: Place::of(directory),
            loopback_names: loopback
                .map(|(name, address)| (name, address.to_string()))
                .collect(),
            // A rank raises its soft limit to the hard one.
            memlock: getrlimit(Resource::Memlock)
                .maximum
                .filter(|_| !geteuid().is_root()),
            interfaces: interfaces(sys),
            ports: sysfs::ports(sys),
            idle_cards: sysfs::idle_cards(sys),
            software: Vec::new(),
            tcp_segments_sent,
            tcp_segments_resent,
        };
        if !survey.ports.is_empty() {
            survey.software = try_libraries(&mut survey.ports);
        }
        Ok(survey)
    }

    /// The port that a job would use: the fastest active one, and hardware before software.
    pub fn best_port(&self) -> Option<&Port> {
        let active = self.ports.iter().rev().filter(|port| port.is_active());
        active.max_by_key(|port| (!port.is_software, (port.data_gigabits() * 10.0) as u32))
    }
}

/// Opens the devices as a rank would, and notes each port's MTU on the way.
fn try_libraries(ports: &mut [Port]) -> Vec<Lack> {
    if !Path::new("/sys/class/infiniband_verbs").exists() {
        return vec![Lack::KernelInterface];
    }
    let visible = match inventory::visible_devices() {
        Ok(visible) => visible,
        Err(error) => return vec![Lack::Library(error)],
    };
    let mut lacks = Vec::new();
    for port in ports.iter_mut().filter(|port| port.is_active()) {
        let device = port.device.clone();
        match visible
            .iter()
            .find(|found| found.name == device)
            .map(|found| &found.mtus)
        {
            None => lacks.push(Lack::Provider { device }),
            Some(Err(error)) => lacks.push(Lack::Access {
                device,
                error: error.clone(),
            }),
            Some(Ok(mtus)) => {
                port.mtu = (1..)
                    .zip(mtus)
                    .find(|(number, _)| *number == port.number)
                    .map(|(_, &mtu)| mtu)
            }
        }
    }
    lacks.dedup();
    let node = "/dev/infiniband/rdma_cm";
    let missing_node = (!Path::new(node).exists()).then(|| format!("{node} is missing"));
    lacks.extend(
        inventory::connection_manager_fault()
            .or(missing_node)
            .map(Lack::ConnectionManager),
    );
    lacks
}

fn interfaces(sys: &Path) -> Vec<Interface> {
    let describe = |found: if_addrs::Interface| {
        let if_addrs::IfAddr::V4(address) = &found.addr else {
            return None;
        };
        Some(Interface {
            address: address.ip.to_string(),
            subnet: ipnet::Ipv4Net::new(address.ip, address.prefixlen)
                .ok()?
                .trunc()
                .to_string(),
            mtu: sysfs::interface_mtu(sys, &found.name)?,
            name: found.name,
        })
    };
    let all = if_addrs::get_if_addrs().into_iter().flatten();
    all.filter(|found| !found.is_loopback() && found.is_oper_up())
        .filter_map(describe)
        .collect()
}

/// `/proc/net/snmp` has a line of names and a line of values for each protocol.
fn tcp_counts() -> Option<(u64, u64)> {
    let text = std::fs::read_to_string("/proc/net/snmp").ok()?;
    let mut lines = text
        .lines()
        .filter(|line| line.starts_with("Tcp:"))
        .map(str::split_whitespace);
    let counts: BTreeMap<&str, &str> = lines.next()?.zip(lines.next()?).collect();
    Some((
        counts.get("OutSegs")?.parse().ok()?,
        counts.get("RetransSegs")?.parse().ok()?,
    ))
}
