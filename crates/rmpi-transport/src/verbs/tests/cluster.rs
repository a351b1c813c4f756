//! Ranks on the stand-in device, which take turns and sleep as the engine would have them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rmpi_job::Settings;
use rustix::event::{PollFd, PollFlags, Timespec};

use super::stand_in::{LIBRARY, world};
use crate::auth::Identity;
use crate::roster::Roster;
use crate::session::testing::Driver;
use crate::verbs::{Place, Verbs, start};
use crate::{Body, Head, Peer, Sink, Token, Transport, TransportError};

#[derive(Default)]
pub struct Board {
    cards: Mutex<Vec<Vec<u8>>>,
    pub notices: Mutex<Vec<String>>,
}

impl Roster for Board {
    fn card(&self, peer: Peer, _: &str) -> Result<Vec<u8>, String> {
        Ok(self.cards.lock().unwrap()[peer.index()].clone())
    }

    fn describe(&self, peer: Peer) -> String {
        peer.to_string()
    }

    fn notice(&self, text: &str) {
        self.notices.lock().unwrap().push(text.into());
    }
}

pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Checks each peer's frames as they come: frame `n` has the head `[n, len]` and `pattern(n, len)`.
#[derive(Default)]
pub struct Seen {
    pub frames: BTreeMap<Peer, u64>,
    awaited: BTreeMap<Peer, VecDeque<u8>>,
    pub transfers: Vec<Result<(), TransportError>>,
    pub failures: Vec<String>,
}

impl Sink for Seen {
    fn frame(&mut self, from: Peer, head: Head, len: usize, first: &[u8]) {
        let number = *self.frames.entry(from).or_default();
        assert_eq!(head, Head(number, len as u64));
        assert_eq!(self.awaited.insert(from, pattern(number, len).into()), None);
        self.more(from, first);
    }

    fn more(&mut self, from: Peer, bytes: &[u8]) {
        let awaited = self.awaited.get_mut(&from).unwrap();
        assert!(awaited.as_slices().0.starts_with(bytes), "wrong bytes");
        awaited.drain(..bytes.len());
        if awaited.is_empty() {
            self.awaited.remove(&from);
            *self.frames.entry(from).or_default() += 1;
        }
    }

    fn landing(&mut self, _: Peer) -> Option<&mut [u8]> {
        None
    }

    fn landed(&mut self, _: Peer, _: usize) {}

    fn transferred(&mut self, _: Token, outcome: Result<(), TransportError>) {
        self.transfers.push(outcome);
    }

    fn link_event(&mut self) {}

    fn lost(&mut self, _: Peer, why: TransportError) {
        self.failures.push(why.0);
    }
}

/// What fits the smallest buffer that a test asks for.
const SHORT_BYTES: usize = 64;

#[derive(Default)]
struct Outbox {
    frames: VecDeque<(Head, Vec<u8>)>,
    queued: u64,
    begun: Option<usize>,
}

pub struct Rank {
    pub verbs: Verbs,
    pub driver: Driver,
    pub seen: Seen,
    outboxes: BTreeMap<Peer, Outbox>,
    is_asleep: bool,
}

impl Rank {
    pub fn queue(&mut self, to: usize, sizes: impl IntoIterator<Item = usize>) {
        let outbox = self.outboxes.entry(Peer(to as u32)).or_default();
        for len in sizes {
            let head = Head(outbox.queued, len as u64);
            outbox.frames.push_back((head, pattern(outbox.queued, len)));
            outbox.queued += 1;
        }
        self.driver.sessions.want(Peer(to as u32));
        self.is_asleep = false;
    }

    pub fn count(&self, name: &str) -> u64 {
        let counts = self.verbs.counts();
        counts.iter().find(|count| count.0 == name).unwrap().1
    }

    /// Sends what it can, and polls.
    pub fn turn(&mut self) -> bool {
        let mut busy = self.verbs.service(&mut self.seen) | self.verbs.poll(&mut self.seen);
        busy |= self.driver.tend(&mut self.verbs, &mut self.seen);
        for (&to, outbox) in &mut self.outboxes {
            while let Some((head, bytes)) = outbox.frames.front() {
                let before = outbox.begun;
                outbox.begun = match before {
                    None if bytes.len() <= SHORT_BYTES => {
                        (self.verbs.send_short(to, *head, bytes)).then_some(bytes.len())
                    }
                    None => self.verbs.send(to, *head, Body::Bytes(bytes)),
                    Some(at) => Some(at + self.verbs.send_more(to, Body::Bytes(&bytes[at..]))),
                };
                busy |= outbox.begun != before;
                if outbox.begun != Some(bytes.len()) {
                    break;
                }
                outbox.frames.pop_front();
                outbox.begun = None;
            }
        }
        busy
    }

