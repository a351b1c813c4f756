//! The table of flags, from which both parsing and `-help` come.

use std::fmt::Write;
use std::iter::Peekable;
use std::time::Duration;

use super::values::{self, count, one_of, positive, switch};
use super::{Multi, Options, Policy};
use crate::suites;

pub struct Flag {
    names: &'static [&'static str],
    /// Empty if it takes no value, in brackets if the value may be left out.
    value: &'static str,
    help: &'static str,
    pub apply: fn(&mut Options, &str) -> Result<(), String>,
}

impl Flag {
    pub fn take_value<'a>(
        &self,
        rest: &mut Peekable<impl Iterator<Item = &'a str>>,
    ) -> Result<&'a str, String> {
        let is_value = |next: &&str| {
            *next == "-"
                || !(next.starts_with('-') || values::words(next).all(suites::is_benchmark))
        };
        match self.value {
            "" => Ok(""),
            "[FILE]" => Ok(rest.next_if(is_value).unwrap_or("")),
            value => rest
                .next()
                .ok_or_else(|| format!("-{} needs a value: {value}", self.names[0])),
        }
    }

    fn describe(&self, out: &mut String) {
        let usage = format!("-{} {}", self.names.join(", -"), self.value);
        let _ = writeln!(out, "  {usage:28} {}", self.help);
    }
}

pub fn find(name: &str) -> Result<&'static Flag, String> {
    let found = FLAGS.iter().find(|flag| flag.names.contains(&name));
    found.ok_or_else(|| format!("there is no flag -{name}; -help lists them"))
}

pub fn help(topic: Option<&str>) -> String {
    let mut text = String::new();
    if let Some(flag) = topic.and_then(|topic| find(topic.trim_start_matches('-')).ok()) {
        flag.describe(&mut text);
        return text;
    }
    text.push_str(USAGE);
    FLAGS.iter().for_each(|flag| flag.describe(&mut text));
    text
}

const USAGE: &str = "\
Usage: rmpi-bench [FLAG...] [BENCHMARK...]
       rmpi-bench plot RESULTS... [-o FILE.svg]

Times MPI operations with the methods and tables of the Intel MPI Benchmarks. Without a launcher it
starts local ranks by itself. With no benchmark named it runs a whole suite.

  -help [FLAG]                 this text, or one flag's line
  -list                        the benchmarks of every suite, or of -suite
  -version                     the version
";

/// A row that stores one parsed value in one field.
macro_rules! stores {
    ($field:ident = $parse:expr) => {
        |options, value| {
            options.$field = $parse(value)?.into();
            Ok(())
        }
    };
}

#[rustfmt::skip]
const FLAGS: &[Flag] = &[
    Flag { names: &["suite"], value: "NAME", apply: stores!(suite = suites::canonical_name),
        help: "the suite to run, or to take the named benchmarks from (p2p); see -list" },
    Flag { names: &["np", "n"], value: "N", apply: stores!(local_ranks = count),
        help: "ranks to start when there is no launcher (2)" },
    Flag { names: &["check"], value: "", apply: stores!(check = |_| Ok::<_, String>(true)),
        help: "verify every byte that arrives; the times then include the checking" },
    Flag { names: &["iter"], value: "MAX[,MIB[,SINGLY]]", apply: iterations,
        help: "most repetitions, MiB moved a size, most repetitions in non-aggregate mode" },
    Flag { names: &["iter_policy"], value: "POLICY", apply: stores!(policy = policy),
        help: "dynamic (cut by volume and -time), multiple_np, auto or off" },
    Flag { names: &["time"], value: "SECONDS", apply: stores!(time_limit = seconds),
        help: "cut repetitions so that a size takes no longer (10; no limit in p2p)" },
    Flag { names: &["mem"], value: "GIB", apply: stores!(memory_limit = gibibytes),
        help: "leave out sizes whose buffers need more on a rank (1; no limit in p2p)" },
    Flag { names: &["msglog"], value: "[MIN:]MAX", apply: logarithms,
        help: "sizes from 2^MIN to 2^MAX bytes by doubling (0:22, and size 0)" },
    Flag { names: &["msgsz", "msgsize"], value: "BYTES,...", apply: listed_sizes,
        help: "these sizes" },
    Flag { names: &["msglen"], value: "FILE", apply: sizes_from_file,
        help: "the sizes in FILE, one a line" },
    Flag { names: &["zero_size"], value: "on|off", apply: stores!(zero_size = switch),
        help: "begin with size 0" },
    Flag { names: &["msgwr"], value: "on|off", apply: stores!(write_messages = switch),
        help: "p2p: write one byte in 64 before each send (on)" },
    Flag { names: &["msgrd"], value: "on|off", apply: stores!(read_messages = switch),
        help: "p2p: read one byte in 64 after each receive (on)" },
    Flag { names: &["pause"], value: "MICROSECONDS", apply: stores!(pause = microseconds),
        help: "sleep before each size (100000 in p2p, else 0)" },
    Flag { names: &["msg_pause"], value: "on|off", apply: stores!(pause = standard_pause),
        help: "-pause 100000, or -pause 0" },
    Flag { names: &["warm_up"], value: "on|off", apply: stores!(warm_up = switch),
        help: "run a tenth of the repetitions untimed first (on)" },
    Flag { names: &["input"], value: "FILE", apply: names_from_file,
        help: "run the benchmarks in FILE, one a line" },
    Flag { names: &["include"], value: "NAME,...", apply: |options, names| extend(&mut options.included, names),
        help: "run these as well" },
    Flag { names: &["exclude"], value: "NAME,...", apply: |options, names| extend(&mut options.excluded, names),
        help: "leave these out" },
    Flag { names: &["npmin"], value: "N", apply: stores!(fewest_ranks = count),
        help: "run on groups of N, 2N, 4N ... and all ranks (2; 1 in io)" },
    Flag { names: &["multi"], value: "0|1", apply: stores!(multi = multi),
        help: "run as many groups at once as fit, with one table (0) or one a group (1)" },
    Flag { names: &["map"], value: "PxQ", apply: stores!(map = grid),
        help: "take ranks in the order 0, P, 2P ...: across Q hosts of P ranks first" },
    Flag { names: &["window_size"], value: "N", apply: stores!(window = count),
        help: "messages in flight in Uniband and Biband (64)" },
    Flag { names: &["off_cache"], value: "MIB[,LINE]", apply: stores!(off_cache = values::cache),
        help: "move on through memory so that a cache of this size never helps; -1 finds the size" },
    Flag { names: &["root_shift"], value: "on|off", apply: stores!(root_shift = switch),
        help: "move the root on after each repetition (off)" },
    Flag { names: &["sync"], value: "on|off", apply: stores!(sync = switch),
        help: "put an untimed barrier between collectives (on)" },
    Flag { names: &["imb_barrier"], value: "on|off", apply: stores!(own_barrier = switch),
        help: "build that barrier from messages, not the library's (off)" },
    Flag { names: &["data_type"], value: "TYPE", apply: stores!(data_type = values::element_type),
        help: "mpi1, nbc: elements are byte, char, int, float or double (byte)" },
    Flag { names: &["red_data_type"], value: "TYPE", apply: stores!(reduction_type = values::element_type),
        help: "the same for reductions (float)" },
    Flag { names: &["contig_type"], value: "base", apply: |_, value| one_of(value, &[("base", ())]),
        help: "elements are contiguous; IMB's other layouts are refused" },
    Flag { names: &["thread_level"], value: "LEVEL", apply: thread_level,
        help: "accepted for IMB's sake: rmpi always allows many threads" },
    Flag { names: &["file"], value: "PATH", apply: stores!(file = Ok::<&str, String>),
        help: "io: where to make the scratch file, which must not exist (rmpi-bench.data)" },
    Flag { names: &["json"], value: "[FILE]", apply: stores!(json = values::destination),
        help: "write the results as JSON to FILE, or in place of the tables" },
    Flag { names: &["csv"], value: "[FILE]", apply: stores!(csv = values::destination),
        help: "the same as CSV" },
    Flag { names: &["progress"], value: "on|off", apply: stores!(progress = switch),
        help: "show a progress line (on a terminal)" },
];

