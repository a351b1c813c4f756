//! The command that starts a daemon on another host.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::scheduler_tool;
use crate::daemon;
use crate::hosts::Host;
use crate::hosts::scheduler::Scheduler;
use crate::request::Request;

/// How the names start, after `SLURM_` or `SRUN_`, of the variables that `srun` would apply to a daemon, where they are meant for ranks.
const RANK_SHAPED: &[&str] = &[
    "CPUS_PER_TASK",
    "CPUS_PER_GPU",
    "CPU_BIND",
    "MEM_BIND",
    "HINT",
    "THREADS",
    "TRES_PER_TASK",
    "TRES_BIND",
    "GPUS_PER_TASK",
    "GPUS_PER_SOCKET",
    "GPU_BIND",
    "NTASKS_PER_",
    "DISTRIBUTION",
    "DIST_PLANESIZE",
    "HOSTFILE",
    "LABELIO",
    "EXACT",
    "EXCLUSIVE",
    "STDINMODE",
    "STDOUTMODE",
    "STDERRMODE",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// The default: `ssh` as a master, with the session opened through its socket.
    SshMaster,
    /// An `ssh` that the user named, which may share a connection that they already have.
    Ssh,
    Srun,
    /// That of PBS, LSF or SGE, whose daemon [calls back](super::callback).
    SchedulerTool,
    /// Every host is played by this machine, as with Hydra's `-launcher fork`.
    Fork,
    /// Anything called as `AGENT HOST COMMAND`.
    Other,
}

pub struct Agent {
    kind: Kind,
    /// The program and its first arguments.
    words: Vec<String>,
    /// `rmpirun` on the other hosts.
    daemon: PathBuf,
}

impl Agent {
    pub fn new(request: &Request) -> Result<Agent> {
        let settings = &request.settings;
        // The text may hold a secret, and the doctor's report shows errors.
        let split = |setting: &str, text: &str| {
            shlex::split(text).with_context(|| format!("{setting} has an unclosed quote"))
        };
        // Open MPI lists alternatives, as in `ssh : rsh`.
        let named = settings.launch_agent.split(" : ").next().unwrap_or("");
        let mut words = match named {
            "" => scheduler_tool::of_allocation(request).unwrap_or_default(),
            "slurm" => vec!["srun".to_owned()],
            path if Path::new(path).is_file() => vec![path.to_owned()],
            name => match scheduler_tool::named(name) {
                Some(words) => words?,
                None => split("launch_agent", name)?,
            },
        };
        let in_slurm =
            (request.allocation.as_ref()).is_some_and(|it| it.scheduler == Scheduler::Slurm);
        let kind = match words
            .first()
            .and_then(|word| Path::new(word).file_name()?.to_str())
        {
            None if in_slurm => Kind::Srun,
            None => Kind::SshMaster,
            Some("ssh") => Kind::Ssh,
            Some("srun") => Kind::Srun,
            Some("fork") => Kind::Fork,
            Some("pbs_tmrsh" | "pbsdsh" | "blaunch" | "qrsh") => Kind::SchedulerTool,
            Some(_) => Kind::Other,
        };
        if words.is_empty() {
            words.push(if in_slurm { "srun" } else { "ssh" }.into());
        }
        match (kind, &request.options.srun_args) {
            (Kind::Srun, Some(arguments)) => words.extend(split("--srun-args", arguments)?),
            // Scripts set `plm_rsh_args` for ssh, and run unchanged inside an allocation.
            (Kind::Srun | Kind::SchedulerTool, _) if named.is_empty() => {}
            _ => words.extend(split("launch_agent_args", &settings.launch_agent_args)?),
        }
        let daemon = match &request.options.prefix {
            Some(prefix) => std::path::absolute(prefix)?.join("bin/rmpirun"),
            None => own_path()?,
        };
        Ok(Agent {
            kind,
            words,
            daemon,
        })
    }

    /// One that starts the daemon on this machine.
    pub fn local() -> Result<Agent> {
        Ok(Agent {
            kind: Kind::Fork,
            words: vec!["fork".into()],
            daemon: own_path()?,
        })
    }

    pub fn name(&self) -> &str {
        &self.words[0]
    }

    pub fn is_ssh_master(&self) -> bool {
        self.kind == Kind::SshMaster
    }

    pub fn is_ssh(&self) -> bool {
        matches!(self.kind, Kind::SshMaster | Kind::Ssh)
    }

    pub fn needs_callback(&self) -> bool {
        self.kind == Kind::SchedulerTool
    }

    /// Whether a link that is down can only wait for TCP to resume.
    pub fn waits_for_tcp(&self) -> bool {
        matches!(self.kind, Kind::Srun | Kind::SchedulerTool)
    }

    /// A scheduler ends a task whose tool is lost, and `fork` has no connection to lose.
    pub fn can_log_in_again(&self) -> bool {
        !self.waits_for_tcp() && self.kind != Kind::Fork
    }

