//! Windows.

use std::ops::Deref;

use super::{Attributes, HandlerSlot, HasAttributes, HasErrhandler, Info, Name, Session};
use crate::handles::{Owned, object};

pub struct Window {
    pub core: rmpi_core::rma::Window,
    pub facts: WindowFacts,
    pub name: Name,
    pub hints: Info,
    /// The session that it comes from, unless that is the world model.
    pub session: Option<Owned<Session>>,
    pub attributes: Attributes,
    pub errhandler: HandlerSlot,
}

/// The values of the predefined attributes, to which the program is given pointers.
pub struct WindowFacts {
    pub base: usize,
    pub size: isize,
    pub unit: i32,
    pub flavor: i32,
    pub model: i32,
}

object!(Window, Win);

impl Deref for Window {
    type Target = rmpi_core::rma::Window;

    #[inline]
    fn deref(&self) -> &rmpi_core::rma::Window {
        &self.core
    }
}

impl HasAttributes for Window {
    fn attributes(&self) -> &Attributes {
        &self.attributes
    }
}

impl HasErrhandler for Window {
    fn errhandler(&self) -> &HandlerSlot {
        &self.errhandler
    }
}