fn iterations(options: &mut Options, value: &str) -> Result<(), String> {
    let numbers: Vec<usize> = value.split(',').map(count).collect::<Result<_, _>>()?;
    if numbers.len() > 3 {
        return Err("it takes at most three numbers".into());
    }
    options.most_repetitions = numbers.first().copied();
    options.volume_mebibytes = numbers.get(1).copied();
    options.most_non_aggregate_repetitions = numbers.get(2).copied();
    Ok(())
}

fn logarithms(options: &mut Options, value: &str) -> Result<(), String> {
    let (smallest, largest) = value
        .split_once(':')
        .map_or((None, value), |(a, b)| (Some(a), b));
    options.smallest_log = smallest.map(values::logarithm).transpose()?;
    options.largest_log = Some(values::logarithm(largest)?);
    if options.smallest_log > options.largest_log {
        return Err("the smallest power comes first".into());
    }
    Ok(())
}

fn listed_sizes(options: &mut Options, value: &str) -> Result<(), String> {
    let sizes: Vec<usize> = value
        .split(',')
        .map(values::size)
        .collect::<Result<_, _>>()?;
    options.listed_sizes.extend(sizes);
    Ok(())
}

fn sizes_from_file(options: &mut Options, path: &str) -> Result<(), String> {
    options
        .listed_sizes
        .extend(values::list_file(path, values::size)?);
    Ok(())
}

fn names_from_file(options: &mut Options, path: &str) -> Result<(), String> {
    options
        .names
        .extend(values::list_file(path, |name| Ok(name.to_string()))?);
    Ok(())
}

fn extend(list: &mut Vec<String>, names: &str) -> Result<(), String> {
    list.extend(values::words(names).map(String::from));
    Ok(())
}

fn policy(value: &str) -> Result<Policy, String> {
    use Policy::{Auto, Dynamic, MultipleOfRanks, Off};
    one_of(
        value,
        &[
            ("dynamic", Dynamic),
            ("multiple_np", MultipleOfRanks),
            ("auto", Auto),
            ("off", Off),
        ],
    )
}

fn multi(value: &str) -> Result<Multi, String> {
    one_of(
        value,
        &[("0", Multi::OneTable), ("1", Multi::TablePerGroup)],
    )
}

fn thread_level(_: &mut Options, value: &str) -> Result<(), String> {
    one_of(
        value,
        &["single", "funneled", "serialized", "multiple"].map(|level| (level, ())),
    )
}

fn grid(value: &str) -> Result<(usize, usize), String> {
    let (rows, columns) = value.split_once(['x', 'X']).ok_or("write it like 4x2")?;
    Ok((count(rows)?, count(columns)?))
}

fn seconds(value: &str) -> Result<Duration, String> {
    positive(value).map(Duration::from_secs_f64)
}

fn microseconds(value: &str) -> Result<Duration, String> {
    values::whole(value).map(|microseconds| Duration::from_micros(microseconds as u64))
}

fn standard_pause(value: &str) -> Result<Duration, String> {
    Ok(if switch(value)? {
        Duration::from_millis(100)
    } else {
        Duration::ZERO
    })
}

fn gibibytes(value: &str) -> Result<usize, String> {
    positive(value).map(|gibibytes| (gibibytes * f64::from(1 << 30)) as usize)
}
