//! Jobs that grow: spawning, and connecting to jobs that were started apart.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::engine::dynamic::{self, Command};
use crate::engine::{Comm, Rank};
use crate::{Communicator, Error, ErrorClass, Result, address, world};

/// A program for [`Communicator::spawn_programs`] to start.
#[derive(Clone, Debug)]
#[must_use]
pub struct Program(Command);

impl Program {
    /// `ranks` copies of `program`, which is looked for as `rmpirun` would.
    pub fn new(program: impl Into<OsString>, ranks: usize) -> Program {
        Program(Command {
            words: vec![program.into()],
            ranks: ranks.try_into().unwrap_or(u32::MAX),
            ..Command::default()
        })
    }

    /// Adds arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Program {
        self.0.words.extend(arguments.into_iter().map(Into::into));
        self
    }

    /// Sets a variable.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Program {
        self.0.variables.push((name.into(), value.into()));
        self
    }

    /// Where its ranks run, as in `a:4,b`. By default they take the job's free slots.
    pub fn hosts(mut self, list: &str) -> Program {
        self.0.host = Some(list.into());
        self
    }

    /// The same, from a file.
    pub fn hostfile(mut self, path: impl Into<OsString>) -> Program {
        self.0.hostfile = Some(path.into());
        self
    }

    /// Where it starts. By default that is the current directory.
    pub fn directory(mut self, path: impl Into<OsString>) -> Program {
        self.0.wdir = Some(path.into());
        self
    }

    /// Folders to search for the program before `PATH`, separated by colons.
    pub fn path(mut self, folders: impl Into<OsString>) -> Program {
        self.0.path = Some(folders.into());
        self
    }

    /// Settles for as few as `ranks` if slots are short.
    pub fn at_least(mut self, ranks: usize) -> Program {
        self.0.soft = Some(format!("{ranks}:{}", self.0.ranks));
        self
    }
}

/// Joins the job, as [`init`](crate::init) does. If the job was spawned, gives the intercommunicator
/// to its parent, until that is disconnected.
pub fn parent() -> Result<Option<Communicator>> {
    Ok(world::parent()?.filter(|it| it.core().connects_jobs()))
}

/// The other half of [`Communicator::spawn`]: the parent, and the value that it gave. `None` in a job
/// that was not spawned.
#[track_caller]
pub fn spawned<T: DeserializeOwned>() -> Result<Option<(Communicator, T)>> {
    static WAS_CALLED: AtomicBool = AtomicBool::new(false);
    let Some(parent) = world::parent()? else {
        return Ok(None);
    };
    if WAS_CALLED.swap(true, Relaxed) {
        let message = "a spawned rank gets its value once: keep it, or call `parent`";
        return Err(Error::new(ErrorClass::Other, message));
    }
    let (value, _) = parent.recv_object(0)?;
    Ok(Some((parent, value)))
}

/// A place at which this process [accepts](Communicator::accept) other jobs. Dropping closes it, and
/// withdraws the names that it was published under.
pub struct Port {
    name: String,
    services: Vec<String>,
}

impl Port {
    /// Opens a new one.
    pub fn open() -> Result<Port> {
        let name = dynamic::open_port(crate::init()?.runtime())?;
        let services = Vec::new();
        Ok(Port { name, services })
    }

    /// Whoever holds this may [connect](Communicator::connect), and nobody else.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Lets this user's other jobs [look it up](Port::look_up).
    pub fn publish(&mut self, service: &str) -> Result<()> {
        let runtime = world::runtime();
        runtime.block_on(dynamic::publish_name(runtime, service, &self.name))?;
        self.services.push(service.into());
        Ok(())
    }

    /// The name of the port that is published as `service`.
    pub fn look_up(service: &str) -> Result<String> {
        let runtime = crate::init()?.runtime();
        runtime.block_on(dynamic::look_up_name(runtime, service))
    }
}

