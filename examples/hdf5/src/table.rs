//! A file with one table of `f64`, on the few functions of HDF5 that this takes.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::ptr::null;

use rmpi::{CommHandle, Error, Result};

type Id = i64;

// Debian's libhdf5-mpich-dev. For Open MPI's ABI the two handles are pointers.
type MpiComm = c_int;
type MpiInfo = c_int;
const MPI_INFO_NULL: MpiInfo = 0x1c00_0000;

#[link(name = "hdf5_mpich")]
#[rustfmt::skip]
unsafe extern "C" {
    static H5P_CLS_FILE_ACCESS_ID_g: Id;
    static H5P_CLS_DATASET_XFER_ID_g: Id;
    static H5T_NATIVE_DOUBLE_g: Id;
    fn H5open() -> c_int;
    fn H5Idec_ref(id: Id) -> c_int;
    fn H5Pcreate(class: Id) -> Id;
    fn H5Pset_fapl_mpio(access: Id, comm: MpiComm, info: MpiInfo) -> c_int;
    fn H5Pset_dxpl_mpio(transfer: Id, mode: c_int) -> c_int;
    fn H5Fcreate(path: *const c_char, flags: c_uint, creation: Id, access: Id) -> Id;
    fn H5Fopen(path: *const c_char, flags: c_uint, access: Id) -> Id;
    fn H5Screate_simple(axes: c_int, sizes: *const usize, most: *const usize) -> Id;
    fn H5Sselect_hyperslab(space: Id, op: c_int, start: *const usize, stride: *const usize, count: *const usize, block: *const usize) -> c_int;
    fn H5Dcreate2(file: Id, name: *const c_char, item: Id, space: Id, link: Id, creation: Id, access: Id) -> Id;
    fn H5Dopen2(file: Id, name: *const c_char, access: Id) -> Id;
    fn H5Dget_space(set: Id) -> Id;
    fn H5Dwrite(set: Id, item: Id, memory: Id, file: Id, transfer: Id, items: *const f64) -> c_int;
    fn H5Dread(set: Id, item: Id, memory: Id, file: Id, transfer: Id, items: *mut f64) -> c_int;
}

const DEFAULT: Id = 0;
const READ_ONLY: c_uint = 0;
const TRUNCATE: c_uint = 2;
const COLLECTIVE: c_int = 1;
const SELECT_SET: c_int = 0;
const NAME: &CStr = c"table";

fn check(code: impl Into<Id>) -> Result<Id> {
    let failed = || Error::other("HDF5 has failed, and printed why");
    Some(code.into()).filter(|&it| it >= 0).ok_or_else(failed)
}

/// Closes any object of HDF5 when dropped.
struct Object(Id);

impl Object {
    fn new(id: Id) -> Result<Object> {
        check(id).map(Object)
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: the object is open.
        unsafe { H5Idec_ref(self.0) };
    }
}

/// Making and dropping it are collective. HDF5 must be called by one thread at a time.
pub struct Table {
    set: Object,
    _file: Object,
}

impl Table {
    pub fn create(comm: &CommHandle, path: &CStr, shape: [usize; 2]) -> Result<Table> {
        let access = parallel_access(comm)?;
        // SAFETY: the names are C strings, and the shape has two axes.
        unsafe {
            let _file = Object::new(H5Fcreate(path.as_ptr(), TRUNCATE, DEFAULT, access.0))?;
            let space = Object::new(H5Screate_simple(2, shape.as_ptr(), null()))?;
            let (name, item) = (NAME.as_ptr(), H5T_NATIVE_DOUBLE_g);
            let set = H5Dcreate2(_file.0, name, item, space.0, DEFAULT, DEFAULT, DEFAULT);
            Object::new(set).map(|set| Table { set, _file })
        }
    }

    pub fn open(comm: &CommHandle, path: &CStr) -> Result<Table> {
        let access = parallel_access(comm)?;
        // SAFETY: the names are C strings.
        unsafe {
            let _file = Object::new(H5Fopen(path.as_ptr(), READ_ONLY, access.0))?;
            Object::new(H5Dopen2(_file.0, NAME.as_ptr(), DEFAULT)).map(|set| Table { set, _file })
        }
    }

    /// Collective.
    pub fn write_row(&self, index: usize, row: &[f64]) -> Result<()> {
        let (memory, file) = self.spaces(index, row.len())?;
        // SAFETY: the memory's space is as long as the row.
        unsafe {
            let (how, item) = (
                Object::new(H5Pcreate(H5P_CLS_DATASET_XFER_ID_g))?,
                H5T_NATIVE_DOUBLE_g,
            );
            check(H5Pset_dxpl_mpio(how.0, COLLECTIVE))?;
            check(H5Dwrite(
                self.set.0,
                item,
                memory.0,
                file.0,
                how.0,
                row.as_ptr(),
            ))
            .map(drop)
        }
    }

    pub fn read_row(&self, index: usize, len: usize) -> Result<Vec<f64>> {
        let (memory, file) = self.spaces(index, len)?;
        let mut row = vec![0.0; len];
        // SAFETY: the memory's space is as long as the row.
        check(unsafe {
            let (item, items) = (H5T_NATIVE_DOUBLE_g, row.as_mut_ptr());
            H5Dread(self.set.0, item, memory.0, file.0, DEFAULT, items)
        })?;
        Ok(row)
    }

    /// Where a row lies in memory and in the file.
    fn spaces(&self, index: usize, len: usize) -> Result<(Object, Object)> {
        let (start, count) = ([index, 0], [1, len]);
        let (start, count) = (start.as_ptr(), count.as_ptr());
        // SAFETY: each array has as many axes as its space.
        unsafe {
            let file = Object::new(H5Dget_space(self.set.0))?;
            check(H5Sselect_hyperslab(
                file.0,
                SELECT_SET,
                start,
                null(),
                count,
                null(),
            ))?;
            Ok((Object::new(H5Screate_simple(2, count, null()))?, file))
        }
    }
}

fn parallel_access(comm: &CommHandle) -> Result<Object> {
    // SAFETY: `H5open` sets the class, and the handle is valid while it is borrowed. HDF5 duplicates it.
    unsafe {
        check(H5open())?;
        let access = Object::new(H5Pcreate(H5P_CLS_FILE_ACCESS_ID_g))?;
        check(H5Pset_fapl_mpio(access.0, comm.raw() as _, MPI_INFO_NULL))?;
        Ok(access)
    }
}
