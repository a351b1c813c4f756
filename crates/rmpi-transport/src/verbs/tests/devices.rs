//! What rmpi asks of a device, and which of its ports it takes.

use std::time::Duration;

use super::cluster::{Cluster, open};
use super::newer_ops::{Lack, NewerOps};
use super::stand_in::world;
use crate::verbs::sys::{IBV_ACCESS_REMOTE_READ, IBV_ACCESS_REMOTE_WRITE};
use crate::{Peer, Transport};

#[test]
fn an_unknown_bnxt_re_library_sends_nothing_inline_unless_told_to() {
    for (most, is_inline) in [("-1", false), ("96", true)] {
        let settings = [("verbs_if_include", "bcom0"), ("verbs_max_inline", most)];
        let mut cluster = Cluster::new(2, &settings);
        cluster.ping_pong(50, 8);
        assert_eq!(cluster.ranks[0].count("inline_requests") != 0, is_inline);
        let route = cluster.ranks[0].verbs.route(Peer(1)).unwrap();
        assert_eq!(route.contains("no inline sends"), !is_inline, "{route}");
    }
}

#[test]
fn locks_are_dropped_as_far_as_a_mellanox_provider_allows() {
    for (device, lack, unlocks_pairs, unlocks_polls) in [
        ("mlnx0", None, true, true),
        ("mlnx0", Some(Lack::ThreadDomain), false, true),
        ("mlnx0", Some(Lack::ParentDomain), false, true),
        ("mlnx0", Some(Lack::ExtendedQueue), true, false),
        ("mlnx0", Some(Lack::WholeTable), false, false),
        ("mlnx0", Some(Lack::Table), false, false),
        ("card0", None, false, false),
    ] {
        world(|it| {
            it.newer_ops = NewerOps {
                lack,
                ..NewerOps::default()
            }
        });
        let queues = ("verbs_receive_queues", "P,128,128:S,1024,64");
        let mut cluster = Cluster::new(2, &[("verbs_if_include", device), queues]);
        // A poll then finds more completions than it has room for.
        cluster.ranks[0].queue(1, (0..400).map(|it| it % 2 * 500));
        cluster.deliver();
        let found = world(|it| (Vec::from_iter(it.pairs_unlocked()), it.newer_ops.polls != 0));
        assert_eq!(
            found,
            (vec![unlocks_pairs; 4], unlocks_polls),
            "{device}, {lack:?}"
        );
        drop(cluster);
        assert_eq!(world(|it| it.newer_ops.thread_domains), 0);
    }
}

#[test]
fn the_partition_is_the_chosen_one_or_the_first_with_full_membership() {
    let index = |key| {
        let rank = open(0, 2, 0, &[("verbs_pkey", key)], Box::leak(Box::default()));
        rank.map(|it| it.verbs.fabric.rails[0].path.partition_index)
    };
    for (key, expected) in [("", 2), ("0", 2), ("0x7fff", 4), ("0x8006", 3)] {
        assert_eq!(index(key), Ok(expected), "{key}");
    }
    let error = index("0x8009").unwrap_err();
    assert!(error.contains("card0:1 is not in partition 0x9"), "{error}");
}

#[test]
fn peers_may_touch_only_mailboxes_while_there_is_no_ring() {
    let mut cluster = Cluster::new(2, &[("verbs_rings", "0")]);
    cluster.ping_pong(20, 20_000);
    let is_open = |access: &u32| access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE) != 0;
    assert_eq!(world(|it| it.accesses().filter(is_open).count()), 2);
}

#[test]
fn a_full_device_is_named_with_its_limit() {
    world(|world| world.most_pairs = Some(1));
    let mut cluster = Cluster::new(2, &[]);
    cluster.ranks[0].queue(1, [8]);
    cluster.haste = Duration::from_millis(20);
    cluster.run_until(|ranks| !ranks[0].seen.failures.is_empty());
    let failure = &cluster.ranks[0].seen.failures[0];
    assert!(failure.contains("1 queue pairs of card0"), "{failure}");
}

#[test]
fn a_slower_port_serves_only_where_the_fastest_does_not_reach() {
    let sysfs = tempfile::tempdir().unwrap();
    for (device, rate) in [("card0", "25 Gb/sec"), ("card1", "200 Gb/sec")] {
        let port = sysfs.path().join(device).join("ports/1");
        std::fs::create_dir_all(&port).unwrap();
        std::fs::write(port.join("rate"), rate).unwrap();
    }
    for (dead_device, expected) in [(None, "card1:1"), (Some("card1"), "card0:1")] {
        world(|world| (world.sysfs, world.dead_device) = (sysfs.path().into(), dead_device));
        let mut cluster = Cluster::new(2, &[("verbs_if_include", "")]);
        cluster.haste = Duration::from_millis(1);
        cluster.ping_pong(200, 8);
        let verbs = &cluster.ranks[0].verbs;
        for lane in &verbs.links.open[Peer(1)].as_ref().unwrap().lanes {
            assert_eq!(verbs.fabric.rails[lane.rail].port.name, expected);
        }
    }
}
