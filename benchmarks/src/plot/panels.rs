//! Which charts and curves some tables make.

use super::axis::Scale;
use super::svg::{Chart, Panel, Pen};
use crate::report::Table;

/// The column that stands for a table's latency is the first of these that it has.
const TIME_COLUMNS: [&str; 3] = ["t[usec]", "t_avg[usec]", "t_pure[usec]"];
/// What a logarithmic axis can show and label. Every real size, time and rate but zero lies within.
const DRAWABLE: std::ops::RangeInclusive<f64> = 1e-6..=1e15;
const LATENCY: &str = "Latency in µs (lower is better)";
const BANDWIDTH: &str = "Bandwidth in MB/s (higher is better)";

/// A table, and the index of the file that it came from.
pub type Entry = (usize, Table);

/// The name without a stencil's grid.
pub fn short_name(table: &Table) -> &str {
    table.benchmark.split(' ').next().unwrap_or_default()
}

/// Each item once, in the order of first appearance.
pub fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut found = Vec::new();
    for item in items {
        if !found.contains(&item) {
            found.push(item);
        }
    }
    found
}

pub fn panels(entries: Vec<Entry>, labels: &[&str]) -> Vec<Panel> {
    let title = |table: &Table| match &table.mode {
        Some(mode) => format!("{}, {}", short_name(table), mode.to_lowercase()),
        None => short_name(table).into(),
    };
    let mut panels = Vec::new();
    for wanted in distinct(entries.iter().map(|(_, table)| title(table))) {
        let mut own: Vec<&Entry> = entries
            .iter()
            .filter(|(_, it)| title(it) == wanted)
            .collect();
        own.sort_by_key(|(_, table)| table.processes);
        if own
            .iter()
            .any(|(_, table)| table.column("#bytes").is_none())
        {
            panels.push(against_ranks(wanted, &own, labels));
        } else if own.iter().all(|(file, _)| *file == own[0].0) {
            panels.push(against_size(wanted, &own, labels));
        } else {
            // Files are compared at one rank count at a time.
            let by_count = own.chunk_by(|(_, a), (_, b)| a.processes == b.processes);
            panels.extend(by_count.map(|alike| against_size(wanted.clone(), alike, labels)));
        }
    }
    panels
}

/// The entries have one file or one rank count, and colour tells apart whichever differs.
fn against_size(mut title: String, entries: &[&Entry], labels: &[&str]) -> Panel {
    let counts = distinct(entries.iter().map(|(_, table)| table.processes));
    let by_ranks = counts.len() > 1;
    let pen = |(file, table): &Entry| match counts.binary_search(&table.processes) {
        Ok(place) if by_ranks => Pen(place),
        _ => Pen(*file),
    };
    let label = |(file, table): &Entry| match by_ranks {
        true => ranks(table.processes),
        false => labels[*file].into(),
    };
    if let [count @ (1..)] = counts[..] {
        title = format!("{title}, {}", ranks(count));
    }
    // On a linear scale, the fewest ranks would flatten all the others.
    let rates = if by_ranks {
        Scale::Decades
    } else {
        Scale::Linear
    };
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
        chart((LATENCY, Scale::Decades), latency),
        chart((BANDWIDTH, rates), bandwidth),
    ];
    charts.retain(|chart| chart.curves.iter().any(|(_, points)| !points.is_empty()));
    if charts.is_empty() {
        title.push_str(": only zeros, which have no place on the axes");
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
            .map(|&file| (labels[file].into(), Pen(file)))
            .collect(),
        charts: vec![Chart {
            x: ("Ranks", Scale::Ranks),
            y: (LATENCY, Scale::Decades),
            curves: files
                .iter()
                .map(|&file| (Pen(file), points(file)))
                .collect(),
        }],
    }
}

fn ranks(count: usize) -> String {
    format!("{count} rank{}", if count == 1 { "" } else { "s" })
}

/// The points that can be drawn, from left to right.
fn curve(points: impl Iterator<Item = (f64, f64)>) -> Vec<(f64, f64)> {
    let mut points: Vec<_> = points
        .filter(|(x, y)| DRAWABLE.contains(x) && DRAWABLE.contains(y))
        .collect();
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
