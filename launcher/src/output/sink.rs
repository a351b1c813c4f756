//! A thread that writes to one of the launcher's own streams. Only it blocks when the reader is slow,
//! and ranks get their credit back only for what it has written.

use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use super::labels::{Job, Style, Writer};
use super::lines::{Lines, Page};
use super::{Files, Item};
use crate::protocol::Source;
use crate::supervisor::{Event, Events};

pub struct Sink {
    fd: OwnedFd,
    lines: Lines,
    page: Draft,
    files: Files,
    window: usize,
    events: Events,
    has_failed: bool,
}

/// Output that is ready to be written, and the credit that each source has earned.
struct Draft {
    style: Style,
    jobs: Vec<Arc<Job>>,
    bytes: Vec<u8>,
    earned: HashMap<Source, usize>,
    /// The sources that have earned some since the last write.
    recent: Vec<Source>,
    /// Those that have ended since then.
    ended: Vec<Source>,
}

impl Sink {
    pub fn new(fd: OwnedFd, style: Style, files: Files, window: usize, events: Events) -> Sink {
        // Someone at a terminal would rather see a line broken than wait.
        let patience = Duration::from_secs(if fd.is_terminal() { 1 } else { 5 });
        let breaks_lines = fd.is_terminal() || style.has_labels();
        let page = Draft {
            style,
            jobs: Vec::new(),
            bytes: Vec::new(),
            earned: HashMap::new(),
            recent: Vec::new(),
            ended: Vec::new(),
        };
        Sink {
            fd,
            lines: Lines::new(window / 2, patience, breaks_lines),
            page,
            files,
            window,
            events,
            has_failed: false,
        }
    }

    pub fn run(mut self, items: Receiver<Item>) {
        loop {
            let pause = if self.lines.is_holding() {
                Duration::from_millis(50)
            } else {
                Duration::MAX
            };
            match items.recv_timeout(pause) {
                Ok(item) => self.take(item),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            // Time spent blocked on the reader must not count against a line whose end has arrived.
            items.try_iter().take(1024).for_each(|item| self.take(item));
            self.lines.advance(Instant::now(), &mut self.page);
            self.write();
        }
        self.lines.flush(false, Instant::now(), &mut self.page);
        self.write();
        self.events.send(Event::OutputDone);
    }

    fn take(&mut self, item: Item) {
        let now = Instant::now();
        match item {
            Item::Job(job) => self.page.jobs.push(job),
            Item::Output(source, bytes) => {
                if bytes.is_empty() {
                    self.page.ended.push(source);
                }
                let writer = writer(&self.page.jobs, source);
                if let Err(error) = self.files.append(writer, &self.page.style, &bytes) {
                    self.fail(error);
                }
                if !self.files.shows(source.stream) {
                    self.page.earn(source, bytes.len());
                } else {
                    self.lines.push(source, &bytes, now);
                }
            }
            Item::Text { text, is_last } => {
                if is_last {
                    self.lines.flush(true, now, &mut self.page);
                }
                self.lines.advance(now, &mut self.page);
                self.lines.take_floor(&mut self.page);
                self.page.bytes.extend(text.as_bytes());
            }
        }
    }

    fn write(&mut self) {
        if let Err(error) = write_all(&self.fd, &self.page.bytes) {
            self.fail(error);
        }
        self.page.bytes.clear();
        for source in self.page.ended.drain(..) {
            self.page.earned.remove(&source);
        }
        for source in self.page.recent.drain(..) {
            if let Some(earned) = self
                .page
                .earned
                .get_mut(&source)
                .filter(|bytes| **bytes >= self.window / 4)
            {
                self.events.send(Event::Written {
                    source,
                    bytes: std::mem::take(earned),
                });
            }
        }
    }

    fn fail(&mut self, error: io::Error) {
        if !std::mem::replace(&mut self.has_failed, true) {
            self.events.send(Event::OutputFailed(error));
        }
    }
}

fn writer(jobs: &[Arc<Job>], Source { rank, stream }: Source) -> Writer<'_> {
    let job = &jobs[jobs.partition_point(|it| it.first <= rank) - 1];
    Writer {
        job,
        rank: rank - job.first,
        stream,
    }
}

impl Draft {
    fn earn(&mut self, source: Source, bytes: usize) {
        *self.earned.entry(source).or_default() += bytes;
        if self.recent.last() != Some(&source) {
            self.recent.push(source);
        }
    }
}

impl Page for Draft {
    fn write(&mut self, source: Source, starts_line: bool, bytes: &[u8]) {
        self.earn(source, bytes.len());
        (self.style).write(
            writer(&self.jobs, source),
            starts_line,
            bytes,
            &mut self.bytes,
        );
    }

    fn break_line(&mut self) {
        self.bytes.push(b'\n');
    }
}

/// Another process may have made the shared descriptor non-blocking.
fn write_all(fd: &OwnedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(fd, bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(Errno::AGAIN | Errno::INTR) => {
                let _ = poll(&mut [PollFd::new(fd, PollFlags::OUT)], None);
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
