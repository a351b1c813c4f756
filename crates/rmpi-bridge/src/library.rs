//! Finds the host among the libraries of the process.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsStr, OsString, c_int, c_void};
use std::mem::{MaybeUninit, transmute};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rmpi_core::{Error, ErrorClass, Result};

use crate::table::{RELEASE, Release, Table};

static TABLE: OnceLock<&Table> = OnceLock::new();

const DEFAULT_LIBRARY: &CStr = c"libmpi.so.12";
const CURE: &str = "Start the program with rmpirun, or put rmpi's PREFIX/lib on LD_LIBRARY_PATH";

/// `None` in a host.
#[inline]
pub fn found() -> Option<&'static Table> {
    TABLE.get().copied()
}

#[inline]
pub fn table() -> &'static Table {
    found().expect("the library was found before its first object was made")
}

/// Finds the library that C code in this process calls.
pub fn find() -> Result<()> {
    attach(|| failure("no MPI library is loaded, so the handle cannot be one of its own".into()))
}

/// Like [`find`], and loads one if there is none.
pub fn find_or_load() -> Result<()> {
    attach(|| {
        // SAFETY: loading an MPI library is what the program asked for, and the error is a C string.
        let cause = unsafe {
            if !libc::dlopen(DEFAULT_LIBRARY.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL).is_null()
            {
                return find();
            }
            CStr::from_ptr(libc::dlerror()).to_string_lossy()
        };
        failure(format!(
            "rmpi's feature `c` needs rmpi's C library: {cause}. {CURE}"
        ))
    })
}

fn attach(if_none: impl FnOnce() -> Result<()>) -> Result<()> {
    if found().is_some() {
        return Ok(());
    }
    // A library that all can see takes every call. Python loads each module's out of sight.
    let libraries = match mpi_library(libc::RTLD_DEFAULT) {
        Some(global) => vec![global],
        None => Vec::from_iter(
            loaded_files()
                .iter()
                .filter_map(|it| with_file(it, 0, mpi_library)),
        ),
    };
    let tables: Result<Vec<_>> = libraries.iter().map(|it| table_of(it)).collect();
    let Some(&table) = tables?.first() else {
        return if_none();
    };
    // The host keeps addresses of our code and text, even after a `dlclose`.
    file_at((&raw const TABLE).cast())
        .and_then(|own| with_file(&own, libc::RTLD_NODELETE, |_| Some(())));
    TABLE.get_or_init(|| table);
    Ok(())
}

fn table_of(library: &Path) -> Result<&'static Table> {
    let name = library.display();
    let Some(function) = with_file(library, 0, |it| symbol(it, c"rmpi_bridge")) else {
        return failure(format!(
            "this process's MPI library, {name}, is another MPI's or an older rmpi's, so Rust cannot \
             share it. {CURE}"
        ));
    };
    // SAFETY: in every release the function is of this type, and its table begins with a `Release`.
    let (table, theirs) = unsafe {
        let table = transmute::<*mut c_void, extern "C" fn() -> *const Table>(function)();
        (table, &*table.cast::<Release>())
    };
    if *theirs != RELEASE {
        let [theirs, ours] = [theirs, &RELEASE].map(|Release { version, digest }| {
            let version = String::from_utf8_lossy(version);
            format!(
                "rmpi {} ({:08x})",
                version.trim_end_matches('\0'),
                digest >> 32
            )
        });
        return failure(format!(
            "{name} is of {theirs}, but this Rust code was built with {ours}. Build and install both \
             from one release"
        ));
    }
    // SAFETY: it was made from this same source, and the library is never unloaded.
    Ok(unsafe { &*table })
}

fn failure<T>(message: String) -> Result<T> {
    Err(Error::new(ErrorClass::Other, message))
}

/// The file that serves MPI's calls in a scope of the loader. Profilers define only `MPI_Init`.
fn mpi_library(scope: *mut c_void) -> Option<PathBuf> {
    file_at(symbol(scope, c"PMPI_Init")?)
}

fn symbol(scope: *mut c_void, name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the scope is the default, or an open handle.
    Some(unsafe { libc::dlsym(scope, name.as_ptr()) }).filter(|it| !it.is_null())
}

fn file_at(address: *const c_void) -> Option<PathBuf> {
    let mut found = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: on success `dladdr` fills `found`, and its file name is the loader's own C string.
    let name = unsafe {
        (libc::dladdr(address, found.as_mut_ptr()) != 0)
            .then(|| CStr::from_ptr(found.assume_init().dli_fname))
    };
    Some(OsStr::from_bytes(name?.to_bytes()).into())
}

/// Lends the handle of a file, if that is loaded.
fn with_file<T>(
    file: &Path,
    flags: c_int,
    look: impl FnOnce(*mut c_void) -> Option<T>,
) -> Option<T> {
    let name = CString::new(file.as_os_str().as_bytes()).ok()?;
    // SAFETY: nothing is loaded, so no code runs.
    let handle =
        unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD | flags) };
    let seen = look(Some(handle).filter(|it| !it.is_null())?);
    // SAFETY: the handle is open, and whoever loaded the file still has theirs.
    unsafe { libc::dlclose(handle) };
    seen
}

/// The program, and then its libraries.
pub fn loaded_files() -> Vec<PathBuf> {
    unsafe extern "C" fn note(
        file: *mut libc::dl_phdr_info,
        _: usize,
        names: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a record whose name is a C string, and the vector that it was given.
        let (name, names) = unsafe {
            (
                CStr::from_ptr((*file).dlpi_name),
                &mut *names.cast::<Vec<OsString>>(),
            )
        };
        names.push(OsStr::from_bytes(name.to_bytes()).into());
        0
    }
    let mut names: Vec<OsString> = Vec::new();
    // SAFETY: `note` takes this vector, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut names).cast()) };
    let path = |name: OsString| match name.is_empty() {
        true => std::env::current_exe().unwrap_or_default(),
        false => name.into(),
    };
    names.into_iter().map(path).collect()
}
