//! Ranks of one process, joined over loopback and polled in turn.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpListener, TcpStream};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::framing::{Deframer, Kind, Prefix};
use super::output::LEND_BYTES;
use super::*;
use crate::Packer;
use crate::auth::Identity;
use crate::session::testing::Driver;
use crate::session::{Greeting, Refusal, Stream};

#[derive(Default)]
struct Cards(Mutex<HashMap<Peer, Addresses>>);

impl Roster for Cards {
    fn card(&self, peer: Peer, _: &str) -> Result<Vec<u8>, String> {
        Ok(self.0.lock().unwrap()[&peer].to_bytes())
    }

    fn describe(&self, peer: Peer) -> String {
        peer.to_string()
    }

    fn notice(&self, _: &str) {}
}

/// Keeps the frames of one peer. Every other frame offers a landing, for a part of its body.
#[derive(Default)]
struct Inbox {
    frames: Vec<(Head, Vec<u8>)>,
    filled: usize,
    errors: Vec<String>,
}

impl Inbox {
    fn whole_frames(&self) -> usize {
        let unfinished = self.frames.last().is_some_and(|f| f.1.len() > self.filled);
        self.frames.len() - usize::from(unfinished)
    }
}

impl Sink for Inbox {
    fn frame(&mut self, from: Peer, head: Head, len: usize, first: &[u8]) {
        self.frames.push((head, vec![0; len]));
        self.filled = 0;
        self.more(from, first);
    }

    fn more(&mut self, _: Peer, bytes: &[u8]) {
        let body = &mut self.frames.last_mut().unwrap().1;
        body[self.filled..][..bytes.len()].copy_from_slice(bytes);
        self.filled += bytes.len();
    }

    fn landing(&mut self, _: Peer) -> Option<&mut [u8]> {
        let (head, body) = self.frames.last_mut()?;
        let end = body.len().min(self.filled + 100_000);
        (head.0 % 2 == 0).then(|| &mut body[self.filled..end])
    }

    fn landed(&mut self, _: Peer, len: usize) {
        self.filled += len;
    }

    fn transferred(&mut self, _: crate::Token, _: Result<(), TransportError>) {
        unreachable!("TCP has no remote memory");
    }

    fn link_event(&mut self) {}

    fn lost(&mut self, _: Peer, why: TransportError) {
        self.errors.push(why.0);
    }
}

struct Scattered<'a>(&'a [u8]);

impl Packer for Scattered<'_> {
    fn pack(&self, offset: usize, out: &mut [u8]) {
        out.copy_from_slice(&self.0[offset..][..out.len()]);
    }
}

struct Rank {
    tcp: Tcp,
    driver: Driver,
    other: Peer,
    inbox: Inbox,
    outbox: Vec<(Head, Vec<u8>)>,
    sent: usize,
    begun: Option<usize>,
}

impl Rank {
    fn queue(&mut self, sizes: impl IntoIterator<Item = usize>) {
        self.driver.sessions.want(self.other);
        for len in sizes {
            let number = self.outbox.len() as u64;
            let mut body = vec![0; len];
            fastrand::Rng::with_seed(number).fill(&mut body);
            self.outbox.push((Head(number, !number), body));
        }
    }

    /// Ends one of the link's sockets. The next bytes to reach it reset the connection.
    fn reset(&mut self, choice: usize) {
        if let Some(link) = self.tcp.links.open.get_mut(self.other) {
            let outlets = &link.output.outlets;
            rustix::net::shutdown(
                &outlets[choice % outlets.len()].socket,
                rustix::net::Shutdown::Both,
            )
            .ok();
        }
    }

    fn turn(&mut self) {
        self.tcp.service(&mut self.inbox);
        self.tcp.poll(&mut self.inbox);
        self.driver.tend(&mut self.tcp, &mut self.inbox);
        while let Some((head, bytes)) = self.outbox.get(self.sent) {
            let (packer, len) = (&Scattered(bytes), bytes.len());
            let start = 0;
            let body = match self.sent % 3 {
                2 => Body::Packed { packer, start, len },
                _ => Body::Bytes(bytes),
            };
            self.begun = match self.begun {
                None => self.tcp.send(self.other, *head, body),
                Some(at) => Some(at + self.tcp.send_more(self.other, body.part(at, len - at))),
            };
            if self.begun != Some(len) {
                return;
            }
            (self.sent, self.begun) = (self.sent + 1, None);
        }
    }
}

