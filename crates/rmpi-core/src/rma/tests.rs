//! Random one-sided programs on the simulated network, against what they would do in one process.

use fastrand::Rng;
use rmpi_datatype::{Builtin, BuiltinOp, Datatype};

use super::*;
use crate::Runtime;
use crate::simulation::{Network, Simulation, seeds};
use crate::types::owned;

const RANKS: usize = 4;
/// Each origin has a stripe of every part for its puts and gets; all share the last for their sums.
const STRIPE: usize = 5000;
const ITEMS: usize = STRIPE * (RANKS + 1);
const ITEM: Datatype = Datatype::builtin(Builtin::U8);

struct Step {
    target: usize,
    first: usize,
    stride: usize,
    data: Vec<u8>,
    sums: bool,
}

impl Step {
    /// What `origin` does in `round`, which every rank can work out.
    fn of(seed: u64, round: u64, origin: usize) -> Step {
        let mut rng = Rng::with_seed(seed << 16 | round << 8 | origin as u64);
        let (stride, sums) = (rng.usize(1..3), rng.bool());
        let len = rng.choice([1, 4, 8, 100, STRIPE / stride - 8]).unwrap();
        let first = STRIPE * if sums { RANKS } else { origin } + rng.usize(..8);
        Step {
            target: rng.usize(..RANKS),
            first,
            stride,
            data: (0..len).map(|_| rng.u8(..)).collect(),
            sums,
        }
    }

    fn model(&self, parts: &mut [Vec<u8>]) {
        let items = parts[self.target][self.first..].iter_mut();
        for (place, &item) in items.step_by(self.stride).zip(&self.data) {
            let sum = place.wrapping_add(item);
            *place = if self.sums { sum } else { item };
        }
    }

    fn run(&self, window: &Window) -> Result<()> {
        let datatype = &ITEM.vector(self.data.len(), 1, self.stride as isize)?;
        let place = Place {
            rank: Rank::at(self.target),
            displacement: self.first as isize,
            count: 1,
            datatype,
        };
        let operand = &owned::bytes(self.data.clone());
        let (op, previous) = (BuiltinOp::Sum, None);
        let update = Update::Combine { op, operand };
        match self.sums {
            true => window.access(WindowOp::Update { update, previous }, place),
            false => window.access(WindowOp::Put(operand), place),
        }
    }
}

/// Runs `step` in the kind of epoch that `round` picks. Afterwards it is complete on every rank.
fn run_round(window: &Window, round: u64, step: &Step) -> Result<()> {
    let (target, everyone) = (Rank::at(step.target), window.comm().group());
    match round % 4 {
        0 => window
            .fence(true)
            .and(step.run(window))
            .and(window.fence(false))?,
        1 => window
            .lock(target, LockKind::Exclusive, Locking::Real)
            .and(step.run(window))
            .and(window.unlock(target))?,
        2 => window
            .lock_all(Locking::Real)
            .and(step.run(window))
            .and(window.unlock_all())?,
        _ => {
            window.post(everyone).and(window.start(everyone))?;
            step.run(window).and(window.complete()).and(window.wait())?;
        }
    }
    window.comm().run(&Collective::Barrier)
}

fn run(simulation: Simulation, program: impl Fn(&'static Runtime) -> Result<()> + Sync) {
    let finished = simulation.run_blocking(|runtime| program(runtime).unwrap());
    finished.unwrap();
}

fn read_part(window: &Window, rank: usize) -> Result<Vec<u8>> {
    let (mut place, part) = (byte_of(rank), owned::zeroed(ITEMS, &ITEM));
    place.count = ITEMS;
    window.lock(place.rank, LockKind::Shared, Locking::Real)?;
    window.request(WindowOp::Get(&part), place)?.wait()?;
    let bytes = part.to_vec();
    window.unlock(place.rank)?;
    window.comm().run(&Collective::Barrier).map(|()| bytes)
}

#[test]
fn random_programs_agree_with_a_serial_model() {
    for seed in seeds(6) {
        let program = |runtime| -> Result<()> {
            let world = Comm::world(runtime);
            let me = world.rank().index();
            let window = Window::new(&world, Memory::Created(owned::bytes(vec![0; ITEMS])), 1)?;
            let mut parts = vec![vec![0; ITEMS]; RANKS];
            for round in 0..12 {
                (0..RANKS).for_each(|origin| Step::of(seed, round, origin).model(&mut parts));
                run_round(&window, round, &Step::of(seed, round, me))?;
                let other = (me + round as usize) % RANKS;
                let agrees = read_part(&window, other)? == parts[other];
                assert!(agrees, "rank {other} after round {round}");
            }
            window.free()
        };
        run(Simulation::new(RANKS, seed), program);
    }
}

fn byte_of(rank: usize) -> Place<'static> {
    static BYTE: Datatype = ITEM;
    Place {
        rank: Rank::at(rank % RANKS),
        displacement: 0,
        count: 1,
        datatype: &BYTE,
    }
}

#[test]
fn after_a_fence_a_third_rank_reads_what_the_fence_carried() {
    for seed in seeds(20) {
        let is_one_host = seed % 2 == 1;
        let program = |runtime| -> Result<()> {
            let memory = match is_one_host {
                true => Memory::Created(owned::bytes(vec![0])),
                false => Memory::Allocated(1),
            };
            let window = Window::new(&Comm::world(runtime), memory, 1)?;
            let (me, seen) = (window.comm().rank().index(), owned::zeroed(1, &ITEM));
            assert!(window.fences_carry);
            window.fence(true)?;
            for round in 1..=8 {
                // One rank puts, so that the others learn of it only from the fence.
                let (writer, data) = (usize::from(round), owned::bytes(vec![round]));
                if me == writer % RANKS {
                    window.access(WindowOp::Put(&data), byte_of(me + 1))?;
                }
                window.fence(true)?;
                window.access(WindowOp::Get(&seen), byte_of(writer + 1))?;
                window.fence(true)?;
                assert_eq!(seen.to_vec(), [round]);
            }
            window.free()
        };
        let hosts = (0..RANKS as u32).map(|rank| if is_one_host { 0 } else { rank });
        run(Simulation::new(RANKS, seed).hosts(hosts.collect()), program);
    }
}

