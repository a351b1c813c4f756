//! Windows.

pub use rmpi_core::rma::{LockKind, Locking, Memory, Part, Place, Update, WindowOp};
use rmpi_core::{Group, Rank, Result, rma};
use rmpi_datatype::Buffer;

use super::Comm;
use super::request::Started;
use crate::objects::{Given, Proxy, give};
use crate::table::rows;
use crate::values::cross;

pub struct Window {
    comm: Comm,
    far: Proxy<rma::Window>,
}

cross! {
    [] Window => &'static rma::Window, |it, out| it.far.put(out), |from| Proxy::<rma::Window>::take(from);
}

rows! {
    in rma;
    impl Window {
        fn make(comm: &Comm, memory: Memory, unit: usize) -> Result<(rmpi_core::Comm, Given<rma::Window>)> =
            rma::Window::new(comm, memory, unit).map(|it| (it.comm().clone(), give(it)));
        pub fn part(&self as window, rank: Rank) -> Result<Part> = window.part(rank);
        pub fn attach(&self as window, region: Buffer) -> Result<()> = window.attach(region);
        pub fn detach(&self as window, address: usize) -> Result<Buffer> = window.detach(address);
        pub fn access(&self as window, access: WindowOp<'_>, place: Place<'_>) -> Result<()> =
            window.access(access.lend(), place.lend());
        pub fn request(&self as window, access: WindowOp<'_>, place: Place<'_>) -> Started =
            window.request(access.lend(), place.lend()).map(give);
        pub fn await_results(&self as window, rank: Rank) -> Result<()> = window.await_results(rank);
        pub fn fence(&self as window, opens_next: bool) -> Result<()> = window.fence(opens_next);
        pub fn lock(&self as window, rank: Rank, kind: LockKind, locking: Locking) -> Result<()> =
            window.lock(rank, kind, locking);
        pub fn unlock(&self as window, rank: Rank) -> Result<()> = window.unlock(rank);
        pub fn lock_all(&self as window, locking: Locking) -> Result<()> = window.lock_all(locking);
        pub fn unlock_all(&self as window) -> Result<()> = window.unlock_all();
        pub fn flush(&self as window, rank: Rank) -> Result<()> = window.flush(rank);
        pub fn flush_all(&self as window) -> Result<()> = window.flush_all();
        pub fn flush_local_all(&self as window) -> Result<()> = window.flush_local_all();
        pub fn post(&self as window, origins: &Group) -> Result<()> = window.post(&origins);
        pub fn start(&self as window, targets: &Group) -> Result<()> = window.start(&targets);
        pub fn complete(&self as window) -> Result<()> = window.complete();
        pub fn wait(&self as window) -> Result<()> = window.wait();
    }
}

impl Window {
    pub fn new(comm: &Comm, memory: Memory, unit: usize) -> Result<Window> {
        Self::make(comm, memory, unit).map(|(comm, far)| Window { comm, far })
    }

    pub fn comm(&self) -> &Comm {
        &self.comm
    }
}
