//! The words by which the ranks of a [board](super) order their steps, and wake each other.
//!
//! A rank that is about to sleep announces that, fences and looks again. One that has posted fences
//! and looks for sleepers. So either the sleeper sees the post, or the poster sees the sleeper.
//! Whoever clears an announcement that is not its own owes the wake-up.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
#[cfg(not(loom))]
pub(super) use std::sync::atomic::{AtomicU32, AtomicU64, fence};

#[cfg(loom)]
pub(super) use loom::sync::atomic::{AtomicU32, AtomicU64, fence};

pub(crate) const SLOTS: u64 = if cfg!(loom) { 2 } else { 8 };
const LABEL_BITS: u32 = 16;

/// The step that all others must have posted before a rank writes its slot for `step`, unless
/// `horizon`, which all are known to have posted, is late enough.
#[inline(always)]
pub(crate) fn step_to_await(step: u64, horizon: u64) -> Option<u64> {
    // Asking for more than is needed makes asking rare.
    (step >= horizon + SLOTS).then(|| step - SLOTS / 2)
}

/// What a rank says with each step about the collective that it is in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Notice {
    pub label: u16,
    pub bytes: usize,
    /// The size of the items between which this rank would cut a vector, or 0.
    pub unit: u16,
}

#[derive(Default)]
#[repr(C)]
pub(crate) struct Head {
    stamp: AtomicU64,
    /// The size, and below it the unit.
    size: AtomicU64,
}

impl Head {
    #[inline(always)]
    pub fn post(&self, step: u64, notice: Notice) {
        let size = (notice.bytes as u64) << u16::BITS | u64::from(notice.unit);
        self.size.store(size, Relaxed);
        (self.stamp).store(step << LABEL_BITS | u64::from(notice.label), Release);
    }

    /// What was posted for `step`, if it has been. The stamp's 48 bits of step last for months of
    /// nothing but barriers, and may wrap round.
    ///
    /// A later step in the same slot counts too. A rank that asks about a step behind its own, to free
    /// a slot, may find that the other has run ahead; that cannot happen for its current step.
    #[inline(always)]
    pub fn notice(&self, step: u64) -> Option<Notice> {
        let stamp = self.stamp.load(Acquire);
        (stamp.wrapping_sub(step << LABEL_BITS) as i64 >= 0).then(|| {
            let size = self.size.load(Relaxed);
            Notice {
                label: stamp as u16,
                bytes: (size >> u16::BITS) as usize,
                unit: size as u16,
            }
        })
    }
}

/// Written only when a rank sleeps or gives up, and when the board changes hands.
#[repr(C, align(128))]
pub(crate) struct Header {
    pub(super) sleepers: AtomicU32,
    /// Not zero once a rank has left a step unfinished, after which nobody may use the board.
    pub abandoned: AtomicU32,
    /// How many ranks have yet to give it back, or [`RETIRED`].
    pub(super) users: Apart,
}

/// Away from the words that every collective reads.
#[repr(C, align(128))]
pub(super) struct Apart(pub AtomicU32);

const RETIRED: u32 = u32::MAX;

impl Header {
    /// Takes an idle board for all its ranks.
    pub(super) fn claim(&self, ranks: usize) -> bool {
        self.abandoned.load(SeqCst) == 0 && self.replace_idle(ranks as u32)
    }

    pub(super) fn give_back(&self) {
        self.users.0.fetch_sub(1, SeqCst);
    }

    /// Whether the board will never be used again, which this sees to if it is idle.
    pub(super) fn retire(&self) -> bool {
        self.replace_idle(RETIRED) || self.users.0.load(SeqCst) == RETIRED
    }

    fn replace_idle(&self, users: u32) -> bool {
        (self.users.0.compare_exchange(0, users, SeqCst, SeqCst)).is_ok()
    }
}

pub(crate) struct Sleepers<'a> {
    pub(super) count: &'a AtomicU32,
    /// For each sleeping rank, one more than the rank that must wake it.
    pub(super) awaits: &'a [AtomicU32],
}

