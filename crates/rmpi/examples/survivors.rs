//! Finishes a sum after losing a rank. Rank 1 ends itself half way, and the others share its work out.
//!
//! ```text
//! rmpirun -n 4 --keep-going target/release/examples/survivors
//! ```

use rmpi::Communicator;
use rmpi::op::Sum;

const BATCHES: u64 = 40;
const TERMS_PER_BATCH: u64 = 10_000;

/// The sum of the squares in one batch, which the ranks deal out among themselves.
fn sum_batch(comm: &Communicator, batch: u64) -> rmpi::Result<u64> {
    let terms = batch * TERMS_PER_BATCH..(batch + 1) * TERMS_PER_BATCH;
    let mine = terms.skip(comm.rank()).step_by(comm.size());
    comm.allreduce(&mine.map(|term| term * term).sum::<u64>(), Sum)
}

pub fn main() -> rmpi::Result<()> {
    let world = rmpi::init()?;
    let mut comm = world.clone();
    let (mut total, mut batch) = (0, 0);
    while batch < BATCHES {
        if world.rank() == 1 && batch == BATCHES / 2 {
            std::process::exit(1);
        }
        let sum = sum_batch(&comm, batch);
        if sum.is_err() {
            comm.revoke();
        }
        // The sum may have reached some ranks and not others: it counts only if it reached all.
        if comm.agree(sum.is_ok()).all_well() {
            total += sum?;
            batch += 1;
        } else {
            comm = comm.shrink()?;
        }
    }

    let terms = BATCHES * TERMS_PER_BATCH;
    assert_eq!(total, (terms - 1) * terms * (2 * terms - 1) / 6);
    if comm.rank() == 0 {
        println!(
            "{} of {} ranks finished the sum: {total}",
            comm.size(),
            world.size()
        );
    }
    Ok(())
}
