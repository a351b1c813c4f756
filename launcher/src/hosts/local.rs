//! Which names mean this machine, decided without any name lookup.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

#[derive(Default)]
pub struct ThisMachine {
    addresses: OnceCell<HashSet<IpAddr>>,
    hosts_file: OnceCell<HashMap<String, IpAddr>>,
}

pub fn name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}

impl ThisMachine {
    pub fn is_called(&self, candidate: &str, notices: &mut Vec<String>) -> bool {
        if let Ok(address) = candidate.parse() {
            return self.has_address(address);
        }
        let (candidate, own) = (candidate.to_ascii_lowercase(), name().to_ascii_lowercase());
        let is_short_for = |short: &str, long: &str| long.split('.').next() == Some(short);
        if candidate == "localhost"
            || candidate == own
            || is_short_for(&candidate, &own)
            || std::env::var("SLURMD_NODENAME")
                .is_ok_and(|node| node.eq_ignore_ascii_case(&candidate))
        {
            return true;
        }
        match self.hosts_file.get_or_init(read_hosts_file).get(&candidate) {
            Some(address) if address.is_loopback() => {
                if !is_short_for(&own, &candidate) && !candidate.contains("localhost") {
                    notices.push(format!(
                        "/etc/hosts maps {candidate} to {address}, which is this machine, so its \
                         ranks run here. If it is another host, give it its real address there"
                    ));
                }
                true
            }
            Some(&address) => self.has_address(address),
            None => false,
        }
    }

    fn has_address(&self, address: IpAddr) -> bool {
        // Without the list, a local address is reached through SSH, which also works.
        let list = || {
            if_addrs::get_if_addrs()
                .into_iter()
                .flatten()
                .map(|i| i.ip())
                .collect()
        };
        self.addresses.get_or_init(list).contains(&address)
    }
}

/// Line by line, because the crate's own reader gives up at the first odd line.
pub fn read_hosts_file() -> HashMap<String, IpAddr> {
    let bytes = std::fs::read("/etc/hosts").unwrap_or_default();
    let mut addresses = HashMap::new();
    for line in String::from_utf8_lossy(&bytes).lines() {
        let line = line.split('#').next().unwrap_or(line).trim();
        if let Ok(hostfile::HostEntry { ip, names }) = line.parse() {
            for name in names {
                addresses.entry(name.to_ascii_lowercase()).or_insert(ip);
            }
        }
    }
    addresses
}
