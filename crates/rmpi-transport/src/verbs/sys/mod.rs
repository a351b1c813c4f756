//! The C interface of libibverbs and librdmacm: its layouts, and where its functions come from.
//!
//! By default the libraries are loaded at run time, so one binary starts on hosts with and without
//! them. With the feature `rdma-sys` they are linked through that crate.
#![allow(unsafe_code)]

#[cfg(all(test, feature = "rdma-sys"))]
mod layout;
mod types;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io;
use std::mem::transmute;
use std::path::PathBuf;
use std::ptr::NonNull;
use std::sync::OnceLock;

use libc::sockaddr;
pub use types::*;

macro_rules! library {
    ($library:ident = $soname:literal: $(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)+) => {
        pub struct $library {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)+
        }

        impl $library {
            pub fn load() -> Result<&'static Self, String> {
                static LOADED: OnceLock<Result<$library, String>> = OnceLock::new();
                let load = || {
                    Ok($library {$($name: {
                        #[cfg(feature = "rdma-sys")]
                        let address = rdma_sys::$name as *mut c_void;
                        #[cfg(not(feature = "rdma-sys"))]
                        let address = find($soname, stringify!($name))?;
                        type Function = unsafe extern "C" fn($($argument),*) $(-> $result)?;
                        // SAFETY: this is the function's signature in the library's stable ABI.
                        unsafe { transmute::<*mut c_void, Function>(address) }
                    },)+})
                };
                LOADED.get_or_init(load).as_ref().map_err(String::clone)
            }
        }
    };
}

library! {
    Ibverbs = c"libibverbs.so.1":
    fn ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    fn ibv_free_device_list(*mut *mut ibv_device);
    fn ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    fn ibv_close_device(*mut ibv_context) -> c_int;
    fn ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    fn ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
    fn ibv_query_gid(*mut ibv_context, u8, c_int, *mut ibv_gid) -> c_int;
    fn ibv_query_pkey(*mut ibv_context, u8, c_int, *mut u16) -> c_int;
    fn ibv_get_async_event(*mut ibv_context, *mut ibv_async_event) -> c_int;
    fn ibv_ack_async_event(*mut ibv_async_event);
    fn ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
    fn ibv_dealloc_pd(*mut ibv_pd) -> c_int;
    fn ibv_reg_mr(*mut ibv_pd, *mut c_void, usize, c_int) -> *mut ibv_mr;
    fn ibv_dereg_mr(*mut ibv_mr) -> c_int;
    fn ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
    fn ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
    fn ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    fn ibv_destroy_cq(*mut ibv_cq) -> c_int;
    fn ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
    fn ibv_ack_cq_events(*mut ibv_cq, u32);
    fn ibv_create_srq(*mut ibv_pd, *mut ibv_srq_init_attr) -> *mut ibv_srq;
    fn ibv_modify_srq(*mut ibv_srq, *mut ibv_srq_attr, c_int) -> c_int;
    fn ibv_destroy_srq(*mut ibv_srq) -> c_int;
    fn ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    fn ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
    fn ibv_destroy_qp(*mut ibv_qp) -> c_int;
    fn ibv_wc_status_str(u32) -> *const c_char;
    fn ibv_fork_init() -> c_int;
}

