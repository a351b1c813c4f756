//! Busy work to overlap communication with.

use std::hint::black_box;
use std::sync::LazyLock;
use std::time::Instant;

/// A fixed amount of arithmetic. Unlike a loop that watches the clock, it takes longer when
/// communication takes the processor away, so that such overlap earns no credit.
#[derive(Clone, Copy)]
pub struct Computation {
    steps: u64,
}

static STEPS_PER_SECOND: LazyLock<f64> = LazyLock::new(|| {
    let trial = Computation { steps: 1 << 18 };
    let fastest = (0..5).map(|_| trial.run()).fold(f64::MAX, f64::min);
    trial.steps as f64 / fastest
});

impl Computation {
    /// As much as an undisturbed processor does in `seconds`.
    pub fn lasting(seconds: f64) -> Computation {
        Computation {
            steps: (seconds * *STEPS_PER_SECOND) as u64,
        }
    }

    /// Gives the seconds that it took.
    pub fn run(self) -> f64 {
        let start = Instant::now();
        black_box((0..self.steps).fold(black_box(1.0), |value: f64, _| value * 0.5 + 1.0));
        start.elapsed().as_secs_f64()
    }
}
