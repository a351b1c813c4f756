//! What `libmpi_cxx.so.40` of Open MPI 4.1 imports beside MPI's calls. That library also reads and
//! writes a few fields of the objects behind handles, so it is handed objects that have them.

use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU64};

use rmpi_c::{Object, entries, mpi};

use crate::Pointer;

/// The word of an error handler where the library stores the function that calls the program's.
const DISPATCHER: usize = 15;
/// The word of a communicator that says which sort it is, and the sorts.
const FLAGS: usize = 29;
const INTER: u64 = 1;
const CARTESIAN: u64 = 0x100;
const GRAPH: u64 = 0x200;

// With no internal codes to search, the library takes each code for an MPI one.
#[unsafe(no_mangle)]
static ompi_errcode_intern_lastused: AtomicI32 = AtomicI32::new(0);
#[unsafe(no_mangle)]
static ompi_errcodes_intern: [AtomicU64; 15] = [const { AtomicU64::new(0) }; 15];

/// An empty list that the library appends to: its third word begins a node, whose links are its own.
#[unsafe(no_mangle)]
static ompi_registered_datareps: [AtomicPtr<u8>; 8] = {
    let node = (&raw const ompi_registered_datareps)
        .cast::<usize>()
        .wrapping_add(2) as *mut u8;
    let mut words = [const { AtomicPtr::new(null_mut()) }; 8];
    (words[4], words[5]) = (AtomicPtr::new(node), AtomicPtr::new(node));
    words
};

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ompi_op_set_cxx_callback(op: i64, function: Pointer) {
    // SAFETY: the library passes an operation that it has made, and the program's function.
    unsafe { entries::mpii_op_set_cxx(op, function) };
}

/// The library calls this only when one of the functions here has failed.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ompi_errhandler_invoke(
    _: Pointer,
    _: Pointer,
    _: i32,
    code: i32,
) -> i32 {
    code
}

#[repr(C)]
struct Handler {
    object: Object<20>,
    function: Pointer,
}

/// `sort` is 1, 2 or 3 for a communicator, window or file.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ompi_errhandler_create(sort: i32, function: Pointer) -> *mut Handler {
    unsafe extern "C-unwind" fn call(mut object: i64, mut code: i32, handler: &Handler) {
        type Dispatcher = unsafe extern "C-unwind" fn(&mut i64, &mut i32, *const u8, Pointer);
        let address = handler.object.0[DISPATCHER].load(Relaxed) as usize;
        // SAFETY: the library stored a function of this type before it gave the handle out.
        unsafe {
            let dispatch: Dispatcher = std::mem::transmute(address as *const u8);
            dispatch(
                &mut object,
                &mut code,
                c"".as_ptr().cast(),
                handler.function,
            );
        }
    }
    let create = match sort {
        1 => entries::mpix_comm_create_errhandler_x,
        2 => entries::mpix_win_create_errhandler_x,
        _ => entries::mpix_file_create_errhandler_x,
    };
    let object = Object::new(0);
    // Programs use the address as a handle after they have freed it, as long as it is set somewhere.
    let handler = Box::into_raw(Box::new(Handler { object, function }));
    // SAFETY: `call` takes this state, and the new handle goes where an `Object` keeps it.
    unsafe { create(call as Pointer, null_mut(), handler.cast(), handler.cast()) };
    handler
}

type Copy = unsafe extern "C-unwind" fn(i64, i32, Pointer, Pointer, Pointer, Pointer) -> i32;
type Delete = unsafe extern "C-unwind" fn(i64, i32, Pointer, Pointer) -> i32;

/// The library's own functions for a communicator's attribute, which look into the communicator.
struct Intercepts {
    copy: Copy,
    delete: Delete,
    state: Pointer,
}

/// `sort` is 1, 2 or 3 for a communicator, datatype or window.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ompi_attr_create_keyval(
    sort: i32,
    copy: Option<Copy>,
    delete: Option<Delete>,
    key: Pointer,
    state: Pointer,
    _flags: i32,
    state_of_bindings: Pointer,
) -> i32 {
    let create = match sort {
        1 => entries::mpi_comm_create_keyval,
        2 => entries::mpi_type_create_keyval,
        _ => entries::mpi_win_create_keyval,
    };
    let (copy, delete, state) = match (copy, delete) {
        (Some(copy), Some(delete)) if !state_of_bindings.is_null() => {
            // A key's functions may run until the process ends.
            let intercepts = Box::into_raw(Box::new(Intercepts {
                copy,
                delete,
                state,
            }));
            (
                copy_of_comm as Pointer,
                delete_of_comm as Pointer,
                intercepts.cast(),
            )
        }
        _ => (
            copy.map_or(null_mut(), |it| it as Pointer),
            delete.map_or(null_mut(), |it| it as Pointer),
            state,
        ),
    };
    // SAFETY: the functions take this state, and the library passes a place for the key.
    unsafe { create(copy, delete, key, state) }
}

unsafe extern "C-unwind" fn copy_of_comm(
    comm: i64,
    key: i32,
    of: &Intercepts,
    value: Pointer,
    copy: Pointer,
    flag: &mut i32,
) -> i32 {
    // SAFETY: these are the arguments of a copy function.
    with_object(comm, |comm| unsafe {
        (of.copy)(comm, key, of.state, value, copy, (&raw mut *flag).cast())
    })
}

unsafe extern "C-unwind" fn delete_of_comm(
    comm: i64,
    key: i32,
    value: Pointer,
    of: &Intercepts,
) -> i32 {
    // SAFETY: these are the arguments of a delete function.
    with_object(comm, |comm| unsafe {
        (of.delete)(comm, key, value, of.state)
    })
}

/// Lends `work` a handle to the communicator that is the address of an object.
fn with_object(comm: i64, work: impl FnOnce(i64) -> i32) -> i32 {
    if comm > 0 {
        return work(comm);
    }
    let (mut is_inter, mut topology) = (0, 0);
    // SAFETY: each call writes one `int`.
    unsafe {
        entries::mpi_comm_test_inter(comm, (&raw mut is_inter).cast());
        entries::mpi_topo_test(comm, (&raw mut topology).cast());
    }
    let flags = match topology {
        _ if is_inter != 0 => INTER,
        _ if mpi::CART.is(topology) => CARTESIAN,
        _ if mpi::GRAPH.is(topology) => GRAPH,
        _ => 0,
    };
    let object = Object::<64>::new(comm as u32);
    object.0[FLAGS].store(flags, Relaxed);
    work(object.start().as_ptr().expose_provenance() as i64)
}
