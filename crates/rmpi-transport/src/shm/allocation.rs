//! Memory for messages, as `MPI_Alloc_mem` gives. Peers on the host can map it, and then move a
//! large message with one copy and no system call.
//!
//! All of a process's allocations are ranges of one sparse file, so they cost one descriptor.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::collections::BTreeMap;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock};

use rmpi_job::locked;
use rustix::fs::{self, FallocateFlags};
use rustix::process::{Resource, getrlimit};

use super::segment::{FileAddress, Segment, Ticket, memory_file, whole_grains};

/// Smaller allocations are pieces of a slab, so that a window over one can be mapped too.
const OWN_MAPPING_FROM: usize = 32 << 10;
const SLAB_BYTES: usize = 256 << 10;
const ALIGNMENT: usize = 64;
/// Sparse, and mapped only where it is used.
const ARENA_BYTES: usize = 1 << 46;

static SHARED_FREES: AtomicU64 = AtomicU64::new(0);

#[derive(Debug, thiserror::Error)]
#[error("cannot allocate {0} bytes: the host has no such memory free")]
pub struct OutOfMemory(usize);

/// Where an allocation lies in its process's arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Extent {
    pub offset: usize,
    pub len: usize,
}

#[derive(Default)]
struct Ledger {
    by_address: BTreeMap<usize, Extent>,
    /// The end of each extent, by its offset.
    ends: BTreeMap<usize, usize>,
}

pub(super) struct Arena {
    file: OwnedFd,
    pub address: FileAddress,
    used: AtomicBool,
    ledger: Mutex<Ledger>,
    /// The addresses of free pieces, by their size, a power of two. Slabs are never given back.
    pieces: Mutex<BTreeMap<usize, Vec<usize>>>,
}

impl Arena {
    /// `None` if this process cannot have one. A forked child must leave its parent's alone.
    pub fn get() -> Option<&'static Self> {
        Self::inherited().filter(|arena| arena.address.process == std::process::id())
    }

    fn inherited() -> Option<&'static Self> {
        static ARENA: OnceLock<Option<Arena>> = OnceLock::new();
        let create = || {
            // Passing a limit on file sizes would raise a signal.
            getrlimit(Resource::Fsize).current.is_none().then_some(())?;
            let file = memory_file("rmpi-allocations", ARENA_BYTES).ok()?;
            let address = FileAddress::of(file.as_fd()).ok()?;
            Some(Self {
                file,
                address,
                used: AtomicBool::new(false),
                ledger: Mutex::default(),
                pieces: Mutex::default(),
            })
        };
        ARENA.get_or_init(create).as_ref()
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        locked(&self.ledger)
    }

    fn allocate(&self, bytes: usize) -> io::Result<Segment> {
        let len = whole_grains(bytes)?;
        let mut ledger = self.ledger();
        let offset = ledger.ends.last_key_value().map_or(0, |(_, &end)| end);
        let segment = Segment::map(self.file.as_fd(), offset as u64, len)?;
        ledger.ends.insert(offset, offset + len);
        ledger
            .by_address
            .insert(segment.base().addr(), Extent { offset, len });
        self.used.store(true, Relaxed);
        Ok(segment)
    }

    fn allocate_piece(&self, size: usize) -> Option<NonNull<u8>> {
        let mut pieces = locked(&self.pieces);
        let free = pieces.entry(size).or_default();
        if free.is_empty() {
            let slab = ManuallyDrop::new(self.allocate(SLAB_BYTES).ok()?);
            let start = slab.base().expose_provenance();
            free.extend((start..start + SLAB_BYTES).step_by(size).rev());
        }
        let piece = NonNull::new(std::ptr::with_exposed_provenance_mut::<u8>(free.pop()?))?;
        // SAFETY: the piece lies in a slab that stays mapped, and nobody else has it.
        unsafe { piece.write_bytes(0, size) };
        Some(piece)
    }

    fn free_piece(&self, piece: NonNull<u8>, size: usize) {
        let mut pieces = locked(&self.pieces);
        pieces.entry(size).or_default().push(piece.addr().get());
    }

    fn free(&self, address: usize) {
        let mut ledger = self.ledger();
        let Some(Extent { offset, len }) = ledger.by_address.remove(&address) else {
            return;
        };
        SHARED_FREES.fetch_add(1, Relaxed);
        // This frees the pages even where a peer still maps them. If it fails, the range stays taken.
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        if fs::fallocate(&self.file, flags, offset as u64, len as u64).is_ok() {
            ledger.ends.remove(&offset);
        }
    }

    /// The allocation that holds all `len` bytes at `address`, and how far into it they begin.
    pub fn find(&self, address: usize, len: usize) -> Option<(Extent, usize)> {
        self.used.load(Relaxed).then_some(())?;
        let (&base, &extent) = self.ledger().by_address.range(..=address).next_back()?;
        ((address - base).checked_add(len)? <= extent.len).then_some((extent, address - base))
    }
}

