//! The keeper: a task on rank 0 that holds a file's shared pointer and the locks of atomic mode.
//! The service thread drives it, so it answers while rank 0 computes.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use super::KEEPER_PLANE;
use crate::coll::words::{decode, encode, room_for};
use crate::{Channel, Comm, Mode, Rank, Request, Result, Status, Tag};

const KEEPER: Rank = Rank(0);
/// A question is four words: what is asked, the tag for the answer, and two arguments.
const QUESTION: Tag = Tag(0);
const ADVANCE: u64 = 0;
const SET: u64 = 1;
const LOCK: u64 = 2;
const UNLOCK: u64 = 3;
const LEAVE: u64 = 4;

/// A rank's line to the keeper, which ends when every rank has left.
pub(super) struct Keeper {
    channel: Channel,
    questions: AtomicU32,
    left: AtomicBool,
}

impl Keeper {
    /// On rank 0 this also starts the task, and gives the request that ends with it.
    pub fn start(comm: &Comm, pointer: u64) -> (Keeper, Option<Request>) {
        let channel = comm.private_channel(KEEPER_PLANE);
        let task = (comm.rank() == KEEPER)
            .then(|| comm.runtime().spawn_served(serve(channel.clone(), pointer)));
        (
            Keeper {
                channel,
                questions: AtomicU32::new(0),
                left: AtomicBool::new(false),
            },
            task,
        )
    }

    /// Moves the shared pointer on, and says where it was.
    pub async fn advance(&self, by: u64) -> Result<u64> {
        self.ask(ADVANCE, self.fresh_tag(), by, 0).await
    }

    pub async fn set(&self, to: u64) -> Result<()> {
        self.ask(SET, self.fresh_tag(), to, 0).await.map(drop)
    }

    /// Does `work` while no other holder of a lock touches `range`.
    pub async fn exclusively<T>(
        &self,
        range: Range<u64>,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let tag = self.fresh_tag();
        self.ask(LOCK, tag, range.start, range.end).await?;
        let outcome = work();
        self.ask(UNLOCK, tag, 0, 0).await?;
        outcome
    }

    /// `None` if this rank has left already.
    pub fn leave(&self) -> Option<Result<Request>> {
        (!self.left.swap(true, Ordering::Relaxed)).then(|| self.tell([LEAVE, 0, 0, 0]))
    }

    fn fresh_tag(&self) -> Tag {
        Tag((self.questions.fetch_add(1, Ordering::Relaxed) % Tag::MAX.0 as u32) as i32 + 1)
    }

    fn tell(&self, question: [u64; 4]) -> Result<Request> {
        self.channel
            .isend(&encode(&question), KEEPER, QUESTION, Mode::Standard)
    }

    async fn ask(&self, what: u64, tag: Tag, first: u64, second: u64) -> Result<u64> {
        let answer = room_for(1);
        self.tell([what, tag.0 as u64, first, second])?.await?;
        self.channel.irecv(&answer, KEEPER, tag)?.await?;
        Ok(decode(&answer)[0])
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.leave();
    }
}

struct Claim {
    asker: (Rank, Tag),
    range: Range<u64>,
    granted: bool,
}

async fn serve(channel: Channel, mut pointer: u64) -> Result<Status> {
    let mut present = channel.destinations().len();
    let mut claims = VecDeque::<Claim>::new();
    let question = room_for(4);
    while present > 0 {
        let source = channel.irecv(&question, Rank::ANY, QUESTION)?.await?.source;
        let [what, tag, first, second] = decode(&question).as_chunks().0[0];
        let asker = (source, Tag(tag as i32));
        let mut answers = Vec::new();
        match what {
            ADVANCE | SET => {
                answers.push((asker, pointer));
                pointer = if what == SET {
                    first
                } else {
                    pointer.saturating_add(first)
                };
            }
            LOCK => claims.push_back(Claim {
                asker,
                range: first..second,
                granted: false,
            }),
            UNLOCK => {
                claims.retain(|claim| claim.asker != asker);
                answers.push((asker, 0));
            }
            _ => present -= 1,
        }
        answers.extend(grant(&mut claims).into_iter().map(|asker| (asker, 0)));
        for ((rank, tag), value) in answers {
            channel
                .isend(&encode(&[value]), rank, tag, Mode::Standard)?
                .await?;
        }
    }
    Ok(Status::EMPTY)
}

/// Grants each waiting claim that overlaps no earlier one, so that none starves.
fn grant(claims: &mut VecDeque<Claim>) -> Vec<(Rank, Tag)> {
    let mut granted = Vec::new();
    for index in 0..claims.len() {
        let Range { start, end } = claims[index].range;
        let overlaps = |earlier: &Claim| earlier.range.start < end && start < earlier.range.end;
        if !claims[index].granted && !claims.range(..index).any(overlaps) {
            claims[index].granted = true;
            granted.push(claims[index].asker);
        }
    }
    granted
}
