//! Reads tables back, from our JSON and CSV or from what `rmpi-bench` and IMB print.

mod csv;
mod printed;

use serde::Deserialize;

use crate::report::{FORMAT_VERSION, Results, Table};

pub fn file(path: &str) -> Result<Vec<Table>, String> {
    let text = rmpirun::read_text(path.as_ref());
    tables(&text.map_err(|error| format!("cannot read it: {error}"))?)
}

pub fn tables(text: &str) -> Result<Vec<Table>, String> {
    let mut tables = if text.trim_start().starts_with('{') {
        json(text)?
    } else if let Some(start) = csv::start(text) {
        csv::tables(text, start)?
    } else {
        printed::tables(text)?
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

fn number(word: &&str) -> Option<f64> {
    word.parse().ok().filter(|value: &f64| value.is_finite())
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
    fn csv_is_read_as_spreadsheets_save_it() {
        let clean = "format_version,benchmark,processes,groups,bytes,t_usec\n\
                     1,PingPong,2,1,8,0.5\n1,PingPong,2,1,16,0.75\n";
        let read = tables(clean).unwrap();
        assert_eq!(read[0].rows, [[8.0, 0.5], [16.0, 0.75]]);
        for saved in [
            clean.replace(',', ";"),
            clean.replace(',', "\t").replace('\n', "\n \n"),
            format!(
                "A title,,\n{}",
                clean.replace("format_version", "\"Format_Version\"")
            ),
        ] {
            assert_eq!(tables(&saved).unwrap(), read, "{saved}");
        }
        for damaged in [
            clean.replace(",0.75", ""),
            clean.replace(',', ";").replace(".75", ",75"),
        ] {
            assert!(
                tables(&damaged).unwrap_err().starts_with("line 3:"),
                "{damaged}"
            );
        }
    }

    #[test]
    fn what_cannot_be_trusted_is_refused() {
        let complaint = |text: &str| tables(text).unwrap_err();
        assert!(complaint(&PRINTED.replace("0.26", "0,26")).starts_with("line 5:"));
        assert!(complaint(r#"{"format_version": 2}"#).contains("format version 2"));
        assert!(complaint("hello").contains("no table"));
    }
}