library! {
    Rdmacm = c"librdmacm.so.1":
    fn rdma_create_event_channel() -> *mut rdma_event_channel;
    fn rdma_destroy_event_channel(*mut rdma_event_channel);
    fn rdma_create_id(*mut rdma_event_channel, *mut *mut rdma_cm_id, *mut c_void, u32) -> c_int;
    fn rdma_destroy_id(*mut rdma_cm_id) -> c_int;
    fn rdma_set_option(*mut rdma_cm_id, c_int, c_int, *mut c_void, usize) -> c_int;
    fn rdma_bind_addr(*mut rdma_cm_id, *mut sockaddr) -> c_int;
    fn rdma_listen(*mut rdma_cm_id, c_int) -> c_int;
    fn rdma_get_src_port(*mut rdma_cm_id) -> u16;
    fn rdma_resolve_addr(*mut rdma_cm_id, *mut sockaddr, *mut sockaddr, c_int) -> c_int;
    fn rdma_resolve_route(*mut rdma_cm_id, c_int) -> c_int;
    fn rdma_create_qp(*mut rdma_cm_id, *mut ibv_pd, *mut ibv_qp_init_attr) -> c_int;
    fn rdma_destroy_qp(*mut rdma_cm_id);
    fn rdma_connect(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
    fn rdma_accept(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
    fn rdma_reject(*mut rdma_cm_id, *const c_void, u8) -> c_int;
    fn rdma_get_cm_event(*mut rdma_event_channel, *mut *mut rdma_cm_event) -> c_int;
    fn rdma_ack_cm_event(*mut rdma_cm_event) -> c_int;
    fn rdma_event_str(u32) -> *const c_char;
}

/// The address of a symbol in its default version. The library stays loaded for good.
fn find(soname: &CStr, symbol: &str) -> Result<*mut c_void, String> {
    let symbol = std::ffi::CString::new(symbol).expect("an identifier has no zero byte");
    // SAFETY: both strings end in a zero byte, and `dlerror` describes the call that just failed.
    unsafe {
        let library = libc::dlopen(soname.as_ptr(), libc::RTLD_NOW);
        let found = NonNull::new(library).map(|it| libc::dlsym(it.as_ptr(), symbol.as_ptr()));
        let found = found.filter(|address| !address.is_null());
        found.ok_or_else(|| text(libc::dlerror()))
    }
}

impl Ibverbs {
    /// A function that old releases lack, if this table is the real library's and that has it.
    fn optional(&self, symbol: &str) -> Option<*mut c_void> {
        let soname = c"libibverbs.so.1";
        let is_real = find(soname, "ibv_create_qp") == Ok(self.ibv_create_qp as *mut c_void);
        is_real.then(|| find(soname, symbol).ok())?
    }

    /// Whether the kernel itself keeps pinned pages with the parent of a `fork`.
    pub fn kernel_handles_fork(&self) -> bool {
        type Function = unsafe extern "C" fn() -> u32;
        self.optional("ibv_is_fork_initialized").is_some_and(|it| {
            // SAFETY: this is the function's signature, and it has no precondition.
            unsafe { transmute::<*mut c_void, Function>(it)() == IBV_FORK_UNNEEDED }
        })
    }

    /// The call that takes optional access flags, and drops them where the kernel would refuse them.
    pub fn register_at(&self) -> Option<RegisterAt> {
        let address = self.optional("ibv_reg_mr_iova2")?;
        // SAFETY: this is the function's signature.
        Some(unsafe { transmute::<*mut c_void, RegisterAt>(address) })
    }
}

/// The file that the code at `address` was loaded from, with its links followed.
pub fn file_of(address: *const c_void) -> Option<PathBuf> {
    // SAFETY: the call only looks the address up, and the name lives as long as its library.
    let name = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(address, &mut found);
        text(found.dli_fname)
    };
    std::fs::canonicalize(name).ok()
}

/// # Safety
/// `string` is null or ends in a zero byte.
pub unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(string) }
        .to_string_lossy()
        .into_owned()
}

/// The outcome of a call that returns 0, an error number, or -1 with `errno` set.
#[inline(always)]
pub fn status(returned: c_int) -> io::Result<()> {
    if returned == 0 {
        Ok(())
    } else {
        Err(failure(returned))
    }
}

#[cold]
fn failure(returned: c_int) -> io::Error {
    match returned {
        -1 => io::Error::last_os_error(),
        number => io::Error::from_raw_os_error(number.abs()),
    }
}

/// The outcome of a call that returns an object, or null with `errno` set.
pub fn created<T>(returned: *mut T) -> io::Result<Handle<T>> {
    NonNull::new(returned)
        .map(Handle)
        .ok_or_else(io::Error::last_os_error)
}

/// An object of the libraries, which may be used from any thread.
pub struct Handle<T>(NonNull<T>);

// SAFETY: libibverbs and librdmacm lock their objects themselves, but for the queues that we ask them
// not to. Those may move between threads, and only the holder of `&mut Verbs` can reach them.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    #[inline]
    pub fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}
