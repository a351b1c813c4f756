//! Where a maker's devices need other treatment than verbs lead one to expect.

use std::path::Path;

use super::discovery::Port;

const BROADCOM: u32 = 0x14e4;
/// Its IEEE number, which InfiniBand cards report, and its PCI one.
const MELLANOX: [u32; 2] = [0x02c9, 0x15b3];

/// bnxt_re's push path corrupts inline data from rdma-core 47 on. These are the first releases of
/// each series with the fix, commit 9558f227b.
const PUSH_FIXED: [(u32, u32); 10] = [
    (47, 6),
    (48, 5),
    (49, 5),
    (50, 4),
    (51, 4),
    (52, 3),
    (53, 3),
    (54, 2),
    (55, 1),
    (56, 1),
];

/// Why inline data may not arrive as it was sent, if there is any doubt.
pub fn why_not_inline(port: &Port) -> Option<String> {
    (port.limits.vendor_id == BROADCOM).then_some(())?;
    let files = port.context.library_files();
    match files.and_then(|[library, provider]| release(&library, &provider)) {
        None => Some("this bnxt_re library is not known to be free of corrupting them".into()),
        Some((series, patch)) => {
            let is_faulty = |&(it, fixed): &(u32, u32)| it == series && patch < fixed;
            let why = || format!("rdma-core {series}.{patch} corrupts them on bnxt_re");
            PUSH_FIXED.iter().any(is_faulty).then(why)
        }
    }
}

/// The release of rdma-core that a provider is part of. `libibverbs.so.1.14.54.0` is 54.0, and its
/// own providers lie in a folder beside it. A maker's build lies elsewhere.
fn release(library: &Path, provider: &Path) -> Option<(u32, u32)> {
    let is_own = provider == library || provider.starts_with(library.with_file_name("libibverbs"));
    let name = library.file_name()?.to_str().filter(|_| is_own)?;
    let mut numbers = name.strip_prefix("libibverbs.so.1.")?.split('.').skip(1);
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

/// Whether a stopped queue pair keeps buffers of its shared queue until the device's event says not.
pub fn keeps_receives(port: &Port) -> bool {
    MELLANOX.contains(&port.limits.vendor_id)
}

/// Whether the provider leaves locks out for queues that one thread uses at a time. mlx5 does for
/// those in a thread domain, and both it and mlx4 for the extended poll of a completion queue.
/// irdma and rxe have that poll too, but lock in it, so it would only cost them more calls.
pub fn can_drop_locks(port: &Port) -> bool {
    MELLANOX.contains(&port.limits.vendor_id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_provider_of_rdma_core_has_its_release() {
        let of = |library: &str, provider: &str| {
            let folder = Path::new("/usr/lib64");
            release(&folder.join(library), &folder.join(provider))
        };
        let own = "libibverbs/libbnxt_re-rdmav34.so";
        assert_eq!(of("libibverbs.so.1.14.54.2", own), Some((54, 2)));
        assert_eq!(of("libibverbs.so.1.14.54.2", "libbnxt_re-rdmav34.so"), None);
        assert_eq!(of("libibverbs.so.1", own), None);
    }
}
