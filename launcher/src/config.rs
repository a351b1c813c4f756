//! The job's settings, gathered from the prefix's file, the environment and the command line.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rmpi_job::settings::assignments;
use rmpi_job::{Setting, Settings};

use crate::text_file::{TextFile, without_comment};

#[derive(Debug, Default)]
pub struct Config {
    pub settings: Settings,
    /// The variables that carry the settings to the ranks.
    pub variables: BTreeMap<String, String>,
    unknown: BTreeSet<String>,
}

impl Config {
    /// `exported` are the variables set by `-x` and `-genv`, and `given` the settings on the
    /// command line.
    pub fn gather(
        prefix: Option<&Path>,
        exported: impl Iterator<Item = (std::ffi::OsString, std::ffi::OsString)>,
        given: &[(String, String)],
    ) -> Result<Config> {
        let mut config = Config::default();
        if let Some(path) = prefix
            .map(|prefix| prefix.join("etc/rmpi.conf"))
            .filter(|p| p.exists())
        {
            config.read_file(&TextFile::read(&path)?)?;
        }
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
        for (name, value) in given {
            // Whoever names the page wants it written.
            if Setting::find(name).is_some_and(|row| row.name == "profile_page") {
                config.set("profile", "true")?;
            }
            config.set(name, value)?;
        }
        Ok(config)
    }

    pub fn read_file(&mut self, file: &TextFile) -> Result<()> {
        file.for_each_line(|line| {
            let (name, value) = without_comment(line)
                .split_once('=')
                .context("write NAME = VALUE")?;
            let (name, value) = (name.trim(), value.trim());
            let unquoted = ['"', '\'']
                .iter()
                .find_map(|&q| value.strip_prefix(q)?.strip_suffix(q));
            if name.eq_ignore_ascii_case("version") {
                ensure!(
                    value == "1",
                    "this rmpirun reads version 1 of the file, not {value}"
                );
                return Ok(());
            }
            self.set(name, unquoted.unwrap_or(value))
        })
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        match Setting::find(name) {
            Some(row) => {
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

fn suggestion(name: &str) -> Option<&'static str> {
    // Open MPI's own frameworks, one letter away from `btl`.
    if matches!(name, "mtl" | "bml" | "pml") {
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
