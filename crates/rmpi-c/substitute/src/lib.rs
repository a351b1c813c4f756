//! An auditor for the dynamic loader (see `rtld-audit(7)`), which `rmpirun` names in `LD_AUDIT`.
//!
//! The loader shows it each library's name before any search, so it beats an RPATH, reaches through
//! scripts and `dlopen`, and leaves alone every process that asks for no MPI library. It is
//! installed as `lib/rmpi/substitute.so`, and finds the rest of the prefix from there.
#![allow(unsafe_code)]

mod intel_fortran;
mod static_tls;

use std::ffi::{CStr, CString, OsStr, c_char, c_uint};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rmpi_linkage::{FORTRAN, Family, Library};

/// The name is as the program gave it, not one of the search's candidates.
const LA_SER_ORIG: c_uint = 1;
/// The candidate is in one of the system's folders, which come last.
const LA_SER_DEFAULT: c_uint = 0x40;
/// The loader has finished a change to its list of libraries.
const LA_ACT_CONSISTENT: c_uint = 0;

/// Whether the libraries that the program starts with are still being loaded.
static IS_STARTING: AtomicBool = AtomicBool::new(true);

/// The first family that was asked for.
static LOADED: OnceLock<Family> = OnceLock::new();

/// How the loader's `link_map` begins.
#[repr(C)]
struct LinkMap {
    _bias: usize,
    path: *const c_char,
}

/// What is replaced, and by which file of the prefix's `lib`.
fn replacement(wanted: &Path) -> Option<&'static str> {
    if wanted == Path::new(FORTRAN) {
        return Some(FORTRAN);
    }
    // A path may lead to a name with a version. A bare name is not a file yet.
    let real = || (wanted.iter().count() > 1).then(|| wanted.canonicalize().ok())?;
    let family = match Library::named(wanted)? {
        Library::C(family) => family,
        // Whoever asks for no version, as mpi4py does, finds out the ABI afterwards.
        Library::Unversioned => match real().as_deref().and_then(Library::named) {
            Some(Library::C(family)) => family,
            _ => *LOADED.get().unwrap_or(&Family::Mpich),
        },
        Library::OpenMpiFortran => return Some("libmpi_mpifh.so.40"),
        Library::OtherOpenMpi => refuse_open_mpi(wanted),
    };
    LOADED.get_or_init(|| family);
    Some(family.soname())
}

fn prefix() -> Option<PathBuf> {
    let mut found = std::mem::MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: on success `dladdr` fills `found`, and its file name is the loader's own C string.
    let own_path = unsafe {
        if libc::dladdr(la_version as *const _, found.as_mut_ptr()) == 0 {
            return None;
        }
        CStr::from_ptr(found.assume_init().dli_fname)
    };
    let own_path = Path::new(OsStr::from_bytes(own_path.to_bytes()));
    Some(own_path.ancestors().nth(3)?.to_owned())
}

/// The loader reads the path after we return, so it is never freed.
fn installed(file: &str) -> Option<*const c_char> {
    let path = Some(prefix()?.join("lib").join(file)).filter(|path| path.exists())?;
    Some(
        CString::new(path.into_os_string().into_vec())
            .ok()?
            .into_raw(),
    )
}

fn refuse_open_mpi(library: &Path) -> ! {
    let program = std::env::current_exe().unwrap_or_default();
    let message = format!(
        "rmpirun: {} needs {}, and rmpi stands in only for the libraries of Open MPI 4.1 and 5. Rebuild it with {}\n",
        program.display(),
        library.display(),
        prefix().unwrap_or_default().join("bin/mpicc").display(),
    );
    // One write, so that the ranks' lines do not mix.
    eprint!("{message}");
    // SAFETY: it has no preconditions. The program's exit handlers must not run before it has.
    unsafe { libc::_exit(1) }
}

#[unsafe(no_mangle)]
extern "C" fn la_version(loaders: c_uint) -> c_uint {
    // `rmpirun` leaves the auditor out when it sees valgrind, but it cannot see into a script.
    if std::env::var("LD_PRELOAD").is_ok_and(|list| list.contains("vgpreload")) {
        eprintln!(
            "rmpirun: valgrind reports false errors under LD_AUDIT. Name valgrind on the command \
             line of rmpirun, or add --keep-mpi"
        );
    }
    // On aarch64, glibc 2.35 and later ignore an auditor of version 1. The calls that we use are the same in both.
    loaders.min(2)
}

/// # Safety
/// `name` is a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn la_objsearch(
    name: *const c_char,
    _cookie: *mut usize,
    flag: c_uint,
) -> *const c_char {
    // SAFETY: the loader's promise.
    let wanted = unsafe { CStr::from_ptr(name) };
    let wanted = Path::new(OsStr::from_bytes(wanted.to_bytes()));
    let ours = match flag {
        _ if intel_fortran::is_replaced(wanted, flag == LA_SER_DEFAULT) => Some(FORTRAN),
        LA_SER_ORIG => replacement(wanted),
        _ => None,
    };
    ours.and_then(installed).unwrap_or(name)
}

/// # Safety
/// `library` is the loader's record of one.
#[unsafe(no_mangle)]
unsafe extern "C" fn la_objopen(
    library: &LinkMap,
    namespace: libc::Lmid_t,
    _cookie: *mut usize,
) -> c_uint {
    if IS_STARTING.load(Relaxed) && namespace == libc::LM_ID_BASE {
        // SAFETY: the loader's promise. The program's own path is empty.
        let path = unsafe { CStr::from_ptr(library.path) };
        static_tls::make_room_for(Path::new(OsStr::from_bytes(path.to_bytes())));
    }
    0
}

/// # Safety
/// `cookie` is as the loader set it: the address of the first library of a namespace.
#[unsafe(no_mangle)]
unsafe extern "C" fn la_activity(cookie: &&LinkMap, flag: c_uint) {
    // SAFETY: the loader's promise. Only the program has no path; other auditors load before it.
    if flag == LA_ACT_CONSISTENT && unsafe { *cookie.path } == 0 {
        IS_STARTING.store(false, Relaxed);
    }
}
