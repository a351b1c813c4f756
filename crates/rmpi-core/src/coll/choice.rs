//! Which algorithm runs: the one that the settings force, or the first in the table that applies.

use rmpi_job::settings::{Algorithm, Family};

use super::team::Team;
use crate::board::{SHORTEST_CHUNK, SLOT_BYTES, pair_bytes};

/// What the choice may depend on. It must be the same on every rank.
#[derive(Clone, Copy, Default)]
struct Shape {
    ranks: usize,
    /// Of the whole vector, or of all the blocks that one rank holds.
    bytes: usize,
    /// Connections are probably not open yet, and opening one costs more than many rounds.
    is_first: bool,
    /// Two ranks, with a network between them.
    is_distant_pair: bool,
    /// The caller goes on meanwhile. Messages then travel by themselves, where each further step
    /// on a board needs all ranks to be in a call.
    overlaps: bool,
}

impl Shape {
    /// Whether the bytes are within the limit for the form of the call, per `parts`.
    #[inline(always)]
    fn is_within(self, parts: usize, blocking: usize, overlapping: usize) -> bool {
        self.bytes <= parts * if self.overlaps { overlapping } else { blocking }
    }

    fn block(self) -> usize {
        self.bytes / self.ranks
    }

    /// Some thresholds grow with it, from 64 ranks on.
    fn root_of_ranks(self) -> usize {
        self.ranks.max(64).isqrt()
    }

    fn few_or_many(self, for_few: usize, for_many: usize) -> usize {
        if self.ranks <= FEW_RANKS {
            for_few
        } else {
            for_many
        }
    }
}

const KIB: usize = 1 << 10;
/// The thresholds for more ranks come from the simulator: see `tests`.
const FEW_RANKS: usize = 8;

/// Past this, data for one rank goes as a message, which may need only one copy.
const LONGEST_SHARED: usize = 256 * KIB - 1;

type Rule = (Algorithm, fn(Shape) -> bool);

/// A family's last rule always applies, and keeps rank order. The first may be for ranks that have a board.
#[inline(always)]
fn rules(family: Family) -> &'static [Rule] {
    use Algorithm::*;
    match family {
        Family::Barrier => &[
            (Board, |_| true),
            (Binomial, |shape| shape.is_first && shape.ranks > 64),
            (Dissemination, |_| true),
        ],
        Family::Broadcast => &[
            (Board, |shape| {
                shape.ranks > 2 || shape.is_within(1, LONGEST_SHARED, SHORTEST_CHUNK)
            }),
            (ScatterAllgather, |shape| {
                shape.ranks > 2
                    && (shape.block() >= 32 * KIB
                        || shape.bytes >= 128 * KIB * shape.root_of_ranks())
            }),
            (Binomial, |_| true),
        ],
        Family::Gather | Family::Scatter => &[
            (Binomial, |shape| {
                shape.ranks > FEW_RANKS && shape.block() <= 32 * shape.root_of_ranks()
            }),
            (Linear, |_| true),
        ],
        Family::Allgather => &[
            (Board, |shape| {
                shape.is_within(shape.ranks, LONGEST_SHARED, SLOT_BYTES)
            }),
            (Ring, |shape| {
                shape.ranks <= 2 || shape.block() >= shape.few_or_many(16 * KIB, 128 * KIB)
            }),
            (RecursiveDoubling, |shape| shape.ranks.is_power_of_two()),
            (Bruck, |_| true),
        ],
        Family::Alltoall => &[
            (Board, |shape| {
                let step = pair_bytes(shape.ranks);
                shape.is_within(shape.ranks, LONGEST_SHARED, step)
            }),
            (Bruck, |shape| {
                shape.ranks > FEW_RANKS && shape.block() <= 128
            }),
            (Linear, |shape| {
                shape.ranks <= FEW_RANKS || shape.block() <= 256 * KIB
            }),
            (Pairwise, |_| true),
        ],
        Family::Reduce => &[
            (Board, |shape| {
                shape.ranks > 2 || !shape.overlaps || shape.bytes <= SHORTEST_CHUNK
            }),
            (ReduceScatterGather, |shape| {
                shape.ranks > 2 && shape.bytes >= shape.few_or_many(64 * KIB, 16 * KIB)
            }),
            (Binomial, |_| true),
        ],
        // The ring is left out: it adds in another order than the other algorithms and the reduce.
        Family::Allreduce => &[
            (Board, |_| true),
            // For two ranks, halving saves no bytes and doubles the messages. It saves only arithmetic.
            (RecursiveDoubling, |shape| {
                shape.is_distant_pair && shape.bytes < 1024 * KIB
            }),
            (ReduceScatterAllgather, |shape| {
                shape.bytes >= shape.few_or_many(32 * KIB, 16 * KIB)
            }),
            (RecursiveDoubling, |_| true),
        ],
        Family::ReduceScatter => &[
            (Board, |_| true),
            (Ring, |shape| {
                shape.ranks <= 2 || shape.block() >= shape.few_or_many(64 * KIB, 256 * KIB)
            }),
            (RecursiveHalving, |_| true),
            (Binomial, |_| true),
        ],
    }
}

/// The algorithms by messages that apply, the best first.
fn applying(family: Family, shape: Shape) -> impl Iterator<Item = Algorithm> {
    let rules = rules(family).iter();
    rules.filter_map(move |&(it, applies)| (it != Algorithm::Board && applies(shape)).then_some(it))
}

/// Whether a board is the choice of the ranks of one host, if they can have one.
#[inline(always)]
pub(super) fn takes_board(host: &Team<'_>, family: Family, bytes: usize, overlaps: bool) -> bool {
    let shape = Shape {
        ranks: host.size,
        bytes,
        overlaps,
        ..Shape::default()
    };
    matches!(rules(family)[0], (Algorithm::Board, applies) if applies(shape))
}

/// What the table picks between hosts, for a collective that commutes and is not the first.
#[cfg(test)]
pub(super) fn tabled(family: Family, ranks: usize, bytes: usize) -> Algorithm {
    let shape = Shape {
        ranks,
        bytes,
        ..Shape::default()
    };
    (applying(family, shape).next()).expect("the last rule always applies")
}

/// `commutes` is false for a reduction that must keep rank order.
pub(super) fn choose(team: &Team<'_>, family: Family, bytes: usize, commutes: bool) -> Algorithm {
    let members = team.call.channel().destinations();
    let host = |index| (team.runtime()).host_of(members.peer(team.rank(index).index()));
    let shape = Shape {
        ranks: team.size,
        bytes,
        is_first: team.call.is_first(),
        is_distant_pair: family == Family::Allreduce && team.size == 2 && host(0) != host(1),
        overlaps: false,
    };
    let forced = team.runtime().settings().coll_algorithms.forced(family);
    (forced.into_iter().chain(applying(family, shape)))
        .find(|algorithm| {
            commutes || !matches!(algorithm, Algorithm::Ring | Algorithm::RecursiveHalving)
        })
        .expect("the last rule always applies")
}
