//! The command line, read into options. What they mean together is `request`'s business.

mod defaults;
mod dialect;
mod options;
pub mod reference;
pub mod spellings;

use std::ffi::OsString;

use anyhow::{Result, ensure};
use clap::{Arg, ArgAction, Args, Command, FromArgMatches};
use rmpi_job::{Setting, Settings};

use defaults::Environment;
use dialect::{Segment, Translation};
pub use options::{JobOptions, ProgramOptions};
use spellings::Dialect;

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
    /// Those from other launchers' files and variables, which any variable of a setting overrules.
    pub default_settings: Vec<(String, String)>,
    /// The options and the command of each program; only the first may have no command.
    pub programs: Vec<(ProgramOptions, Vec<OsString>)>,
    pub dialect: Dialect,
    pub notices: Vec<String>,
}

impl CommandLine {
    /// `--help` and mistakes that clap finds come back as a [`clap::Error`].
    pub fn parse(arguments: Vec<OsString>) -> Result<CommandLine> {
        let (all, program) = (command(), ProgramOptions::augment_args(base()));
        let job_of = |flags: &[OsString]| -> Result<JobOptions> {
            if flags.is_empty() {
                return Ok(JobOptions::default());
            }
            Ok(JobOptions::from_arg_matches(
                &all.clone().try_get_matches_from(flags)?,
            )?)
        };
        let options_of = |flags: &[OsString]| -> Result<ProgramOptions> {
            Ok(ProgramOptions::from_arg_matches(
                &program.clone().try_get_matches_from(flags)?,
            )?)
        };
        let [mut line, mut defaults, mut tuned] =
            [(); 3].map(|()| Translation::new(&all, &program));
        line.read(arguments.into())?;
        let (given, first) = (
            job_of(&line.job_flags)?,
            options_of(&line.segments[0].flags)?,
        );
        if !given.noconf {
            let pins = pins_of(&first);
            for later in &line.segments[1..] {
                ensure!(
                    pins_of(&options_of(&later.flags)?) == pins,
                    "the programs have different I_MPI_PIN variables, and a job has one way to pin; \
                     give them with -genv, or use a rankfile"
                );
            }
            let environment = Environment::new(given.genv.iter().chain(&first.export).chain(&pins));
            environment.read(line.dialect, &mut defaults)?;
            environment.read_flags(&line, &mut defaults)?;
        }
        let dialect = line.dialect.max(defaults.dialect);
        let weak = job_of(&defaults.job_flags)?;
        for path in weak.tune.iter().filter(|it| it.exists()) {
            defaults::read_settings(path, &mut defaults)?;
        }
        for path in &given.tune {
            match dialect {
                Dialect::Intel => line.ignore_intel_tuning(),
                _ => defaults::read_settings(path, &mut tuned)?,
            }
        }
        let default_settings = settings_of(&job_of(&defaults.job_flags)?);
        // Most lines have nothing beside them, and need not be parsed again.
        let with = |weaker: &[OsString]| match weaker {
            [] => Ok(given.clone()),
            _ => job_of(&[weaker, &line.job_flags].concat()),
        };
        let settings = settings_of(&with(&tuned.job_flags)?);
        let mut job = with(&[defaults.job_flags, tuned.job_flags].concat())?;
        // A count for each host on the line beats one of another kind from elsewhere.
        if given.npernode.is_some() || given.npersocket.is_some() {
            job.ppn = given.ppn;
        }
        // Hydra's file may hold the programs too.
        if matches!(&line.segments[..], [only] if only.command.is_empty()) {
            std::mem::swap(
                &mut line.segments[0].command,
                &mut defaults.segments[0].command,
            );
            line.segments.extend(defaults.segments.drain(1..));
        }
        let inherited = [&defaults.segments[0], &tuned.segments[0]].map(|it| it.flags.clone());
        line.segments[0].flags.splice(..0, inherited.concat());
        let read = |it: Segment| Ok((options_of(&it.flags)?, it.command));
        Ok(CommandLine {
            job,
            settings,
            default_settings,
            programs: line.segments.into_iter().map(read).collect::<Result<_>>()?,
            dialect,
            notices: [line.notices, tuned.notices, defaults.notices].concat(),
        })
    }
}

/// A program's own variables that tell Intel MPI how to pin it.
fn pins_of(program: &ProgramOptions) -> Vec<OsString> {
    let is_pin = |it: &&OsString| it.as_encoded_bytes().starts_with(b"I_MPI_PIN");
    program.env.iter().filter(is_pin).cloned().collect()
}

/// `-launcher` names a kind of agent, so a named program overrules it wherever that stands.
fn settings_of(job: &JobOptions) -> Vec<(String, String)> {
    let kind = job
        .launcher
        .iter()
        .map(|it| ("launch_agent".into(), it.clone()));
    let pairs = job
        .mca
        .chunks(2)
        .map(|pair| (pair[0].clone(), pair[1].clone()));
    kind.chain(pairs).collect()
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
        // Tools such as Horovod look here for the name of a launcher whose flags they can use.
        .version(concat!(
            "(rmpi) ",
            env!("CARGO_PKG_VERSION"),
            "\nCompatible with the command lines of Open MPI, MPICH and Intel(R) MPI"
        ))
        .about("Start an MPI job here, over SSH or inside a scheduler's allocation")
        .help_template("{usage-heading} {usage}\n\n{options}{after-help}")
        .after_long_help(
            "rmpirun --print flags lists what other launchers' flags and variables do.",
        )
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
