//! Dynamic processes: spawning, ports, and published names.

use std::ffi::OsString;
use std::sync::Mutex;
use std::time::Duration;

use rmpi_core::dynamic::{self, Command};
use rmpi_core::{Error, ErrorClass, Rank, Runtime};
use rmpi_job::locked;

use super::communicators::{comm_free, derive};
use super::{Comm, Hints, buffered};
use crate::boundary::{Array, Descriptor, Length, Out, OutText, Texts, Value};
use crate::failure::{Failure, Result, refuse};
use crate::handles::{Handle, Ref};
use crate::objects::{Communicator, Name};
use crate::{mpi, process};

/// Until it is freed or disconnected.
static PARENT: Mutex<Option<Handle>> = Mutex::new(None);

/// A spawned job does this as its runtime starts.
pub(crate) fn meet_parent(runtime: &'static Runtime) -> Result {
    if let Some(core) = runtime.block_on(rmpi_core::Comm::meet_parent(runtime))? {
        let name = Name::new("MPI_COMM_PARENT");
        let parent = Ref::new(Communicator {
            name,
            ..Communicator::new(core)
        })?;
        *locked(&PARENT) = Some(parent.handle());
    }
    Ok(())
}

pub(super) fn note_freed(comm: Handle) {
    locked(&PARENT).take_if(|parent| *parent == comm);
}

pub(crate) fn known_parent() -> Option<Handle> {
    *locked(&PARENT)
}

pub fn comm_get_parent(parent: Out<Comm>) -> Result {
    known_parent().map_or_else(|| parent.set_null(), |handle| parent.set_handle(handle))
}

pub fn comm_disconnect(place: Out<Comm>) -> Result {
    let comm = place.get()?;
    if !comm.handle().is_predefined() {
        // An attribute may hold a duplicate, which would keep the jobs connected.
        comm.attributes.clear(comm.handle())?;
        buffered::flush(&comm.buffer)?;
        comm.disconnect()?;
    }
    comm_free(place)
}

/// Reads arguments that mean something only at the root. Their fault is told to all ranks.
fn at_root<T: Default>(
    comm: Comm,
    root: Rank,
    class: ErrorClass,
    read: impl FnOnce() -> Result<T>,
) -> rmpi_core::Result<T> {
    let describe =
        |it: Failure| format!("{}: {}", it.argument().unwrap_or("an argument"), it.text());
    match comm.rank() == root {
        true => read().map_err(|failure| Error::new(class, describe(failure))),
        false => Ok(T::default()),
    }
}

fn command(
    program: OsString,
    arguments: Vec<OsString>,
    maxprocs: Value,
    info: Value,
) -> Result<Command> {
    let (Length(ranks), info): (_, Hints) = (maxprocs.get()?, info.get()?);
    let hint = |key| Some(info?.get(key)?.trim().to_owned()).filter(|it| !it.is_empty());
    let mut variables = Vec::new();
    for line in hint("env")
        .iter()
        .flat_map(|it| it.lines())
        .filter(|it| !it.trim().is_empty())
    {
        let Some((name, value)) = line.split_once('=').filter(|it| !it.0.trim().is_empty()) else {
            refuse!(
                ERR_INFO_VALUE,
                "info",
                "env holds {line:?}; write NAME=VALUE, one on each line"
            );
        };
        variables.push((name.trim().into(), value.into()));
    }
    Ok(Command {
        words: std::iter::once(program).chain(arguments).collect(),
        ranks: ranks as u32,
        soft: hint("soft"),
        host: hint("host").or(hint("hosts")).or(hint("add-host")),
        hostfile: hint("hostfile").or(hint("add-hostfile")).map(Into::into),
        wdir: hint("wdir").map(Into::into),
        path: hint("path").map(Into::into),
        variables,
    })
}

fn spawn(
    read: impl FnOnce() -> Result<Vec<Command>>,
    root: Rank,
    comm: Comm,
    intercomm: &Out<Comm>,
    errcodes: &Array<i32>,
) -> Result {
    intercomm.set_null()?;
    let commands = at_root(comm, root, ErrorClass::Arg, read);
    let spawned = comm.runtime().block_on(comm.spawn(root, commands));
    if !errcodes.is_at(mpi::ERRCODES_IGNORE.value()) {
        let code = |runs| if runs { 0 } else { mpi::ERR_SPAWN.int() };
        let codes = |[wanted, running]: [u32; 2]| (0..wanted).map(move |it| code(it < running));
        errcodes.fill(spawned.counts.into_iter().flat_map(codes))?;
    }
    intercomm.create(comm.child(spawned.outcome?))
}

