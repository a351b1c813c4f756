//! A window's group, name, hints, attributes and error handler.

use std::ptr;

use super::Win;
use crate::boundary::{Address, Function, Out, OutText, Owner};
use crate::calls::sessions::MEMORY_KINDS;
use crate::calls::{Hints, attributes, errors};
use crate::failure::Result;
use crate::handles::{Handle, Kind, Ref};
use crate::mpi;
use crate::objects::attributes::POINTER;
use crate::objects::{Errhandler, Group, Info, Keyval};

/// The standard's hints and their defaults. All only promise less, so they are kept and reported
/// but change nothing.
const HINTS: [(&str, &str); 7] = [
    ("no_locks", "false"),
    ("accumulate_ordering", "rar,raw,war,waw"),
    ("accumulate_ops", "same_op_no_op"),
    ("mpi_accumulate_granularity", "0"),
    ("same_size", "false"),
    ("same_disp_unit", "false"),
    ("alloc_shared_noncontig", "false"),
];

pub(super) fn initial_hints(info: Hints) -> Info {
    let hints = Info::of(&HINTS);
    hints.set(MEMORY_KINDS.0, MEMORY_KINDS.1);
    keep_known(&hints, info);
    hints
}

fn keep_known(hints: &Info, info: Hints) {
    for (key, _) in HINTS {
        if let Some(value) = info.and_then(|info| info.get(key)) {
            hints.set(key, &value);
        }
    }
}

pub fn win_set_info(win: Win, info: Hints) -> Result {
    keep_known(&win.hints, info);
    Ok(())
}

pub fn win_get_info(win: Win, info_used: Out<Ref<Info>>) -> Result {
    info_used.create(win.hints.clone())
}

pub fn win_get_group(win: Win, group: Out<Ref<Group>>) -> Result {
    group.create(Group {
        core: win.comm().group().clone(),
        session: win.session.clone(),
    })
}

pub fn win_set_name(win: Win, win_name: String) -> Result {
    win.name.set(&win_name)
}

pub fn win_get_name(win: Option<Win>, win_name: OutText, resultlen: Out<usize>) -> Result {
    match win {
        Some(win) => win.name.get(&win_name, &resultlen),
        None => win_name.set_limited(mpi::WIN_NULL.name, mpi::MAX_OBJECT_NAME, &resultlen),
    }
}

pub fn win_set_errhandler(win: Win, errhandler: Ref<Errhandler>) -> Result {
    win.errhandler.set(Kind::Win, errhandler)
}

pub fn win_get_errhandler(win: Win, errhandler: Out<Ref<Errhandler>>) -> Result {
    errors::get_handler(&win.errhandler, mpi::ERRORS_ARE_FATAL, &errhandler)
}

pub fn win_call_errhandler(win: Win, errorcode: i32) -> Result {
    errors::call_handler(Owner::of(win), errorcode)
}

pub fn win_create_keyval(
    copy: Option<Function>,
    delete: Option<Function>,
    keyval: Out<Ref<Keyval>>,
    state: Address,
) -> Result {
    attributes::create_keyval(Kind::Win, copy, delete, state, &keyval)
}

pub fn win_free_keyval(keyval: Out<Ref<Keyval>>) -> Result {
    attributes::free_keyval(Kind::Win, &keyval)
}

pub fn win_set_attr(win: Win, keyval: Handle, value: Address) -> Result {
    attributes::set(win, keyval, value, POINTER)
}

pub fn win_get_attr(win: Win, keyval: Handle, value: Out<Address>, flag: Out<bool>) -> Result {
    mpii_win_get_attr(win, keyval, value, flag, POINTER)
}

pub fn win_delete_attr(win: Win, keyval: Handle) -> Result {
    attributes::delete(win, keyval)
}

pub fn mpii_win_set_attr(win: Win, keyval: Handle, value: Address, value_type: i32) -> Result {
    attributes::set(win, keyval, value, value_type)
}

pub fn mpii_win_get_attr(
    win: Win,
    keyval: Handle,
    value: Out<Address>,
    flag: Out<bool>,
    value_type: i32,
) -> Result {
    let facts = &win.facts;
    let integer = |fact: &i32| (ptr::from_ref(fact).expose_provenance(), *fact as usize);
    // Each as C reads it, and as Fortran does.
    let predefined = [
        (mpi::WIN_BASE, (facts.base, facts.base)),
        (
            mpi::WIN_SIZE,
            (
                ptr::from_ref(&facts.size).expose_provenance(),
                facts.size as usize,
            ),
        ),
        (mpi::WIN_DISP_UNIT, integer(&facts.unit)),
        (mpi::WIN_CREATE_FLAVOR, integer(&facts.flavor)),
        (mpi::WIN_MODEL, integer(&facts.model)),
    ];
    let Some((_, (for_c, for_fortran))) = predefined
        .into_iter()
        .find(|(key, _)| attributes::is_key(keyval, *key))
    else {
        return attributes::get(win, keyval, &value, &flag, value_type);
    };
    flag.set(true)?;
    value.set_pointer(if value_type == POINTER {
        for_c
    } else {
        for_fortran
    })
}
