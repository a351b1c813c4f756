//! The results of a run, and the stored formats: JSON and CSV.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

/// Of both formats. It rises when a field changes its meaning or goes away.
pub const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Results {
    pub format_version: u32,
    pub program: String,
    pub date: String,
    pub arguments: Vec<String>,
    /// Each host once, in the order of their first ranks.
    pub hosts: Vec<String>,
    pub checked: bool,
    pub tables: Vec<Table>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub suite: String,
    pub benchmark: String,
    /// Ranks in a group.
    pub processes: usize,
    /// Groups that ran at once.
    pub groups: usize,
    /// The group that the table is about, if it is not about all.
    pub group: Option<usize>,
    pub mode: Option<String>,
    /// Named as in the printed table.
    pub columns: Vec<String>,
    #[serde(serialize_with = "whole_numbers_as_integers")]
    pub rows: Vec<Vec<f64>>,
}

impl Table {
    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns
            .iter()
            .position(|column| column.eq_ignore_ascii_case(name))
    }
}

fn whole_numbers_as_integers<S: serde::Serializer>(
    rows: &[Vec<f64>],
    out: S,
) -> Result<S::Ok, S::Error> {
    let number = |&value: &f64| match value as u64 {
        whole if whole as f64 == value => serde_json::Value::from(whole),
        _ => serde_json::Value::from(value),
    };
    out.collect_seq(
        rows.iter()
            .map(|row| row.iter().map(number).collect::<Vec<_>>()),
    )
}

/// Every printed column, with its name in a CSV file.
pub const CSV_COLUMNS: &[(&str, &str)] = &[
    ("#bytes", "bytes"),
    ("#repetitions", "repetitions"),
    ("t[usec]", "t_usec"),
    ("t_min[usec]", "t_min_usec"),
    ("t_max[usec]", "t_max_usec"),
    ("t_avg[usec]", "t_avg_usec"),
    ("Mbytes/sec", "mbytes_per_sec"),
    ("Msg/sec", "messages_per_sec"),
    ("t_ovrl[usec]", "t_ovrl_usec"),
    ("t_pure[usec]", "t_pure_usec"),
    ("t_CPU[usec]", "t_cpu_usec"),
    ("overlap[%]", "overlap_percent"),
];

impl Results {
    pub fn to_json(&self) -> serde_json::Result<String> {
        serde_json::to_string_pretty(self).map(|text| text + "\n")
    }

    /// One line a row, under one header for all benchmarks. No field holds text from the user, so
    /// none needs quoting.
    pub fn to_csv(&self) -> String {
        let mut text = String::from("format_version,suite,benchmark,processes,groups,group,mode");
        CSV_COLUMNS
            .iter()
            .for_each(|(_, name)| text.extend([",", name]));
        text.push('\n');
        for table in &self.tables {
            let Table {
                suite,
                benchmark,
                processes,
                groups,
                ..
            } = table;
            let group = table
                .group
                .map(|group| group.to_string())
                .unwrap_or_default();
            let mode = table.mode.as_deref().unwrap_or_default();
            for row in &table.rows {
                let _ = write!(
                    text,
                    "{FORMAT_VERSION},{suite},{benchmark},{processes},{groups},{group},{mode}"
                );
                for (printed, _) in CSV_COLUMNS {
                    text.push(',');
                    text.extend(table.column(printed).map(|column| row[column].to_string()));
                }
                text.push('\n');
            }
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn csv_has_a_place_for_every_column() {
        let benchmarks = crate::suites::ALL.iter().flat_map(|suite| suite.benchmarks);
        for name in benchmarks.flat_map(|benchmark| benchmark.columns.names) {
            assert!(
                CSV_COLUMNS.iter().any(|(printed, _)| printed == name),
                "{name}"
            );
        }
    }
}
