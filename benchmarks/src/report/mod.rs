//! Everything that rank 0 writes: tables as they grow, result files and the progress line.

mod progress;
mod results;
mod text;

use std::collections::HashSet;
use std::io::{self, Write};
use std::time::SystemTime;

pub use results::{CSV_COLUMNS, FORMAT_VERSION, Results, Table};

use crate::Failure;
use crate::options::{Destination, Options};
use crate::suites::Choice;
use progress::Progress;

pub struct Report {
    results: Results,
    json: Option<Destination>,
    csv: Option<Destination>,
    progress: Option<Progress>,
    benchmarks: usize,
    benchmarks_begun: usize,
}

impl Report {
    pub fn open(
        options: &Options,
        arguments: &[String],
        mut hosts: Vec<String>,
        chosen: &[Choice],
    ) -> Result<Report, Failure> {
        // Finds a bad path before the run, and leaves earlier results there until we have new ones.
        for destination in [&options.json, &options.csv] {
            if let Some(Destination::File(path)) = destination {
                let opened = std::fs::File::options()
                    .append(true)
                    .create(true)
                    .open(path);
                opened.map_err(|error| cannot_write(path, error))?;
            }
        }
        let mut seen = HashSet::new();
        hosts.retain(|host| seen.insert(host.clone()));
        let mut report = Report {
            results: Results {
                format_version: FORMAT_VERSION,
                program: concat!("rmpi-bench ", env!("CARGO_PKG_VERSION")).into(),
                date: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
                arguments: arguments.to_vec(),
                hosts,
                checked: options.check,
                tables: Vec::new(),
            },
            json: options.json.clone(),
            csv: options.csv.clone(),
            progress: Progress::open(options.progress),
            benchmarks: chosen.len(),
            benchmarks_begun: 0,
        };
        report.print(&text::preamble(&report.results, options, chosen))?;
        Ok(report)
    }

    pub fn next_benchmark(&mut self) {
        self.benchmarks_begun += 1;
    }

    pub fn progress(
        &mut self,
        benchmark: &str,
        bytes: usize,
        sizes_done: usize,
        sizes: usize,
    ) -> io::Result<()> {
        let Some(progress) = &mut self.progress else {
            return Ok(());
        };
        let what = format!(
            "{benchmark} ({} of {}), {bytes} bytes",
            self.benchmarks_begun, self.benchmarks
        );
        progress.show(sizes_done as f64 / sizes as f64, &what)
    }

    pub fn note(&mut self, note: &str) -> io::Result<()> {
        if self.prints_tables() {
            self.print(&format!("\n# {note}\n"))
        } else {
            self.erase_progress()?;
            writeln!(io::stderr(), "rmpi-bench: {note}")
        }
    }

    pub fn heading(&mut self, table: &Table, idle_ranks: usize) -> io::Result<()> {
        self.print(&text::heading(table, idle_ranks))
    }

    pub fn last_row(&mut self, table: &Table) -> io::Result<()> {
        table
            .rows
            .last()
            .map_or(Ok(()), |row| self.print(&text::row(table, row)))
    }

    /// Takes the tables of one sweep, of which the first was printed as it grew. The files are
    /// brought up to date, so that an interrupted run keeps its finished tables.
    pub fn add(&mut self, tables: Vec<Table>) -> Result<(), Failure> {
        for table in tables.iter().skip(1) {
            self.heading(table, 0)?;
            table
                .rows
                .iter()
                .try_for_each(|row| self.print(&text::row(table, row)))?;
        }
        self.results.tables.extend(tables);
        for (destination, contents) in self.stored_forms()? {
            if let Destination::File(path) = destination {
                std::fs::write(path, contents).map_err(|error| cannot_write(path, error))?;
            }
        }
        Ok(())
    }

    pub fn close(mut self) -> Result<(), Failure> {
        if self.results.tables.is_empty() {
            return Err("no benchmark could run on this number of ranks; try 2, 4 or 8".into());
        }
        if self.results.checked {
            self.note("-check: every byte arrived intact.")?;
        }
        self.print("\n# All processes entering MPI_Finalize\n\n")?;
        for (destination, contents) in self.stored_forms()? {
            if *destination == Destination::StandardOutput {
                io::stdout().write_all(contents.as_bytes())?;
            }
        }
        Ok(())
    }

    fn stored_forms(&self) -> Result<Vec<(&Destination, String)>, Failure> {
        let mut forms = Vec::new();
        if let Some(destination) = &self.json {
            forms.push((destination, self.results.to_json()?));
        }
        if let Some(destination) = &self.csv {
            forms.push((destination, self.results.to_csv()));
        }
        Ok(forms)
    }

    fn prints_tables(&self) -> bool {
        ![&self.json, &self.csv].contains(&&Some(Destination::StandardOutput))
    }

    fn erase_progress(&mut self) -> io::Result<()> {
        self.progress.as_mut().map_or(Ok(()), Progress::erase)
    }

    fn print(&mut self, text: &str) -> io::Result<()> {
        self.erase_progress()?;
        if self.prints_tables() {
            io::stdout().write_all(text.as_bytes())
        } else {
            Ok(())
        }
    }
}

fn cannot_write(path: &str, error: io::Error) -> String {
    format!("cannot write the results to {path}: {error}")
}
