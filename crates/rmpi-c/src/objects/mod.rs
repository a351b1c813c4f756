//! What handles name: the core's objects, with the state that only the C interface has.

pub mod attributes;
mod communicator;
mod datatype;
pub mod errhandler;
pub mod file;
mod info;
mod operation;
pub mod predefined_types;
mod request;
mod watched;
mod window;

pub use attributes::{Attributes, HasAttributes, Keyval};
pub use communicator::{BufferSlot, Communicator, Group, Name, Session};
pub use datatype::{Recipe, Type};
pub use errhandler::{Errhandler, HandlerSlot, HasErrhandler};
pub use info::Info;
pub use operation::{Operation, UserForm, UserOperation};
pub use request::{Generalized, Request, RequestKind, report};
pub use watched::Watched;
pub use window::{Window, WindowFacts};

use crate::handles::{Handle, Serial, object};

/// What `MPI_Mprobe` found.
pub struct Matched {
    pub message: Serial<Option<rmpi_core::Message>>,
    pub comm: Handle,
}

object!(Matched, Message);
