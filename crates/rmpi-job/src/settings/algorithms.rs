//! The names of the collective algorithms, and the setting that forces some of them.

use super::Value;

/// Collectives that share their algorithms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Barrier,
    Broadcast,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    Reduce,
    Allreduce,
    ReduceScatter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    /// In memory that the ranks of a host share. It cannot be forced.
    Board,
    Linear,
    Binomial,
    Dissemination,
    RecursiveDoubling,
    RecursiveHalving,
    Bruck,
    Ring,
    Pairwise,
    ScatterAllgather,
    ReduceScatterGather,
    ReduceScatterAllgather,
}

impl Family {
    /// Each family with the algorithms that it has.
    pub const ALL: [(Family, &[Algorithm]); 9] = {
        use Algorithm::*;
        [
            (Family::Barrier, &[Dissemination, Binomial]),
            (Family::Broadcast, &[Binomial, ScatterAllgather]),
            (Family::Gather, &[Linear, Binomial]),
            (Family::Scatter, &[Linear, Binomial]),
            (Family::Allgather, &[Bruck, RecursiveDoubling, Ring]),
            (Family::Alltoall, &[Bruck, Linear, Pairwise]),
            (Family::Reduce, &[Binomial, ReduceScatterGather]),
            (
                Family::Allreduce,
                &[RecursiveDoubling, ReduceScatterAllgather, Ring],
            ),
            (Family::ReduceScatter, &[RecursiveHalving, Ring, Binomial]),
        ]
    };
}

/// A list such as `allreduce=ring, broadcast=scatter-allgather`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ForcedAlgorithms([Option<Algorithm>; Family::ALL.len()]);

impl ForcedAlgorithms {
    #[inline]
    pub fn forced(&self, family: Family) -> Option<Algorithm> {
        self.0[family as usize]
    }

    pub fn force(&mut self, family: Family, algorithm: Algorithm) {
        self.0[family as usize] = Some(algorithm);
    }
}

impl Value for ForcedAlgorithms {
    fn parse(text: &str) -> Result<ForcedAlgorithms, String> {
        let mut forced = ForcedAlgorithms::default();
        for item in Vec::<String>::parse(text)? {
            let (family, algorithm) =
                (item.split_once('=')).ok_or("write COLLECTIVE=ALGORITHM, as in allreduce=ring")?;
            let family = named(family, &Family::ALL.map(|row| row.0))?;
            forced.force(family, named(algorithm, Family::ALL[family as usize].1)?);
        }
        Ok(forced)
    }
}

/// The choice that `text` names, in any case and with any marks between its words.
fn named<T: Copy + std::fmt::Debug>(text: &str, choices: &[T]) -> Result<T, String> {
    let letters = text.replace(['-', '_', ' ', '\t'], "");
    let found =
        (choices.iter()).find(|choice| format!("{choice:?}").eq_ignore_ascii_case(&letters));
    found
        .copied()
        .ok_or_else(|| format!("{:?} is not one of {choices:?}", text.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_loosely_and_checked_against_their_family() {
        let forced =
            ForcedAlgorithms::parse("Reduce_Scatter = recursive-halving,alltoall=BRUCK,").unwrap();
        assert_eq!(
            forced.forced(Family::ReduceScatter),
            Some(Algorithm::RecursiveHalving)
        );
        assert_eq!(forced.forced(Family::Alltoall), Some(Algorithm::Bruck));
        assert_eq!(forced.forced(Family::Barrier), None);
        let refusal = ForcedAlgorithms::parse("barrier=ring").unwrap_err();
        assert_eq!(refusal, "\"ring\" is not one of [Dissemination, Binomial]");
    }
}
