//! Copies between this process and another of the host, with no ring between them: through a mapping
//! if the peer's memory is an [`Allocation`](super::Allocation), and else through the kernel.
#![allow(unsafe_code)]

use std::io;

use super::allocation::{Arena, Extent};
use super::segment::{FileAddress, GRAIN, Segment};
use crate::{Direction, Region, RemoteKey};

/// How many of a peer's allocations stay mapped.
const KEPT_MAPPINGS: usize = 32;
/// No allocation is as long as this.
const EXTRAS_SHIFT: u32 = 46;

/// Where some memory of a process lies.
#[derive(Clone, Copy, Debug)]
pub struct Location {
    address: usize,
    /// The allocation that holds it, and how far into that it begins.
    shared: Option<(Extent, usize)>,
}

impl Location {
    pub(super) fn of(region: Region, arena: Option<&Arena>) -> Self {
        let address = region.base().addr();
        Self {
            address,
            shared: arena.and_then(|arena| arena.find(address, region.len())),
        }
    }

    pub fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    pub fn words(self) -> [u64; 3] {
        let (extent, within) = self.shared.unwrap_or((Extent { offset: 0, len: 0 }, 0));
        [
            self.address,
            within,
            ((extent.offset / GRAIN) << 32) | (extent.len / GRAIN),
        ]
        .map(|word| word as u64)
    }

    pub fn from_words([address, within, grains]: [u64; 3]) -> Self {
        let extent = Extent {
            offset: (grains >> 32) as usize * GRAIN,
            len: grains as u32 as usize * GRAIN,
        };
        Self {
            address: address as usize,
            shared: (extent.len > 0).then_some((extent, within as usize)),
        }
    }

    pub fn advanced(self, by: usize) -> Self {
        Self {
            address: self.address + by,
            shared: self.shared.map(|(extent, within)| (extent, within + by)),
        }
    }
}

/// What a [`RemoteKey`] says here. It takes three words, so that an offer fits in a cell.
pub struct Key {
    pub location: Location,
    /// For a message, its reader's place on the host.
    pub reader: Option<usize>,
    /// Whether the sender would rather send the message through the ring.
    pub ring_is_faster: bool,
}

impl From<Key> for RemoteKey {
    fn from(key: Key) -> Self {
        let [a, b, c] = key.location.words();
        let extras =
            key.reader.map_or(0, |place| place as u64 + 1) << 1 | u64::from(key.ring_is_faster);
        Self([a, b | extras << EXTRAS_SHIFT, c, 0])
    }
}

impl From<RemoteKey> for Key {
    fn from(RemoteKey([a, b, c, _]): RemoteKey) -> Self {
        let extras = (b >> EXTRAS_SHIFT) as usize;
        Self {
            location: Location::from_words([a, b & ((1 << EXTRAS_SHIFT) - 1), c]),
            reader: (extras >> 1).checked_sub(1),
            ring_is_faster: extras & 1 != 0,
        }
    }
}

/// The way into one peer's memory.
pub struct Access {
    /// Its process ID as we see it. `None` once the kernel has refused to copy, or if it cannot be seen.
    process: Option<libc::pid_t>,
    /// `None` once mapping has been refused.
    arena: Option<FileAddress>,
    /// The latest first.
    mappings: Vec<(Extent, Segment)>,
}

impl Access {
    pub fn new(process: Option<libc::pid_t>, arena: Option<FileAddress>) -> Self {
        Self {
            process,
            arena,
            mappings: Vec::new(),
        }
    }

    /// Whether a copy is worth trying.
    pub fn may_reach(&self, theirs: &Location) -> bool {
        self.process.is_some() || self.arena.is_some() && theirs.is_shared()
    }

    /// Copies between `len` bytes of `ours` from `offset` on, and as many at the same offset of `theirs`.
    pub fn copy(
        &mut self,
        direction: Direction,
        ours: Region,
        theirs: Location,
        offset: usize,
        len: usize,
    ) -> io::Result<()> {
        assert!(offset + len <= ours.len());
        let (ours, theirs) = (ours.base().wrapping_add(offset), theirs.advanced(offset));
        let Some(mapped) = self.map(theirs, len) else {
            return self.copy_by_kernel(direction, ours, theirs.address, len);
        };
        let (from, to) = if direction == Direction::Get {
            (mapped, ours)
        } else {
            (ours, mapped)
        };
        // SAFETY: a region vouches for our side, and the other lies within a mapping that we hold.
        unsafe { rmpi_copy::copy(from, to, len) };
        Ok(())
    }

    fn map(&mut self, theirs: Location, len: usize) -> Option<*mut u8> {
        let (extent, within) = theirs
            .shared
            .filter(|(extent, within)| within + len <= extent.len)?;
        if let Some(at) = self
            .mappings
            .iter()
            .position(|(mapped, _)| *mapped == extent)
        {
            self.mappings[..=at].rotate_right(1);
        } else {
            // A range that the peer frees and uses again shows its new contents, so none goes stale.
            let Ok(segment) = Segment::attach(&self.arena?.ticket(extent.offset, extent.len))
            else {
                self.arena = None;
                return None;
            };
            self.mappings.truncate(KEPT_MAPPINGS - 1);
            self.mappings.insert(0, (extent, segment));
        }
        Some(self.mappings[0].1.base().wrapping_add(within))
    }

    fn copy_by_kernel(
        &mut self,
        direction: Direction,
        ours: *mut u8,
        theirs: usize,
        len: usize,
    ) -> io::Result<()> {
        let process = self.process.ok_or(io::ErrorKind::PermissionDenied)?;
        let call = if direction == Direction::Get {
            libc::process_vm_readv
        } else {
            libc::process_vm_writev
        };
        let mut done = 0;
        while done < len {
            let local = libc::iovec {
                iov_base: ours.wrapping_add(done).cast(),
                iov_len: len - done,
            };
            let remote = libc::iovec {
                iov_base: std::ptr::without_provenance_mut(theirs + done),
                ..local
            };
            // SAFETY: a region vouches for our side, and the kernel checks the other.
            match unsafe { call(process, &raw const local, 1, &raw const remote, 1, 0) } {
                copied @ 1.. => done += copied as usize,
                _ => {
                    let error = io::Error::last_os_error();
                    if error.raw_os_error() != Some(libc::EFAULT) {
                        self.process = None;
                    }
                    return Err(error);
                }
            }
        }
        Ok(())
    }
}

/// Where the Yama module lets only ancestors trace a process, its sibling ranks need this to copy.
/// They must still be the same user's.
pub fn let_siblings_copy() {
    // It fails where there is no Yama, and then it is not needed.
    let _ = rustix::process::set_ptracer(rustix::process::PTracer::Any);
}
