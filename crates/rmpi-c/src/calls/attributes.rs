//! Attribute keys, and the attributes of communicators and datatypes.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering};

use rmpi_core::Tag;

use super::Comm;
use crate::boundary::{Address, Function, Out, Value};
use crate::failure::Result;
use crate::handles::{Handle, Kind, Ref};
use crate::objects::attributes::POINTER;
use crate::objects::{HasAttributes, Keyval, Type};
use crate::{Abi, Constant, error_codes, mpi};

pub(super) fn create_keyval(
    kind: Kind,
    copy: Option<Function>,
    delete: Option<Function>,
    state: Address,
    keyval: &Out<Ref<Keyval>>,
) -> Result {
    keyval.create(Keyval {
        kind,
        copy,
        delete,
        state: state.bits(),
        proxies: OnceLock::new(),
    })
}

pub(super) fn free_keyval(kind: Kind, keyval: &Out<Ref<Keyval>>) -> Result {
    // Delete functions often free their own key, once for each attribute that has it.
    match Keyval::find(keyval.handle(), kind)?.is_last_given() {
        true => keyval.free(),
        false => keyval.set_null(),
    }
}

pub(super) fn set<T: HasAttributes>(
    object: Ref<T>,
    keyval: Handle,
    value: Address,
    value_type: i32,
) -> Result {
    object.attributes().set(
        object.handle(),
        Keyval::find(keyval, T::KIND)?,
        value.bits(),
        value_type,
    )
}

pub(super) fn get<T: HasAttributes>(
    object: Ref<T>,
    keyval: Handle,
    value: &Out<Address>,
    flag: &Out<bool>,
    value_type: i32,
) -> Result {
    let found = object
        .attributes()
        .get(Keyval::find(keyval, T::KIND)?, value_type);
    flag.set(found.is_some())?;
    found.map_or(Ok(()), |found| value.set_pointer(found))
}

pub(super) fn delete<T: HasAttributes>(object: Ref<T>, keyval: Handle) -> Result {
    Keyval::find(keyval, T::KIND)?;
    object.attributes().delete(object.handle(), keyval)
}

/// Whether `keyval` is a predefined key, or the next number, which MPICH's Fortran uses for it.
pub(super) fn is_key(keyval: Handle, key: Constant) -> bool {
    keyval.is(key) || Abi::ours() == Abi::Mpich && key.is(keyval.to_c() - 1)
}

/// The attributes that every communicator has.
fn predefined(comm: Comm, keyval: Handle) -> Option<&'static AtomicI32> {
    static VALUES: [AtomicI32; 7] = [const { AtomicI32::new(0) }; 7];
    if is_key(keyval, mpi::LASTUSEDCODE) {
        return Some(error_codes::last_used());
    }
    let runtime = comm.runtime();
    let known = [
        (mpi::TAG_UB, Tag::MAX.0),
        (mpi::HOST, mpi::PROC_NULL.int()),
        (mpi::IO, mpi::ANY_SOURCE.int()),
        (mpi::WTIME_IS_GLOBAL, 0),
        (
            mpi::FT,
            runtime
                .job()
                .is_some_and(|job| job.settings().keep_going)
                .into(),
        ),
        (
            mpi::UNIVERSE_SIZE,
            runtime.job().map_or(1, |job| job.universe().size as i32),
        ),
        (
            mpi::APPNUM,
            runtime.job().map_or(0, |job| job.app_number() as i32),
        ),
    ];
    let ((_, value), place) = known
        .into_iter()
        .zip(&VALUES)
        .find(|((key, _), _)| is_key(keyval, *key))?;
    place.store(value, Ordering::Relaxed);
    Some(place)
}

pub fn comm_create_keyval(
    copy: Option<Function>,
    delete: Option<Function>,
    keyval: Out<Ref<Keyval>>,
    state: Address,
) -> Result {
    create_keyval(Kind::Comm, copy, delete, state, &keyval)
}

pub fn comm_free_keyval(keyval: Out<Ref<Keyval>>) -> Result {
    free_keyval(Kind::Comm, &keyval)
}

pub fn comm_set_attr(comm: Comm, keyval: Handle, value: Address) -> Result {
    set(comm, keyval, value, POINTER)
}

pub fn comm_get_attr(comm: Comm, keyval: Handle, value: Out<Address>, flag: Out<bool>) -> Result {
    mpii_comm_get_attr(comm, keyval, value, flag, POINTER)
}

pub fn comm_delete_attr(comm: Comm, keyval: Handle) -> Result {
    delete(comm, keyval)
}

pub fn type_create_keyval(
    copy: Option<Function>,
    delete: Option<Function>,
    keyval: Out<Ref<Keyval>>,
    state: Address,
) -> Result {
    create_keyval(Kind::Datatype, copy, delete, state, &keyval)
}

pub fn type_free_keyval(keyval: Out<Ref<Keyval>>) -> Result {
    free_keyval(Kind::Datatype, &keyval)
}

pub fn type_set_attr(datatype: Ref<Type>, keyval: Handle, value: Address) -> Result {
    set(datatype, keyval, value, POINTER)
}

pub fn type_get_attr(
    datatype: Ref<Type>,
    keyval: Handle,
    value: Out<Address>,
    flag: Out<bool>,
) -> Result {
    get(datatype, keyval, &value, &flag, POINTER)
}

pub fn type_delete_attr(datatype: Ref<Type>, keyval: Handle) -> Result {
    delete(datatype, keyval)
}

pub fn mpii_comm_set_attr(comm: Comm, keyval: Handle, value: Address, value_type: i32) -> Result {
    set(comm, keyval, value, value_type)
}

pub fn mpii_comm_get_attr(
    comm: Comm,
    keyval: Handle,
    value: Out<Address>,
    flag: Out<bool>,
    value_type: i32,
) -> Result {
    let Some(place) = predefined(comm, keyval) else {
        return get(comm, keyval, &value, &flag, value_type);
    };
    flag.set(true)?;
    value.set_pointer(match value_type {
        POINTER => place.as_ptr().expose_provenance(),
        _ => place.load(Ordering::Relaxed) as usize,
    })
}

pub fn mpii_type_set_attr(
    datatype: Ref<Type>,
    keyval: Handle,
    value: Address,
    value_type: i32,
) -> Result {
    set(datatype, keyval, value, value_type)
}

pub fn mpii_type_get_attr(
    datatype: Ref<Type>,
    keyval: Handle,
    value: Out<Address>,
    flag: Out<bool>,
    value_type: i32,
) -> Result {
    get(datatype, keyval, &value, &flag, value_type)
}

pub fn mpii_keyval_set_proxy(keyval: Ref<Keyval>, copy: Function, delete: Function) -> Result {
    keyval.proxies.get_or_init(|| (copy, delete));
    Ok(())
}

/// `MPI_DUP_FN` in the MPICH ABI.
pub fn mpir_dup_fn(
    _object: Value,
    _keyval: Handle,
    _state: Address,
    value: Address,
    copy: Out<Address>,
    flag: Out<bool>,
) -> Result {
    copy.set_pointer(value.bits())?;
    flag.set(true)
}
