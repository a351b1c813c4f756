//! Lends this library's engine to Rust code that was built with the feature `c` of the crate `rmpi`.

use std::sync::OnceLock;

use rmpi_bridge::{Host, Table};
use rmpi_core::{Comm, Error, ErrorClass, Result, Runtime};

use crate::calls::{communicators, dynamic, environment};
use crate::failure::Failure;
use crate::handles::{Handle, Kind, Owned, Ref};
use crate::mpi;
use crate::objects::Communicator;
use crate::process::{self, ThreadLevel, WORLD};

/// How the Rust code that started MPI leaves the job, if Rust did.
static LEAVE: OnceLock<Box<dyn Fn() + Send + Sync>> = OnceLock::new();

/// Each library exports it as `rmpi_bridge`.
pub fn bridge() -> &'static Table {
    Table::of(&Library)
}

/// A Rust program need not finalize.
pub(crate) fn leave_at_exit() {
    LEAVE.get().inspect(|leave| leave());
}

struct Library;

fn error(class: ErrorClass) -> impl Fn(Failure) -> Error {
    move |failure| Error::new(class, failure.text())
}

fn import(handle: Handle) -> Result<Comm> {
    let refuse = |cause: &str| {
        let message = format!("Rust cannot take this communicator: {cause}");
        Error::new(ErrorClass::Comm, message)
    };
    let comm = Ref::<Communicator>::named(handle, "comm").map_err(|it| refuse(it.text()))?;
    if comm.is_unfinished() {
        return Err(refuse("wait for its MPI_Comm_idup first"));
    }
    process::admit_rust().map_err(|it| refuse(it.text()))?;
    Ok(Comm::clone(&comm))
}

impl Host for Library {
    fn runtime(&self) -> &'static Runtime {
        process::started().expect("a communicator has a runtime")
    }

    fn start(&self, leave: Box<dyn Fn() + Send + Sync>) -> Result<bool> {
        if WORLD.get().is_some() {
            return Ok(false);
        }
        environment::start_world(ThreadLevel::Multiple).map_err(error(ErrorClass::Other))?;
        Ok(LEAVE.set(leave).is_ok())
    }

    fn world(&self) -> Result<(Comm, Option<Comm>)> {
        let parent = dynamic::known_parent().map(import).transpose()?;
        Ok((import(Handle::of(mpi::COMM_WORLD))?, parent))
    }

    fn finalize(&self) -> Result<()> {
        match LEAVE.get() {
            _ if process::is_finalized() => Ok(()),
            Some(_) => environment::finalize().map_err(error(ErrorClass::Other)),
            None => Err(Error::new(
                ErrorClass::Other,
                "MPI was started by MPI_Init, so leave it to that code to call MPI_Finalize",
            )),
        }
    }

    fn abort(&self, status: i32, reason: &str) -> ! {
        process::abort(status, reason)
    }

    fn fortran_to_c(&self, handle: i32) -> usize {
        Handle::from_int(Kind::Comm, handle).to_c() as usize
    }

    fn import(&self, handle: usize) -> Result<Comm> {
        import(Handle::from_c(handle as i64))
    }

    fn export(&self, core: &Comm) -> Result<(usize, i32, Box<dyn Send + Sync>)> {
        process::admit_rust().map_err(error(ErrorClass::Comm))?;
        let is_it = |it: &Ref<Communicator>| it.context() == core.context();
        let predefined = [mpi::COMM_WORLD, mpi::COMM_SELF].map(|it| Ref::find(Handle::of(it)));
        let (handle, owner) = match predefined.into_iter().flatten().find(is_it) {
            Some(comm) => (comm.handle(), None),
            None => {
                let comm = Ref::new(Communicator::new(core.clone()));
                let comm = comm.map_err(error(ErrorClass::NoMem))?;
                (comm.handle(), Some(Exported(comm.keep())))
            }
        };
        Ok((handle.to_c() as usize, handle.to_int(), Box::new(owner)))
    }
}

/// Keeping the object keeps its handle from naming another, should C free it.
struct Exported(Owned<Communicator>);

impl Drop for Exported {
    fn drop(&mut self) {
        // The callbacks of attributes may call MPI.
        if process::is_running()
            && self.0.is_last_given()
            && let Err(failure) =
                communicators::prepare_to_free(*self.0).and_then(|()| self.0.free())
        {
            eprintln!(
                "rmpi: cannot free a communicator's handle: {}",
                failure.text()
            );
        }
    }
}
