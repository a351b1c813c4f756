//! Makes a random program.
//!
//! Its steps lie on one timeline, and a step waits only for what lies earlier on it, so the program
//! cannot deadlock. Which message each receive gets is worked out by searching a plain list.

use fastrand::Rng;
use rmpi_core::{Mode, Rank, Tag};

use crate::parcel::Shape;

pub const PLANES: usize = 2;
pub const UNUSED_TAG: Tag = Tag(99);
/// From here up each tag belongs to one sender, so a receive from any source has one right answer.
const FIRST_PRIVATE_TAG: i32 = 100;
const END_OF_TIME: u32 = 1000;

#[derive(Clone, Copy, Debug)]
pub enum Approach {
    Post,
    Probe,
    Claim,
}

#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub from: Rank,
    pub to: Rank,
    pub plane: usize,
    pub tag: Tag,
    pub len: usize,
    pub mode: Mode,
    /// Of the sender's buffer and of the receiver's.
    pub shapes: [Shape; 2],
    /// What its receive asks for, and has room for.
    pub pattern: (Rank, Tag),
    pub room: usize,
    pub approach: Approach,
}

/// Messages are named by their place in the program's list.
#[derive(Clone, Copy, Debug)]
pub enum Action {
    Send(usize),
    Receive(usize),
    EndSend(usize),
    EndReceive(usize),
    Cancel { plane: usize, to: Rank, len: usize },
}

pub struct Program {
    /// In the order of sending.
    pub(super) messages: Vec<Message>,
    pub(super) steps: Vec<(Rank, Action)>,
}

impl Program {
    pub fn new(seed: u64, ranks: usize, largest: usize) -> Program {
        let chance = &mut Rng::with_seed(seed);
        let count = chance.usize(1..=60);
        let mut messages: Vec<_> = (0..count)
            .map(|_| message(chance, ranks, largest))
            .collect();
        let [sent_at, posted_at] = [(); 2].map(|()| {
            let mut times: Vec<_> = (0..count).map(|_| chance.u32(..END_OF_TIME)).collect();
            times.sort_unstable();
            times
        });
        let sends =
            (0..count).map(|label| (sent_at[label], messages[label].from, Action::Send(label)));
        let mut timeline: Vec<_> = sends.collect();
        let mut unmatched: Vec<usize> = (0..count).collect();
        for posted in posted_at {
            let label = match_next_receive(chance, &mut messages, &mut unmatched);
            let message = &mut messages[label];
            if sent_at[label] < posted {
                message.approach =
                    [Approach::Post, Approach::Probe, Approach::Claim][chance.usize(..3)];
            }
            let both_started = posted.max(sent_at[label]) + 1;
            let mut end = || chance.u32(both_started..=END_OF_TIME);
            timeline.extend([
                (posted, message.to, Action::Receive(label)),
                (end(), message.from, Action::EndSend(label)),
                (end(), message.to, Action::EndReceive(label)),
            ]);
        }
        for _ in 0..chance.usize(..3) {
            let Message {
                from,
                to,
                plane,
                len,
                ..
            } = message(chance, ranks, largest);
            timeline.push((
                chance.u32(..END_OF_TIME),
                from,
                Action::Cancel { plane, to, len },
            ));
        }
        timeline.sort_by_key(|&(time, ..)| time);
        let steps = timeline
            .into_iter()
            .map(|(_, rank, action)| (rank, action))
            .collect();
        Program { messages, steps }
    }
}

fn message(chance: &mut Rng, ranks: usize, largest: usize) -> Message {
    let [from, to] = [(); 2].map(|()| Rank::at(chance.usize(..ranks)));
    let magnitude = largest >> chance.u32(..=largest.ilog2());
    let len = chance.usize(..=magnitude);
    let tag = match chance.i32(0..4) {
        3 => Tag(FIRST_PRIVATE_TAG + from.0),
        shared => Tag(shared),
    };
    Message {
        from,
        to,
        plane: chance.usize(..PLANES),
        tag,
        len,
        mode: if chance.u8(..5) == 0 {
            Mode::Synchronous
        } else {
            Mode::Standard
        },
        shapes: [(); 2].map(|()| {
            if chance.u8(..8) == 0 {
                Shape::Strided
            } else {
                Shape::Dense
            }
        }),
        pattern: (from, tag),
        room: match chance.u8(..10) {
            0 => chance.usize(..=len),
            1 => len + chance.usize(..100),
            _ => len,
        },
        approach: Approach::Post,
    }
}

/// Makes a receive that fits some unmatched message, and gives it the first one that fits.
fn match_next_receive(
    chance: &mut Rng,
    messages: &mut [Message],
    unmatched: &mut Vec<usize>,
) -> usize {
    let aim = messages[unmatched[chance.usize(..unmatched.len())]];
    let pattern = match chance.u8(..3) {
        0 => (aim.from, Tag::ANY),
        1 if aim.tag.0 >= FIRST_PRIVATE_TAG => (Rank::ANY, aim.tag),
        _ => (aim.from, aim.tag),
    };
    let fits = |&label: &usize| {
        let Message {
            from,
            to,
            plane,
            tag,
            ..
        } = messages[label];
        (from, to, plane) == (aim.from, aim.to, aim.plane) && [tag, Tag::ANY].contains(&pattern.1)
    };
    let label = unmatched.remove(
        unmatched
            .iter()
            .position(fits)
            .expect("the aim itself fits"),
    );
    messages[label].pattern = pattern;
    label
}
