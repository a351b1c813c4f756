//! From open links to running ranks. No rank starts until every host has answered.

use anyhow::{Result, ensure};

use super::events::Alarm;
use super::input::Input;
use super::worlds::Recipe;
use super::{Supervisor, TICK};
use crate::output::Output;
use crate::placement::{self, Placed};
use crate::protocol::{Readers, Stream};
use crate::request::Request;
use crate::topology::format_list;

impl Supervisor {
    pub(super) fn start_if_ready(&mut self) {
        if !self.pending.is_empty() || self.job.is_stopping {
            return;
        }
        let started = match self.patron {
            Some(_) => self.start_serving(),
            None => self.start_ranks(),
        };
        match started {
            Ok(()) => self.events.set_alarm(Alarm::Tick, TICK),
            Err(error) => self.job.end(1, format!("{error:#}")),
        }
    }

    /// The patron counts as the first job, and takes a slot.
    fn start_serving(&mut self) -> Result<()> {
        let output = Output::start(&self.job.request.options, 1, &self.events)?;
        output.add_job(1, 0, &[], &[])?;
        self.job.output = Some(output);
        self.job.firsts.push(0);
        for (host, capacity) in self
            .job
            .request
            .hosts
            .iter()
            .zip(&mut self.hosts.capacities)
        {
            capacity.load += u32::from(host.is_local);
        }
        Ok(())
    }

    pub(super) fn name_pending_hosts(&self) {
        if self.pending.is_empty() || self.job.is_stopping {
            return;
        }
        let hosts = &self.job.request.hosts;
        let mut names: Vec<String> = self
            .pending
            .iter()
            .take(10)
            .map(|&host| hosts[host].name.clone())
            .collect();
        if self.pending.len() > names.len() {
            names.push(format!("and {} more", self.pending.len() - names.len()));
        }
        self.job
            .print(format!("rmpirun: still waiting for {}\n", names.join(", ")));
    }

    fn start_ranks(&mut self) -> Result<()> {
        let request = &self.job.request;
        let hardware = std::mem::take(&mut self.hardware);
        let ranks = placement::place(request, &hardware)?;
        if let Some(notice) = placement::crowding(request, &hardware, &ranks) {
            self.notify(notice);
        }
        if let Readers::One(reader) = request.readers {
            ensure!(
                (reader as usize) < ranks.len(),
                "--stdin names rank {reader}, but the last is {}",
                ranks.len() - 1
            );
        }
        let output = Output::start(&request.options, ranks.len(), &self.events)?;
        show_placement(request, &ranks, &output);
        let reading = (0..)
            .zip(&ranks)
            .filter(|(rank, _)| request.readers.include(*rank));
        self.input = Input::start(
            reading.map(|(_, placed)| placed.host).collect(),
            self.events.clone(),
        )?;
        let recipe = Recipe {
            programs: request.parts.iter().map(|it| it.program.clone()).collect(),
            environment: None,
            readers: request.readers,
            universe: Default::default(),
            birth: None,
        };
        self.job.output = Some(output);
        self.start_world(ranks, recipe)?;
        self.release_hosts(Vec::from_iter(self.job.links.keys().copied()));
        Ok(())
    }
}

fn show_placement(request: &Request, ranks: &[Placed], output: &Output) {
    if request.options.display_map {
        output.print(Stream::Stdout, placement::describe(request, ranks));
    }
    for (rank, placed) in ranks
        .iter()
        .enumerate()
        .filter(|_| request.settings.report_bindings)
    {
        let (host, cpus) = (&request.hosts[placed.host].name, format_list(&placed.cpus));
        output.print(
            Stream::Stderr,
            format!("rmpirun: rank {rank} on {host} is bound to CPUs {cpus}\n"),
        );
    }
}
