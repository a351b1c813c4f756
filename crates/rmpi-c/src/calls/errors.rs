//! Error handlers, classes and strings.

use std::sync::OnceLock;

use super::Comm;
use crate::boundary::{Address, Function, Out, OutText, Owner};
use crate::failure::{Result, refuse};
use crate::handles::{Handle, Kind, Ref};
use crate::objects::errhandler::{self, UserHandler};
use crate::objects::{Errhandler, HandlerSlot, HasErrhandler, Session};
use crate::{Constant, error_codes, mpi};

type OutHandler = Out<Ref<Errhandler>>;

fn create(
    kind: Kind,
    function: Function,
    state: Option<(usize, Option<Function>)>,
    errhandler: &OutHandler,
) -> Result {
    errhandler.create(Errhandler::User(UserHandler {
        kind,
        function,
        state,
        proxy: OnceLock::new(),
    }))
}

/// `default` is the handler of an object that was given none.
pub(super) fn get_handler(
    slot: &HandlerSlot,
    default: Constant,
    errhandler: &OutHandler,
) -> Result {
    match slot.get() {
        Some(handler) => errhandler.set(handler.give()),
        None => errhandler.set_handle(Handle::of(default)),
    }
}

pub(super) fn call_handler(owner: Owner, errorcode: i32) -> Result {
    let words = error_codes::describe(errorcode).unwrap_or_default();
    errhandler::raise(
        owner,
        errorcode,
        &format!("the program raised an error: {words}"),
    );
    Ok(())
}

pub fn comm_create_errhandler(function: Function, errhandler: OutHandler) -> Result {
    create(Kind::Comm, function, None, &errhandler)
}

pub fn session_create_errhandler(function: Function, errhandler: OutHandler) -> Result {
    create(Kind::Session, function, None, &errhandler)
}

pub fn win_create_errhandler(function: Function, errhandler: OutHandler) -> Result {
    create(Kind::Win, function, None, &errhandler)
}

pub fn file_create_errhandler(function: Function, errhandler: OutHandler) -> Result {
    create(Kind::File, function, None, &errhandler)
}

pub fn mpix_comm_create_errhandler_x(
    function: Function,
    destructor: Option<Function>,
    state: Address,
    errhandler: OutHandler,
) -> Result {
    create(
        Kind::Comm,
        function,
        Some((state.bits(), destructor)),
        &errhandler,
    )
}

pub fn mpix_session_create_errhandler_x(
    function: Function,
    destructor: Option<Function>,
    state: Address,
    errhandler: OutHandler,
) -> Result {
    create(
        Kind::Session,
        function,
        Some((state.bits(), destructor)),
        &errhandler,
    )
}

pub fn mpix_win_create_errhandler_x(
    function: Function,
    destructor: Option<Function>,
    state: Address,
    errhandler: OutHandler,
) -> Result {
    create(
        Kind::Win,
        function,
        Some((state.bits(), destructor)),
        &errhandler,
    )
}

pub fn mpix_file_create_errhandler_x(
    function: Function,
    destructor: Option<Function>,
    state: Address,
    errhandler: OutHandler,
) -> Result {
    create(
        Kind::File,
        function,
        Some((state.bits(), destructor)),
        &errhandler,
    )
}

pub fn mpii_errhandler_set_cxx(errhandler: Ref<Errhandler>, proxy: Function) -> Result {
    if let Errhandler::User(user) = &*errhandler {
        user.proxy.get_or_init(|| proxy);
    }
    Ok(())
}

pub fn errhandler_free(errhandler: OutHandler) -> Result {
    errhandler.free()
}

pub fn comm_set_errhandler(comm: Comm, errhandler: Ref<Errhandler>) -> Result {
    comm.errhandler().set(Kind::Comm, errhandler)
}

pub fn comm_get_errhandler(comm: Comm, errhandler: OutHandler) -> Result {
    get_handler(comm.errhandler(), mpi::ERRORS_ARE_FATAL, &errhandler)
}

pub fn comm_call_errhandler(comm: Comm, errorcode: i32) -> Result {
    call_handler(Owner::of(comm), errorcode)
}

pub fn session_set_errhandler(session: Ref<Session>, errhandler: Ref<Errhandler>) -> Result {
    session.errhandler().set(Kind::Session, errhandler)
}

pub fn session_get_errhandler(session: Ref<Session>, errhandler: OutHandler) -> Result {
    get_handler(session.errhandler(), mpi::ERRORS_ARE_FATAL, &errhandler)
}

pub fn session_call_errhandler(session: Ref<Session>, errorcode: i32) -> Result {
    call_handler(Owner::of(session), errorcode)
}

pub fn error_class(errorcode: i32, errorclass: Out<i32>) -> Result {
    errorclass.set(error_codes::class_of(errorcode).unwrap_or(mpi::ERR_UNKNOWN.int()))
}

pub fn error_string(errorcode: i32, string: OutText, resultlen: Out<usize>) -> Result {
    let words = error_codes::describe(errorcode)
        .unwrap_or_else(|| format!("unknown error code {errorcode}"));
    string.set_limited(&words, mpi::MAX_ERROR_STRING, &resultlen)
}

pub fn add_error_class(errorclass: Out<i32>) -> Result {
    errorclass.set(error_codes::add(None)?)
}

pub fn add_error_code(errorclass: i32, errorcode: Out<i32>) -> Result {
    errorcode.set(error_codes::add(Some(errorclass))?)
}

pub fn add_error_string(errorcode: i32, string: String) -> Result {
    let limit = mpi::MAX_ERROR_STRING.size();
    if string.len() > limit {
        refuse!(
            ERR_ARG,
            "string",
            "it has {} bytes, and the limit is {limit}",
            string.len()
        );
    }
    error_codes::set_words(errorcode, Some(string))
}

pub fn remove_error_class(errorclass: i32) -> Result {
    error_codes::remove(errorclass, true)
}

pub fn remove_error_code(errorcode: i32) -> Result {
    error_codes::remove(errorcode, false)
}

pub fn remove_error_string(errorcode: i32) -> Result {
    error_codes::set_words(errorcode, None)
}