#[test]
fn a_fence_on_one_host_passes_a_rank_with_no_memory() {
    let program = |runtime| -> Result<()> {
        let world = Comm::world(runtime);
        let (me, data) = (world.rank().index(), owned::bytes(vec![7]));
        let part = owned::bytes(vec![0; usize::from(me != 1)]);
        let window = Window::new(&world, Memory::Created(part.clone()), 1)?;
        window.fence(true)?;
        if me == 0 {
            window.access(WindowOp::Put(&data), byte_of(2))?;
        }
        window.fence(false)?;
        assert_eq!(part.to_vec() == [7], me == 2);
        window.free()
    };
    run(Simulation::new(3, 0).hosts(vec![0; 3]), program);
}

#[test]
fn a_long_epoch_forgets_the_requests_that_have_ended() {
    let program = |runtime| -> Result<()> {
        let window = Window::new(&Comm::world(runtime), Memory::Allocated(1), 1)?;
        let into = owned::zeroed(1, &ITEM);
        window.lock_all(Locking::Assumed)?;
        for _ in (0..1100).filter(|_| window.comm().rank() == Rank(0)) {
            (window.request(WindowOp::Get(&into), byte_of(1))?).wait()?;
        }
        let (issued, forgotten) = window.remotes[0].queue().counts();
        assert!(issued - forgotten <= 1024);
        window.unlock_all().and(window.free())
    };
    let simulation = Simulation::new(2, 0).hosts(vec![0, 1]);
    run(simulation, program);
}

fn add(window: &Window, amount: u8, place: Place<'_>) -> Result<u8> {
    let (operand, previous) = (&owned::bytes(vec![amount]), owned::zeroed(1, &ITEM));
    let (op, result) = (BuiltinOp::Sum, Some(&previous));
    let update = Update::Combine { op, operand };
    window.access(
        WindowOp::Update {
            update,
            previous: result,
        },
        place,
    )?;
    window.flush(place.rank).map(|()| previous.to_vec()[0])
}

/// Two ranks share the target's host, so flags meet CPUs as well as each other.
#[test]
fn contended_tickets_and_locks_are_exact_though_links_break() {
    const ROUNDS: usize = 12;
    for seed in seeds(40) {
        let program = |runtime| -> Result<Vec<u8>> {
            let memory = match seed % 2 {
                0 => Memory::Allocated(2),
                _ => Memory::Created(owned::bytes(vec![0; 2])),
            };
            let window = Window::new(&Comm::world(runtime), memory, 1)?;
            let (ticket, mut counter, seen) = (byte_of(0), byte_of(0), owned::zeroed(1, &ITEM));
            counter.displacement = 1;
            let mut tickets = Vec::new();
            let mut rng = Rng::with_seed(seed << 8 | window.comm().rank().index() as u64);
            for _ in 0..ROUNDS {
                (0..rng.usize(..40)).for_each(|_| _ = runtime.progress());
                window.lock(Rank(0), LockKind::Shared, Locking::Real)?;
                tickets.push(add(&window, 1, ticket)?);
                window.unlock(Rank(0))?;
                window.lock(Rank(0), LockKind::Exclusive, Locking::Real)?;
                window.request(WindowOp::Get(&seen), counter)?.wait()?;
                window.access(
                    WindowOp::Put(&owned::bytes(vec![seen.to_vec()[0] + 1])),
                    counter,
                )?;
                window.unlock(Rank(0))?;
            }
            window.comm().run(&Collective::Barrier)?;
            window.lock_all(Locking::Real)?;
            assert_eq!(usize::from(add(&window, 0, counter)?), RANKS * ROUNDS);
            window.unlock_all().and(window.free()).map(|()| tickets)
        };
        let network = Network {
            remote_memory: true,
            ..Network::from_seed(seed)
        };
        let simulation = Simulation::new(RANKS, seed)
            .hosts(vec![0, 0, 1, 2])
            .network(network);
        let finished = simulation.run_blocking(|runtime| program(runtime).unwrap());
        let mut tickets = finished.unwrap().results.concat();
        tickets.sort_unstable();
        assert!(
            tickets.into_iter().eq(0..(RANKS * ROUNDS) as u8),
            "seed {seed}"
        );
    }
}

#[test]
fn a_free_lock_and_a_lone_update_take_no_message() {
    let frames = |rounds: u8| {
        let program = |runtime| -> Result<()> {
            let window = Window::new(&Comm::world(runtime), Memory::Allocated(1), 1)?;
            for round in (0..rounds).filter(|_| window.comm().rank() == Rank(0)) {
                window.lock(Rank(1), LockKind::Exclusive, Locking::Real)?;
                assert_eq!(add(&window, 1, byte_of(1))?, round);
                window.unlock(Rank(1))?;
            }
            window.free()
        };
        let network = Network {
            remote_memory: true,
            ..Network::calm()
        };
        let simulation = Simulation::new(2, 0).network(network);
        let finished = simulation.run_blocking(|runtime| program(runtime).unwrap());
        finished.unwrap().traffic.frames
    };
    assert_eq!(frames(20), frames(0));
}
