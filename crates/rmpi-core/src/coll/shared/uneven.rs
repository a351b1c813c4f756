//! An alltoall whose blocks differ, so that only the two ranks of a pair know a block's length.
//!
//! The blocks that fit a pair buffer take one step together, and the long ones go as messages.

use rmpi_datatype::Buffer;
use rmpi_job::settings::Family;

use super::steps::{Outcome, Steps, Stop};
use crate::board::pair_bytes;
use crate::coll::algorithms::alltoall;
use crate::coll::blocks::Blocks;
use crate::coll::team::{Batch, Team};

/// A rank posts a word for each other: the length of its short block for it, and these. So where two
/// disagree, both learn of it, and a message lets the receiver find the fault.
const SENDS_LONG: u32 = 1 << 30;
const EXPECTS_LONG: u32 = 1 << 31;

/// The long blocks, on their way unless the call is in place.
pub(super) struct Long<'a> {
    team: &'a Team<'a>,
    send: Option<&'a [Buffer]>,
    recv: &'a [Buffer],
    batch: Batch,
}

pub(super) fn start_long<'a>(
    team: &'a Team<'a>,
    send: Option<&'a [Buffer]>,
    recv: &'a [Buffer],
) -> Long<'a> {
    let batch = Batch::new();
    let mut long = Long {
        team,
        send,
        recv,
        batch,
    };
    long.post(true);
    long
}

impl Long<'_> {
    fn post(&mut self, are_long: bool) {
        let (team, most) = (self.team, pair_bytes(self.team.size));
        let Some(send) = self.send else { return };
        for distance in 1..team.size {
            let (to, from) = (team.after(distance), team.before(distance));
            if (send[to].bytes() > most) == are_long {
                self.batch.push(team.post_send(to, &send[to]));
            }
            if (self.recv[from].bytes() > most) == are_long {
                self.batch.push(team.post_recv(from, &self.recv[from]));
            }
        }
    }

    /// `short` says what became of the other blocks.
    pub async fn finish(mut self, short: Outcome) {
        let (team, recv, are_left) = (self.team, self.recv, short == Err(Stop::UseMessages));
        let Some(send) = self.send else {
            let is_left = |block: &Buffer| are_left || block.bytes() > pair_bytes(team.size);
            return Box::pin(alltoall::in_place(team, Blocks::Listed(recv), is_left)).await;
        };
        if are_left {
            self.post(false);
            team.copy(&send[team.me], &recv[team.me]);
        }
        team.finish(self.batch).await;
    }
}

pub(super) async fn trade_short(
    steps: &mut Steps<'_>,
    send: Option<&[Buffer]>,
    recv: &[Buffer],
) -> Outcome {
    let (team, most, source) = (steps.team, steps.board.pair_bytes, send.unwrap_or(recv));
    let word_for = |rank: usize| {
        let length = Some(source[rank].bytes()).filter(|&length| length <= most);
        let expects_long = recv[rank].bytes() > most;
        length.map_or(SENDS_LONG, |it| it as u32) | (EXPECTS_LONG * u32::from(expects_long))
    };
    let words = team.size * size_of::<u32>();
    steps.open(Family::Alltoall, 1, 0)?;
    steps.advance().await?;
    for rank in steps.others() {
        let word = word_for(rank);
        if word & SENDS_LONG == 0 {
            (steps.board.pair_buffer(rank, source[rank].bytes())).fill(&source[rank], 0);
        }
        steps.board.payload(team.me, words).set_word(rank, word);
    }
    steps.post();
    if let Some(send) = send {
        team.copy(&send[team.me], &recv[team.me]);
    }
    steps.trade(most).await?;
    let mut misfits = Vec::new();
    for rank in steps.others() {
        let theirs = steps.board.payload(rank, words).word(team.me);
        let (mine, block) = (word_for(rank), &recv[rank]);
        if theirs & EXPECTS_LONG != 0 && mine & SENDS_LONG == 0 {
            misfits.push(team.post_send(rank, &source[rank]));
        }
        match (theirs & SENDS_LONG != 0, mine & EXPECTS_LONG != 0) {
            (true, false) => misfits.push(team.post_recv(rank, block)),
            (false, false) => {
                let sent = (theirs & !EXPECTS_LONG) as usize;
                team.expect_bytes(rank, sent, block.bytes());
                (steps.board.pair_buffer(rank, sent.min(block.bytes()))).copy_to(block, 0);
            }
            (_, true) => {}
        }
    }
    if !misfits.is_empty() {
        steps.wake_sleepers();
        team.finish(misfits).await;
    }
    Ok(())
}
