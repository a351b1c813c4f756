//! The files that the ranks' output goes to, beside or in place of the launcher's streams.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::labels::{Job, Style, Writer};
use crate::cli::JobOptions;
use crate::protocol::Stream;

#[derive(Clone)]
enum Layout {
    /// `DIR/JOB/rank.N/stdout`, as Open MPI 4 has it.
    Directory(PathBuf),
    /// `PREFIX.JOB.N.out`
    Prefix(String),
    /// One of Hydra's patterns, which several ranks may share. Its lines keep their labels.
    Pattern(String),
}

#[derive(Clone)]
pub struct Files {
    /// By stream, with whether the output also goes to the launcher's own.
    targets: [Option<(Layout, bool)>; 2],
    /// The jobs and ranks, by stream, whose last output did not end a line.
    unfinished: HashSet<(u32, u32, Stream)>,
}

impl Files {
    pub fn new(options: &JobOptions) -> Files {
        let split = |argument: &OsStr| match argument.as_bytes().strip_suffix(b":nocopy") {
            Some(path) => (PathBuf::from(OsStr::from_bytes(path)), false),
            None => (argument.into(), true),
        };
        let directory = options
            .output_filename
            .as_ref()
            .map(|it| split(it.as_ref()));
        let prefix = options.output_prefix.as_ref().map(|it| split(it.as_ref()));
        let both = (directory.map(|(path, copies)| (Layout::Directory(path), copies)))
            .or(prefix.map(|(path, copies)| (Layout::Prefix(path.display().to_string()), copies)));
        let target = |pattern: &Option<String>| {
            (pattern.clone().map(|it| (Layout::Pattern(it), false))).or(both.clone())
        };
        Files {
            targets: [&options.outfile_pattern, &options.errfile_pattern].map(target),
            unfinished: HashSet::new(),
        }
    }

    pub fn saves(&self, stream: Stream) -> bool {
        self.targets[stream as usize].is_some()
    }

    /// Whether the stream goes to the launcher's own.
    pub fn shows(&self, stream: Stream) -> bool {
        (self.targets[stream as usize].as_ref()).is_none_or(|(_, copies)| *copies)
    }

    pub fn create(&self, job: &Job) -> Result<()> {
        for (stream, target) in Stream::BOTH.into_iter().zip(&self.targets) {
            let Some((layout, _)) = target else { continue };
            let mut is_shared_with_earlier = false;
            if let Layout::Pattern(pattern) = layout {
                ensure!(
                    !pattern.contains("%t"),
                    "a file's pattern cannot hold %t; use %r, %h, %p or %g"
                );
                is_shared_with_earlier = job.number > 1 && !pattern.contains("%g");
            }
            for rank in 0..job.hosts.len() as u32 {
                let path = layout.path(Writer { job, rank, stream });
                let mut open = File::options();
                open.create(true)
                    .write(true)
                    .truncate(!is_shared_with_earlier);
                (path.parent().map_or(Ok(()), fs::create_dir_all))
                    .and_then(|()| open.open(&path))
                    .with_context(|| format!("cannot create the output file {}", path.display()))?;
            }
        }
        Ok(())
    }

    /// Opens the file each time, since a job may have more ranks than we may have open files.
    pub fn append(&mut self, writer: Writer, style: &Style, bytes: &[u8]) -> io::Result<()> {
        let Some((layout, _)) = &self.targets[writer.stream as usize] else {
            return Ok(());
        };
        let (mut labelled, mut bytes) = (Vec::new(), bytes);
        if matches!(layout, Layout::Pattern(_)) && style.has_labels() {
            let key = (writer.job.number, writer.rank, writer.stream);
            style.write(writer, !self.unfinished.remove(&key), bytes, &mut labelled);
            self.unfinished
                .extend(bytes.last().filter(|it| **it != b'\n').map(|_| key));
            bytes = &labelled;
        }
        File::options()
            .append(true)
            .open(layout.path(writer))?
            .write_all(bytes)
    }
}

impl Layout {
    fn path(&self, writer: Writer) -> PathBuf {
        let (job, rank, stream) = (writer.job.number, writer.rank, writer.stream.name());
        let digits = writer.job.hosts.len().to_string().len();
        match self {
            Layout::Directory(it) => it.join(format!("{job}/rank.{rank:0digits$}/{stream}")),
            Layout::Prefix(it) => format!("{it}.{job}.{rank:0digits$}.{}", &stream[3..]).into(),
            Layout::Pattern(it) => writer.expand(it).into(),
        }
    }
}
