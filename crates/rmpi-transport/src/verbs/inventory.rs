//! What rdma-core can see of this host, for `rmpirun --doctor`. Nothing is created on a device.

use super::device::Context;
use super::sys::{Ibverbs, Rdmacm};

/// A device that libibverbs has a provider for.
pub struct VisibleDevice {
    pub name: String,
    /// The active MTU of each port from 1 up, in bytes; or why the device cannot be used.
    pub mtus: Result<Vec<u32>, String>,
}

/// The error says why libibverbs cannot be loaded, or cannot list devices.
pub fn visible_devices() -> Result<Vec<VisibleDevice>, String> {
    let mtus = |context: Context| {
        let ports = 1..=context.limits()?.phys_port_cnt;
        // `ibv_mtu` counts from 1, which stands for 256 bytes.
        ports
            .map(|port| Ok(128 << context.port(port)?.active_mtu.min(5)))
            .collect()
    };
    let describe = |(name, context): (String, std::io::Result<Context>)| VisibleDevice {
        name,
        mtus: context.and_then(mtus).map_err(|error| error.to_string()),
    };
    let devices = Context::open_all(Ibverbs::load()?).map_err(|error| error.to_string())?;
    Ok(devices.into_iter().map(describe).collect())
}

/// Why librdmacm cannot be loaded, if it cannot.
pub fn connection_manager_fault() -> Option<String> {
    Rdmacm::load().err()
}
