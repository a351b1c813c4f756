//! Integers and handles in the program's memory, which are 32 or 64 bits wide.

use std::ffi::c_void;
use std::marker::PhantomData;

use super::{FromC, FromValue, ToValue, Value};
use crate::failure::{Result, refuse};
use crate::handles::{Handle, Object, Ref};

/// A pointer as the program gave it, with its argument's name.
#[derive(Clone, Copy)]
pub struct Pointer {
    pub(super) address: *mut c_void,
    /// Whether it points to 64-bit values.
    pub(super) wide: bool,
    pub(super) name: &'static str,
}

impl Pointer {
    #[inline]
    pub fn new(address: *mut c_void, wide: bool, name: &'static str) -> Pointer {
        Pointer {
            address,
            wide,
            name,
        }
    }

    #[inline]
    pub(super) fn required(self) -> Result<Pointer> {
        if self.address.is_null() {
            refuse!(ERR_ARG, self.name, "it is a null pointer");
        }
        Ok(self)
    }

    /// # Safety
    /// There is a readable value at `index`.
    #[inline]
    pub(super) unsafe fn read(self, index: usize) -> Value {
        // SAFETY: the caller's promise.
        let bits = unsafe {
            match self.wide {
                true => self.address.cast::<i64>().add(index).read_unaligned(),
                false => self
                    .address
                    .cast::<i32>()
                    .add(index)
                    .read_unaligned()
                    .into(),
            }
        };
        Value::new(bits, self.name)
    }

    /// # Safety
    /// There is a writable value at `index`.
    #[inline]
    unsafe fn write(self, index: usize, value: impl ToValue) {
        let bits = value.to_value(self.wide);
        // SAFETY: the caller's promise.
        unsafe {
            match self.wide {
                true => self.address.cast::<i64>().add(index).write_unaligned(bits),
                false => self
                    .address
                    .cast::<i32>()
                    .add(index)
                    .write_unaligned(bits as i32),
            }
        }
    }
}

/// One value that the call sets, and perhaps reads first.
pub struct Out<T>(Pointer, PhantomData<fn(T)>);

impl<T> Clone for Out<T> {
    #[inline]
    fn clone(&self) -> Out<T> {
        Out(self.0, PhantomData)
    }
}

impl<T> FromC<Pointer> for Out<T> {
    #[inline]
    unsafe fn from_c(pointer: Pointer) -> Result<Out<T>> {
        Ok(Out(pointer.required()?, PhantomData))
    }
}

impl<T> FromC<Pointer> for Option<Out<T>> {
    #[inline]
    unsafe fn from_c(pointer: Pointer) -> Result<Option<Out<T>>> {
        Ok((!pointer.address.is_null()).then_some(Out(pointer, PhantomData)))
    }
}

impl<T> Out<T> {
    #[inline]
    pub fn get(&self) -> Result<T>
    where
        T: FromValue,
    {
        // SAFETY: `from_c` was promised one value here.
        unsafe { self.0.read(0) }.get()
    }

    /// Always succeeds; it returns a result so that a call can end with it.
    #[inline]
    pub fn set(&self, value: T) -> Result
    where
        T: ToValue,
    {
        // SAFETY: `from_c` was promised one value here.
        unsafe { self.0.write(0, value) };
        Ok(())
    }
}

impl<T: Object> Out<Ref<T>> {
    /// Gives the program a handle to a new object.
    #[inline(always)]
    pub fn create(&self, object: T) -> Result {
        self.set(Ref::new(object)?)
    }

    #[inline]
    pub fn handle(&self) -> Handle {
        // SAFETY: `from_c` was promised one value here.
        Handle::of_kind(T::KIND, unsafe { self.0.read(0) }.bits)
    }

    #[inline]
    pub fn set_handle(&self, handle: Handle) -> Result {
        Out(self.0, PhantomData).set(handle)
    }

    /// The object, unless the handle is null.
    #[inline(always)]
    pub fn get_unless_null(&self) -> Result<Option<Ref<T>>> {
        Out(self.0, PhantomData).get()
    }

    #[inline]
    pub fn set_null(&self) -> Result {
        self.set_handle(Handle::of(T::KIND.null()))
    }

    /// Frees the program's handle and makes it null.
    pub fn free(&self) -> Result {
        self.get()?
            .free()
            .map_err(|failure| failure.about(self.0.name))?;
        self.set_null()
    }
}

/// Values whose number other arguments tell; the implementation keeps within it. The pointer may
/// be null as long as none is used.
pub struct Array<T>(Pointer, PhantomData<fn(T)>);

impl<T> FromC<Pointer> for Array<T> {
    #[inline]
    unsafe fn from_c(pointer: Pointer) -> Result<Array<T>> {
        Ok(Array(pointer, PhantomData))
    }
}

impl<T> Array<T> {
    #[inline]
    pub fn at(&self, index: usize) -> Result<Out<T>> {
        let Pointer {
            address,
            wide,
            name,
        } = self.0.required()?;
        let address = address.wrapping_byte_add(index * if wide { 8 } else { 4 });
        Ok(Out(
            Pointer {
                address,
                wide,
                name,
            },
            PhantomData,
        ))
    }

    pub fn to_vec(&self, length: usize) -> Result<Vec<T>>
    where
        T: FromValue,
    {
        (0..length).map(|index| self.at(index)?.get()).collect()
    }

    pub fn fill(&self, values: impl IntoIterator<Item = T>) -> Result
    where
        T: ToValue,
    {
        let mut numbered = values.into_iter().enumerate();
        numbered.try_for_each(|(index, value)| self.at(index)?.set(value))
    }

    /// Whether the pointer is this sentinel.
    pub fn is_at(&self, address: i64) -> bool {
        self.0.address as i64 == address
    }
}

impl Out<super::Address> {
    /// Sets a pointer, which the table can only call `void *`.
    pub fn set_pointer(&self, address: usize) -> Result {
        Out(
            Pointer {
                wide: true,
                ..self.0
            },
            PhantomData,
        )
        .set(address as i64)
    }
}
