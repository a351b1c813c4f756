//! Finds the ports worth using, and the GID, partition and traffic class to send with on each.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;
use std::sync::Arc;

use rmpi_job::Settings;
use rmpi_job::settings::Partition;

use super::device::Context;
use super::inventory::TrafficClasses;
use super::sys::*;

/// A [`RemoteKey`](crate::RemoteKey) has room for the keys of this many ports.
pub const MAX_PORTS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Network {
    InfiniBand,
    Roce,
    Iwarp,
}

impl Network {
    pub fn name(self) -> &'static str {
        match self {
            Self::InfiniBand => "InfiniBand",
            Self::Roce => "RoCE",
            Self::Iwarp => "iWARP",
        }
    }
}

/// An active port.
pub struct Port {
    pub context: Arc<Context>,
    pub number: u8,
    /// As settings name it: `mlx5_0:1`.
    pub name: String,
    pub network: Network,
    pub state: ibv_port_attr,
    pub limits: ibv_device_attr,
    /// Each with its index, for direct connections. iWARP has no GID.
    pub gid: (u8, [u8; 16]),
    pub partition: (u16, Partition),
    /// Set where RDMA CM listens on the port.
    pub cm_address: Option<IpAddr>,
    /// 0 for the fastest ports. Those of a later tier serve peers that these do not reach.
    pub tier: u8,
    /// Whether the card is on the NUMA node of the rank's CPU. False where the user orders the ports.
    pub is_near: bool,
}

impl Port {
    fn read(&self, file: &str) -> String {
        let path = format!("ports/{}/{file}", self.number);
        std::fs::read_to_string(self.context.folder().join(path)).unwrap_or_default()
    }

    /// Whether the "device" is a kernel driver that copies with the CPU, like Soft-RoCE.
    pub fn is_software(&self) -> bool {
        let folder = self.context.folder();
        let description = std::fs::read_to_string(folder.join("node_desc")).unwrap_or_default();
        // Only Soft-RoCE names a parent interface.
        folder.join("parent").exists() || description.starts_with("Software iWARP")
    }

    /// Higher for a port that is likelier to be the cluster's interconnect.
    fn merit(&self) -> (bool, u32, bool) {
        let rate = self.read("rate");
        let gigabits = rate.split([' ', '.']).next().and_then(|it| it.parse().ok());
        let is_infiniband = self.network == Network::InfiniBand;
        (!self.is_software(), gigabits.unwrap_or(0), is_infiniband)
    }

    /// The index and value of the GID that the user chose, or else of the one that reaches farthest.
    fn find_gid(&self, settings: &Settings) -> Result<(u8, [u8; 16]), String> {
        let entry = |index: u8| Some((index, self.context.gid(self.number, index)?));
        let name = &self.name;
        if let Some(index) = settings.verbs_gid_index {
            return u8::try_from(index).ok().and_then(entry).ok_or_else(|| {
                format!("{name} has no GID at index {index}. `ibv_devinfo -v` lists them; or leave btl_openib_gid_index unset")
            });
        }
        let table = match self.network {
            Network::Roce => self.state.gid_tbl_len,
            _ => 1,
        };
        let is_allowed = |(_, gid): &(u8, [u8; 16])| {
            let address = Ipv6Addr::from(*gid).to_canonical();
            self.network != Network::Roce || may_send_from(address, settings)
        };
        (0..=u8::MAX)
            .take(table as usize)
            .filter_map(entry)
            .filter(is_allowed)
            .min_by_key(|(index, gid)| {
                gid_demerit(gid, &self.read(&format!("gid_attrs/types/{index}")))
            })
            .ok_or_else(|| self.lacks_address("GID", settings))
    }

    /// Fails if the port has no partition or GID that the settings allow.
    fn with_address(mut self, settings: &Settings) -> Result<Port, String> {
        self.partition = self.find_partition(settings)?;
        if self.network != Network::Iwarp {
            self.gid = self.find_gid(settings)?;
        }
        Ok(self)
    }

