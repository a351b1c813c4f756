//! The table that a host exports, and the macro that makes its rows.

use std::sync::OnceLock;

use rmpi_core::{Comm, Result, Runtime};

use crate::client::{self, channel, comm, dynamic, io, request, rma, runtime};

/// What only the C library knows.
pub trait Host: Sync {
    /// For a client that has had a communicator.
    fn runtime(&self) -> &'static Runtime;
    /// Starts MPI unless it is running, and says whether it did. If so, it calls `leave` at an exit
    /// with status 0.
    fn start(&self, leave: Box<dyn Fn() + Send + Sync>) -> Result<bool>;
    /// The world, and the parent of a spawned job.
    fn world(&self) -> Result<(Comm, Option<Comm>)>;
    fn finalize(&self) -> Result<()>;
    fn abort(&self, status: i32, reason: &str) -> !;
    fn fortran_to_c(&self, handle: i32) -> usize;
    fn import(&self, handle: usize) -> Result<Comm>;
    /// A handle for C and for Fortran, and what frees it when dropped.
    fn export(&self, comm: &Comm) -> Result<(usize, i32, Box<dyn Send + Sync>)>;
}

static HOST: OnceLock<&dyn Host> = OnceLock::new();

/// What a library's function `rmpi_bridge` returns.
#[repr(C)]
pub struct Table {
    pub(crate) release: Release,
    pub(crate) channel: channel::Rows,
    pub(crate) comm: comm::Rows,
    pub(crate) dynamic: dynamic::Rows,
    pub(crate) io: io::Rows,
    pub(crate) request: request::Rows,
    pub(crate) rma: rma::Rows,
    pub(crate) runtime: runtime::Rows,
}

/// Both sides must have the same. It is all that every release lays out alike.
#[derive(PartialEq)]
#[repr(C)]
pub(crate) struct Release {
    /// Padded with zeros.
    pub version: [u8; 32],
    /// Of the source of all that crosses, since checkouts differ under one version.
    pub digest: u64,
}

pub(crate) const RELEASE: Release = {
    let (text, mut version) = (env!("CARGO_PKG_VERSION").as_bytes(), [0; 32]);
    version.split_at_mut(text.len()).0.copy_from_slice(text);
    let own = concat!(
        include_str!("client/channel.rs"),
        include_str!("client/comm.rs"),
        include_str!("client/dynamic.rs"),
        include_str!("client/io.rs"),
        include_str!("client/request.rs"),
        include_str!("client/rma.rs"),
        include_str!("client/runtime.rs"),
        include_str!("data.rs"),
        include_str!("frame.rs"),
        include_str!("objects.rs"),
        include_str!("table.rs"),
        include_str!("values.rs"),
    );
    let digest = digest(own)
        ^ digest(rmpi_core::BRIDGED_SOURCE)
        ^ digest(rmpi_datatype::BRIDGED_SOURCE)
        ^ digest(rmpi_job::BRIDGED_SOURCE);
    Release { version, digest }
};

const fn digest(source: &str) -> u64 {
    let (mut digest, mut source) = (0, source.as_bytes());
    while let [byte, rest @ ..] = source {
        (digest, source) = ((digest ^ *byte as u64).wrapping_mul(0x100_0000_01b3), rest);
    }
    digest
}

impl Table {
    pub fn of(host: &'static dyn Host) -> &'static Table {
        HOST.get_or_init(|| host);
        &Table {
            release: RELEASE,
            channel: channel::ROWS,
            comm: comm::ROWS,
            dynamic: dynamic::ROWS,
            io: io::ROWS,
            request: request::ROWS,
            rma: rma::ROWS,
            runtime: runtime::ROWS,
        }
    }
}

pub(crate) fn host() -> &'static dyn Host {
    *HOST.get().expect("the client got the table from the host")
}

#[cold]
pub(crate) fn end_job_for_panic() -> ! {
    let reason = "a panic inside a call, as from a waker or a destructor that the call ran, \
                  cannot unwind between Rust and the C library";
    match HOST.get() {
        Some(host) => host.abort(Runtime::PANIC_STATUS, reason),
        None => client::Runtime.abort(Runtime::PANIC_STATUS, reason),
    }
}

/// Makes a module's `Rows`, the host's `ROWS`, and the client's methods that call them.
///
/// A row's arguments have the client's types, and its result and body the host's. Each side sees
/// the other's as their [`Far`](crate::frame::Cross::Far). The body of an `async` row is a future, on
/// which the host blocks.
macro_rules! rows {
    (in $module:ident; $(impl $owner:ty {$(
        $vis:vis $kind:ident $name:ident(
            $(&$me:ident as $this:ident $(,)?)? $($argument:ident: $type:ty),*
        ) -> $result:ty = $body:expr;
    )*})*) => {
        #[repr(C)]
        pub(crate) struct Rows { $($($name: $crate::frame::Entry,)*)* }

        #[allow(unsafe_code)]
        pub(crate) const ROWS: Rows = Rows {$($($name: {
            use $crate::frame::{Reader, Reply, serve};

            unsafe extern "C" fn $name(arguments: *const usize, reply: Reply, place: *mut ()) {
                let work = |_from: &mut Reader| -> $result {
                    $(let $this = <$owner as $crate::frame::Cross>::take(_from);)?
                    $(let $argument = <$type as $crate::frame::Cross>::take(_from);)*
                    rows!(@host $kind $body)
                };
                // SAFETY: only the method below calls this.
                unsafe { serve(arguments, reply, place, work) }
            }
            $name
        },)*)*};

        $(#[allow(unsafe_code, clippy::new_ret_no_self)]
        impl $owner {$(
            rows! { @client $kind $vis $name($(&$me,)? $($argument: $type),*)
                -> <$result as $crate::frame::Cross>::Far {
                    let ask = |_out: &mut $crate::frame::Writer| {
                        $($crate::frame::Cross::put($me, _out);)?
                        $($crate::frame::Cross::put(&$argument, _out);)*
                    };
                    let entry = $crate::library::table().$module.$name;
                    // SAFETY: the host made its entry from this same row.
                    unsafe { $crate::frame::call::<$result>(entry, ask) }
                }
            }
        )*})*
    };
    (@host fn $body:expr) => { $body };
    (@host async $body:expr) => { $crate::table::host().runtime().block_on($body) };
    (@client fn $vis:vis $name:ident $($rest:tt)*) => { $vis fn $name $($rest)* };
    (@client async $vis:vis $name:ident $($rest:tt)*) => { $vis async fn $name $($rest)* };
}
pub(crate) use rows;
