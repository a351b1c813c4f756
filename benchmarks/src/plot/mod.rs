//! `rmpi-bench plot`: latency and bandwidth curves, one row of charts a benchmark.

mod axis;
mod panels;
pub mod read;
mod svg;

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use crate::Failure;
use crate::report::Table;
use panels::{Entry, distinct, panels, short_name};

const USAGE: &str = "\
Usage: rmpi-bench plot RESULTS... [-o FILE.svg] [-only BENCHMARK,...] [-labels LABEL,...]

Draws latency and bandwidth against message size as SVG. RESULTS are files written by -json or
-csv, or the printed output of rmpi-bench or the Intel MPI Benchmarks.

  -o FILE.svg    where to write (standard output; rmpi-bench.svg if that is a terminal)
  -only NAMES    draw just these benchmarks
  -labels LIST   what the legend calls each file (its name)
";
const DEFAULT_OUTPUT: &str = "rmpi-bench.svg";

#[derive(Default)]
struct Request<'a> {
    paths: Vec<&'a str>,
    output: Option<&'a str>,
    only: Vec<&'a str>,
    labels: Vec<&'a str>,
}

pub fn run(arguments: &[String]) -> Result<(), Failure> {
    let Some(request) = parse(arguments)? else {
        return Ok(io::stdout().write_all(USAGE.as_bytes())?);
    };
    let mut entries = Vec::new();
    for (file, path) in request.paths.iter().enumerate() {
        let tables = read::file(path).map_err(|why| format!("{path}: {why}"))?;
        entries.extend(tables.into_iter().map(|table| (file, table)));
    }
    let is_named = |table: &Table, name: &str| short_name(table).eq_ignore_ascii_case(name);
    if let Some(name) = request
        .only
        .iter()
        .find(|name| !entries.iter().any(|(_, table)| is_named(table, name)))
    {
        return Err(format!("no file holds a table of {name}").into());
    }
    entries.retain(|(_, table)| {
        request.only.is_empty() || request.only.iter().any(|name| is_named(table, name))
    });
    let picture = draw(entries, &request.labels)?;
    match request
        .output
        .or(io::stdout().is_terminal().then_some(DEFAULT_OUTPUT))
    {
        None => io::stdout().write_all(picture.as_bytes())?,
        Some(path) => {
            std::fs::write(path, picture)
                .map_err(|error| format!("cannot write {path}: {error}"))?;
            eprintln!("rmpi-bench: wrote {path}");
        }
    }
    Ok(())
}

/// `labels` has one for each file.
pub fn draw(entries: Vec<Entry>, labels: &[&str]) -> Result<String, std::fmt::Error> {
    svg::picture(&panels(entries, labels))
}

/// `None` asks for help.
fn parse(arguments: &[String]) -> Result<Option<Request<'_>>, String> {
    let mut request = Request::default();
    let mut rest = arguments.iter().map(String::as_str);
    while let Some(argument) = rest.next() {
        let mut value = || {
            rest.next()
                .ok_or_else(|| format!("{argument} needs a value"))
        };
        match argument
            .strip_prefix('-')
            .map(|flag| flag.trim_start_matches('-'))
        {
            None => request.paths.push(argument),
            Some("h" | "help") => return Ok(None),
            Some("o" | "output") => request.output = Some(value()?),
            Some("only") => request.only.extend(value()?.split(',').map(str::trim)),
            Some("labels") => request.labels.extend(value()?.split(',').map(str::trim)),
            Some(_) => {
                return Err(format!(
                    "plot has no flag {argument}; plot -help lists them"
                ));
            }
        }
    }
    if request.paths.is_empty() {
        return Err(
            "plot needs a results file, as in: rmpi-bench plot A.json B.txt -o plot.svg".into(),
        );
    }
    let holds_results = |path: &&str| Path::new(path).is_file() && read::file(path).is_ok();
    if let Some(output) = request.output.filter(holds_results) {
        return Err(format!(
            "-o would overwrite the results in {output}; name the picture after -o"
        ));
    }
    if request.labels.is_empty() {
        request.labels = default_labels(&request.paths);
    }
    match (request.labels.len(), request.paths.len()) {
        (labels, files) if labels != files => {
            Err(format!("-labels gives {labels} labels for {files} files"))
        }
        _ => Ok(Some(request)),
    }
}

/// File names without folder and extension, unless two would be the same.
fn default_labels<'a>(paths: &[&'a str]) -> Vec<&'a str> {
    let stem = |&path: &&'a str| {
        Path::new(path)
            .file_stem()
            .and_then(|stem| stem.to_str())
            .unwrap_or(path)
    };
    let stems: Vec<&str> = paths.iter().map(stem).collect();
    if distinct(stems.iter()).len() == stems.len() {
        stems
    } else {
        paths.to_vec()
    }
}
