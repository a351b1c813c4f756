//! The columns of each kind of table, and how they follow from the ranks' timings.

use crate::benchmark::Timing;

/// The columns after `#bytes` and `#repetitions`.
pub struct Columns {
    pub names: &'static [&'static str],
    /// One value a name, from the size and the timings of the ranks that did something.
    pub values: fn(bytes: f64, &[Timing]) -> Vec<f64>,
}

pub const MICROSECONDS: f64 = 1e6;
const MEGABYTE: f64 = 1e6;

/// IMB-P2P's table: the mean time of an operation, and the rates of all ranks together.
pub const RATES: Columns = Columns {
    names: &["t[usec]", "Mbytes/sec", "Msg/sec"],
    values: |bytes, ranks| {
        let time = sum(ranks, |rank| rank.seconds) / sum(ranks, |rank| rank.operations as f64);
        let rate = joint_rate(ranks);
        vec![time * MICROSECONDS, rate * bytes / MEGABYTE, rate]
    },
};

/// The rates of all ranks together.
pub const THROUGHPUT: Columns = Columns {
    names: &["Mbytes/sec", "Msg/sec"],
    values: |bytes, ranks| vec![joint_rate(ranks) * bytes / MEGABYTE, joint_rate(ranks)],
};

/// The slowest rank's time and bandwidth.
pub const TRANSFER: Columns = Columns {
    names: &["t[usec]", "Mbytes/sec"],
    values: |bytes, ranks| vec![most(ranks, microseconds_each), bandwidth(bytes, ranks)],
};

/// The least, greatest and mean time over the ranks.
pub const SPREAD: Columns = Columns {
    names: &["t_min[usec]", "t_max[usec]", "t_avg[usec]"],
    values: |_, ranks| spread(ranks).to_vec(),
};

/// `SPREAD`, and the slowest rank's bandwidth.
pub const SPREAD_AND_BANDWIDTH: Columns = Columns {
    names: &["t_min[usec]", "t_max[usec]", "t_avg[usec]", "Mbytes/sec"],
    values: |bytes, ranks| [&spread(ranks)[..], &[bandwidth(bytes, ranks)]].concat(),
};

/// How much of an operation hides behind computation, on the rank that took longest with both.
pub const OVERLAP: Columns = Columns {
    names: &["t_ovrl[usec]", "t_pure[usec]", "t_CPU[usec]", "overlap[%]"],
    values: |_, ranks| {
        let by_overlapped =
            |a: &&Timing, b: &&Timing| a.overlapped_seconds.total_cmp(&b.overlapped_seconds);
        let rank = ranks
            .iter()
            .max_by(by_overlapped)
            .copied()
            .unwrap_or_default();
        let [both, pure, computing] = [
            rank.overlapped_seconds,
            rank.seconds,
            rank.computing_seconds,
        ]
        .map(|seconds| seconds * MICROSECONDS / rank.operations as f64);
        let hidden = (pure + computing - both) / pure.max(computing);
        vec![both, pure, computing, 100.0 * hidden.clamp(0.0, 1.0)]
    },
};

fn sum(ranks: &[Timing], value: impl Fn(&Timing) -> f64) -> f64 {
    ranks.iter().map(value).sum()
}

pub fn most(ranks: &[Timing], value: impl Fn(&Timing) -> f64) -> f64 {
    ranks.iter().map(value).fold(0.0, f64::max)
}

pub fn microseconds_each(rank: &Timing) -> f64 {
    rank.seconds * MICROSECONDS / rank.operations as f64
}

fn spread(ranks: &[Timing]) -> [f64; 3] {
    [
        ranks.iter().map(microseconds_each).fold(f64::MAX, f64::min),
        most(ranks, microseconds_each),
        sum(ranks, microseconds_each) / ranks.len() as f64,
    ]
}

fn joint_rate(ranks: &[Timing]) -> f64 {
    sum(ranks, |rank| rank.messages as f64) / most(ranks, |rank| rank.seconds)
}

fn bandwidth(bytes: f64, ranks: &[Timing]) -> f64 {
    most(ranks, |rank| rank.messages as f64) * bytes / MEGABYTE / most(ranks, |rank| rank.seconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rank(seconds: f64, operations: usize, messages: usize) -> Timing {
        Timing {
            seconds,
            operations,
            messages,
            ..Timing::default()
        }
    }

    #[test]
    fn ping_pong_sums_the_times_and_takes_rates_from_the_longest() {
        let ranks = [rank(1.0, 2000, 1000), rank(4.0, 2000, 1000)];
        assert_eq!((RATES.values)(1e6, &ranks), [1250.0, 500.0, 500.0]);
    }

    #[test]
    fn bandwidth_is_that_of_the_slowest_rank() {
        let ranks = [rank(1.0, 10, 40), rank(2.0, 10, 40)];
        let row = (SPREAD_AND_BANDWIDTH.values)(1e6, &ranks);
        assert_eq!(row, [1e5, 2e5, 1.5e5, 20.0]);
    }

    #[test]
    fn overlap_is_the_hidden_share_of_the_longer_part() {
        let half = Timing {
            overlapped_seconds: 3.0,
            computing_seconds: 2.0,
            ..rank(2.0, 1, 1)
        };
        assert_eq!((OVERLAP.values)(0.0, &[half]), [3e6, 2e6, 2e6, 50.0]);
    }
}
