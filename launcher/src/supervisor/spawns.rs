//! What ranks ask of the launcher: to publish names, and above all to start further jobs.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rmpi_job::LauncherMessage;
use rmpi_job::dynamic::{Command, Question, Reply, Spawn, Universe};

use super::Supervisor;
use super::births::Birth;
use super::events::Alarm;
use super::worlds::Recipe;
use crate::hosts::Directory;
use crate::hosts::selection::{Rule, Selection};
use crate::placement::growth::{self, Soft, Wish};
use crate::protocol::{Audience, Program, Readers};

/// How long a spawn waits for slots, which ranks that have just been disconnected are about to free.
const SLOT_WAIT: Duration = Duration::from_secs(2);
const SLOW_BIRTH: Duration = Duration::from_secs(10);

/// A question's sender and number.
#[derive(Clone, Copy)]
pub struct Ticket {
    /// `None` for the process that we serve.
    pub rank: Option<u32>,
    pub number: u64,
}

/// A spawn that waits for its turn, for slots or for hosts.
pub struct Waiting {
    ticket: Ticket,
    spawn: Spawn,
    wishes: Vec<Wish>,
    since: Instant,
    hosts: Vec<usize>,
}

impl Supervisor {
    pub(super) fn on_question(&mut self, ticket: Ticket, question: Question) {
        let port = match question {
            Question::Spawn(spawn) => return self.on_spawn(ticket, spawn),
            Question::Swap {
                job,
                bytes,
                is_last,
            } => return self.on_swap(ticket, job, bytes, is_last),
            Question::LookUp { name } => self.names.get(&name).map(|it| it.0.clone()),
            Question::Publish { name, port } => {
                let before = self.names.get(&name).map(|it| it.0.clone());
                self.names.entry(name).or_insert((port, ticket.rank));
                before
            }
            Question::Unpublish { name, port } => {
                let before = self.names.get(&name).map(|it| it.0.clone());
                self.names
                    .retain(|known, it| *known != name || it.0 != port);
                before
            }
        };
        self.reply(ticket, Reply::Port(port));
    }

    pub(super) fn reply(&mut self, Ticket { rank, number }: Ticket, reply: Reply) {
        let answer = LauncherMessage::Answer {
            ticket: number,
            reply,
        };
        match (rank, &mut self.patron) {
            (Some(rank), _) => self.job.tell(Audience::Rank(rank), answer),
            (None, Some(patron)) => patron.tell(&answer),
            (None, None) => {}
        }
    }

    fn refuse(&mut self, ticket: Ticket, spawn: &Spawn, error: &anyhow::Error) {
        let program = spawn.commands.iter().flat_map(|it| it.words.first()).next();
        let program = program
            .map(|it| it.display().to_string())
            .unwrap_or_default();
        self.reply(
            ticket,
            Reply::Refused(format!("cannot spawn {program}: {error:#}")),
        );
    }

    fn on_spawn(&mut self, ticket: Ticket, spawn: Spawn) {
        let wishes = spawn
            .commands
            .iter()
            .map(|it| self.wish(ticket, &spawn, it));
        match wishes.collect() {
            Ok(wishes) => {
                let since = Instant::now();
                self.spawns.push_back(Waiting {
                    ticket,
                    spawn,
                    wishes,
                    since,
                    hosts: Vec::new(),
                });
                self.advance_spawns();
            }
            Err(error) => self.refuse(ticket, &spawn, &error),
        }
    }

    /// The hosts that it names become hosts of the request.
    fn wish(&mut self, ticket: Ticket, spawn: &Spawn, command: &Command) -> Result<Wish> {
        ensure!(
            command.words.first().is_some_and(|it| !it.is_empty()),
            "name a program"
        );
        let request = &mut self.job.request;
        let home = ticket
            .rank
            .map(|rank| &request.hosts[self.job.ranks[rank as usize].host]);
        let respell = |item: &str| match (item.trim().strip_prefix("localhost"), home) {
            (Some(slots), Some(home)) if !home.is_local && !slots.starts_with(|it| it != ':') => {
                format!("{}{slots}", home.name)
            }
            _ => item.into(),
        };
        let file = command
            .hostfile
            .as_ref()
            .map(|it| Path::new(&spawn.directory).join(it));
        let selection = Selection {
            list: Vec::from_iter(
                command
                    .host
                    .iter()
                    .flat_map(|it| it.split(','))
                    .map(respell),
            )
            .join(","),
            file: file.as_deref(),
            rule: Rule::Hydra,
            ..Selection::default()
        };
        let mut hosts = Vec::new();
        if !selection.is_empty() {
            let mut directory = Directory::of(request.hosts.clone());
            let pool = selection.into_pool(None, &mut directory, &mut Vec::new());
            let offers = pool.context("in the host or hostfile key")?.offers;
            hosts.extend(
                offers
                    .iter()
                    .map(|it| (it.host, it.slots.unwrap_or(1)))
                    .filter(|it| it.1 > 0),
            );
            ensure!(!hosts.is_empty(), "its hosts have no slots");
            request.hosts = directory.hosts;
            (self.hosts.capacities).resize(request.hosts.len(), Default::default());
        }
        let soft = command.soft.as_deref().map(Soft::parse).transpose()?;
        Ok(Wish {
            ranks: command.ranks,
            soft,
            hosts,
        })
    }

