//! Walks over benchmarks, groups, modes and sizes, and turns each sample into a row.

use std::time::Instant;

use rmpi::{Communicator, op};

use crate::Failure;
use crate::benchmark::{Benchmark, Kernel, Mode, Ranks, Sample, Setup, Sizes, Suite, Timing};
use crate::groups::{self, Groups};
use crate::options::{Multi, Options};
use crate::report::{Report, Table};
use crate::suites;

/// Collective over `world`.
pub fn run(world: &Communicator, options: &Options, arguments: &[String]) -> Result<(), Failure> {
    let chosen = suites::choose(options)?;
    if let Some((rows, columns)) = options.map
        && rows.checked_mul(columns) != Some(world.size())
        && world.rank() == 0
    {
        let ranks = world.size();
        return Err(
            format!("-map {rows}x{columns} does not multiply to the job's {ranks} ranks").into(),
        );
    }
    let hosts = world.gather_objects(&world.host_name(), 0)?;
    let mut report = hosts
        .map(|hosts| Report::open(options, arguments, hosts, &chosen))
        .transpose()?;
    world.barrier()?;
    for &(suite, benchmark) in &chosen {
        if let Some(report) = &mut report {
            report.next_benchmark();
        }
        let group_sizes = groups::sizes(benchmark.ranks, world.size(), &suite.method, options);
        if let Some(report) = report.as_mut().filter(|_| group_sizes.is_empty()) {
            let (name, ranks) = (benchmark.name, world.size());
            report.note(&format!(
                "!! Benchmark {name} is invalid for {ranks} processes !!"
            ))?;
        }
        for size in group_sizes {
            if let Some(groups) = Groups::form(world, size, options)? {
                let idle = world.size() - groups.working.size();
                for &mode in benchmark.modes {
                    Sweep {
                        suite,
                        benchmark,
                        mode,
                        groups: &groups,
                        idle,
                        options,
                    }
                    .run(report.as_mut())?;
                }
            }
            world.barrier()?;
        }
    }
    report.map_or(Ok(()), Report::close)
}

/// One benchmark in one mode on one set of groups, over every size.
struct Sweep<'a> {
    suite: &'a Suite,
    benchmark: &'a Benchmark,
    mode: Mode,
    groups: &'a Groups,
    idle: usize,
    options: &'a Options,
}

