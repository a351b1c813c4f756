//! Learns from the kernel, through a userfaultfd, when watched addresses lose their pages.
//!
//! Ranges are watched in write-protect mode and never protected, so no access ever faults. The
//! kernel holds a thread that unmaps, moves or discards watched pages until the event has been read.
//! That thread may hold the allocator's lock or the engine's, so the reader is a thread of its own,
//! and nothing that holds the log's lock allocates or frees.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::thread::JoinHandle;

use rmpi_job::locked;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

const UFFD_USER_MODE_ONLY: i32 = 1;
const UFFD_API: u64 = 0xAA;
const FEATURES_REMAP_REMOVE_UNMAP: u64 = 1 << 2 | 1 << 3 | 1 << 6;
const REGISTER_MODE_WRITE_PROTECT: u64 = 2;
const UFFDIO_API: libc::Ioctl = libc::_IOWR::<[u64; 3]>(0xAA, 0x3F);
const UFFDIO_REGISTER: libc::Ioctl = libc::_IOWR::<[u64; 4]>(0xAA, 0);
const UFFDIO_UNREGISTER: libc::Ioctl = libc::_IOR::<[u64; 2]>(0xAA, 1);
const UFFDIO_ZEROPAGE: libc::Ioctl = libc::_IOWR::<[u64; 4]>(0xAA, 4);
const EVENT_REMAP: u8 = 0x14;
const PAGEMAP_FILE_OR_SHARED: u64 = 1 << 61;

const LOG_RANGES: usize = 64;

#[derive(Clone, Copy)]
struct Log {
    ranges: [(usize, usize); LOG_RANGES],
    /// Counts on past the end, when ranges had to be left out.
    len: usize,
}

impl Log {
    fn note(&mut self, start: u64, end: u64) {
        if let Some(range) = self.ranges.get_mut(self.len) {
            *range = (start as usize, end as usize);
        }
        self.len += 1;
    }
}

struct Shared {
    events: OwnedFd,
    stop: OwnedFd,
    log: Mutex<Log>,
}

impl Shared {
    fn log(&self) -> MutexGuard<'_, Log> {
        locked(&self.log)
    }

    /// `argument` has the layout that `request` names.
    fn control<const WORDS: usize>(
        &self,
        request: libc::Ioctl,
        mut argument: [u64; WORDS],
    ) -> io::Result<()> {
        // SAFETY: each request above touches only its argument, whose size is part of its number.
        crate::verbs::sys::status(unsafe {
            libc::ioctl(self.events.as_raw_fd(), request, argument.as_mut_ptr())
        })
    }

    fn record_events(&self) {
        loop {
            let mut ready = [&self.events, &self.stop].map(|fd| PollFd::new(fd, PollFlags::IN));
            let _ = poll(&mut ready, None);
            // Reading lets the other thread go on, so the log must be locked first.
            let mut log = self.log();
            let mut event = [0u64; 4];
            while rustix::io::read(&self.events, bytemuck::bytes_of_mut(&mut event)).is_ok() {
                let [kind, first, second, len] = event;
                if kind.to_ne_bytes()[0] == EVENT_REMAP {
                    log.note(first, first + len);
                    log.note(second, second + len);
                } else {
                    log.note(first, second);
                }
            }
            if !ready[1].revents().is_empty() {
                return;
            }
        }
    }
}

pub struct Watcher {
    shared: Arc<Shared>,
    pagemap: File,
    reader: Option<JoinHandle<()>>,
}

impl Watcher {
    /// Fails where the kernel is older than 5.7, or refuses a userfaultfd to this process.
    pub fn start() -> io::Result<Self> {
        let shared = Arc::new(Shared {
            events: open(UFFD_USER_MODE_ONLY).or_else(|_| open(0))?,
            stop: eventfd(0, EventfdFlags::CLOEXEC)?,
            log: Mutex::new(Log {
                ranges: [(0, 0); LOG_RANGES],
                len: 0,
            }),
        });
        // Asking for the write-protect feature proves that the mode exists.
        shared.control(UFFDIO_API, [UFFD_API, FEATURES_REMAP_REMOVE_UNMAP | 1, 0])?;
        let pagemap = File::open("/proc/self/pagemap")?;
        let (for_reader, (started, running)) = (shared.clone(), mpsc::channel::<()>());
        let read = move || {
            drop(started);
            for_reader.record_events();
        };
        let thread = std::thread::Builder::new().name("rmpi-unmap".into());
        let reader = crate::with_signals_blocked(|| thread.spawn(read))?;
        // A thread allocates as it starts, which must be over before anything is watched.
        let _ = running.recv();
        Ok(Self {
            shared,
            pagemap,
            reader: Some(reader),
        })
    }

    pub fn watch(&self, pages: &Range<usize>) -> io::Result<()> {
        let range = [
            pages.start as u64,
            pages.len() as u64,
            REGISTER_MODE_WRITE_PROTECT,
            0,
        ];
        self.shared.control(UFFDIO_REGISTER, range)
    }

    pub fn unwatch(&self, pages: &Range<usize>) {
        // It fails for pages that are gone, and the kernel has forgotten those already.
        let _ = self
            .shared
            .control(UFFDIO_UNREGISTER, [pages.start as u64, pages.len() as u64]);
    }

    /// Whether resident pages belong to no file. A file can drop its pages without any event.
    pub fn are_private(&self, pages: &Range<usize>) -> bool {
        let page = rustix::param::page_size();
        let mut entries = vec![0u64; pages.len() / page];
        let read = self.pagemap.read_exact_at(
            bytemuck::cast_slice_mut(&mut entries),
            (pages.start / page * 8) as u64,
        );
        read.is_ok()
            && entries
                .iter()
                .all(|entry| entry & PAGEMAP_FILE_OR_SHARED == 0)
    }

    /// Calls `changed` with each range that has lost its pages since the last call.
    pub fn take_changes(&self, mut changed: impl FnMut(Range<usize>)) {
        // An unmapping is reported after it is done, and meanwhile a third thread can map the same
        // addresses. For just that while, the kernel answers this empty request with EAGAIN.
        let is_changing = |error: io::Error| error.kind() == io::ErrorKind::WouldBlock;
        while self
            .shared
            .control(UFFDIO_ZEROPAGE, [0; 4])
            .is_err_and(is_changing)
        {
            std::thread::yield_now();
        }
        let mut locked = self.shared.log();
        if locked.len == 0 {
            return;
        }
        let log = *locked;
        locked.len = 0;
        drop(locked);
        match log.ranges.get(..log.len) {
            Some(ranges) => ranges.iter().for_each(|&(start, end)| changed(start..end)),
            None => changed(0..usize::MAX),
        }
    }
}

fn open(flags: i32) -> io::Result<OwnedFd> {
    // SAFETY: the call takes only flags, and a descriptor that it returns is ours.
    unsafe {
        match libc::syscall(
            libc::SYS_userfaultfd,
            libc::O_CLOEXEC | libc::O_NONBLOCK | flags,
        ) {
            -1 => Err(io::Error::last_os_error()),
            fd => Ok(OwnedFd::from_raw_fd(fd as i32)),
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        if rustix::io::write(&self.shared.stop, &1u64.to_ne_bytes()).is_ok() {
            self.reader.take().map(JoinHandle::join);
        }
    }
}