impl Drop for Port {
    /// What fails here has been undone already, by another rank or by finalizing.
    fn drop(&mut self) {
        let runtime = world::runtime();
        for service in &self.services {
            let _ = runtime.block_on(dynamic::unpublish_name(runtime, service, &self.name));
        }
        let _ = dynamic::close_port(&self.name);
    }
}

/// Each of these gives an intercommunicator, whose ranks name the other job's processes.
impl Communicator {
    /// Starts `ranks` copies of this program, with its arguments. Each gets rank 0's `value` from
    /// [`spawned`]. Collective.
    ///
    /// ```no_run
    /// let world = rmpi::init()?;
    /// if let Some((parent, scale)) = rmpi::spawned::<usize>()? {
    ///     return parent.send(&(scale * world.rank()), 0);
    /// }
    /// let workers = world.spawn(4, &10usize)?;
    /// let mut result = 0usize;
    /// workers.recv_into(&mut result, 3)?;
    /// assert_eq!(result, 30);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[track_caller]
    pub fn spawn<T: Serialize + ?Sized>(&self, ranks: usize, value: &T) -> Result<Communicator> {
        let unknown = |it| {
            Error::new(
                ErrorClass::Spawn,
                format!("cannot find this program's file: {it}"),
            )
        };
        let bytes = crate::object::encode(value);
        let program = bytes.clone().and(std::env::current_exe().map_err(unknown));
        let program = program.map(|it| Program::new(it, ranks).args(std::env::args_os().skip(1)));
        let spawning = self.core().spawn(Rank(0), program.map(|it| vec![it.0]));
        let children = Communicator::new(self.construct("spawn", spawning).outcome?);
        if self.rank() == 0 {
            let bytes = bytes?;
            // A child that is lost already shows in the next call that names it, as any other would.
            (0..ranks).for_each(|child| _ = children.send(&bytes, child));
        }
        Ok(children)
    }

    /// Starts one job of all of the root's `programs`, whose ranks find us with [`parent`]. Collective.
    #[track_caller]
    pub fn spawn_programs(&self, programs: &[Program], root: usize) -> Result<Communicator> {
        let commands = programs.iter().map(|it| it.0.clone()).collect();
        let spawning = self.core().spawn(address::rank(root)?, Ok(commands));
        self.construct("spawn_programs", spawning)
            .outcome
            .map(Self::new)
    }

    /// How many processes the launcher has slots for, those that run included.
    pub fn universe_size(&self) -> usize {
        self.runtime().universe_size()
    }

    /// Waits for a job to connect to the `port` of `root`. Other ranks may give none. Collective.
    #[track_caller]
    pub fn accept<'a>(
        &self,
        port: impl Into<Option<&'a Port>>,
        root: usize,
    ) -> Result<Communicator> {
        let name = port.into().map_or_else(String::new, |it| it.name.clone());
        let accepting = self.core().accept(address::rank(root)?, Ok(name));
        self.construct("accept", accepting).map(Self::new)
    }

    /// Connects to the port that `root` names, waiting up to `port_timeout` to be accepted. Collective.
    #[track_caller]
    pub fn connect(&self, port: &str, root: usize) -> Result<Communicator> {
        let connecting = self
            .core()
            .connect(address::rank(root)?, Ok(port.into()), None);
        self.construct("connect", connecting).map(Self::new)
    }

    /// Joins this process to the one that calls this at the other end of a connected socket.
    #[track_caller]
    pub fn join(socket: impl AsFd) -> Result<Communicator> {
        let world = crate::init()?;
        world
            .construct("join", Comm::join(world.runtime(), socket.as_fd()))
            .map(Self::new)
    }

    /// Ends its traffic, and that of its clones. Once two jobs share no communicator, the death of one
    /// does not end the other. Collective.
    #[track_caller]
    pub fn disconnect(self) -> Result<()> {
        let _call = self.enter("disconnect");
        self.core().disconnect()
    }
}
