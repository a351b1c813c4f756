//! Figures for `docs/rdma.md`, which `benchmarks/verbs-cost` collects.

use super::cluster::Cluster;
use crate::verbs::Verbs;
use crate::{Body, Head, Peer, Sink, Token, Transport, TransportError, Urgency};

const ROUNDS: u64 = 2048;

#[derive(Default)]
struct Tally(u64);

impl Sink for Tally {
    fn frame(&mut self, _: Peer, _: Head, _: usize, _: &[u8]) {
        self.0 += 1;
    }
    fn more(&mut self, _: Peer, _: &[u8]) {}
    fn landing(&mut self, _: Peer) -> Option<&mut [u8]> {
        None
    }
    fn landed(&mut self, _: Peer, _: usize) {}
    fn transferred(&mut self, _: Token, _: Result<(), TransportError>) {}
    fn unreachable(&mut self, _: Peer, _: TransportError) {}
    fn lost(&mut self, _: Peer, _: TransportError) {}
}

/// Callgrind collects only in here. Each message is one send and the one poll that delivers it.
#[inline(never)]
fn counted_ping_pong(ends: [&mut Verbs; 2], tally: &mut Tally) {
    let mut ends = std::hint::black_box(ends.map(|end| end as &mut dyn Transport));
    for _ in 0..ROUNDS {
        for (from, to) in [(0, 1), (1, 0)] {
            ends[from].send(
                Peer(to as u32),
                Head::default(),
                Body::Bytes(&[0; 8]),
                Urgency::Now,
            );
            ends[to].poll(tally);
        }
    }
    std::hint::black_box(&mut ends);
}

fn count_messages(rings: &str) {
    let mut cluster = Cluster::new(2, &[("verbs_rings", rings)]);
    cluster.ping_pong(100, 8);
    let ([a, b], mut tally) = (
        cluster.ranks.get_disjoint_mut([0, 1]).unwrap(),
        Tally::default(),
    );
    counted_ping_pong([&mut a.verbs, &mut b.verbs], &mut tally);
    assert_eq!(tally.0, 2 * ROUNDS);
    println!("messages {}", tally.0);
}

#[test]
#[ignore = "a measurement"]
fn by_ring() {
    count_messages("16");
}

#[test]
#[ignore = "a measurement"]
fn by_send() {
    count_messages("0");
}

/// Rank 0 of a job of each size, after a flood of small and medium messages with a few peers. With
/// shared queues, more peers pin no more buffers.
#[test]
#[ignore = "a measurement"]
fn pinned_memory() {
    for peers in [2, 100, 10_000] {
        let (mut cluster, active) = (Cluster::new(0, &[]), peers.min(20));
        let open = |me| super::cluster::open(me, peers + 1, 0, &[], cluster.board).unwrap();
        cluster.ranks = (0..=active).map(open).collect();
        let at_start = cluster.ranks[0].count("pinned_bytes");
        for len in [8, 10_000] {
            for peer in 1..=active {
                cluster.ranks[0].queue(peer, [len; 200]);
                cluster.ranks[peer].queue(0, [len; 200]);
            }
            cluster.deliver();
        }
        let busy = cluster.ranks[0].count("pinned_bytes");
        println!(
            "pinned {peers} peers: {} KiB at the start, {} KiB after floods",
            at_start >> 10,
            busy >> 10
        );
    }
}
