//! Error handlers, and which one hears of a failure.

use std::sync::{Mutex, OnceLock};

use rmpi_job::locked;

use super::{Communicator, Session};
use crate::boundary::{Function, Owner};
use crate::failure::{Result, refuse};
use crate::handles::{Handle, Kind, Object, Owned, Ref, object};
use crate::process;
use crate::{error_codes, mpi};

pub enum Errhandler {
    Abort,
    Return,
    /// MPICH's C++ library throws the code that we return, and Open MPI's has a function to call.
    Throw,
    User(UserHandler),
}

pub struct UserHandler {
    /// The sort of object that it was made for.
    pub kind: Kind,
    pub function: Function,
    /// The state of an `MPIX_..._x` function, and its destructor.
    pub state: Option<(usize, Option<Function>)>,
    /// MPICH's C++ library calls the function for us.
    pub proxy: OnceLock<Function>,
}

object!(Errhandler, Errhandler, predefine);

fn predefine() {
    Ref::predefine(mpi::ERRORS_ARE_FATAL, Errhandler::Abort);
    Ref::predefine(mpi::ERRORS_ABORT, Errhandler::Abort);
    Ref::predefine(mpi::ERRORS_RETURN, Errhandler::Return);
    Ref::predefine(mpi::MPIR_ERRORS_THROW_EXCEPTIONS, Errhandler::Throw);
}

impl Drop for UserHandler {
    fn drop(&mut self) {
        if let Some((state, Some(destructor))) = self.state {
            destructor.destroy(state);
        }
    }
}

/// An object's handler, if the program has set one.
#[derive(Default)]
pub struct HandlerSlot(Mutex<Option<Owned<Errhandler>>>);

impl HandlerSlot {
    pub fn get(&self) -> Option<Owned<Errhandler>> {
        locked(&self.0).clone()
    }

    /// Sets the handler of an object of `kind`.
    pub fn set(&self, kind: Kind, handler: Ref<Errhandler>) -> Result {
        if let Errhandler::User(user) = &*handler
            && user.kind != kind
        {
            refuse!(
                ERR_ERRHANDLER,
                "errhandler",
                "it was made for a {:?}, not a {kind:?}",
                user.kind
            );
        }
        // The old one's destructor is the program's code, so it runs after the lock is gone.
        let old = locked(&self.0).replace(handler.keep());
        drop(old);
        Ok(())
    }
}

impl Clone for HandlerSlot {
    fn clone(&self) -> HandlerSlot {
        HandlerSlot(Mutex::new(self.get()))
    }
}

pub trait HasErrhandler: Object {
    fn errhandler(&self) -> &HandlerSlot;
}

/// A handler, and the object to tell it of.
type Chosen = (Owned<Errhandler>, Kind, Handle);

fn handler_of<T: HasErrhandler>(handle: Handle) -> Option<Chosen> {
    Some((Ref::<T>::find(handle)?.errhandler().get()?, T::KIND, handle))
}

/// An object whose handler was never set defers to `MPI_COMM_SELF`'s and then to
/// `MPI_COMM_WORLD`'s, as in MPICH. That serves programs written for MPI 4 and for earlier versions.
fn choose(owner: Owner) -> Option<Chosen> {
    let own = match owner {
        Owner::Object(Kind::Comm, handle) if handle.is(mpi::COMM_WORLD) => {
            return handler_of::<Communicator>(handle);
        }
        Owner::Object(Kind::Comm, handle) => handler_of::<Communicator>(handle),
        Owner::Object(Kind::Win, handle) => handler_of::<super::Window>(handle),
        Owner::Object(Kind::File, handle) => {
            return super::file::handler(handle).map(|(handler, file)| (handler, Kind::File, file));
        }
        Owner::Object(Kind::Session, handle) => handler_of::<Session>(handle),
        Owner::Object(Kind::Errhandler, handle) => Ref::<Errhandler>::find(handle).map(|handler| {
            let kind = if let Errhandler::User(user) = &*handler {
                user.kind
            } else {
                Kind::Comm
            };
            (handler.keep(), kind, Handle::of(kind.null()))
        }),
        _ => None,
    };
    let initial = |comm| handler_of::<Communicator>(Handle::of(comm));
    own.or_else(|| initial(mpi::COMM_SELF))
        .or_else(|| initial(mpi::COMM_WORLD))
}

/// Whether a failure would end the job.
#[cold]
pub fn is_fatal(owner: Owner) -> bool {
    choose(owner).is_none_or(|(handler, ..)| matches!(**handler, Errhandler::Abort))
}

/// Calls the owner's handler, which may end the job. Returns the code for the call to return,
/// which, as in MPICH, the handler may change.
pub fn raise(owner: Owner, code: i32, message: &str) -> i32 {
    if matches!(owner, Owner::Caller) {
        return code;
    }
    let Some((handler, kind, object)) = choose(owner) else {
        abort(code, message)
    };
    match &**handler {
        Errhandler::Abort => abort(code, message),
        Errhandler::Return => {}
        Errhandler::Throw => {
            if let Some(throw) = Function::stored_in(handler.handle()) {
                throw.handle_error(kind, object, code);
            }
        }
        Errhandler::User(user) => match (user.proxy.get(), user.state) {
            (Some(proxy), _) => proxy.handle_error_by_proxy(user.function, kind, object, code),
            (_, Some((state, _))) => user
                .function
                .handle_error_with_state(kind, object, code, state),
            (None, None) => return user.function.handle_error(kind, object, code),
        },
    }
    code
}

fn abort(code: i32, message: &str) -> ! {
    let status = if (1..126).contains(&code) { code } else { 1 };
    process::abort(status, &format!("{message} ({})", error_codes::name(code)))
}
