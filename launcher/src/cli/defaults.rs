//! What other launchers read beside their command lines: files of settings, and variables. It all
//! becomes flags, which those of the command line overrule.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::process::geteuid;

use super::dialect::{Translation, read_words};
use super::spellings::{self, Dialect, ROWS, Row};
use crate::config::assignment;
use crate::text_file::TextFile;

/// The variables that the ranks will have, by name.
pub struct Environment(BTreeMap<String, String>);

impl Environment {
    /// `exported` are the words of `-x` and `-genv`.
    pub fn new<'a>(exported: impl Iterator<Item = &'a OsString>) -> Environment {
        let text = |it: OsString| it.to_string_lossy().into_owned();
        let own = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
        let pairs = exported.filter_map(|it| it.to_str()?.split_once('='));
        let mut all: BTreeMap<String, String> = own.collect();
        all.extend(pairs.map(|(name, value)| (name.into(), value.into())));
        all.retain(|_, value| !value.is_empty());
        Environment(all)
    }

    /// Open MPI's files, and then the variables of every launcher.
    pub fn read(&self, line: Dialect, into: &mut Translation) -> Result<()> {
        let site = crate::prefix().map(|it| it.join("etc/openmpi-mca-params.conf"));
        let own = [".prte/mca-params.conf", ".openmpi/mca-params.conf"].map(in_home);
        for path in [site]
            .into_iter()
            .chain(own)
            .flatten()
            .filter(|it| it.exists())
        {
            read_settings(&path, into)?;
        }
        let (mut names, mut ignored) = (Vec::new(), Vec::new());
        for (name, value) in &self.0 {
            let key = ["OMPI_MCA_", "PRTE_MCA_"]
                .iter()
                .find_map(|it| name.strip_prefix(it));
            if let Some(key) = key {
                into.assign(key, value).context("in the environment")?;
            } else if ["HYDRA_", "I_MPI_", "MPI"]
                .iter()
                .any(|it| name.starts_with(it))
            {
                names.push((format!("${name}"), value));
            }
        }
        // A later row overrules an earlier, as the launcher's program does its name.
        names
            .sort_by_cached_key(|(name, _)| ROWS.iter().position(|it| it.names.contains(&&**name)));
        for (name, value) in &names {
            // A site's settings for Intel MPI must not move the ranks of a line for Open MPI.
            if line == Dialect::OpenMpi
                && spellings::find(name, value).is_some_and(Row::places_ranks)
            {
                (into.notices).push(format!(
                    "{} has no effect: this line is Open MPI's",
                    &name[1..]
                ));
                continue;
            }
            let is_known = into.assign(name, value).context("in the environment")?;
            if !is_known && !name.starts_with("$MPI") && name != "$HYDRA_CONFIG_FILE" {
                ignored.push(&name[1..]);
            }
        }
        if !ignored.is_empty() {
            let list = ignored.join(", ");
            (into.notices).push(format!(
                "ignoring variables that mean nothing to rmpi: {list}"
            ));
        }
        Ok(())
    }

    /// The files of flags that Hydra and Intel MPI read unasked.
    pub fn read_flags(&self, line: &Translation, into: &mut Translation) -> Result<()> {
        let hydra = self.0.get("HYDRA_CONFIG_FILE").map(PathBuf::from);
        let paths = match line.dialect.max(into.dialect) {
            Dialect::Intel => vec![in_home(".mpiexec.conf"), Some("mpiexec.conf".into())],
            Dialect::OpenMpi => vec![hydra],
            _ if line.has_read_programs => Vec::new(),
            _ => vec![hydra.or_else(|| in_home(".mpiexec.hydra.conf"))],
        };
        for path in paths.into_iter().flatten().filter(|it| it.exists()) {
            // Flags can run commands, and a working directory may be shared.
            if path.is_relative() && fs::metadata(&path)?.uid() != geteuid().as_raw() {
                (into.notices).push(format!(
                    "ignoring {}, which is another user's; name it with -configfile",
                    path.display()
                ));
                continue;
            }
            (into.read(read_words(&path)?)).with_context(|| format!("in {}", path.display()))?;
        }
        Ok(())
    }
}

fn in_home(name: &str) -> Option<PathBuf> {
    Some(Path::new(&std::env::var_os("HOME")?).join(name))
}

/// Reads a file of `KEY = VALUE` lines, which may also have lines of `-x` and `--mca`.
pub fn read_settings(path: &Path, into: &mut Translation) -> Result<()> {
    TextFile::read(path)?.for_each_line(|line| {
        let words = match line.starts_with('-') {
            true => shlex::split(line).context("a quote is not closed")?,
            false => assignment(line)
                .map(|(key, value)| ["--mca", key, value].map(String::from))?
                .into(),
        };
        // The file says nothing of whose line this is.
        let dialect = into.dialect;
        into.read(words.into_iter().map(OsString::from).collect())?;
        into.dialect = dialect;
        Ok(())
    })
}
