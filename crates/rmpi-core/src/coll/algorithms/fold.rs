//! Folds any number of ranks onto a power of two of *seats*, in rank order: the first seats hold
//! two neighboring ranks each, of which one acts for both.
//!
//! Reductions combine the two ranks of a seat, and then the seats in a balanced tree. As all do it
//! this way, a result has the same bits whichever algorithm, root or form produced it.

use std::ops::Range;

#[derive(Clone, Copy)]
pub(in crate::coll) struct Fold {
    pub seats: usize,
    shared_seats: usize,
    root: usize,
}

impl Fold {
    /// `root` acts for its seat. Elsewhere the lower rank does.
    #[inline]
    pub fn new(ranks: usize, root: usize) -> Fold {
        let seats = 1 << ranks.ilog2();
        Fold {
            seats,
            shared_seats: ranks - seats,
            root,
        }
    }

    pub fn seat(&self, rank: usize) -> usize {
        if rank < 2 * self.shared_seats {
            rank / 2
        } else {
            rank - self.shared_seats
        }
    }

    /// The ranks that sit on these seats.
    #[inline]
    pub fn ranks(&self, seats: Range<usize>) -> Range<usize> {
        let first_of = |seat: usize| seat + seat.min(self.shared_seats);
        first_of(seats.start)..first_of(seats.end)
    }

    pub fn actor(&self, seat: usize) -> usize {
        let ranks = self.ranks(seat..seat + 1);
        if ranks.contains(&self.root) {
            self.root
        } else {
            ranks.start
        }
    }

    pub fn acts(&self, rank: usize) -> bool {
        self.actor(self.seat(rank)) == rank
    }

    /// The other rank on this rank's seat.
    pub fn mate(&self, rank: usize) -> Option<usize> {
        (rank < 2 * self.shared_seats).then_some(rank ^ 1)
    }

    /// The actor whose seat is across the bit `distance` from that of `rank`.
    pub fn partner(&self, rank: usize, distance: usize) -> usize {
        self.actor(self.seat(rank) ^ distance)
    }

    /// The ranks on the aligned run of `length` seats that holds the seat of `rank`.
    pub fn run_around(&self, rank: usize, length: usize) -> Range<usize> {
        let first = self.seat(rank) & !(length - 1);
        self.ranks(first..first + length)
    }
}
