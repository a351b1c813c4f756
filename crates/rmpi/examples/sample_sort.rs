//! Sample sort: the ranks agree on splitters from samples, then send each key to its owner.
//!
//! Run it with `rmpirun -n 4 sample_sort`.

use rmpi::Communicator;
use rmpi::op::Sum;

const KEYS_PER_RANK: usize = 20_000;
const SAMPLES_PER_RANK: usize = 32;

/// Afterwards each rank's keys are sorted, and none is greater than a key of the next rank.
fn sort(world: &Communicator, mut keys: Vec<u64>) -> rmpi::Result<Vec<u64>> {
    keys.sort_unstable();
    let spacing = keys.len().div_ceil(SAMPLES_PER_RANK).max(1);
    let mine: Vec<u64> = keys.iter().copied().step_by(spacing).collect();
    let mut samples = world.allgatherv(&mine)?.into_vec();
    samples.sort_unstable();
    let splitters: Vec<u64> = (1..world.size())
        .filter_map(|rank| samples.get(rank * samples.len() / world.size()).copied())
        .collect();

    let mut counts = vec![0; world.size()];
    for key in &keys {
        counts[splitters.partition_point(|splitter| splitter <= key)] += 1;
    }
    let mut owned = world.alltoallv(&keys, &counts)?.into_vec();
    owned.sort();
    Ok(owned)
}

/// The number of keys in the job and a hash of them that does not depend on their order.
fn fingerprint(world: &Communicator, keys: &[u64]) -> rmpi::Result<[u64; 2]> {
    let hashes = keys
        .iter()
        .map(|&key| fastrand::Rng::with_seed(key).u64(..));
    world.allreduce(&[keys.len() as u64, hashes.fold(0, u64::wrapping_add)], Sum)
}

pub fn main() -> rmpi::Result<()> {
    let world = rmpi::init()?;
    let mut random = fastrand::Rng::with_seed(world.rank() as u64);
    // Squaring crowds the keys at the low end, where equal ranges would overload rank 0.
    let keys: Vec<u64> = (0..KEYS_PER_RANK)
        .map(|_| random.u64(..1 << 32).pow(2))
        .collect();
    let before = fingerprint(&world, &keys)?;

    let sorted = sort(&world, keys)?;

    assert!(sorted.is_sorted());
    assert_eq!(
        fingerprint(&world, &sorted)?,
        before,
        "keys were lost or changed"
    );
    let ends: Vec<u64> = sorted
        .first()
        .into_iter()
        .chain(sorted.last())
        .copied()
        .collect();
    if let Some(ends) = world.gatherv(&ends, 0)? {
        assert!(ends.is_sorted(), "the ranks' ranges overlap");
        println!(
            "sample_sort: correct for {} keys on {} ranks",
            before[0],
            world.size()
        );
    }
    Ok(())
}