pub fn comm_spawn(
    program: Texts,
    argv: Texts,
    maxprocs: Value,
    info: Value,
    root: Rank,
    comm: Comm,
    intercomm: Out<Comm>,
    errcodes: Array<i32>,
) -> Result {
    let read = || {
        Ok(vec![command(
            program.text()?,
            argv.list()?,
            maxprocs,
            info,
        )?])
    };
    spawn(read, root, comm, &intercomm, &errcodes)
}

pub fn comm_spawn_multiple(
    count: Value,
    programs: Texts,
    argvs: Texts,
    maxprocs: Array<Value>,
    infos: Array<Value>,
    root: Rank,
    comm: Comm,
    intercomm: Out<Comm>,
    errcodes: Array<i32>,
) -> Result {
    let one = |at| {
        let arguments = if argvs.is_null() {
            Vec::new()
        } else {
            argvs.at(at)?.list()?
        };
        command(
            programs.at(at)?.text()?,
            arguments,
            maxprocs.at(at)?.get()?,
            infos.at(at)?.get()?,
        )
    };
    let read = || (0..count.get::<Length>()?.0).map(one).collect();
    spawn(read, root, comm, &intercomm, &errcodes)
}

pub fn open_port(_info: Hints, port_name: OutText) -> Result {
    let name = dynamic::open_port(process::runtime()?)?;
    port_name.set(&name, mpi::MAX_PORT_NAME.size()).map(drop)
}

pub fn close_port(port_name: String) -> Result {
    Ok(dynamic::close_port(&port_name)?)
}

fn port_at_root(comm: Comm, root: Rank, name: &Texts) -> rmpi_core::Result<String> {
    at_root(comm, root, ErrorClass::Port, || {
        Ok(name.text()?.to_string_lossy().into_owned())
    })
}

pub fn comm_accept(
    port_name: Texts,
    _info: Value,
    root: Rank,
    comm: Comm,
    newcomm: Out<Comm>,
) -> Result {
    derive(
        comm,
        comm.accept(root, port_at_root(comm, root, &port_name)),
        &newcomm,
    )
}

pub fn comm_connect(
    port_name: Texts,
    info: Value,
    root: Rank,
    comm: Comm,
    newcomm: Out<Comm>,
) -> Result {
    let timeout = at_root(comm, root, ErrorClass::InfoValue, || {
        let Some(text) = info.get::<Hints>()?.and_then(|it| it.get("timeout")) else {
            return Ok(None);
        };
        match text.trim().parse().map(Duration::try_from_secs_f64) {
            Ok(Ok(timeout)) => Ok(Some(timeout)),
            _ => refuse!(
                ERR_INFO_VALUE,
                "info",
                "timeout is {text:?}; write a number of seconds"
            ),
        }
    });
    let port = timeout.clone().and(port_at_root(comm, root, &port_name));
    derive(
        comm,
        comm.connect(root, port, timeout.unwrap_or_default()),
        &newcomm,
    )
}

pub fn comm_join(fd: Descriptor, intercomm: Out<Comm>) -> Result {
    intercomm.set_null()?;
    let runtime = process::runtime()?;
    let core = runtime.block_on(rmpi_core::Comm::join(runtime, fd.borrow()))?;
    match Comm::named(Handle::of(mpi::COMM_SELF), "comm") {
        Ok(alone) => intercomm.create(alone.child(core)),
        Err(_) => intercomm.create(Communicator::new(core)),
    }
}

pub fn publish_name(service_name: String, _info: Hints, port_name: String) -> Result {
    let runtime = process::runtime()?;
    Ok(runtime.block_on(dynamic::publish_name(runtime, &service_name, &port_name))?)
}

pub fn unpublish_name(service_name: String, _info: Hints, port_name: String) -> Result {
    let runtime = process::runtime()?;
    Ok(runtime.block_on(dynamic::unpublish_name(runtime, &service_name, &port_name))?)
}

pub fn lookup_name(service_name: String, _info: Hints, port_name: OutText) -> Result {
    let runtime = process::runtime()?;
    let port = runtime.block_on(dynamic::look_up_name(runtime, &service_name))?;
    port_name.set(&port, mpi::MAX_PORT_NAME.size()).map(drop)
}
