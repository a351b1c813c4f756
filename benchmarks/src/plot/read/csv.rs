//! What `rmpi-bench -csv` writes, also after a spreadsheet has saved it again.

use std::collections::HashMap;

use csv::{ReaderBuilder, StringRecord, Trim};
use serde::Deserialize;

use super::{check_version, number};
use crate::report::{CSV_COLUMNS, Table};

/// The cells that say which table a row is of.
#[derive(Deserialize)]
struct Heading {
    format_version: u32,
    benchmark: String,
    processes: usize,
    groups: usize,
    group: Option<usize>,
    mode: Option<String>,
}

#[derive(Clone, Copy)]
pub struct Start {
    /// How many lines lie above the header.
    line: usize,
    delimiter: u8,
}

/// `None` if the text has no header of ours.
pub fn start(text: &str) -> Option<Start> {
    let is_header = |line: &str| line.to_ascii_lowercase().contains("format_version");
    let (line, header) = text.lines().enumerate().find(|(_, line)| is_header(line))?;
    let delimiter = header.bytes().find(|byte| b",;\t".contains(byte))?;
    Some(Start { line, delimiter })
}

pub fn tables(text: &str, start: Start) -> Result<Vec<Table>, String> {
    let body: String = text.split_inclusive('\n').skip(start.line).collect();
    let mut reader = ReaderBuilder::new()
        .delimiter(start.delimiter)
        .flexible(true)
        .trim(Trim::All)
        .from_reader(body.as_bytes());
    let header = reader.headers().map_err(|error| error.to_string())?;
    let header: StringRecord = header.iter().map(str::to_ascii_lowercase).collect();
    let mut tables: Vec<Table> = Vec::new();
    for record in reader.records() {
        let record = record.map_err(|error| error.to_string())?;
        if record.iter().all(str::is_empty) {
            continue;
        }
        let line = start.line as u64 + record.position().map_or(0, csv::Position::line);
        let next =
            table_of_one_row(&header, &record).map_err(|why| format!("line {line}: {why}"))?;
        match tables
            .last_mut()
            .filter(|last| is_continued_by(last, &next))
        {
            Some(last) => last.rows.extend(next.rows),
            None => tables.push(next),
        }
    }
    Ok(tables)
}

fn table_of_one_row(header: &StringRecord, record: &StringRecord) -> Result<Table, String> {
    if record.len() != header.len() {
        return Err(format!(
            "it has {} cells, and the header {}",
            record.len(),
            header.len()
        ));
    }
    let heading: Heading = (record.deserialize(Some(header)))
        .map_err(|error| format!("it is not as rmpi-bench -csv writes it: {error}"))?;
    check_version(heading.format_version)?;
    let cells: HashMap<_, _> = header.iter().zip(record).collect();
    let (mut columns, mut row) = (Vec::new(), Vec::new());
    for &(printed, name) in CSV_COLUMNS {
        if let Some(cell) = cells.get(name).filter(|cell| !cell.is_empty()) {
            columns.push(printed.into());
            row.push(
                number(cell)
                    .ok_or_else(|| format!("{name} is {cell:?}; write a number like 12.5"))?,
            );
        }
    }
    Ok(Table {
        suite: String::new(),
        benchmark: heading.benchmark,
        processes: heading.processes,
        groups: heading.groups,
        group: heading.group,
        mode: heading.mode,
        columns,
        rows: vec![row],
    })
}

fn is_continued_by(table: &Table, next: &Table) -> bool {
    (&table.benchmark, &table.mode, &table.columns) == (&next.benchmark, &next.mode, &next.columns)
        && (table.processes, table.group) == (next.processes, next.group)
}
