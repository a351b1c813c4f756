use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use rmpi::op::Sum;
use rmpi::{Any, Communicator, RequestSet, Result};

use crate::large;

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// The least executor there is. It also counts its polls.
fn block_on<T>(future: impl Future<Output = T>) -> (T, usize) {
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut future = pin!(future);
    for polls in 1.. {
        if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return (value, polls);
        }
        thread::park();
    }
    unreachable!()
}

fn on_tokio<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build();
    runtime.unwrap().block_on(future)
}

#[rmpi_test::test(ranks = 3, hosts = 2)]
fn a_waiting_future_sleeps_until_it_is_woken(world: Communicator) -> Result<()> {
    if world.rank() == 0 {
        thread::sleep(Duration::from_millis(200));
        return (1..3).try_for_each(|rank| world.send(&large(1), rank));
    }
    let (outcome, polls) = block_on(world.irecv(large(0), 0)?);
    assert_eq!(outcome?.0, large(1));
    assert!(polls <= 3, "polled {polls} times");
    Ok(())
}

#[rmpi_test::test(ranks = 3)]
fn collectives_are_awaited_side_by_side(world: Communicator) -> Result<()> {
    let sum = world
        .prepare()
        .allreduce_in_place(vec![world.rank()], Sum)
        .start()?;
    let copy = world
        .prepare()
        .broadcast(large(world.rank() as u64), 2)
        .start()?;
    let mut barrier = world.prepare().barrier().persistent()?;
    barrier.start()?;
    let (_, copy, sum) = on_tokio(async { tokio::try_join!(barrier.wait_async(), copy, sum) })?;
    assert_eq!((sum, copy), (vec![3], large(2)));
    Ok(())
}

#[rmpi_test::test(ranks = 1)]
fn dropped_receives_return_their_messages_in_order(world: Communicator) -> Result<()> {
    world.send(&0, (0, 1))?;
    let posted = [world.irecv(0, (0, 2))?, world.irecv(0, (0, 2))?];
    (1..4).try_for_each(|value| world.send(&value, (0, 2)))?;
    assert!(posted.iter().all(|request| request.test()));
    drop(posted);
    drop(world.irecv(0, (0, 2))?);
    for expected in 0..4 {
        assert_eq!(world.recv::<i32>(Any)?.0, expected);
    }
    Ok(())
}

/// Every receive is dropped after a few polls, at whatever stage it has reached.
#[rmpi_test::test(ranks = 3, hosts = 2)]
fn impatient_receivers_lose_no_message(world: Communicator) -> Result<()> {
    let message = |index: usize| large(index as u64)[..[1, 500, 100_000][index % 3]].to_vec();
    if world.rank() == 0 {
        let to_both = |index| (1..3).try_for_each(|rank| world.send(&message(index), rank));
        return (0..30).try_for_each(to_both);
    }
    let mut random = fastrand::Rng::with_seed(1);
    let (mut next, mut dropped) = (0, 0);
    while next < 30 {
        drop(world.irecv(vec![0u64; 100_000], 0)?);
        let mut receive = pin!(world.recv_vec_async::<u64>(0));
        let mut context = Context::from_waker(Waker::noop());
        let mut polls = (0..random.usize(..4)).map(|_| receive.as_mut().poll(&mut context));
        if let Some(Poll::Ready(outcome)) = polls.find(Poll::is_ready) {
            assert!(outcome?.0 == message(next), "message {next} is wrong");
            next += 1;
        } else {
            dropped += 1;
            thread::yield_now();
        }
    }
    assert!(dropped > 0);
    Ok(())
}

#[rmpi_test::test(ranks = 2)]
fn a_timeout_leaves_the_message_for_later(world: Communicator) -> Result<()> {
    let peer = 1 - world.rank();
    on_tokio(async {
        let early = world.recv_object_async::<String>(peer);
        assert!(
            tokio::time::timeout(Duration::from_millis(5), early)
                .await
                .is_err()
        );
        world.prepare().barrier().start()?.await?;
        world.isend_object("late", peer)?.await?;
        assert_eq!(world.probe_async(Any).await?.source(), peer);
        assert_eq!(world.recv_object_async::<String>(peer).await?.0, "late");
        Ok(())
    })
}

#[rmpi_test::test(ranks = 4)]
fn a_set_is_awaited_in_the_order_of_arrival(world: Communicator) -> Result<()> {
    if world.rank() > 0 {
        world.recv::<u8>(0)?;
        return world.send(&world.rank(), 0);
    }
    let posted = (1..4).map(|rank| world.irecv(0usize, rank));
    let mut set: RequestSet<_> = posted.collect::<Result<_>>()?;
    on_tokio(async {
        let unready = poll_fn(|context| Poll::Ready(pin!(set.any()).poll(context).is_pending()));
        assert!(unready.await);
        for rank in [2, 3, 1] {
            world.send(&0u8, rank)?;
            let (index, outcome) = set.any().await.unwrap();
            assert_eq!((index + 1, outcome?.0), (rank, rank));
        }
        assert!(set.any().await.is_none());
        Ok(())
    })
}
