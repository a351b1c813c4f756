//! Who wrote some output, in the labels of lines and the names of files.

use std::time::SystemTime;

use crate::cli::JobOptions;
use crate::protocol::Stream;

pub struct Job {
    pub number: u32,
    /// The number of its rank 0 among the ranks of all jobs.
    pub first: u32,
    /// By rank: an index into `host_names`.
    pub hosts: Vec<u32>,
    pub host_names: Vec<String>,
}

/// A source as users know it.
#[derive(Clone, Copy)]
pub struct Writer<'a> {
    pub job: &'a Job,
    pub rank: u32,
    pub stream: Stream,
}

impl Writer<'_> {
    /// Fills in one of Hydra's patterns.
    pub fn expand(self, pattern: &str) -> String {
        let host = self.job.hosts[self.rank as usize];
        let (mut text, mut characters) = (String::new(), pattern.chars());
        while let Some(character) = characters.next() {
            if character != '%' {
                text.push(character);
                continue;
            }
            text += &match characters.next() {
                Some('r') => self.rank.to_string(),
                Some('g') => (self.job.number - 1).to_string(),
                Some('p') => host.to_string(),
                Some('h') => self.job.host_names[host as usize].clone(),
                Some('t') => now(),
                Some('%') | None => "%".into(),
                Some(other) => format!("%{other}"),
            };
        }
        text
    }
}

fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}

#[derive(Clone)]
pub struct Style {
    open_mpi_tags: bool,
    hydra_tags: bool,
    pattern: Option<String>,
    timestamps: bool,
}

impl Style {
    pub fn new(options: &JobOptions) -> Style {
        Style {
            open_mpi_tags: options.tag_output,
            hydra_tags: options.prepend_rank,
            pattern: options.prepend_pattern.clone(),
            timestamps: options.timestamp_output,
        }
    }

    pub fn has_labels(&self) -> bool {
        self.open_mpi_tags || self.hydra_tags || self.pattern.is_some() || self.timestamps
    }

    /// What a line that is written now starts with.
    fn label(&self, writer: Writer) -> String {
        let (job, rank) = (writer.job.number, writer.rank);
        let tag = match (&self.pattern, self.open_mpi_tags, self.hydra_tags) {
            (Some(pattern), ..) => writer.expand(pattern),
            (_, true, _) => format!("[{job},{rank}]<{}>: ", writer.stream.name()),
            (.., true) if job == 1 => format!("[{rank}] "),
            (.., true) => format!("[{job},{rank}] "),
            _ => String::new(),
        };
        if self.timestamps {
            format!("{} {tag}", now())
        } else {
            tag
        }
    }

    /// Adds `bytes` to `out`, with a label before each line.
    pub fn write(&self, writer: Writer, starts_line: bool, bytes: &[u8], out: &mut Vec<u8>) {
        let label = self.label(writer);
        if label.is_empty() {
            return out.extend(bytes);
        }
        for (index, line) in bytes.split_inclusive(|&byte| byte == b'\n').enumerate() {
            if starts_line || index > 0 {
                out.extend(label.as_bytes());
            }
            out.extend(line);
        }
    }
}
