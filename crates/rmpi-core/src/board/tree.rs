//! How the ranks of a board are arranged when there are too many, or they lie too far apart, for each
//! to read every other's stamp.

use std::collections::BTreeMap;

use rmpi_job::machine::Place;

/// So few ranks are quicker with one step than with a tree's two, wherever they lie.
const FEW_RANKS: usize = 8;
/// The most ranks that meet at one level.
const WIDEST: usize = 16;

/// Ranks meet within their cache, then the lowest of each within its NUMA node, then within the
/// package, and then the host. So rank 0 is the root, and a rank's children are higher than it.
pub(crate) struct Tree {
    /// Each rank's, the nearest first.
    pub children: Vec<Vec<usize>>,
}

impl Tree {
    /// `None` if all the ranks had better meet at once.
    pub fn of(places: &[Place]) -> Option<Tree> {
        let is_one_cache = places.iter().all(|place| *place == places[0]);
        if places.len() <= if is_one_cache { WIDEST } else { FEW_RANKS } {
            return None;
        }
        let mut children = vec![Vec::new(); places.len()];
        let mut leaders: Vec<usize> = (0..places.len()).collect();
        for depth in (0..=3).rev() {
            let mut groups: BTreeMap<_, Vec<usize>> = BTreeMap::new();
            for rank in leaders {
                let Place {
                    cache,
                    numa,
                    package,
                } = places[rank];
                let path = [package, numa, cache][..depth].to_vec();
                groups.entry(path).or_default().push(rank);
            }
            let join = |mut group: Vec<usize>| {
                while group.len() > 1 {
                    let lead = |ranks: &[usize]| {
                        children[ranks[0]].extend(&ranks[1..]);
                        ranks[0]
                    };
                    group = group.chunks(WIDEST).map(lead).collect();
                }
                group[0]
            };
            leaders = groups.into_values().map(join).collect();
            leaders.sort_unstable();
        }
        Some(Tree { children })
    }

    pub fn parent(&self, rank: usize) -> Option<usize> {
        (self.children.iter()).position(|children| children.contains(&rank))
    }
}

/// A run of ranks whose operands have been combined.
pub(crate) type Run = std::ops::Range<usize>;

/// One rank's part in a tree, worked out once.
pub(crate) struct Branch {
    pub parent: Option<usize>,
    /// Each with the totals that it passes up.
    pub children: Vec<(usize, Vec<Run>)>,
    /// The totals that this rank passes up.
    pub runs: Vec<Run>,
    /// The most totals that any rank does.
    pub most_runs: usize,
}
