//! Every collective agrees with a serial reference, in each form, algorithm and placement.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use fastrand::Rng;
use rmpi_core::simulation::{Network, Simulation, seeds};
use rmpi_core::{Collective, Comm, Rank, Runtime, Tag};
use rmpi_datatype::{Buffer, Builtin, Datatype, Op};
use rmpi_job::Settings;
use rmpi_job::settings::Family;

use crate::cases::{Case, cases};
use crate::communicators::perform;
use crate::owned;
use crate::vectors::{U64, spaced, values, vector};

/// Forces the `turn`th algorithm of every family. Three turns cover them all.
fn forcing(turn: usize) -> Settings {
    let mut settings = Settings::default();
    for (family, algorithms) in Family::ALL {
        assert!(algorithms.len() <= 3);
        let algorithm = algorithms[turn % algorithms.len()];
        settings.coll_algorithms.force(family, algorithm);
    }
    settings
}

pub fn sharing_at_once() -> Settings {
    Settings {
        coll_shared_after: 0,
        ..Settings::default()
    }
}

/// Up to three hosts, each with one run of ranks or with ranks strewn over them.
fn placement(ranks: usize, seed: u64) -> Vec<u32> {
    let mut rng = Rng::with_seed(seed);
    let mut hosts: Vec<u32> = (0..ranks).map(|_| rng.u32(..3)).collect();
    if seed.is_multiple_of(2) {
        hosts.sort_unstable();
    }
    hosts
}

fn on_several_hosts(ranks: usize, seed: u64) -> Simulation {
    Simulation::new(ranks, seed).hosts(placement(ranks, seed))
}

async fn perform_all(comm: &Comm, cases: Vec<Case>) {
    for case in cases {
        perform(comm, case.collective.clone()).await;
        case.verify();
    }
}

/// With no root, every rank gets the result.
fn sum(send: Buffer, recv: &Buffer, root: Option<Rank>) -> Collective {
    let (send, recv, op) = (Some(send), recv.clone(), Op::SUM);
    match root {
        Some(root) => Collective::Reduce {
            send,
            recv,
            op,
            root,
        },
        None => Collective::Allreduce { send, recv, op },
    }
}

fn run_all(comm: &Comm, cases: Vec<Case>) {
    for case in cases {
        comm.run(&case.collective).unwrap();
        case.verify();
    }
}

#[test]
fn every_algorithm_on_1_to_17_ranks() {
    for ranks in 1..=17 {
        for turn in seeds(3) {
            let seed = turn * 100 + ranks as u64;
            let simulation = Simulation::new(ranks, seed).settings(forcing(turn as usize + ranks));
            let body = async |runtime| {
                let world = Comm::world(runtime);
                perform_all(&world, cases(&world, seed, 20)).await;
            };
            simulation.run(body).unwrap();
        }
    }
}

#[test]
fn on_several_hosts_by_the_table() {
    for ranks in 1..=17 {
        for turn in seeds(2) {
            let seed = ranks as u64 * 100 + turn;
            let body = async |runtime| {
                let world = Comm::world(runtime);
                perform_all(&world, cases(&world, seed, 20)).await;
            };
            on_several_hosts(ranks, seed).run(body).unwrap();
        }
    }
}

#[test]
fn between_the_groups_of_an_intercommunicator() {
    for seed in seeds(24) {
        let ranks = 2 + seed as usize % 8;
        let body = async |runtime| {
            let world = Comm::world(runtime);
            let side = i32::from(world.rank().0 % 3 == 1);
            let half = world.split(Some(side), 0).await.unwrap().unwrap();
            let inter = half.intercomm(Rank(0), Some(&world), Rank(1 - side), Tag(5));
            let inter = inter.await.unwrap();
            perform_all(&inter, cases(&inter, seed, 9)).await;
        };
        let simulation = Simulation::new(ranks, seed).settings(forcing(seed as usize));
        simulation.run(body).unwrap();
    }
}

#[test]
fn blocking_in_shared_memory_on_one_host_and_on_several() {
    for ranks in 1..=17 {
        for turn in seeds(2) {
            let seed = ranks as u64 * 101 + turn;
            let simulation = match turn {
                0 => Simulation::new(ranks, seed).hosts(vec![0; ranks]),
                _ => on_several_hosts(ranks, seed),
            };
            let body = |runtime| {
                let world = Comm::world(runtime);
                run_all(&world, cases(&world, seed, 12));
            };
            let simulation = simulation.settings(sharing_at_once());
            simulation.run_blocking(body).unwrap();
        }
    }
}

#[test]
fn with_blocks_of_many_chunks() {
    for seed in seeds(8) {
        let ranks = 2 + seed as usize % 2 * (1 + seed as usize / 4);
        let settings = Settings {
            coll_shared: seed != 7,
            ..sharing_at_once()
        };
        let body = |runtime| {
            let world = Comm::world(runtime);
            let longest = [9_001, 33_001][seed as usize / 2 % 2];
            run_all(&world, cases(&world, seed, longest));
        };
        let simulation = Simulation::new(ranks, seed)
            .hosts(vec![0; ranks])
            .network(Network::calm());
        simulation.settings(settings).run_blocking(body).unwrap();
    }
}

