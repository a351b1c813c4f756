//! The binomial tree with its root at index 0, in which every subtree is a run of indexes.

use std::ops::Range;

use crate::coll::team::{Team, doublings};

pub(super) fn parent(team: &Team<'_>) -> Option<usize> {
    (team.me > 0).then(|| team.me & (team.me - 1))
}

pub(super) fn subtree(size: usize, top: usize) -> Range<usize> {
    match top {
        0 => 0..size,
        _ => top..size.min(top + (1 << top.trailing_zeros())),
    }
}

/// The subtrees of this rank's children, smallest first.
pub(super) fn branches(team: &Team<'_>) -> impl DoubleEndedIterator<Item = Range<usize>> + use<> {
    let Team { size, me, .. } = *team;
    doublings(subtree(size, me).len()).map(move |distance| subtree(size, me + distance))
}
