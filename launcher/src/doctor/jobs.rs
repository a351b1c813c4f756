//! The doctor looks at hosts by running small jobs on them, each under an `rmpirun` of its own. So it
//! sees what real ranks see, and one host's trouble hides nothing about another.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Mutex;

use anyhow::{Context, Result};

use crate::hosts::Host;
use crate::request::Request;

/// How many jobs run at once.
const BATCH: usize = 64;
/// The longest wait for a host to answer, unless the settings name a shorter one.
const LAUNCH_SECONDS: u32 = 30;

pub const TIMED_OUT: i32 = crate::supervisor::TIMEOUT_STATUS as i32;

/// What a job left.
pub struct Ended {
    pub status: Option<i32>,
    pub output: String,
    pub errors: String,
}

pub struct Runner {
    launcher: PathBuf,
    flags: Vec<OsString>,
    /// The user's settings and variables, which the jobs inherit.
    variables: crate::protocol::Variables,
    launch_seconds: u32,
}

impl Runner {
    pub fn new(request: &Request) -> Result<Runner> {
        let launcher = crate::link::own_path()?;
        let prefix = request
            .options
            .prefix
            .as_deref()
            .map(std::path::absolute)
            .transpose()?;
        let directories = prefix
            .iter()
            .map(|prefix| prefix.join("bin"))
            .chain(launcher.parent().map(PathBuf::from));
        let search_path =
            std::env::join_paths(directories).context("rmpi's path holds a colon; move it")?;
        let launch_seconds = match request.settings.launch_timeout {
            seconds @ 1..LAUNCH_SECONDS => seconds,
            _ => LAUNCH_SECONDS,
        };
        let fixed = "--noconf --allow-run-as-root --hostfile /proc/self/fd/0 --stdin none --wdir / --grace-period 0";
        let mut flags: Vec<OsString> = fixed.split(' ').map(OsString::from).collect();
        flags.extend([
            format!("--launch-timeout={launch_seconds}").into(),
            "--path".into(),
            search_path,
        ]);
        flags.extend(
            prefix
                .into_iter()
                .flat_map(|prefix| ["--prefix".into(), prefix.into()]),
        );
        let variables = request.parts[0].program.variables.clone();
        Ok(Runner {
            launcher,
            flags,
            variables,
            launch_seconds,
        })
    }

    /// The name under which `rmpirun` is installed.
    pub fn own_name(&self) -> OsString {
        self.launcher.file_name().unwrap_or_default().into()
    }

    /// Runs one rank on each host, for at most `seconds` beyond the launch. The error is what
    /// the job's launcher said.
    pub fn run(
        &self,
        hosts: &[&Host],
        seconds: u32,
        arguments: &[OsString],
    ) -> Result<Ended, String> {
        let quietly = [&["--quiet".into()], arguments].concat();
        let ended = self.attempt(hosts, self.launch_seconds + seconds, &quietly);
        match ended.status {
            Some(0) => Ok(ended),
            _ => Err(ended.errors),
        }
    }

    /// The same, for at most `seconds` in all, with the ranks' notices and however the job ends.
    pub fn attempt(&self, hosts: &[&Host], seconds: u32, arguments: &[OsString]) -> Ended {
        let mut command = Command::new(&self.launcher);
        command
            .envs(self.variables.iter().cloned())
            .args(&self.flags)
            .arg(format!("--timeout={seconds}"))
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        crate::sys::prepare_agent(&mut command);
        let hostfile: String = hosts.iter().map(|host| hostfile_line(host)).collect();
        let ended = command.spawn().and_then(|mut job| {
            job.stdin
                .take()
                .map_or(Ok(()), |mut input| input.write_all(hostfile.as_bytes()))?;
            job.wait_with_output()
        });
        match ended {
            Ok(ended) => Ended {
                status: ended.status.code(),
                output: String::from_utf8_lossy(&ended.stdout).into(),
                errors: String::from_utf8_lossy(&ended.stderr).into(),
            },
            Err(error) => Ended {
                status: None,
                output: String::new(),
                errors: format!("cannot run {}: {error}", self.launcher.display()),
            },
        }
    }
}

fn hostfile_line(host: &Host) -> String {
    let user = host.user.as_ref().map(|user| format!(" user={user}"));
    let port = host.port.map(|port| format!(" port={port}"));
    format!(
        "{} slots=1{}{}\n",
        host.name,
        user.unwrap_or_default(),
        port.unwrap_or_default()
    )
}

/// Applies `work` to many items at once, and keeps their order.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let queue = Mutex::new(items.iter().enumerate());
    let next = || queue.lock().expect("taking an item cannot panic").next();
    let serve =
        || Vec::from_iter(std::iter::from_fn(next).map(|(index, item)| (index, work(item))));
    let mut results: Vec<(usize, R)> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..items.len().min(BATCH))
            .map(|_| scope.spawn(serve))
            .collect();
        workers
            .into_iter()
            .flat_map(|worker| worker.join().expect("a job's thread does not panic"))
            .collect()
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// The lines of a launcher's complaint that say what went wrong, without its name.
pub fn gist(complaint: &str) -> String {
    let lines = complaint
        .lines()
        .map(|line| line.trim().trim_start_matches("rmpirun: "));
    let telling = lines.filter(|line| {
        !line.is_empty() && !line.starts_with("still waiting") && !line.starts_with("also, ")
    });
    let lines: Vec<&str> = telling.collect();
    lines[lines.len().saturating_sub(3)..].join("\n")
}
