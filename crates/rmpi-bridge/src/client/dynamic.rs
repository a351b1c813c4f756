//! Spawning, connecting and names.

use std::os::fd::BorrowedFd;
use std::time::Duration;

pub use rmpi_core::dynamic::Command;
use rmpi_core::{Rank, Result, dynamic};

use super::comm::Made;
use super::{Comm, Runtime};
use crate::table::rows;
use crate::values::cross;

pub struct Spawned {
    pub outcome: Result<Comm>,
}

cross! {
    [] dynamic::Spawned => Spawned,
        |it, out| it.outcome.put(out), |from| Spawned { outcome: Made::take(from) };
}

rows! {
    in dynamic;
    impl Comm {
        pub fn connects_jobs(&self as comm) -> bool = comm.connects_jobs();
        pub fn disconnect(&self as comm) -> Result<()> = comm.disconnect();
        pub async spawn(&self as comm, root: Rank, commands: Result<Vec<Command>>) -> dynamic::Spawned =
            comm.spawn(root, commands);
        pub async accept(&self as comm, root: Rank, port: Result<String>) -> Made = comm.accept(root, port);
        pub async connect(&self as comm, root: Rank, port: Result<String>, timeout: Option<Duration>) -> Made =
            comm.connect(root, port, timeout);
        pub async join(runtime: &Runtime, socket: BorrowedFd<'_>) -> Made =
            rmpi_core::Comm::join(runtime, socket);
    }
    impl Runtime {
        fn open_port(&self as runtime) -> Result<String> = dynamic::open_port(runtime);
        fn close_port(name: &str) -> Result<()> = dynamic::close_port(&name);
        async publish(&self as runtime, name: &str, port: &str) -> Result<()> =
            dynamic::publish_name(runtime, &name, &port);
        async unpublish(&self as runtime, name: &str, port: &str) -> Result<()> =
            dynamic::unpublish_name(runtime, &name, &port);
        async look_up(&self as runtime, name: &str) -> Result<String> = dynamic::look_up_name(runtime, &name);
    }
}

pub fn open_port(runtime: &Runtime) -> Result<String> {
    runtime.open_port()
}

pub fn close_port(name: &str) -> Result<()> {
    Runtime::close_port(name)
}

pub async fn publish_name(runtime: &Runtime, name: &str, port: &str) -> Result<()> {
    runtime.publish(name, port).await
}

pub async fn unpublish_name(runtime: &Runtime, name: &str, port: &str) -> Result<()> {
    runtime.unpublish(name, port).await
}

pub async fn look_up_name(runtime: &Runtime, name: &str) -> Result<String> {
    runtime.look_up(name).await
}
