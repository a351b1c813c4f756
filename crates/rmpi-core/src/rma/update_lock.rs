//! Keeps the two ways of accumulating apart: CPU atomics on single words, which may run side by
//! side, and plain vector code on anything else, which runs alone.
//!
//! Each side raises its own flag and then reads the other's, both sequentially consistent, so at
//! least one sees the other. Word updates give way.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::time::{Duration, Instant};

use rmpi_transport::{Directory, Peer, shm};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use crate::Rank;

const LOWERED: u32 = 0;
/// A flag that stays up this long may belong to a process that was killed while it held the lock.
const SUSPICIOUS: Duration = Duration::from_millis(250);

/// It lies in memory that a host's ranks share, all zero at first.
#[derive(Default)]
#[repr(C)]
pub(super) struct UpdateLock {
    bulk: Flag,
    /// A line for each rank, as far as they go, so that word updates share only their word.
    words: [Flag; 16],
}

/// The rank that carries out an update.
#[derive(Clone, Copy)]
pub(super) struct Updater {
    rank: usize,
    /// Its process ID, or with `directory` its alias.
    id: u32,
    directory: Option<&'static Directory>,
}

impl Updater {
    pub fn this_process(rank: Rank) -> Updater {
        let (rank, id, directory) = (rank.index(), std::process::id(), None);
        Updater {
            rank,
            id,
            directory,
        }
    }

    /// For ranks in different PID namespaces, to which each other's process IDs mean nothing.
    pub fn by_alias(rank: Rank, directory: &'static Directory) -> Updater {
        let Peer(id) = directory.guests.name(Peer(directory.job.rank())).alias();
        let (rank, directory) = (rank.index(), Some(directory));
        Updater {
            rank,
            id,
            directory,
        }
    }

    /// The kernel is asked, since the thread that hears of lost ranks may be this one.
    fn finds_gone(&self, id: u32) -> bool {
        match self.directory {
            Some(directory) => shm::has_ended(directory, Peer(id)),
            None => Pid::from_raw(id as i32)
                .is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH)),
        }
    }
}

/// The updater that has raised it, or [`LOWERED`].
#[derive(Default)]
#[repr(C, align(64))]
struct Flag(AtomicU32);

impl Flag {
    #[inline]
    fn raise(&self, updater: Updater) -> Guard<'_> {
        while !self.replace(LOWERED, updater.id) {
            self.await_lowered(updater);
        }
        Guard(self)
    }

    #[inline]
    fn replace(&self, expected: u32, new: u32) -> bool {
        (self.0.compare_exchange(expected, new, SeqCst, SeqCst)).is_ok()
    }

    #[inline]
    fn is_raised(&self) -> bool {
        self.0.load(SeqCst) != LOWERED
    }

    /// No flag stays up longer than one update, unless its holder has lost the CPU or its life.
    #[cold]
    fn await_lowered(&self, updater: Updater) {
        shm::spin_until(|| !self.is_raised());
        let mut since = Instant::now();
        while let holder @ 1.. = self.0.load(SeqCst) {
            if since.elapsed() > SUSPICIOUS {
                if updater.finds_gone(holder) {
                    self.replace(holder, LOWERED);
                }
                since = Instant::now();
            }
            std::thread::yield_now();
        }
    }
}

/// Unlocks when dropped.
pub(super) struct Guard<'a>(&'a Flag);

impl Drop for Guard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.0.store(LOWERED, Release);
    }
}

impl UpdateLock {
    #[inline]
    pub fn lock_for_word(&self, updater: Updater) -> Guard<'_> {
        loop {
            let guard = self.words[updater.rank % self.words.len()].raise(updater);
            if !self.bulk.is_raised() {
                return guard;
            }
            drop(guard);
            self.bulk.await_lowered(updater);
        }
    }

    #[inline]
    pub fn lock_for_bulk(&self, updater: Updater) -> Guard<'_> {
        let guard = self.bulk.raise(updater);
        let raised = self.words.iter().filter(|flag| flag.is_raised());
        raised.for_each(|flag| flag.await_lowered(updater));
        guard
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[test]
    fn word_and_bulk_updates_lose_nothing_of_each_other() {
        const ROUNDS: u32 = 20_000;
        let (lock, counter) = (&UpdateLock::default(), &AtomicU32::new(0));
        std::thread::scope(|scope| {
            for updater in (0..3).map(Rank).map(Updater::this_process) {
                scope.spawn(move || {
                    for _ in 0..ROUNDS {
                        let word = lock.lock_for_word(updater);
                        counter.fetch_add(1, Relaxed);
                        drop(word);
                        let _bulk = lock.lock_for_bulk(updater);
                        counter.store(counter.load(Relaxed) + 1, Relaxed);
                    }
                });
            }
        });
        assert_eq!(counter.load(Relaxed), 6 * ROUNDS);
    }

    #[test]
    fn a_process_that_dies_inside_does_not_keep_the_lock() {
        let mut child = std::process::Command::new("true").spawn().unwrap();
        child.wait().unwrap();
        let (lock, id) = (UpdateLock::default(), child.id());
        std::mem::forget(lock.lock_for_bulk(Updater {
            rank: 1,
            id,
            directory: None,
        }));
        drop(lock.lock_for_word(Updater::this_process(Rank(0))));
        assert!(!lock.bulk.is_raised());
    }
}
