//! One running rank, as its daemon sees it: a process, two sockets and three streams.

use std::io::PipeWriter;
use std::os::fd::OwnedFd;

use rmpi_job::codec::{self, Frames};
use rmpi_job::pmi::LINE_LIMIT;
use rmpi_job::{LauncherMessage, RankMessage};
use rustix::event::PollFd;
use rustix::process::Pid;

use super::port::Port;
use super::uplink::Uplink;
use crate::protocol::{Exit, Inspection, JobPlan, RankPlan, Report, Source, Stage, Stream};

/// More than a pipe holds, and so the end of what a dead rank left in it.
const LEFTOVER_LIMIT: usize = 1 << 20;

pub struct Ports {
    pub pmi: Port,
    pub control: Port,
    /// By [`Stream`].
    pub output: [Port; 2],
    pub input: Port,
    /// Never written to; see [`crate::sys::RankSetup::lifeline`].
    pub _lifeline: PipeWriter,
}

/// Which of a rank's ports is ready.
#[derive(Clone, Copy)]
pub enum Which {
    Pmi,
    Control,
    Output(Stream),
    Input,
}

pub struct Rank {
    /// Among the ranks of all jobs.
    pub number: u32,
    pub job: u32,
    pub program: usize,
    /// `None` once it has been reaped.
    pub process: Option<Pid>,
    pub group: Pid,
    /// The process that last spoke PMI as this rank: `process`, or the program that it wraps.
    pub member: Option<Pid>,
    pub ports: Ports,
    /// Of the pipe that we gave it as standard input.
    pub input_inode: Option<u64>,
    pub unreported_exit: Option<Exit>,
    pub stage: Stage,
    pub is_at_fence: bool,
    pub is_welcomed: bool,
    /// Only the first program that a spawned rank runs meets its parent.
    pub has_parent: bool,
    pub has_aborted: bool,
    pub is_provoked: bool,
    /// By [`Stream`]: the bytes that the launcher will still take.
    credit: [isize; 2],
    pmi_line: Vec<u8>,
    control_frames: Frames,
    /// What has come beside them.
    pub files: Vec<OwnedFd>,
}

impl Rank {
    pub fn new(plan: &RankPlan, process: Pid, ports: Ports, job: &JobPlan) -> Rank {
        Rank {
            number: job.universe.first + plan.rank,
            job: job.universe.job,
            has_parent: job.universe.has_parent,
            program: plan.program,
            process: Some(process),
            group: process,
            member: None,
            input_inode: ports.input.inode(),
            unreported_exit: None,
            ports,
            stage: Stage::Outside,
            is_at_fence: false,
            is_welcomed: false,
            has_aborted: false,
            is_provoked: false,
            credit: [job.output_window as isize; 2],
            pmi_line: Vec::new(),
            control_frames: Frames::default(),
            files: Vec::new(),
        }
    }

    pub fn is(&self, process: Pid) -> bool {
        [self.process, self.member].contains(&Some(process))
    }

    /// Tells the launcher which process the rank is.
    pub fn identify(&self) -> Report {
        let process = self.member.unwrap_or(self.group).as_raw_nonzero().get();
        let (rank, inspection) = (self.number, Inspection::Process(process as u32));
        Report::Inspected { rank, inspection }
    }

    /// Whether it has ended, that is reported, and nothing that it started can still write.
    pub fn is_over(&self) -> bool {
        self.process.is_none()
            && self.unreported_exit.is_none()
            && !self.ports.output.iter().any(Port::is_open)
    }

    /// Gives the rank new sockets, for a program that did not inherit the first.
    pub fn reconnect(&mut self, pmi: Port, control: Port) {
        (self.ports.pmi, self.ports.control) = (pmi, control);
        (self.pmi_line, self.control_frames) = Default::default();
        self.is_welcomed = false;
    }

    pub fn interests(&self) -> impl Iterator<Item = (Which, PollFd<'_>)> {
        let output = |stream: Stream| {
            let has_credit = self.credit[stream as usize] > 0;
            (
                Which::Output(stream),
                self.ports.output[stream as usize].interest(has_credit),
            )
        };
        let all = [
            output(Stream::Stdout),
            output(Stream::Stderr),
            (Which::Control, self.ports.control.interest(true)),
            (
                Which::Pmi,
                self.ports.pmi.interest(!self.ports.pmi.has_unsent()),
            ),
            (Which::Input, self.ports.input.interest(false)),
        ];
        all.into_iter()
            .filter_map(|(which, interest)| Some((which, interest?)))
    }

    /// The PMI requests that have arrived whole. A line past the limit closes the socket.
    pub fn pmi_requests(&mut self, buffer: &mut [u8]) -> Vec<String> {
        self.ports.pmi.flush();
        if !self.stage.is_in_job() {
            let Some(sender) = self.ports.pmi.next_sender() else {
                return Vec::new();
            };
            self.member = Some(sender);
        }
        self.pmi_line.extend(self.ports.pmi.read(buffer));
        let whole = self
            .pmi_line
            .iter()
            .rposition(|&byte| byte == b'\n')
            .map_or(0, |end| end + 1);
        let requests = String::from_utf8_lossy(&self.pmi_line[..whole])
            .lines()
            .map(String::from)
            .collect();
        self.pmi_line.drain(..whole);
        if self.pmi_line.len() > LINE_LIMIT {
            self.ports.pmi.close();
        }
        requests
    }

    /// The control messages that have arrived whole, less any from a later version.
    pub fn messages(&mut self, buffer: &mut [u8]) -> Vec<RankMessage> {
        self.ports.control.flush();
        let mut messages = Vec::new();
        while let bytes @ [_, ..] = self.ports.control.read_with_files(buffer, &mut self.files) {
            self.control_frames.extend(bytes);
            while let Ok(Some(body)) = self.control_frames.next_body() {
                messages.extend(codec::decode(body).ok());
            }
            if self.control_frames.next_body().is_err() {
                self.ports.control.close();
            }
        }
        messages
    }

    pub fn tell(&mut self, message: &LauncherMessage) {
        if self.is_welcomed
            && let Ok(frame) = codec::frame(message)
        {
            self.ports.control.send(&frame);
        }
    }

    pub fn grant(&mut self, stream: Stream, bytes: usize) {
        self.credit[stream as usize] += bytes as isize;
    }

    /// Forwards one read of a stream, within its credit.
    pub fn forward(&mut self, stream: Stream, buffer: &mut [u8], uplink: &mut Uplink) {
        let room = self.credit[stream as usize].clamp(1, buffer.len() as isize) as usize;
        self.forward_once(stream, &mut buffer[..room], uplink);
    }

    /// Forwards what a dead rank wrote last, credit or none, so that it comes before news of its death.
    pub fn forward_leftovers(&mut self, buffer: &mut [u8], uplink: &mut Uplink) {
        for stream in Stream::BOTH {
            let mut total = 0;
            while total < LEFTOVER_LIMIT
                && let count @ 1.. = self.forward_once(stream, buffer, uplink)
            {
                total += count;
            }
        }
    }

    fn forward_once(&mut self, stream: Stream, buffer: &mut [u8], uplink: &mut Uplink) -> usize {
        let port = &mut self.ports.output[stream as usize];
        let was_open = port.is_open();
        let bytes = port.read(buffer);
        if !bytes.is_empty() || was_open != port.is_open() {
            let source = Source {
                rank: self.number,
                stream,
            };
            uplink.report(&Report::Output {
                source,
                bytes: bytes.to_vec().into(),
            });
        }
        self.credit[stream as usize] -= bytes.len() as isize;
        bytes.len()
    }
}
