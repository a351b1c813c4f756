//! The IMB-MPI1 benchmarks: transfers, which are here, and the blocking collectives.
//! Buffers are left untouched between messages.

use rmpi::{Any, Communicator, Result, Source};

use super::collective::{self, Form, Kind};
use crate::benchmark::{Benchmark, Kernel, Method, Ranks, Sample, Setup, Suite, Timing};
use crate::columns::{SPREAD_AND_BANDWIDTH, THROUGHPUT, TRANSFER};
use crate::payload::{Area, Element, Pattern, with_element};

macro_rules! transfer {
    ($name:literal, $ranks:expr, $columns:expr, $transfer:expr) => {
        Benchmark::new($name, $ranks, &$columns, |setup| {
            with_element!(setup.options.data_type, kernel(setup, $transfer))
        })
    };
}

macro_rules! blocking {
    ($name:literal, $kind:ident) => {
        collective::benchmark!($name, Kind::$kind, Form::Blocking)
    };
}

const PAIR: Ranks = Ranks::Exactly(2);

pub const SUITE: Suite = Suite {
    name: "mpi1",
    method: Method::CLASSIC,
    benchmarks: &[
        transfer!(
            "PingPong",
            PAIR,
            TRANSFER,
            Transfer::PingPong(Sender::Partner)
        ),
        transfer!(
            "PingPongSpecificSource",
            PAIR,
            TRANSFER,
            Transfer::PingPong(Sender::Partner)
        )
        .on_request(),
        transfer!(
            "PingPongAnySource",
            PAIR,
            TRANSFER,
            Transfer::PingPong(Sender::Anyone)
        )
        .on_request(),
        transfer!(
            "PingPing",
            PAIR,
            TRANSFER,
            Transfer::PingPing(Sender::Partner)
        ),
        transfer!(
            "PingPingSpecificSource",
            PAIR,
            TRANSFER,
            Transfer::PingPing(Sender::Partner)
        )
        .on_request(),
        transfer!(
            "PingPingAnySource",
            PAIR,
            TRANSFER,
            Transfer::PingPing(Sender::Anyone)
        )
        .on_request(),
        transfer!(
            "Sendrecv",
            Ranks::Doubling,
            SPREAD_AND_BANDWIDTH,
            Transfer::Sendrecv
        ),
        transfer!(
            "Exchange",
            Ranks::Doubling,
            SPREAD_AND_BANDWIDTH,
            Transfer::Exchange
        )
        .buffers(|_, _| 3),
        transfer!(
            "Uniband",
            Ranks::Doubling,
            THROUGHPUT,
            Transfer::Band { both_ways: false }
        )
        .buffers(|_, options| options.window + 1)
        .on_request(),
        transfer!(
            "Biband",
            Ranks::Doubling,
            THROUGHPUT,
            Transfer::Band { both_ways: true }
        )
        .buffers(|_, options| options.window + 1)
        .on_request(),
        blocking!("Allreduce", Allreduce),
        blocking!("Reduce", Reduce),
        blocking!("Reduce_local", ReduceLocal),
        blocking!("Reduce_scatter", ReduceScatter),
        blocking!("Reduce_scatter_block", ReduceScatterBlock),
        blocking!("Allgather", Allgather),
        blocking!("Allgatherv", Allgatherv),
        blocking!("Gather", Gather),
        blocking!("Gatherv", Gatherv),
        blocking!("Scatter", Scatter),
        blocking!("Scatterv", Scatterv),
        blocking!("Alltoall", Alltoall),
        blocking!("Alltoallv", Alltoallv),
        blocking!("Bcast", Broadcast),
        blocking!("Barrier", Barrier),
    ],
};

const TAG: i32 = 1;
const ACKNOWLEDGEMENT: i32 = 2;

#[derive(Clone, Copy)]
enum Transfer {
    PingPong(Sender),
    PingPing(Sender),
    Sendrecv,
    Exchange,
    Band { both_ways: bool },
}

/// Whom a receive names.
#[derive(Clone, Copy)]
enum Sender {
    Partner,
    Anyone,
}

impl Sender {
    fn source(self, partner: usize) -> Source {
        match self {
            Sender::Partner => (partner, TAG).into(),
            Sender::Anyone => (Any, TAG).into(),
        }
    }
}

fn kernel<T: Element>(setup: &Setup, transfer: Transfer) -> Result<Kernel> {
    let window = setup.options.window;
    let (sends, receives) = match transfer {
        Transfer::Exchange => (2, 1),
        // Safe Rust cannot post several receives into one buffer, as IMB does.
        Transfer::Band { .. } => (1, window),
        _ => (1, 1),
    };
    let mut player = Player::<T> {
        group: setup.group.clone(),
        outbox: Area::new(setup.largest * sends, setup.options.off_cache)?,
        inbox: Area::new(setup.largest * receives, setup.options.off_cache)?,
        check: Check {
            me: setup.group.rank(),
            step: setup.options.check.then_some(0),
        },
    };
    Ok(Box::new(move |Sample { bytes, repetitions }| {
        let count = bytes / size_of::<T>();
        match transfer {
            Transfer::PingPong(from) => player.ping_pong(count, repetitions, from),
            Transfer::PingPing(from) => player.ping_ping(count, repetitions, from),
            Transfer::Sendrecv => player.sendrecv(count, repetitions),
            Transfer::Exchange => player.exchange(count, repetitions),
            Transfer::Band { both_ways } => player.band(count, repetitions, window, both_ways),
        }
    }))
}

