//! The tables that `rmpi-bench` and IMB print.

use super::number;
use crate::report::Table;

pub fn tables(text: &str) -> Result<Vec<Table>, String> {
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