    /// The command for `host`. With a `master_socket` it only connects, and runs nothing there.
    pub fn command(&self, host: &Host, master_socket: Option<&Path>) -> Result<Command> {
        if self.kind == Kind::Fork {
            let mut command = Command::new(&self.daemon);
            command.arg(daemon::FLAG);
            return Ok(command);
        }
        let mut command = self.program(&[]);
        if let Some(socket) = master_socket {
            command
                .args(["-M", "-N", "-oControlPersist=no", "-S"])
                .arg(socket);
        }
        command.args(&self.words[1..]);
        if self.kind == Kind::Srun {
            command
                .args([
                    "--nodes=1",
                    "--ntasks=1",
                    "--mpi=none",
                    "--cpu-bind=none",
                    "--unbuffered",
                ])
                .args([
                    "--export=ALL",
                    "--job-name=rmpirun",
                    &format!("--nodelist={}", host.name),
                ])
                .args([self.daemon.as_os_str(), daemon::FLAG.as_ref()])
                // As variables, because older releases would refuse the flags.
                .envs(
                    ["SLURM_OVERLAP", "SLURM_WHOLE", "SLURM_EXTERNAL_LAUNCHER"].map(|it| (it, "1")),
                )
                // The GPUs of the whole job, which no one host has.
                .env_remove("SLURM_GPUS");
            for (name, _) in std::env::vars_os().filter(|(name, _)| is_rank_shaped(name)) {
                command.env_remove(name);
            }
            return Ok(command);
        }
        self.name_host(&mut command, host);
        if master_socket.is_none() {
            command.args(self.remote_words()?);
        }
        Ok(command)
    }

    /// The command of a scheduler's tool, whose daemon finds in `ticket` how to call back.
    pub fn callback_command(&self, host: &Host, ticket: &Path) -> Result<Command> {
        let mut command = self.program(&[]);
        command.args(&self.words[1..]).arg(&host.name);
        // PBS runs the words as they are, and the others hand them to a shell.
        let is_pbs = Path::new(self.name())
            .file_name()
            .is_some_and(|it| it.as_bytes().starts_with(b"pbs"));
        let word = |path: &Path| {
            if is_pbs {
                Ok(path.into())
            } else {
                escape(path)
            }
        };
        command.args([
            word(&self.daemon)?,
            super::callback::FLAG.into(),
            word(ticket)?,
        ]);
        Ok(command)
    }

    /// The command of a second login. A shared connection would be the one that has failed.
    pub fn rejoin_command(&self, host: &Host) -> Result<Command> {
        let mut command = self.program(&["-oControlPath=none"]);
        command.args(&self.words[1..]);
        self.name_host(&mut command, host);
        command.arg(escape(&self.daemon)?).arg(daemon::REJOIN_FLAG);
        Ok(command)
    }

    fn program(&self, ssh_options: &[&str]) -> Command {
        let mut command = Command::new(self.name());
        if self.is_ssh() {
            // ssh keeps the first value that it is given for an option, so ours come first.
            command.args(["-T", "-oBatchMode=yes"]).args(ssh_options);
        }
        command
    }

    fn name_host(&self, command: &mut Command, host: &Host) {
        command.args(host.user.iter().flat_map(|user| ["-l", user]));
        command.args(
            host.port
                .iter()
                .flat_map(|port| ["-p".into(), port.to_string()]),
        );
        command
            .args((self.kind != Kind::Other).then_some("--"))
            .arg(&host.name);
    }

    /// The daemon's command, for the login shell of the other host.
    pub fn remote_words(&self) -> Result<[OsString; 2]> {
        Ok([escape(&self.daemon)?, daemon::FLAG.into()])
    }
}

fn is_rank_shaped(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    let rest = name.strip_prefix("SLURM_").or(name.strip_prefix("SRUN_"));
    rest.is_some_and(|rest| RANK_SHAPED.iter().any(|it| rest.starts_with(it)))
}

/// The path as the user typed it if that is absolute, since a link may differ between hosts.
pub fn own_path() -> Result<PathBuf> {
    let real = std::env::current_exe().context("cannot find rmpirun's own path; give --prefix")?;
    let typed = std::env::args_os().next().map(PathBuf::from);
    Ok(typed
        .filter(|path| path.is_absolute() && path.canonicalize().is_ok_and(|p| p == real))
        .unwrap_or(real))
}

/// A backslash before punctuation is the one quoting that sh, tcsh and fish all read alike.
fn escape(path: &Path) -> Result<OsString> {
    let mut escaped = Vec::new();
    for &byte in path.as_os_str().as_bytes() {
        ensure!(
            !byte.is_ascii_control(),
            "{path:?} holds a control character; install rmpi at a plainer path"
        );
        if byte.is_ascii() && !byte.is_ascii_alphanumeric() && !b"/._-+,:@=".contains(&byte) {
            escaped.push(b'\\');
        }
        escaped.push(byte);
    }
    Ok(OsString::from_vec(escaped))
}
