//! The IMB-RMA benchmarks: one-sided calls under shared locks, while idle ranks wait in a barrier.

use std::time::Instant;

use rmpi::op::{Number, Sum};
use rmpi::window::Epoch;
use rmpi::{Communicator, Memory, Result, Window};

use super::computation::Computation;
use crate::benchmark::{
    Benchmark, Kernel, Method, Mode, Ranks, Sample, Setup, Sizes, Suite, Timing,
};
use crate::columns::{Columns, MICROSECONDS, SPREAD, TRANSFER, microseconds_each, most};
use crate::options::Cache;
use crate::payload::{Element, Pattern, verify, with_element};

macro_rules! transfer {
    ($name:literal, $ranks:expr, $columns:expr, $call:ident, $traffic:ident) => {
        Benchmark::new($name, $ranks, &$columns, |setup| {
            with_element!(
                setup.options.data_type,
                transfers(setup, Call::$call, Traffic::$traffic)
            )
        })
    };
}

macro_rules! update {
    ($name:literal, $call:ident) => {
        Benchmark::new($name, PAIR, &TRANSFER, |setup| {
            with_element!(setup.options.reduction_type, updates(setup, Update::$call))
        })
        .modes(BOTH_MODES)
    };
}

const PAIR: Ranks = Ranks::Exactly(2);
const MANY: Ranks = Ranks::Doubling;
const BOTH_MODES: &[Mode] = &[Mode::NonAggregate, Mode::Aggregate];

/// The time of a put while the target waits, and while it computes.
const PASSIVITY: Columns = Columns {
    names: &["t_pure[usec]", "t_ovrl[usec]"],
    values: |_, ranks| {
        let busy = most(ranks, |rank| {
            rank.overlapped_seconds * MICROSECONDS / rank.operations as f64
        });
        vec![most(ranks, microseconds_each), busy]
    },
};

pub const SUITE: Suite = Suite {
    name: "rma",
    method: Method::CLASSIC,
    benchmarks: &[
        transfer!("Unidir_put", PAIR, TRANSFER, Put, OneToAll).modes(BOTH_MODES),
        transfer!("Bidir_put", PAIR, TRANSFER, Put, AllToAll).modes(BOTH_MODES),
        transfer!("Unidir_get", PAIR, TRANSFER, Get, OneToAll).modes(BOTH_MODES),
        transfer!("Bidir_get", PAIR, TRANSFER, Get, AllToAll).modes(BOTH_MODES),
        transfer!("Put_local", PAIR, TRANSFER, PutLocally, OneToAll).modes(BOTH_MODES),
        transfer!("Put_all_local", MANY, TRANSFER, PutLocally, OneToAll),
        transfer!("Get_local", PAIR, TRANSFER, Get, OneToAll)
            .modes(BOTH_MODES)
            .on_request(),
        transfer!("Get_all_local", MANY, TRANSFER, Get, OneToAll).on_request(),
        transfer!("One_put_all", MANY, TRANSFER, Put, OneToAll),
        transfer!("All_put_all", MANY, SPREAD, Put, AllToAll),
        transfer!("One_get_all", MANY, TRANSFER, Get, OneToAll),
        transfer!("All_get_all", MANY, SPREAD, Get, AllToAll),
        transfer!("Exchange_put", MANY, SPREAD, Put, Neighbours),
        transfer!("Exchange_get", MANY, SPREAD, Get, Neighbours),
        update!("Accumulate", Accumulate).sizes(Sizes::Reduction),
        update!("Get_accumulate", GetAccumulate).sizes(Sizes::Reduction),
        update!("Fetch_and_op", FetchAndOp).sizes(Sizes::OneReductionElement),
        Benchmark::new("Compare_and_swap", PAIR, &TRANSFER, compare_and_swap)
            .modes(BOTH_MODES)
            .sizes(Sizes::Fixed(size_of::<i32>())),
        transfer!(
            "Truly_passive_put",
            PAIR,
            PASSIVITY,
            PutToBusyTarget,
            OneToAll
        ),
    ],
};

/// Safe Rust cannot have two gets in flight into one buffer, as IMB does. Aggregated gets therefore
/// fill this many bytes of distinct buffers in each epoch.
const GET_BATCH_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Put,
    /// The time ends when the origin's buffer is free.
    PutLocally,
    PutToBusyTarget,
    Get,
}

#[derive(Clone, Copy)]
enum Traffic {
    OneToAll,
    AllToAll,
    Neighbours,
}

