//! Folds any number of ranks onto a power of two of *positions*, in rank order: the first positions hold
//! two neighboring ranks each, of which one, its *leader*, acts for both.
//!
//! Reductions combine the two ranks of a position, and then the positions in a balanced tree. As all do it
//! this way, a result has the same bits whichever algorithm, root or form produced it.

use std::ops::Range;

#[derive(Clone, Copy)]
pub(in crate::coll) struct Fold {
    pub positions: usize,
    pairs: usize,
    root: usize,
}

impl Fold {
    /// `root` acts for its position. Elsewhere the lower rank does.
    #[inline]
    pub fn new(ranks: usize, root: usize) -> Fold {
        let positions = 1 << ranks.ilog2();
        Fold {
            positions,
            pairs: ranks - positions,
            root,
        }
    }

    #[inline]
    pub fn position(&self, rank: usize) -> usize {
        if rank < 2 * self.pairs {
            rank / 2
        } else {
            rank - self.pairs
        }
    }

    /// The ranks that are at these positions.
    #[inline]
    pub fn ranks(&self, positions: Range<usize>) -> Range<usize> {
        let first_of = |position: usize| position + position.min(self.pairs);
        first_of(positions.start)..first_of(positions.end)
    }

    /// Where the ranks of a branch of the tree divide into its two branches.
    #[inline]
    pub fn middle(&self, ranks: &Range<usize>) -> usize {
        let (first, last) = (self.position(ranks.start), self.position(ranks.end - 1));
        match first == last {
            true => ranks.start + 1,
            false => self.ranks(first..first.midpoint(last + 1)).end,
        }
    }

    /// Whether two adjacent branches make one.
    pub fn joins(&self, left: &Range<usize>, right: &Range<usize>) -> bool {
        let (first, last) = (self.position(left.start), self.position(right.end - 1));
        let (length, both) = (last + 1 - first, left.start..right.end);
        let is_aligned = length.is_power_of_two() && first.is_multiple_of(length);
        is_aligned && self.ranks(first..last + 1) == both && self.middle(&both) == right.start
    }

    pub fn leader(&self, position: usize) -> usize {
        let ranks = self.ranks(position..position + 1);
        if ranks.contains(&self.root) {
            self.root
        } else {
            ranks.start
        }
    }

    pub fn leads(&self, rank: usize) -> bool {
        self.leader(self.position(rank)) == rank
    }

    /// The other rank at this rank's position.
    pub fn twin(&self, rank: usize) -> Option<usize> {
        (rank < 2 * self.pairs).then_some(rank ^ 1)
    }

    /// The leader whose position is across the bit `distance` from that of `rank`.
    pub fn partner(&self, rank: usize, distance: usize) -> usize {
        self.leader(self.position(rank) ^ distance)
    }

    /// The ranks on the aligned run of `length` positions that holds the position of `rank`.
    pub fn run_around(&self, rank: usize, length: usize) -> Range<usize> {
        let first = self.position(rank) & !(length - 1);
        self.ranks(first..first + length)
    }
}
