//! Boards with trees, on made-up machines.

use std::collections::BTreeSet;

use rmpi_datatype::{Builtin, Datatype, Op};
use rmpi_job::machine::Place;
use rmpi_job::{Settings, locked};

use crate::board::Board;
use crate::comm::Seat;
use crate::simulation::{Network, Simulation};
use crate::types::owned;
use crate::{Collective, Comm, Result, Runtime};

/// Two packages of four NUMA nodes, each with two caches of `cores`.
fn place(cpu: usize, cores: usize) -> Place {
    let [cache, numa, package] = [1, 2, 8].map(|caches| Some((cpu / cores / caches) as u32));
    Place {
        cache,
        numa,
        package,
    }
}

fn on_machine<T: Send>(
    places: &[Place],
    coll_shared: bool,
    body: impl Fn(&Comm) -> T + Sync,
) -> Vec<T> {
    let start = |runtime: &'static Runtime| {
        (runtime.boards.place).get_or_init(|| places[runtime.me().index()]);
        body(&Comm::world(runtime))
    };
    let settings = Settings {
        coll_shared,
        ..Settings::default()
    };
    let simulation = Simulation::new(places.len(), 1).hosts(vec![0; places.len()]);
    let simulation = simulation.network(Network::calm()).settings(settings);
    simulation.run_blocking(start).unwrap().results
}

/// Its terms differ so much in size that any other order changes its bits.
fn sum(comm: &Comm, count: usize) -> Result<Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(comm.rank().0 as u64);
    let term = |_| (rng.f64() - 0.5) * 10_f64.powi(rng.i32(0..9));
    let terms: Vec<f64> = (0..count).map(term).collect();
    let recv = owned::zeroed(count, &Datatype::builtin(Builtin::F64));
    recv.unpack(0, bytemuck::cast_slice(&terms));
    let (send, op, result) = (None, Op::SUM, recv.clone());
    comm.run(&Collective::Allreduce { send, recv, op })?;
    Ok(result.to_vec())
}

fn with_board<T>(comm: &Comm, look: impl FnOnce(&Board) -> T) -> T {
    comm.board().with(|seat| match seat {
        Some(Seat::Ready(board)) => look(board),
        _ => panic!("the first allreduce gets a board"),
    })
}

/// The cache lines of an allreduce that go to another cache, NUMA node and package, counting each once
/// for each part that reads it.
fn crossings(places: &[Place]) -> [usize; 3] {
    let lines_read =
        |comm: &Comm| with_board(comm, |it| std::mem::take(&mut *locked(&it.lines_read)));
    let reads = on_machine(places, true, |comm| {
        sum(comm, 1).unwrap();
        lines_read(comm);
        sum(comm, 1).unwrap();
        lines_read(comm)
    });
    let parts: [fn(&Place) -> Option<u32>; 3] = [|it| it.cache, |it| it.numa, |it| it.package];
    parts.map(|part| {
        let mut crossing = BTreeSet::new();
        for (reader, lines) in places.iter().map(part).zip(&reads) {
            let foreign = lines.iter().filter(|(by, _)| part(&places[*by]) != reader);
            crossing.extend(foreign.map(|&(_, line)| (reader, line)));
        }
        crossing.len()
    })
}

#[test]
fn two_lines_cross_into_each_part_but_the_first() {
    let in_order: Vec<_> = (0..128).map(|cpu| place(cpu, 8)).collect();
    assert_eq!(crossings(&in_order), [2 * 15, 2 * 7, 2]);
    // Few operands can be combined before the root, but they travel packed.
    let dealt: Vec<_> = (0..128).map(|it| place(it % 2 * 64 + it / 2, 8)).collect();
    assert_eq!(crossings(&dealt), [8 * 3 + 6 * 4 + 10, 6 * 4 + 10, 10]);
    // With no tree, each rank's line goes to every other part.
    let few: Vec<_> = (0..8).map(|it| place(it * 16, 8)).collect();
    assert_eq!(crossings(&few), [8 * 7, 8 * 7, 8]);
}

#[test]
fn a_sum_has_the_bits_that_messages_give_wherever_the_ranks_lie() {
    for (ranks, cores, is_shuffled) in
        [(9, 1, false), (23, 3, false), (21, 2, true), (70, 6, false)]
    {
        let mut places: Vec<_> = (0..ranks).map(|cpu| place(cpu, cores)).collect();
        if is_shuffled {
            fastrand::Rng::with_seed(7).shuffle(&mut places);
        }
        let sums = |comm: &Comm| [0, 1, 7, 300, 2500].map(|count| sum(comm, count).unwrap());
        let expected = on_machine(&places, false, sums).remove(0);
        let all = on_machine(&places, true, sums);
        assert!(all.iter().all(|sums| *sums == expected), "{ranks} ranks");
    }
}

#[test]
fn one_wrong_count_fails_on_every_rank_and_leaves_the_tree_in_step() {
    let places: Vec<_> = (0..12).map(|cpu| place(cpu, 2)).collect();
    for (odd_one, counts) in [(0, [1, 2]), (7, [1, 9000]), (4, [9000, 0])] {
        let sums = on_machine(&places, true, |comm| {
            assert!(sum(comm, counts[usize::from(comm.rank().0 == odd_one)]).is_err());
            sum(comm, 3).unwrap()
        });
        assert!(sums.iter().all(|it| *it == sums[0]));
    }
}

#[test]
fn the_board_of_a_freed_communicator_serves_the_next_with_its_ranks() {
    let tickets = on_machine(&[Place::default(); 3], true, |world| {
        let (runtime, expected) = (world.runtime(), sum(world, 5).unwrap());
        let mut tickets = BTreeSet::new();
        for round in 0..200 {
            let copy = runtime.block_on(world.duplicate()).unwrap();
            for _ in 0..=round % 5 {
                assert_eq!(sum(&copy, 5).unwrap(), expected);
            }
            tickets.insert(with_board(&copy, Board::ticket));
        }
        assert_eq!(runtime.boards.held(), 1);
        tickets
    });
    assert!((1..=2).contains(&tickets[0].len()) && tickets.iter().all(|it| *it == tickets[0]));
}
