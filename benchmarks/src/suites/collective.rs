//! Times one collective at a time, in any form, for the MPI1 and NBC suites.

use std::time::Instant;

use rmpi::op::{self, Reduction, Sum};
use rmpi::{Communicator, Partition, Result};

use super::computation::Computation;
use crate::benchmark::{Kernel, Sample, Setup, Sizes, Timing};
use crate::columns::{Columns, OVERLAP, SPREAD};
use crate::payload::{self, Area, Element, Pattern, with_element};

/// The `Benchmark` of one `Kind` in one `Form`.
macro_rules! benchmark {
    ($name:expr, $kind:expr, $form:expr) => {
        $crate::benchmark::Benchmark::new(
            $name,
            $crate::benchmark::Ranks::Doubling,
            $form.columns(),
            |setup| $crate::suites::collective::prepare(setup, $kind, $form),
        )
        .sizes($kind.sizes())
        .buffers(|ranks, _| $kind.blocks(ranks).iter().sum())
    };
}
pub(super) use benchmark;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Allgather,
    Allgatherv,
    Allreduce,
    Alltoall,
    Alltoallv,
    Barrier,
    Broadcast,
    Gather,
    Gatherv,
    Reduce,
    ReduceLocal,
    ReduceScatter,
    ReduceScatterBlock,
    Scatter,
    Scatterv,
}

use Kind::*;

impl Kind {
    pub const fn sizes(self) -> Sizes {
        match self {
            Barrier => Sizes::None,
            Allreduce | Reduce | ReduceLocal | ReduceScatter | ReduceScatterBlock => {
                Sizes::Reduction
            }
            _ => Sizes::Data,
        }
    }

    /// How many blocks of the sample's size the send and the receive buffer hold.
    pub fn blocks(self, ranks: usize) -> [usize; 2] {
        match self {
            Allreduce | Barrier | Broadcast | Reduce | ReduceLocal => [1, 1],
            Allgather | Allgatherv | Gather | Gatherv => [1, ranks],
            ReduceScatter | ReduceScatterBlock | Scatter | Scatterv => [ranks, 1],
            Alltoall | Alltoallv => [ranks, ranks],
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Blocking,
    /// Started and waited for at once.
    NonBlocking,
    /// Timed as `NonBlocking`, then again with as much computation before the wait.
    Overlapped,
}

impl Form {
    pub const fn columns(self) -> &'static Columns {
        match self {
            Form::Overlapped => &OVERLAP,
            _ => &SPREAD,
        }
    }
}

pub fn prepare(setup: &Setup, kind: Kind, form: Form) -> Result<Kernel> {
    let reduces = kind.sizes() == Sizes::Reduction;
    let element = if reduces {
        setup.options.reduction_type
    } else {
        setup.options.data_type
    };
    with_element!(element, kernel(setup, kind, form))
}

fn kernel<T: Element>(setup: &Setup, kind: Kind, form: Form) -> Result<Kernel>
where
    Sum: Reduction<T>,
{
    let options = setup.options;
    let [sent, received] = kind.blocks(setup.group.size());
    let mut member = Member::<T> {
        group: setup.group.clone(),
        kind,
        blocking: form == Form::Blocking,
        outbox: Area::new(setup.largest * sent, options.off_cache)?,
        inbox: Area::new(setup.largest * received, options.off_cache)?,
        step: 0,
        check: options.check,
        root_shift: options.root_shift,
        between: match (options.sync && kind != Barrier, options.own_barrier) {
            (false, _) => |_| Ok(()),
            (true, false) => |group| group.barrier(),
            (true, true) => barrier_of_messages,
        },
    };
    Ok(Box::new(move |Sample { bytes, repetitions }| {
        let blocks = Blocks::new(bytes / size_of::<T>(), member.group.size());
        let seconds = member.repeat(&blocks, repetitions, &mut || ())?;
        let mut timing = Timing {
            seconds,
            operations: repetitions,
            ..Timing::default()
        };
        if form == Form::Overlapped {
            let computation = Computation::lasting(seconds / repetitions as f64);
            member.group.barrier()?;
            let mut compute = || timing.computing_seconds += computation.run();
            timing.overlapped_seconds = member.repeat(&blocks, repetitions, &mut compute)?;
        }
        Ok(timing)
    }))
}

/// One equal block a rank, in each shape that a collective takes it in.
struct Blocks {
    count: usize,
    counts: Vec<usize>,
    partition: Partition,
}

impl Blocks {
    fn new(count: usize, ranks: usize) -> Blocks {
        let counts = vec![count; ranks];
        Blocks {
            count,
            partition: Partition::from_counts(counts.iter().copied()),
            counts,
        }
    }
}

struct Member<T: Element> {
    group: Communicator,
    kind: Kind,
    blocking: bool,
    outbox: Area<T>,
    inbox: Area<T>,
    step: usize,
    check: bool,
    root_shift: bool,
    /// Runs untimed after each repetition.
    between: fn(&Communicator) -> Result<()>,
}

impl<T: Element> Member<T>
where
    Sum: Reduction<T>,
{
    /// The seconds spent inside the collectives, `meanwhile` included.
    fn repeat(
        &mut self,
        blocks: &Blocks,
        repetitions: usize,
        meanwhile: &mut dyn FnMut(),
    ) -> Result<f64> {
        let (group, kind) = (&self.group, self.kind);
        let [sent, received] = kind.blocks(group.size());
        let mut seconds = 0.0;
        for repetition in 0..repetitions {
            let root = if self.root_shift {
                repetition % group.size()
            } else {
                0
            };
            let outgoing = self.outbox.take(sent * blocks.count);
            let incoming = self.inbox.take(received * blocks.count);
            self.step += 1;
            if self.check {
                Pattern::new(group.rank(), self.step).fill(outgoing);
                incoming.fill(T::from(0));
            }
            let call = Call {
                group,
                kind,
                blocks,
                root,
            };
            let start = Instant::now();
            call.make(
                outgoing,
                incoming,
                (!self.blocking).then_some(&mut *meanwhile),
            )?;
            seconds += start.elapsed().as_secs_f64();
            if self.check {
                call.verify(incoming, self.step)?;
            }
            (self.between)(group)?;
        }
        Ok(seconds)
    }
}

struct Call<'a> {
    group: &'a Communicator,
    kind: Kind,
    blocks: &'a Blocks,
    root: usize,
}