impl Sleepers<'_> {
    /// The caller then looks again, and either withdraws or awaits the wake-up.
    pub fn announce(&self, me: usize, waker: usize) {
        self.awaits[me].store(waker as u32 + 1, SeqCst);
        self.count.fetch_add(1, SeqCst);
        fence(SeqCst);
    }

    /// False if it is too late, and the wake-up must be awaited.
    pub fn withdraw(&self, me: usize) -> bool {
        self.awaits[me].swap(0, SeqCst) != 0
    }

    pub fn end_sleep(&self) {
        self.count.fetch_sub(1, SeqCst);
    }

    #[inline(always)]
    pub fn exist(&self) -> bool {
        fence(SeqCst);
        self.count.load(SeqCst) != 0
    }

    /// Whether `me` now owes `sleeper` a wake-up.
    pub fn take(&self, sleeper: usize, me: usize) -> bool {
        (self.awaits[sleeper].compare_exchange(me as u32 + 1, 0, SeqCst, SeqCst)).is_ok()
    }
}

#[cfg(all(loom, test))]
#[allow(unsafe_code)]
mod models {
    use loom::cell::UnsafeCell;
    use loom::sync::{Arc, mpsc};
    use loom::thread;

    use super::*;

    fn notice(step: u64) -> Notice {
        let (label, bytes, unit) = (1, step as usize, 0);
        Notice { label, bytes, unit }
    }

    /// The root of a broadcast waits for nothing but its slots, so it runs ahead as far as it may.
    #[test]
    fn a_slot_is_read_whole_and_not_written_again_before_that() {
        type Slots = [(Head, UnsafeCell<u64>); SLOTS as usize];
        fn take_part(board: &[Slots; 2], me: usize) {
            let await_other = |step: u64| loop {
                match board[1 - me][(step % SLOTS) as usize].0.notice(step) {
                    Some(notice) => return notice,
                    None => thread::yield_now(),
                }
            };
            let mut horizon = 0;
            for step in 1..=SLOTS + 2 {
                if let Some(earlier) = step_to_await(step, horizon) {
                    await_other(earlier);
                    horizon = earlier;
                }
                let [(head, payload), (_, roots)] =
                    [me, 0].map(|it| &board[it][(step % SLOTS) as usize]);
                // SAFETY: loom checks each access.
                payload.with_mut(|payload| unsafe { *payload = step });
                head.post(step, notice(step));
                if me != 0 {
                    assert!(await_other(step) == notice(step));
                    // SAFETY: as above.
                    assert_eq!(roots.with(|payload| unsafe { *payload }), step);
                }
            }
        }
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(2);
        model.check(|| {
            let board = Arc::<[Slots; 2]>::default();
            let theirs = board.clone();
            let root = thread::spawn(move || take_part(&theirs, 0));
            take_part(&board, 1);
            root.join().unwrap();
        });
    }

    /// Loom fails a run in which a thread blocks for ever, or a message is left over.
    #[test]
    fn a_sleeper_gets_one_wake_up_or_needs_none() {
        fn sleepers(words: &[AtomicU32; 3]) -> Sleepers<'_> {
            let [count, awaits @ ..] = words;
            Sleepers { count, awaits }
        }
        loom::model(|| {
            let board = Arc::<([AtomicU32; 3], Head)>::default();
            let (theirs, (wake, woken)) = (board.clone(), mpsc::channel());
            let poster = thread::spawn(move || {
                let (sleepers, head) = (sleepers(&theirs.0), &theirs.1);
                head.post(1, notice(1));
                if sleepers.exist() && sleepers.take(1, 0) {
                    wake.send(()).unwrap();
                }
            });
            let (sleepers, head) = (sleepers(&board.0), &board.1);
            sleepers.announce(1, 0);
            if !(head.notice(1).is_some() && sleepers.withdraw(1)) {
                woken.recv().unwrap();
            }
            sleepers.end_sleep();
            assert!(head.notice(1).is_some());
            poster.join().unwrap();
            assert!(woken.try_recv().is_err());
        });
    }
}
