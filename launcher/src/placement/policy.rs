//! The meaning of `--map-by`, `--rank-by` and `--bind-to`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use rmpi_job::Settings;

use super::intel;
use crate::cli::JobOptions;
use crate::topology::{Level, parse_list};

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
    /// `--nooversubscribe`: not even on one machine.
    pub forbids_overflow: bool,
    pub skips_this_machine: bool,
    /// `:SPAN`: deal ranks to the objects of all the hosts in turn.
    pub spans: bool,
    /// `--rank-by span`: number them so too.
    pub numbers_by_span: bool,
    /// Hydra's `-map-by core:4`: the objects from one rank's first to the next's.
    pub stride: Option<u32>,
    /// One rank for each line of the hostfile.
    pub is_sequential: bool,
    /// That hostfile if `is_sequential`, and otherwise a rankfile.
    pub file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Numbering {
    /// Neighbouring ranks share a host, and inside it an object.
    Fill,
    AcrossHosts,
    AcrossObjects,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Binding {
    Unbound,
    To(Level),
    /// Hydra's `core:4`: each rank gets the next so many objects, and ranks wrap round the host.
    Run {
        level: Level,
        width: u32,
    },
    /// The kernel's numbers for the CPUs of a host's first rank, its second, and so on, round and round.
    Sets(Vec<Vec<u32>>),
}

impl Policy {
    /// `threads` is the ranks' `OMP_NUM_THREADS`.
    pub fn new(settings: &Settings, options: &JobOptions, threads: Option<&str>) -> Result<Policy> {
        let mut policy = Policy {
            oversubscribe: settings.oversubscribe,
            forbids_overflow: options.nooversubscribe,
            threads_are_cpus: options.use_hwthread_cpus,
            skips_this_machine: options.nolocal,
            file: options.rankfile.clone(),
            ..Policy::default()
        };
        let (map_by, bind_to) = (&settings.map_by, &settings.bind_to);
        (policy.read_map_by(map_by)).with_context(|| format!("in --map-by {map_by}"))?;
        (policy.read_bind_to(bind_to)).with_context(|| format!("in --bind-to {bind_to}"))?;
        policy.oversubscribe &= !policy.forbids_overflow;
        policy.cpus_per_rank = options.cpus_per_rank.or(policy.cpus_per_rank);
        let rank_by = settings.rank_by.to_ascii_lowercase();
        policy.numbers_by_span = rank_by.split(':').any(|it| it == "span");
        policy.numbering = match rank_by.split_once(':').unwrap_or((&rank_by, "")) {
            ("", _) => None,
            ("slot" | "fill" | "core" | "hwthread", _) | (_, "fill") => Some(Numbering::Fill),
            ("node", _) => Some(Numbering::AcrossHosts),
            (word, _) if word == "span" || level(word).is_some() => Some(Numbering::AcrossObjects),
            (word, _) => {
                bail!("--rank-by cannot be {word:?}; use slot, node, core, socket or numa")
            }
        };
        match (&policy.binding, &options.pin_domain, &options.pin_list) {
            (None, Some(text), _) => {
                let binding = intel::domain(text, threads);
                policy.binding = binding.with_context(|| format!("in I_MPI_PIN_DOMAIN={text}"))?;
            }
            (None, _, Some(text)) => {
                let binding = intel::processor_list(text);
                policy.binding =
                    Some(binding.with_context(|| format!("in I_MPI_PIN_PROCESSOR_LIST={text}"))?);
            }
            _ => {}
        }
        if let Some(list) = &options.cpu_set {
            let bad =
                || format!("--cpu-set cannot be {list:?}; write cores and ranges, as in 0-3,8");
            policy.cpu_set = Some(parse_list(list).with_context(bad)?);
        }
        let counts = [
            options.npernode,
            options.npersocket,
            policy.ranks_per_object,
        ];
        ensure!(
            counts.iter().flatten().count() < 2,
            "-N, --npersocket and --map-by ppr: each count ranks; keep one"
        );
        if options.npersocket.is_some() {
            (policy.ranks_per_object, policy.object) = (options.npersocket, Some(Level::Socket));
        } else if policy.object == Some(Level::Host) {
            policy.ranks_per_host = policy.ranks_per_object.take();
        }
        policy.ranks_per_host = options.npernode.or(policy.ranks_per_host);
        Ok(policy)
    }

    fn read_map_by(&mut self, text: &str) -> Result<()> {
        let mut words = text.split(':').map(str::trim);
        let head = words.next().unwrap_or("");
        let (first, glued) = match head.split_once(',') {
            _ if head.contains('=') && !head.to_ascii_lowercase().contains(",pe=") => ("", head),
            parts => parts.unwrap_or((head, "")),
        };
        let (first, mut modifiers) = (first.to_ascii_lowercase(), vec![glued]);
        match first.as_str() {
            "" | "slot" | "none" | "rankfile" => {}
            "node" => self.map_by_node = true,
            "seq" => self.is_sequential = true,
            "ppr" => {
                self.ranks_per_object = Some(count(words.next().unwrap_or(""))?);
                let object = words.next().unwrap_or("");
                let (object, glued) = object.split_once(',').unwrap_or((object, ""));
                let object = level(&object.to_ascii_lowercase());
                self.object = Some(object.context("write ppr:N:node, socket, numa or core")?);
                modifiers.push(glued);
            }
            word => {
                let known = "use slot, node, core, socket, numa, seq or ppr:N:OBJECT";
                self.object =
                    Some(level(word).with_context(|| format!("{word:?} is unknown; {known}"))?);
            }
        }
        modifiers.extend(words);
        modifiers
            .into_iter()
            .try_for_each(|it| self.read_modifier(it))?;
        ensure!(
            first != "rankfile" || self.file.is_some(),
            "write rankfile:file=FILE"
        );
        Ok(())
    }

    fn read_modifier(&mut self, text: &str) -> Result<()> {
        let (name, value) = text.split_once('=').unwrap_or((text, ""));
        match name.to_ascii_lowercase().as_str() {
            "file" => self.file = Some(value.into()),
            "pe-list" => self.cpu_set = Some(parse_list(value).context("write pe-list=0-3,8")?),
            _ if text.contains(',') => text
                .split(',')
                .try_for_each(|it| self.read_modifier(it.trim()))?,
            "pe" => self.cpus_per_rank = Some(count(value)?),
            "ordered" => self.binding = Some(Binding::To(Level::Core)),
            "oversubscribe" => self.oversubscribe = true,
            "nooversubscribe" => self.forbids_overflow = true,
            "nolocal" => self.skips_this_machine = true,
            "hwtcpus" => self.threads_are_cpus = true,
            "span" => self.spans = true,
            "" | "corecpus" | "inherit" | "noinherit" => {}
            word if word.starts_with(|it: char| it.is_ascii_digit()) => {
                self.stride = Some(count(word)?)
            }
            word => bail!(
                "{word:?} is not a modifier; use PE=N, OVERSUBSCRIBE, NOLOCAL, HWTCPUS or SPAN"
            ),
        }
        Ok(())
    }

    fn read_bind_to(&mut self, text: &str) -> Result<()> {
        let text = text.to_ascii_lowercase();
        let (first, rest) = text.split_once(':').unwrap_or((&text, ""));
        let known = "use none, hwthread, core, l3cache, numa, socket or user:0+1,2+3";
        self.binding = Some(match first {
            "" => return Ok(()),
            "none" => Binding::Unbound,
            "rr" => Binding::Run {
                level: Level::Thread,
                width: 1,
            },
            "cpu-list" => Binding::To(self.cpu_level()),
            "user" => {
                let sets = rest.split(',').map(|it| parse_list(&it.replace('+', ",")));
                Binding::Sets(sets.collect::<Option<_>>().context(known)?)
            }
            word => {
                let level = level(word).context(known)?;
                // Modifiers such as `overload-allowed` ask for what we do anyway.
                match rest.starts_with(|it: char| it.is_ascii_digit()) {
                    true => Binding::Run {
                        level,
                        width: count(rest)?,
                    },
                    false if self.stride.is_some() => Binding::Run { level, width: 1 },
                    false => Binding::To(level),
                }
            }
        });
        if let Some(Binding::Run {
            level: Level::Core | Level::Thread,
            width: width @ 2..,
        }) = self.binding
        {
            self.cpus_per_rank = Some(width);
        }
        Ok(())
    }

    /// Hydra deals ranks to the objects that it binds them to, where Open MPI fills each.
    pub fn bind_as_hydra(&mut self) {
        if let (Some(Binding::To(level)), None, None) =
            (&self.binding, self.object, self.cpus_per_rank)
        {
            self.binding = Some(Binding::Run {
                level: *level,
                width: 1,
            });
        }
    }

    pub fn asks_for_binding(&self) -> bool {
        self.binding.is_some()
            || self.object.is_some_and(|it| it != Level::Host)
            || self.cpus_per_rank.is_some()
    }

    /// What counts as one CPU in slots, `PE=` and `--cpu-set`.
    pub fn cpu_level(&self) -> Level {
        let asks_for_threads = self.object == Some(Level::Thread)
            || self.binding == Some(Binding::To(Level::Thread))
            || (self.cpus_per_rank.is_some()
                && matches!(
                    self.binding,
                    Some(Binding::Run {
                        level: Level::Thread,
                        ..
                    })
                ));
        if self.threads_are_cpus || asks_for_threads {
            Level::Thread
        } else {
            Level::Core
        }
    }
}

pub fn level(word: &str) -> Option<Level> {
    Some(match word {
        "hwthread" => Level::Thread,
        "core" | "l1cache" | "l1dcache" | "l1ucache" | "l2cache" | "l2dcache" | "l2ucache" => {
            Level::Core
        }
        "l3cache" | "l3dcache" | "l3ucache" => Level::Cache,
        "numa" => Level::Numa,
        "socket" | "package" => Level::Socket,
        "node" | "board" | "machine" => Level::Host,
        _ => return None,
    })
}

pub fn count(text: &str) -> Result<u32> {
    (text
        .parse()
        .ok()
        .filter(|count| (1..=super::RANK_LIMIT).contains(count)))
    .with_context(|| format!("{text:?} is not a count from 1 to {}", super::RANK_LIMIT))
}
