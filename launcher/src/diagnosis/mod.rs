//! Explains a hung, crashed, faulty or slow job from what its ranks testify.

mod crashes;
mod findings;
mod hangs;
mod page;
mod profile;
mod trace;

use std::fs::OpenOptions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rmpi_job::Settings;

use crate::supervisor::Observer;

pub fn observers(settings: &Settings) -> Result<Vec<Box<dyn Observer>>> {
    let mut observers: Vec<Box<dyn Observer>> = vec![
        Box::new(hangs::Hangs::default()),
        Box::new(findings::Findings::default()),
    ];
    if settings.profile {
        let page = writable("--profile-page", &settings.profile_page)?;
        observers.push(Box::new(profile::Profiler::new(page)));
    }
    if !settings.trace.is_empty() {
        let file = writable("--trace", &settings.trace)?;
        observers.push(Box::new(trace::Tracer::new(file)));
    }
    observers.push(Box::new(crashes::Crashes::default()));
    Ok(observers)
}

/// Finds out now, not after hours of work, whether the file can be written. It is left as it was.
fn writable(flag: &str, file: &str) -> Result<PathBuf> {
    let path = Path::new(file);
    let existing = path.metadata().ok();
    let is_program = |it: &std::fs::Metadata| it.is_file() && it.permissions().mode() & 0o111 != 0;
    ensure!(
        !existing.as_ref().is_some_and(is_program),
        "{flag} would overwrite the program {file}; name a file to write after {flag}"
    );
    let opened = OpenOptions::new().append(true).create(true).open(path);
    opened.with_context(|| format!("{flag} cannot write {file}"))?;
    if existing.is_none() && !path.is_symlink() {
        std::fs::remove_file(path)?;
    }
    Ok(path.into())
}
