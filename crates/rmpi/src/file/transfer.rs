//! Reading and writing.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use rmpi_datatype::Buffer;

use super::File;
use crate::engine::io::{self, FileAccess, Flow};
use crate::{
    Borrowed, Data, DataMut, Datatype, Input, Output, Pending, Report, Request, Result, Scope,
    Status, world,
};

/// Where a read or a write begins. A plain number is an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// This many of the view's items from its start.
    Offset(u64),
    /// At this rank's own pointer, which moves on.
    Own,
    /// At the pointer that the ranks share, which moves on. In a collective call they follow one
    /// another in the order of their ranks.
    Shared,
}

impl From<usize> for Position {
    fn from(offset: usize) -> Position {
        Position::Offset(offset as u64)
    }
}

/// # Reading and writing
impl File {
    /// Writes all of `data`.
    #[track_caller]
    pub fn write<D: Data + ?Sized>(&self, data: &D, at: impl Into<Position>) -> Result<()> {
        self.writing(data, at).run().map(drop)
    }

    /// Fills `data` as far as the file goes, and says how many items that was.
    #[track_caller]
    pub fn read<D: DataMut + ?Sized>(
        &self,
        data: &mut D,
        at: impl Into<Position>,
    ) -> Result<usize> {
        let (_, status) = self.reading(data, at).run()?;
        Ok(items::<D::Item>(status))
    }

    /// [`write`](Self::write), by all ranks together: their small pieces reach the file as large ones.
    #[track_caller]
    pub fn write_all<D: Data + ?Sized>(&self, data: &D, at: impl Into<Position>) -> Result<()> {
        self.writing(data, at).together().run().map(drop)
    }

    /// [`read`](Self::read), by all ranks together.
    #[track_caller]
    pub fn read_all<D: DataMut + ?Sized>(
        &self,
        data: &mut D,
        at: impl Into<Position>,
    ) -> Result<usize> {
        let (_, status) = self.reading(data, at).together().run()?;
        Ok(items::<D::Item>(status))
    }

    /// A write to carry out in any form.
    pub fn writing<B: Input>(&self, data: B, at: impl Into<Position>) -> Transfer<'_, B> {
        // SAFETY: the caller keeps to the borrow, and a write only reads its buffer.
        self.transfer(Flow::Write, data, at.into(), |data| unsafe {
            B::Target::buffer(data)
        })
    }

    /// A read to carry out in any form.
    pub fn reading<B: Output>(&self, data: B, at: impl Into<Position>) -> Transfer<'_, B, Status> {
        // SAFETY: the caller keeps to the borrow.
        self.transfer(Flow::Read, data, at.into(), |data| unsafe {
            B::Target::buffer_mut(data)
        })
    }

    fn transfer<B, R>(
        &self,
        flow: Flow,
        data: B,
        at: Position,
        memory: unsafe fn(&mut B) -> Buffer,
    ) -> Transfer<'_, B, R> {
        let position = match at {
            Position::Offset(offset) => io::Position::At(offset),
            Position::Own => io::Position::Individual,
            Position::Shared => io::Position::Shared,
        };
        let plan = Plan {
            flow,
            position,
            collective: false,
            memory,
        };
        Transfer {
            file: &self.0,
            data,
            plan,
            report: PhantomData,
        }
    }
}

fn items<T: Datatype>(status: Status) -> usize {
    status.bytes().checked_div(T::layout().size()).unwrap_or(0)
}

/// A read or a write with its buffer `B`, which has not begun. Each way to carry it out gives the
/// buffer back in the end; a read adds a [`Status`] that counts what it found.
///
/// ```
/// # let world = rmpi::init()?;
/// # let folder = tempfile::tempdir().unwrap();
/// let file = rmpi::file::File::create(&world, folder.path().join("state"))?;
/// let request = file.writing(vec![7u8; 100], 100 * world.rank()).together().start()?;
/// // Compute meanwhile.
/// let _state = request.wait()?;
/// assert_eq!(file.size()?, 100 * world.size() as u64);
/// # Ok::<(), rmpi::Error>(())
/// ```
#[must_use = "a transfer does nothing until it is run or started"]
pub struct Transfer<'f, B, R = ()> {
    file: &'f io::File,
    data: B,
    plan: Plan<B>,
    report: PhantomData<fn() -> R>,
}

struct Plan<B> {
    flow: Flow,
    position: io::Position,
    collective: bool,
    /// Its result must not be used after the borrow has ended.
    memory: unsafe fn(&mut B) -> Buffer,
}

impl<B> Plan<B> {
    fn name(&self) -> &'static str {
        match (self.flow, self.collective) {
            (Flow::Read, false) => "read",
            (Flow::Read, true) => "read_all",
            (Flow::Write, false) => "write",
            (Flow::Write, true) => "write_all",
        }
    }

    /// # Safety
    /// `data` stays in place and untouched until the access has ended.
    unsafe fn access(&self, data: &mut B) -> FileAccess {
        let Plan {
            flow,
            position,
            collective,
            memory,
        } = *self;
        // SAFETY: the caller's promise.
        let buffer = unsafe { memory(data) };
        FileAccess {
            flow,
            position,
            collective,
            buffer,
        }
    }
}

impl<B, R: Report> Transfer<'_, B, R> {
    /// Makes it collective.
    pub fn together(mut self) -> Self {
        self.plan.collective = true;
        self
    }

    /// Carries it out now.
    #[track_caller]
    pub fn run(mut self) -> Result<R::With<B>> {
        let _call = world::enter(self.plan.name());
        // SAFETY: the access has ended when `run` returns.
        let status = self.file.run(unsafe { self.plan.access(&mut self.data) })?;
        Ok(R::with(self.data, Status(status)))
    }

    /// Starts it on a borrowed buffer. It ends when it is waited for, or else with the scope.
    #[track_caller]
    pub fn start_in<'scope>(self, scope: &'scope Scope<'scope, '_>) -> Result<Pending<'scope, B, R>>
    where
        B: Borrowed + 'scope,
    {
        let _call = world::enter(self.plan.name());
        scope.adopt(self.data, |data| {
            // SAFETY: the scope keeps the buffer borrowed and untouched until the request has ended.
            self.file.start(unsafe { self.plan.access(data) })
        })
    }

    /// Starts it on an owned buffer.
    #[track_caller]
    pub fn start(self) -> Result<Request<B, R>>
    where
        B: Send + 'static,
    {
        let _call = world::enter(self.plan.name());
        Request::launch(self.data, |data| {
            // SAFETY: the request keeps the buffer in place and untouched until it has ended.
            self.file.start(unsafe { self.plan.access(data) })
        })
    }
}
