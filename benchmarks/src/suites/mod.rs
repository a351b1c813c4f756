//! The suites, and the choice of benchmarks among them by name.

mod collective;
mod computation;
mod io;
mod mpi1;
mod nbc;
mod p2p;
mod rma;

use std::fmt::Write;

use crate::benchmark::{Benchmark, Suite};
use crate::options::Options;

/// A name that two suites share belongs to the earlier, unless `-suite` says otherwise.
pub static ALL: &[Suite] = &[p2p::SUITE, mpi1::SUITE, nbc::SUITE, rma::SUITE, io::SUITE];

pub type Choice = (&'static Suite, &'static Benchmark);

/// Takes `mpi1` and `IMB-MPI1` alike.
pub fn canonical_name(spelled: &str) -> Result<String, String> {
    let name = spelled.to_ascii_lowercase().replace("imb-", "");
    if ALL.iter().any(|suite| suite.name == name) {
        return Ok(name);
    }
    let names: Vec<&str> = ALL.iter().map(|suite| suite.name).collect();
    Err(format!("the suites are {}", names.join(", ")))
}

pub fn is_benchmark(name: &str) -> bool {
    find(None, name).is_ok()
}

/// The benchmarks to run, in order.
pub fn choose(options: &Options) -> Result<Vec<Choice>, String> {
    let suite = options.suite.as_deref();
    let named = |names: &[String]| -> Result<Vec<Choice>, String> {
        names.iter().map(|name| find(suite, name)).collect()
    };
    let mut chosen = named(&options.names)?;
    if chosen.is_empty() {
        let whole = within(Some(suite.unwrap_or(ALL[0].name)));
        chosen.extend(whole.filter(|(_, benchmark)| benchmark.by_default));
    }
    for extra in named(&options.included)? {
        if chosen
            .iter()
            .all(|(_, benchmark)| benchmark.name != extra.1.name)
        {
            chosen.push(extra);
        }
    }
    for (_, excluded) in named(&options.excluded)? {
        chosen.retain(|(_, benchmark)| benchmark.name != excluded.name);
    }
    if chosen.is_empty() {
        Err("-exclude leaves no benchmark to run".into())
    } else {
        Ok(chosen)
    }
}

/// What `-list` prints.
pub fn list(only: Option<&str>) -> String {
    let mut text = String::new();
    for suite in ALL
        .iter()
        .filter(|suite| only.is_none_or(|name| name == suite.name))
    {
        let _ = writeln!(text, "-suite {}", suite.name);
        for benchmark in suite.benchmarks {
            let remark = if benchmark.by_default {
                ""
            } else {
                " (only when named)"
            };
            let _ = writeln!(text, "    {}{remark}", benchmark.name);
        }
    }
    text
}

fn within(only: Option<&str>) -> impl Iterator<Item = Choice> {
    let suites = ALL
        .iter()
        .filter(move |suite| only.is_none_or(|name| name == suite.name));
    suites.flat_map(|suite| {
        suite
            .benchmarks
            .iter()
            .map(move |benchmark| (suite, benchmark))
    })
}

fn find(suite: Option<&str>, name: &str) -> Result<Choice, String> {
    let found = within(suite).find(|(_, benchmark)| benchmark.name.eq_ignore_ascii_case(name));
    found.ok_or_else(|| match suite {
        Some(suite) => format!("suite {suite} has no benchmark {name:?}; -list names them all"),
        None => format!("there is no benchmark {name:?}; -list names them all"),
    })
}
