//! The program's buffers.

use rmpi_datatype::{Buffer, Datatype};

use super::{Array, FromC, Pointer, Value};
use crate::failure::{Failure, Result, refuse};
use crate::handles::{Handle, Ref};
use crate::objects::Type;
use crate::{Constant, mpi};

/// A `void *`.
#[derive(Clone, Copy)]
pub struct Address {
    pointer: *mut u8,
    name: &'static str,
}

impl FromC<Pointer> for Address {
    #[inline(always)]
    unsafe fn from_c(Pointer { address, name, .. }: Pointer) -> Result<Address> {
        Ok(Address {
            pointer: address.cast(),
            name,
        })
    }
}

impl Address {
    /// For pointers that are only kept and handed back.
    #[inline]
    pub fn bits(self) -> usize {
        self.pointer.expose_provenance()
    }

    #[inline]
    pub fn is(self, sentinel: Constant) -> bool {
        sentinel.is(self.pointer as i64)
    }

    /// `count` items here. With no items the datatype may be null, as in MPICH.
    #[inline(always)]
    pub fn items(self, count: usize, datatype: Value) -> Result<Buffer> {
        // With a predefined type and a count that fits an `int`, only the address can be wrong.
        let known = Ref::<Type>::find(Handle::from_c(datatype.bits));
        match known.and_then(|known| known.layout.as_builtin().filter(|_| known.is_committed())) {
            Some(builtin)
                if count <= i32::MAX as usize
                    && !self.pointer.is_null()
                    && !self.is(mpi::IN_PLACE) =>
            {
                // SAFETY: `from_c` was promised that the program leaves these items to the operation.
                Ok(unsafe { Buffer::new(self.pointer, count, Datatype::builtin(builtin)) })
            }
            _ => self.checked_items(count, datatype),
        }
    }

    #[inline(never)]
    fn checked_items(self, count: usize, datatype: Value) -> Result<Buffer> {
        if count == 0 && Handle::from_c(datatype.bits).is(mpi::DATATYPE_NULL) {
            return Ok(Buffer::empty());
        }
        let layout = datatype.get::<Ref<Type>>()?.committed(datatype.name)?;
        if layout
            .packed_size(count)
            .map_err(|error| self.too_large(error))?
            > 0
        {
            if self.pointer.is_null() && layout.true_lower_bound() == 0 {
                refuse!(
                    ERR_BUFFER,
                    self.name,
                    "it is a null pointer, but the count is {count}"
                );
            }
            if self.is(mpi::IN_PLACE) {
                refuse!(ERR_BUFFER, self.name, "it cannot be MPI_IN_PLACE");
            }
        }
        // SAFETY: `from_c` was promised that the program leaves these items to the operation.
        Ok(unsafe { Buffer::new(self.pointer, count, layout) })
    }

    /// Like [`items`](Self::items), with `None` for `MPI_IN_PLACE`.
    #[inline]
    pub fn items_unless_in_place(self, count: usize, datatype: Value) -> Result<Option<Buffer>> {
        (!self.is(mpi::IN_PLACE))
            .then(|| self.items(count, datatype))
            .transpose()
    }

    /// `length` bytes here, for the call to read or write before it returns.
    pub fn with_bytes<R>(self, length: usize, work: impl FnOnce(&mut [u8]) -> R) -> Result<R> {
        if length == 0 {
            return Ok(work(&mut []));
        }
        if self.pointer.is_null() {
            refuse!(ERR_ARG, self.name, "it is a null pointer");
        }
        // SAFETY: `from_c` was promised these bytes for the length of the call.
        Ok(work(unsafe {
            std::slice::from_raw_parts_mut(self.pointer, length)
        }))
    }

    /// `length` bytes here, for a window or a later result. They may begin at `MPI_BOTTOM`.
    pub fn region(self, length: usize) -> Buffer {
        // SAFETY: `from_c` was promised that the program leaves these bytes to the window.
        unsafe { Buffer::from_raw_bytes(self.pointer, length) }
    }

    /// Null stays null, so that it is still noticed.
    pub fn advanced(self, bytes: usize) -> Address {
        if self.pointer.is_null() {
            self
        } else {
            self.displaced(bytes as isize)
        }
    }

    fn displaced(self, bytes: isize) -> Address {
        Address {
            pointer: self.pointer.wrapping_offset(bytes),
            ..self
        }
    }

    #[cold]
    fn too_large(self, error: impl std::fmt::Display) -> Failure {
        Failure::new(mpi::ERR_COUNT, format!("{}: {error}", self.name)).about("count")
    }
}

/// A buffer, count and datatype that may mean nothing on this rank, so are not yet checked.
#[derive(Clone, Copy)]
pub struct Data {
    address: Address,
    count: Value,
    datatype: Value,
}

