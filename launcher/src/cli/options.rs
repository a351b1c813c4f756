//! The flags of `rmpirun` that are not settings. A one-line comment is a flag's help.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgAction, Args, value_parser};

use super::reference::Page;
use crate::placement::RANK_LIMIT;

fn count() -> impl clap::builder::TypedValueParser<Value = u32> {
    value_parser!(u32).range(1..=i64::from(RANK_LIMIT))
}

// Flags that each of the programs joined by `:` has for itself.
#[derive(Args, Clone, Debug, Default)]
pub struct ProgramOptions {
    /// Ranks to start; by default one for each slot
    #[arg(short = 'n', long = "np", short_alias = 'c', value_name = "N", value_parser = value_parser!(u32).range(..=i64::from(RANK_LIMIT)))]
    pub ranks: Option<u32>,
    /// Hosts and their slots, as in a:4,b
    #[arg(short = 'H', long, value_name = "LIST")]
    pub host: Vec<String>,
    /// A file with a host on each line, as in "a slots=4"
    #[arg(long, aliases = ["machinefile", "machine"], value_name = "FILE")]
    pub hostfile: Option<PathBuf>,
    /// Which of the two was given with one dash, as Hydra spells it too
    #[arg(long, hide = true)]
    pub shared_spelling: Option<String>,
    /// Like --host, but ranks wrap round the hosts, as in Hydra
    #[arg(long, value_name = "LIST", hide_short_help = true)]
    pub hosts: Vec<String>,
    /// Like --hostfile, but a bare host has one slot and ranks wrap round, as in Hydra
    #[arg(short = 'f', value_name = "FILE", hide_short_help = true)]
    pub hydra_file: Option<PathBuf>,
    /// Set or forward a variable
    #[arg(short = 'x', value_name = "NAME[=VALUE]")]
    pub export: Vec<OsString>,
    /// Set a variable for this program only; NAME VALUE works too
    #[arg(long, value_name = "NAME=VALUE", hide_short_help = true)]
    pub env: Vec<OsString>,
    /// Like -genvnone, for this program only
    #[arg(long, hide_short_help = true)]
    pub envnone: bool,
    /// Like -genvlist, for this program only
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        hide_short_help = true
    )]
    pub envlist: Vec<OsString>,
    /// Like -genvexcl, for this program only
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        hide_short_help = true
    )]
    pub envexcl: Vec<String>,
    /// Remove a variable, or with PREFIX* all that start so
    #[arg(long, value_name = "NAME", hide_short_help = true)]
    pub unset_env: Vec<String>,
    /// Put VALUE and the separator before a variable, as in "PATH[:]" /opt/bin
    #[arg(
        long,
        value_name = "NAME[:] VALUE",
        alias = "prepend-envar",
        hide_short_help = true
    )]
    pub prepend_env: Vec<String>,
    /// The same, after it
    #[arg(
        long,
        value_name = "NAME[:] VALUE",
        alias = "append-envar",
        hide_short_help = true
    )]
    pub append_env: Vec<String>,
    /// The directory in which ranks start
    #[arg(long, alias = "wd", value_name = "DIR", hide_short_help = true)]
    pub wdir: Option<PathBuf>,
    /// A directory to search for the program before PATH
    #[arg(long, value_name = "DIR", hide_short_help = true)]
    pub path: Option<OsString>,
}

