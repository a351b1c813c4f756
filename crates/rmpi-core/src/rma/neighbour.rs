//! The ways to a target of this host whose memory cannot be mapped, and the choice among them.
//!
//! A mailbox is the fastest while the target watches it, and commands in messages while the target
//! polls. A transfer is a system call, and needs nothing of the target.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::mailbox::Mailbox;
use super::memory::InSegment;
use super::responder::{Responder, WATCH};

/// A neighbour that takes longer than this to answer, and a nanosecond for each byte, is not polling.
const PROMPT: Duration = Duration::from_micros(200);
/// How many puts and gets then bypass it, before commands are tried again.
const BYPASSES: usize = 256;
/// How long a request waits in a mailbox before its origin sends a message about it.
const MAILBOX_TIMEOUT: Duration = Duration::from_micros(5);

/// The choice between commands and transfers. The counts are hints, which threads may overwrite.
#[derive(Default)]
pub(super) struct Neighbour {
    bypasses: AtomicUsize,
    bytes_since_wait: AtomicUsize,
}

impl Neighbour {
    pub fn should_bypass(&self) -> bool {
        let left = self.bypasses.load(Relaxed);
        self.bypasses.store(left.saturating_sub(1), Relaxed);
        left > 0
    }

    pub fn note_access(&self, bytes: usize) {
        let total = self.bytes_since_wait.load(Relaxed).saturating_add(bytes);
        self.bytes_since_wait.store(total, Relaxed);
    }

    pub fn time(&self, wait: impl FnOnce()) {
        let (start, bytes) = (Instant::now(), self.bytes_since_wait.load(Relaxed));
        self.bytes_since_wait.store(0, Relaxed);
        wait();
        let was_slow = start.elapsed() > PROMPT + Duration::from_nanos(bytes as u64);
        if was_slow && self.bypasses.load(Relaxed) == 0 {
            self.bypasses.store(BYPASSES, Relaxed);
        }
    }
}

/// The origin's end of a mailbox.
pub(super) struct Requester {
    pub mailbox: InSegment<Mailbox>,
    /// This rank's own, which it serves while it waits, since the target may be waiting too.
    responder: Arc<Responder>,
    /// Until then the mailbox is left untouched, and so takes no memory.
    has_asked: bool,
    last_miss: Option<Instant>,
}

/// What came of offering a batch to a mailbox.
pub(super) enum Delivery {
    Answered,
    /// It lies in the mailbox, and the target must be told.
    Waiting,
    /// It has to go as a message, and with a request to watch if more batches seem to follow.
    Declined {
        watch: bool,
    },
}

impl Requester {
    pub fn new(mailbox: InSegment<Mailbox>, responder: Arc<Responder>) -> Requester {
        Requester {
            mailbox,
            responder,
            has_asked: false,
            last_miss: None,
        }
    }

    /// All that was sent before must have been answered.
    #[inline]
    pub fn deliver(&mut self, commands: &[u8]) -> Delivery {
        if !(self.has_asked && self.mailbox.is_watched()) {
            let now = Instant::now();
            let watch = (self.last_miss.replace(now)).is_some_and(|last| now - last < WATCH);
            self.has_asked |= watch;
            return Delivery::Declined { watch };
        }
        self.mailbox.post(commands);
        let mut since = None;
        let is_answered = || {
            self.responder.serve();
            !self.mailbox.is_waiting()
        };
        while !rmpi_transport::shm::spin_until(is_answered) {
            if since.get_or_insert_with(Instant::now).elapsed() > MAILBOX_TIMEOUT {
                return Delivery::Waiting;
            }
        }
        Delivery::Answered
    }
}