impl Sweep<'_> {
    fn run(&self, mut report: Option<&mut Report>) -> Result<(), Failure> {
        let (sizes, too_large) = self.sizes();
        let mut kernel = (self.benchmark.prepare)(&Setup {
            group: &self.groups.own,
            group_number: self.groups.own_number,
            options: self.options,
            mode: self.mode,
            largest: sizes.iter().copied().max().unwrap_or(0),
        })?;
        let mut tables = self.empty_tables();
        if let Some(report) = &mut report {
            report.heading(&tables[0], self.idle)?;
        }
        for (done, &bytes) in sizes.iter().enumerate() {
            if let Some(report) = &mut report {
                report.progress(self.benchmark.name, bytes, done, sizes.len())?;
            }
            let (sample, timing) = self
                .measure(&mut kernel, bytes)
                .map_err(|error| format!("{} at {bytes} bytes: {error}", self.benchmark.name))?;
            let timings = self.groups.working.gather_objects(&timing, 0)?;
            if let (Some(report), Some(timings)) = (&mut report, timings) {
                let shares = timings.chunks(timings.len() / tables.len());
                for (table, share) in tables.iter_mut().zip(shares) {
                    table.rows.push(self.row(sample, share));
                }
                report.last_row(&tables[0])?;
            }
        }
        let Some(report) = report else { return Ok(()) };
        report.add(tables)?;
        if let Some(smallest) = too_large.iter().min() {
            report.note(&format!(
                "Sizes from {smallest} bytes need more memory than -mem allows."
            ))?;
        }
        Ok(())
    }

    /// The sizes that fit in the memory limit, and those that do not.
    fn sizes(&self) -> (Vec<usize>, Vec<usize>) {
        let method = &self.suite.method;
        let whole = |element: usize| {
            let mut sizes = self.options.sizes(method);
            sizes.retain(|bytes| bytes % element == 0);
            sizes
        };
        let sizes = match self.benchmark.sizes {
            Sizes::Data => whole(self.options.data_type.bytes()),
            Sizes::Reduction => whole(self.options.reduction_type.bytes()),
            Sizes::OneReductionElement => vec![self.options.reduction_type.bytes()],
            Sizes::Fixed(bytes) => vec![bytes],
            Sizes::None => vec![0],
        };
        let buffers = (self.benchmark.buffers)(self.groups.own.size(), self.options);
        let limit = self.options.memory_limit.unwrap_or(method.memory_limit);
        sizes
            .iter()
            .partition(|bytes| bytes.saturating_mul(buffers) <= limit)
    }

    fn measure(&self, kernel: &mut Kernel, bytes: usize) -> rmpi::Result<(Sample, Timing)> {
        let (method, working) = (&self.suite.method, &self.groups.working);
        std::thread::sleep(self.options.pause.unwrap_or(method.pause));
        let planned = self
            .options
            .repetitions(method, self.mode, bytes, self.groups.own.size());
        let repetitions = self.within_time_limit(kernel, bytes, planned)?;
        let warm_up = (repetitions / 10).max(method.least_warm_up.min(repetitions));
        if self.options.warm_up && repetitions > 1 {
            working.barrier()?;
            kernel(Sample {
                bytes,
                repetitions: warm_up,
            })?;
        }
        // The first barrier wakes the ranks that slept; all leave the second one together.
        working.barrier()?;
        working.barrier()?;
        let sample = Sample { bytes, repetitions };
        Ok((sample, kernel(sample)?))
    }

    fn within_time_limit(
        &self,
        kernel: &mut Kernel,
        bytes: usize,
        planned: usize,
    ) -> rmpi::Result<usize> {
        let limit = self.options.time_limit(&self.suite.method);
        let Some(limit) = limit.filter(|_| planned > 1) else {
            return Ok(planned);
        };
        let mut affordable = || -> rmpi::Result<usize> {
            self.groups.working.barrier()?;
            let start = Instant::now();
            kernel(Sample {
                bytes,
                repetitions: 1,
            })?;
            let slowest = self
                .groups
                .working
                .allreduce(&start.elapsed().as_secs_f64(), op::Max)?;
            Ok(((limit.as_secs_f64() / slowest) as usize).clamp(1, planned))
        };
        // A first try may pay for connections and page faults, so it alone never cuts the sample.
        if affordable()? == planned {
            Ok(planned)
        } else {
            affordable()
        }
    }

    /// One table, or one a group under `-multi 1`.
    fn empty_tables(&self) -> Vec<Table> {
        let sized = (self.benchmark.sizes != Sizes::None).then_some("#bytes");
        let names = self.benchmark.columns.names.iter().copied();
        let detail = match self.benchmark.ranks {
            Ranks::All(suits) => suits(self.groups.own.size()).unwrap_or_default(),
            _ => String::new(),
        };
        let table = Table {
            suite: self.suite.name.into(),
            benchmark: format!("{}{detail}", self.benchmark.name),
            processes: self.groups.own.size(),
            groups: self.groups.count,
            group: None,
            mode: self.mode.label().map(String::from),
            columns: sized
                .into_iter()
                .chain(["#repetitions"])
                .chain(names)
                .map(String::from)
                .collect(),
            rows: Vec::new(),
        };
        match self.options.multi {
            Some(Multi::TablePerGroup) => (0..self.groups.count)
                .map(|group| Table {
                    group: Some(group),
                    ..table.clone()
                })
                .collect(),
            _ => vec![table],
        }
    }

    fn row(&self, sample: Sample, timings: &[Timing]) -> Vec<f64> {
        let active: Vec<Timing> = timings
            .iter()
            .copied()
            .filter(|rank| rank.seconds > 0.0)
            .collect();
        let bytes = sample.bytes as f64;
        let values = (self.benchmark.columns.values)(bytes, &active);
        let sized = (self.benchmark.sizes != Sizes::None).then_some(bytes);
        // A sample shorter than the clock's tick has no rate.
        let values = values
            .into_iter()
            .map(|value| if value.is_finite() { value } else { 0.0 });
        sized
            .into_iter()
            .chain([sample.repetitions as f64])
            .chain(values)
            .collect()
    }
}
