//! The IMB-P2P benchmarks. Every rank takes part, and buffers are used as a program would use them.

use std::hint::black_box;
use std::time::Duration;

use rmpi::{Communicator, Result};

use crate::benchmark::{Benchmark, Kernel, Method, Ranks, Sample, Setup, Suite, Timing};
use crate::columns::RATES;
use crate::payload::{Area, Pattern};

pub const SUITE: Suite = Suite {
    name: "p2p",
    method: Method {
        most_repetitions: 100_000,
        volume_mebibytes: 800,
        always_zero_size: false,
        least_warm_up: 1,
        pause: Duration::from_millis(100),
        time_limit: None,
        memory_limit: usize::MAX,
        ..Method::CLASSIC
    },
    benchmarks: &[
        Benchmark::new("PingPong", EVEN, &RATES, |setup| {
            kernel(setup, 1, Player::ping_pong)
        }),
        Benchmark::new("PingPing", EVEN, &RATES, |setup| {
            kernel(setup, 1, Player::ping_ping)
        }),
        Benchmark::new("Unirandom", SEVERAL, &RATES, |setup| {
            kernel(setup, 1, Player::unirandom)
        }),
        Benchmark::new("Birandom", SEVERAL, &RATES, |setup| {
            kernel(setup, 1, Player::birandom)
        }),
        Benchmark::new("Corandom", SEVERAL, &RATES, |setup| {
            kernel(setup, 1, Player::corandom)
        }),
        Benchmark::new("Stencil2D", Ranks::All(shape::<2>), &RATES, |setup| {
            kernel(setup, 4, Player::stencil::<2>)
        })
        .buffers(|_, _| 8),
        Benchmark::new("Stencil3D", Ranks::All(shape::<3>), &RATES, |setup| {
            kernel(setup, 6, Player::stencil::<3>)
        })
        .buffers(|_, _| 12),
        Benchmark::new("SendRecv_Replace", SEVERAL, &RATES, |setup| {
            kernel(setup, 1, Player::sendrecv_replace)
        }),
    ],
};

const EVEN: Ranks = Ranks::All(|ranks| (ranks % 2 == 0).then(String::new));
const SEVERAL: Ranks = Ranks::All(|ranks| (ranks > 1).then(String::new));
const TAG: i32 = 0;
const CACHE_LINE: usize = 64;
/// Every rank draws the same random partners.
const SEED: u64 = 0;

fn kernel(
    setup: &Setup,
    neighbours: usize,
    play: fn(&mut Player, Sample) -> Result<Timing>,
) -> Result<Kernel> {
    let area = || Area::new(setup.largest * neighbours, setup.options.off_cache);
    let mut player = Player {
        group: setup.group.clone(),
        outbox: area()?,
        inbox: area()?,
        contents: Contents {
            me: setup.group.rank(),
            step: 0,
            check: setup.options.check,
            write: setup.options.write_messages,
            read: setup.options.read_messages,
        },
    };
    Ok(Box::new(move |sample| play(&mut player, sample)))
}

/// What a rank does to its buffers around each message.
struct Contents {
    me: usize,
    /// Advances in the same way on every rank.
    step: usize,
    check: bool,
    write: bool,
    read: bool,
}

impl Contents {
    #[inline]
    fn produce(&self, message: &mut [u8]) {
        if self.check {
            Pattern::new(self.me, self.step).fill(message);
        } else if self.write {
            message
                .iter_mut()
                .step_by(CACHE_LINE)
                .for_each(|byte| *byte = self.step as u8);
        }
    }

    #[inline]
    fn consume(&self, message: &[u8], sender: usize) -> Result<()> {
        if self.check {
            return Pattern::new(sender, self.step).verify(message);
        }
        if self.read {
            black_box(
                message
                    .iter()
                    .step_by(CACHE_LINE)
                    .fold(0, |seen, byte| seen ^ byte),
            );
        }
        Ok(())
    }
}

struct Player {
    group: Communicator,
    outbox: Area<u8>,
    inbox: Area<u8>,
    contents: Contents,
}

