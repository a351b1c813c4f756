//! The facts about one host, gathered by a rank on that host. Nothing here judges them, and nothing
//! is written.

pub mod dcb;
pub mod places;
pub mod sysfs;
pub mod system;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};
use std::path::Path;

use anyhow::Result;
use rmpi_transport::verbs::inventory;
use serde::{Deserialize, Serialize};

use places::Place;
use sysfs::{Card, Network, Port};
use system::System;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Survey {
    pub own_name: String,
    /// A digest of `rmpirun`'s file.
    pub build: String,
    pub system: System,
    pub has_benchmarks: bool,
    pub has_conformance: bool,
    pub prefix: Option<Place>,
    /// `None` if the launcher's working directory does not exist here.
    pub directory: Option<Place>,
    /// The names that `/etc/hosts` maps to a loopback address.
    pub loopback_names: BTreeMap<String, String>,
    /// The most bytes that a rank can lock; `None` for no limit, as with `CAP_IPC_LOCK`.
    pub memlock: Option<u64>,
    pub interfaces: Vec<Interface>,
    pub ports: Vec<Port>,
    /// Ports of a kind that rmpi cannot use.
    pub other_ports: Vec<Port>,
    /// RDMA cards that no RDMA driver has taken.
    pub idle_cards: Vec<Card>,
    pub software: Vec<Lack>,
    /// Why the registration cache is off, if it is.
    pub cache_fault: Option<String>,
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
    Provider {
        device: String,
    },
    /// The provider and the kernel's driver are of different makes.
    KernelAbi {
        device: String,
        provider: String,
        versions: String,
    },
    Access {
        device: String,
        error: String,
    },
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
            has_conformance: program.with_file_name(super::trials::CONFORMANCE).is_file(),
            prefix: crate::prefix().and_then(|prefix| Place::of(&prefix)),
            directory: Place::of(directory),
            loopback_names: loopback
                .map(|(name, address)| (name, address.to_string()))
                .collect(),
            memlock: inventory::memlock_limit(),
            interfaces: interfaces(sys),
            tcp_segments_sent,
            tcp_segments_resent,
            ..Survey::of_devices(sys)
        };
        if !survey.ports.is_empty() {
            survey.software = try_libraries(&mut survey.ports);
            survey.cache_fault = inventory::cache_fault();
        }
        for port in survey
            .ports
            .iter_mut()
            .filter(|it| it.network == Network::RoCE)
        {
            port.flow_control = port.interface.as_deref().and_then(dcb::flow_control);
        }
        survey.system = System::of_this_host();
        Ok(survey)
    }

    /// What a `/sys` alone tells.
    pub fn of_devices(sys: &Path) -> Survey {
        let all = sysfs::ports(sys).into_iter();
        let (other_ports, ports) = all.partition(|port| port.network == Network::Unknown);
        Survey {
            ports,
            other_ports,
            idle_cards: sysfs::idle_cards(sys),
            ..Survey::default()
        }
    }

    /// libibverbs leaves out a device whose provider does not fit the kernel's driver, and says so
    /// only on the standard error of the rank that made the survey.
    pub fn read_warnings(&mut self, errors: &str) {
        let read = |line: &str| {
            let (_, rest) = line.split_once("Driver ")?;
            let (provider, rest) = rest.split_once(" does not support the kernel ABI of ")?;
            let (versions, path) = rest.split_once(" for device ")?;
            let device = path.trim().rsplit('/').next()?;
            Some([provider, versions, device].map(String::from))
        };
        for [provider, versions, device] in errors.lines().filter_map(read) {
            let unexplained = Lack::Provider {
                device: device.clone(),
            };
            if let Some(lack) = self.software.iter_mut().find(|it| **it == unexplained) {
                *lack = Lack::KernelAbi {
                    device,
                    provider,
                    versions,
                };
            }
        }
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

/// The segments sent, and those sent again because they were lost.
fn tcp_counts() -> Option<(u64, u64)> {
    // The files have a line of names and a line of values for each protocol.
    let count = |file: &str, protocol: &str, name: &str| -> Option<u64> {
        let text = std::fs::read_to_string(format!("/proc/net/{file}")).ok()?;
        let mut lines = text
            .lines()
            .filter(|line| line.starts_with(protocol))
            .map(str::split_whitespace);
        lines
            .next()?
            .zip(lines.next()?)
            .find(|it| it.0 == name)?
            .1
            .parse()
            .ok()
    };
    // A busy peer answers late, and then reports that it had the segment already.
    let needless = count("netstat", "TcpExt:", "TCPDSACKRecv").unwrap_or(0);
    let resent = count("snmp", "Tcp:", "RetransSegs")?;
    Some((
        count("snmp", "Tcp:", "OutSegs")?,
        resent.saturating_sub(needless),
    ))
}
