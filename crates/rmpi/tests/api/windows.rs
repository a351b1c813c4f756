//! One-sided calls on each kind of window, by each route.

use std::time::Duration;

use rmpi::op::{Max, Sum};
use rmpi::{Communicator, ErrorClass, Result, Shape, Window};

use crate::{assert_fails, large};

/// Runs a test over shared memory, over TCP, and over both at once.
macro_rules! on_every_route {
    ($($test:ident),*) => {$(
        mod $test {
            use super::*;

            #[rmpi_test::test(ranks = 3)]
            fn on_one_host(world: Communicator) -> Result<()> {
                $test(&world)
            }

            #[rmpi_test::test(ranks = 2, setting = "btl=tcp,self")]
            fn over_tcp(world: Communicator) -> Result<()> {
                $test(&world)
            }

            #[rmpi_test::test(ranks = 4, hosts = 2)]
            fn over_two_hosts(world: Communicator) -> Result<()> {
                $test(&world)
            }
        }
    )*};
}

on_every_route!(
    data_moves_in_every_kind_of_epoch,
    contended_counters_end_exact,
    a_target_that_makes_no_call_is_served,
    dynamic_windows_check_addresses
);

fn allocated_and_created(world: &Communicator, len: usize) -> Result<[Window<u64>; 2]> {
    Ok([world.window(len)?, world.window_from(vec![0; len])?])
}

fn neighbours(world: &Communicator) -> (usize, usize) {
    (
        (world.rank() + world.size() - 1) % world.size(),
        (world.rank() + 1) % world.size(),
    )
}

fn data_moves_in_every_kind_of_epoch(world: &Communicator) -> Result<()> {
    let ((left, right), mine) = (neighbours(world), large(world.rank() as u64));
    for mut window in allocated_and_created(world, mine.len())? {
        window.fence(|epoch| epoch.put(&mine, (right, 0)))?;
        assert!(window.local(|part| part == large(left as u64))?);

        let (origins, targets) = (
            world.group().include([left])?,
            world.group().include([right])?,
        );
        let (column, mut back) = (Shape::strided(1, 3, 10)?, [0; 3]);
        window.exchange(&origins, &targets, |epoch| {
            epoch.get(&mut back, (right, &column))
        })?;
        assert_eq!(back, [mine[1], mine[11], mine[21]]);

        window.lock(right, |epoch| {
            epoch.accumulate(&mine, (right, 0), Sum)?;
            assert_eq!(
                epoch.get_accumulate(&[0; 3], (right, &column), Max)?,
                back.map(|item| 2 * item)
            );
            assert_eq!(epoch.swap(5, (right, 0))?, 2 * mine[0]);
            // A datatype too long for the server's inbox.
            let scattered =
                Shape::indexed((0..2000).map(|block| 100 + 3 * block..101 + 3 * block))?;
            let mut far = vec![0; 2000];
            epoch.flush(right)?;
            epoch.read(&mut far, (right, &scattered))?;
            assert_eq!(far[1999], 2 * mine[100 + 3 * 1999]);
            epoch.rput(vec![6, 7], (right, 1))?.wait()?;
            epoch.flush(right)?;
            assert_eq!(
                epoch.rget(vec![0; 4], (right, 0))?.wait()?,
                [5, 6, 7, 2 * mine[3]]
            );
            Ok(())
        })?;
    }
    Ok(())
}

fn contended_counters_end_exact(world: &Communicator) -> Result<()> {
    const ROUNDS: u64 = 100;
    let total = ROUNDS * world.size() as u64;
    for mut window in allocated_and_created(world, 4)? {
        let mut tickets = Vec::new();
        window.lock_all(|epoch| {
            for _ in 0..ROUNDS {
                tickets.push(epoch.fetch_and_op(1, (0, 0), Sum)?);
                // The same word, by vector code and by a CPU atomic.
                epoch.accumulate(&[1, 1], (0, 1), Sum)?;
                epoch.accumulate(&1u64, (0, 1), Sum)?;
            }
            Ok(())
        })?;
        for _ in 0..ROUNDS {
            window.lock(0, |epoch| {
                let mut count = 0u64;
                epoch.read(&mut count, (0, 3))?;
                epoch.write(&(count + 1), (0, 3))
            })?;
        }
        let mut tickets = world.allgatherv(&tickets)?.into_vec();
        tickets.sort_unstable();
        assert!(tickets.into_iter().eq(0..total));
        if world.rank() == 0 {
            assert_eq!(
                window.local(|part| part.to_vec())?,
                [total, 2 * total, total, total]
            );
        }
    }
    Ok(())
}

/// The target waits for a file that the origin makes only after its unlock has returned.
fn a_target_that_makes_no_call_is_served(world: &Communicator) -> Result<()> {
    let (target, data) = (world.size() - 1, large(9));
    for mut window in allocated_and_created(world, data.len())? {
        let job = world.allreduce(&std::process::id(), Max)?;
        let sign = std::env::temp_dir().join(format!("rmpi-passive-target-{job}"));
        if world.rank() == 0 {
            window.lock(target, |epoch| epoch.put(&data, (target, 0)))?;
            window.lock_shared(target, |epoch| epoch.accumulate(&data, (target, 0), Sum))?;
            std::fs::write(&sign, "").unwrap();
        } else if world.rank() == target {
            while std::fs::remove_file(&sign).is_err() {
                std::thread::sleep(Duration::from_millis(2));
            }
            assert!(
                window.local(|part| part.iter().zip(&data).all(|(held, put)| *held == 2 * put))?
            );
        }
    }
    Ok(())
}