/// Does nothing without `-check`.
struct Check {
    me: usize,
    step: Option<usize>,
}

impl Check {
    /// Begins a repetition, filling each message that it will send.
    #[inline]
    fn begin<T: Element>(&mut self, messages: &mut [T], count: usize) {
        if let Some(step) = &mut self.step {
            *step += 1;
            let pattern = Pattern::new(self.me, *step);
            messages
                .chunks_mut(count.max(1))
                .for_each(|message| pattern.fill(message));
        }
    }

    #[inline]
    fn verify<T: Element>(&self, message: &[T], sender: usize) -> Result<()> {
        self.step
            .map_or(Ok(()), |step| Pattern::new(sender, step).verify(message))
    }
}

struct Player<T: Element> {
    group: Communicator,
    outbox: Area<T>,
    inbox: Area<T>,
    check: Check,
}

impl<T: Element> Player<T> {
    fn left_and_right(&self) -> (usize, usize) {
        let (me, ranks) = (self.group.rank(), self.group.size());
        ((me + ranks - 1) % ranks, (me + 1) % ranks)
    }

    fn ping_pong(&mut self, count: usize, repetitions: usize, from: Sender) -> Result<Timing> {
        let partner = 1 - self.group.rank();
        let source = from.source(partner);
        let round_trips = Timing::of(repetitions, || {
            let (outgoing, incoming) = (self.outbox.take(count), self.inbox.take(count));
            self.check.begin(outgoing, count);
            if partner == 1 {
                self.group.send(&*outgoing, (partner, TAG))?;
                self.group.recv_into(&mut *incoming, source)?;
            } else {
                self.group.recv_into(&mut *incoming, source)?;
                self.group.send(&*outgoing, (partner, TAG))?;
            }
            self.check.verify(incoming, partner)
        })?;
        Ok(round_trips.counting(2, 2))
    }

    fn ping_ping(&mut self, count: usize, repetitions: usize, from: Sender) -> Result<Timing> {
        let partner = 1 - self.group.rank();
        let source = from.source(partner);
        Timing::of(repetitions, || {
            let (outgoing, incoming) = (self.outbox.take(count), self.inbox.take(count));
            self.check.begin(outgoing, count);
            self.group.scope(|scope| {
                scope.send(&*outgoing, (partner, TAG))?;
                self.group.recv_into(&mut *incoming, source)
            })?;
            self.check.verify(incoming, partner)
        })
    }

    fn sendrecv(&mut self, count: usize, repetitions: usize) -> Result<Timing> {
        let (left, right) = self.left_and_right();
        let timing = Timing::of(repetitions, || {
            let (outgoing, incoming) = (self.outbox.take(count), self.inbox.take(count));
            self.check.begin(outgoing, count);
            self.group
                .sendrecv(&*outgoing, (right, TAG), &mut *incoming, (left, TAG))?;
            self.check.verify(incoming, left)
        })?;
        Ok(timing.counting(1, 2))
    }

    fn exchange(&mut self, count: usize, repetitions: usize) -> Result<Timing> {
        let (left, right) = self.left_and_right();
        let timing = Timing::of(repetitions, || {
            let (outgoing, incoming) = (self.outbox.take(2 * count), self.inbox.take(count));
            self.check.begin(outgoing, count);
            self.group.scope(|scope| {
                scope.send(&outgoing[..count], (right, TAG))?;
                scope.send(&outgoing[count..], (left, TAG))?;
                [left, right].into_iter().try_for_each(|sender| {
                    self.group.recv_into(&mut *incoming, (sender, TAG))?;
                    self.check.verify(incoming, sender)
                })
            })
        })?;
        Ok(timing.counting(1, 4))
    }

    /// The lower half of the ranks streams windows of messages to the upper half.
    fn band(
        &mut self,
        count: usize,
        repetitions: usize,
        window: usize,
        both_ways: bool,
    ) -> Result<Timing> {
        let (me, pairs) = (self.group.rank(), self.group.size() / 2);
        if me >= 2 * pairs {
            return Ok(Timing::default());
        }
        let (is_lower, partner) = (me < pairs, (me + pairs) % (2 * pairs));
        let sends = if is_lower || both_ways { window } else { 0 };
        let receives = if !is_lower || both_ways { window } else { 0 };
        let timing = Timing::of(repetitions, || {
            let (outgoing, incoming) = (self.outbox.take(count), self.inbox.take(receives * count));
            self.check.begin(outgoing, count);
            self.group.scope(|scope| {
                let mut unposted = &mut *incoming;
                for _ in 0..receives {
                    let (message, rest) = unposted.split_at_mut(count);
                    unposted = rest;
                    scope.recv(message, (partner, TAG))?;
                }
                (0..sends).try_for_each(|_| scope.send(&*outgoing, (partner, TAG)).map(drop))
            })?;
            if is_lower {
                self.group.recv::<u8>((partner, ACKNOWLEDGEMENT))?;
            } else {
                self.group.send(&0u8, (partner, ACKNOWLEDGEMENT))?;
            }
            incoming
                .chunks(count.max(1))
                .try_for_each(|message| self.check.verify(message, partner))
        })?;
        Ok(timing.counting(1, sends))
    }
}
