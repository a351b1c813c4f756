//! A task farm on tokio: rank 0 runs one task for each worker, and hands out work as they finish.
//! Rank 0 is a worker too, so the farm also runs alone.
//!
//! Run it with `rmpirun -n 4 task_farm`.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use rmpi::Communicator;
use serde::{Deserialize, Serialize};
use tokio::task::{JoinSet, spawn_blocking};

const LIMIT: u64 = 100_000;
const PRIMES_BELOW_LIMIT: usize = 9592;
const BATCH: u64 = 2_500;

const ORDERS: i32 = 1;
const ANSWERS: i32 = 2;

#[derive(Serialize, Deserialize)]
enum Order {
    FindPrimes(Range<u64>),
    Stop,
}

fn is_prime(n: &u64) -> bool {
    *n > 1 && (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor))
}

async fn work(world: Communicator) -> rmpi::Result<()> {
    while let (Order::FindPrimes(range), _) = world.recv_object_async((0, ORDERS)).await? {
        let search = spawn_blocking(|| range.filter(is_prime).collect::<Vec<_>>());
        let primes = search.await.expect("a panic would have ended the job");
        world.isend(primes, (0, ANSWERS))?.await?;
    }
    Ok(())
}

/// Keeps one worker busy until the batches run out, and returns what it found.
async fn supervise(
    world: Communicator,
    worker: usize,
    batches: Arc<Mutex<Vec<Range<u64>>>>,
) -> rmpi::Result<Vec<u64>> {
    let next_batch = || {
        batches
            .lock()
            .expect("a panic would have ended the job")
            .pop()
    };
    let mut found = Vec::new();
    while let Some(batch) = next_batch() {
        world
            .isend_object(&Order::FindPrimes(batch), (worker, ORDERS))?
            .await?;
        found.extend(world.recv_vec_async::<u64>((worker, ANSWERS)).await?.0);
    }
    world.isend_object(&Order::Stop, (worker, ORDERS))?.await?;
    Ok(found)
}

async fn manage(world: Communicator) -> rmpi::Result<()> {
    let batches = (0..LIMIT / BATCH).map(|batch| batch * BATCH..(batch + 1) * BATCH);
    let batches = Arc::new(Mutex::new(batches.collect()));
    let supervisors: JoinSet<_> = (0..world.size())
        .map(|worker| supervise(world.clone(), worker, Arc::clone(&batches)))
        .collect();
    let mut primes = Vec::new();
    for found in supervisors.join_all().await {
        primes.extend(found?);
    }
    primes.sort_unstable();
    assert_eq!(primes.len(), PRIMES_BELOW_LIMIT);
    assert!(primes.is_sorted_by(|a, b| a < b) && primes.iter().all(is_prime));
    println!(
        "task_farm: correct, {} primes from {} workers",
        primes.len(),
        world.size()
    );
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
pub async fn main() -> rmpi::Result<()> {
    let world = rmpi::init()?;
    if world.rank() == 0 {
        tokio::try_join!(manage(world.clone()), work(world))?;
        return Ok(());
    }
    work(world).await
}
