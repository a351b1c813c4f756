//! One collective's steps on a board: when a slot may be written, and how a rank waits.
//!
//! A waiting rank watches the stamp for as long as the runtime spins, and then awaits a receive from
//! the rank that it waits for, which sends it an empty message. So it sleeps, notices a lost peer and
//! shows in a hang report just as any receiver does.
//!
//! Ranks that disagree on the size would disagree on the number of steps. So a collective that takes
//! more than one waits for every rank's first notice, and all stop there unless the notices agree.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use rmpi_datatype::Buffer;
use rmpi_job::settings::Family;

use super::tree;
use crate::ErrorClass::{Count, NotSame, ProcFailed, Revoked, Truncate};
use crate::board::{Area, Board, MOST_RANKS, Notice, step_to_await};
use crate::coll::team::Team;
use crate::{Error, Mode, Rank, Tag};

/// The label of a rank on which an earlier stage has failed. [`LOST`] or [`REVOKED`] is added if
/// that was the cause. Any other is the family, and below it the root or a digest of the counts.
const SPOILT: u16 = u16::MAX - 2;
const DETAIL_BITS: u32 = MOST_RANKS.ilog2();

/// The unit of a rank that has seen two different ones.
const MIXED: u16 = u16::MAX;

/// Why a board was abandoned.
const LOST: u32 = 1;
const REVOKED: u32 = 2;

/// Why a collective leaves the board before its end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stop {
    /// The reason is in the call.
    Failed,
    /// Every rank has found that messages are needed for these types.
    UseMessages,
}

pub(super) type Outcome = Result<(), Stop>;

pub(super) struct Steps<'a> {
    pub board: &'a mut Board,
    pub team: &'a Team<'a>,
    /// Of wake-ups.
    tag: Tag,
    /// Whether the caller has nothing else to do, and a CPU of its own.
    may_spin: bool,
    notice: Notice,
    /// Whether this rank has posted since it last waited.
    has_posted: bool,
}

impl<'a> Steps<'a> {
    #[inline(always)]
    pub fn new(board: &'a mut Board, team: &'a Team<'a>, tag: Tag, may_spin: bool) -> Steps<'a> {
        Steps {
            board,
            team,
            tag,
            may_spin,
            notice: Notice {
                label: SPOILT,
                bytes: 0,
                unit: 0,
            },
            has_posted: false,
        }
    }

    /// Says what this rank is here for. `detail` and `bytes` must be the same on all ranks.
    #[inline(always)]
    pub fn open(&mut self, family: Family, detail: usize, bytes: usize) -> Outcome {
        if self.board.header().abandoned.load(Relaxed) != 0 {
            return Err(self.fail_as_abandoned());
        }
        if !self.team.call.has_failed() {
            self.notice = Notice {
                label: (family as u16) << DETAIL_BITS | (detail % MOST_RANKS) as u16,
                bytes,
                unit: 0,
            };
        } else {
            self.admit_failure();
        }
        Ok(())
    }

    /// For a collective that is too long for the board: shows it to any rank that thinks otherwise.
    pub async fn compare(&mut self, family: Family, root: Option<Rank>, bytes: usize) {
        if self
            .open(family, root.map_or(0, Rank::index), bytes)
            .is_ok()
        {
            // Any fault is in the call.
            let _ = self.synchronize().await;
        }
    }

    /// Says that this rank would cut its vector between items of `unit` bytes. Unless all say the
    /// same, all that wait for the first step go on with messages.
    pub fn propose_unit(&mut self, unit: u16) {
        self.notice.unit = unit;
    }

    #[cold]
    fn admit_failure(&mut self) {
        let cause = match self.team.call.outcome().map_err(|error| error.class()) {
            Err(ProcFailed) => LOST,
            Err(Revoked) => REVOKED,
            _ => 0,
        };
        self.notice.label = SPOILT + cause as u16;
    }

    /// Enters the next step, once this rank's slot for it is free.
    #[inline(always)]
    pub fn advance(&mut self) -> impl Future<Output = Outcome> {
        inlined!({
            self.board.step += 1;
            match step_to_await(self.board.step, self.board.horizon) {
                Some(step) => self.await_free_slot(step).await,
                None => Ok(()),
            }
        })
    }

    async fn await_free_slot(&mut self, step: u64) -> Outcome {
        for rank in self.others() {
            self.wait(rank, step).await?;
        }
        self.board.horizon = step;
        Ok(())
    }

    #[inline(always)]
    pub fn post(&mut self) {
        self.board.post(self.notice);
        self.has_posted = true;
    }

    /// The other ranks, starting after this one.
    #[inline(always)]
    pub fn others(&self) -> impl Iterator<Item = usize> + use<> {
        let Team { me, size, .. } = *self.team;
        (me + 1..me + size).map(move |rank| if rank < size { rank } else { rank - size })
    }

    /// Waits until `rank` has posted this step, with the same notice as this rank.
    #[inline(always)]
    pub fn wait_for(&mut self, rank: usize) -> impl Future<Output = Outcome> {
        inlined!({
            let theirs = self.wait(rank, self.board.step).await?;
            self.agree(rank, theirs)
        })
    }

    /// As [`Steps::wait_for`], but a disagreement goes into this rank's notice for others to see.
    /// The outer error is that of an abandoned board.
    pub async fn relay(&mut self, rank: usize) -> Result<Outcome, Stop> {
        let theirs = self.wait(rank, self.board.step).await?;
        let outcome = self.agree(rank, theirs);
        match outcome {
            Err(Stop::Failed) => self.admit_failure(),
            _ if outcome.is_err() || theirs.unit == MIXED => self.notice.unit = MIXED,
            _ => {}
        }
        Ok(outcome)
    }

    #[inline(always)]
    fn agree(&self, rank: usize, theirs: Notice) -> Outcome {
        match theirs != self.notice || theirs.label >= SPOILT {
            true => Err(self.disagree(rank, theirs)),
            false => Ok(()),
        }
    }

    #[inline(always)]
    pub fn wait_for_all(&mut self) -> impl Future<Output = Outcome> {
        inlined!({
            for rank in self.others() {
                self.wait_for(rank).await?;
            }
            self.board.horizon = self.board.step;
            Ok(())
        })
    }

    /// Where to put `len` bytes for `rank`, in a step that has up to `most` for each other rank.
    #[inline(always)]
    pub fn outgoing(&self, rank: usize, len: usize, most: usize) -> Area<'_> {
        match self.board.fits_inline(most) {
            true => self.board.inline(self.team.me, rank, most).part(0, len),
            false => self.board.pair_buffer(rank, len),
        }
    }