struct Pair {
    ranks: [Rank; 2],
    cards: &'static Cards,
}

fn identity(rank: u32) -> Identity {
    Identity::new(1, &[7; 32], Peer(rank))
}

impl Pair {
    fn new() -> Pair {
        Pair::of([identity(0), identity(1)], &Settings::default())
    }

    fn of(identities: [Identity; 2], settings: &Settings) -> Pair {
        let cards: &Cards = Box::leak(Box::default());
        let ranks = identities.map(|identity| {
            let me = identity.me();
            let tcp = Tcp::listen(settings, true, cards).unwrap();
            cards
                .0
                .lock()
                .unwrap()
                .insert(me, tcp.calls.addresses.clone());
            Rank {
                tcp,
                driver: Driver::new(identity, cards),
                other: Peer(1 - me.0),
                inbox: Inbox::default(),
                outbox: Vec::new(),
                sent: 0,
                begun: None,
            }
        });
        Pair { ranks, cards }
    }

    fn run_until(&mut self, done: impl Fn(&[Rank; 2]) -> bool) {
        let start = Instant::now();
        while !done(&self.ranks) {
            assert!(start.elapsed().as_secs() < 300, "no end in sight");
            self.ranks.iter_mut().for_each(Rank::turn);
            std::thread::sleep(Duration::from_micros(100));
        }
    }

    fn exchange(&mut self) {
        self.run_until(|[a, b]| {
            assert_eq!([&a.inbox.errors[..], &b.inbox.errors].concat(), [""; 0]);
            a.inbox.whole_frames() == b.outbox.len() && b.inbox.whole_frames() == a.outbox.len()
        });
        let [a, b] = &self.ranks;
        assert!(a.inbox.frames == b.outbox && b.inbox.frames == a.outbox);
    }

    fn first_error(&mut self) -> String {
        self.ranks[0].queue([1]);
        self.run_until(|[a, _]| !a.inbox.errors.is_empty());
        self.ranks[0].inbox.errors.remove(0)
    }

    fn port(&self, rank: u32) -> u16 {
        self.cards.0.lock().unwrap()[&Peer(rank)].port
    }
}

#[test]
fn ranks_that_call_each_other_at_once_share_one_link_and_flood_it() {
    for first in 0..2 {
        let mut pair = Pair::new();
        for rank in &mut pair.ranks {
            let sizes = (0..22).flat_map(|shift| [(1 << shift) - 1, 1 << shift, (1 << shift) + 1]);
            rank.queue(sizes.chain([8; 3000]));
        }
        pair.ranks[first].turn();
        pair.ranks[1 - first].turn();
        pair.exchange();
        assert!(pair.ranks.iter().all(|rank| rank.tcp.connections == 1));
    }
}

#[test]
fn a_lent_frame_counts_as_taken_only_once_it_has_been_read() {
    let mut pair = Pair::new();
    pair.ranks[0].queue([0]);
    pair.exchange();
    let lender = &mut pair.ranks[0];
    lender.queue([LEND_BYTES]);
    (0..10).for_each(|_| lender.turn());
    assert_eq!((lender.tcp.links.sending.loans, lender.begun), (1, Some(0)));
    pair.run_until(|[lender, _]| lender.sent == 2);
    pair.exchange();
}

#[test]
fn a_link_that_was_busy_still_wakes_a_sleeper() {
    use rustix::event::{PollFd, PollFlags, poll};
    let mut pair = Pair::new();
    for sent in 1..=100 {
        pair.ranks[1].queue([1]);
        while pair.ranks[0].inbox.frames.len() < sent {
            let [sleeper, sender] = &mut pair.ranks;
            sender.turn();
            if sleeper.tcp.connections == 0 {
                sleeper.turn();
            }
            sleeper.tcp.poll(&mut sleeper.inbox);
        }
    }
    let [sleeper, sender] = &mut pair.ranks;
    assert!(sleeper.tcp.arm());
    sender.queue([1]);
    sender.turn();
    let wake_fd = sleeper.tcp.wake_fd().unwrap();
    let mut wake = [PollFd::from_borrowed_fd(wake_fd, PollFlags::IN)];
    let timeout = Duration::from_secs(60).try_into().unwrap();
    assert_eq!(poll(&mut wake, Some(&timeout)), Ok(1));
}

