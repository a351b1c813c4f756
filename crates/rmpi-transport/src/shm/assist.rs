//! Lets the sender of a large message copy part of it, if it is waiting anyway.
//!
//! The receiver posts the copy on the board of the sender's ring, and both claim chunks of it: the
//! receiver from the front, the sender from the back.
//!
//! Rules:
//! 1. The receiver writes the job, then opens `claims` with `Release` under a new serial number.
//! 2. The sender reads `claims` and the job, then claims with a compare-and-swap. The serial number
//!    makes that fail if the job has been replaced meanwhile.
//! 3. The sender reports each claimed chunk with `Release`. The receiver posts again only when all
//!    of those have been reported.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::AtomicU64;

/// Serial number (16 bits), first free chunk (24) and one past the last free chunk (24).
#[derive(Clone, Copy)]
struct Claims(u64);

impl Claims {
    const FRONT: u32 = 24;
    const SERIAL: u32 = 48;
    const MASK: u64 = (1 << Self::FRONT) - 1;

    fn front(self) -> u64 {
        self.0 >> Self::FRONT & Self::MASK
    }

    fn back(self) -> u64 {
        self.0 & Self::MASK
    }

    fn is_open(self) -> bool {
        self.front() < self.back()
    }
}

pub const MOST_CHUNKS: usize = Claims::MASK as usize;
pub const JOB_WORDS: usize = 4;
/// Added to the reports for a chunk that could not be copied.
const FAILED: u64 = 1 << 32;

/// What the sender saw on the board. The job is known to be whole only once a claim has succeeded.
pub struct Vacancy {
    claims: Claims,
    pub job: [u64; JOB_WORDS],
}

impl Vacancy {
    /// Whether the ring would carry the whole sooner than the kernel would copy the rest.
    pub fn is_worth_taking_back(&self) -> bool {
        self.claims.front() * 2 <= self.claims.back()
    }
}

#[derive(Default)]
#[repr(C, align(128))]
pub struct Board {
    claims: AtomicU64,
    reports: AtomicU64,
    job: [AtomicU64; JOB_WORDS],
}

impl Board {
    /// For the receiver.
    pub fn post(&self, job: [u64; JOB_WORDS], chunks: usize) {
        let serial = (self.claims.load(Relaxed) >> Claims::SERIAL) + 1;
        std::iter::zip(&self.job, job).for_each(|(word, value)| word.store(value, Relaxed));
        self.reports.store(0, Relaxed);
        self.claims
            .store(serial << Claims::SERIAL | chunks as u64, Release);
    }

    /// For the receiver.
    pub fn claim_front(&self) -> Option<usize> {
        let claim = |claims| (Claims(claims).is_open()).then_some(claims + (1 << Claims::FRONT));
        let before = self.claims.fetch_update(AcqRel, Acquire, claim).ok()?;
        Some(Claims(before).front() as usize)
    }

    /// For the receiver, once nothing is left to claim: whether the sender's chunks were all copied,
    /// or `None` while it is still at one.
    pub fn verdict(&self, chunks: usize) -> Option<bool> {
        let senders = chunks as u64 - Claims(self.claims.load(Relaxed)).back();
        let reports = self.reports.load(Acquire);
        (reports % FAILED == senders).then_some(reports < FAILED)
    }

    /// For the receiver: whether the sender has claimed a chunk, and not just taken the message back.
    pub fn was_helped(&self, chunks: usize) -> bool {
        let claims = Claims(self.claims.load(Relaxed));
        claims.back() < chunks as u64
            && (claims.back() > 0 || self.reports.load(Relaxed) != FAILED + chunks as u64)
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        Claims(self.claims.load(Relaxed)).is_open()
    }

    /// For the sender: the job, if some of it is unclaimed.
    #[inline]
    pub fn vacancy(&self) -> Option<Vacancy> {
        let claims = Some(Claims(self.claims.load(Acquire))).filter(|claims| claims.is_open())?;
        let job = self.job.each_ref().map(|word| word.load(Relaxed));
        Some(Vacancy { claims, job })
    }

    /// For the sender: a chunk of the job, which must then be reported.
    pub fn claim_back(&self, &Vacancy { claims, .. }: &Vacancy) -> Option<usize> {
        self.claim(claims, 1).then(|| claims.back() as usize - 1)
    }

    fn claim(&self, Claims(seen): Claims, chunks: u64) -> bool {
        let exchanged = (self.claims).compare_exchange(seen, seen - chunks, AcqRel, Relaxed);
        exchanged.is_ok()
    }

    /// For the sender: claims all that is left, and reports it as not copied.
    pub fn take_back(&self, &Vacancy { claims, .. }: &Vacancy) {
        let left = claims.back() - claims.front();
        if self.claim(claims, left) {
            self.reports.fetch_add(FAILED + left, Release);
        }
    }

    /// For the sender.
    pub fn report(&self, copied: bool) {
        self.reports
            .fetch_add(if copied { 1 } else { FAILED + 1 }, Release);
    }
}