/// Zeroed memory, aligned to a cache line.
pub struct Allocation {
    len: usize,
    memory: Memory,
}

enum Memory {
    Shared(Segment),
    Piece(NonNull<u8>, usize),
    Heap(NonNull<u8>, Layout),
}

// SAFETY: it owns its memory, and gives out only a raw pointer.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

impl Allocation {
    pub fn new(bytes: usize) -> Result<Self, OutOfMemory> {
        let shared = |arena: &Arena| match bytes {
            OWN_MAPPING_FROM.. => arena.allocate(bytes).ok().map(Memory::Shared),
            _ => {
                let size = bytes.max(ALIGNMENT).next_power_of_two();
                Some(Memory::Piece(arena.allocate_piece(size)?, size))
            }
        };
        if let Some(memory) = Arena::get().and_then(shared) {
            return Ok(Self { len: bytes, memory });
        }
        let layout =
            Layout::from_size_align(bytes.max(1), ALIGNMENT).map_err(|_| OutOfMemory(bytes))?;
        // SAFETY: the layout's size is not zero.
        let base =
            NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or(OutOfMemory(bytes))?;
        Ok(Self {
            len: bytes,
            memory: Memory::Heap(base, layout),
        })
    }

    #[inline]
    pub fn base(&self) -> *mut u8 {
        match &self.memory {
            Memory::Shared(segment) => segment.base(),
            Memory::Piece(base, _) | Memory::Heap(base, _) => base.as_ptr(),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Changes whenever a shared allocation is freed. Until then, those that exist keep their pages.
    pub(crate) fn shared_frees() -> u64 {
        SHARED_FREES.load(Relaxed)
    }

    /// If the `len` bytes at `address` lie in a shared allocation: its ticket, and where in it they begin.
    pub fn locate(address: *const u8, len: usize) -> Option<(Ticket, usize)> {
        let arena = Arena::get()?;
        let (extent, within) = arena.find(address.addr(), len)?;
        Some((arena.address.ticket(extent.offset, extent.len), within))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        match &self.memory {
            Memory::Shared(segment) => Arena::get()
                .into_iter()
                .for_each(|arena| arena.free(segment.base().addr())),
            Memory::Piece(piece, size) => Arena::get()
                .into_iter()
                .for_each(|arena| arena.free_piece(*piece, *size)),
            // SAFETY: it was allocated with this layout.
            Memory::Heap(base, layout) => unsafe { alloc::dealloc(base.as_ptr(), *layout) },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_allocation_can_be_mapped_and_comes_zeroed_each_time() {
        for _ in 0..2 {
            let allocation = Allocation::new(100_000).unwrap();
            let inside = allocation.base().wrapping_add(70_000);
            let (ticket, within) = Allocation::locate(inside, 1000).unwrap();
            let view = Segment::attach(&ticket).unwrap();
            // SAFETY: both addresses are within their mappings.
            unsafe {
                assert_eq!(inside.read_volatile(), 0);
                inside.write_volatile(9);
                assert_eq!(view.base().add(within).read_volatile(), 9);
            }
            assert!(Allocation::locate(inside, 100_000).is_none());
        }
    }

    #[test]
    fn small_allocations_can_be_mapped_lie_apart_and_come_zeroed_each_time() {
        for _ in 0..2 {
            for allocation in [(); 3].map(|()| Allocation::new(100).unwrap()) {
                let (ticket, within) = Allocation::locate(allocation.base(), 100).unwrap();
                let view = Segment::attach(&ticket).unwrap();
                // SAFETY: both addresses are within their mappings.
                unsafe {
                    assert_eq!(allocation.base().read_volatile(), 0);
                    allocation.base().write_bytes(9, 100);
                    assert_eq!(view.base().add(within + 99).read_volatile(), 9);
                }
            }
        }
    }

    #[test]
    fn more_than_the_host_has_is_refused() {
        assert!(Allocation::new(1 << 60).is_err());
    }
}
