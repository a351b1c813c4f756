//! Asks a Python interpreter in this process where a thread is in its script, without its lock.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_ulong, c_void};
use std::fs::File;
use std::io::{self, Cursor, Write};
use std::iter::successors;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::OnceLock;

use rmpi_job::diagnosis::{Place, read_traceback};
use rustix::fs::{MemfdFlags, memfd_create};

struct Interpreter {
    this_thread: unsafe extern "C" fn() -> *mut c_void,
    reader: Reader,
}

enum Reader {
    /// What Python's `faulthandler` calls from its signal handlers.
    Dump(unsafe extern "C" fn(c_int, *mut c_void)),
    /// Python 3.13 and 3.14 do not export that.
    Walk(Layout),
}

/// Where a thread's state, a frame and a code object keep their fields, and how to read the values.
struct Layout {
    current_frame: usize,
    previous: usize,
    code: usize,
    owner: usize,
    file: usize,
    function: usize,
    line: unsafe extern "C" fn(*mut c_void) -> c_int,
    length: unsafe extern "C" fn(*mut c_void) -> isize,
    character: unsafe extern "C" fn(*mut c_void, isize) -> u32,
}

/// Frames with an owner from this up are the interpreter's own.
const FIRST_HIDDEN_OWNER: u8 = 3;
const MOST_FRAMES: usize = 100;
const MOST_CHARACTERS: isize = 500;

impl Layout {
    /// `_PyRuntime` starts with a table of offsets for debuggers, whose order is fixed within a release.
    fn find() -> Option<Layout> {
        // SAFETY: these are the types in Python's headers, and the table has these entries in these releases.
        unsafe {
            let entries = match *symbol::<*const c_ulong>(c"Py_Version")? >> 16 {
                0x30d => [23, 29, 30, 33, 35, 36],
                0x30e => [26, 32, 33, 36, 40, 41],
                _ => return None,
            };
            let table = symbol::<*const usize>(c"_PyRuntime")?;
            let [current_frame, previous, code, owner, file, function] =
                entries.map(|it| *table.add(it));
            Some(Layout {
                current_frame,
                previous,
                code,
                owner,
                file,
                function,
                line: symbol(c"PyUnstable_InterpreterFrame_GetLine")?,
                length: symbol(c"PyUnicode_GetLength")?,
                character: symbol(c"PyUnicode_ReadChar")?,
            })
        }
    }

    /// Writes what `faulthandler` would.
    ///
    /// # Safety
    /// `thread` is the state of this thread.
    unsafe fn dump(&self, mut out: &File, thread: *mut c_void) -> io::Result<()> {
        // SAFETY: the thread's frames keep their code objects and names alive, and the calls only read.
        unsafe {
            // The low bits of a reference are flags.
            let field = |of: *mut c_void, at| {
                (*of.byte_add(at).cast::<*mut c_void>()).map_addr(|it| it & !3)
            };
            let text = |string| {
                (0..(self.length)(string).min(MOST_CHARACTERS))
                    .filter_map(move |at| char::from_u32((self.character)(string, at)))
            };
            let present = |frame: *mut c_void| (!frame.is_null()).then_some(frame);
            let frames = successors(present(field(thread, self.current_frame)), |&it| {
                present(field(it, self.previous))
            });
            for frame in frames.take(MOST_FRAMES) {
                if *frame.byte_add(self.owner).cast::<u8>() >= FIRST_HIDDEN_OWNER {
                    continue;
                }
                let (code, mut line) = (field(frame, self.code), Cursor::new([0; 4096]));
                write!(line, "  File \"")?;
                text(field(code, self.file)).try_for_each(|it| write!(line, "{it}"))?;
                write!(line, "\", line {} in ", (self.line)(frame))?;
                text(field(code, self.function)).try_for_each(|it| write!(line, "{it}"))?;
                writeln!(line)?;
                out.write_all(&line.get_ref()[..line.position() as usize])?;
            }
        }
        Ok(())
    }
}

static INTERPRETER: OnceLock<Interpreter> = OnceLock::new();

/// # Safety
/// `T` is the symbol's type, and as large as a pointer.
unsafe fn symbol<T>(name: &CStr) -> Option<T> {
    // SAFETY: the name is a C string, and the rest is the caller's promise.
    unsafe {
        let found = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        (!found.is_null()).then(|| std::mem::transmute_copy(&found))
    }
}

/// It takes the loader's lock, so it is done at the start.
pub fn find_interpreter() -> Option<()> {
    // SAFETY: these are the signatures in Python's headers.
    let interpreter = unsafe {
        Interpreter {
            this_thread: symbol(c"PyGILState_GetThisThreadState")?,
            reader: (symbol(c"PyUnstable_DumpTraceback").or_else(|| symbol(c"_Py_DumpTraceback")))
                .map(Reader::Dump)
                .or_else(|| Layout::find().map(Reader::Walk))?,
        }
    };
    INTERPRETER.set(interpreter).ok()
}

/// A file with this thread's traceback. A signal handler may call it.
pub fn traceback() -> Option<OwnedFd> {
    let interpreter = INTERPRETER.get()?;
    // SAFETY: it needs no lock, and gives null for a thread that Python does not know.
    let thread = Some(unsafe { (interpreter.this_thread)() }).filter(|it| !it.is_null())?;
    let file = File::from(memfd_create(c"traceback", MemfdFlags::CLOEXEC).ok()?);
    // SAFETY: the frames are this thread's own, so they stay as they are while it reads them.
    unsafe {
        match &interpreter.reader {
            Reader::Dump(dump) => dump(file.as_raw_fd(), thread),
            Reader::Walk(layout) => layout.dump(&file, thread).ok()?,
        }
    }
    Some(file.into())
}

/// The innermost line of this thread that is not mpi4py's.
pub fn place() -> Option<Place> {
    let frames = read_traceback(traceback()?);
    let mut places = frames.into_iter().map(|frame| frame.place);
    places.find(|place| !place.to_string().contains("/mpi4py/"))
}
