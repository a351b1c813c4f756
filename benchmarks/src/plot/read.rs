//! Reads tables back, from our JSON and CSV or from what `rmpi-bench` and IMB print.

use std::collections::HashMap;

use serde::Deserialize;

use crate::report::{CSV_COLUMNS, FORMAT_VERSION, Results, Table};

pub fn file(path: &str) -> Result<Vec<Table>, String> {
    let text = rmpirun::read_text(path.as_ref());
    tables(&text.map_err(|error| format!("cannot read it: {error}"))?)
}

pub fn tables(text: &str) -> Result<Vec<Table>, String> {
    let mut tables = if text.trim_start().starts_with('{') {
        json(text)?
    } else if text
        .lines()
        .find(|line| !line.trim().is_empty())
        .is_some_and(is_csv_header)
    {
        csv(text)?
    } else {
        printed(text)?
    };
    tables.retain(|table| !table.rows.is_empty());
    if tables.is_empty() {
        return Err(
            "it holds no table. Give it the output of IMB or rmpi-bench, or a file of -json or -csv".into(),
        );
    }
    Ok(tables)
}

fn check_version(version: u32) -> Result<(), String> {
    if version != FORMAT_VERSION {
        return Err(format!(
            "it has format version {version} and this rmpi-bench reads {FORMAT_VERSION}: plot it with the one that wrote it"
        ));
    }
    Ok(())
}

fn json(text: &str) -> Result<Vec<Table>, String> {
    #[derive(Deserialize)]
    struct Versioned {
        format_version: u32,
    }
    let not_ours = |error| format!("it is not what rmpi-bench -json writes: {error}");
    let version = serde_json::from_str::<Versioned>(text)
        .map_err(not_ours)?
        .format_version;
    check_version(version)?;
    let tables = serde_json::from_str::<Results>(text)
        .map_err(not_ours)?
        .tables;
    match tables.iter().find(|table| {
        table
            .rows
            .iter()
            .any(|row| row.len() != table.columns.len())
    }) {
        Some(table) => Err(format!(
            "a row of {} does not fit its columns",
            table.benchmark
        )),
        None => Ok(tables),
    }
}

fn is_csv_header(line: &str) -> bool {
    line.contains("format_version")
}

fn csv(text: &str) -> Result<Vec<Table>, String> {
    #[derive(Deserialize)]
    struct Heading {
        format_version: u32,
        benchmark: String,
        processes: usize,
        groups: usize,
        group: Option<usize>,
        mode: Option<String>,
    }
    let not_ours = |error| format!("it is not as rmpi-bench -csv writes it, with commas: {error}");
    let mut reader = csv::ReaderBuilder::new()
        .trim(csv::Trim::All)
        .from_reader(text.as_bytes());
    let header = reader.headers().map_err(not_ours)?.clone();
    let mut tables: Vec<Table> = Vec::new();
    for record in reader.records() {
        let record = record.map_err(not_ours)?;
        if record.iter().all(str::is_empty) {
            continue;
        }
        let heading: Heading = record.deserialize(Some(&header)).map_err(not_ours)?;
        check_version(heading.format_version)?;
        let cells: HashMap<_, _> = header.iter().zip(&record).collect();
        let filled = CSV_COLUMNS.iter().filter_map(|&(printed, name)| {
            Some((printed, *cells.get(name).filter(|cell| !cell.is_empty())?))
        });
        let (columns, words): (Vec<_>, Vec<_>) = filled.unzip();
        let line = record.position().map_or(0, csv::Position::line);
        let row = words.iter().map(number).collect::<Option<_>>();
        let row =
            row.ok_or_else(|| format!("line {line}: write numbers like 12.5, not {words:?}"))?;
        let mut table = Table {
            benchmark: heading.benchmark,
            processes: heading.processes,
            groups: heading.groups,
            group: heading.group,
            mode: heading.mode,
            columns: columns.into_iter().map(String::from).collect(),
            ..Table::default()
        };
        match tables
            .last_mut()
            .filter(|last| is_continued_by(last, &table))
        {
            Some(last) => last.rows.push(row),
            None => {
                table.rows.push(row);
                tables.push(table);
            }
        }
    }
    Ok(tables)
}

fn is_continued_by(table: &Table, next: &Table) -> bool {
    (&table.benchmark, &table.mode, &table.columns) == (&next.benchmark, &next.mode, &next.columns)
        && (table.processes, table.group) == (next.processes, next.group)
}

fn number(word: &&str) -> Option<f64> {
    word.parse().ok().filter(|value: &f64| value.is_finite())
}