    /// Waits until what each other rank has for this one is there.
    #[inline(always)]
    pub fn trade(&mut self, most: usize) -> impl Future<Output = Outcome> {
        inlined!({
            self.wait_for_all().await?;
            if !self.board.fits_inline(most) {
                self.board.swap_pair_buffers();
            }
            Ok(())
        })
    }

    #[inline(always)]
    pub fn incoming(&self, rank: usize, len: usize, most: usize) -> Area<'_> {
        match self.board.fits_inline(most) {
            true => self.board.inline(rank, self.team.me, most).part(0, len),
            false => self.board.pair_buffer(rank, len),
        }
    }

    /// A step in which nothing is passed, and each rank reads every other's notice.
    #[inline(always)]
    pub fn synchronize(&mut self) -> impl Future<Output = Outcome> {
        inlined!({
            self.pass().await?;
            self.wait_for_all().await
        })
    }

    /// As [`Steps::synchronize`], by way of the tree if there is one.
    #[inline(always)]
    pub fn meet(&mut self) -> impl Future<Output = Outcome> {
        inlined!({
            match self.board.branch.is_some() {
                true => Box::pin(tree::meet(self, None)).await,
                false => self.synchronize().await,
            }
        })
    }

    /// The step of a rank that has nothing to give or take. Any rank that has will see the notice.
    #[inline(always)]
    pub fn pass(&mut self) -> impl Future<Output = Outcome> {
        inlined!({ self.advance().await.map(|()| self.post()) })
    }

    #[inline(always)]
    fn wait(&mut self, rank: usize, step: u64) -> impl Future<Output = Result<Notice, Stop>> {
        inlined!({
            let (mut backoff, head) = (self.board.backoff, self.board.head(rank, step));
            let is_answer = std::mem::take(&mut self.has_posted);
            let notice = match self.may_spin {
                true => backoff.spin(is_answer, || head.notice(step)),
                false => head.notice(step),
            };
            self.board.backoff = backoff;
            match notice {
                Some(notice) => Ok(notice),
                None => self.wait_long(rank, step).await,
            }
        })
    }

    async fn wait_long(&self, rank: usize, step: u64) -> Result<Notice, Stop> {
        self.wake_sleepers();
        let look = || self.board.head(rank, step).notice(step);
        if let Some(notice) = self.team.runtime().watch(look).await {
            return Ok(notice);
        }
        loop {
            let woken = Box::pin(self.sleep(rank, step)).await;
            if let Some(notice) = look() {
                return Ok(notice);
            }
            woken?;
        }
    }

    async fn sleep(&self, rank: usize, step: u64) -> Outcome {
        let (header, call) = (self.board.header(), self.team.call);
        let (sleepers, wake) = (self.board.sleepers(), call.beside(self.tag));
        sleepers.announce(self.team.me, rank);
        let is_abandoned = header.abandoned.load(SeqCst) != 0;
        let has_come = || self.board.head(rank, step).notice(step).is_some();
        if !((is_abandoned || has_come()) && sleepers.withdraw(self.team.me)) {
            let woken = self.team.within(&wake).recv(rank, &Buffer::empty());
            woken.await;
        }
        sleepers.end_sleep();
        match wake.outcome() {
            _ if has_come() => Ok(()),
            Err(error) => {
                let is_revoked = error.class() == Revoked;
                let cause = if is_revoked { REVOKED } else { LOST };
                header.abandoned.store(cause, SeqCst);
                call.fail(error);
                Err(Stop::Failed)
            }
            Ok(()) if is_abandoned => Err(self.fail_as_abandoned()),
            Ok(()) => Ok(()),
        }
    }

    /// Must follow this rank's posts before it waits long or leaves. It is put off until then because
    /// its fence costs a cache miss right after a post.
    #[inline(always)]
    pub fn wake_sleepers(&self) {
        if self.board.sleepers().exist() {
            self.send_wakes();
        }
    }

    #[cold]
    fn send_wakes(&self) {
        for rank in self.others() {
            if self.board.sleepers().take(rank, self.team.me) {
                // A sleeper that cannot be reached has failed or been revoked, and sleeps no more.
                let (channel, sleeper) = (self.team.call.channel(), self.team.rank(rank));
                drop(channel.isend(&Buffer::empty(), sleeper, self.tag, Mode::Standard));
            }
        }
    }

    #[cold]
    fn disagree(&self, rank: usize, theirs: Notice) -> Stop {
        let name = self.team.rank(rank);
        let (here, there) = (self.notice.bytes, theirs.bytes);
        let is_same_family = (theirs.label ^ self.notice.label) >> DETAIL_BITS == 0;
        let error = match theirs.label {
            SPOILT => Error::new(Count, format!("the collective has failed on rank {name}")),
            label if label > SPOILT => abandonment(u32::from(label - SPOILT)),
            _ if is_same_family && there != here => Error::new(
                if there > here { Truncate } else { Count },
                format!(
                    "rank {name} has {there} bytes in this collective and this rank {here}: their counts or datatypes disagree"
                ),
            ),
            label if label != self.notice.label => Error::new(
                NotSame,
                format!(
                    "rank {name} called another collective here, or named another root or other counts"
                ),
            ),
            _ => return Stop::UseMessages,
        };
        self.team.call.fail(error);
        Stop::Failed
    }

    #[cold]
    fn fail_as_abandoned(&self) -> Stop {
        let cause = self.board.header().abandoned.load(SeqCst);
        self.team.call.fail(abandonment(cause));
        Stop::Failed
    }
}

/// A detail for [`Steps::open`], by which ranks compare lists of lengths. Even ones give 0.
pub(super) fn digest(lengths: impl Iterator<Item = usize>) -> usize {
    let mix = |(digest, last): (u64, Option<usize>), length: usize| {
        let change = length.wrapping_sub(last.unwrap_or(length)) as u64;
        let mixed = (digest ^ change).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed.rotate_left(DETAIL_BITS), Some(length))
    };
    lengths.fold((0, None), mix).0 as usize
}

fn abandonment(cause: u32) -> Error {
    match cause {
        REVOKED => Error::new(Revoked, "the communicator has been revoked"),
        _ => Error::new(ProcFailed, "a rank of the communicator has been lost"),
    }
}