fn dynamic_windows_check_addresses(world: &Communicator) -> Result<()> {
    let (_, right) = neighbours(world);
    let mut window = world.dynamic_window::<u32>()?;
    let mine = window.attach(vec![1, 2])?;
    let theirs = world.allgather(&mine)?[right];
    let past_the_end = window.lock(right, |epoch| epoch.put(&[8, 9], (right, theirs.offset(1))));
    assert_fails(past_the_end, ErrorClass::RmaRange, "has not attached");
    assert_eq!(
        window.fence(|epoch| epoch.compare_and_swap(2, 7, (right, theirs.offset(1))))?,
        2
    );
    assert_eq!(window.detach(mine)?, [1, 7]);
    assert_fails(
        window.fence(|epoch| epoch.load((right, theirs))),
        ErrorClass::RmaRange,
        "has not attached",
    );
    Ok(())
}

/// Calls that follow one another closely go through mailboxes. The pauses leave requests in one
/// whose owner has stopped watching, and the sizes pass what one holds.
#[rmpi_test::test(ranks = 2)]
fn flushed_calls_keep_their_order_as_their_route_changes(world: Communicator) -> Result<()> {
    const ROUNDS: u64 = 750;
    let (peer, counter) = (1 - world.rank(), 0);
    let mut window = world.window_from(vec![0u64; 601])?;
    window.lock_all(|epoch| {
        for round in 0..ROUNDS {
            let sent = vec![round; [1, 7, 510, 512, 600][round as usize / 50 % 5]];
            let mut back = vec![0; sent.len()];
            epoch.write(&sent, (peer, 1))?;
            epoch.flush(peer)?;
            epoch.read(&mut back, (peer, 1))?;
            assert!(back == sent);
            assert_eq!(epoch.fetch_and_op(1, (peer, counter), Sum)?, round);
            if round % 97 == 13 * peer as u64 {
                std::thread::sleep(Duration::from_micros(100));
            }
        }
        Ok(())
    })?;
    world.barrier()?;
    assert_eq!(window.local(|part| part[counter])?, ROUNDS);
    Ok(())
}

/// A rank's own desk is at hand whenever it waits, so this needs no second CPU to use a mailbox.
#[rmpi_test::test(ranks = 1)]
fn a_refusal_among_quick_calls_is_reported_once(world: Communicator) -> Result<()> {
    let mut window = world.dynamic_window::<u64>()?;
    let word = window.attach(vec![0])?;
    window.lock(0, |epoch| {
        for round in 0..2000 {
            assert_eq!(epoch.fetch_and_op(1, (0, word), Sum)?, round);
            if round % 100 == 99 {
                let outside = epoch.load((0, word.offset(1)));
                assert_fails(outside, ErrorClass::RmaRange, "has not attached");
            }
        }
        Ok(())
    })
}

#[rmpi_test::test(ranks = 3)]
fn a_shared_window_is_one_array(world: Communicator) -> Result<()> {
    let mut window = world.shared_window::<u8>(world.rank())?;
    window.local(|part| part.fill(world.rank() as u8))?;
    assert_eq!(window.len_of(2)?, 2);
    window.read_all(|all| assert_eq!(all, [1, 2, 2]))
}

#[rmpi_test::test(ranks = 2, hosts = 2)]
fn misuse_is_explained_and_harms_nothing(world: Communicator) -> Result<()> {
    assert_fails(
        world.shared_window::<u8>(1),
        ErrorClass::RmaShared,
        "split the communicator by host",
    );
    assert_fails(
        world.window::<u8>(world.rank() << 60),
        ErrorClass::NoMem,
        "cannot get shared memory for its 1152921504606846976 bytes",
    );
    let mut window = world.window::<u32>(2)?;
    assert_fails(window.lock(2, |_| Ok(())), ErrorClass::Rank, "ranks 0 to 1");
    window.lock(0, |epoch| {
        assert_fails(
            epoch.put(&[1, 2], (0, 1)),
            ErrorClass::RmaRange,
            "outside rank 0's part",
        );
        assert_fails(
            epoch.put(&1u32, (1, 0)),
            ErrorClass::RmaSync,
            "no epoch is open on rank 1",
        );
        assert_fails(
            epoch.accumulate(&1u32, (0, 0), |a: u32, _: u32| a),
            ErrorClass::Op,
            "closure",
        );
        assert_fails(
            epoch.put(&[1, 2], (0, &Shape::range(0..1)?)),
            ErrorClass::Count,
            "room for 4",
        );
        Ok(())
    })?;
    world.barrier()?;
    assert_eq!(window.local(|part| part.to_vec())?, [0, 0]);
    Ok(())
}

#[rmpi_test::test(ranks = 2, fails_with = "a panic left an epoch")]
fn a_panic_that_leaves_an_epoch_ends_the_job(world: Communicator) -> Result<()> {
    let mut window = world.window::<u32>(1)?;
    let epoch = std::panic::AssertUnwindSafe(|| window.lock_all::<()>(|_| panic!("in the epoch")));
    assert!(rmpi::catch_panic(epoch).is_err());
    Ok(())
}
