//! Communicators, groups and sessions.

use std::ops::Deref;
use std::sync::{Arc, Mutex, OnceLock};

use rmpi_core::{Comm, SendBuffer};
use rmpi_job::locked;

use super::{Attributes, HandlerSlot, HasAttributes, HasErrhandler, Info};
use crate::boundary::{Out, OutText};
use crate::failure::Result;
use crate::handles::{Owned, Ref, object};
use crate::mpi;
use crate::process::ThreadLevel;

pub struct Communicator {
    pub core: Comm,
    /// What `MPI_Comm_idup` made. Until then `core`, the parent's, answers questions about ranks.
    pub duplicated: OnceLock<Comm>,
    pub is_from_idup: bool,
    pub name: Name,
    pub hints: Info,
    pub buffer: BufferSlot,
    /// The session that it comes from, unless that is the world model.
    pub session: Option<Owned<Session>>,
    pub attributes: Attributes,
    pub errhandler: HandlerSlot,
}

object!(Communicator, Comm);

impl Communicator {
    pub fn new(core: Comm) -> Communicator {
        Communicator {
            core,
            duplicated: OnceLock::new(),
            is_from_idup: false,
            name: Name::default(),
            hints: Info::default(),
            buffer: BufferSlot::default(),
            session: None,
            attributes: Attributes::default(),
            errhandler: HandlerSlot::default(),
        }
    }

    /// Whether it still stands on its parent.
    pub fn is_unfinished(&self) -> bool {
        self.is_from_idup && self.duplicated.get().is_none()
    }

    /// One made from this, which inherits its error handler and its session.
    pub fn child(&self, core: Comm) -> Communicator {
        let (errhandler, session) = (self.errhandler.clone(), self.session.clone());
        Communicator {
            errhandler,
            session,
            ..Communicator::new(core)
        }
    }
}

impl Deref for Communicator {
    type Target = Comm;

    #[inline]
    fn deref(&self) -> &Comm {
        self.duplicated.get().unwrap_or(&self.core)
    }
}

impl HasAttributes for Communicator {
    fn attributes(&self) -> &Attributes {
        &self.attributes
    }
}

impl HasErrhandler for Communicator {
    fn errhandler(&self) -> &HandlerSlot {
        &self.errhandler
    }
}

pub struct Group {
    pub core: rmpi_core::Group,
    /// The session that it comes from, unless that is the world model.
    pub session: Option<Owned<Session>>,
}

object!(Group, Group, predefine_empty_group);

fn predefine_empty_group() {
    Ref::predefine(
        mpi::GROUP_EMPTY,
        Group {
            core: rmpi_core::Group::empty(),
            session: None,
        },
    );
}

impl Deref for Group {
    type Target = rmpi_core::Group;

    fn deref(&self) -> &rmpi_core::Group {
        &self.core
    }
}

pub struct Session {
    pub level: ThreadLevel,
    pub buffer: BufferSlot,
    pub errhandler: HandlerSlot,
}

object!(Session, Session);

impl HasErrhandler for Session {
    fn errhandler(&self) -> &HandlerSlot {
        &self.errhandler
    }
}

/// The buffer attached for buffered sends, if any, with the address and size that the program gave.
pub type BufferSlot = Mutex<Option<(Arc<SendBuffer>, usize, usize)>>;

/// The name that a program gives an object.
#[derive(Default)]
pub struct Name(Mutex<String>);

impl Name {
    pub fn new(name: &str) -> Name {
        Name(Mutex::new(name.to_owned()))
    }

    pub fn set(&self, name: &str) -> Result {
        *locked(&self.0) = name.trim_end_matches(' ').to_owned();
        Ok(())
    }

    pub fn get(&self, name: &OutText, length: &Out<usize>) -> Result {
        name.set_limited(&locked(&self.0), mpi::MAX_OBJECT_NAME, length)
    }
}
