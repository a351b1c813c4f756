//! The variables that a command line sets, forwards or withholds.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};

use crate::cli::{JobOptions, ProgramOptions};
use crate::protocol::Variables;

/// Those that every program gets. The first program's `-x` is among them.
pub fn shared(
    job: &JobOptions,
    first: &ProgramOptions,
    notices: &mut Vec<String>,
) -> Result<Variables> {
    let listed = job
        .env_list
        .iter()
        .flat_map(|it| it.split(job.env_list_delimiter.unwrap_or(';')));
    let listed = Vec::from_iter(
        listed
            .map(str::trim)
            .filter(|it| !it.is_empty())
            .map(OsString::from),
    );
    read(listed.iter().chain(&job.genv).chain(&first.export), notices)
}

/// The `shared` ones, and then a program's own.
pub fn own(
    job: &JobOptions,
    options: &ProgramOptions,
    is_first: bool,
    shared: &Variables,
    notices: &mut Vec<String>,
) -> Result<Variables> {
    let exports = options.export.iter().filter(|_| !is_first);
    let has_own_list = options.envnone || !options.envlist.is_empty();
    let listed = if has_own_list {
        &options.envlist
    } else {
        &job.genvlist
    };
    let mut all = read(listed.iter(), notices)?;
    all.retain(|(name, _)| has_own_list || !job.genvexcl.iter().any(|it| name == it.as_str()));
    all.extend(shared.iter().cloned());
    all.extend(read(exports.chain(&options.env), notices)?);
    for (words, is_before) in [(&options.prepend_env, true), (&options.append_env, false)] {
        for word in words {
            let (name, more) = word.split_once('=').context("write NAME[:] VALUE")?;
            let bracketed = name.strip_suffix(']').and_then(|it| it.split_once('['));
            let (name, separator) = bracketed.unwrap_or((name, ":"));
            let value = match value_of(name, &all) {
                None => more.into(),
                Some(old) if is_before => [more, &old].join(separator),
                Some(old) => [&old, more].join(separator),
            };
            all.push((name.into(), value.into()));
        }
    }
    Ok(all)
}

/// What a rank will find, given these variables and our environment.
pub fn value_of(name: &str, variables: &Variables) -> Option<String> {
    let set = variables
        .iter()
        .rfind(|it| it.0 == name)
        .map(|it| it.1.clone());
    set.or_else(|| std::env::var_os(name))?
        .into_string()
        .ok()
        .filter(|it| !it.is_empty())
}

pub fn withheld(job: &JobOptions, options: &ProgramOptions) -> Vec<String> {
    let has_list = !job.genvlist.is_empty() || !options.envlist.is_empty();
    match job.genvnone || options.envnone || has_list {
        true => vec!["*".into()],
        false => [job.genvexcl.as_slice(), &options.envexcl].concat(),
    }
}

/// Reads `NAME=VALUE`, `NAME` for its value here, and `PREFIX*` for all that start so.
fn read<'a>(
    words: impl Iterator<Item = &'a OsString>,
    notices: &mut Vec<String>,
) -> Result<Variables> {
    let mut variables = Variables::new();
    for word in words {
        let mut parts = word
            .as_bytes()
            .splitn(2, |&byte| byte == b'=')
            .map(OsStr::from_bytes);
        let name = parts.next().filter(|name| !name.is_empty());
        let name = name.with_context(|| format!("{word:?} names no variable; write NAME=VALUE"))?;
        if let Some(value) = parts
            .next()
            .map(OsString::from)
            .or_else(|| std::env::var_os(name))
        {
            variables.push((name.into(), value));
        } else if let Some(start) = name.as_bytes().strip_suffix(b"*") {
            variables
                .extend(std::env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(start)));
        } else {
            notices.push(format!(
                "{} is not set here, so it is not forwarded",
                name.display()
            ));
        }
    }
    Ok(variables)
}
