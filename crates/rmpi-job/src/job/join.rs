//! Finding out who started this process, and joining the job on that launcher's terms.

use std::os::fd::{AsFd, OwnedFd};
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{HOST_KEY, Job, Store, identity};
use crate::control::{self, Control, Welcome};
use crate::dynamic::{self, Universe};
use crate::error::{JobError, Result};
use crate::pmi::{self, mapping};
use crate::reconnect::{self, Answer};
use crate::settings::Settings;
use crate::{inherited, pmix};

const NODE_KEY: &str = "job.node";

static JOINED_A_LAUNCHER: AtomicBool = AtomicBool::new(false);

impl Job {
    /// Joins the job of `rmpirun` or of any PMI-1 or PMIx launcher. With no launcher, or as the
    /// child of a rank, the process is rank 0 of 1.
    pub fn join() -> Result<Job> {
        let settings = Settings::from_environment()?;
        if settings.singleton {
            return Job::alone(settings);
        }
        if JOINED_A_LAUNCHER.load(Ordering::Relaxed) {
            return Err(JobError::AlreadyJoined);
        }
        match find_launcher()? {
            Some(_) if JOINED_A_LAUNCHER.swap(true, Ordering::Relaxed) => {
                Err(JobError::AlreadyJoined)
            }
            Some(Launcher::Pmi(connection)) => Job::under_pmi(connection, settings),
            Some(Launcher::Pmix(library)) => Job::under_pmix(library, settings),
            None => Job::alone(settings),
        }
    }

    /// A job of one, whatever the environment says.
    pub fn alone(settings: Settings) -> Result<Job> {
        let (id, secret) = control::new_identity()?;
        let (hosts, host_names) = (vec![0], vec![this_host()]);
        let welcome = Welcome {
            id,
            secret,
            hosts,
            host_names,
        };
        Ok(Job::new(
            0,
            welcome,
            None,
            Store::Alone(Default::default()),
            settings,
        ))
    }

    /// Only a launcher that takes questions tells of a `universe`.
    fn new(
        rank: u32,
        welcome: Welcome,
        universe: Option<Universe>,
        store: Store,
        settings: Settings,
    ) -> Job {
        let ranks = welcome.hosts.len() as u32;
        let cpus = || rustix::thread::sched_getaffinity(None).map_or(1, |it| it.count());
        let by_itself = || Universe {
            launcher: welcome.id,
            job: 1,
            size: settings.universe_size.unwrap_or_else(cpus).max(ranks),
            host: dynamic::this_machine(),
            ..Universe::default()
        };
        Job {
            rank,
            universe: universe.unwrap_or_else(by_itself),
            takes_questions: universe.is_some(),
            helper: Default::default(),
            app_number: 0,
            id: welcome.id,
            secret: welcome.secret,
            hosts: welcome.hosts.into(),
            host_names: welcome.host_names,
            settings,
            store,
            control: None,
            launcher: None,
        }
    }

    fn under_pmi(connection: Connection, settings: Settings) -> Result<Job> {
        let Connection {
            rank,
            size,
            pmi,
            control,
        } = connection;
        let launcher = inherited::peer_process(pmi.as_fd());
        let client = pmi::Client::open(pmi)?;
        let app_number = client.app_number()?;
        let control = control.map(Control::new);
        let hosts = match control {
            Some(_) => None,
            None => (client.get(mapping::KEY)?).and_then(|it| mapping::parse(&it, size as usize)),
        };
        let store = Store::Pmi(client);
        let (welcome, universe) = match &control {
            Some(control) => control.greet()?,
            None => {
                // Hydra publishes no mapping when it would not fit in a value.
                let hosts = || hosts.map_or_else(|| hosts_by(HOST_KEY, &store, size), Ok);
                (agree_on_welcome(&store, rank, size, hosts)?, None)
            }
        };
        Ok(Job {
            app_number,
            control,
            launcher,
            ..Job::new(rank, welcome, universe, store, settings)
        })
    }

    fn under_pmix(library: pmix::Library, settings: Settings) -> Result<Job> {
        let client = pmix::Client::open(library)?;
        let (rank, size, app_number) = (client.rank(), client.size()?, client.app_number());
        let node = client.node().map_or_else(this_host, |it| it.to_string());
        let store = Store::Pmix(Box::new(client));
        store.put(rank, NODE_KEY, node.as_bytes())?;
        let welcome = agree_on_welcome(&store, rank, size, || hosts_by(NODE_KEY, &store, size))?;
        Ok(Job {
            app_number,
            ..Job::new(rank, welcome, None, store, settings)
        })
    }
}

enum Launcher {
    Pmi(Connection),
    Pmix(pmix::Library),
}

