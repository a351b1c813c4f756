//! Links open only for the job's own ranks, are made again, and fail with a reason.

use std::time::Duration;

use super::cluster::{Cluster, open};
use super::stand_in::world;
use crate::{Peer, Transport};

fn first_failure(cluster: &mut Cluster) -> String {
    cluster.haste = Duration::from_millis(20);
    cluster.run_until(|ranks| !ranks[0].seen.failures.is_empty());
    cluster.ranks[0].seen.failures[0].clone()
}

#[test]
fn calls_that_cross_make_one_link() {
    for seed in 0..20 {
        let mut cluster = Cluster::new(2, &[]);
        cluster.disorder(seed);
        cluster.ranks[0].queue(1, [1]);
        cluster.ranks[1].queue(0, [1]);
        cluster.deliver();
        for rank in &cluster.ranks {
            assert_eq!(rank.count("connections"), 1);
        }
    }
}

#[test]
fn a_caller_with_another_secret_gets_no_queue_pair() {
    let mut cluster = Cluster::new(0, &[]);
    cluster
        .ranks
        .extend([0, 1].map(|me| open(me, 2, me as u8, &[], cluster.board).unwrap()));
    cluster.ranks[0].queue(1, [1]);
    let failure = first_failure(&mut cluster);
    assert!(
        failure.starts_with("rank 0 cannot reach rank 1 over card0:1")
            && failure.contains("secret"),
        "{failure}"
    );
    assert!(cluster.ranks[1].count("strangers") > 0);
    let rail = &cluster.ranks[1].verbs.fabric.rails[0];
    assert!(rail.completions.is_empty());
}

#[test]
fn unlike_queues_are_refused_before_any_call() {
    let board = Box::leak(Box::default());
    let mut ranks = [(0, "P,128,4"), (1, "P,256,4")]
        .map(|(me, queues)| open(me, 2, 0, &[("verbs_receive_queues", queues)], board).unwrap());
    let why = ranks[0].verbs.route(Peer(1)).unwrap_err();
    assert!(why.0.contains("receive queues differ"));
}

#[test]
fn what_a_peer_sent_before_its_end_is_delivered() {
    let mut cluster = Cluster::new(2, &[]);
    cluster.ping_pong(1, 8);
    cluster.ranks[1].queue(0, [8; 50]);
    while cluster.ranks[1].turn() {}
    cluster.ranks.pop();
    assert!(first_failure(&mut cluster).starts_with("rank 0 has lost rank 1"));
    assert_eq!(cluster.ranks[0].seen.frames[&Peer(1)], 51);
}

#[test]
fn exceeded_retries_name_both_ends_and_the_likely_causes() {
    let mut cluster = Cluster::new(2, &[]);
    cluster.ping_pong(1, 8);
    world(|world| world.dead_device = Some("card0"));
    cluster.ranks[0].queue(1, [8]);
    let failure = first_failure(&mut cluster);
    assert!(
        failure.starts_with("rank 0 has lost rank 1 over card0:1: retry exceeded")
            && failure.contains("MTU"),
        "{failure}"
    );
}

#[test]
fn a_broken_device_ends_its_links_and_takes_no_new_ones() {
    let mut cluster = Cluster::new(3, &[]);
    cluster.ping_pong(1, 8);
    world(|world| world.break_device());
    cluster.ranks[1].queue(2, [8]);
    cluster.haste = Duration::from_millis(20);
    cluster.run_until(|ranks| ranks[1].seen.failures.len() == 2);
    for failure in &cluster.ranks[1].seen.failures {
        assert!(
            failure.contains("on card0, the device failed or was removed"),
            "{failure}"
        );
    }
}

#[test]
fn a_link_does_without_a_second_port_that_is_dead() {
    let mut cluster = Cluster::new(2, &[("verbs_if_include", "card0,card1")]);
    world(|world| world.dead_device = Some("card1"));
    let board = cluster.board;
    cluster.ranks[0].queue(1, [8]);
    cluster.run_until(|_| !board.notices.lock().unwrap().is_empty());
    assert!(board.notices.lock().unwrap()[0].contains("without reaching rank 1 over card1:1"));
    cluster.ping_pong(2, 100_000);
}

#[test]
fn no_frame_is_lost_or_repeated_when_queue_pairs_fail() {
    let queues = [
        "P,1024,64,48,32:P,32768,16,12,8",
        "P,128,2,1:P,8192,1",
        "S,128,64:S,8192,16",
    ];
    let mut ring_writes = 0;
    for seed in 0..30 {
        let device = ("verbs_if_include", ["card0", "mlnx0"][seed as usize / 15]);
        let queues = ("verbs_receive_queues", queues[seed as usize % 3]);
        let mut cluster = Cluster::new(2, &[device, queues]);
        cluster.ping_pong(1, 8);
        cluster.disorder(seed);
        (cluster.breakage, cluster.sleepiness) = (10, 20 * (seed as u8 % 2));
        cluster.haste = Duration::from_millis(2);
        let mut random = fastrand::Rng::with_seed(seed);
        for me in 0..2 {
            let size = |_| [0, 8, 8, 8, 150, 1500, 5000, 70_000][random.usize(..8)];
            cluster.ranks[me].queue(1 - me, (0..600).map(size));
        }
        cluster.deliver();
        assert!(!cluster.ranks[0].driver.sessions.repairs().is_empty());
        ring_writes += cluster.ranks[0].count("ring_writes");
    }
    assert!(ring_writes > 1000, "{ring_writes}");
}