#[test]
fn each_frame_of_a_burst_leaves_with_no_poll() {
    let mut pair = Pair::new();
    pair.ranks[1].queue([0]);
    pair.exchange();
    let before = pair.ranks[1].tcp.links.sending.writes;
    pair.ranks[1].queue([8; 6]);
    pair.ranks[1].turn();
    assert_eq!(pair.ranks[1].tcp.links.sending.writes - before, 6);
}

#[test]
fn junk_silence_and_a_recorded_greeting_are_refused_and_the_job_goes_on() {
    let mut pair = Pair::new();
    let (port, tap) = (
        pair.port(1),
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap(),
    );
    let cards = pair.cards;
    let publish = |port| cards.0.lock().unwrap().get_mut(&Peer(1)).unwrap().port = port;
    publish(tap.local_addr().unwrap().port());
    pair.ranks[0].queue([100]);
    pair.ranks[0].turn();
    let (mut tapped, mut greeting) = (tap.accept().unwrap().0, [0; size_of::<Greeting>()]);
    pair.ranks[0].turn();
    tapped.read_exact(&mut greeting).unwrap();
    publish(port);
    drop(tapped);
    pair.exchange();

    let call = || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    let _silent = call();
    for (words, refusal) in [
        (greeting, Refusal::Crossed),
        (greeting.map(|it| !it), Refusal::Unproven),
    ] {
        let mut stranger = call();
        stranger.write_all(&words).unwrap();
        stranger.set_nonblocking(true).unwrap();
        pair.run_until(|_| stranger.peek(&mut [0]).is_ok());
        let mut code = [0];
        stranger.read_exact(&mut code).unwrap();
        assert_eq!(Refusal::from_code(code[0]), Some(refusal));
    }
    pair.ranks[0].queue([100]);
    pair.exchange();
    assert_eq!(
        (
            pair.ranks[1].tcp.calls.strangers,
            pair.ranks[1].tcp.connections
        ),
        (1, 1)
    );
    (0..=20).for_each(|_| pair.ranks[1].tcp.calls.inspect());
    assert_eq!(pair.ranks[1].tcp.calls.strangers, 2);
}

#[test]
fn the_next_address_is_tried_when_the_first_leads_to_a_silent_listener() {
    let mut pair = Pair::new();
    let decoy = IpAddr::from([127, 0, 0, 2]);
    let _listener = TcpListener::bind((decoy, pair.port(1))).unwrap();
    // Linux takes a call to 0.0.0.0 for one to 127.0.0.1, which would be left out as our own.
    let hosts = vec![decoy, Ipv4Addr::UNSPECIFIED.into()];
    pair.cards
        .0
        .lock()
        .unwrap()
        .get_mut(&Peer(1))
        .unwrap()
        .hosts = hosts;
    pair.ranks[0].queue([100]);
    pair.exchange();
}

#[test]
fn a_callee_with_another_secret_is_named() {
    let impostor = Identity::new(1, &[8; 32], Peer(1));
    let error = Pair::of([identity(0), impostor], &Settings::default()).first_error();
    assert!(
        error.starts_with("rank 0 cannot reach rank 1 over lo: "),
        "{error}"
    );
    assert!(error.contains("does not know the job's secret"), "{error}");
}

#[test]
fn no_frame_is_lost_or_repeated_when_connections_are_reset() {
    for seed in 0..4 {
        let (mut pair, mut random) = (Pair::new(), fastrand::Rng::with_seed(seed));
        for rank in &mut pair.ranks {
            let size = |_| [0, 8, 8, 1000, 8193, 60_000, 70_000, 700_000][random.usize(..8)];
            let is_lent = |at| at % 20 == 10;
            rank.queue(
                (0..200)
                    .map(size)
                    .enumerate()
                    .map(|(at, size)| size + LEND_BYTES * usize::from(is_lent(at))),
            );
        }
        while pair
            .ranks
            .iter()
            .any(|it| it.sent < it.outbox.len() && it.inbox.errors.is_empty())
        {
            let rank = &mut pair.ranks[random.usize(..2)];
            rank.turn();
            rank.driver.skipped += Duration::from_millis(5);
            if random.u8(..20) == 0 {
                rank.reset(random.usize(..));
            }
        }
        pair.exchange();
        assert!(pair.ranks[0].tcp.connections > 2, "seed {seed}");
    }
}

