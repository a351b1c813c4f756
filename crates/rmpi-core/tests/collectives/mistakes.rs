//! A wrong argument gives an error, and leaves no rank waiting.

use rmpi_core::Collective::{self, *};
use rmpi_core::ErrorClass::{Count, Truncate};
use rmpi_core::simulation::{Network, Simulation};
use rmpi_core::{Comm, ErrorClass, Rank, Runtime};
use rmpi_datatype::{Buffer, Builtin, BuiltinOp, Datatype, Op};
use rmpi_job::Settings;

use crate::agreement::sharing_at_once;
use crate::owned;
use crate::vectors::{U64, sum_in_place, values, vector};

const RANKS: usize = 5;

fn words(count: usize) -> Buffer {
    owned::zeroed(count, &U64)
}

/// The error of each rank when rank 2 has its own count. A correct collective must work afterwards.
fn errors(
    settings: &Settings,
    counts: [usize; 2],
    make: fn(usize) -> Collective,
) -> Vec<Option<ErrorClass>> {
    let body = |runtime| {
        let world = Comm::world(runtime);
        let outcome = world.run(&make(counts[usize::from(world.rank() == Rank(2))]));
        let recv = vector(&U64, &[1]);
        world.run(&sum_in_place(&recv)).unwrap();
        assert_eq!(values(&recv), [RANKS as u64]);
        outcome.err().map(|error| error.class())
    };
    let simulation = Simulation::new(RANKS, 1)
        .hosts(vec![0; RANKS])
        .settings(settings.clone());
    simulation.run_blocking(body).unwrap().results
}

#[test]
fn counts_that_disagree_fail_wherever_the_result_is_spoilt() {
    let broadcast = |count| Broadcast {
        buffer: words(count),
        root: Rank(0),
    };
    let reduce = |count| Reduce {
        send: Some(words(count)),
        recv: words(count),
        op: Op::SUM,
        root: Rank(0),
    };
    let gather = |count| Gather {
        send: Some(words(count)),
        recv: words(count * RANKS),
        root: Rank(0),
    };
    let everywhere: [fn(usize) -> Collective; 3] = [
        |count| sum_in_place(&words(count)),
        |count| Allgather {
            send: None,
            recv: words(count * RANKS),
        },
        |count| Alltoall {
            send: Some(words(count * RANKS)),
            recv: words(count * RANKS),
        },
    ];
    let by_messages = Settings {
        coll_shared: false,
        ..Settings::default()
    };
    for settings in [by_messages, Settings::default(), sharing_at_once()] {
        assert_eq!(errors(&settings, [4, 3], broadcast)[2], Some(Truncate));
        assert_eq!(errors(&settings, [4, 5], broadcast)[2], Some(Count));
        assert_eq!(errors(&settings, [4, 5], gather)[0], Some(Truncate));
        assert!(errors(&settings, [4, 5], reduce)[0].is_some());
        for make in everywhere {
            assert!(errors(&settings, [4, 5], make).iter().all(Option::is_some));
        }
    }
    for counts in [[1, 40_000], [40_000, 1], [40_000, 0]] {
        assert!(errors(&sharing_at_once(), counts, broadcast)[2].is_some());
        for make in everywhere.into_iter().chain([reduce as fn(_) -> _]) {
            assert!(errors(&sharing_at_once(), counts, make)[0].is_some());
        }
    }
}

#[test]
fn an_uneven_alltoall_in_shared_memory_fails_only_where_a_block_does_not_fit() {
    const LONG: usize = 20_000;
    let misfits = [
        (3, 2, Truncate),
        (2, 3, Count),
        (LONG, 2, Truncate),
        (2, LONG, Count),
        (LONG + 1, LONG, Truncate),
    ];
    for ((sent, room, expected), blocks) in
        misfits.into_iter().flat_map(|it| [(it, true), (it, false)])
    {
        let body = |runtime| {
            let world = Comm::world(runtime);
            // Rank 0's block for rank 2 is the odd one.
            let blocks_of = |rank, other, odd| {
                let count = |at| {
                    if (world.rank().0, at) == (rank, other) {
                        odd
                    } else {
                        1
                    }
                };
                (0..3).map(|at| words(count(at))).collect()
            };
            let (send, recv) = (Some(blocks_of(0, 2, sent)), blocks_of(2, 0, room));
            let outcome = match blocks {
                true => world.run(&Alltoallv { send, recv }),
                false => world
                    .start(Alltoallv { send, recv })
                    .unwrap()
                    .wait()
                    .map(drop),
            };
            let recv = vector(&U64, &[1]);
            world.start(sum_in_place(&recv)).unwrap().wait().unwrap();
            assert_eq!(values(&recv), [3]);
            outcome.err().map(|error| error.class())
        };
        let simulation = Simulation::new(3, 1)
            .hosts(vec![0; 3])
            .network(Network::calm());
        assert_eq!(
            simulation.run_blocking(body).unwrap().results,
            [None, None, Some(expected)]
        );
    }
}

#[test]
fn an_alltoall_in_stages_refuses_blocks_of_another_length() {
    for (sent, room, expected) in [(8, 4, Truncate), (4, 8, Count)] {
        let body = async |runtime: &'static Runtime| {
            let (send, recv) = (Some(words(sent)), words(room));
            let world = Comm::world(runtime);
            let outcome = world.perform(Alltoall { send, recv }).unwrap().await;
            assert_eq!(outcome.unwrap_err().class(), expected);
        };
        let simulation = Simulation::new(4, 1).hosts(vec![0, 0, 1, 1]);
        simulation.run(body).unwrap();
    }
}

#[test]
fn bad_arguments_are_refused_with_their_class() {
    let body = async |runtime: &'static Runtime| {
        let world = Comm::world(runtime);
        let class = |collective| world.start(collective).err().map(|error| error.class());
        for root in [Rank(2), Rank::ROOT] {
            let buffer = words(1);
            assert_eq!(class(Broadcast { buffer, root }), Some(ErrorClass::Root));
        }
        let (send, recv) = (None, words(3));
        assert_eq!(class(Allgather { send, recv }), Some(Count));
        let (send, recv) = (None, vec![words(1)]);
        assert_eq!(class(Allgatherv { send, recv }), Some(Count));
        let same = words(2);
        let floats = owned::zeroed(2, &Datatype::builtin(Builtin::F64));
        for (send, recv, op, expected) in [
            (Some(words(1)), words(2), Op::SUM, Count),
            (Some(same.clone()), same, Op::SUM, ErrorClass::Buffer),
            (None, floats, BuiltinOp::BitAnd.into(), ErrorClass::Op),
        ] {
            assert_eq!(class(Allreduce { send, recv, op }), Some(expected));
        }
        let (send, recv) = (words(1), words(2));
        let refusal = class(NeighborAllgather { send, recv });
        assert_eq!(refusal, Some(ErrorClass::Topology));

        let barrier = world.prepare(Barrier).unwrap();
        for _ in 0..2 {
            let active = barrier.perform().unwrap();
            let refusal = barrier.start().err().map(|error| error.class());
            assert_eq!(refusal, Some(ErrorClass::Request));
            active.await.unwrap();
        }
    };
    Simulation::new(2, 0).run(body).unwrap();
}
