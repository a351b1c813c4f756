//! Makes programs that ask for an MPICH or Open MPI library get this prefix's, by giving the dynamic loader an
//! auditor. The auditor is `crates/rmpi-c/substitute`, and decides for each process.

use std::env::{join_paths, split_paths};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rmpi_linkage::{FORTRAN, Family, Library, Linkage};

use super::environment::Environment;

const VARIABLE: &str = "LD_AUDIT";
const AUDITOR: &str = "lib/rmpi/substitute.so";

/// Adds the auditor, or with `keeps_mpi` only removes one that an outer job left. The error is a
/// notice for the user.
pub fn arrange(
    environment: &mut Environment,
    program: &Path,
    command: &[OsString],
    keeps_mpi: bool,
) -> Result<(), String> {
    let inherited = environment.remove(OsStr::new(VARIABLE)).unwrap_or_default();
    let mut auditors: Vec<_> = split_paths(&inherited)
        .filter(|path| !path.as_os_str().is_empty() && !path.ends_with(AUDITOR))
        .collect();
    let prefix = crate::prefix().unwrap_or_default();
    let auditor = match keeps_mpi || finds_our_library(program, &prefix, environment) {
        true => Ok(None),
        false => auditor_of(&prefix),
    };
    match &auditor {
        Ok(Some(_)) if runs_valgrind(command) => search_first(environment, &prefix.join("lib")),
        Ok(Some(auditor)) => auditors.push(auditor.clone()),
        _ => {}
    }
    if let Some(list) = join_paths(auditors).ok().filter(|list| !list.is_empty()) {
        environment.insert(VARIABLE.into(), list);
    }
    auditor.map(drop)
}

/// A launcher that was installed alone, as by `cargo install`, has none.
fn auditor_of(prefix: &Path) -> Result<Option<PathBuf>, String> {
    let auditor = Some(prefix.join(AUDITOR)).filter(|it| it.is_absolute() && it.exists());
    match join_paths(&auditor) {
        Ok(_) => Ok(auditor),
        Err(_) => Err(
            "programs built for another MPI keep their own library, because rmpi is installed \
             under a path with a colon; move it"
                .into(),
        ),
    }
}

/// Open MPI's own library speaks no PMI-1, and would make each process a job of one.
pub fn refuse_open_mpi(program: &Path, keeps_mpi: bool) -> Result<(), String> {
    let prefix = crate::prefix().unwrap_or_default();
    let (why, cure) = match keeps_mpi {
        true => ("--keep-mpi leaves it that library", "Leave that flag out"),
        false if matches!(auditor_of(&prefix), Ok(Some(_))) => return Ok(()),
        false => (
            "this rmpirun has no library to give it instead",
            "Install rmpi with `make install`, under a path with no colon",
        ),
    };
    let is_open_mpi = |name: &OsString| {
        Library::named(name.as_ref()).is_some_and(|it| it.family() == Some(Family::OpenMpi))
    };
    let libraries = Linkage::of(program).unwrap_or_default().libraries;
    match libraries.into_iter().find(is_open_mpi) {
        None => Ok(()),
        Some(library) => Err(format!(
            "{} was built for Open MPI (it needs {}), whose library cannot join this job, and {why}. \
             {cure}, or start it with Open MPI's mpirun",
            program.display(),
            library.display(),
        )),
    }
}

/// Valgrind mistakes the auditor's C library for the program's, and then reports errors everywhere.
fn runs_valgrind(command: &[OsString]) -> bool {
    let mut words = (command.iter()).flat_map(|it| it.as_bytes().split(u8::is_ascii_whitespace));
    words.any(|word| Path::new(OsStr::from_bytes(word)).ends_with("valgrind"))
}

/// Unlike the auditor, this loses to an RPATH.
fn search_first(environment: &mut Environment, folder: &Path) {
    let path = environment.entry("LD_LIBRARY_PATH".into()).or_default();
    let separator = if path.is_empty() { "" } else { ":" };
    *path = [folder.as_os_str(), separator.as_ref(), path]
        .into_iter()
        .collect();
}

/// Whether the loader will give the program this prefix's library unaided, as it does after our `mpicc`.
/// An auditor would cost it a second C library, and before glibc 2.35 slow every call into a library.
fn finds_our_library(program: &Path, prefix: &Path, environment: &Environment) -> bool {
    let Linkage { libraries, folders } = Linkage::of(program).unwrap_or_default();
    const LIBRARY: &str = Family::Mpich.soname();
    let ours = prefix.join("lib").join(LIBRARY);
    let users_path = environment
        .get(OsStr::new("LD_LIBRARY_PATH"))
        .into_iter()
        .flat_map(split_paths);
    // Which of the two paths comes first depends on how the program was linked, so neither may hold another.
    let holds_no_other = |folder: PathBuf| {
        let library = folder.join(LIBRARY);
        folder.is_absolute() && (library == ours || !library.exists())
    };
    // Our Fortran library finds the C library beside itself.
    libraries
        .iter()
        .any(|name| name == LIBRARY || name == FORTRAN)
        && folders.iter().any(|folder| folder.join(LIBRARY) == ours)
        && folders.into_iter().chain(users_path).all(holds_no_other)
}