#[test]
fn a_link_moves_to_the_second_port_and_back() {
    let mut cluster = Cluster::new(2, &[("verbs_if_include", "card0,card1")]);
    let has_ports = |ports: &'static [usize]| {
        move |ranks: &[super::cluster::Rank]| {
            let link = ranks[0].verbs.links.open[Peer(1)].as_ref();
            link.is_some_and(|link| link.lanes[1..].iter().map(|it| &it.rail).eq(ports))
        }
    };
    cluster.haste = Duration::from_millis(1);
    cluster.ping_pong(40, 8);
    world(|world| world.dead_device = Some("card0"));
    cluster.ping_pong(40, 8);
    cluster.ping_pong(2, 100_000);
    assert_eq!(
        cluster.ranks[0].verbs.links.open[Peer(1)]
            .as_ref()
            .unwrap()
            .rail,
        1
    );
    world(|world| world.dead_device = None);
    cluster.run_until(has_ports(&[0, 1]));
    cluster.ping_pong(40, 8);
}

#[test]
fn settings_that_the_device_cannot_meet_are_explained() {
    for (name, value, expected) in [
        (
            "btl_openib_if_include",
            "mlx5_9",
            "card0:1 is not in btl_openib_if_include (mlx5_9)",
        ),
        ("btl_openib_gid_index", "3", "card0:1 has no GID at index 3"),
        (
            "btl_openib_receive_queues",
            "P,64,8:S,128,5000",
            "queue 2 of btl_openib_receive_queues needs 5000",
        ),
        ("verbs_max_message", "100", "must be at least 1024"),
    ] {
        let error = open(0, 2, 0, &[(name, value)], Box::leak(Box::default()))
            .err()
            .unwrap();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn idle_links_make_room_on_a_device_with_few_queue_pairs() {
    const RANKS: usize = 12;
    for seed in 0..6 {
        // Per-peer queues take two pairs a link, and the default for so many ranks one.
        let queues = ["", "P,128,4:P,8192,2"][seed as usize % 2];
        world(|world| world.most_pairs = Some(8));
        let mut cluster = Cluster::new(RANKS, &[("verbs_receive_queues", queues)]);
        cluster.disorder(seed);
        cluster.haste = Duration::from_millis(2);
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..3 {
            for (me, to) in (0..RANKS * RANKS).map(|it| (it / RANKS, it % RANKS)) {
                let count = random.usize(..40) * usize::from(me != to && random.bool());
                let size = |_| [0, 8, 8, 1500, 20_000][random.usize(..5)];
                if count != 0 {
                    cluster.ranks[me].queue(to, (0..count).map(size));
                }
            }
            cluster.deliver();
        }
        assert!(cluster.ranks[0].count("connections") > RANKS as u64);
        for rank in &cluster.ranks {
            assert_eq!(rank.driver.sessions.repairs(), [""; 0]);
        }
        assert_eq!(*cluster.board.notices.lock().unwrap(), [""; 0]);
    }
}

#[test]
fn no_frame_is_lost_when_queue_pairs_fail_as_links_close() {
    for seed in 0..20 {
        let mut cluster = Cluster::new(6, &[("verbs_max_links", "3")]);
        cluster.disorder(seed);
        (cluster.breakage, cluster.haste) = (2, Duration::from_millis(5));
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..30 {
            for me in 0..6 {
                let to = (me + random.usize(1..6)) % 6;
                cluster.ranks[me].queue(to, [8, 5000, 8][..random.usize(1..4)].to_vec());
            }
            cluster.deliver();
        }
    }
}

#[test]
fn the_limit_on_links_gives_way_when_none_falls_idle() {
    for hub_calls in [true, false] {
        let mut cluster = Cluster::new(4, &[("verbs_max_links", "2")]);
        for peer in [1, 2] {
            cluster.ranks[peer].queue(0, [8]);
            cluster.deliver();
        }
        let (from, to) = if hub_calls { (0, 3) } else { (3, 0) };
        cluster.ranks[from].queue(to, [8]);
        // Ranks 1 and 2 take no turn, and so never close their links.
        for _ in 0..400 {
            for rank in [0, 3] {
                cluster.ranks[rank].driver.skipped += Duration::from_millis(25);
                cluster.ranks[rank].turn();
            }
        }
        assert_eq!(cluster.ranks[to].seen.frames[&Peer(from as u32)], 1);
        assert_eq!(*cluster.board.notices.lock().unwrap(), [""; 0]);
    }
}
