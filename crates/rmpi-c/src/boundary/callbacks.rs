//! Calls into the program. Each method is one of the header's function types, and the code that
//! took a [`Function`] from an argument uses the method for that argument's type.

use std::ffi::c_void;
use std::mem::transmute_copy;

use rmpi_datatype::Buffer;

use super::{CStatus, FromC, Pointer};
use crate::Abi;
use crate::failure::Result;
use crate::handles::{Handle, Kind};

/// One of the program's functions.
#[derive(Clone, Copy)]
pub struct Function(usize);

impl FromC<Pointer> for Function {
    unsafe fn from_c(pointer: Pointer) -> Result<Function> {
        Ok(Function(pointer.required()?.address.expose_provenance()))
    }
}

impl FromC<Pointer> for Option<Function> {
    unsafe fn from_c(Pointer { address, .. }: Pointer) -> Result<Option<Function>> {
        Ok((!address.is_null()).then(|| Function(address.expose_provenance())))
    }
}

/// Calls a [`Function`] as one with these parameters.
macro_rules! call {
    ($function:expr, ($($argument:expr => $type:ty),*) $(-> $result:ty)?) => {{
        let function: extern "C-unwind" fn($($type),*) $(-> $result)? =
            // SAFETY: the program gave us a function of this type.
            unsafe { transmute_copy(&($function.0 as *const c_void)) };
        function($($argument),*)
    }};
}

/// Evaluates `$work` with `$value` holding a handle in its C type, which `$type` then names.
macro_rules! with_handle {
    ($kind:expr, $handle:expr, |$value:ident: $type:ident| $work:expr) => {
        if $kind.is_wide() {
            type $type = i64;
            let $value = &mut $handle.to_c();
            $work
        } else {
            type $type = i32;
            let $value = &mut ($handle.to_c() as i32);
            $work
        }
    };
}

impl Function {
    /// The standard ABI's `MPI_DUP_FN`, which is no address.
    pub fn is_dup_sentinel(self) -> bool {
        self.0 == 1
    }

    /// `MPI_User_function`, for at most `i32::MAX` items.
    pub fn reduce(self, input: &Buffer, inout: &Buffer, datatype: Handle) {
        let count = &mut (inout.count() as i32);
        with_handle!(Kind::Datatype, datatype, |datatype: H| call!(self,
            (input.base() => *mut u8, inout.base() => *mut u8, count => *mut i32, datatype => *mut H)));
    }

    /// `MPI_User_function_c`.
    pub fn reduce_large(self, input: &Buffer, inout: &Buffer, datatype: Handle) {
        let count = &mut (inout.count() as i64);
        with_handle!(Kind::Datatype, datatype, |datatype: H| call!(self,
            (input.base() => *mut u8, inout.base() => *mut u8, count => *mut i64, datatype => *mut H)));
    }

    /// `MPIX_User_function_x`.
    pub fn reduce_with_state(self, input: &Buffer, inout: &Buffer, datatype: Handle, state: usize) {
        with_handle!(Kind::Datatype, datatype, |datatype: H| call!(self,
            (input.base() => *mut u8, inout.base() => *mut u8, inout.count() as i64 => i64,
             *datatype => H, state => usize)));
    }

    /// The proxy through which a C++ library calls `target`.
    pub fn reduce_by_proxy(
        self,
        target: Function,
        input: &Buffer,
        inout: &Buffer,
        datatype: Handle,
    ) {
        let (mut count, mut datatype) = (inout.count() as i32, datatype.to_c());
        match Abi::ours() {
            // Open MPI's makes the operation from its proxy, and names the program's function later.
            Abi::OpenMpi => call!(target, (input.base() => *mut u8, inout.base() => *mut u8,
                &mut count => *mut i32, &mut datatype => *mut i64, self.0 => usize)),
            _ => call!(self, (input.base() => *mut u8, inout.base() => *mut u8, count => i32,
                datatype as i32 => i32, target.0 => usize)),
        }
    }

    /// The function that throws, which Open MPI's C++ library stores in the predefined `handler`.
    pub fn stored_in(handler: Handle) -> Option<Function> {
        const WORD: usize = 11;
        let object = std::ptr::with_exposed_provenance::<usize>(handler.to_c() as usize);
        // SAFETY: a predefined handler is an `Object` of 1,024 bytes in that ABI.
        let address = (Abi::ours() == Abi::OpenMpi).then(|| unsafe { object.add(WORD).read() })?;
        (address != 0).then_some(Function(address))
    }

