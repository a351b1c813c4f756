//! The job's settings, gathered from files, the environment and the command line.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rmpi_job::settings::{Kind, TransportChoice, assignments};
use rmpi_job::{Setting, Settings};

use crate::cli::{CommandLine, spellings};
use crate::text_file::{TextFile, without_comment};

#[derive(Debug, Default)]
pub struct Config {
    pub settings: Settings,
    /// The variables that carry the settings to the ranks.
    pub variables: BTreeMap<String, String>,
    unknown: BTreeSet<String>,
    /// Open MPI's choice of layers above its `btl` transports.
    pml: String,
    names_mtl: bool,
    /// The transports were chosen under that name, and not under ours.
    is_btl_open_mpi_s: bool,
    has_file_without_rdma: bool,
}

impl Config {
    /// `exported` are the variables set by `-x` and `-genv`.
    pub fn gather(
        prefix: Option<&Path>,
        exported: impl Iterator<Item = (std::ffi::OsString, std::ffi::OsString)>,
        line: &CommandLine,
    ) -> Result<Config> {
        let mut config = Config::default();
        if let Some(path) = prefix
            .map(|prefix| prefix.join("etc/rmpi.conf"))
            .filter(|p| p.exists())
        {
            config.read_file(&TextFile::read(&path)?)?;
        }
        for (name, value) in &line.default_settings {
            (config.set(name, value)).context("in another launcher's file or variable")?;
        }
        let of_files = config.settings.transports.clone();
        let inherited = assignments(std::env::vars_os());
        for assignment in inherited.into_iter().chain(assignments(exported)) {
            let name = &assignment.name;
            // Other programs use variables that start with RMPI_, so only near misses count.
            if !assignment.is_native || Setting::find(name).is_some() || suggestion(name).is_some()
            {
                config
                    .set(name, &assignment.value)
                    .context("in the environment")?;
            }
        }
        for (name, value) in &line.settings {
            // Whoever names the page wants it written.
            if Setting::find(name).is_some_and(|row| row.name == "profile_page") {
                config.set("profile", "true")?;
            }
            config.set(name, value)?;
        }
        if let Some(range) = &line.job.port_range {
            let ends = range
                .split_once(':')
                .and_then(|(a, b)| a.parse().ok().zip(b.parse().ok()));
            let (first, last): (u16, u16) = (ends.filter(|(first, last)| first <= last))
                .with_context(|| format!("{range:?} is not a range of ports; write FIRST:LAST"))?;
            if config.settings.tcp_port_min == 0 && first != 0 {
                config.set("tcp_port_min", &first.to_string())?;
                config.set("tcp_port_range", &(last - first + 1).to_string())?;
            }
        }
        config.heed_other_layers()?;
        config.has_file_without_rdma = line.default_settings.iter().any(|it| it.0 == "btl")
            && config.settings.transports == of_files
            && !of_files.allows(Kind::Verbs);
        Ok(config)
    }

    /// Where Open MPI would send by UCX or OFI, `btl` only turns off what it would not use.
    fn heed_other_layers(&mut self) -> Result<()> {
        let kinds = [Kind::SharedMemory, Kind::Tcp, Kind::Verbs];
        let allows = |kind: &Kind| self.settings.transports.allows(*kind);
        let is_exclusion = matches!(self.settings.transports, TransportChoice::Except(_));
        let bypasses_btl = match self.pml.as_str() {
            "ob1" => false,
            "ucx" | "cm" | "yalla" => true,
            _ => self.names_mtl || (is_exclusion && !kinds.iter().any(allows)),
        };
        if bypasses_btl && self.is_btl_open_mpi_s && !kinds.iter().all(allows) {
            self.set("transports", "")?;
            self.unknown.insert("btl".into());
        }
        Ok(())
    }

    pub fn read_file(&mut self, file: &TextFile) -> Result<()> {
        file.for_each_line(|line| {
            let (name, value) = assignment(line)?;
            if name.eq_ignore_ascii_case("version") {
                ensure!(
                    value == "1",
                    "this rmpirun reads version 1 of the file, not {value}"
                );
                return Ok(());
            }
            self.set(name, value)
        })
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        match name {
            "pml" => self.pml = value.into(),
            "mtl" => self.names_mtl = !value.is_empty() && !value.starts_with('^'),
            _ => {}
        }
        match Setting::find(name) {
            Some(row) => {
                if row.name == "transports" {
                    self.is_btl_open_mpi_s = name == "btl";
                }
                // A default's leave to oversubscribe outlasts a later `--map-by`.
                if row.name == "map_by" && value.to_lowercase().contains(":oversubscribe") {
                    self.set("oversubscribe", "true")?;
                }
                self.settings.set(name, value)?;
                self.variables.insert(row.variable(), value.into());
            }
            // Scripts name ob1 to get the `btl` transports, which is all that we have.
            None if name == "pml" && matches!(value, "ob1" | "^ucx" | "^cm") => {}
            // This is how a script asks for ssh inside a Slurm allocation.
            None if name == "plm" && matches!(value, "rsh" | "ssh" | "^slurm") => {
                if self.settings.launch_agent.is_empty() {
                    self.set("launch_agent", "ssh")?;
                }
            }
            None if spellings::is_known(name) => {}
            None => drop(self.unknown.insert(name.into())),
        }
        Ok(())
    }

    /// One line for each near miss, and one for all the keys that mean nothing here.
    pub fn notices(&self) -> Vec<String> {
        let (mut notices, mut ignored) = (Vec::new(), Vec::new());
        for name in &self.unknown {
            match suggestion(name) {
                Some(meant) => {
                    notices.push(format!("there is no setting {name}; did you mean {meant}?"))
                }
                None => ignored.push(name.as_str()),
            }
        }
        if !ignored.is_empty() {
            notices.push(format!(
                "ignoring settings that mean nothing to rmpi: {}",
                ignored.join(", ")
            ));
        }
        if self.has_file_without_rdma {
            notices.push(
                "btl in Open MPI's mca-params.conf turns RDMA off; RMPI_TRANSPORTS= turns it on"
                    .into(),
            );
        }
        if self
            .settings
            .verbs_receive_queues
            .as_ref()
            .is_some_and(|queues| queues.was_xrc)
        {
            notices.push("X receive queues are served as S queues".into());
        }
        notices
    }
}

/// Reads `NAME = VALUE`, where the value may be in quotes.
pub fn assignment(line: &str) -> Result<(&str, &str)> {
    let (name, value) = without_comment(line)
        .split_once('=')
        .context("write NAME = VALUE")?;
    let value = value.trim();
    let unquoted = ['"', '\'']
        .iter()
        .find_map(|&q| value.strip_prefix(q)?.strip_suffix(q));
    Ok((name.trim(), unquoted.unwrap_or(value)))
}

fn suggestion(name: &str) -> Option<&'static str> {
    // Open MPI's own frameworks, one letter away from `btl`.
    if matches!(name, "mtl" | "bml" | "pml" | "btl") {
        return None;
    }
    closest(name, Settings::TABLE.iter().flat_map(Setting::names))
}

/// The known word that `typed` is a slip away from.
pub fn closest<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let slips = (typed.len() / 3).min(2);
    known
        .filter(|word| word.len().abs_diff(typed.len()) <= slips)
        .map(|word| (strsim::damerau_levenshtein(typed, word), word))
        .filter(|(distance, _)| *distance <= slips)
        .min()
        .map(|(_, word)| word)
}
