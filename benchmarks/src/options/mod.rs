//! What the command line asks for, and the sizes and repetitions that follow from it.

mod flags;
mod values;

use std::path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::benchmark::{Method, Mode};
use crate::suites;

pub enum Command {
    Run(Box<Options>),
    /// Help, the version or the list of benchmarks.
    Print(String),
}

/// `None` leaves a choice to the suite's `Method`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Options {
    pub suite: Option<String>,
    pub names: Vec<String>,
    pub included: Vec<String>,
    pub excluded: Vec<String>,
    pub local_ranks: Option<usize>,
    listed_sizes: Vec<usize>,
    smallest_log: Option<u32>,
    largest_log: Option<u32>,
    zero_size: Option<bool>,
    most_repetitions: Option<usize>,
    volume_mebibytes: Option<usize>,
    most_non_aggregate_repetitions: Option<usize>,
    policy: Policy,
    time_limit: Option<Duration>,
    pub memory_limit: Option<usize>,
    pub pause: Option<Duration>,
    pub warm_up: bool,
    pub write_messages: bool,
    pub read_messages: bool,
    pub check: bool,
    pub fewest_ranks: Option<usize>,
    pub multi: Option<Multi>,
    pub map: Option<(usize, usize)>,
    pub window: usize,
    pub off_cache: Option<Cache>,
    pub root_shift: bool,
    pub sync: bool,
    pub own_barrier: bool,
    pub data_type: ElementType,
    pub reduction_type: ElementType,
    pub file: String,
    pub json: Option<Destination>,
    pub csv: Option<Destination>,
    pub progress: Option<bool>,
}

/// How repetitions fall as the size grows.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Policy {
    Off,
    Dynamic,
    MultipleOfRanks,
    Auto,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Multi {
    OneTable,
    TablePerGroup,
}

/// The cache that `-off_cache` keeps buffers out of, in bytes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Cache {
    pub size: usize,
    pub line: usize,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum ElementType {
    Byte,
    Int,
    Float,
    Double,
}

