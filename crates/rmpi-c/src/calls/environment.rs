//! Starting and ending, and questions about the library and the host.

use std::sync::atomic::{AtomicBool, Ordering};

use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

use super::{Comm, buffered};
use crate::boundary::{Address, Out, OutText, Value};
use crate::failure::{Failure, Result};
use crate::handles::{Handle, Ref};
use crate::objects::{Communicator, Info, Name};
use crate::process::{self, ThreadLevel, User, WORLD, World};
use crate::{Abi, Constant, mpi};

pub fn init() -> Result {
    start_world(ThreadLevel::Single)
}

pub fn init_thread(
    _argc: Address,
    _argv: Address,
    required: ThreadLevel,
    provided: Option<Out<Constant>>,
) -> Result {
    start_world(required)?;
    provided.map_or(Ok(()), |provided| provided.set(required.constant()))
}

pub(crate) fn start_world(level: ThreadLevel) -> Result {
    static STARTED: AtomicBool = AtomicBool::new(false);
    if STARTED.swap(true, Ordering::Relaxed) {
        return Err(Failure::new(
            mpi::ERR_OTHER,
            "MPI can be initialized only once",
        ));
    }
    let runtime = process::join(User::World, level)?;
    let initial = [
        (mpi::COMM_WORLD, rmpi_core::Comm::world(runtime)),
        (mpi::COMM_SELF, rmpi_core::Comm::alone(runtime)),
    ];
    for (constant, core) in initial {
        let name = Name::new(constant.name);
        Ref::predefine(
            constant,
            Communicator {
                name,
                ..Communicator::new(core)
            },
        );
    }
    let main_thread = process::this_thread();
    WORLD.get_or_init(|| World {
        level,
        main_thread,
        finalized: AtomicBool::new(false),
    });
    let environment = Ref::<Info>::named(Handle::of(mpi::INFO_ENV), "info")?;
    environment.set("maxprocs", &runtime.size().to_string());
    environment.set("thread_level", level.constant().name);
    Ok(())
}

fn world() -> Result<&'static World> {
    WORLD
        .get()
        .filter(|_| !process::is_finalized())
        .ok_or_else(process::not_running)
}

pub fn finalize() -> Result {
    let world = world()?;
    if process::is_forked_child() {
        world.finalized.store(true, Ordering::Release);
        return Ok(());
    }
    for constant in [mpi::COMM_SELF, mpi::COMM_WORLD] {
        let comm = Comm::named(Handle::of(constant), "comm")?;
        comm.attributes.clear(comm.handle())?;
        buffered::flush(&comm.buffer)?;
    }
    buffered::buffer_flush()?;
    world.finalized.store(true, Ordering::Release);
    for constant in [mpi::COMM_SELF, mpi::COMM_WORLD] {
        Comm::named(Handle::of(constant), "comm")?.retire();
    }
    process::leave(User::World)
}

pub fn initialized(flag: Out<bool>) -> Result {
    flag.set(WORLD.get().is_some())
}

pub fn finalized(flag: Out<bool>) -> Result {
    flag.set(process::is_finalized())
}

pub fn query_thread(provided: Out<Constant>) -> Result {
    process::runtime()?;
    provided.set(
        WORLD
            .get()
            .map_or(ThreadLevel::Multiple, |world| world.level)
            .constant(),
    )
}

pub fn is_thread_main(flag: Out<bool>) -> Result {
    flag.set(world()?.main_thread == process::this_thread())
}

pub fn abort(_comm: Value, errorcode: i32) -> Result {
    process::abort(
        errorcode,
        &format!("MPI_Abort was called with error code {errorcode}"),
    )
}

pub fn get_version(version: Out<Constant>, subversion: Out<Constant>) -> Result {
    version.set(mpi::VERSION)?;
    subversion.set(mpi::SUBVERSION)
}

pub fn get_library_version(version: OutText, resultlen: Out<usize>) -> Result {
    let text = format!(
        "rmpi {} with {}",
        env!("CARGO_PKG_VERSION"),
        Abi::ours().title()
    );
    version.set_limited(&text, mpi::MAX_LIBRARY_VERSION_STRING, &resultlen)
}

pub fn get_processor_name(name: OutText, resultlen: Out<usize>) -> Result {
    let host = rustix::system::uname();
    name.set_limited(
        &host.nodename().to_string_lossy(),
        mpi::MAX_PROCESSOR_NAME,
        &resultlen,
    )
}

pub fn get_hw_resource_info(hw_info: Out<Ref<Info>>) -> Result {
    hw_info.create(Info::of(&crate::locality::restrictions()))
}

fn seconds(time: Timespec) -> f64 {
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

pub fn wtime() -> f64 {
    seconds(clock_gettime(ClockId::Monotonic))
}

pub fn wtick() -> f64 {
    seconds(clock_getres(ClockId::Monotonic))
}

pub fn mpix_query_cuda_support() -> i64 {
    0
}

pub fn mpix_gpu_query_support(_gpu_type: i32, is_supported: Out<bool>) -> Result {
    is_supported.set(false)
}