struct Connection {
    rank: u32,
    size: u32,
    pmi: OwnedFd,
    control: Option<OwnedFd>,
}

/// `None` if this process is meant to be a job of one.
fn find_launcher() -> Result<Option<Launcher>> {
    let (fd, size) = (variable("PMI_FD"), variable::<u32>("PMI_SIZE"));
    let is_second = fd.is_some_and(inherited::is_claimed);
    // The daemon closes a rank's first sockets when an earlier program of it has asked for new ones.
    let socket = fd.and_then(inherited::claim);
    if let Some(pmi) = socket.filter(|socket| !inherited::is_hung_up(socket.as_fd())) {
        let (rank, size) = (variable("PMI_RANK").zip(size))
            .filter(|(rank, size)| rank < size)
            .ok_or_else(|| JobError::Protocol("PMI_RANK must be below PMI_SIZE".into()))?;
        let control = variable(control::FD_VARIABLE).and_then(inherited::claim);
        return Ok(Some(Launcher::Pmi(Connection {
            rank,
            size,
            pmi,
            control,
        })));
    }
    match reconnect::ask() {
        Some((Answer::Alone, _)) => return Ok(None),
        Some((Answer::Taken { .. }, _)) if is_second => return Err(JobError::SecondEngine),
        Some((Answer::Taken { rank }, _)) => return Err(JobError::RankTaken(rank)),
        Some((Answer::Rank { rank, size }, sockets)) => {
            let Ok([pmi, control]) = <[OwnedFd; 2]>::try_from(sockets) else {
                let how = "it has no file descriptor to spare; raise ulimit -n".into();
                return Err(JobError::CutOff { size, how });
            };
            let control = Some(control);
            return Ok(Some(Launcher::Pmi(Connection {
                rank,
                size,
                pmi,
                control,
            })));
        }
        None => {}
    }
    if fd.is_none() && pmix::is_offered() {
        let is_lone =
            variable("OMPI_COMM_WORLD_SIZE").or(variable("SLURM_STEP_NUM_TASKS")) == Some(1);
        return match pmix::Library::load() {
            _ if pmix::is_claimed_by_ancestor() => Ok(None),
            Err(_) if is_lone => Ok(None),
            loaded => loaded.map(|it| Some(Launcher::Pmix(it))),
        };
    }
    let how = match fd {
        Some(fd) if inherited::is_claimed_by_ancestor(fd) => return Ok(None),
        Some(_) if is_second && size > Some(1) => return Err(JobError::SecondEngine),
        Some(fd) => format!("file descriptor {fd} is closed"),
        None => refuse_other_launchers().map(|()| "PMI_FD is not set".into())?,
    };
    match size {
        Some(size @ 2..) => Err(JobError::CutOff { size, how }),
        _ => Ok(None),
    }
}

/// Under another launcher, the ranks exchange through it what `rmpirun` would have told them.
fn agree_on_welcome(
    store: &Store,
    rank: u32,
    size: u32,
    hosts: impl FnOnce() -> Result<Vec<u32>>,
) -> Result<Welcome> {
    store.put(rank, HOST_KEY, this_host().as_bytes())?;
    let (id, secret) = identity::share(store, rank, size)?;
    Ok(Welcome {
        id,
        secret,
        hosts: hosts()?,
        host_names: Vec::new(),
    })
}

/// Ranks share a host if they have published the same under `key`.
fn hosts_by(key: &str, store: &Store, size: u32) -> Result<Vec<u32>> {
    let values: Result<Vec<_>> = (0..size).map(|rank| store.get(rank, key)).collect();
    Ok(mapping::number_in_order(values?))
}

/// Fails if a launcher that we cannot talk to started several processes.
fn refuse_other_launchers() -> Result<()> {
    let is_set = |name| std::env::var_os(name).is_some();
    let (launcher, cure) = match (
        variable::<u32>("OMPI_COMM_WORLD_SIZE"),
        variable::<u32>("SLURM_STEP_NUM_TASKS"),
    ) {
        (Some(2..), _) => ("Open MPI's mpirun", "Start it with rmpirun"),
        (None, Some(2..)) => ("srun", "Add --mpi=pmi2 or --mpi=pmix"),
        (None, _) if is_set("PMI_PORT") => ("mpiexec -pmi-port", "Drop that flag"),
        (None, None) if is_set("PMIX_RANK") => ("some launcher", "Start it with rmpirun"),
        _ => return Ok(()),
    };
    Err(JobError::WrongLauncher { launcher, cure })
}

fn variable<T: FromStr>(name: &str) -> Option<T> {
    std::env::var(name).ok()?.parse().ok()
}

fn this_host() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}
