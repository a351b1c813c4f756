//! Enough about a directory to tell, without writing to it, whether two hosts see the same one.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// File systems whose files can only be on the host itself.
const LOCAL_KINDS: &[&str] = &[
    "ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "vfat", "tmpfs", "ramfs", "rootfs",
    "overlay", "squashfs", "erofs",
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Place {
    pub path: String,
    pub inode: u64,
    pub device: u64,
    /// Tells one running kernel from another.
    pub boot: String,
    pub mount: Mount,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub point: String,
    pub kind: String,
    pub source: String,
    pub options: String,
}

impl Place {
    pub fn of(path: &Path) -> Option<Place> {
        let metadata = path.metadata().ok()?;
        let real = path.canonicalize().ok()?;
        let table = std::fs::read("/proc/self/mountinfo").ok()?;
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        Some(Place {
            path: path.display().to_string(),
            inode: metadata.ino(),
            device: metadata.dev(),
            boot: boot.trim().into(),
            mount: mount_of(&real, &String::from_utf8_lossy(&table)).unwrap_or_default(),
        })
    }

    /// Hosts made from one image have equal inodes on their own disks, so those prove nothing
    /// unless one side is on a network file system, or the two share a kernel.
    pub fn is_same_as(&self, other: &Place) -> bool {
        let is_remote = |place: &Place| !LOCAL_KINDS.contains(&place.mount.kind.as_str());
        let origin = |place: &Place| (place.mount.source.clone(), place.mount.point.clone());
        let is_one_disk = self.boot == other.boot && self.device == other.device;
        (self.inode == other.inode && (is_one_disk || is_remote(self) || is_remote(other)))
            || (is_remote(self) && is_remote(other) && origin(self) == origin(other))
    }
}

impl Mount {
    pub fn is_nfs(&self) -> bool {
        matches!(self.kind.as_str(), "nfs" | "nfs4")
    }

    pub fn uses_rdma(&self) -> bool {
        self.options
            .split(',')
            .any(|option| option.starts_with("proto=rdma"))
    }
}

/// The mount that holds `path`: the longest match in `mountinfo`, and of equals the last.
pub fn mount_of(path: &Path, mountinfo: &str) -> Option<Mount> {
    let parse = |line: &str| {
        let (before, after) = line.split_once(" - ")?;
        let mut rest = after.split(' ').map(String::from);
        let point = before.split(' ').nth(4)?.replace("\\040", " ");
        Some(Mount {
            point,
            kind: rest.next()?,
            source: rest.next()?,
            options: rest.next()?,
        })
    };
    let holders = mountinfo
        .lines()
        .filter_map(parse)
        .filter(|mount| path.starts_with(&mount.point));
    holders.max_by_key(|mount| mount.point.len())
}
