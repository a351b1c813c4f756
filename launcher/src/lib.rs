//! `rmpirun`: starts the ranks of a job, serves them, and ends them all.
//!
//! A command line (`cli`) becomes a `request`. The `supervisor` opens a `link` to one `daemon` on
//! each host, works out the `placement`, and runs the job until the last link closes. Launcher and
//! daemon speak only the `protocol`, over a `channel` that a second login can `rejoin`. `diagnosis`
//! explains a job, and the `doctor` a cluster.
//! Nothing here knows MPI's semantics.

mod channel;
mod cli;
mod config;
mod daemon;
mod diagnosis;
mod doctor;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod hosts;
mod link;
mod output;
mod placement;
mod protocol;
mod rejoin;
mod request;
mod supervisor;
mod sys;
mod text_file;
mod topology;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use cli::{CommandLine, ProgramOptions, reference};
use request::Request;
pub use text_file::read_text;

/// Runs `rmpirun` with these arguments, which do not include its own name.
///
/// Call it before the process starts any thread: it forks.
pub fn run(arguments: Vec<OsString>) -> ExitCode {
    conclude(match arguments.as_slice() {
        [flag] if flag == daemon::FLAG => daemon::serve_standard_streams(),
        [flag] if flag == daemon::REJOIN_FLAG => daemon::hand_over_standard_streams(),
        [flag] if flag == rmpi_job::dynamic::SERVE_FLAG => serve(),
        [flag, ticket] if flag == link::callback::FLAG => daemon::call_back(ticket.as_ref()),
        [flag, directory] if flag == doctor::SURVEY_FLAG => {
            doctor::print_survey(directory.as_ref())
        }
        [flag, rest @ ..] if flag == doctor::load::BENCHMARK_FLAG => {
            doctor::load::run_benchmark(rest)
        }
        _ => CommandLine::parse(arguments).and_then(obey),
    })
}

/// Runs `ranks` ranks of `command` (a program and its arguments) on this machine, for any user and
/// however few the cores. Errors are printed, and the job's status comes back.
///
/// Call it before the process starts any thread: it forks.
pub fn run_local(ranks: u32, command: Vec<OsString>) -> ExitCode {
    let options = ProgramOptions {
        ranks: Some(ranks),
        host: vec![format!("localhost:{ranks}")],
        ..ProgramOptions::default()
    };
    let line = CommandLine {
        programs: vec![(options, command)],
        ..CommandLine::default()
    };
    conclude(Request::new(line).and_then(supervisor::run))
}

/// Starts no job of its own, but those that the process on standard input spawns.
fn serve() -> Result<u8> {
    let programs = vec![(ProgramOptions::default(), vec!["rmpirun".into()])];
    let request = Request::new(CommandLine {
        programs,
        ..CommandLine::default()
    })?;
    supervisor::serve(request)
}

fn obey(line: CommandLine) -> Result<u8> {
    let (mut page, mut status) = (Vec::new(), 0);
    if let Some(which) = line.job.print {
        reference::write(which, &mut page)?;
    } else if line.job.list_settings {
        reference::list_settings(&mut page)?;
    } else {
        let request = Request::new(line)?;
        request
            .notices
            .iter()
            .for_each(|notice| eprintln!("rmpirun: {notice}"));
        if request.options.doctor {
            let (report, is_healthy) = doctor::examine(&request)?;
            (page, status) = (report.into_bytes(), u8::from(!is_healthy));
        } else if request.options.dry_run {
            page = dry_run(&request)?.into_bytes();
        } else {
            refuse_root(&request)?;
            report_pid(&request)?;
            return supervisor::run(request);
        }
    }
    match std::io::stdout().write_all(&page) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(status),
    }
}

fn refuse_root(request: &Request) -> Result<()> {
    let is_one = |name| std::env::var(name).is_ok_and(|value| value == "1");
    ensure!(
        !rustix::process::geteuid().is_root()
            || request.settings.allow_run_as_root
            || (is_one("OMPI_ALLOW_RUN_AS_ROOT") && is_one("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM")),
        "refusing to run as root, since a mistake would then act as root on every host. Run as \
         another user, or add --allow-run-as-root"
    );
    Ok(())
}

fn report_pid(request: &Request) -> Result<()> {
    let line = format!("{}\n", std::process::id());
    let written = match request.options.report_pid.as_deref() {
        None => Ok(()),
        Some(path) if path.as_os_str() == "-" => std::io::stdout().write_all(line.as_bytes()),
        Some(path) if path.as_os_str() == "+" => std::io::stderr().write_all(line.as_bytes()),
        Some(path) => std::fs::write(path, line),
    };
    written.context("cannot write the file of --report-pid")
}

/// No host is contacted, so each is taken to have this machine's CPUs.
fn dry_run(request: &Request) -> Result<String> {
    let cpus = topology::Hardware::of_this_host().context("cannot list this machine's CPUs")?;
    let ranks = placement::place(request, &vec![cpus; request.hosts.len()])?;
    let mut text = placement::describe(request, &ranks);
    if ranks.iter().any(|rank| !request.hosts[rank.host].is_local) {
        text += "No host was contacted: each is taken to have the CPUs of this machine.\n";
    }
    Ok(text)
}

/// The directory that this program is installed under, on this host.
fn prefix() -> Option<PathBuf> {
    Some(std::env::current_exe().ok()?.parent()?.parent()?.into())
}

fn conclude(outcome: Result<u8>) -> ExitCode {
    ExitCode::from(
        outcome.unwrap_or_else(|error| match error.downcast::<clap::Error>() {
            Ok(usage) => {
                let _ = usage.print();
                usage.use_stderr().into()
            }
            Err(error) => {
                let _ = writeln!(std::io::stderr(), "rmpirun: {error:#}");
                1
            }
        }),
    )
}
