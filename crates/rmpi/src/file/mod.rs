//! Files that the ranks of a communicator read and write together.
//!
//! ```
//! use rmpi::file::{File, FileView};
//!
//! # let world = rmpi::init()?;
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("cells");
//! let file = File::create(&world, &path)?;
//! // Each rank sees every `size`th number of the file, starting with its own.
//! file.set_view(FileView::strided::<f64>(world.rank(), 1, world.size())?)?;
//! file.write_all(&[0.5, 1.5, 2.5], 0)?;
//!
//! let mut back = [0.0; 8];
//! assert_eq!(file.read_all(&mut back, 0)?, 3);
//! assert_eq!(back[..3], [0.5, 1.5, 2.5]);
//! file.close()?;
//! # Ok::<(), rmpi::Error>(())
//! ```
//!
//! A collective call gives every rank the same error. One rank's writes show to another after both
//! have called [`File::sync`] or [`File::close`], or at once in atomic mode.

mod options;
mod transfer;
mod view;

use std::fmt;
use std::io::SeekFrom;
use std::path::Path;

pub use options::OpenOptions;
pub use transfer::{Position, Transfer};
pub use view::FileView;

use crate::engine::io::{self, Whence};
use crate::{Communicator, Result, world};

/// An open file. Dropping it closes this rank's side without waiting for the others, and deletes
/// nothing; [`close`](Self::close) does both.
pub struct File(io::File);

impl File {
    /// Opens an existing file for reading. Collective.
    #[track_caller]
    pub fn open(comm: &Communicator, path: impl AsRef<Path>) -> Result<File> {
        File::options().read(true).open(comm, path)
    }

    /// Opens an empty file for reading and writing, in place of any that was there. Collective.
    #[track_caller]
    pub fn create(comm: &Communicator, path: impl AsRef<Path>) -> Result<File> {
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .open(comm, path)?;
        file.set_len(0)?;
        Ok(file)
    }

    /// Any other way of opening.
    pub fn options() -> OpenOptions {
        OpenOptions::default()
    }

    /// Deletes a file. One rank calls it.
    pub fn delete(path: impl AsRef<Path>) -> Result<()> {
        io::File::delete(path.as_ref())
    }

    /// Collective. Afterwards every rank's writes show to whoever opens the file.
    #[track_caller]
    pub fn close(self) -> Result<()> {
        self.wait("close", self.0.close())
    }

    /// Puts every rank's writes on the storage device, where all ranks see them. Collective.
    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        self.wait("sync", self.0.sync())
    }

    /// The file's length in bytes.
    pub fn size(&self) -> Result<u64> {
        self.0.size()
    }

    /// Cuts or lengthens the file. Collective.
    #[track_caller]
    pub fn set_len(&self, bytes: u64) -> Result<()> {
        self.wait("set_len", self.0.set_size(bytes))
    }

    /// Reserves space for the first `bytes`, lengthening the file if it is shorter. Collective.
    #[track_caller]
    pub fn preallocate(&self, bytes: u64) -> Result<()> {
        self.wait("preallocate", self.0.preallocate(bytes))
    }

    /// Chooses what this rank sees of the file, and sets both pointers to zero. Collective.
    #[track_caller]
    pub fn set_view(&self, view: FileView) -> Result<()> {
        self.wait("set_view", self.0.set_view(view.to_core()))
    }

    /// In atomic mode, accesses that overlap take place wholly one after the other. Collective.
    #[track_caller]
    pub fn set_atomic(&self, atomic: bool) -> Result<()> {
        self.wait("set_atomic", self.0.set_atomic(atomic))
    }

    /// Whether the file is in atomic mode.
    pub fn is_atomic(&self) -> bool {
        self.0.is_atomic()
    }

    /// Moves this rank's own pointer, in the view's items, and says where it is then.
    pub fn seek(&self, to: SeekFrom) -> Result<u64> {
        let (offset, whence) = relative(to);
        self.0.seek(offset, whence)
    }

    /// Moves the shared pointer, in the view's items. Collective.
    #[track_caller]
    pub fn seek_shared(&self, to: SeekFrom) -> Result<()> {
        let (offset, whence) = relative(to);
        self.wait("seek_shared", self.0.seek_shared(offset, whence))
    }

    /// Where the shared pointer is, in the view's items.
    #[track_caller]
    pub fn shared_position(&self) -> Result<u64> {
        self.wait("shared_position", self.0.shared_position())
    }

    /// The byte of the file at which an item of the view begins.
    pub fn byte_offset(&self, item: u64) -> Result<u64> {
        self.0.byte_offset(item)
    }

    /// The hints in force, as keys and values.
    pub fn hints(&self) -> Vec<(&'static str, String)> {
        self.0.hints()
    }

    #[track_caller]
    fn wait<T>(&self, name: &'static str, work: impl Future<Output = T>) -> T {
        let _call = world::enter(name);
        self.0.runtime().block_on(work)
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("File").field(&self.0.mode()).finish()
    }
}

fn relative(to: SeekFrom) -> (i64, Whence) {
    match to {
        // An offset too large to be one turns negative, and is refused.
        SeekFrom::Start(offset) => (offset as i64, Whence::Start),
        SeekFrom::Current(offset) => (offset, Whence::Current),
        SeekFrom::End(offset) => (offset, Whence::End),
    }
}
