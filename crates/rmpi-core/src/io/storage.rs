//! One rank's descriptor of a file, and the system calls on it.
//!
//! An NFS client caches whole pages, and widens a write to the page that it holds
//! (`nfs_can_extend_write`), which would undo another host's write next to it. So on NFS the file is
//! opened with `O_DIRECT`, the cure that nfs(5) gives: every read and write goes to the server,
//! exactly as asked, and open(2) sets no rules of alignment there.

use std::fs;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{AtFlags, CWD, FallocateFlags, Mode, OFlags, StatxFlags};
use rustix::io::Errno;

use super::failure::describe;
use super::pieces::{Cluster, Pieces};
use super::{OpenMode, scatter};
use crate::Result;

/// The most that is staged, sieved or mapped at a time.
pub(super) const STAGE_BYTES: usize = 1 << 20;

const NFS_MAGIC: u32 = 0x6969;
/// statfs(2)'s numbers for ext4, XFS, Btrfs, F2FS, tmpfs and overlayfs.
const LOCAL_MAGICS: [u32; 6] = [
    0xEF53,
    0x5846_5342,
    0x9123_683E,
    0xF2F5_2010,
    0x0102_1994,
    0x794C_7630,
];

/// Reading through a hole costs less than another call, up to these lengths.
const LOCAL_READ_GAP: u64 = 2 << 10;
const NETWORK_READ_GAP: u64 = 128 << 10;
/// Mapping pays once there are enough pieces to repay the set-up, and two to a page. Writers that
/// share a file gain with one to a page, since `pwrite` takes the file's lock and a page fault does not.
const SCATTER_STRIDE: u64 = 2 << 10;
const SHARED_SCATTER_STRIDE: u64 = 4 << 10;
const SCATTER_PIECES: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
enum System {
    Local,
    Nfs,
    /// Taken to keep its clients' caches coherent, as Lustre, GPFS and CephFS do.
    Other,
}

/// Whether other ranks are known to be writing the file at the same time.
#[derive(Clone, Copy)]
pub(super) enum Writers {
    One,
    Several,
}

pub(super) struct Storage {
    file: fs::File,
    path: PathBuf,
    system: System,
    unsynced: AtomicBool,
}

