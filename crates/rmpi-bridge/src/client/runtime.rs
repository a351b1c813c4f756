//! Joining the host's job, and waiting in its engine.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::pin::pin;
use std::task::{Context, Waker};

use rmpi_core::{Call, CallGuard, Completion, Peer, Result, Site, State};
use rmpi_datatype::Datatype;

use super::Comm;
use crate::objects::{FarFunction, Function, Given, give, ready};
use crate::table::{host, rows};
use crate::values::{Static, cross};
use crate::{data, library};

/// Stands for the host's, once a communicator has come from there.
pub struct Runtime;

cross! {
    [] Runtime => &'static rmpi_core::Runtime, |_, _out| (), |_from| host().runtime();
}

rows! {
    in runtime;
    impl Runtime {
        pub fn me(&self as runtime) -> Peer = runtime.me();
        pub fn size(&self as runtime) -> usize = runtime.size();
        pub fn host_of(&self as runtime, peer: Peer) -> u32 = runtime.host_of(peer);
        pub fn host_name(&self as runtime) -> String = runtime.host_name();
        pub fn universe_size(&self as runtime) -> usize = runtime.universe_size();
        pub fn progress(&self as runtime) -> bool = runtime.progress();
        pub fn finalize(&self as _runtime) -> Result<()> = host().finalize();
        pub(crate) fn datatype(encoded: &[u8]) -> Given<Datatype> = give(data::decode(&encoded));
        fn start(leave: Function<(), ()>) -> Result<bool> =
            host().start(Box::new(move || leave.call(&())));
        fn world() -> Result<(rmpi_core::Comm, Option<rmpi_core::Comm>)> = host().world();
        fn end_job(status: i32, reason: &str) -> () = host().abort(status, &reason);
        fn enter_at(name: Static, file: Static, line: u32) -> Option<Given<CallGuard>> =
            Call::enter_at(name, file, line).map(give);
        fn wait_for(&self as runtime, set: Function<Option<Waker>, bool>) -> () =
            _ = runtime.wait_any(&[Set(set)]);
        fn test(&self as runtime, set: Function<Option<Waker>, bool>) -> bool =
            runtime.test_all(&[Set(set)]);
    }
}

impl Runtime {
    pub const PANIC_STATUS: i32 = rmpi_core::Runtime::PANIC_STATUS;

    /// The world, the parent of a spawned job, and whether this call has started MPI. If so, `leave`
    /// is called at an exit with status 0.
    pub fn join(leave: fn()) -> Result<(Comm, Option<Comm>, bool)> {
        library::find_or_load()?;
        let has_started = Self::start(Function::new(move |()| leave()))?;
        Self::world().map(|(world, parent)| (world, parent, has_started))
    }

    pub fn abort(&self, status: i32, reason: &str) -> ! {
        Self::end_job(status, reason);
        unreachable!("the process has ended")
    }

    pub fn enter(&self, name: &'static str, site: Site) -> impl Sized + use<> {
        match site {
            Site::Rust(at) => Self::enter_at(Static(name), Static(at.file()), at.line()),
            Site::C => None,
        }
    }

    /// Only for the future of an `async` row, which blocks in the host when it is polled.
    pub fn block_on<T>(&self, row: impl Future<Output = T>) -> T {
        ready(pin!(row).poll(&mut Context::from_waker(Waker::noop()))).expect("a row blocks")
    }

    pub fn wait_any(&self, operations: &[impl Completion]) -> Option<usize> {
        let (states, first) = (|| operations.iter().map(Completion::state), Cell::new(None));
        let has_ended = || {
            first.set(states().position(|it| it == State::Done));
            first.get().is_some() || states().all(|it| it == State::Inactive)
        };
        // SAFETY: the row drops it before it returns.
        self.wait_for(unsafe { Set::of(operations, has_ended) });
        first.get()
    }

    pub fn test_all(&self, operations: &[impl Completion]) -> bool {
        let has_ended = || operations.iter().all(|it| it.state() != State::Pending);
        // SAFETY: the row drops it before it returns.
        self.test(unsafe { Set::of(operations, has_ended) })
    }
}

/// Several operations of a client, as one. Without a waker it says whether the wait is over.
struct Set(FarFunction<Option<Waker>, bool>);

impl Set {
    /// # Safety
    /// As for [`Function::local`].
    unsafe fn of(
        operations: &[impl Completion],
        has_ended: impl Fn() -> bool,
    ) -> Function<Option<Waker>, bool> {
        let answer = move |waker: Option<Waker>| match waker {
            Some(waker) => operations.iter().all(|it| it.wake_at_end(&waker)),
            None => has_ended(),
        };
        // SAFETY: the caller's promise.
        unsafe { Function::local(answer) }
    }
}

impl Completion for Set {
    fn state(&self) -> State {
        State::of(self.0.call(&None))
    }

    fn wake_at_end(&self, waker: &Waker) -> bool {
        self.0.call(&Some(waker.clone()))
    }
}