impl Player {
    #[inline]
    fn repeat(
        &mut self,
        times: usize,
        mut step: impl FnMut(&mut Player) -> Result<()>,
    ) -> Result<Timing> {
        Timing::of(times, || {
            self.contents.step += 1;
            step(self)
        })
    }

    #[inline]
    fn send(&mut self, bytes: usize, to: usize) -> Result<()> {
        let message = self.outbox.take(bytes);
        self.contents.produce(message);
        self.group.send(&*message, (to, TAG))
    }

    #[inline]
    fn receive(&mut self, bytes: usize, from: usize) -> Result<()> {
        let message = self.inbox.take(bytes);
        self.group.recv_into(&mut *message, (from, TAG))?;
        self.contents.consume(message, from)
    }

    /// Sends while a receive is posted.
    #[inline]
    fn exchange(&mut self, bytes: usize, to: usize, from: usize) -> Result<()> {
        let (outgoing, incoming) = (self.outbox.take(bytes), self.inbox.take(bytes));
        self.group.scope(|scope| {
            scope.recv(&mut *incoming, (from, TAG))?;
            self.contents.produce(outgoing);
            self.group.send(&*outgoing, (to, TAG))
        })?;
        self.contents.consume(incoming, from)
    }

    fn opposite(&self) -> usize {
        (self.group.rank() + self.group.size() / 2) % self.group.size()
    }

    fn ping_pong(&mut self, Sample { bytes, repetitions }: Sample) -> Result<Timing> {
        let partner = self.opposite();
        let serves = self.group.rank() < partner;
        let round_trips = self.repeat(repetitions, |player| {
            if serves {
                player.send(bytes, partner)?;
                player.receive(bytes, partner)
            } else {
                player.receive(bytes, partner)?;
                player.send(bytes, partner)
            }
        })?;
        Ok(round_trips.counting(2, 1))
    }

    fn ping_ping(&mut self, Sample { bytes, repetitions }: Sample) -> Result<Timing> {
        let partner = self.opposite();
        self.repeat(repetitions, |player| {
            player.exchange(bytes, partner, partner)
        })
    }

    fn unirandom(&mut self, sample: Sample) -> Result<Timing> {
        self.random_pairs(sample.repetitions, |player, partner, is_first| {
            if is_first {
                player.send(sample.bytes, partner).map(|()| 1)
            } else {
                player.receive(sample.bytes, partner).map(|()| 0)
            }
        })
    }

    fn birandom(&mut self, sample: Sample) -> Result<Timing> {
        self.random_pairs(sample.repetitions, |player, partner, _| {
            player.exchange(sample.bytes, partner, partner).map(|()| 1)
        })
    }

    /// Draws as many pairs a repetition as there are ranks. `meet` says how many messages it sent.
    fn random_pairs(
        &mut self,
        repetitions: usize,
        mut meet: impl FnMut(&mut Player, usize, bool) -> Result<usize>,
    ) -> Result<Timing> {
        let (me, ranks) = (self.group.rank(), self.group.size());
        let mut random = fastrand::Rng::with_seed(SEED);
        let mut sent = 0;
        let timing = self.repeat(repetitions * ranks, |player| {
            let first = random.usize(..ranks);
            let second = (first + random.usize(1..ranks)) % ranks;
            if me == first {
                sent += meet(player, second, true)?;
            } else if me == second {
                sent += meet(player, first, false)?;
            }
            Ok(())
        })?;
        Ok(Timing {
            operations: sent,
            messages: sent,
            ..timing
        })
    }

    fn corandom(&mut self, Sample { bytes, repetitions }: Sample) -> Result<Timing> {
        let (me, ranks) = (self.group.rank(), self.group.size());
        let mut random = fastrand::Rng::with_seed(SEED);
        let mut ring: Vec<usize> = (0..ranks).collect();
        self.repeat(repetitions, |player| {
            random.shuffle(&mut ring);
            let place = ring.iter().take_while(|&&rank| rank != me).count();
            player.exchange(
                bytes,
                ring[(place + 1) % ranks],
                ring[(place + ranks - 1) % ranks],
            )
        })
    }

