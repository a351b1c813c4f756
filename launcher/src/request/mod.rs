//! The job that the user asked for, checked as far as it can be before any host is contacted.

mod variables;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rmpi_job::Settings;

use crate::cli::spellings::Dialect;
use crate::cli::{CommandLine, JobOptions, ProgramOptions};
use crate::config::Config;
use crate::hosts::scheduler::Allocation;
use crate::hosts::selection::{Rule, Selection};
use crate::hosts::{Directory, Host, Pool};
use crate::placement::policy::Policy;
use crate::placement::rankfile::{self, Pinning, Place};
use crate::protocol::{Program, Readers, Variables};
use crate::text_file::TextFile;

#[derive(Debug)]
pub struct Request {
    pub options: JobOptions,
    pub settings: Settings,
    pub parts: Vec<Part>,
    /// Those that every program gets, a spawned one too.
    pub variables: Variables,
    /// See [`Program::withheld`].
    pub withheld: Vec<String>,
    pub hosts: Vec<Host>,
    pub pools: Vec<Pool>,
    /// From a rankfile: the host and CPUs of each rank. Empty without one.
    pub pinned: Vec<(usize, Pinning)>,
    pub policy: Policy,
    pub readers: Readers,
    pub timeout: Option<Duration>,
    pub allocation: Option<Allocation>,
    /// What the user should know before the job starts.
    pub notices: Vec<String>,
}

/// One of the programs joined by `:`.
#[derive(Debug)]
pub struct Part {
    pub program: Program,
    pub ranks: Option<u32>,
    /// An index into the request's pools.
    pub pool: usize,
}

impl Request {
    pub fn new(line: CommandLine) -> Result<Request> {
        let named = line
            .programs
            .iter()
            .filter(|(_, command)| !command.is_empty())
            .count();
        if line.job.doctor {
            ensure!(
                named == 0,
                "--doctor runs no program; give it only the hosts"
            );
        } else {
            ensure!(
                named == line.programs.len(),
                "name a program to run, as in: rmpirun -n 2 ./app. rmpirun --help shows the flags"
            );
        }
        let mut notices = line.notices.clone();
        let (first, job) = (&line.programs[0].0, &line.job);
        let mut shared = variables::shared(job, first, &mut notices)?;
        let config = Config::gather(crate::prefix().as_deref(), shared.iter().cloned(), &line)?;
        notices.extend(config.notices());
        let of_settings = config.variables.into_iter();
        let of_settings: Variables = of_settings
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        shared.extend(of_settings.iter().cloned());
        let allocation = if job.no_allocation {
            None
        } else {
            Allocation::from_environment()?
        };
        let own = variables::own(job, first, true, &shared, &mut Vec::new())?;
        let threads = variables::value_of("OMP_NUM_THREADS", &own);
        let mut request = Request {
            policy: Policy::new(&config.settings, job, threads.as_deref())?,
            readers: readers(job.stdin.as_deref())?,
            timeout: timeout(job)?,
            allocation,
            settings: config.settings,
            options: line.job.clone(),
            parts: Vec::new(),
            variables: variables::own(
                job,
                &ProgramOptions::default(),
                true,
                &shared,
                &mut Vec::new(),
            )?,
            withheld: variables::withheld(job, &ProgramOptions::default()),
            hosts: Vec::new(),
            pools: Vec::new(),
            pinned: Vec::new(),
            notices,
        };
        request.check_prefix();
        if line.dialect == Dialect::Hydra {
            request.policy.bind_as_hydra();
        }
        let wrapper = shlex::split(job.exec_agent.as_deref().unwrap_or(""));
        let wrapper = wrapper.context("--exec-agent has an unclosed quote")?;
        let mut directory = Directory::default();
        for (options, command) in &line.programs {
            let pool = request.pool_for(options, &line, &mut directory)?;
            let wdir = job.gwdir.as_ref().or(options.wdir.as_ref());
            // Under Intel MPI a program's own list also keeps `-genv` out.
            let is_apart =
                line.dialect == Dialect::Intel && (options.envnone || !options.envlist.is_empty());
            let shared = if is_apart { &of_settings } else { &shared };
            let is_first = request.parts.is_empty();
            let program = Program {
                command: wrapper
                    .iter()
                    .map(Into::into)
                    .chain(command.clone())
                    .collect(),
                variables: variables::own(job, options, is_first, shared, &mut request.notices)?,
                directory: working_directory(wdir.map(PathBuf::as_path))?.into(),
                directory_is_required: wdir.is_some(),
                search_first: options.path.clone().or(job.gpath.clone()),
                withheld: variables::withheld(job, options),
                unset: [first.unset_env.as_slice(), &options.unset_env].concat(),
            };
            request.parts.push(Part {
                program,
                ranks: options.ranks.filter(|&it| it > 0),
                pool,
            });
        }
        if let Some(path) = request
            .policy
            .file
            .clone()
            .filter(|_| !request.policy.is_sequential)
        {
            request.pin(&path, &mut directory)?;
        }
        request.hosts = directory.hosts;
        let mut seen = HashSet::new();
        request
            .notices
            .retain(|notice| !job.quiet && seen.insert(notice.clone()));
        Ok(request)
    }