// Flags of the whole job, wherever they stand.
#[derive(Args, Clone, Debug, Default)]
pub struct JobOptions {
    /// Ranks on each host
    #[arg(short = 'N', long, value_name = "N", value_parser = count())]
    pub npernode: Option<u32>,
    /// Ranks on each host, wrapping round, as in Hydra
    #[arg(long, value_name = "N", value_parser = count(), hide_short_help = true)]
    pub ppn: Option<u32>,
    /// Change a setting; --list-settings shows them
    #[arg(long, aliases = ["gmca", "omca", "gomca", "prtemca", "gprtemca", "pmixmca", "gpmixmca"], num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    pub mca: Vec<String>,
    /// Set a variable for every program; NAME VALUE works too
    #[arg(long, value_name = "NAME=VALUE", hide_short_help = true)]
    pub genv: Vec<OsString>,
    /// Forward only the variables named by -x, -genv and -genvlist
    #[arg(long, hide_short_help = true)]
    pub genvnone: bool,
    /// Undo an earlier -genvnone
    #[arg(long, overrides_with = "genvnone", hide_short_help = true)]
    genvall: bool,
    /// Forward only these variables, even where they are specific to a host
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        hide_short_help = true
    )]
    pub genvlist: Vec<OsString>,
    /// Do not forward these variables
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        hide_short_help = true
    )]
    pub genvexcl: Vec<String>,
    /// Set or forward variables, as in "A=1;B"
    #[arg(long, value_name = "LIST", hide_short_help = true)]
    pub env_list: Option<String>,
    /// What separates them, in place of a semicolon
    #[arg(long, value_name = "CHARACTER", hide_short_help = true)]
    pub env_list_delimiter: Option<char>,
    /// The directory of every program
    #[arg(long, value_name = "DIR", hide_short_help = true)]
    pub gwdir: Option<PathBuf>,
    /// Where to search for every program that has no --path
    #[arg(long, value_name = "DIR", hide_short_help = true)]
    pub gpath: Option<OsString>,
    /// Put this command before every program
    #[arg(long, value_name = "COMMAND", hide_short_help = true)]
    pub exec_agent: Option<String>,
    /// Read settings and -x from files, as Open MPI does
    #[arg(
        long,
        value_name = "FILES",
        value_delimiter = ',',
        hide_short_help = true
    )]
    pub tune: Vec<PathBuf>,
    /// Leave out the files and variables that --print flags lists
    #[arg(long, hide_short_help = true)]
    pub noconf: bool,
    /// Ranks on each socket
    #[arg(long, value_name = "N", value_parser = count(), hide_short_help = true)]
    pub npersocket: Option<u32>,
    /// Cores for each rank, like PE=N
    #[arg(long, value_name = "N", value_parser = count(), hide_short_help = true)]
    pub cpus_per_rank: Option<u32>,
    /// Refuse more ranks than slots, even on one machine
    #[arg(long, hide_short_help = true)]
    pub nooversubscribe: bool,
    /// Start no rank on this machine
    #[arg(long, hide_short_help = true)]
    pub nolocal: bool,
    /// Do not read the scheduler's allocation
    #[arg(long, hide_short_help = true)]
    pub no_allocation: bool,
    /// The hosts to use when nothing else names any
    #[arg(long, value_name = "LIST", hide_short_help = true)]
    pub default_hosts: Option<String>,
    /// Like -f, for programs that name no hosts
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    pub hydra_hostfile: Option<PathBuf>,
    /// The slots of a bare host in a file, in place of its cores
    #[arg(long, value_name = "N", value_parser = count(), hide_short_help = true)]
    pub default_slots: Option<u32>,
    /// Each rank's CPUs, in the words of I_MPI_PIN_DOMAIN
    #[arg(long, value_name = "DOMAIN", hide_short_help = true)]
    pub pin_domain: Option<String>,
    /// Each rank's CPU, in the words of I_MPI_PIN_PROCESSOR_LIST
    #[arg(long, value_name = "LIST", hide_short_help = true)]
    pub pin_list: Option<String>,
    /// How to reach hosts: ssh, rsh, slurm, pbs, lsf, sge or fork
    #[arg(long, value_name = "NAME", hide_short_help = true)]
    pub launcher: Option<String>,
    /// More arguments for srun
    #[arg(long, value_name = "ARGUMENTS", hide_short_help = true)]
    pub srun_args: Option<String>,
    /// The TCP ports that the job may listen on
    #[arg(long, value_name = "FIRST:LAST", hide_short_help = true)]
    pub port_range: Option<String>,
    /// Write the launcher's process id to a file; - is standard output and + standard error
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    pub report_pid: Option<PathBuf>,
    /// Use only these cores of each host, as in 0-3,8
    #[arg(long, alias = "cpu-list", value_name = "LIST", hide_short_help = true)]
    pub cpu_set: Option<String>,
    /// Count hardware threads as CPUs, instead of cores
    #[arg(long, hide_short_help = true)]
    pub use_hwthread_cpus: bool,
    /// A file with lines such as "rank 0=a slot=1:0-2"
    #[arg(long, alias = "rf", value_name = "FILE", hide_short_help = true)]
    pub rankfile: Option<PathBuf>,
    /// Print the placement, then start the job
    #[arg(long, alias = "display-allocation", hide_short_help = true)]
    pub display_map: bool,
    /// Print the placement and start nothing
    #[arg(long, alias = "do-not-launch")]
    pub dry_run: bool,
    /// Check the hosts and their network; --json for data
    #[arg(long, conflicts_with = "dry_run")]
    pub doctor: bool,
    /// Print the doctor's findings as JSON
    #[arg(long, requires = "doctor", hide_short_help = true)]
    pub json: bool,
    /// With --doctor: also test and time two hosts, and write it all to a file to send us
    #[arg(long, requires = "doctor", value_name = "FILE", hide_short_help = true)]
    pub report: Option<PathBuf>,
    /// Read the programs from a file, one on each line with its flags
    #[arg(
        long,
        alias = "configfile",
        value_name = "FILE",
        hide_short_help = true
    )]
    app: Option<PathBuf>,
    /// Where rmpi is installed on the other hosts
    #[arg(long, value_name = "DIR", hide_short_help = true)]
    pub prefix: Option<PathBuf>,
    /// Start each line with its rank and stream
    #[arg(long)]
    pub tag_output: bool,
    /// Start each line with its rank, as in Hydra
    #[arg(short = 'l', long, hide_short_help = true)]
    pub prepend_rank: bool,
    /// Start each line with the time, in UTC
    #[arg(long, hide_short_help = true)]
    pub timestamp_output: bool,
    /// Also write to DIR/1/rank.N/stdout and stderr; DIR:nocopy writes only there
    #[arg(long, value_name = "DIR", hide_short_help = true)]
    pub output_filename: Option<PathBuf>,
    /// Also write to PREFIX.JOB.RANK.out and .err; PREFIX:nocopy writes only there
    #[arg(long, value_name = "PREFIX", hide_short_help = true)]
    pub output_prefix: Option<String>,
    /// Start each line with this: %r is the rank, %h its host, %p the index of that, %g the job from 0 and %t the time
    #[arg(long, value_name = "PATTERN", hide_short_help = true)]
    pub prepend_pattern: Option<String>,
    /// Write standard output only to the files that this pattern names
    #[arg(long, value_name = "PATTERN", hide_short_help = true)]
    pub outfile_pattern: Option<String>,
    /// The same for standard error
    #[arg(long, value_name = "PATTERN", hide_short_help = true)]
    pub errfile_pattern: Option<String>,
    /// Send the ranks' standard error to standard output
    #[arg(long, hide_short_help = true)]
    pub merge_stderr_to_stdout: bool,
    /// Who reads standard input: a rank (0 by default), all or none
    #[arg(long, value_name = "WHO", hide_short_help = true)]
    pub stdin: Option<String>,
    /// End the job after this long, with status 110
    #[arg(long, value_name = "SECONDS")]
    pub timeout: Option<u32>,
    /// Print no notices
    #[arg(short, long, hide_short_help = true)]
    pub quiet: bool,
    /// Print every setting with its default
    #[arg(long, hide_short_help = true)]
    pub list_settings: bool,
    /// Print the manual page, the page of settings or of flags, or a shell's completions
    #[arg(
        long,
        value_name = "PAGE",
        hide_short_help = true,
        hide_possible_values = true
    )]
    pub print: Option<Page>,
    /// Print the common flags; --help-all prints every one
    #[arg(short, long, action = ArgAction::HelpShort)]
    help: Option<bool>,
    /// Print every flag
    #[arg(long, action = ArgAction::HelpLong, hide_short_help = true)]
    help_all: Option<bool>,
    /// Print the version
    #[arg(short = 'V', long, action = ArgAction::Version, hide_short_help = true)]
    version: Option<bool>,
}
