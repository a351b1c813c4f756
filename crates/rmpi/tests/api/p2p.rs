use std::thread;

use rmpi::{Any, Communicator, ErrorClass, Memory, RequestSet, Result};

use crate::{assert_fails, large};

#[rmpi_test::test(ranks = 3, hosts = 2)]
fn vectors_of_unknown_length_arrive_from_anyone(world: Communicator) -> Result<()> {
    if world.rank() > 0 {
        let items = &large(7)[..(world.rank() - 1) * 100_000];
        return world.send(items, (0, world.rank() as i32 * 10));
    }
    for _ in 1..3 {
        let (items, status) = world.recv_vec::<u64>(Any)?;
        assert_eq!(items, large(7)[..(status.source() - 1) * 100_000]);
        assert_eq!(status.tag(), status.source() as i32 * 10);
        assert_eq!(status.count::<u64>(), Some(items.len()));
    }
    Ok(())
}

#[rmpi_test::test(ranks = 2)]
fn a_status_addresses_the_reply(world: Communicator) -> Result<()> {
    if world.rank() == 0 {
        world.send_synchronous(&20, (1, 5))?;
        assert_eq!(world.recv::<i32>((1, 5))?.0, 21);
    } else {
        let status = world.probe((Any, Any))?;
        let (question, _) = world.recv::<i32>(status)?;
        world.send(&(question + 1), status)?;
    }
    Ok(())
}

#[rmpi_test::test(ranks = 3)]
fn a_ring_replaces_in_place(world: Communicator) -> Result<()> {
    let (next, previous) = ((world.rank() + 1) % 3, (world.rank() + 2) % 3);
    let mut items = Memory::<u64>::zeroed(1 << 17)?;
    items.copy_from_slice(&large(world.rank() as u64));
    world.sendrecv_replace(&mut items, next, previous)?;
    assert_eq!(items[..], large(previous as u64));
    Ok(())
}

#[rmpi_test::test(ranks = 1)]
fn nobody_is_a_valid_partner(world: Communicator) -> Result<()> {
    let mut kept = [1, 2];
    let status = world.sendrecv(&0, None, &mut kept, None)?;
    assert_eq!((status.sender(), status.bytes(), kept), (None, 0, [1, 2]));
    assert_eq!(world.recv_vec::<f64>(None)?.0, []);
    drop(world.irecv(0, None)?);
    assert!(world.try_probe(Any)?.is_none());
    Ok(())
}

#[rmpi_test::test(ranks = 1)]
fn bad_addresses_and_lengths_are_errors(world: Communicator) -> Result<()> {
    assert_fails(world.send(&0, 1), ErrorClass::Rank, "rank 1");
    assert_fails(world.recv::<u8>(usize::MAX), ErrorClass::Rank, "wrap");
    assert_fails(world.recv::<u8>((0, -1)), ErrorClass::Tag, "negative");

    world.send(&[1u8, 2, 3], 0)?;
    assert_fails(world.recv_vec::<u16>(0), ErrorClass::Type, "3 bytes");
    assert_fails(world.recv::<u32>(0), ErrorClass::Count, "needs 4");
    world.send(&[1u8, 2, 3], 0)?;
    assert_fails(world.recv::<u16>(0), ErrorClass::Truncate, "3");
    Ok(())
}

#[rmpi_test::test(ranks = 1)]
fn a_claimed_message_is_hidden_until_it_is_dropped(world: Communicator) -> Result<()> {
    world.send("first", 0)?;
    world.send("second", 0)?;
    let first = world.claim(0)?;
    assert_eq!(world.probe(0)?.bytes(), 6);
    drop(first);
    assert_eq!(world.recv_vec::<u8>(0)?.0, b"first");
    assert_eq!(world.try_claim(0)?.unwrap().recv_vec::<u8>()?.0, b"second");
    Ok(())
}

#[rmpi_test::test(ranks = 2)]
fn threads_share_a_communicator(world: Communicator) -> Result<()> {
    let (world, peer) = (&world, 1 - world.rank());
    let exchange = move |tag: i32| -> Result<()> {
        for round in 0..100 {
            let mut theirs = [0; 2];
            world.sendrecv(&[tag, round], (peer, tag), &mut theirs, (peer, tag))?;
            assert_eq!(theirs, [tag, round]);
        }
        Ok(())
    };
    thread::scope(|threads| {
        let running = [0, 1, 2, 3].map(|tag| threads.spawn(move || exchange(tag)));
        running
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap())
    })
}

#[rmpi_test::test(ranks = 1)]
fn a_set_gives_up_what_has_finished(world: Communicator) -> Result<()> {
    let posted = (0..5).map(|tag| world.irecv(0, (0, tag)));
    let mut set: RequestSet<_> = posted.collect::<Result<_>>()?;
    assert!(set.test_any().is_none() && set.test_some().is_empty());

    world.send(&30, (0, 3))?;
    let (index, outcome) = set.wait_any().unwrap();
    assert_eq!((index, outcome?.0), (3, 30));

    world.send(&40, (0, 4))?;
    world.send(&0, (0, 0))?;
    let indexes: Vec<_> = set.wait_some().iter().map(|(index, _)| *index).collect();
    assert_eq!(indexes, [0, 4]);
    assert!(!set.test_all());

    world.send(&20, (0, 2))?;
    world.send(&10, (0, 1))?;
    assert!(set.test_all());
    let values: Vec<_> = set.wait_all()?.iter().map(|(value, _)| *value).collect();
    assert_eq!(values, [10, 20]);
    Ok(())
}

#[rmpi_test::test(ranks = 2)]
fn a_scope_reuses_buffers_and_reports_cancellation(world: Communicator) -> Result<()> {
    let peer = 1 - world.rank();
    let (mut latest, mut never) = (0, 0);
    world.scope(|scope| {
        let unanswered = scope.recv(&mut never, (peer, 9))?;
        let mut slot = &mut latest;
        for round in 1..=50 {
            let pending = scope.recv(slot, (peer, 0))?;
            world.send(&round, peer)?;
            (slot, _) = pending.wait()?;
            assert_eq!(*slot, round);
        }
        assert!(!unanswered.test());
        unanswered.cancel();
        assert!(rmpi::wait_all([unanswered])?[0].1.is_cancelled());
        Ok(())
    })?;
    assert_eq!(latest, 50);
    Ok(())
}
