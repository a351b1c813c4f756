//! Finds where a C or Fortran program called the library, by unwinding the stack.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rmpi_job::diagnosis::Place;

const MOST_FRAMES: usize = 64;

/// The innermost frame that lies in no MPI library. The Fortran and C++ bindings are such libraries too.
pub fn of_caller() -> Option<Place> {
    let mut frames = [std::ptr::null_mut(); MOST_FRAMES];
    // SAFETY: it writes at most that many addresses.
    let depth = unsafe { libc::backtrace(frames.as_mut_ptr(), MOST_FRAMES as c_int) };
    let own = Object::holding(of_caller as *const () as usize)?;
    let frames = frames[..depth as usize].iter().map(|frame| frame.addr());
    frames.into_iter().find_map(|address| {
        let object = Object::holding(address)?;
        let name = object.path.file_name().unwrap_or_default();
        if object.bias == own.bias || name.as_bytes().starts_with(b"libmpi") {
            return None;
        }
        Some(Place::Code {
            // A return address lies just past its call.
            address: (address - object.bias - 1) as u64,
            object: match name.is_empty() {
                true => std::env::current_exe().ok()?,
                false => object.path,
            },
        })
    })
}

struct Object {
    /// Empty for the executable.
    path: PathBuf,
    /// What the loader has added to the addresses in the file.
    bias: usize,
}

struct Search {
    address: usize,
    found: Option<Object>,
}

impl Object {
    fn holding(address: usize) -> Option<Object> {
        let mut search = Search {
            address,
            found: None,
        };
        // SAFETY: `visit` expects a `Search`, which outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
        search.found
    }
}

unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
    // SAFETY: the loader describes one object, with its name and headers, and hands back our `Search`.
    let (info, name, headers, search) = unsafe {
        let headers = std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
        let name = CStr::from_ptr((*info).dlpi_name);
        (&*info, name, headers, &mut *search.cast::<Search>())
    };
    let bias = info.dlpi_addr as usize;
    let in_file = search.address.wrapping_sub(bias) as u64;
    let holds = headers.iter().any(|header| {
        header.p_type == libc::PT_LOAD && in_file.wrapping_sub(header.p_vaddr) < header.p_memsz
    });
    if holds {
        let path = OsStr::from_bytes(name.to_bytes()).into();
        search.found = Some(Object { path, bias });
    }
    holds.into()
}