#[test]
fn reductions_in_shared_memory_on_ranks_that_lay_their_vectors_out_differently() {
    let triples = U64.contiguous(3).unwrap();
    for (ranks, odd_one) in [(2, spaced()), (3, spaced()), (2, triples)] {
        let body = |runtime| {
            let world = Comm::world(runtime);
            let is_odd_one = world.rank() == Rank(1);
            let datatype = if is_odd_one { &odd_one } else { &U64 };
            // Short enough for one step, long enough to share out, and too long for one chunk.
            let with_roots = |len| [0, 1, 2].map(|root| (len, Rank(root)));
            for (len, root) in [6, 600, 9000].into_iter().flat_map(with_roots) {
                let terms: Vec<u64> = (0..len).collect();
                let [send, result] =
                    [0, 1].map(|_| owned::zeroed(terms.len() * 8 / datatype.size(), datatype));
                send.unpack(0, bytemuck::cast_slice(&terms));
                let only_at = Some(root).filter(|&root| root != Rank(2));
                world.run(&sum(send, &result, only_at)).unwrap();
                if [Rank(2), world.rank()].contains(&root) {
                    assert!(terms.iter().map(|term| term * ranks).eq(values(&result)));
                }
            }
        };
        let simulation = Simulation::new(ranks as usize, ranks).hosts(vec![0; ranks as usize]);
        let simulation = simulation.settings(sharing_at_once());
        simulation.run_blocking(body).unwrap();
    }
}

#[test]
fn many_at_once_and_persistent_ones_in_any_order() {
    for (seed, is_one_host) in seeds(8).flat_map(|seed| [(seed, false), (seed, true)]) {
        let ranks = 2 + seed as usize;
        let body = async |runtime: &'static Runtime| {
            let world = Comm::world(runtime);
            let (plain, persistent) = (cases(&world, seed, 9), cases(&world, seed + 50, 9));
            let prepare = |case: &Case| world.prepare(case.collective.clone()).unwrap();
            let mut prepared: Vec<_> = persistent.iter().map(prepare).collect();
            Rng::with_seed(seed + u64::from(runtime.me().0)).shuffle(&mut prepared);

            let mut requests = Vec::new();
            for (case, prepared) in plain.iter().zip(&prepared) {
                requests.push(world.start(case.collective.clone()).unwrap());
                requests.push(prepared.start().unwrap());
            }
            for request in requests.into_iter().rev() {
                request.await.unwrap();
            }
            plain.iter().chain(&persistent).for_each(Case::verify);
        };
        let simulation = match is_one_host {
            true => Simulation::new(ranks, seed)
                .hosts(vec![0; ranks])
                .settings(sharing_at_once()),
            false => on_several_hosts(ranks, seed),
        };
        simulation.run(body).unwrap();
    }
}

#[test]
fn started_and_blocking_ones_overlap_in_shared_memory() {
    for seed in seeds(6) {
        let (ranks, longest) = (2 + seed as usize / 2, [12, 9_001][seed as usize % 2]);
        let body = |runtime| {
            let world = Comm::world(runtime);
            let started = cases(&world, seed, longest);
            let start = |case: &Case| world.start(case.collective.clone()).unwrap();
            let requests: Vec<_> = started.iter().map(start).collect();
            run_all(&world, cases(&world, seed + 50, longest));
            for request in requests {
                request.wait().unwrap();
            }
            started.iter().for_each(Case::verify);
        };
        let simulation = Simulation::new(ranks, seed).hosts(vec![0; ranks]);
        (simulation.network(Network::calm()).run_blocking(body)).unwrap();
    }
}

#[test]
fn no_rank_leaves_a_barrier_before_the_last_has_entered() {
    for seed in seeds(12) {
        let ranks = 2 + seed as usize;
        let settings = if seed % 3 == 0 {
            sharing_at_once()
        } else {
            forcing(seed as usize)
        };
        let entered = AtomicUsize::new(0);
        let body = |runtime| {
            let world = Comm::world(runtime);
            for round in 1..=10 {
                entered.fetch_add(1, SeqCst);
                world.run(&Collective::Barrier).unwrap();
                assert!(entered.load(SeqCst) >= round * ranks);
            }
        };
        let simulation = on_several_hosts(ranks, seed).settings(settings);
        simulation.run_blocking(body).unwrap();
    }
}

/// The bits of a sum of terms whose sizes differ so much that any other order changes them.
fn float_sum(
    ranks: usize,
    hosts: &[u32],
    settings: Settings,
    root: Option<usize>,
) -> Vec<Vec<u64>> {
    let body = |runtime: &'static Runtime| {
        let mut rng = Rng::with_seed(u64::from(runtime.me().0));
        let terms: Vec<u64> = (0..600)
            .map(|_| ((rng.f64() - 0.5) * 10_f64.powi(rng.i32(0..9))).to_bits())
            .collect();
        let [send, recv] = [0, 1].map(|_| vector(&Datatype::builtin(Builtin::F64), &terms));
        let collective = sum(send, &recv, root.map(Rank::at));
        Comm::world(runtime).run(&collective).unwrap();
        values(&recv)
    };
    let simulation = Simulation::new(ranks, root.unwrap_or(99) as u64).hosts(hosts.to_vec());
    let outcome = simulation.settings(settings).run_blocking(body);
    outcome.unwrap().results
}

#[test]
fn float_sums_have_the_same_bits_by_every_way_that_the_table_takes() {
    for (ranks, hosts) in [(6, vec![0; 6]), (7, vec![0; 7]), (11, placement(11, 1))] {
        let reference = float_sum(ranks, &hosts, forcing(0), None).remove(0);
        for settings in [forcing(0), forcing(1), sharing_at_once()] {
            let everywhere = float_sum(ranks, &hosts, settings.clone(), None);
            assert!(everywhere.iter().all(|sum| *sum == reference));
            for root in [1, ranks - 1] {
                assert!(float_sum(ranks, &hosts, settings.clone(), Some(root))[root] == reference);
            }
        }
    }
}
