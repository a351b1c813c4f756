//! What a suite and a benchmark are. A new suite is one `Suite` value, listed in `suites::ALL`.

use std::time::{Duration, Instant};

use rmpi::{Communicator, Result};
use serde::{Deserialize, Serialize};

use crate::columns::Columns;
use crate::options::Options;

/// Benchmarks that share a method and defaults.
pub struct Suite {
    /// What `-suite` takes.
    pub name: &'static str,
    pub method: Method,
    pub benchmarks: &'static [Benchmark],
}

/// A suite's defaults, which flags override.
pub struct Method {
    pub most_repetitions: usize,
    pub most_non_aggregate_repetitions: usize,
    /// Repetitions times the size stays near this many MiB.
    pub volume_mebibytes: usize,
    /// The largest size is two to this power.
    pub largest_log: u32,
    /// Whether size 0 comes first even under `-msglog MIN:MAX`.
    pub always_zero_size: bool,
    /// Warm-up is a tenth of the repetitions, and at least this many.
    pub least_warm_up: usize,
    /// Sleep before each size.
    pub pause: Duration,
    /// Repetitions are cut so that one size takes no longer.
    pub time_limit: Option<Duration>,
    /// Bytes of buffers a rank; sizes that need more are left out.
    pub memory_limit: usize,
    /// The smallest group of a `Ranks::Doubling` benchmark.
    pub fewest_ranks: usize,
}

impl Method {
    /// The method of IMB-MPI1, which IMB-NBC and IMB-RMA share.
    pub const CLASSIC: Method = Method {
        most_repetitions: 1000,
        most_non_aggregate_repetitions: 100,
        volume_mebibytes: 40,
        largest_log: 22,
        always_zero_size: true,
        least_warm_up: 10,
        pause: Duration::ZERO,
        time_limit: Some(Duration::from_secs(10)),
        memory_limit: 1 << 30,
        fewest_ranks: 2,
    };
}

#[derive(Clone, Copy)]
pub struct Benchmark {
    pub name: &'static str,
    /// Whether it runs when no benchmark is named.
    pub by_default: bool,
    pub ranks: Ranks,
    pub sizes: Sizes,
    pub modes: &'static [Mode],
    pub columns: &'static Columns,
    /// How many buffers of the message size a rank needs, in a group of so many ranks.
    pub buffers: fn(ranks: usize, &Options) -> usize,
    /// Collective over the group.
    pub prepare: fn(&Setup) -> Result<Kernel>,
}

impl Benchmark {
    /// A default benchmark over every size, with one send and one receive buffer.
    pub const fn new(
        name: &'static str,
        ranks: Ranks,
        columns: &'static Columns,
        prepare: fn(&Setup) -> Result<Kernel>,
    ) -> Benchmark {
        Benchmark {
            name,
            by_default: true,
            ranks,
            sizes: Sizes::Data,
            modes: &[Mode::Plain],
            columns,
            buffers: |_, _| 2,
            prepare,
        }
    }

    pub const fn on_request(mut self) -> Benchmark {
        self.by_default = false;
        self
    }

    pub const fn sizes(mut self, sizes: Sizes) -> Benchmark {
        self.sizes = sizes;
        self
    }

    pub const fn modes(mut self, modes: &'static [Mode]) -> Benchmark {
        self.modes = modes;
        self
    }

    pub const fn buffers(mut self, buffers: fn(usize, &Options) -> usize) -> Benchmark {
        self.buffers = buffers;
        self
    }
}

/// The groups that a benchmark runs on.
#[derive(Clone, Copy)]
pub enum Ranks {
    /// All ranks. The function refuses a rank count, or gives what to add to the table's title.
    All(fn(ranks: usize) -> Option<String>),
    Exactly(usize),
    /// `-npmin` ranks, twice as many, and so on up to all.
    Doubling,
}

/// The sizes that a benchmark runs at.
#[derive(Clone, Copy, PartialEq)]
pub enum Sizes {
    /// Those asked for that hold whole elements of `-data_type`.
    Data,
    /// Those asked for that hold whole elements of `-red_data_type`.
    Reduction,
    /// One element of `-red_data_type`.
    OneReductionElement,
    Fixed(usize),
    /// It moves no data, and its table has no `#bytes` column.
    None,
}

/// Whether operations are completed all together or one by one.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Plain,
    Aggregate,
    NonAggregate,
}

impl Mode {
    pub fn label(self) -> Option<&'static str> {
        match self {
            Mode::Plain => None,
            Mode::Aggregate => Some("AGGREGATE"),
            Mode::NonAggregate => Some("NON-AGGREGATE"),
        }
    }
}

/// What a benchmark is prepared from.
pub struct Setup<'a> {
    pub group: &'a Communicator,
    /// Tells apart the groups that run at once under `-multi`.
    pub group_number: usize,
    pub options: &'a Options,
    pub mode: Mode,
    /// The largest size that will be asked for, in bytes.
    pub largest: usize,
}

/// Runs one sample on this rank. The driver has warmed it up and has just passed a barrier.
pub type Kernel = Box<dyn FnMut(Sample) -> Result<Timing>>;

#[derive(Clone, Copy)]
pub struct Sample {
    pub bytes: usize,
    pub repetitions: usize,
}

/// What one rank measured over a whole sample. A rank that gives the default is left out of the row.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Timing {
    pub seconds: f64,
    /// What `seconds` is divided by.
    pub operations: usize,
    /// Messages of the sample's size that count towards bandwidth.
    pub messages: usize,
    /// The time of the same operations with computation beside them.
    pub overlapped_seconds: f64,
    /// The computation's share of `overlapped_seconds`.
    pub computing_seconds: f64,
}

impl Timing {
    /// Times `repetitions` calls of `step` as so many operations, of one message each.
    #[inline]
    pub fn of(repetitions: usize, mut step: impl FnMut() -> Result<()>) -> Result<Timing> {
        let start = Instant::now();
        for _ in 0..repetitions {
            step()?;
        }
        Ok(Timing {
            seconds: start.elapsed().as_secs_f64(),
            operations: repetitions,
            messages: repetitions,
            ..Timing::default()
        })
    }

    /// The same time, with each repetition counted as so many operations and messages.
    pub fn counting(mut self, operations: usize, messages: usize) -> Timing {
        self.operations *= operations;
        self.messages *= messages;
        self
    }
}