    pub fn lacks_address(&self, kind: &str, settings: &Settings) -> String {
        let lists = [
            &settings.verbs_ipaddr_include,
            &settings.verbs_ipaddr_exclude,
        ];
        let cure = match lists.iter().all(|it| it.is_empty()) {
            true => ". Give its network interface an address",
            false => " that btl_openib_ipaddr_include and btl_openib_ipaddr_exclude allow",
        };
        format!("{} has no {kind}{cure}", self.name)
    }

    /// The partition to send in, after its index. Two limited members cannot talk, so a full one is better.
    fn find_partition(&self, settings: &Settings) -> Result<(u16, Partition), String> {
        if self.network != Network::InfiniBand {
            return Ok(Default::default());
        }
        let keys = (self.context).partitions(self.number, self.state.pkey_tbl_len);
        let chosen = settings.verbs_pkey.filter(|it| it.0 != 0);
        let is_wanted = |it: Partition| it.0 != 0 && chosen.is_none_or(|chosen| chosen == it);
        let wanted = (0..)
            .zip(keys)
            .filter(|&(_, key)| is_wanted(Partition::of(key)));
        let best = wanted.min_by_key(|(_, key)| key & Partition::FULL_MEMBER == 0);
        best.map(|(index, key)| (index, Partition::of(key))).ok_or_else(|| {
            let which = chosen.map_or("any partition".into(), |it| {
                format!("partition {:#x}", it.0)
            });
            format!(
                "{} is not in {which}. Check btl_openib_pkey and the subnet manager's partitions",
                self.name
            )
        })
    }

    /// The class that the host's owner has set for the port, with NVIDIA's driver or for RDMA CM.
    pub fn traffic_class(&self) -> Option<u8> {
        (self.network == Network::Roce).then_some(())?;
        let classes = TrafficClasses::of(Path::new("/sys"), &self.context.folder(), self.number);
        classes.of_driver.or(classes.of_cm)
    }

    /// Whether a link could be made here as on `other`.
    fn is_like(&self, other: &Port) -> bool {
        let kind = |it: &Port| (it.network, it.is_software(), it.limits.max_srq > 0);
        kind(self) == kind(other)
    }
}

pub fn may_send_from(address: IpAddr, settings: &Settings) -> bool {
    let included = &settings.verbs_ipaddr_include;
    (included.is_empty() || included.contains(address))
        && !settings.verbs_ipaddr_exclude.contains(address)
}

/// Lower for a GID that crosses more networks: RoCE v2 on IPv4, on IPv6, link-local, then RoCE v1.
fn gid_demerit(gid: &[u8; 16], kind: &str) -> (bool, bool, bool) {
    let address = Ipv6Addr::from(*gid);
    let ipv4 = address.to_ipv4_mapped();
    let link_local = ipv4.map_or(address.is_unicast_link_local(), |it| it.is_link_local());
    (!kind.contains("v2"), link_local, ipv4.is_none())
}

/// The ports to use, the one for messages first. An error says what is wrong with each port.
pub fn find_ports(library: &'static Ibverbs, settings: &Settings) -> Result<Vec<Port>, String> {
    let devices =
        Context::open_all(library).map_err(|error| format!("cannot list RDMA devices: {error}"))?;
    let (mut ports, mut faults) = (Vec::new(), Vec::new());
    for (device, context) in devices {
        let limits = context.and_then(|context| Ok((context.limits()?, Arc::new(context))));
        match limits {
            Err(error) => faults.push(format!("{device} cannot be opened: {error}")),
            Ok((limits, context)) => {
                for number in 1..=limits.phys_port_cnt {
                    match examine(&context, number, limits, settings) {
                        Ok(port) => match port.with_address(settings) {
                            Ok(port) => ports.push(port),
                            Err(fault) => faults.push(fault),
                        },
                        Err(fault) => faults.push(format!("{device}:{number} {fault}")),
                    }
                }
            }
        }
    }
    let included = &settings.verbs_if_include;
    ports.sort_by_key(|port| (position(included, &port.name), port.name.clone()));
    if included.is_empty() {
        ports.sort_by_cached_key(|port| Reverse(port.merit()));
        for at in 1..ports.len() {
            let is_slower = ports[at].merit() != ports[at - 1].merit();
            ports[at].tier = ports[at - 1].tier + u8::from(is_slower);
        }
        let is_unlike = |at: &usize| ports[*at].tier != 0 && !ports[*at].is_like(&ports[0]);
        for at in (0..ports.len()).rev().filter(is_unlike).collect::<Vec<_>>() {
            ports.remove(at);
        }
    }
    let Some(network) = ports.first().map(|port| port.network) else {
        return Err(match faults.is_empty() {
            true => "libibverbs finds no device. Install its provider (ibverbs-providers), and make /dev/infiniband accessible".into(),
            false => faults.join("; "),
        });
    };
    ports.retain(|port| port.network == network);
    ports.truncate(settings.verbs_max_ports.clamp(1, MAX_PORTS));
    Ok(ports)
}

