//! The jobs of one launcher: the one that the user started, and those that it has spawned.
//!
//! Each has its own `MPI_COMM_WORLD`. They are counted from 1, and their ranks are numbered in one row.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::IsTerminal;

use anyhow::Result;
use rmpi_job::LauncherMessage;
use rmpi_job::control::{self, Welcome};
use rmpi_job::dynamic::Universe;
use rmpi_job::pmi::mapping;
use rustix::process::Signal;

use super::Supervisor;
use super::births::Birth;
use super::events::Alarm;
use super::faults::OUTLIVED_AFTER;
use super::fence::Fence;
use super::verdict::Failure;
use crate::output;
use crate::placement::{self, Placed, growth};
use crate::protocol::{Audience, JobPlan, Order, Periods, Program, RankPlan, Readers, Variables};

/// A job that still has a rank.
pub struct World {
    pub id: u64,
    pub ranks: std::ops::Range<u32>,
    /// Its programs.
    pub title: String,
    pub(super) hosts: Vec<usize>,
    /// What its ranks have published through PMI.
    pub(super) values: HashMap<String, String>,
    pub(super) fence: Fence,
    /// Set unless it has met its parent.
    pub(super) birth: Option<Birth>,
    pub(super) is_ending: bool,
}

pub struct Recipe {
    pub programs: Vec<Program>,
    /// `None` for the launcher's.
    pub environment: Option<Variables>,
    pub readers: Readers,
    /// What it says of the job's parent.
    pub universe: Universe,
    pub birth: Option<Birth>,
}

/// The command lines of a job, as a heading.
pub fn title<'a>(programs: impl IntoIterator<Item = &'a Program>) -> String {
    let command = |it: &Program| it.command.join(OsStr::new(" ")).display().to_string();
    Vec::from_iter(programs.into_iter().map(command)).join(" : ")
}

impl Supervisor {
    /// Every host of `ranks` has an open link. Gives the job's number.
    pub(super) fn start_world(&mut self, ranks: Vec<Placed>, recipe: Recipe) -> Result<u32> {
        let (request, (id, secret)) = (&self.job.request, control::new_identity()?);
        let (number, first) = (
            self.job.firsts.len() as u32 + 1,
            self.job.ranks.len() as u32,
        );
        let hosts = mapping::number_in_order(ranks.iter().map(|rank| rank.host));
        let mut host_names = Vec::new();
        for (&number, rank) in hosts.iter().zip(&ranks) {
            if number as usize == host_names.len() {
                host_names.push(request.hosts[rank.host].name.clone());
            }
        }
        if let Some(output) = &self.job.output {
            output.add_job(number, first, &hosts, &host_names)?;
        }
        let title = title(&recipe.programs);
        let forwarded = recipe
            .environment
            .unwrap_or_else(|| std::env::vars_os().collect());
        // A rank cannot see through its pipe that standard error is a terminal.
        let terminal = u8::from(std::io::stderr().is_terminal()).to_string();
        let word = ("RMPIRUN_STDERR_IS_TERMINAL".into(), terminal.into());
        let description = Order::Describe(Box::new(JobPlan {
            keeps_mpi: request.settings.keep_mpi,
            process_mapping: mapping::format(&hosts),
            welcome: Welcome {
                id,
                secret,
                hosts,
                host_names,
            },
            universe: Universe {
                launcher: self.id,
                job: number,
                first,
                size: growth::universe_size(request, &self.hosts.capacities)
                    .max(ranks.len() as u32),
                has_other_hosts: request.hosts.len() > 1,
                ..recipe.universe
            },
            programs: recipe.programs,
            environment: forwarded.into_iter().chain([word]).collect(),
            readers: recipe.readers,
            wants_terminal: std::io::stdout().is_terminal()
                && !self
                    .job
                    .output
                    .as_ref()
                    .is_some_and(output::Output::saves_stdout),
            output_window: self.job.output.as_ref().map_or(0, output::Output::window),
            periods: Periods::of(&request.settings),
        }));
        let members = placement::by_host(&ranks);
        let hosts = Vec::from_iter(members.keys().copied());
        self.job.order_each(&hosts, &description);
        for (host, members) in members {
            let capacity = &mut self.hosts.capacities[host];
            capacity.load += members.len() as u32;
            let plan = |rank: usize| RankPlan {
                rank: rank as u32,
                program: ranks[rank].program,
                cpus: if number == 1 {
                    &ranks[rank].cpus
                } else {
                    capacity.cpus()
                }
                .to_vec(),
            };
            let ranks = members.into_iter().map(plan).collect();
            let order = Order::Start {
                job: number,
                host: self.hosts.keys[&host],
                ranks,
            };
            self.job.order(host, &order);
        }
        let world = World {
            id,
            ranks: first..first + ranks.len() as u32,
            title,
            hosts,
            values: HashMap::new(),
            fence: Fence::new(ranks.len()),
            birth: recipe.birth,
            is_ending: false,
        };
        self.job.worlds.insert(number, world);
        self.job.firsts.push(first);
        self.job.ranks.extend(ranks);
        Ok(number)
    }

    /// Ends a job. Of the others, those that are connected to it then ask to be ended too, with no
    /// `failure` of their own.
    pub(super) fn fail_world(&mut self, number: u32, failure: Option<Failure>) {
        match failure {
            // The process that we serve may never wait for our verdict.
            Some(it) if self.patron.is_some() => self
                .job
                .print(format!("rmpirun: {}{}\n", it.subject, it.text)),
            Some(failure) => self.job.verdict.record(failure),
            None => {}
        }
        let goes_on =
            |(&other, it): (&u32, &World)| other != number && !it.is_ending && it.birth.is_none();
        if self.patron.is_none() && !self.job.worlds.iter().any(goes_on) {
            return self.job.stop();
        }
        if let Some(job) = self.end_world(number) {
            (self.job).tell(
                Audience::OtherJobs(number),
                LauncherMessage::Lost { job, rank: None },
            );
            self.events
                .set_alarm(Alarm::JobOutlived(number), OUTLIVED_AFTER);
        }
    }

    /// Gives the job's identifier, unless it was ending already.
    pub(super) fn end_world(&mut self, number: u32) -> Option<u64> {
        let world = self
            .job
            .worlds
            .get_mut(&number)
            .filter(|it| !it.is_ending)?;
        world.is_ending = true;
        let (id, grace) = (world.id, Periods::of(&self.job.request.settings).grace);
        let ranks = world.ranks.clone();
        self.signal_world(number, Signal::TERM);
        self.fail_births_of(ranks);
        self.events.set_alarm(Alarm::JobOverdue(number), grace);
        Some(id)
    }

    pub(super) fn signal_world(&mut self, job: u32, signal: Signal) {
        self.job.order_all(&Order::End {
            job,
            signal: signal.as_raw(),
        });
    }
}
