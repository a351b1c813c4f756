//! A wrong argument gives an error, and leaves no rank waiting.

use rmpi_core::Collective::{self, *};
use rmpi_core::simulation::Simulation;
use rmpi_core::{Comm, ErrorClass, Rank, Runtime};
use rmpi_datatype::{Buffer, Builtin, BuiltinOp, Datatype, Op};
use rmpi_job::Settings;

use crate::agreement::sharing_at_once;
use crate::vectors::{U64, values, vector};

const RANKS: usize = 5;

fn words(count: usize) -> Buffer {
    Buffer::scratch(count, &U64)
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
        world
            .run(&Allreduce {
                send: None,
                recv: recv.clone(),
                op: Op::SUM,
            })
            .unwrap();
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
        |count| Allreduce {
            send: None,
            recv: words(count),
            op: Op::SUM,
        },
        |count| Allgather {
            send: None,
            recv: words(count * RANKS),
        },
        |count| Alltoall {
            send: Some(words(count * RANKS)),
            recv: words(count * RANKS),
        },
    ];
    for settings in [Settings::default(), sharing_at_once()] {
        assert_eq!(
            errors(&settings, [4, 3], broadcast)[2],
            Some(ErrorClass::Truncate)
        );
        assert_eq!(
            errors(&settings, [4, 5], broadcast)[2],
            Some(ErrorClass::Count)
        );
        assert_eq!(
            errors(&settings, [4, 5], gather)[0],
            Some(ErrorClass::Truncate)
        );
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
fn bad_arguments_are_refused_with_their_class() {
    let body = async |runtime: &'static Runtime| {
        let world = Comm::world(runtime);
        let class = |collective| world.start(collective).err().map(|error| error.class());
        let (same, floats) = (
            words(2),
            Buffer::scratch(2, &Datatype::builtin(Builtin::F64)),
        );
        let refusals = [
            (
                Broadcast {
                    buffer: words(1),
                    root: Rank(2),
                },
                ErrorClass::Root,
            ),
            (
                Broadcast {
                    buffer: words(1),
                    root: Rank::ROOT,
                },
                ErrorClass::Root,
            ),
            (
                Allgather {
                    send: None,
                    recv: words(3),
                },
                ErrorClass::Count,
            ),
            (
                Allgatherv {
                    send: None,
                    recv: vec![words(1)],
                },
                ErrorClass::Count,
            ),
            (
                Allreduce {
                    send: Some(words(1)),
                    recv: words(2),
                    op: Op::SUM,
                },
                ErrorClass::Count,
            ),
            (
                Allreduce {
                    send: Some(same.clone()),
                    recv: same,
                    op: Op::SUM,
                },
                ErrorClass::Buffer,
            ),
            (
                Allreduce {
                    send: None,
                    recv: floats,
                    op: BuiltinOp::BitAnd.into(),
                },
                ErrorClass::Op,
            ),
            (
                NeighborAllgather {
                    send: words(1),
                    recv: words(2),
                },
                ErrorClass::Topology,
            ),
        ];
        for (collective, expected) in refusals {
            assert_eq!(class(collective), Some(expected));
        }

        let barrier = world.prepare(Barrier).unwrap();
        for _ in 0..2 {
            let active = barrier.perform().unwrap();
            assert_eq!(
                barrier.start().err().map(|error| error.class()),
                Some(ErrorClass::Request)
            );
            active.await.unwrap();
        }
    };
    Simulation::new(2, 0).run(body).unwrap();
}
