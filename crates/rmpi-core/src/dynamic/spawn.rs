//! Having the launcher start a job, and meeting it.

use std::path::PathBuf;

use rmpi_job::dynamic::{Command, Question, Reply, Spawn};

use super::{ask, unexpected};
use crate::coll::Line;
use crate::{Comm, Context, Error, ErrorClass, Group, Members, Rank, Result, Runtime};

pub struct Spawned {
    /// Its remote group is the new job.
    pub outcome: Result<Comm>,
    /// For each of the root's commands, how many ranks it asked for and how many run.
    pub counts: Vec<[u32; 2]>,
}

/// The launcher passes words between a new job and its spawner.
struct Relay {
    runtime: &'static Runtime,
    job: u32,
}

impl Line for Relay {
    async fn swap(&mut self, bytes: Vec<u8>, is_last: bool) -> Result<Vec<u8>> {
        let question = Question::Swap {
            job: self.job,
            bytes,
            is_last,
        };
        match ask(self.runtime, question, ErrorClass::Spawn).await? {
            Reply::Bytes(bytes) => Ok(bytes),
            other => Err(unexpected(other)),
        }
    }
}

impl Comm {
    /// Collective. Starts one job of all the commands, which matter only at the root.
    pub async fn spawn(&self, root: Rank, commands: Result<Vec<Command>>) -> Spawned {
        let mut counts = Vec::new();
        let outcome = self.spawn_and_count(root, commands, &mut counts).await;
        for [_, running] in counts.iter_mut().filter(|_| outcome.is_err()) {
            *running = 0;
        }
        Spawned { outcome, counts }
    }

    async fn spawn_and_count(
        &self,
        root: Rank,
        commands: Result<Vec<Command>>,
        counts: &mut Vec<[u32; 2]>,
    ) -> Result<Comm> {
        let (meeting, mut line) = (self.meeting(root, ErrorClass::Spawn)?, None);
        if meeting.is_root() {
            counts.extend(commands.iter().flatten().map(|it| [it.ranks, 0]));
            line = Some(async { start(self.runtime(), commands?, counts).await }.await);
        }
        let told = meeting.announce(counts.as_flattened()).await;
        *counts = told.unwrap_or_default().as_chunks().0.to_vec();
        meeting.hold(line).await
    }

    /// The intercommunicator to those who spawned this job, if any did. Every rank calls it, once,
    /// right after the runtime has started.
    pub async fn meet_parent(runtime: &'static Runtime) -> Result<Option<Comm>> {
        let universe = runtime.job().map(|job| job.universe());
        let Some(job) = universe.filter(|it| it.has_parent).map(|it| it.job) else {
            return Ok(None);
        };
        let group = Group::new(Members::all(runtime.size()));
        let world = Comm::assemble(runtime, Context::BIRTH, group, None, None);
        let meeting = world.meeting(Rank(0), ErrorClass::Spawn)?;
        let line = meeting.is_root().then_some(Ok(Relay { runtime, job }));
        meeting.hold(line).await.map(Some)
    }
}

async fn start(
    runtime: &'static Runtime,
    commands: Vec<Command>,
    counts: &mut [[u32; 2]],
) -> Result<Relay> {
    let job = runtime.real_directory()?.job;
    let spawn = Spawn {
        commands,
        directory: working_directory()?.into(),
        environment: (!job.has_own_launcher()).then(|| rmpi_job::dynamic::environment().collect()),
        generation: job.universe().generation + 1,
        verbs_ranks: runtime.verbs_ranks(),
    };
    match ask(runtime, Question::Spawn(spawn), ErrorClass::Spawn).await? {
        Reply::Spawned { job, ranks } => {
            counts
                .iter_mut()
                .zip(ranks)
                .for_each(|(count, ranks)| count[1] = ranks);
            Ok(Relay { runtime, job })
        }
        other => Err(unexpected(other)),
    }
}

fn working_directory() -> Result<PathBuf> {
    rmpi_job::dynamic::working_directory().map_err(|error| {
        let message =
            format!("cannot find the current directory ({error}); change to one that exists");
        Error::new(ErrorClass::Spawn, message)
    })
}
