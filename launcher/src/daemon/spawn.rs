//! Starting a rank: its directory, descriptors and CPUs.

use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rmpi_job::RankMessage;
use rmpi_job::machine::{CPUS_VARIABLE, Machine};
use rustix::process::{Pid, Rlimit};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions};
use rustix::thread::CpuSet;

use super::environment::{self, Environment};
use super::port::Port;
use super::rank::{Ports, Rank};
use super::uplink::Uplink;
use crate::protocol::{JobPlan, Program, RankPlan, Report};
use crate::sys;
use crate::topology::format_list;

/// The job's status, and the reason.
pub type Refusal = (u8, String);

pub struct Spawner {
    /// The limit as the daemon found it, which ranks get back.
    open_files: Rlimit,
    /// The job and the program of the last rank, which the next most likely shares.
    prepared: Option<((u32, usize), Prepared)>,
}

struct Prepared {
    file: PathBuf,
    directory: PathBuf,
    environment: Environment,
}

impl Spawner {
    pub fn new() -> Spawner {
        Spawner {
            open_files: sys::raise_open_file_limit(),
            prepared: None,
        }
    }

    /// Starts `plans[index]`.
    pub fn spawn(
        &mut self,
        job: &JobPlan,
        plans: &[RankPlan],
        index: usize,
        uplink: &mut Uplink,
    ) -> Result<Rank, Refusal> {
        let plan = &plans[index];
        let program = &job.programs[plan.program];
        let prepared = match self.prepared.take() {
            Some((same, prepared)) if same == (job.universe.job, plan.program) => prepared,
            _ => prepare(job, program, job.universe.first + plan.rank, uplink)?,
        };
        let mut command = Command::new(&prepared.file);
        command
            .arg0(&program.command[0])
            .args(&program.command[1..])
            .current_dir(&prepared.directory)
            .env_clear()
            .envs(&prepared.environment)
            .envs(environment::rank_variables(
                plan.rank,
                job,
                index,
                plans.len(),
            ));
        self.prepared = Some(((job.universe.job, plan.program), prepared));
        self.start(command, job, plan).map_err(|error| {
            let (status, hint) = match (error.kind(), error.raw_os_error()) {
                (ErrorKind::NotFound, _) => {
                    (127, ". The file exists, so check its #! line or its loader")
                }
                (ErrorKind::PermissionDenied, _) => (126, ". Check that it is an executable file"),
                (_, Some(libc::EMFILE)) => {
                    (1, ". Each rank takes five; raise the limit with ulimit -n")
                }
                _ => (1, ""),
            };
            (
                status,
                format!(
                    "cannot start rank {} ({}): {error}{hint}",
                    plan.rank,
                    program.command[0].display()
                ),
            )
        })
    }

    fn start(&self, mut command: Command, job: &JobPlan, plan: &RankPlan) -> io::Result<Rank> {
        let (pmi, their_pmi) = Port::socket()?;
        let (control, their_control) = Port::socket()?;
        let (stdout, their_stdout) = match job.wants_terminal.then(terminal) {
            Some(Ok(ends)) => ends,
            // A host may be out of terminals, and a pipe only buffers more.
            _ => io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?,
        };
        let (stderr, their_stderr) = io::pipe()?;
        let (input, their_input) = if job.readers.include(plan.rank) {
            let (reader, writer) = io::pipe()?;
            (Port::new(writer)?, reader.into())
        } else {
            (Port::CLOSED, Stdio::null())
        };
        let (lifeline, _lifeline) = io::pipe()?;
        let ports = Ports {
            pmi,
            control,
            output: [Port::new(stdout)?, Port::new(stderr)?],
            input,
            _lifeline,
        };
        command
            .env("PMI_FD", their_pmi.as_raw_fd().to_string())
            .env(
                rmpi_job::control::FD_VARIABLE,
                their_control.as_raw_fd().to_string(),
            )
            .stdin(their_input)
            .stdout(their_stdout)
            .stderr(their_stderr);
        let mut cpus = CpuSet::new();
        if Machine::is_made_up() && !plan.cpus.is_empty() {
            command.env(CPUS_VARIABLE, format_list(&plan.cpus));
        } else {
            plan.cpus.iter().for_each(|&cpu| cpus.set(cpu as usize));
        }
        let setup = sys::RankSetup {
            cpus,
            open_files: self.open_files,
            sockets: [their_pmi, their_control],
            lifeline: lifeline.into(),
        };
        sys::prepare_rank(&mut command, setup);
        let process = Pid::from_child(&command.spawn()?);
        Ok(Rank::new(plan, process, ports, job))
    }
}

fn prepare(
    job: &JobPlan,
    program: &Program,
    rank: u32,
    uplink: &mut Uplink,
) -> Result<Prepared, Refusal> {
    let mut environment = environment::for_program(job, program);
    let mut directory = PathBuf::from(&program.directory);
    if rustix::fs::access(directory.join("."), rustix::fs::Access::EXEC_OK).is_err() {
        let wanted = directory.display();
        if program.directory_is_required {
            return Err((
                1,
                format!("cannot enter the directory {wanted}; create it there, or change -wdir"),
            ));
        }
        let notice = format!(
            "some hosts have no directory {wanted}; their ranks start in the home directory"
        );
        uplink.report(&Report::Message {
            rank,
            message: RankMessage::Notice(notice),
        });
        directory = std::env::home_dir().unwrap_or_else(|| "/".into());
    }
    environment.insert("PWD".into(), directory.clone().into());
    let file = environment::find_program(program, &environment, &directory).ok_or_else(|| {
        let (name, directory) = (program.command[0].display(), directory.display());
        (127, format!("cannot find the program {name} from {directory}; check its spelling, and that this host has it"))
    })?;
    if job.welcome.hosts.len() > 1 || job.universe.has_parent {
        super::substitution::refuse_open_mpi(&directory.join(&file), job.keeps_mpi)
            .map_err(|reason| (1, reason))?;
    }
    if let Err(notice) = super::substitution::arrange(
        &mut environment,
        &directory.join(&file),
        &program.command,
        job.keeps_mpi,
    ) {
        let message = RankMessage::Notice(notice);
        uplink.report(&Report::Message { rank, message });
    }
    Ok(Prepared {
        file,
        directory,
        environment,
    })
}

/// A terminal that passes bytes through unchanged: our end, and the rank's.
fn terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = pty::openpt(flags)?;
    pty::unlockpt(&ours)?;
    let theirs = pty::ioctl_tiocgptpeer(&ours, flags)?;
    let mut modes = termios::tcgetattr(&theirs)?;
    modes.make_raw();
    termios::tcsetattr(&theirs, OptionalActions::Now, &modes)?;
    Ok((ours, theirs))
}