fn is_near(device: &Path) -> bool {
    let cpu = rustix::thread::sched_getcpu();
    std::fs::read_to_string(device.join("device/numa_node")).is_ok_and(|node| {
        Path::new(&format!(
            "/sys/devices/system/node/node{}/cpu{cpu}",
            node.trim()
        ))
        .exists()
    })
}

/// Where a list of devices and ports names this port.
fn position(list: &[String], port: &str) -> Option<usize> {
    let device = port.rsplit_once(':').map_or(port, |(device, _)| device);
    list.iter().position(|item| item == port || item == device)
}

fn examine(
    context: &Arc<Context>,
    number: u8,
    limits: ibv_device_attr,
    settings: &Settings,
) -> Result<Port, String> {
    let name = format!("{}:{number}", context.name());
    let included = &settings.verbs_if_include;
    if !included.is_empty() && position(included, &name).is_none() {
        let included = included.join(",");
        return Err(format!("is not in btl_openib_if_include ({included})"));
    }
    if position(&settings.verbs_if_exclude, &name).is_some() {
        return Err("is in btl_openib_if_exclude".into());
    }
    let state = context
        .port(number)
        .map_err(|error| format!("cannot be queried: {error}"))?;
    let network = match (context.transport(), state.link_layer) {
        (IBV_TRANSPORT_IWARP, _) => Network::Iwarp,
        (IBV_TRANSPORT_IB, IBV_LINK_LAYER_ETHERNET) => Network::Roce,
        (IBV_TRANSPORT_IB, _) => Network::InfiniBand,
        _ => return Err("has no reliable connections".into()),
    };
    match state.state {
        IBV_PORT_ACTIVE => Ok(Port {
            context: context.clone(),
            number,
            name,
            network,
            state,
            limits,
            gid: Default::default(),
            partition: Default::default(),
            cm_address: None,
            tier: 0,
            is_near: included.is_empty() && is_near(&context.folder()),
        }),
        IBV_PORT_INIT => Err("has a link but no subnet manager. Start opensm on one host".into()),
        _ => Err("is down. Check the cable, and that its network interface is up".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_is_near_only_on_the_node_of_this_cpu() {
        let nodes = std::fs::read_to_string("/sys/devices/system/node/online");
        if nodes.ok().as_deref() != Some("0\n") {
            return eprintln!(
                "skipped: this thread may move between NUMA nodes, or there are none"
            );
        }
        let card = tempfile::tempdir().unwrap();
        std::fs::create_dir(card.path().join("device")).unwrap();
        for (node, expected) in [("0\n", true), ("1\n", false), ("-1\n", false)] {
            std::fs::write(card.path().join("device/numa_node"), node).unwrap();
            assert_eq!(is_near(card.path()), expected);
        }
    }

    #[test]
    fn a_routable_roce_v2_gid_is_preferred() {
        let best_first = [
            ("::ffff:10.0.0.1", "RoCE v2"),
            ("2001:db8::1", "RoCE v2"),
            ("::ffff:169.254.0.1", "RoCE v2"),
            ("fe80::1", "RoCE v2"),
            ("::ffff:10.0.0.1", "IB/RoCE v1"),
        ];
        let demerits = best_first
            .map(|(gid, kind)| gid_demerit(&gid.parse::<Ipv6Addr>().unwrap().octets(), kind));
        assert!(demerits.is_sorted_by(|a, b| a < b), "{demerits:?}");
    }
}
