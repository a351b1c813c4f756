//! Finding out who started this process, and joining the job on that launcher's terms.

use std::os::fd::OwnedFd;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{HOST_KEY, Job, Store};
use crate::control::{self, Control, Secret, Welcome};
use crate::error::{JobError, Result};
use crate::pmi::{self, mapping};
use crate::settings::Settings;
use crate::{codec, inherited};

const IDENTITY_KEY: &str = "job.identity";

static JOINED_A_LAUNCHER: AtomicBool = AtomicBool::new(false);

impl Job {
    /// Joins the job of `rmpirun` or of any PMI-1 launcher. With no launcher, or as the child of a
    /// rank, the process is rank 0 of 1.
    pub fn join() -> Result<Job> {
        let settings = Settings::from_environment()?;
        if settings.singleton {
            return Job::alone(settings);
        }
        let Some(fd) = variable("PMI_FD") else {
            refuse_other_launchers()?;
            return Job::alone(settings);
        };
        if JOINED_A_LAUNCHER.swap(true, Ordering::Relaxed) {
            return Err(JobError::AlreadyJoined);
        }
        match inherited::claim(fd) {
            Some(socket) => Job::under_launcher(socket, settings),
            None if inherited::is_held_by_wrapper(fd) && variable("PMI_SIZE") != Some(1) => {
                Err(JobError::DescriptorClosed(fd))
            }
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
            Store::Alone(Default::default()),
            settings,
        ))
    }

    fn new(rank: u32, welcome: Welcome, store: Store, settings: Settings) -> Job {
        Job {
            rank,
            app_number: 0,
            id: welcome.id,
            secret: welcome.secret,
            hosts: welcome.hosts.into(),
            host_names: welcome.host_names,
            settings,
            store,
            control: None,
        }
    }

    fn under_launcher(socket: OwnedFd, settings: Settings) -> Result<Job> {
        let (rank, size) = match (variable::<u32>("PMI_RANK"), variable::<u32>("PMI_SIZE")) {
            (Some(rank), Some(size)) if rank < size => (rank, size),
            _ => return Err(JobError::Protocol("PMI_RANK must be below PMI_SIZE".into())),
        };
        let client = pmi::Client::open(socket)?;
        let app_number = client.app_number()?;
        let (control, welcome) = match variable(control::FD_VARIABLE).and_then(inherited::claim) {
            Some(socket) => Control::open(socket).map(|(control, told)| (Some(control), told))?,
            None => (None, agree_on_welcome(&client, rank, size)?),
        };
        let job = Job::new(rank, welcome, Store::Launcher(client), settings);
        Ok(Job {
            app_number,
            control,
            ..job
        })
    }
}

/// Under another launcher, the ranks exchange through PMI what `rmpirun` would have told them.
fn agree_on_welcome(client: &pmi::Client, rank: u32, size: u32) -> Result<Welcome> {
    let fetch = |rank, key: &str| {
        let value = client.get_bytes(&super::stored_key(rank, key)?)?;
        value.ok_or_else(|| JobError::NotPublished {
            rank,
            key: key.into(),
        })
    };
    if rank == 0 {
        let identity = codec::encode(&control::new_identity()?)?;
        client.put_bytes(&super::stored_key(0, IDENTITY_KEY)?, &identity)?;
    }
    client.put_bytes(&super::stored_key(rank, HOST_KEY)?, this_host().as_bytes())?;
    client.barrier()?;
    let (id, secret): (u64, Secret) = codec::decode(&fetch(0, IDENTITY_KEY)?)?;
    let hosts = match client
        .get(mapping::KEY)?
        .and_then(|m| mapping::parse(&m, size as usize))
    {
        Some(hosts) => hosts,
        // Hydra publishes no mapping when it would not fit in a value.
        None => {
            let names: Result<Vec<_>> = (0..size).map(|rank| fetch(rank, HOST_KEY)).collect();
            mapping::number_in_order(names?)
        }
    };
    Ok(Welcome {
        id,
        secret,
        hosts,
        host_names: Vec::new(),
    })
}

/// Fails if a launcher that we cannot talk to started several processes.
fn refuse_other_launchers() -> Result<()> {
    let is_set = |name| std::env::var_os(name).is_some();
    let (launcher, cure) = match (
        variable::<u32>("OMPI_COMM_WORLD_SIZE"),
        variable::<u32>("SLURM_STEP_NUM_TASKS"),
    ) {
        (Some(2..), _) => ("Open MPI's mpirun", "Start it with rmpirun"),
        (None, Some(2..)) => ("srun without --mpi=pmi2", "Add that flag"),
        (None, _) if is_set("PMI_PORT") => ("mpiexec -pmi-port", "Drop that flag"),
        (None, None) if is_set("PMIX_RANK") => ("a PMIx launcher", "Start it with rmpirun"),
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
