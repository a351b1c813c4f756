//! The command line, read into options. What they mean together is `request`'s business.

mod dialect;
mod options;
pub mod reference;

use std::ffi::OsString;

use anyhow::Result;
use clap::{Arg, ArgAction, Args, Command, FromArgMatches};
use rmpi_job::{Setting, Settings};

pub use options::{JobOptions, ProgramOptions};

/// The settings whose flags `--help` shows, with the name of their value and a line that fits.
const COMMON_SETTINGS: &[(&str, &str, &str)] = &[
    ("oversubscribe", "", "Allow more ranks than slots"),
    (
        "map_by",
        "WHAT",
        "slot, node, core, socket, numa, ppr:N:OBJECT, :PE=N",
    ),
    ("bind_to", "WHAT", "none, hwthread, core, numa or socket"),
    ("keep_going", "", "Go on when a rank dies"),
    ("keep_mpi", "", "Leave an MPICH program its own library"),
    ("allow_run_as_root", "", "Let root start the job"),
    ("verbose", "", "Show each pair's transport, and why"),
    ("check", "", "Look for mistakes in the use of MPI"),
    ("profile", "", "Show where each rank's time goes"),
    ("trace", "FILE", "Write a timeline for Perfetto"),
];

#[derive(Debug, Default)]
pub struct CommandLine {
    pub job: JobOptions,
    /// The settings given by `--mca` or by their own flags, in order.
    pub settings: Vec<(String, String)>,
    /// The options and the command of each program; only the first may have no command.
    pub programs: Vec<(ProgramOptions, Vec<OsString>)>,
}

impl CommandLine {
    /// `--help` and mistakes that clap finds come back as a [`clap::Error`].
    pub fn parse(arguments: Vec<OsString>) -> Result<CommandLine> {
        let mut program = ProgramOptions::augment_args(base());
        let (job_flags, segments) = dialect::split(arguments, &command(), &program)?;
        let job = JobOptions::from_arg_matches(&command().try_get_matches_from(job_flags)?)?;
        let settings = job
            .mca
            .chunks(2)
            .map(|pair| (pair[0].clone(), pair[1].clone()))
            .collect();
        let mut programs = Vec::new();
        for segment in segments {
            let matches = program.try_get_matches_from_mut(segment.flags)?;
            programs.push((ProgramOptions::from_arg_matches(&matches)?, segment.command));
        }
        Ok(CommandLine {
            job,
            settings,
            programs,
        })
    }
}

fn base() -> Command {
    Command::new("rmpirun")
        .no_binary_name(true)
        .args_override_self(true)
        .disable_help_flag(true)
        .disable_version_flag(true)
        .override_usage("rmpirun [FLAGS] PROGRAM [ARGUMENTS] [: [FLAGS] PROGRAM [ARGUMENTS]]...")
}

/// Every flag, for parsing, the help, the manual page and the completions.
fn command() -> Command {
    let command =
        ProgramOptions::augment_args(base()).args(Settings::TABLE.iter().map(setting_flag));
    JobOptions::augment_args(command)
        .version(concat!("(rmpi) ", env!("CARGO_PKG_VERSION")))
        .about("Start an MPI job here, over SSH or inside a scheduler's allocation")
        .help_template("{usage-heading} {usage}\n\n{options}")
}

fn setting_flag(row: &Setting) -> Arg {
    let mut arg = Arg::new(row.name).long(row.name.replace('_', "-"));
    arg = if row.is_switch() {
        arg.action(ArgAction::SetTrue)
    } else {
        arg.value_name("VALUE")
    };
    if row.name == "verbose" {
        arg = arg.short('v');
    }
    match COMMON_SETTINGS.iter().find(|(name, ..)| *name == row.name) {
        Some((_, "", help)) => arg.help(help).long_help(row.help()),
        Some((_, value, help)) => arg.value_name(value).help(help).long_help(row.help()),
        None => arg.help(row.help()).hide_short_help(true),
    }
}
