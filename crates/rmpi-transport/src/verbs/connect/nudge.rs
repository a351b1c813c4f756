//! Makes sure that a callee on iWARP reads the caller's first packets.
//!
//! Soft-iWARP sends its acceptance before it starts to read the connection. What arrives in between
//! lies unread until more follows. So the caller follows up with RDMA reads, which need no receive
//! buffer, until one is answered on every lane.

use std::time::{Duration, Instant};

use crate::Peer;
use crate::verbs::device::{Operation, Source};
use crate::verbs::lane::Then;
use crate::verbs::transport::Verbs;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// The pauses double, so this many span minutes.
const MOST_NUDGES: u32 = 12;

pub struct Nudge {
    peer: Peer,
    since: Instant,
    sent: u32,
}

impl Verbs {
    pub(super) fn start_nudging(&mut self, peer: Peer) {
        self.connector.nudges.push(Nudge {
            peer,
            since: Instant::now(),
            sent: 0,
        });
        self.connector.set_timer();
    }

    pub(super) fn nudge(&mut self) {
        let Verbs {
            connector,
            links,
            fabric,
            ..
        } = self;
        connector.nudges.retain_mut(|nudge| {
            let Some(link) = &mut links[nudge.peer.index()] else {
                return false;
            };
            let lanes = &mut link.lanes[..fabric.plan.lanes.len()];
            if nudge.since.elapsed() >= FIRST_PAUSE * (1 << nudge.sent) {
                nudge.sent += 1;
                for lane in lanes
                    .iter_mut()
                    .filter(|it| !it.is_heard && it.has_room_for_piece())
                {
                    let discarded = Source::Registered(fabric.rails[0].discarded_byte());
                    lane.post(
                        fabric,
                        Operation::Read(link.mailbox),
                        discarded,
                        Then::Heard,
                        false,
                    );
                }
            }
            nudge.sent < MOST_NUDGES && !lanes.iter().all(|lane| lane.is_heard)
        });
    }
}