impl ElementType {
    pub fn bytes(self) -> usize {
        match self {
            ElementType::Byte => 1,
            ElementType::Int | ElementType::Float => 4,
            ElementType::Double => 8,
        }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Destination {
    StandardOutput,
    File(String),
}

impl Destination {
    fn is_same_as(&self, other: &Destination) -> bool {
        match (self, other) {
            (Self::File(a), Self::File(b)) => path::absolute(a).ok() == path::absolute(b).ok(),
            _ => self == other,
        }
    }
}

impl Default for Options {
    fn default() -> Options {
        Options {
            suite: None,
            names: Vec::new(),
            included: Vec::new(),
            excluded: Vec::new(),
            local_ranks: None,
            listed_sizes: Vec::new(),
            smallest_log: None,
            largest_log: None,
            zero_size: None,
            most_repetitions: None,
            volume_mebibytes: None,
            most_non_aggregate_repetitions: None,
            policy: Policy::Dynamic,
            time_limit: None,
            memory_limit: None,
            pause: None,
            warm_up: true,
            write_messages: true,
            read_messages: true,
            check: false,
            fewest_ranks: None,
            multi: None,
            map: None,
            window: 64,
            off_cache: None,
            root_shift: false,
            sync: true,
            own_barrier: false,
            data_type: ElementType::Byte,
            reduction_type: ElementType::Float,
            file: "rmpi-bench.data".into(),
            json: None,
            csv: None,
            progress: None,
        }
    }
}

impl Options {
    pub fn sizes(&self, method: &Method) -> Vec<usize> {
        if !self.listed_sizes.is_empty() {
            return self.listed_sizes.clone();
        }
        let zero = self
            .zero_size
            .unwrap_or(method.always_zero_size || self.smallest_log.is_none());
        let logs = self.smallest_log.unwrap_or(0)..=self.largest_log.unwrap_or(method.largest_log);
        zero.then_some(0)
            .into_iter()
            .chain(logs.map(|log| 1 << log))
            .collect()
    }

    pub fn repetitions(&self, method: &Method, mode: Mode, bytes: usize, ranks: usize) -> usize {
        let most = self.most_repetitions.unwrap_or(method.most_repetitions);
        let most = match (mode, self.most_non_aggregate_repetitions) {
            (Mode::NonAggregate, Some(own)) => own,
            (Mode::NonAggregate, None) => most.min(method.most_non_aggregate_repetitions),
            _ => most,
        };
        let volume = self
            .volume_mebibytes
            .unwrap_or(method.volume_mebibytes)
            .saturating_mul(1 << 20);
        let by_volume = ((volume as f64 / bytes as f64).round() as usize).clamp(1, most);
        match self.policy {
            Policy::Off => most,
            Policy::MultipleOfRanks => by_volume.next_multiple_of(ranks),
            Policy::Auto if self.root_shift => by_volume.next_multiple_of(ranks),
            Policy::Auto | Policy::Dynamic => by_volume,
        }
    }

    pub fn time_limit(&self, method: &Method) -> Option<Duration> {
        let adapts = matches!(self.policy, Policy::Dynamic | Policy::Auto);
        self.time_limit.or(method.time_limit.filter(|_| adapts))
    }
}

/// Reads flags, with one dash or two, and benchmark names, in any order.
pub fn parse(arguments: &[String]) -> Result<Command, String> {
    let mut options = Options::default();
    let mut lists = false;
    let mut rest = arguments.iter().map(String::as_str).peekable();
    while let Some(argument) = rest.next() {
        if !argument.starts_with('-') {
            options
                .names
                .extend(values::words(argument).map(String::from));
            continue;
        }
        let spelled = argument.trim_start_matches('-');
        let (name, attached) = spelled
            .split_once('=')
            .map_or((spelled, None), |(a, b)| (a, Some(b)));
        match name {
            "help" | "h" => return Ok(Command::Print(flags::help(rest.next()))),
            "version" => {
                return Ok(Command::Print(format!(
                    "rmpi-bench {}\n",
                    env!("CARGO_PKG_VERSION")
                )));
            }
            "list" => lists = true,
            _ => {
                let flag = flags::find(name)?;
                let value = match attached {
                    Some(value) => value,
                    None => flag.take_value(&mut rest)?,
                };
                (flag.apply)(&mut options, value)
                    .map_err(|why| format!("-{name} {value}: {why}"))?;
            }
        }
    }
    if lists {
        return Ok(Command::Print(suites::list(options.suite.as_deref())));
    }
    if options
        .json
        .as_ref()
        .zip(options.csv.as_ref())
        .is_some_and(|(a, b)| a.is_same_as(b))
    {
        return Err("-json and -csv would write to one place: give each a file of its own".into());
    }
    suites::choose(&options)?;
    Ok(Command::Run(Box::new(options)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> Result<Options, String> {
        let arguments: Vec<String> = line.split(' ').map(String::from).collect();
        match parse(&arguments)? {
            Command::Run(options) => Ok(*options),
            Command::Print(text) => Err(text),
        }
    }

    #[test]
    fn sizes_follow_the_suite() {
        let (p2p, mpi1) = (&suites::ALL[0].method, &suites::ALL[1].method);
        assert_eq!(Options::default().sizes(p2p).len(), 24);
        assert_eq!(parsed("-msglog 2").unwrap().sizes(p2p), [0, 1, 2, 4]);
        assert_eq!(parsed("-msglog 3:4").unwrap().sizes(p2p), [8, 16]);
        assert_eq!(parsed("-msglog 3:4").unwrap().sizes(mpi1), [0, 8, 16]);
        assert_eq!(
            parsed("-msgsz 5 --msgsz=7,9").unwrap().sizes(p2p),
            [5, 7, 9]
        );
    }

    #[test]
    fn repetitions_are_the_volume_over_the_size() {
        let at = |line, bytes| {
            parsed(line)
                .unwrap()
                .repetitions(&suites::ALL[0].method, Mode::Plain, bytes, 3)
        };
        assert_eq!(at("PingPong", 0), 100_000);
        assert_eq!(at("PingPong", 4 << 20), 200);
        assert_eq!(at("-iter 1000", 8), 1000);
        assert_eq!(at("-iter 1000,1", 4 << 20), 1);
        assert_eq!(at("-iter 1000,1 -iter_policy off", 4 << 20), 1000);
        assert_eq!(at("-iter 1000,1 -iter_policy multiple_np", 4 << 20), 3);
    }

    #[test]
    fn a_results_flag_leaves_a_benchmark_name_alone() {
        let options = parsed("-json pingpong -csv out.csv").unwrap();
        assert!(options.json == Some(Destination::StandardOutput));
        assert!(options.csv == Some(Destination::File("out.csv".into())));
        assert_eq!(options.names, ["pingpong"]);
    }

    #[test]
    fn mistakes_are_named() {
        for (line, complaint) in [
            ("-iter 0", "at least 1"),
            ("-iter", "needs a value"),
            ("-msglog 9:3", "smallest"),
            ("-msglog 63", "1 TiB"),
            ("-msgrd maybe", "on or off"),
            ("-time nan", "positive"),
            ("-frob", "-help"),
            ("PongPing", "-list"),
            ("-suite nbc PingPong", "suite nbc"),
            ("-json -csv", "one place"),
            ("-json a -csv ./a", "one place"),
        ] {
            let message = parsed(line).err().unwrap_or_default();
            assert!(message.contains(complaint), "{line}: {message}");
        }
    }
}