    /// `MPI_Comm_errhandler_function` and its kin. Returns the code, which it may have changed.
    pub fn handle_error(self, kind: Kind, object: Handle, mut code: i32) -> i32 {
        with_handle!(kind, object, |object: H| {
            type Handler = unsafe extern "C-unwind" fn(*mut H, *mut i32, ...);
            // SAFETY: the program gave us a function of this type.
            unsafe {
                transmute_copy::<_, Handler>(&(self.0 as *const c_void))(object, &mut code, 0usize)
            }
        });
        code
    }

    /// `MPIX_Comm_errhandler_function_x` and its kin.
    pub fn handle_error_with_state(self, kind: Kind, object: Handle, code: i32, state: usize) {
        with_handle!(
            kind,
            object,
            |object: H| call!(self, (*object => H, code => i32, state => usize))
        );
    }

    /// The proxy through which MPICH's C++ library calls `target`.
    pub fn handle_error_by_proxy(
        self,
        target: Function,
        kind: Kind,
        object: Handle,
        mut code: i32,
    ) {
        let selector = match kind {
            Kind::File => 1,
            Kind::Win => 2,
            _ => 0,
        };
        with_handle!(kind, object, |object: H| call!(self,
            (selector => i32, object => *mut H, &mut code => *mut i32, target.0 => usize)));
    }

    /// `MPI_Comm_copy_attr_function` and its kin, perhaps through a language binding's proxy.
    /// Returns its error code, and the copy if it made one.
    pub fn copy_attribute(
        self,
        proxy: Option<Function>,
        of: &AttributeCall,
    ) -> (i32, Option<usize>) {
        let &AttributeCall {
            kind,
            object,
            keyval,
            value,
            value_type,
            state,
        } = of;
        let (mut copy, mut flag) = (0, 0);
        let code = with_handle!(kind, object, |object: H| match proxy {
            None => call!(self, (*object => H, keyval => i32, state => usize, value => usize,
                &mut copy => *mut usize, &mut flag => *mut i32) -> i32),
            Some(proxy) =>
                call!(proxy, (self.0 => usize, *object => H, keyval => i32, state => usize,
                value_type => i32, value => usize, &mut copy => *mut usize, &mut flag => *mut i32) -> i32),
        });
        (code, (flag != 0).then_some(copy))
    }

    /// `MPI_Comm_delete_attr_function` and its kin, perhaps through a language binding's proxy.
    pub fn delete_attribute(self, proxy: Option<Function>, of: &AttributeCall) -> i32 {
        let &AttributeCall {
            kind,
            object,
            keyval,
            value,
            value_type,
            state,
        } = of;
        with_handle!(kind, object, |object: H| match proxy {
            None =>
                call!(self, (*object => H, keyval => i32, value => usize, state => usize) -> i32),
            Some(proxy) => call!(proxy, (self.0 => usize, *object => H, keyval => i32,
                value_type => i32, value => usize, state => usize) -> i32),
        })
    }

    /// `MPI_Grequest_query_function`.
    pub fn query_request(self, state: usize, status: CStatus) -> i32 {
        call!(self, (state => usize, status.as_ptr() => *mut i32) -> i32)
    }

    /// `MPI_Grequest_free_function`.
    pub fn free_request(self, state: usize) -> i32 {
        call!(self, (state => usize) -> i32)
    }

    /// `MPI_Grequest_cancel_function`.
    pub fn cancel_request(self, state: usize, complete: bool) -> i32 {
        call!(self, (state => usize, complete.into() => i32) -> i32)
    }

    /// A Fortran subroutine of a generalized request: its state, perhaps a status or a logical, and
    /// its error code.
    pub fn fortran_request(self, state: usize, second: Option<Fortran>) -> i32 {
        let mut code = 0;
        let mut logical;
        let second = match second {
            None => {
                call!(self, (state => usize, &mut code => *mut i32));
                return code;
            }
            Some(Fortran::Status(status)) => status.as_ptr(),
            Some(Fortran::Logical(value)) => {
                logical = i32::from(value);
                &raw mut logical
            }
        };
        call!(self, (state => usize, second => *mut i32, &mut code => *mut i32));
        code
    }

    /// The watcher of `MPII_Request_watch`.
    pub fn follow_request(self, state: usize, has_ended: bool) {
        call!(self, (state => usize, has_ended => bool));
    }

    /// `MPIX_Destructor_function`.
    pub fn destroy(self, state: usize) {
        call!(self, (state => usize));
    }
}

/// The arguments of an attribute's copy or delete function.
pub struct AttributeCall {
    pub kind: Kind,
    pub object: Handle,
    pub keyval: i32,
    pub value: usize,
    pub value_type: i32,
    pub state: usize,
}

/// An argument of a Fortran subroutine.
pub enum Fortran {
    Status(CStatus),
    Logical(bool),
}