    /// A script's `--prefix` names its old MPI, where our daemon is not.
    fn check_prefix(&mut self) {
        let is_foreign = |prefix: &mut PathBuf| {
            let has = |name| prefix.join("bin").join(name).exists();
            !has("rmpirun") && (has("orted") || has("prted"))
        };
        if let Some(prefix) = self.options.prefix.take_if(is_foreign) {
            (self.notices).push(format!(
                "--prefix has no effect: {} holds Open MPI",
                prefix.display()
            ));
        }
    }

    /// A program that names no hosts shares the first program's.
    fn pool_for(
        &mut self,
        options: &ProgramOptions,
        line: &CommandLine,
        directory: &mut Directory,
    ) -> Result<usize> {
        let (job, policy) = (&self.options, &self.policy);
        let spelling = options.shared_spelling.as_deref().filter(|it| *it != "H");
        let mut selection = Selection {
            list: [options.host.as_slice(), &options.hosts].concat().join(","),
            file: options
                .hostfile
                .as_deref()
                .or(options.hydra_file.as_deref()),
            rule: Rule::OpenMpi,
            is_shared_flag: spelling.is_some(),
            is_machinefile: spelling.is_some_and(|it| it.starts_with("machine")),
            has_several_programs: line.programs.len() > 1,
            has_rank_count: options.ranks.is_some(),
            ranks_per_turn: job.ppn,
            default_slots: job.default_slots,
            skips_this_machine: policy.skips_this_machine,
        };
        ensure!(
            !selection.list.is_empty() || options.host.len() + options.hosts.len() == 0,
            "--host is empty; name a host, or leave the flag out to run here"
        );
        if selection.is_empty() && !self.pools.is_empty() {
            return Ok(0);
        }
        let mut is_hydra_s = !options.hosts.is_empty() || options.hydra_file.is_some();
        let is_undecided = spelling.is_some() || selection.is_empty();
        let default_file = Some(Path::new(&self.settings.default_hostfile))
            .filter(|it| !["", "none"].map(Path::new).contains(it) && self.allocation.is_none());
        if policy.is_sequential && policy.file.is_some() {
            selection.file = policy.file.as_deref();
        } else if selection.is_empty() && job.hydra_hostfile.is_some() {
            (selection.file, is_hydra_s) = (job.hydra_hostfile.as_deref(), true);
        } else if selection.is_empty() && default_file.is_some() {
            selection.file = default_file;
        } else if selection.is_empty() && self.allocation.is_none() {
            selection.list = job.default_hosts.clone().unwrap_or_default();
        }
        let is_default_file = selection.file.is_some() && selection.file == default_file;
        selection.rule = match line.dialect {
            _ if policy.is_sequential => Rule::Sequence,
            Dialect::Intel if is_hydra_s => Rule::Intel,
            _ if is_hydra_s => Rule::Hydra,
            _ if !is_undecided || is_default_file => Rule::OpenMpi,
            Dialect::Intel => Rule::Intel,
            Dialect::Hydra => Rule::Hydra,
            Dialect::Unknown if spelling.is_some() => Rule::Either,
            Dialect::Unknown | Dialect::OpenMpi => Rule::OpenMpi,
        };
        let pool = selection.into_pool(self.allocation.as_ref(), directory, &mut self.notices)?;
        self.pools.push(pool);
        Ok(self.pools.len() - 1)
    }

    fn pin(&mut self, rankfile: &Path, directory: &mut Directory) -> Result<()> {
        let offers = &self.pools[0].offers;
        // A hostfile may give the user and the port of a host that the rankfile only names.
        let listed: HashMap<String, usize> = (directory
            .hosts
            .iter()
            .map(|host| host.name.to_ascii_lowercase()))
        .zip(0..)
        .collect();
        for (place, pinning) in rankfile::parse(&TextFile::read(rankfile)?)? {
            let host = match place {
                Place::Named(entry) => match listed.get(&entry.name.to_ascii_lowercase()) {
                    Some(&host) => host,
                    None => directory.index_of(&entry, &mut self.notices),
                },
                Place::Relative(index) => match offers.get(index) {
                    Some(offer) => offer.host,
                    None => bail!(
                        "{} names +n{index}, but the last host is +n{}",
                        rankfile.display(),
                        offers.len() - 1
                    ),
                },
            };
            self.pinned.push((host, pinning));
        }
        Ok(())
    }
}

fn readers(who: Option<&str>) -> Result<Readers> {
    Ok(match who.unwrap_or("0") {
        "all" => Readers::All,
        "none" => Readers::Nobody,
        rank => {
            Readers::One((rank.parse().ok()).with_context(|| {
                format!("--stdin cannot be {rank:?}; write a rank, all or none")
            })?)
        }
    })
}

fn timeout(options: &JobOptions) -> Result<Option<Duration>> {
    let seconds = match (options.timeout, std::env::var("MPIEXEC_TIMEOUT")) {
        (Some(seconds), _) => seconds,
        (None, Ok(text)) => text
            .parse()
            .context("MPIEXEC_TIMEOUT must be a whole number of seconds")?,
        (None, Err(_)) => 0,
    };
    Ok((seconds > 0).then(|| Duration::from_secs(seconds.into())))
}

fn working_directory(requested: Option<&Path>) -> Result<PathBuf> {
    if let Some(path) = requested.filter(|path| path.is_absolute()) {
        return Ok(path.into());
    }
    let current = rmpi_job::dynamic::working_directory()
        .context("cannot find the current directory; change to one that exists")?;
    Ok(requested.map_or(current.clone(), |path| current.join(path)))
}