    fn stencil<const AXES: usize>(
        &mut self,
        Sample { bytes, repetitions }: Sample,
    ) -> Result<Timing> {
        let neighbours = neighbours(self.group.rank(), &grid(self.group.size(), AXES));
        let part = |index: usize| index * bytes..(index + 1) * bytes;
        let timing = self.repeat(
            repetitions,
            |Player {
                 group,
                 outbox,
                 inbox,
                 contents,
             }| {
                let (outgoing, incoming) =
                    (outbox.take(2 * AXES * bytes), inbox.take(2 * AXES * bytes));
                (0..2 * AXES).for_each(|index| contents.produce(&mut outgoing[part(index)]));
                group.scope(|scope| {
                    let mut unposted = &mut *incoming;
                    for &neighbour in &neighbours {
                        let (message, rest) = unposted.split_at_mut(bytes);
                        unposted = rest;
                        scope.recv(message, (neighbour, TAG))?;
                    }
                    for (index, &neighbour) in neighbours.iter().enumerate() {
                        scope.send(&outgoing[part(index)], (neighbour, TAG))?;
                    }
                    Ok(())
                })?;
                let mut senders = neighbours.iter().enumerate();
                senders.try_for_each(|(index, &sender)| {
                    contents.consume(&incoming[part(index)], sender)
                })
            },
        )?;
        Ok(timing.counting(2 * AXES, 2 * AXES))
    }

    fn sendrecv_replace(&mut self, Sample { bytes, repetitions }: Sample) -> Result<Timing> {
        let (me, ranks) = (self.group.rank(), self.group.size());
        let (to, from) = ((me + 1) % ranks, (me + ranks - 1) % ranks);
        self.repeat(
            repetitions,
            |Player {
                 group,
                 outbox,
                 contents,
                 ..
             }| {
                let message = outbox.take(bytes);
                contents.produce(message);
                group.sendrecv_replace(&mut *message, (to, TAG), (from, TAG))?;
                // Writing the next message touches what arrived, so only the check reads it.
                if contents.check {
                    contents.consume(message, from)
                } else {
                    Ok(())
                }
            },
        )
    }
}

/// The sides of the squarest grid of `ranks`, shortest first.
fn grid(ranks: usize, axes: usize) -> Vec<usize> {
    if axes == 1 {
        return vec![ranks];
    }
    let sides = (1..=ranks).take_while(|side| side.pow(axes as u32) <= ranks);
    let grids = sides
        .filter(|&side| ranks.is_multiple_of(side))
        .map(|side| [vec![side], grid(ranks / side, axes - 1)].concat());
    grids
        .filter(|sides| sides.is_sorted())
        .last()
        .unwrap_or_default()
}

/// A stencil needs at least two ranks along every axis.
fn shape<const AXES: usize>(ranks: usize) -> Option<String> {
    let sides = grid(ranks, AXES);
    let spelled: Vec<String> = sides.iter().map(usize::to_string).collect();
    (sides[0] > 1).then(|| format!(" ({})", spelled.join(" x ")))
}

/// The ranks before and after `rank` along each axis of a grid that wraps round.
fn neighbours(rank: usize, sides: &[usize]) -> Vec<usize> {
    let mut found = Vec::new();
    let mut stride = 1;
    for &side in sides.iter().rev() {
        let place = rank / stride % side;
        let row_start = rank - place * stride;
        found.extend([side - 1, 1].map(|ahead| row_start + (place + ahead) % side * stride));
        stride *= side;
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stencils_take_the_squarest_grid() {
        assert_eq!(shape::<2>(8).as_deref(), Some(" (2 x 4)"));
        assert_eq!(shape::<3>(24).as_deref(), Some(" (2 x 3 x 4)"));
        assert_eq!(shape::<3>(64).as_deref(), Some(" (4 x 4 x 4)"));
        assert_eq!(shape::<2>(7), None);
        assert_eq!(shape::<3>(6), None);
        assert_eq!(neighbours(5, &[3, 4]), [4, 6, 1, 9]);
        assert_eq!(neighbours(0, &[3, 4]), [3, 1, 8, 4]);
    }
}
