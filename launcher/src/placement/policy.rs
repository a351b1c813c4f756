//! The meaning of `--map-by`, `--rank-by` and `--bind-to`.

use anyhow::{Context, Result, bail};
use rmpi_job::Settings;

use crate::topology::Level;

#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// Deal ranks out to the hosts in turn, instead of filling each.
    pub map_by_node: bool,
    /// The objects inside a host that ranks are spread over.
    pub object: Option<Level>,
    /// `ppr:N:object`: this many ranks on each object.
    pub ranks_per_object: Option<u32>,
    /// `-N` or `ppr:N:node`.
    pub ranks_per_host: Option<u32>,
    /// `PE=N`: this many CPUs for each rank.
    pub cpus_per_rank: Option<u32>,
    pub numbering: Option<Numbering>,
    pub binding: Option<Binding>,
    /// `--cpu-set`, in logical indexes.
    pub cpu_set: Option<Vec<u32>>,
    pub threads_are_cpus: bool,
    pub oversubscribe: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Numbering {
    /// Neighbouring ranks share a host, and inside it an object.
    Fill,
    AcrossHosts,
    AcrossObjects,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    Unbound,
    To(Level),
}

impl Policy {
    pub fn new(settings: &Settings) -> Result<Policy> {
        let mut policy = Policy {
            oversubscribe: settings.oversubscribe,
            ..Policy::default()
        };
        let map_by = &settings.map_by;
        policy
            .read_map_by(map_by)
            .with_context(|| format!("in --map-by {map_by}"))?;
        policy.numbering = match first_word(&settings.rank_by).as_str() {
            "" => None,
            "slot" | "fill" | "core" | "hwthread" => Some(Numbering::Fill),
            "node" => Some(Numbering::AcrossHosts),
            word if word == "span" || level(word).is_some() => Some(Numbering::AcrossObjects),
            word => bail!("--rank-by cannot be {word:?}; use slot, node, core, socket or numa"),
        };
        policy.binding = match first_word(&settings.bind_to).as_str() {
            "" => None,
            "none" => Some(Binding::Unbound),
            word => Some(Binding::To(level(word).with_context(|| {
                format!("--bind-to cannot be {word:?}; use none, hwthread, core, l3cache, numa or socket")
            })?)),
        };
        // Hydra writes the CPUs of each rank as `-bind-to core:4`.
        if let Some((_, count)) = settings.bind_to.split_once(':')
            && let Ok(count @ 1..) = count.parse()
            && matches!(
                policy.binding,
                Some(Binding::To(Level::Core | Level::Thread))
            )
        {
            policy.cpus_per_rank = Some(count);
        }
        Ok(policy)
    }

    fn read_map_by(&mut self, text: &str) -> Result<()> {
        let text = text.to_ascii_lowercase();
        let mut words = text.split([':', ',']).map(str::trim);
        match words.next().unwrap_or("") {
            "" | "slot" => {}
            "node" => self.map_by_node = true,
            "ppr" => {
                self.ranks_per_object = Some(count(words.next().unwrap_or(""))?);
                let object = words.next().and_then(level);
                self.object = Some(object.context("write ppr:N:node, socket, numa or core")?);
            }
            word => {
                let known = "use slot, node, core, socket, numa or ppr:N:OBJECT";
                self.object =
                    Some(level(word).with_context(|| format!("{word:?} is unknown; {known}"))?);
            }
        }
        for modifier in words {
            match (modifier, modifier.strip_prefix("pe=")) {
                (_, Some(cpus)) => self.cpus_per_rank = Some(count(cpus)?),
                ("oversubscribe", _) => self.oversubscribe = true,
                ("nooversubscribe", _) => self.oversubscribe = false,
                ("hwtcpus", _) => self.threads_are_cpus = true,
                ("span", _) => self.map_by_node = true,
                ("" | "corecpus", _) => {}
                _ => bail!(
                    "{modifier:?} is not a modifier; use PE=N, OVERSUBSCRIBE, HWTCPUS or SPAN"
                ),
            }
        }
        Ok(())
    }

    /// What counts as one CPU in slots, `PE=` and `--cpu-set`.
    pub fn cpu_level(&self) -> Level {
        let asks_for_threads =
            self.object == Some(Level::Thread) || self.binding == Some(Binding::To(Level::Thread));
        if self.threads_are_cpus || asks_for_threads {
            Level::Thread
        } else {
            Level::Core
        }
    }
}

/// Modifiers such as `core:overload-allowed` ask for what we do anyway.
fn first_word(text: &str) -> String {
    text.split(':').next().unwrap_or(text).to_ascii_lowercase()
}

fn level(word: &str) -> Option<Level> {
    Some(match word {
        "hwthread" => Level::Thread,
        "core" | "l1cache" | "l2cache" => Level::Core,
        "l3cache" => Level::Cache,
        "numa" => Level::Numa,
        "socket" | "package" => Level::Socket,
        "node" | "board" => Level::Host,
        _ => return None,
    })
}

fn count(text: &str) -> Result<u32> {
    (text
        .parse()
        .ok()
        .filter(|count| (1..=super::RANK_LIMIT).contains(count)))
    .with_context(|| format!("{text:?} is not a count from 1 to {}", super::RANK_LIMIT))
}
