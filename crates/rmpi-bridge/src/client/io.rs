//! Files.

use std::path::Path;

pub use rmpi_core::io::{FileAccess, Flow, Hints, OpenMode, Position, Representation, Whence};
use rmpi_core::{Result, Status, io};
use rmpi_datatype::Datatype;

use super::request::Started;
use super::{Comm, Runtime};
use crate::objects::{Given, Proxy, give};
use crate::table::rows;
use crate::values::Static;

pub type File = Proxy<io::File>;
pub type View = Proxy<io::View>;

rows! {
    in io;
    impl File {
        pub async open(comm: &Comm, path: &Path, mode: OpenMode, hints: Hints) -> Result<Given<io::File>> =
            async { io::File::open(comm, &path, mode, hints).await.map(give) };
        pub async close(&self as file) -> Result<()> = file.close();
        pub async sync(&self as file) -> Result<()> = file.sync();
        pub async set_size(&self as file, size: u64) -> Result<()> = file.set_size(size);
        pub async preallocate(&self as file, size: u64) -> Result<()> = file.preallocate(size);
        pub async set_view(&self as file, view: Result<View>) -> Result<()> = file.set_view(view.cloned());
        pub async set_atomic(&self as file, atomic: bool) -> Result<()> = file.set_atomic(atomic);
        pub async seek_shared(&self as file, offset: i64, whence: Whence) -> Result<()> =
            file.seek_shared(offset, whence);
        pub async shared_position(&self as file) -> Result<u64> = file.shared_position();
        pub fn seek(&self as file, offset: i64, whence: Whence) -> Result<u64> = file.seek(offset, whence);
        pub fn size(&self as file) -> Result<u64> = file.size();
        pub fn mode(&self as file) -> OpenMode = file.mode();
        pub fn is_atomic(&self as file) -> bool = file.is_atomic();
        pub fn byte_offset(&self as file, offset: u64) -> Result<u64> = file.byte_offset(offset);
        pub fn hints(&self as file) -> Vec<(Static, String)> =
            file.hints().into_iter().map(|(key, value)| (Static(key), value)).collect();
        pub fn run(&self as file, access: FileAccess) -> Result<Status> = file.run(access);
        pub fn start(&self as file, access: FileAccess) -> Started = file.start(access).map(give);
    }
    impl View {
        pub fn new(
            displacement: u64, item: &Datatype, tile: Datatype, representation: Representation
        ) -> Result<Given<io::View>> = io::View::new(displacement, &item, tile, representation).map(give);
    }
}

impl File {
    /// It needs no engine.
    pub fn delete(path: &Path) -> Result<()> {
        io::File::delete(path)
    }

    pub fn runtime(&self) -> &'static Runtime {
        &Runtime
    }
}