    /// Starts or refuses the waiting spawns in their order, as far as that can be done.
    pub(super) fn advance_spawns(&mut self) {
        while self.job.output.is_some()
            && let Some(mut waiting) = self.spawns.pop_front()
        {
            match self.try_spawn(&mut waiting) {
                Ok(Some(reply)) => self.reply(waiting.ticket, reply),
                Ok(None) => return self.spawns.push_front(waiting),
                Err(error) => self.refuse(waiting.ticket, &waiting.spawn, &error),
            }
        }
    }

    pub(super) fn on_host_unreached(&mut self, host: usize, reason: Option<String>) {
        if let Some((reason, _)) = reason.zip(self.hosts.opening.remove(&host))
            && self
                .spawns
                .front()
                .is_some_and(|it| it.hosts.contains(&host))
            && let Some(Waiting { ticket, spawn, .. }) = self.spawns.pop_front()
        {
            let name = &self.job.request.hosts[host].name;
            self.refuse(
                ticket,
                &spawn,
                &anyhow::anyhow!("cannot start on {name}: {reason}"),
            );
        }
    }

    /// `None` if it has to wait.
    fn try_spawn(&mut self, waiting: &mut Waiting) -> Result<Option<Reply>> {
        let Waiting {
            ticket,
            spawn,
            wishes,
            since,
            hosts: awaited,
        } = waiting;
        let is_ending = |rank| {
            !self.job.is_running(rank) || self.job.worlds[&self.job.locate(rank).0].is_ending
        };
        ensure!(
            !self.job.is_stopping && !ticket.rank.is_some_and(is_ending),
            "the job is ending"
        );
        let (request, hosts) = (&self.job.request, &self.hosts);
        let (ranks, is_crowded) =
            match growth::place(request, &hosts.capacities, &hosts.lost, wishes) {
                Err(_)
                    if self.job.worlds.keys().any(|&it| it > 1) && since.elapsed() < SLOT_WAIT =>
                {
                    self.events
                        .set_alarm(Alarm::Slots, SLOT_WAIT.saturating_sub(since.elapsed()));
                    return Ok(None);
                }
                placed => placed?,
            };
        ensure!(!ranks.is_empty(), "it asks for no process");
        let mut is_ready = true;
        *awaited = crate::placement::by_host(&ranks).into_keys().collect();
        for &host in &*awaited {
            is_ready &= self.reach(host)?;
        }
        if !is_ready {
            return Ok(None);
        }
        if is_crowded
            && !self.job.request.policy.oversubscribe
            && !std::mem::replace(&mut self.has_told_of_crowding, true)
        {
            self.notify(
                "a spawn has more processes than there are free slots, so they share CPUs".into(),
            );
        }
        let mut counts = vec![0; wishes.len()];
        ranks.iter().for_each(|rank| counts[rank.program] += 1);
        let program = |it: &Command| Program {
            command: it.words.clone(),
            variables: self
                .job
                .request
                .variables
                .iter()
                .chain(&it.variables)
                .cloned()
                .collect(),
            directory: (it.wdir.as_ref()).map_or(spawn.directory.clone(), |it| {
                Path::new(&spawn.directory).join(it).into()
            }),
            directory_is_required: it.wdir.is_some(),
            search_first: it.path.clone(),
            withheld: self.job.request.withheld.clone(),
            unset: Vec::new(),
        };
        let recipe = Recipe {
            programs: spawn.commands.iter().map(program).collect(),
            environment: spawn.environment.clone(),
            readers: Readers::Nobody,
            universe: Universe {
                generation: spawn.generation,
                has_parent: true,
                verbs_ranks: spawn.verbs_ranks,
                ..Universe::default()
            },
            birth: Some(Birth::new(ticket.rank)),
        };
        let job = self.start_world(ranks, recipe)?;
        self.events.set_alarm(Alarm::SlowBirth(job), SLOW_BIRTH);
        Ok(Some(Reply::Spawned { job, ranks: counts }))
    }
}
