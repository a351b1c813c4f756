//! Files, with the arguments that the program may ask to have back.

use std::sync::{LazyLock, Mutex};

use rmpi_core::io::{self, Representation};

use super::{Errhandler, HandlerSlot, Session, Type};
use crate::handles::{Handle, Owned, Ref, object};
use crate::mpi;

pub struct File {
    pub core: io::File,
    pub name: String,
    pub amode: i32,
    pub session: Option<Owned<Session>>,
    pub view: Mutex<ViewArguments>,
    pub errhandler: HandlerSlot,
}

object!(File, File);

/// What `MPI_File_set_view` was last given.
pub struct ViewArguments {
    pub etype: Owned<Type>,
    pub filetype: Owned<Type>,
    pub datarep: String,
    pub representation: Representation,
}

/// The handler of `MPI_FILE_NULL`, which hears of failures without a file, and which new files inherit.
pub static DEFAULT_HANDLER: LazyLock<HandlerSlot> = LazyLock::new(HandlerSlot::default);

/// The handler for a failure on `handle`, and the file to tell it of. Unless the program says
/// otherwise, errors on files are returned.
pub fn handler(handle: Handle) -> Option<(Owned<Errhandler>, Handle)> {
    let (chosen, file) = match Ref::<File>::find(handle) {
        Some(file) => (file.errhandler.get(), handle),
        None => (DEFAULT_HANDLER.get(), Handle::of(mpi::FILE_NULL)),
    };
    let returning = || Ref::find(Handle::of(mpi::ERRORS_RETURN)).map(Ref::keep);
    Some((chosen.or_else(returning)?, file))
}
