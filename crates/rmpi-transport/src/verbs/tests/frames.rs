//! Frames arrive whole and in order, on any queues, and cost what they should.

use super::cluster::Cluster;
use super::stand_in::world;

const QUEUES: &str = "verbs_receive_queues";

/// Every rank floods every other, on a device that delays, reorders and tears.
fn flood(settings: &[(&str, &str)], seed: u64) -> Cluster {
    let mut cluster = Cluster::new(3, settings);
    cluster.disorder(seed);
    cluster.sleepiness = [0, 5, 100][seed as usize % 3];
    let mut random = fastrand::Rng::with_seed(seed);
    for (me, rank) in cluster.ranks.iter_mut().enumerate() {
        for to in (0..3).filter(|&to| to != me) {
            let mut size = || {
                let most = if random.u8(..20) == 0 { 5000 } else { 500 };
                random.usize(..most)
            };
            rank.queue(to, (0..300).map(|_| size()));
        }
    }
    cluster.deliver();
    cluster
}

#[test]
fn per_peer_queues_never_find_the_receiver_not_ready() {
    for queues in [
        "",
        "P,64,1",
        "P,128,4,1",
        "P,128,4,3,1,1:P,1024,2",
        "P,65536,64,48,4",
    ] {
        for seed in 0..3 {
            flood(&[(QUEUES, queues)], seed);
            assert_eq!(world(|world| world.not_ready), 0, "{queues}");
        }
    }
}

#[test]
fn shared_and_mixed_queues_keep_the_order() {
    for queues in [
        "S,64,1",
        "S,128,8,4,2:S,2048,4",
        "P,128,4,1:S,1024,16:P,4096,2",
        "X,512,64",
    ] {
        for seed in 0..3 {
            flood(&[(QUEUES, queues)], seed);
        }
    }
}

#[test]
fn a_device_without_shared_queues_or_inline_sends_serves_with_credits() {
    let queues = (QUEUES, "S,128,8,4,2:S,2048,4");
    let cluster = flood(&[queues, ("verbs_if_include", "plain")], 1);
    assert_eq!(cluster.ranks[0].count("inline_requests"), 0);
    assert_eq!(world(|world| world.not_ready), 0);
}

#[test]
fn no_more_is_sent_inline_than_the_device_has_granted() {
    let cluster = flood(&[("verbs_if_include", "short")], 1);
    assert_eq!(cluster.ranks[0].verbs.fabric.rails[0].memory.inline, 32);
}

#[test]
fn a_shared_queue_doubles_at_its_level_up_to_its_buffers() {
    let buffers = |cluster: &Cluster| {
        let shared = &cluster.ranks[1].verbs.fabric.rails[0].memory.shared[0];
        shared.as_ref().unwrap().pool.len()
    };
    for never_warns in [false, true] {
        world(|world| world.ignores_limits = never_warns);
        let queue = [(QUEUES, "S,4096,32,24,64,8,2"), ("verbs_rings", "0")];
        let mut cluster = Cluster::new(2, &queue);
        cluster.ping_pong(100, 1000);
        assert_eq!(buffers(&cluster), 8);
        cluster.ranks[0].queue(1, [1000; 500]);
        cluster.deliver();
        assert_eq!(buffers(&cluster), 32);
    }
}

#[test]
fn a_small_message_costs_one_inline_request_and_no_registration() {
    for (rings, ring_writes) in [("16", 1024), ("0", 0)] {
        let mut cluster =
            Cluster::new(2, &[(QUEUES, "P,65536,128,112,64"), ("verbs_rings", rings)]);
        let names = [
            "work_requests",
            "inline_requests",
            "ring_writes",
            "registrations",
            "signalled_requests",
            "refills",
        ];
        cluster.ping_pong(100, 8);
        let before = names.map(|name| cluster.ranks[0].count(name));
        cluster.ping_pong(1024, 8);
        let cost: [u64; 6] =
            std::array::from_fn(|at| cluster.ranks[0].count(names[at]) - before[at]);
        assert_eq!(cost[..4], [1024, 1024, ring_writes, 0]);
        assert!(cost[4] <= 1024 / 16 && cost[5] <= 1024 / 16, "{cost:?}");
    }
}

#[test]
fn a_ring_takes_32_of_the_inline_bytes_and_48_after_a_send() {
    let mut cluster = Cluster::new(2, &[("verbs_max_inline", "96")]);
    cluster.ping_pong(100, 8);
    // The last is the one that counts. It follows a ring's packet, or a send.
    for (sizes, is_inline) in [
        ([8, 64], true),
        ([8, 65], false),
        ([3000, 48], true),
        ([3000, 49], false),
    ] {
        let [_, cost] = sizes.map(|size| {
            let (rank, names) = (&mut cluster.ranks[0], ["ring_writes", "inline_requests"]);
            let before = names.map(|name| rank.count(name));
            rank.queue(1, [size]);
            rank.turn();
            [0, 1].map(|at| rank.count(names[at]) - before[at])
        });
        cluster.deliver();
        assert_eq!(cost, [1, is_inline.into()], "{sizes:?}");
    }
}

#[test]
fn each_frame_of_a_burst_leaves_with_no_poll() {
    let mut cluster = Cluster::new(2, &[]);
    cluster.ping_pong(1, 8);
    let before = cluster.ranks[0].count("doorbells");
    cluster.ranks[0].queue(1, [8; 6]);
    cluster.ranks[0].turn();
    assert_eq!(cluster.ranks[0].count("doorbells") - before, 6);
}

#[test]
fn a_ring_closes_for_sleep_without_the_writer_s_help() {
    let mut cluster = Cluster::new(2, &[]);
    cluster.ping_pong(40, 8);
    let reader = &mut cluster.ranks[1];
    assert_eq!(reader.verbs.rings.len(), 1);
    crate::Transport::arm(&mut reader.verbs);
    reader.turn();
    assert_eq!(reader.verbs.rings.len(), 0);
    let written = cluster.ranks[0].count("ring_writes");
    cluster.ping_pong(1, 8);
    assert_eq!(cluster.ranks[0].count("ring_writes"), written);
}

#[test]
fn no_packet_is_slept_through_while_rings_open_and_close() {
    for seed in 0..20 {
        let mut cluster = Cluster::new(2, &[]);
        cluster.disorder(seed);
        for _ in 0..8 {
            cluster.sleepiness = 0;
            cluster.ranks[0].queue(1, [8; 200]);
            cluster.deliver();
            cluster.sleepiness = 60;
            cluster.ping_pong(3, 8);
        }
        assert!(cluster.ranks[1].count("rings_opened") >= 4);
    }
}

#[test]
fn an_idle_ring_goes_to_a_busy_peer() {
    let mut cluster = Cluster::new(3, &[("verbs_rings", "1")]);
    for sender in [1, 2] {
        cluster.ranks[sender].queue(0, [8; 500]);
        cluster.deliver();
        assert_eq!(cluster.ranks[0].verbs.rings, [crate::Peer(sender as u32)]);
    }
}
