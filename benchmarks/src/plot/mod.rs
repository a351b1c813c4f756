//! `rmpi-bench plot`: latency and bandwidth curves, one row of charts a benchmark.

mod axis;
pub mod read;
mod svg;

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use crate::Failure;
use crate::report::Table;
use axis::Scale;
use svg::{Chart, Panel, Pen};

const USAGE: &str = "\
Usage: rmpi-bench plot RESULTS... [-o FILE.svg] [-only BENCHMARK,...] [-labels LABEL,...]

Draws latency and bandwidth against message size as SVG. RESULTS are files written by -json, or the
printed output of rmpi-bench or the Intel MPI Benchmarks.

  -o FILE.svg    where to write (standard output; rmpi-bench.svg if that is a terminal)
  -only NAMES    draw just these benchmarks
  -labels LIST   what the legend calls each file (its name)
";
const DEFAULT_OUTPUT: &str = "rmpi-bench.svg";
/// The column that stands for a table's latency is the first of these that it has.
const TIME_COLUMNS: [&str; 3] = ["t[usec]", "t_avg[usec]", "t_pure[usec]"];

#[derive(Default)]
struct Request<'a> {
    paths: Vec<&'a str>,
    output: Option<&'a str>,
    only: Vec<&'a str>,
    labels: Vec<&'a str>,
}

/// A table, and the index of the file that it came from.
type Entry = (usize, Table);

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

/// The name without a stencil's grid.
fn short_name(table: &Table) -> &str {
    table.benchmark.split(' ').next().unwrap_or_default()
}

/// Each item once, in the order of first appearance.
fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut found = Vec::new();
    for item in items {
        if !found.contains(&item) {
            found.push(item);
        }
    }
    found
}

fn panels(entries: Vec<Entry>, labels: &[&str]) -> Vec<Panel> {
    let title = |table: &Table| match &table.mode {
        Some(mode) => format!("{}, {}", short_name(table), mode.to_lowercase()),
        None => short_name(table).into(),
    };
    let panel = |wanted: String| {
        let own: Vec<&Entry> = entries
            .iter()
            .filter(|(_, table)| title(table) == wanted)
            .collect();
        if own
            .iter()
            .all(|(_, table)| table.column("#bytes").is_some())
        {
            against_size(wanted, &own, labels)
        } else {
            against_ranks(wanted, &own, labels)
        }
    };
    distinct(entries.iter().map(|(_, table)| title(table)))
        .into_iter()
        .map(panel)
        .collect()
}

/// Colour tells files apart; with several rank counts it tells those apart, and dashes the files.
fn against_size(mut title: String, entries: &[&Entry], labels: &[&str]) -> Panel {
    let mut counts = distinct(entries.iter().map(|(_, table)| table.processes));
    counts.sort_unstable();
    let files = distinct(entries.iter().map(|(file, _)| *file));
    let pen = |(file, table): &Entry| match counts.binary_search(&table.processes) {
        Ok(colour) if counts.len() > 1 => Pen {
            colour,
            dashes: *file,
        },
        _ => Pen {
            colour: *file,
            dashes: 0,
        },
    };
    let label = |(file, table): &Entry| match (counts.len(), files.len()) {
        (1, _) => labels[*file].into(),
        (_, 1) => ranks(table.processes),
        _ => format!("{}, {}", labels[*file], ranks(table.processes)),
    };
    if let [count @ (1..)] = counts[..] {
        title = format!("{title}, {}", ranks(count));
    }
    let chart = |y, value: fn(&Table, &[f64]) -> Option<f64>| Chart {
        x: ("Message size", Scale::Bytes),
        y,
        curves: entries
            .iter()
            .map(|entry @ (_, table)| {
                let point =
                    |row: &Vec<f64>| Some((row[table.column("#bytes")?], value(table, row)?));
                (pen(entry), curve(table.rows.iter().filter_map(point)))
            })
            .collect(),
    };
    let mut charts = vec![
        chart(("Latency in µs (lower is better)", Scale::Decades), latency),
        chart(
            ("Bandwidth in MB/s (higher is better)", Scale::Linear),
            bandwidth,
        ),
    ];
    charts.retain(|chart| chart.curves.iter().any(|(_, points)| !points.is_empty()));
    if charts.is_empty() {
        title.push_str(": only size 0, which has no place on the axis");
    }
    Panel {
        title,
        legend: distinct(entries.iter().map(|entry| (label(entry), pen(entry)))),
        charts,
    }
}

/// For a benchmark with no size, such as a barrier.
fn against_ranks(title: String, entries: &[&Entry], labels: &[&str]) -> Panel {
    let files = distinct(entries.iter().map(|(file, _)| *file));
    let pen = |file| Pen {
        colour: file,
        dashes: 0,
    };
    let points = |wanted: usize| {
        let tables = entries.iter().filter(move |(file, _)| *file == wanted);
        curve(tables.filter_map(|(_, table)| {
            Some((table.processes as f64, latency(table, &table.rows[0])?))
        }))
    };
    Panel {
        title,
        legend: files
            .iter()
            .map(|&file| (labels[file].into(), pen(file)))
            .collect(),
        charts: vec![Chart {
            x: ("Ranks", Scale::Ranks),
            y: ("Latency in µs (lower is better)", Scale::Decades),
            curves: files
                .iter()
                .map(|&file| (pen(file), points(file)))
                .collect(),
        }],
    }
}

fn ranks(count: usize) -> String {
    format!("{count} rank{}", if count == 1 { "" } else { "s" })
}

/// The points that a logarithmic axis can show, from left to right.
fn curve(points: impl Iterator<Item = (f64, f64)>) -> Vec<(f64, f64)> {
    let mut points: Vec<_> = points.filter(|&(x, y)| x > 0.0 && y > 0.0).collect();
    points.sort_by(|a, b| a.0.total_cmp(&b.0));
    points
}

fn latency(table: &Table, row: &[f64]) -> Option<f64> {
    TIME_COLUMNS
        .iter()
        .find_map(|name| table.column(name))
        .map(|column| row[column])
}

/// The table's own column, or else the size over the time.
fn bandwidth(table: &Table, row: &[f64]) -> Option<f64> {
    match table.column("Mbytes/sec") {
        Some(column) => Some(row[column]),
        None => {
            Some(row[table.column("#bytes")?] / latency(table, row).filter(|&time| time > 0.0)?)
        }
    }
}
