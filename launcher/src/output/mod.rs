//! Where the ranks' output and the launcher's own messages go.

mod files;
mod labels;
mod lines;
mod sink;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};

use anyhow::Result;

use crate::cli::JobOptions;
use crate::protocol::{Source, Stream};
use crate::supervisor::Events;
use files::Files;
use labels::{Job, Style};

/// The credit of each stream, which bounds the launcher's memory: 32 MiB for the whole job, but no
/// less than 8 KiB a stream.
fn window(ranks: usize) -> usize {
    ((16 << 20) / ranks).clamp(8 << 10, 512 << 10)
}

enum Item {
    Output(Source, Vec<u8>),
    Job(Arc<Job>),
    /// Whole lines of the launcher's own. The last come after everything that the ranks wrote.
    Text {
        text: String,
        is_last: bool,
    },
}

/// Dropping it lets each sink finish, and then send `Event::OutputDone`.
pub struct Output {
    /// Standard output's, then standard error's, unless the two are one file.
    sinks: Vec<Sender<Item>>,
    merges_stderr: bool,
    files: Files,
    window: usize,
}

impl Output {
    pub fn start(options: &JobOptions, ranks: usize, events: &Events) -> Result<Output> {
        let (files, style) = (Files::new(options), Style::new(options));
        let (stdout, stderr) = (io::stdout(), io::stderr());
        let identity = |fd: BorrowedFd| {
            rustix::fs::fstat(fd)
                .ok()
                .map(|stat| (stat.st_dev, stat.st_ino))
        };
        let mut fds = vec![stdout.as_fd(), stderr.as_fd()];
        fds.dedup_by_key(|fd| identity(*fd));
        let mut sinks = Vec::new();
        for fd in fds {
            let (sender, items) = channel();
            let sink = sink::Sink::new(
                fd.try_clone_to_owned()?,
                style.clone(),
                files.clone(),
                window(ranks),
                events.clone(),
            );
            std::thread::Builder::new().spawn(move || sink.run(items))?;
            sinks.push(sender);
        }
        Ok(Output {
            sinks,
            merges_stderr: options.merge_stderr_to_stdout,
            files,
            window: window(ranks),
        })
    }

    pub fn window(&self) -> usize {
        self.window
    }

    pub fn saves_stdout(&self) -> bool {
        self.files.saves(Stream::Stdout)
    }

    /// Jobs come in the order of their numbers. Each rank has an index into `host_names`.
    pub fn add_job(
        &self,
        number: u32,
        first: u32,
        hosts: &[u32],
        host_names: &[String],
    ) -> Result<()> {
        let job = Arc::new(Job {
            number,
            first,
            hosts: hosts.into(),
            host_names: host_names.into(),
        });
        self.files.create(&job)?;
        self.sinks
            .iter()
            .for_each(|sink| _ = sink.send(Item::Job(job.clone())));
        Ok(())
    }

    pub fn sink_count(&self) -> usize {
        self.sinks.len()
    }

    pub fn forward(&self, source: Source, bytes: Vec<u8>) {
        let stream = if self.merges_stderr {
            Stream::Stdout
        } else {
            source.stream
        };
        self.send(stream, Item::Output(source, bytes));
    }

    /// Writes whole lines of the launcher's own.
    pub fn print(&self, stream: Stream, text: String) {
        self.send(
            stream,
            Item::Text {
                text,
                is_last: false,
            },
        );
    }

    /// Writes `text` to standard error after all else.
    pub fn finish(self, text: String) {
        if !text.is_empty() {
            self.send(
                Stream::Stderr,
                Item::Text {
                    text,
                    is_last: true,
                },
            );
        }
    }

    fn send(&self, stream: Stream, item: Item) {
        // A sink outlives its sender.
        let _ = self.sinks[(stream as usize).min(self.sinks.len() - 1)].send(item);
    }
}