impl Traffic {
    fn targets(self, me: usize, ranks: usize) -> Vec<usize> {
        let steps = match self {
            Traffic::OneToAll if me != 0 => Vec::new(),
            Traffic::OneToAll | Traffic::AllToAll => (1..ranks).collect(),
            Traffic::Neighbours => vec![1, ranks - 1],
        };
        steps.into_iter().map(|step| (me + step) % ranks).collect()
    }
}

struct Transfers<T> {
    group: Communicator,
    window: Window<T>,
    buffer: Memory<T>,
    targets: Vec<usize>,
    is_target: bool,
    mode: Mode,
    cache: Option<Cache>,
}

fn transfers<T: Element>(setup: &Setup, call: Call, traffic: Traffic) -> Result<Kernel> {
    let (group, cache, check) = (
        setup.group.clone(),
        setup.options.off_cache,
        setup.options.check,
    );
    let bytes = cache.map_or(setup.largest, |cache| {
        2 * cache.size.max(setup.largest + 3 * cache.line)
    });
    let items = bytes.max(GET_BATCH_BYTES).div_ceil(size_of::<T>());
    let (me, ranks) = (group.rank(), group.size());
    let mut transfers = Transfers::<T> {
        window: group.window(items)?,
        buffer: Memory::zeroed(items)?,
        targets: traffic.targets(me, ranks),
        is_target: (0..ranks).any(|rank| traffic.targets(rank, ranks).contains(&me)),
        mode: setup.mode,
        cache,
        group,
    };
    transfers.buffer.fill(T::from(1));
    transfers.window.local(|part| part.fill(T::from(1)))?;
    let mut step = 0;
    Ok(Box::new(move |sample| {
        step += 1;
        let pattern = check.then(|| Pattern::new(0, step));
        transfers.run(
            call,
            sample.bytes / size_of::<T>(),
            sample.repetitions,
            pattern,
        )
    }))
}

impl<T: Element> Transfers<T> {
    fn run(
        &mut self,
        call: Call,
        count: usize,
        repetitions: usize,
        check: Option<Pattern>,
    ) -> Result<Timing> {
        if let Some(pattern) = check {
            match call {
                Call::Get => self.window.local(|part| pattern.fill(&mut part[..count]))?,
                _ => pattern.fill(&mut self.buffer[..count]),
            }
            self.group.barrier()?;
        }
        let start = Instant::now();
        let mut timing = match call {
            _ if self.targets.is_empty() => Timing::default(),
            Call::Get => self.get(count, repetitions)?,
            _ => self.put(call, count, repetitions)?,
        };
        self.group.barrier()?;
        if call == Call::PutToBusyTarget {
            match self.targets.is_empty() {
                true => drop(Computation::lasting(start.elapsed().as_secs_f64()).run()),
                false => timing.overlapped_seconds = self.put(call, count, repetitions)?.seconds,
            }
            self.group.barrier()?;
        }
        match check {
            Some(pattern) if call == Call::Get && !self.targets.is_empty() => {
                pattern.verify(&self.buffer[..count])?
            }
            Some(pattern) if call != Call::Get && self.is_target => {
                self.window.local(|part| pattern.verify(&part[..count]))??
            }
            _ => {}
        }
        Ok(timing)
    }

    /// The items from one buffer to the next, and how many buffers are used in turn.
    fn slots(&self, count: usize) -> (usize, usize) {
        let Some(cache) = self.cache else {
            return (count.max(1), 1);
        };
        let stride = ((count * size_of::<T>()).next_multiple_of(cache.line) + 2 * cache.line)
            .div_ceil(size_of::<T>());
        (stride, self.buffer.len() / stride)
    }

    fn put(&mut self, call: Call, count: usize, repetitions: usize) -> Result<Timing> {
        let (stride, slots) = self.slots(count);
        let Transfers {
            window,
            buffer,
            targets,
            mode,
            ..
        } = self;
        let one_by_one = *mode == Mode::NonAggregate || call == Call::PutToBusyTarget;
        let mut offsets = (0..slots).map(|slot| slot * stride).cycle();
        let timing = window.lock_all(|epoch| {
            let finish = || {
                if call == Call::PutLocally {
                    epoch.flush_local_all()
                } else {
                    epoch.flush_all()
                }
            };
            // Locks on other hosts are taken on first use, which is not what is measured.
            targets
                .iter()
                .try_for_each(|&target| epoch.read(&mut [T::from(0)][..], (target, 0)))?;
            timed(repetitions, one_by_one, finish, || {
                let offset = offsets.next().unwrap_or(0);
                targets.iter().try_for_each(|&target| {
                    epoch.put(&buffer[offset..offset + count], (target, offset))
                })
            })
        })?;
        Ok(timing.counting(1, targets.len()))
    }