#[test]
fn closing_with_unread_input_loses_no_output() {
    let mut pair = Pair::new();
    pair.ranks[0].queue([1]);
    pair.exchange();
    let [mut closer, mut reader] = pair.ranks;
    closer.queue([1000; 20_000]);
    closer.turn();
    reader.queue([1000; 10]);
    let taken = closer.sent;
    let outbox = std::mem::take(&mut closer.outbox);
    let closing = std::thread::spawn(move || drop(closer));
    while reader.inbox.errors.is_empty() {
        reader.turn();
    }
    closing.join().unwrap();
    assert!(reader.inbox.frames == outbox[..taken]);
    assert!(reader.inbox.errors[0].starts_with("rank 1 has lost rank 0"));
}

#[test]
fn ipv6_carries_frames() {
    if TcpListener::bind("[::1]:0").is_err() {
        return eprintln!("skipped: this host has no IPv6 loopback");
    }
    let mut settings = Settings::default();
    settings.set("btl_tcp_if_include", "::1/128").unwrap();
    let mut pair = Pair::of([identity(0), identity(1)], &settings);
    assert!(pair.ranks[0].tcp.route(Peer(1)).unwrap().contains("[::1]"));
    pair.ranks[0].queue([100]);
    pair.exchange();
}

#[test]
fn a_port_range_is_kept_to() {
    let listen = |settings: &Settings| Calls::<()>::listen(settings, true);
    let taken = listen(&Settings::default()).unwrap();
    let mut settings = Settings {
        tcp_port_min: taken.addresses.port,
        tcp_port_range: 1,
        ..Settings::default()
    };
    let error = listen(&settings).err().unwrap();
    assert!(error.contains("raise btl_tcp_port_range_v4"), "{error}");
    settings.tcp_port_range = 200;
    let port = listen(&settings).unwrap().addresses.port;
    assert!((1..200).contains(&(port - taken.addresses.port)));
}

#[test]
fn a_stream_torn_anywhere_gives_the_same_frames() {
    let frames = [0, 1, 30, 0].map(|len| (Head(1, len as u64), vec![len as u8; len]));
    let mut stream = Vec::new();
    let mut position = 0;
    for (head, body) in &frames {
        let (kind, len) = (Kind::Frame(*head, body.len()), body.len());
        stream.extend(
            Prefix {
                position,
                kind,
                len,
            }
            .to_bytes()
            .iter()
            .chain(body),
        );
        position += 1 + len as u64;
    }
    let read = |bytes: &[u8], piece| {
        let (mut deframer, mut order, mut inbox) = (
            Deframer::default(),
            Stream::at_start().inbox,
            Inbox::default(),
        );
        let mut pieces = bytes.chunks(piece);
        pieces
            .try_for_each(|it| deframer.feed(Peer(0), it, &mut order, &mut inbox))
            .map(|()| inbox.frames)
    };
    for piece in 1..=stream.len() {
        assert_eq!(read(&stream, piece).unwrap(), frames);
    }
    assert!(read(&[0x7f; 32], 32).is_err());
}

#[test]
fn an_address_that_always_refused_does_not_make_a_closed_link_a_death() {
    let mut pair = Pair::new();
    let hosts = vec![
        [127, 0, 0, 2].into(),
        [127, 0, 0, 3].into(),
        Ipv4Addr::UNSPECIFIED.into(),
    ];
    pair.cards
        .0
        .lock()
        .unwrap()
        .get_mut(&Peer(1))
        .unwrap()
        .hosts = hosts;
    for _ in 0..3 {
        pair.ranks[0].queue([100]);
        pair.exchange();
        pair.ranks[1].reset(0);
    }
}