    /// A sleeping rank moves only when its descriptor is readable, so a lost wake-up stalls the test.
    fn step(&mut self, may_sleep: bool) {
        let fd = self.verbs.wake_fd().unwrap();
        let mut wake = [PollFd::new(&fd, PollFlags::IN)];
        // The alarm makes up for no lost wake-up of an open link.
        let is_linked = |peer: &Peer| self.verbs.links.open[*peer].is_some();
        let is_calling =
            !self.verbs.links.pending.is_empty() || !self.outboxes.keys().all(is_linked);
        let is_woken = !self.is_asleep || is_calling && self.driver.is_due();
        if !is_woken && rustix::event::poll(&mut wake, Some(&Timespec::default())) == Ok(0) {
            return;
        }
        self.is_asleep = !self.turn() && may_sleep && self.verbs.arm();
    }
}

pub fn open(
    me: usize,
    ranks: usize,
    secret: u8,
    settings: &[(&str, &str)],
    board: &'static Board,
) -> Result<Rank, String> {
    let mut chosen = Settings::default();
    let defaults = [("verbs_connect", "direct"), ("verbs_if_include", "card0")];
    for (name, value) in defaults.iter().chain(settings) {
        chosen.set(name, value).unwrap();
    }
    let place = Place {
        me: Peer(me as u32),
        ranks: ranks as u32,
        planned_ranks: ranks as u32,
        host_ranks: 1,
        one_host: true,
        roster: board,
    };
    let verbs = start(&LIBRARY, &place, &chosen)?;
    board.cards.lock().unwrap().push(verbs.card());
    Ok(Rank {
        verbs,
        driver: Driver::new(Identity::new(1, &[secret; 32], place.me), board),
        seen: Seen::default(),
        outboxes: BTreeMap::new(),
        is_asleep: false,
    })
}

pub struct Cluster {
    pub ranks: Vec<Rank>,
    pub board: &'static Board,
    /// How often in a hundred an idle rank goes to sleep.
    pub sleepiness: u8,
    /// How many steps in a thousand break a queue pair.
    pub breakage: u16,
    /// How much time a step takes beside the real one.
    pub haste: Duration,
    random: fastrand::Rng,
}

impl Cluster {
    pub fn new(ranks: usize, settings: &[(&str, &str)]) -> Cluster {
        world(|world| (world.delays, world.not_ready) = (None, 0));
        let board = Box::leak(Box::default());
        let ranks = (0..ranks)
            .map(|me| open(me, ranks, 0, settings, board).unwrap())
            .collect();
        Cluster {
            ranks,
            board,
            sleepiness: 0,
            breakage: 0,
            haste: Duration::ZERO,
            random: fastrand::Rng::with_seed(0),
        }
    }

    pub fn disorder(&mut self, seed: u64) {
        self.random.seed(seed);
        world(|world| world.delays = Some(self.random.fork()));
    }

    pub fn run_until(&mut self, done: impl Fn(&[Rank]) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(120);
        self.ranks
            .iter_mut()
            .for_each(|rank| rank.is_asleep = false);
        while !done(&self.ranks) {
            assert!(Instant::now() < deadline, "the ranks have stalled");
            let rank = self.random.usize(..self.ranks.len());
            self.ranks[rank].step(self.random.u8(..100) < self.sleepiness);
            self.ranks[rank].driver.skipped += self.haste;
            if self.random.u16(..1000) < self.breakage {
                world(|world| world.break_pair(&mut self.random));
            }
            world(|world| world.carry_some());
        }
    }

    /// Runs until every queued frame has arrived.
    pub fn deliver(&mut self) {
        self.run_until(|ranks| {
            ranks.iter().enumerate().all(|(me, rank)| {
                assert_eq!(rank.seen.failures, [""; 0]);
                let arrived =
                    |to: &Peer| ranks[to.index()].seen.frames.get(&Peer(me as u32)).copied();
                rank.outboxes
                    .iter()
                    .all(|(to, outbox)| arrived(to) == Some(outbox.queued))
            })
        });
    }

    pub fn ping_pong(&mut self, rounds: usize, len: usize) {
        for turn in 0..2 * rounds {
            self.ranks[turn % 2].queue(1 - turn % 2, [len]);
            self.deliver();
        }
    }
}