impl Call<'_> {
    /// Blocks, or does `meanwhile` between starting the collective and waiting for it.
    #[inline]
    fn make<T: Element>(
        &self,
        outgoing: &mut [T],
        incoming: &mut [T],
        meanwhile: Option<&mut (dyn FnMut() + '_)>,
    ) -> Result<()>
    where
        Sum: Reduction<T>,
    {
        let Call {
            group,
            root,
            blocks: Blocks {
                counts, partition, ..
            },
            ..
        } = *self;
        macro_rules! perform {
            ($name:ident($($argument:expr),*)) => {
                match meanwhile {
                    None => group.prepare().$name($($argument),*).run().map(drop),
                    Some(meanwhile) => group.scope(|scope| {
                        let pending = group.prepare().$name($($argument),*).start_in(scope)?;
                        meanwhile();
                        pending.wait().map(drop)
                    }),
                }
            };
        }
        match self.kind {
            Allgather => perform!(allgather(&*outgoing, &mut *incoming)),
            Allgatherv => perform!(allgatherv(&*outgoing, &mut *incoming, partition)),
            Allreduce => perform!(allreduce(&*outgoing, &mut *incoming, Sum)),
            Alltoall => perform!(alltoall(&*outgoing, &mut *incoming)),
            Alltoallv => perform!(alltoallv(&*outgoing, partition, &mut *incoming, partition)),
            Barrier => perform!(barrier()),
            Broadcast if group.rank() == root => perform!(broadcast(&mut *outgoing, root)),
            Broadcast => perform!(broadcast(&mut *incoming, root)),
            Gather => perform!(gather(&*outgoing, &mut *incoming, root)),
            Gatherv => perform!(gatherv(&*outgoing, &mut *incoming, partition, root)),
            Reduce => perform!(reduce(&*outgoing, &mut *incoming, Sum, root)),
            ReduceLocal => op::reduce_local(&*outgoing, incoming, Sum),
            ReduceScatter => perform!(reduce_scatter(&*outgoing, &mut *incoming, counts, Sum)),
            ReduceScatterBlock => perform!(reduce_scatter_block(&*outgoing, &mut *incoming, Sum)),
            Scatter => perform!(scatter(&*outgoing, &mut *incoming, root)),
            Scatterv => perform!(scatterv(&*outgoing, partition, &mut *incoming, root)),
        }
    }

    fn verify<T: Element>(&self, incoming: &[T], step: usize) -> Result<()> {
        let (me, count, root) = (self.group.rank(), self.blocks.count, self.root);
        let sent = |rank, index| Pattern::new(rank, step).at(index);
        let sum = |index| {
            T::from_sum(
                (0..self.group.size())
                    .map(|rank| u32::from(sent(rank, index)))
                    .sum(),
            )
        };
        let receives = match self.kind {
            Broadcast => me != root,
            Gather | Gatherv | Reduce => me == root,
            _ => true,
        };
        let expected = |index: usize| match self.kind {
            Allgather | Allgatherv | Gather | Gatherv => sent(index / count, index % count).into(),
            Alltoall | Alltoallv => sent(index / count, me * count + index % count).into(),
            Allreduce | Reduce => sum(index),
            Barrier | Broadcast => sent(root, index).into(),
            ReduceLocal => sent(me, index).into(),
            ReduceScatter | ReduceScatterBlock => sum(me * count + index),
            Scatter | Scatterv => sent(root, me * count + index).into(),
        };
        if receives {
            payload::verify(incoming, expected)
        } else {
            Ok(())
        }
    }
}

/// A dissemination barrier, which skews the ranks in the same way on every MPI library.
fn barrier_of_messages(group: &Communicator) -> Result<()> {
    const TAG: i32 = 3;
    let (me, ranks) = (group.rank(), group.size());
    let mut distance = 1;
    while distance < ranks {
        let (to, from) = ((me + distance) % ranks, (me + ranks - distance) % ranks);
        group.sendrecv(&0u8, (to, TAG), &mut 0u8, (from, TAG))?;
        distance *= 2;
    }
    Ok(())
}