fn printed(text: &str) -> Result<Vec<Table>, String> {
    let mut tables: Vec<Table> = Vec::new();
    let mut next = Table {
        benchmark: "Unnamed benchmark".into(),
        groups: 1,
        ..Table::default()
    };
    // Rows follow a header with nothing but blank lines and other programs' messages between.
    let mut in_table = false;
    for (index, line) in text.lines().enumerate() {
        let words: Vec<&str> = line.split_whitespace().collect();
        if words
            .iter()
            .any(|word| word.eq_ignore_ascii_case("#repetitions"))
        {
            let columns = words.iter().map(|&word| word.into()).collect();
            tables.push(Table {
                columns,
                ..next.clone()
            });
            in_table = true;
        } else if let Some(comment) = line.trim_start().strip_prefix('#') {
            in_table &= !read_heading(comment, &mut next);
        } else if let Some(table) = tables.last_mut().filter(|_| in_table) {
            let row = read_row(&words, table.columns.len());
            table
                .rows
                .extend(row.map_err(|why| format!("line {}: {why}", index + 1))?);
        }
    }
    Ok(tables)
}

/// Notes what a comment says of the next table, and tells whether it begins one.
fn read_heading(comment: &str, next: &mut Table) -> bool {
    let number = |word: &str| word.parse().unwrap_or(0);
    match comment.split_whitespace().collect::<Vec<_>>()[..] {
        ["Benchmarking", name, ..] => {
            let benchmark = name.trim_start_matches("Multi-").into();
            *next = Table {
                benchmark,
                groups: 1,
                ..Table::default()
            };
            return true;
        }
        ["#processes", "=", processes, ..] => next.processes = number(processes),
        ["(", groups, "groups", "of", processes, ..] => {
            (next.groups, next.processes) = (number(groups), number(processes))
        }
        ["Group", group] => next.group = group.parse().ok(),
        ["MODE:", mode] => next.mode = Some(mode.into()),
        _ => {}
    }
    false
}

/// `None` for a line that is not a row, or for a size that IMB gave up on.
fn read_row(words: &[&str], columns: usize) -> Result<Option<Vec<f64>>, String> {
    let numbers: Vec<f64> = words.iter().map_while(number).collect();
    match numbers.len() {
        found if found == columns => Ok(Some(numbers)),
        0 | 1 => Ok(None),
        found => Err(format!(
            "expected {columns} numbers like 12.5 and found {found}: {}",
            words.join(" ")
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRINTED: &str = "\
# Benchmarking Unidir_put
# #processes = 2
#    MODE: AGGREGATE
       #bytes #repetitions      t[usec]   Mbytes/sec
            0         1000         0.26         0.00
a warning from the launcher
            8         1000         0.50        16.00 time-out.
           16 out-of-mem.; needed X= 1.001 GB
# Benchmarking Multi-Barrier
# ( 2 groups of 4 processes each running simultaneous )
 #repetitions  t_min[usec]  t_max[usec]  t_avg[usec]
         1000         0.32         0.34         0.33
";

    #[test]
    fn printed_tables_are_read_with_their_headings() {
        let [put, barrier] = &tables(PRINTED).unwrap()[..] else {
            panic!("two tables")
        };
        assert_eq!(
            (&*put.benchmark, put.processes, put.mode.as_deref()),
            ("Unidir_put", 2, Some("AGGREGATE"))
        );
        assert_eq!(
            put.rows,
            [[0.0, 1000.0, 0.26, 0.0], [8.0, 1000.0, 0.5, 16.0]]
        );
        assert_eq!(
            (&*barrier.benchmark, barrier.groups, barrier.processes),
            ("Barrier", 2, 4)
        );
    }

    #[test]
    fn untidy_saving_changes_nothing() {
        let untidy = PRINTED.replace('\n', " \r\n\r").replace("    ", "\t");
        let utf16 = [0xfeff].into_iter().chain(untidy.encode_utf16());
        let saved = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&saved, utf16.flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
        assert_eq!(file(saved.path().to_str().unwrap()), tables(PRINTED));
    }

    #[test]
    fn what_cannot_be_trusted_is_refused() {
        let complaint = |text: &str| tables(text).unwrap_err();
        assert!(complaint(&PRINTED.replace("0.26", "0,26")).starts_with("line 5:"));
        assert!(complaint(r#"{"format_version": 2}"#).contains("format version 2"));
        assert!(complaint("hello").contains("no table"));
    }
}