impl FromC<(Pointer, Value, Value)> for Data {
    #[inline(always)]
    unsafe fn from_c((address, count, datatype): (Pointer, Value, Value)) -> Result<Data> {
        // SAFETY: our caller's promise.
        let address = unsafe { Address::from_c(address) }?;
        Ok(Data {
            address,
            count,
            datatype,
        })
    }
}

impl FromC<(Pointer, Value, Value)> for Buffer {
    #[inline(always)]
    unsafe fn from_c(raw: (Pointer, Value, Value)) -> Result<Buffer> {
        // SAFETY: our caller's promise.
        unsafe { Data::from_c(raw) }?.buffer()
    }
}

impl Data {
    #[inline(always)]
    pub fn buffer(self) -> Result<Buffer> {
        self.address.items(self.count.get()?, self.datatype)
    }

    /// The whole of an array of `blocks` times the count.
    #[inline]
    pub fn times(self, blocks: usize) -> Result<Buffer> {
        self.address.items(
            self.count.get::<usize>()?.saturating_mul(blocks),
            self.datatype,
        )
    }

    /// `None` for `MPI_IN_PLACE`.
    #[inline]
    pub fn unless_in_place(self) -> Option<Data> {
        (!self.address.is(mpi::IN_PLACE)).then_some(self)
    }
}

/// The arrays of a `v` or `w` collective: a count and a displacement for each rank.
pub struct Blocks {
    address: Address,
    counts: Array<usize>,
    displacements: Array<isize>,
    datatypes: Datatypes,
}

enum Datatypes {
    /// Displacements count its extents.
    One(Value),
    /// Displacements count bytes.
    Each(Array<Value>),
}

impl FromC<(Pointer, Pointer, Pointer, Value)> for Blocks {
    unsafe fn from_c(raw: (Pointer, Pointer, Pointer, Value)) -> Result<Blocks> {
        // SAFETY: our caller's promise.
        unsafe { Blocks::new(raw.0, raw.1, raw.2, Datatypes::One(raw.3)) }
    }
}

impl FromC<(Pointer, Pointer, Pointer, Pointer)> for Blocks {
    unsafe fn from_c(raw: (Pointer, Pointer, Pointer, Pointer)) -> Result<Blocks> {
        // SAFETY: our caller's promise.
        unsafe { Blocks::new(raw.0, raw.1, raw.2, Datatypes::Each(Array::from_c(raw.3)?)) }
    }
}

impl Blocks {
    /// # Safety
    /// As for [`FromC::from_c`].
    unsafe fn new(
        base: Pointer,
        counts: Pointer,
        places: Pointer,
        datatypes: Datatypes,
    ) -> Result<Blocks> {
        // SAFETY: our caller's promise.
        let (address, counts, displacements) = unsafe {
            (
                Address::from_c(base)?,
                Array::from_c(counts)?,
                Array::from_c(places)?,
            )
        };
        Ok(Blocks {
            address,
            counts,
            displacements,
            datatypes,
        })
    }

    pub fn is_in_place(&self) -> bool {
        self.address.is(mpi::IN_PLACE)
    }

    pub fn buffers(&self, ranks: usize) -> Result<Vec<Buffer>> {
        let mut buffers = Vec::with_capacity(ranks);
        for rank in 0..ranks {
            buffers.push(self.buffer(rank)?);
        }
        Ok(buffers)
    }

    fn buffer(&self, rank: usize) -> Result<Buffer> {
        let count = self.counts.at(rank)?.get()?;
        if count == 0 {
            return Ok(Buffer::empty());
        }
        if self.is_in_place() {
            refuse!(ERR_BUFFER, self.address.name, "it cannot be MPI_IN_PLACE");
        }
        let (datatype, unit) = match &self.datatypes {
            Datatypes::One(datatype) => (*datatype, datatype.get::<Ref<Type>>()?.layout.extent()),
            Datatypes::Each(datatypes) => (datatypes.at(rank)?.get()?, 1),
        };
        let displacement = self.displacements.at(rank)?.get()?.wrapping_mul(unit);
        self.address.displaced(displacement).items(count, datatype)
    }
}

/// The packed contents of a buffer, for one operation to send in its place.
pub fn packed(buffer: &Buffer) -> Buffer {
    // SAFETY: the one operation is all that uses it.
    unsafe { Buffer::from_vec(buffer.to_vec()) }
}

/// Room for as many items, for one operation whose result nobody wants.
pub fn room_like(buffer: &Buffer) -> Buffer {
    // SAFETY: as above.
    unsafe { Buffer::scratch(buffer.count(), buffer.datatype()) }
}