    fn get(&mut self, count: usize, repetitions: usize) -> Result<Timing> {
        let ((stride, slots), moves) = (self.slots(count), usize::from(self.cache.is_some()));
        let Transfers {
            window,
            buffer,
            targets,
            mode,
            ..
        } = self;
        if *mode == Mode::NonAggregate {
            let mut offsets = (0..slots).map(|slot| slot * stride).cycle();
            return window.lock_shared(targets[0], |epoch| {
                Timing::of(repetitions, || {
                    let offset = offsets.next().unwrap_or(0);
                    epoch.read(&mut buffer[offset..offset + count], (targets[0], offset))
                })
            });
        }
        let batch = slots.max(GET_BATCH_BYTES / size_of::<T>() / stride);
        let mut gets = targets.iter().cycle().take(repetitions * targets.len());
        let timing = Timing::of((repetitions * targets.len()).div_ceil(batch), || {
            let rooms = buffer.chunks_mut(stride).take(batch).enumerate();
            window.lock_all(|epoch| {
                rooms
                    .zip(&mut gets)
                    .try_for_each(|((slot, room), &target)| {
                        epoch.get(&mut room[..count], (target, moves * slot * stride))
                    })
            })
        })?;
        Ok(Timing {
            operations: repetitions,
            messages: repetitions * targets.len(),
            ..timing
        })
    }
}

/// Times `repetitions` calls of `step`, with `finish` after each or after all.
#[inline]
fn timed(
    repetitions: usize,
    one_by_one: bool,
    finish: impl Fn() -> Result<()>,
    mut step: impl FnMut() -> Result<()>,
) -> Result<Timing> {
    let mut left = repetitions;
    Timing::of(repetitions, || {
        step()?;
        left -= 1;
        if one_by_one || left == 0 {
            finish()
        } else {
            Ok(())
        }
    })
}

#[derive(Clone, Copy)]
enum Update {
    Accumulate,
    GetAccumulate,
    FetchAndOp,
}

fn updates<T: Element + Number>(setup: &Setup, update: Update) -> Result<Kernel> {
    counting_kernel::<T>(setup, move |epoch, ones, _| match update {
        Update::Accumulate => epoch.accumulate(ones, (1, 0), Sum),
        Update::GetAccumulate => epoch.get_accumulate(ones, (1, 0), Sum).map(drop),
        Update::FetchAndOp => epoch.fetch_and_op(ones[0], (1, 0), Sum).map(drop),
    })
}

fn compare_and_swap(setup: &Setup) -> Result<Kernel> {
    counting_kernel::<i32>(setup, |epoch, _, done| {
        epoch
            .compare_and_swap(done as i32, done as i32 + 1, (1, 0))
            .map(drop)
    })
}

/// Rank 0 repeats `add_one`, which is given ones and the repetitions done, and must add one to as
/// many items on rank 1.
fn counting_kernel<T: Element>(
    setup: &Setup,
    add_one: impl for<'scope> Fn(&Epoch<'scope, '_, T>, &'scope [T], usize) -> Result<()> + 'static,
) -> Result<Kernel> {
    let (group, check, one_by_one) = (
        setup.group.clone(),
        setup.options.check,
        setup.mode == Mode::NonAggregate,
    );
    let ones = vec![T::from(1); setup.largest / size_of::<T>()];
    let mut window = group.window::<T>(ones.len())?;
    Ok(Box::new(move |Sample { bytes, repetitions }| {
        let (ones, mut timing) = (&ones[..bytes / size_of::<T>()], Timing::default());
        if group.rank() == 0 {
            let mut done = 0..;
            timing = window.lock_shared(1, |epoch| {
                timed(
                    repetitions,
                    one_by_one,
                    || epoch.flush(1),
                    || add_one(epoch, ones, done.next().unwrap_or(0)),
                )
            })?;
        }
        group.barrier()?;
        if group.rank() == 1 {
            window.local(|part| {
                let sums = &mut part[..ones.len()];
                let checked = if check {
                    verify(sums, |_| T::from_sum(repetitions as u32))
                } else {
                    Ok(())
                };
                sums.fill(T::from(0));
                checked
            })??;
        }
        Ok(timing)
    }))
}
