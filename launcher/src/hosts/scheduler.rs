//! The hosts and slots that Slurm, PBS, SGE or LSF has allocated to us.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::entry::{self, Entry, parse_slots};
use super::ranges::HOST_LIMIT;
use crate::text_file::TextFile;

#[derive(Debug)]
pub struct Allocation {
    /// Each host once, with its slots.
    pub entries: Vec<Entry>,
    /// Where the slots came from, for messages.
    pub origin: &'static str,
    pub scheduler: Scheduler,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheduler {
    Slurm,
    Pbs,
    Sge,
    Lsf,
    /// Cobalt or LoadLeveler, whose hosts are reached by SSH.
    Other,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Allocation {
    pub fn from_environment() -> Result<Option<Allocation>> {
        let line_a_slot =
            |name, scheduler| Some((from_file(&variable(name)?, |_| Ok(1)), name, scheduler));
        let found = (slurm_job_or_step().map(|it| (it, "the Slurm allocation", Scheduler::Slurm)))
            .or_else(|| line_a_slot("PBS_NODEFILE", Scheduler::Pbs))
            .or_else(|| {
                let entries = from_file(&variable("PE_HOSTFILE")?, |it| {
                    parse_slots(it.unwrap_or(""))
                });
                Some((entries, "PE_HOSTFILE", Scheduler::Sge))
            })
            .or_else(|| {
                Some((
                    lsf(&variable("LSB_MCPU_HOSTS")?),
                    "LSB_MCPU_HOSTS",
                    Scheduler::Lsf,
                ))
            })
            // LSF leaves the variable out where it would be too long.
            .or_else(|| line_a_slot("LSB_DJOB_HOSTFILE", Scheduler::Lsf))
            .or_else(|| line_a_slot("COBALT_NODEFILE", Scheduler::Other))
            .or_else(|| line_a_slot("LOADL_HOSTFILE", Scheduler::Other));
        let Some((entries, origin, scheduler)) = found else {
            return Ok(None);
        };
        let entries = super::merge(entries.with_context(|| format!("in {origin}"))?);
        ensure!(!entries.is_empty(), "{origin} names no host");
        Ok(Some(Allocation {
            entries,
            origin,
            scheduler,
        }))
    }
}

/// Inside a step the task counts are the step's, and may be for fewer nodes than the job has.
fn slurm_job_or_step() -> Option<Result<Vec<Entry>>> {
    let nodes = variable("SLURM_JOB_NODELIST").or_else(|| variable("SLURM_NODELIST"))?;
    let tasks = variable("SLURM_TASKS_PER_NODE").or_else(|| variable("SLURM_JOB_CPUS_PER_NODE"));
    Some(slurm(&nodes, tasks.as_deref()).or_else(|error| {
        slurm(
            &variable("SLURM_STEP_NODELIST").ok_or(error)?,
            tasks.as_deref(),
        )
    }))
}

/// `nodes` is like `n-[001-002],m7`, and `tasks` like `2(x2),1`.
pub fn slurm(nodes: &str, tasks: Option<&str>) -> Result<Vec<Entry>> {
    let mut entries = entry::parse_list(nodes, &mut Vec::new())?;
    let Some(tasks) = tasks else {
        return Ok(entries);
    };
    let mut counts = Vec::new();
    for item in tasks.split(',') {
        let (slots, repeats) = match item
            .strip_suffix(')')
            .and_then(|item| item.split_once("(x"))
        {
            Some((slots, repeats)) => (slots, parse_slots(repeats)? as usize),
            None => (item, 1),
        };
        ensure!(
            counts.len() + repeats <= HOST_LIMIT,
            "{tasks:?} passes the limit of {HOST_LIMIT} hosts"
        );
        counts.extend(std::iter::repeat_n(parse_slots(slots)?, repeats));
    }
    ensure!(
        counts.len() == entries.len(),
        "the node list has {} hosts, but the task counts {tasks:?} are for {}",
        entries.len(),
        counts.len()
    );
    entries
        .iter_mut()
        .zip(counts)
        .for_each(|(entry, slots)| entry.slots = Some(slots));
    Ok(entries)
}

/// A file whose lines start with a host; `slots` reads the word after it.
fn from_file(path: &str, slots: impl Fn(Option<&str>) -> Result<u32>) -> Result<Vec<Entry>> {
    let mut entries: Vec<Entry> = Vec::new();
    TextFile::read(Path::new(path))?.for_each_line(|line| {
        let mut words = line.split_whitespace();
        let (name, slots) = (words.next().unwrap_or(line), slots(words.next())?);
        match entries.last_mut() {
            // PBS writes a line for each slot, which must not count against the limit on hosts.
            Some(Entry {
                name: last,
                slots: Some(total),
                ..
            }) if last == name => {
                *total = total.saturating_add(slots);
                Ok(())
            }
            _ => entry::extend(&mut entries, with_slots(name, slots)?),
        }
    })?;
    Ok(entries)
}

/// `list` is like `a 2 b 4`.
pub fn lsf(list: &str) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for pair in list.split_whitespace().collect::<Vec<_>>().chunks(2) {
        let [name, slots] = pair else {
            bail!("{} has no count of slots", pair[0]);
        };
        entry::extend(&mut entries, with_slots(name, parse_slots(slots)?)?)?;
    }
    Ok(entries)
}

fn with_slots(name: &str, slots: u32) -> Result<Vec<Entry>> {
    let entries = entry::parse_list(name, &mut Vec::new())?;
    Ok(entries
        .into_iter()
        .map(|entry| Entry {
            slots: Some(slots),
            ..entry
        })
        .collect())
}