impl Storage {
    /// Creates the file, if `mode` says so, only when given the `permissions` to do it with.
    pub fn open(path: &Path, mode: OpenMode, permissions: Option<u32>) -> Result<Storage> {
        let open = || -> io::Result<Storage> {
            let file = fs::File::from(descriptor(path, mode, permissions)?);
            if file.metadata()?.is_dir() {
                return Err(Errno::ISDIR.into());
            }
            let system = match rustix::fs::fstatfs(&file)?.f_type as u32 {
                NFS_MAGIC => System::Nfs,
                magic if LOCAL_MAGICS.contains(&magic) => System::Local,
                _ => System::Other,
            };
            // This also clears `O_NONBLOCK`, which kept the opening of a pipe from hanging.
            rustix::fs::fcntl_setfl(
                &file,
                if system == System::Nfs {
                    OFlags::DIRECT
                } else {
                    OFlags::empty()
                },
            )?;
            Ok(Storage {
                file,
                path: std::path::absolute(path)?,
                system,
                unsynced: AtomicBool::new(false),
            })
        };
        open().map_err(|error| describe("open", path, error))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_local(&self) -> bool {
        self.system == System::Local
    }

    pub fn size(&self) -> Result<u64> {
        let size = match self.system {
            // The client's cached size can be a minute old.
            System::Nfs => rustix::fs::statx(
                &self.file,
                "",
                AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC,
                StatxFlags::SIZE,
            )
            .map(|status| status.stx_size),
            _ => rustix::fs::fstat(&self.file).map(|status| status.st_size as u64),
        };
        size.map_err(|error| describe("find the size of", &self.path, error))
    }

    pub fn set_size(&self, size: u64) -> Result<()> {
        self.unsynced.store(true, Ordering::Relaxed);
        self.file
            .set_len(size)
            .map_err(|error| describe("resize", &self.path, error))
    }

    /// Nobody else is writing the file.
    pub fn preallocate(&self, size: u64) -> Result<()> {
        if size == 0 {
            return Ok(());
        }
        self.unsynced.store(true, Ordering::Relaxed);
        match rustix::fs::fallocate(&self.file, FallocateFlags::empty(), 0, size) {
            Err(Errno::OPNOTSUPP) => (0..size).step_by(STAGE_BYTES).try_for_each(|start| {
                let mut block = vec![0; STAGE_BYTES.min((size - start) as usize)];
                self.read_at(start, &mut block)?;
                self.write_at(start, &block)
            }),
            outcome => outcome.map_err(|error| describe("reserve space for", &self.path, error)),
        }
    }

    pub fn sync(&self) -> Result<()> {
        if !self.unsynced.swap(false, Ordering::Relaxed) {
            return Ok(());
        }
        match rustix::fs::fdatasync(&self.file) {
            // A device such as /dev/null has nothing to sync.
            Ok(()) | Err(Errno::INVAL) => Ok(()),
            Err(error) => Err(describe("sync", &self.path, error)),
        }
    }

    /// Fills `out` as far as the file goes, and says how far that is.
    pub fn read_at(&self, start: u64, out: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        while done < out.len() {
            match self.file.read_at(&mut out[done..], start + done as u64) {
                Ok(0) => break,
                Ok(bytes) => done += bytes,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(describe("read", &self.path, error)),
            }
        }
        Ok(done)
    }

    pub fn write_at(&self, start: u64, data: &[u8]) -> Result<()> {
        let outcome = self.file.write_all_at(data, start);
        self.unsynced.store(true, Ordering::Relaxed);
        outcome.map_err(|error| describe("write", &self.path, error))
    }

    /// Fills `out` from `pieces` up to the first byte that the file lacks, and says how far that is.
    pub fn read(&self, pieces: &Pieces, out: &mut [u8], sieve: &mut Vec<u8>) -> Result<usize> {
        let gap = if self.is_local() {
            LOCAL_READ_GAP
        } else {
            NETWORK_READ_GAP
        };
        let mut done = 0;
        for cluster in pieces.clusters(gap, STAGE_BYTES as u64) {
            let (origin, end) = (cluster.hull.start, done + cluster.bytes);
            if cluster.count == 1 {
                done += self.read_at(origin, &mut out[done..end])?;
            } else {
                sieve.resize((cluster.hull.end - origin) as usize, 0);
                let present = self.read_at(origin, sieve)?;
                for piece in cluster.pieces {
                    let [from, to] =
                        [piece.start, piece.end].map(|at| present.min((at - origin) as usize));
                    out[done..done + (to - from)].copy_from_slice(&sieve[from..to]);
                    done += to - from;
                }
            }
            if done < end {
                break;
            }
        }
        Ok(done)
    }

    pub fn write(&self, pieces: &Pieces, mut data: &[u8], writers: Writers) -> Result<()> {
        let widest_stride = match writers {
            Writers::One => SCATTER_STRIDE,
            Writers::Several => SHARED_SCATTER_STRIDE,
        };
        // No gap holds a whole page, so every page of a cluster is one that gets written.
        for cluster in pieces.clusters(widest_stride - 1, STAGE_BYTES as u64) {
            let mut own;
            (own, data) = data.split_at(cluster.bytes);
            if self.scatter(&cluster, own, widest_stride)? {
                continue;
            }
            for piece in cluster.pieces {
                let bytes;
                (bytes, own) = own.split_at((piece.end - piece.start) as usize);
                self.write_at(piece.start, bytes)?;
            }
        }
        Ok(())
    }

    fn scatter(&self, cluster: &Cluster<'_>, data: &[u8], widest_stride: u64) -> Result<bool> {
        let stride = (cluster.hull.end - cluster.hull.start) / cluster.count as u64;
        if !self.is_local() || cluster.count < SCATTER_PIECES || stride > widest_stride {
            return Ok(false);
        }
        // A mapping cannot lengthen the file, so the last byte goes first.
        self.write_at(cluster.hull.end - 1, &data[data.len() - 1..])?;
        Ok(scatter::write(&self.file, cluster, data))
    }
}

fn descriptor(
    path: &Path,
    mode: OpenMode,
    permissions: Option<u32>,
) -> rustix::io::Result<std::os::fd::OwnedFd> {
    let mut flags = OFlags::CLOEXEC | OFlags::NONBLOCK;
    flags.set(OFlags::CREATE, mode.create && permissions.is_some());
    flags.set(
        OFlags::EXCL,
        mode.exclusive && flags.contains(OFlags::CREATE),
    );
    let open = |access| {
        rustix::fs::open(
            path,
            flags | access,
            Mode::from_raw_mode(permissions.unwrap_or(0)),
        )
    };
    // Mapping a file takes the right to read it too.
    let widest = if mode.write {
        OFlags::RDWR
    } else {
        OFlags::RDONLY
    };
    match open(widest) {
        Err(Errno::ACCESS) if !mode.read => open(OFlags::WRONLY),
        Err(Errno::NOENT) => {
            // NFS remembers that a name was missing until it sees its folder change (nfs(5)).
            let folder = path
                .parent()
                .filter(|folder| *folder != Path::new(""))
                .unwrap_or(Path::new("."));
            let _ = rustix::fs::statx(
                CWD,
                folder,
                AtFlags::STATX_FORCE_SYNC,
                StatxFlags::MTIME | StatxFlags::CTIME,
            );
            open(widest)
        }
        outcome => outcome,
    }
}
