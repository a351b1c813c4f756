//! The job as the launcher holds it, and the things that can be done to it.

use std::collections::{BTreeMap, HashSet};
use std::io::Write;

use rmpi_job::LauncherMessage;

use super::Events;
use super::verdict::{Failure, Verdict};
use super::worlds::{World, title};
use crate::channel::Frame;
use crate::link::Link;
use crate::output::Output;
use crate::placement::Placed;
use crate::protocol::{Audience, Order, Stream};
use crate::request::Request;

pub struct Job {
    pub request: Request,
    /// Those of all its worlds, by number. Empty until the ranks start.
    pub ranks: Vec<Placed>,
    /// The process id of each that has started, on its host.
    pub processes: BTreeMap<u32, u32>,
    /// The number of each world's rank 0.
    pub(super) firsts: Vec<u32>,
    pub worlds: BTreeMap<u32, World>,
    /// By host; a link leaves when it closes.
    pub(super) links: BTreeMap<usize, Link>,
    /// `None` until the ranks start.
    pub(super) output: Option<Output>,
    pub(super) verdict: Verdict,
    pub(super) is_stopping: bool,
    /// The ranks that hold a part of the profile or the trace.
    pub(super) recording: HashSet<u32>,
    pub(super) events: Events,
}

impl Job {
    /// The world of a rank, and its rank there.
    pub fn locate(&self, rank: u32) -> (u32, u32) {
        let world = self.firsts.partition_point(|&first| first <= rank);
        (world as u32, rank - self.firsts[world - 1])
    }

    pub(super) fn is_running(&self, rank: u32) -> bool {
        let (world, rank) = self.locate(rank);
        self.worlds
            .get(&world)
            .is_some_and(|it| !it.fence.is_gone(rank))
    }

    /// "rank 1 on b", or "rank 1 of job 2 on b"
    pub fn name_rank(&self, rank: u32) -> String {
        let host = &self.request.hosts[self.ranks[rank as usize].host].name;
        match self.locate(rank) {
            (1, rank) => format!("rank {rank} on {host}"),
            (world, rank) => format!("rank {rank} of job {world} on {host}"),
        }
    }

    /// The job's command lines, as a heading.
    pub fn title(&self) -> String {
        title(self.request.parts.iter().map(|part| &part.program))
    }

    /// Writes whole lines to standard error, between those of the ranks.
    pub fn print(&self, text: String) {
        match &self.output {
            Some(output) => output.print(Stream::Stderr, text),
            None => drop(std::io::stderr().write_all(text.as_bytes())),
        }
    }

    /// Only ranks that have joined get it.
    pub fn tell(&mut self, audience: Audience, message: LauncherMessage) {
        let order = Order::Tell(audience, message);
        match audience {
            Audience::Rank(rank) => self.order(self.ranks[rank as usize].host, &order),
            _ => self.order_all(&order),
        }
    }

    /// Says of how many ranks stacks are to be expected.
    pub fn ask_for_stacks(&mut self) -> usize {
        self.order_all(&Order::ReadStacks);
        self.processes
            .keys()
            .filter(|&&rank| self.is_running(rank))
            .count()
    }

    /// Ends the job with this status, unless it has already failed. `reason` is printed last.
    pub fn end(&mut self, status: u8, reason: String) {
        self.fail(Failure::of_launcher(status, reason));
    }

    pub(super) fn fail(&mut self, failure: Failure) {
        self.verdict.record(failure);
        self.stop();
    }

    pub(super) fn stop(&mut self) {
        if !std::mem::replace(&mut self.is_stopping, true) {
            self.flush_and_stop();
            self.links.values().for_each(Link::stop_waiting);
        }
    }

    pub(super) fn order(&mut self, host: usize, order: &Order) {
        self.order_each(&[host], order);
    }

    pub(super) fn order_all(&mut self, order: &Order) {
        self.order_each(&Vec::from_iter(self.links.keys().copied()), order);
    }

    pub(super) fn order_world(&mut self, world: u32, order: &Order) {
        let hosts = self.worlds.get(&world).map(|it| it.hosts.clone());
        self.order_each(&hosts.unwrap_or_default(), order);
    }

    pub(super) fn order_each(&mut self, hosts: &[usize], order: &Order) {
        if let Some(frame) = self.encode(order) {
            let links = hosts.iter().filter_map(|host| self.links.get(host));
            links.for_each(|link| link.send(frame.clone()));
        }
    }

    fn encode(&mut self, order: &Order) -> Option<Frame> {
        Frame::new(order)
            .map_err(|error| self.end(1, format!("{error:#}")))
            .ok()
    }
}
