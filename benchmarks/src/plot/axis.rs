//! Axes: where a value lies along one, and which values get a label.

#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    /// Logarithmic, labelled in binary units. Size 0 has no place on it.
    Bytes,
    /// Logarithmic, labelled at powers of two.
    Ranks,
    /// Logarithmic, labelled at powers of ten.
    Decades,
    /// From zero.
    Linear,
}

pub struct Axis {
    scale: Scale,
    low: f64,
    high: f64,
    pub ticks: Vec<(f64, String)>,
}

const MOST_TICKS: usize = 7;

impl Axis {
    /// An axis that spans `values`, which are positive.
    pub fn spanning(scale: Scale, values: impl Iterator<Item = f64>) -> Axis {
        let bounds = values
            .map(|value| (value, value))
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let (least, most) = bounds.unwrap_or((1.0, 1.0));
        let (low, high, ticks) = match scale {
            Scale::Bytes | Scale::Ranks if least == most => (least / 2.0, most * 2.0, vec![most]),
            Scale::Bytes | Scale::Ranks => powers(2.0, least, most),
            Scale::Decades => decades(least, most),
            Scale::Linear => steps(most),
        };
        let label = |value| {
            if scale == Scale::Bytes {
                binary_size(value)
            } else {
                decimal(value)
            }
        };
        Axis {
            scale,
            low,
            high,
            ticks: ticks
                .into_iter()
                .map(|value| (value, label(value)))
                .collect(),
        }
    }

    /// From 0 at the axis's start to 1 at its end.
    pub fn place(&self, value: f64) -> f64 {
        match self.scale {
            Scale::Linear => value / self.high,
            _ => (value / self.low).ln() / (self.high / self.low).ln(),
        }
    }
}

fn powers(base: f64, least: f64, most: f64) -> (f64, f64, Vec<f64>) {
    const ROUNDING: f64 = 1e-9;
    let first = (least.log(base) + ROUNDING).floor() as i32;
    let last = ((most.log(base) - ROUNDING).ceil() as i32).max(first + 1);
    let stride = ((last - first) as usize).div_ceil(MOST_TICKS);
    let ticks = (first..=last)
        .filter(|power| power % stride as i32 == 0)
        .map(|power| base.powi(power));
    (base.powi(first), base.powi(last), ticks.collect())
}

/// An axis of few decades is labelled between them too.
fn decades(least: f64, most: f64) -> (f64, f64, Vec<f64>) {
    let (low, high, mut ticks) = powers(10.0, least, most);
    if high / low < 200.0 {
        let between = ticks[1..]
            .iter()
            .flat_map(|tick| [tick / 5.0, tick / 2.0, *tick]);
        ticks = [low].into_iter().chain(between).collect();
    }
    (low, high, ticks)
}

fn steps(most: f64) -> (f64, f64, Vec<f64>) {
    let decade = 10f64.powf((most / MOST_TICKS as f64).log10().floor());
    let mut round_steps = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * decade);
    let step = round_steps
        .find(|step| most / step <= MOST_TICKS as f64)
        .unwrap_or(10.0 * decade);
    let count = (most / step).ceil().clamp(1.0, MOST_TICKS as f64) as usize;
    (
        0.0,
        step * count as f64,
        (0..=count).map(|index| step * index as f64).collect(),
    )
}

fn binary_size(bytes: f64) -> String {
    const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];
    let unit = ((bytes.log2() / 10.0) as usize).min(UNITS.len() - 1);
    format!(
        "{} {}",
        decimal(bytes / 1024f64.powi(unit as i32)),
        UNITS[unit]
    )
}

fn decimal(value: f64) -> String {
    format!("{value:.6}")
        .trim_end_matches('0')
        .trim_end_matches('.')
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(scale: Scale, least: f64, most: f64) -> Vec<String> {
        let axis = Axis::spanning(scale, [least, most].into_iter());
        assert!(axis.place(least) >= 0.0 && axis.place(most) <= 1.0);
        axis.ticks.into_iter().map(|(_, label)| label).collect()
    }

    #[test]
    fn labels_are_round_and_few() {
        assert_eq!(
            labels(Scale::Bytes, 1.0, 4194304.0),
            ["1 B", "16 B", "256 B", "4 KiB", "64 KiB", "1 MiB"]
        );
        assert_eq!(
            labels(Scale::Decades, 0.2, 1000.0),
            ["0.1", "1", "10", "100", "1000"]
        );
        assert_eq!(
            labels(Scale::Linear, 1.0, 17000.0),
            ["0", "5000", "10000", "15000", "20000"]
        );
        assert_eq!(
            labels(Scale::Decades, 0.12, 0.17),
            ["0.1", "0.2", "0.5", "1"]
        );
        assert_eq!(labels(Scale::Ranks, 3.0, 3.0), ["3"]);
    }
}
