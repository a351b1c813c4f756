//! The ways of opening a file.

use std::path::Path;

use super::File;
use crate::engine::io::{self, Hints, OpenMode};
use crate::{Communicator, Result};

/// How to open a file. Every rank chooses the same. See [`File::options`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct OpenOptions {
    mode: OpenMode,
    hints: Hints,
}

impl OpenOptions {
    /// Allows reading.
    pub fn read(mut self, read: bool) -> Self {
        self.mode.read = read;
        self
    }

    /// Allows writing.
    pub fn write(mut self, write: bool) -> Self {
        self.mode.write = write;
        self
    }

    /// Creates the file if it is missing. One that exists keeps its contents.
    pub fn create(mut self, create: bool) -> Self {
        self.mode.create = create;
        self
    }

    /// Creates the file, and fails if it exists.
    pub fn create_new(mut self, create_new: bool) -> Self {
        self.mode.create |= create_new;
        self.mode.exclusive = create_new;
        self
    }

    /// Starts both pointers at the end of the file.
    pub fn append(mut self, append: bool) -> Self {
        self.mode.append = append;
        self
    }

    /// Makes [`File::close`] delete the file.
    pub fn delete_on_close(mut self, delete: bool) -> Self {
        self.mode.delete_on_close = delete;
        self
    }

    /// Gives one of MPI's hints, such as `cb_buffer_size`. An unknown one is ignored.
    pub fn hint(mut self, key: &str, value: impl ToString) -> Self {
        self.hints.set(key, &value.to_string());
        self
    }

    /// Opens the file on every rank of `comm`.
    #[track_caller]
    pub fn open(self, comm: &Communicator, path: impl AsRef<Path>) -> Result<File> {
        let opening = io::File::open(comm.core(), path.as_ref(), self.mode, self.hints);
        comm.construct("open", opening).map(File)
    }
}
