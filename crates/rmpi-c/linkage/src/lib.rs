//! Which MPI library a program asks the loader for. The launcher, the loader's auditor and the C
//! libraries must agree on that. This crate knows nothing of MPI's calls.

use std::env::split_paths;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH, FileHeader64};
use object::read::elf::{Dyn, FileHeader};
use object::{Endianness, ReadCache};

/// The soname of our own Fortran bindings.
pub const FORTRAN: &str = "librmpi_fortran.so.1";

/// Libraries that share a binary interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Mpich,
    OpenMpi,
}

impl Family {
    pub const fn soname(self) -> &'static str {
        match self {
            Family::Mpich => "libmpi.so.12",
            Family::OpenMpi => "libmpi.so.40",
        }
    }
}

/// What the name of an MPI library tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    C(Family),
    /// `libmpi.so`, which may be of either family.
    Unversioned,
    /// The bindings of `mpif.h`, which need private symbols of the C library.
    OpenMpiFortran,
    /// Of an Open MPI before 3 or after 5.
    OtherOpenMpi,
}

impl Library {
    pub fn named(path: &Path) -> Option<Library> {
        let parts: Vec<&str> = path.file_name()?.to_str()?.split('.').collect();
        match parts[..] {
            ["libmpi", "so"] => Some(Library::Unversioned),
            ["libmpich", "so"] | ["libmpi" | "libmpich", "so", "12", ..] => {
                Some(Library::C(Family::Mpich))
            }
            ["libmpi", "so", "40", ..] => Some(Library::C(Family::OpenMpi)),
            ["libmpi_mpifh" | "libmpi_mpifh-gfortran", "so", "40", ..] => {
                Some(Library::OpenMpiFortran)
            }
            ["libmpi" | "libmpi_mpifh", "so", "20" | "80", ..] => Some(Library::OtherOpenMpi),
            _ => None,
        }
    }

    pub fn family(self) -> Option<Family> {
        match self {
            Library::C(family) => Some(family),
            Library::Unversioned => None,
            Library::OpenMpiFortran | Library::OtherOpenMpi => Some(Family::OpenMpi),
        }
    }
}

/// What an ELF file itself tells the loader.
#[derive(Default)]
pub struct Linkage {
    pub libraries: Vec<OsString>,
    pub folders: Vec<PathBuf>,
}

impl Linkage {
    pub fn of(program: &Path) -> Option<Linkage> {
        let file = &ReadCache::new(File::open(program).ok()?);
        let header = FileHeader64::<Endianness>::parse(file).ok()?;
        let endian = header.endian().ok()?;
        let sections = header.sections(endian, file).ok()?;
        let (entries, strings) = sections.dynamic(endian, file).ok()??;
        let strings = sections.strings(endian, file, strings).ok()?;
        let mut linkage = Linkage::default();
        for entry in entries {
            let text = || {
                strings
                    .get(entry.val32(endian)?)
                    .map(OsStr::from_bytes)
                    .ok()
            };
            match entry.tag32(endian) {
                Some(DT_NEEDED) => linkage.libraries.push(text()?.into()),
                Some(DT_RPATH | DT_RUNPATH) => linkage.folders.extend(split_paths(text()?)),
                _ => {}
            }
        }
        Some(linkage)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_tells_the_family() {
        let (mpich, open_mpi) = (Library::C(Family::Mpich), Library::C(Family::OpenMpi));
        for (name, library) in [
            ("libmpi.so", Some(Library::Unversioned)),
            ("libmpi.so.12", Some(mpich)),
            ("libmpich.so", Some(mpich)),
            ("libmpich.so.12", Some(mpich)),
            ("/a b/lib/libmpi.so.12.6.2", Some(mpich)),
            ("libmpi.so.40", Some(open_mpi)),
            ("libmpi_mpifh.so.40", Some(Library::OpenMpiFortran)),
            ("libmpi.so.20", Some(Library::OtherOpenMpi)),
            ("libmpi_abi.so.1", None),
            ("libmpi_cxx.so.40", None),
            ("libmpi.so.120", None),
            ("libmpi.so/libc.so.6", None),
        ] {
            assert_eq!(Library::named(Path::new(name)), library, "{name}");
        }
    }
}
