//! A hash table spread over all ranks, which each of them fills and searches with no help from the
//! owners of its slots.
//!
//! Run it with `rmpirun -n 4 hash_table`.

use rmpi::op::Sum;
use rmpi::window::Epoch;

const SLOTS_PER_RANK: usize = 512;
const KEYS_PER_RANK: u64 = 300;
/// A slot is a key followed by its count. No key is zero.
const SLOT_WORDS: usize = 2;
const VACANT: u64 = 0;

/// Counts occurrences of keys, by open addressing.
struct Table<'scope, 'env> {
    epoch: &'scope Epoch<'scope, 'env, u64>,
    ranks: usize,
}

impl Table<'_, '_> {
    /// The rank and index of every slot, in the order in which `key` tries them.
    fn slots(&self, key: u64) -> impl Iterator<Item = (usize, usize)> + use<> {
        let slots = self.ranks * SLOTS_PER_RANK;
        let home = fastrand::Rng::with_seed(key).usize(..slots);
        (home..slots)
            .chain(0..home)
            .map(|slot| (slot / SLOTS_PER_RANK, slot % SLOTS_PER_RANK * SLOT_WORDS))
    }

    /// Adds one to the count of `key`, and says whether there was room.
    fn add(&self, key: u64) -> rmpi::Result<bool> {
        for (rank, index) in self.slots(key) {
            let owner = self.epoch.compare_and_swap(VACANT, key, (rank, index))?;
            if owner == VACANT || owner == key {
                self.epoch.accumulate(&1u64, (rank, index + 1), Sum)?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn count(&self, key: u64) -> rmpi::Result<u64> {
        for slot in self.slots(key) {
            let mut words = [0; SLOT_WORDS];
            self.epoch.read(&mut words, slot)?;
            if words[0] == VACANT || words[0] == key {
                return Ok(words[1]);
            }
        }
        Ok(0)
    }
}

pub fn main() -> rmpi::Result<()> {
    let world = rmpi::init()?;
    let ranks = world.size();
    let mut window = world.window::<u64>(SLOTS_PER_RANK * SLOT_WORDS)?;
    // Neighbouring ranks have half their keys in common, and race for those slots.
    let keys_of =
        |rank: usize| (1..=KEYS_PER_RANK).map(move |key| key + rank as u64 * KEYS_PER_RANK / 2);

    window.lock_all(|epoch| {
        let table = Table { epoch, ranks };
        for key in keys_of(world.rank()) {
            assert!(table.add(key)?, "the table is full");
        }
        epoch.flush_all()?;
        world.barrier()?;

        for key in keys_of((world.rank() + 1) % ranks).chain([u64::MAX]) {
            let holders = (0..ranks).filter(|&rank| keys_of(rank).any(|held| held == key));
            assert_eq!(
                table.count(key)?,
                holders.count() as u64,
                "the count of key {key}"
            );
        }
        Ok(())
    })?;

    let here: u64 = window.local(|words| words.chunks(SLOT_WORDS).map(|slot| slot[1]).sum())?;
    let total = world.allreduce(&here, Sum)?;
    assert_eq!(total, KEYS_PER_RANK * ranks as u64);
    if world.rank() == 0 {
        println!("hash_table: correct for {total} insertions on {ranks} ranks");
    }
    Ok(())
}
