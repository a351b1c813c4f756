//! Collectives on shared memory with ranks that really run at once, which a simulation cannot show.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::Duration;

use rmpi::op::Sum;
use rmpi::{Communicator, Result};

/// Ranks drift apart and catch up, so that slots are reused under readers that lag, and all sleep.
#[rmpi_test::test(ranks = [2, 3, 5], setting = "spin_microseconds=0")]
fn a_seeded_mix_of_sizes_and_roots(world: Communicator) -> Result<()> {
    let (me, size) = (world.rank() as u64, world.size() as u64);
    let mut shared = fastrand::Rng::with_seed(size);
    for step in 0..400 {
        let len = [1, 6, 7, 600, 20_000][shared.usize(..if step % 10 == 0 { 5 } else { 4 })];
        let root = shared.usize(..world.size());
        if step % 50 == me {
            std::thread::sleep(Duration::from_millis(2));
        }
        let terms = |rank: u64| (0..len).map(move |index| index * step + rank);
        let mine: Vec<u64> = terms(me).collect();
        let sums = || terms(0).map(|term| term * size + (0..size).sum::<u64>());
        match shared.u8(..6) {
            0 | 1 => {
                let mut data = mine;
                world.broadcast(&mut data, root)?;
                assert!(data.into_iter().eq(terms(root as u64)));
            }
            2 => {
                let result = world.reduce(&mine, Sum, root)?;
                assert!(result.is_none_or(|result| result.into_iter().eq(sums())));
            }
            3 => assert!(world.allreduce(&mine, Sum)?.into_iter().eq(sums())),
            4 => assert!(
                world
                    .allgather(&mine)?
                    .into_iter()
                    .eq((0..size).flat_map(terms))
            ),
            _ => {
                let blocks: Vec<u64> = (0..size).flat_map(|to| terms(me * size + to)).collect();
                let expected = (0..size).flat_map(|from| terms(from * size + me));
                assert!(world.alltoall(&blocks)?.into_iter().eq(expected));
            }
        }
    }
    Ok(())
}

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Going to sleep or yielding may allocate, so one clean round is what is asked for.
#[rmpi_test::test(ranks = [2, 4], setting = "spin_microseconds=10000000")]
fn small_collectives_allocate_nothing(world: Communicator) -> Result<()> {
    let mut fewest = u64::MAX;
    for _ in 0..30 {
        let before = ALLOCATIONS.get();
        world.barrier()?;
        world.broadcast(&mut [1.5; 4], 1)?;
        world.allreduce(&[2_u32; 3], Sum)?;
        fewest = fewest.min(ALLOCATIONS.get() - before);
    }
    assert_eq!(fewest, 0);
    Ok(())
}
