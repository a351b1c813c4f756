//! Stops a process that has MPI libraries of two ABIs. The loader would bind every call to one of
//! them, which would then be given the other's handles.
#![allow(unsafe_code)]

use std::path::{Path, PathBuf};

use rmpi_bridge::loaded_files;
use rmpi_linkage::{Family, Library, Linkage};

use crate::Abi;

/// Runs as the library is loaded, when all that the program starts with is already mapped.
pub extern "C" fn refuse_mixed_abis() {
    let files = loaded_files();
    let file_of = |abi| files.iter().find(|file| abi_of(file) == Some(abi));
    let ours = Abi::ours();
    // Another's `libmpi_abi` may be a translator over this library, so only ours complains of that pair.
    let other = [Abi::Mpich, Abi::OpenMpi].into_iter();
    let Some(other) = other
        .filter(|&abi| abi != ours)
        .find(|&abi| file_of(abi).is_some())
    else {
        return;
    };
    let describe = |abi: Abi| {
        let needs_it = |file: &&PathBuf| {
            let libraries = Linkage::of(file).unwrap_or_default().libraries;
            libraries
                .iter()
                .any(|name| abi_of(name.as_ref()) == Some(abi))
        };
        let users = Vec::from_iter(files.iter().filter(needs_it).map(|it| it.to_string_lossy()));
        let file = file_of(abi).map_or("rmpi's library".into(), |it| it.to_string_lossy());
        match users.is_empty() {
            true => format!(
                "{file}, with {}, loaded by dlopen or LD_PRELOAD",
                abi.title()
            ),
            false => format!(
                "{file}, with {}, needed by {}",
                abi.title(),
                users.join(", ")
            ),
        }
    };
    let message = format!(
        "rmpi: this process has two MPI libraries, whose handles and constants differ:\n  {}\n  {}\n\
         Build or install all its parts for one of them\n",
        describe(ours),
        describe(other)
    );
    // One write, so that the ranks' lines do not mix.
    eprint!("{message}");
    // SAFETY: it has no preconditions. Exit handlers might call MPI.
    unsafe { libc::_exit(1) }
}

fn abi_of(library: &Path) -> Option<Abi> {
    match Library::named(library) {
        Some(Library::C(Family::Mpich)) => Some(Abi::Mpich),
        Some(Library::C(Family::OpenMpi)) => Some(Abi::OpenMpi),
        _ => library
            .ends_with("libmpi_abi.so.1")
            .then_some(Abi::Standard),
    }
}
