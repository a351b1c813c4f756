//! The tools interface. Each of rmpi's settings is a control variable of type `MPI_CHAR`, in one
//! category. There are no performance variables, events or enumerations.

use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering};

use rmpi_job::Settings;
use rmpi_job::settings::{Setting, assignments};

use crate::boundary::{Address, Array, Length, Out, OutText};
use crate::failure::{Failure, Result, refuse};
use crate::process::{self, ThreadLevel};
use crate::{Constant, mpi};

const CATEGORY: &str = "rmpi";
/// The room that a tool is told to leave for a value.
const VALUE_BYTES: usize = 4096;

static USERS: AtomicUsize = AtomicUsize::new(0);

/// Any of the arguments that describe a variable may be null.
type Maybe<T> = Option<Out<T>>;

fn offer<T: crate::boundary::ToValue>(out: Maybe<T>, value: T) -> Result {
    out.map_or(Ok(()), |out| out.set(value))
}

fn offer_text(out: &OutText, length: Maybe<usize>, text: &str) -> Result {
    let Some(length) = length else { return Ok(()) };
    let room = length.get()?;
    out.set_sized(text, &length)?;
    // Unlike elsewhere in MPI, a text that was cut reports the length it was cut to.
    if room > 0 && !out.is_null() {
        length.set(room.min(text.len() + 1))
    } else {
        Ok(())
    }
}

fn check_started() -> Result {
    match USERS.load(Ordering::Relaxed) {
        0 => Err(Failure::new(
            mpi::T_ERR_NOT_INITIALIZED,
            "call MPI_T_init_thread first",
        )),
        _ => Ok(()),
    }
}

fn absent(class: Constant) -> Result {
    check_started()?;
    Err(Failure::new(class, "rmpi has no such thing"))
}

pub fn no_such_index() -> Result {
    absent(mpi::T_ERR_INVALID_INDEX)
}

pub fn no_such_name() -> Result {
    absent(mpi::T_ERR_INVALID_NAME)
}

pub fn no_such_handle() -> Result {
    absent(mpi::T_ERR_INVALID_HANDLE)
}

/// It exists for profiling libraries to replace.
pub fn pcontrol() -> Result {
    Ok(())
}

pub fn t_init_thread(required: ThreadLevel, provided: Maybe<Constant>) -> Result {
    USERS.fetch_add(1, Ordering::Relaxed);
    offer(provided, required.constant())
}

pub fn t_finalize() -> Result {
    check_started()?;
    USERS.fetch_sub(1, Ordering::Relaxed);
    Ok(())
}

fn setting(index: i64, class: Constant) -> Result<&'static Setting> {
    check_started()?;
    let row = usize::try_from(index)
        .ok()
        .and_then(|index| Settings::TABLE.get(index));
    row.ok_or_else(|| Failure::new(class, "there is no such control variable"))
}

/// A control variable's handle is its index plus one.
fn setting_of(handle: i64) -> Result<&'static Setting> {
    setting(handle.wrapping_sub(1), mpi::T_ERR_INVALID_HANDLE)
}

pub fn t_cvar_get_num(num_cvar: Out<usize>) -> Result {
    check_started()?;
    num_cvar.set(Settings::TABLE.len())
}

pub fn t_cvar_get_index(name: String, cvar_index: Out<usize>) -> Result {
    check_started()?;
    let found = Settings::TABLE
        .iter()
        .position(|row| row.names().any(|known| known == name));
    found.map_or_else(no_such_name, |index| cvar_index.set(index))
}

pub fn t_cvar_get_info(
    cvar_index: i64,
    name: OutText,
    name_len: Maybe<usize>,
    verbosity: Maybe<Constant>,
    datatype: Maybe<Constant>,
    enumtype: Maybe<Constant>,
    desc: OutText,
    desc_len: Maybe<usize>,
    bind: Maybe<Constant>,
    scope: Maybe<Constant>,
) -> Result {
    let row = setting(cvar_index, mpi::T_ERR_INVALID_INDEX)?;
    offer_text(&name, name_len, row.name)?;
    offer_text(&desc, desc_len, row.help())?;
    offer(verbosity, mpi::T_VERBOSITY_USER_BASIC)?;
    offer(datatype, mpi::CHAR)?;
    offer(enumtype, mpi::T_ENUM_NULL)?;
    offer(bind, mpi::T_BIND_NO_OBJECT)?;
    offer(scope, mpi::T_SCOPE_ALL_EQ)
}

pub fn t_cvar_handle_alloc(
    cvar_index: i64,
    _object: Address,
    handle: Out<i64>,
    count: Out<usize>,
) -> Result {
    setting(cvar_index, mpi::T_ERR_INVALID_INDEX)?;
    handle.set(cvar_index + 1)?;
    count.set(VALUE_BYTES)
}

pub fn t_cvar_handle_free(handle: Out<i64>) -> Result {
    setting_of(handle.get()?)?;
    handle.set(mpi::T_CVAR_HANDLE_NULL.value())
}

pub fn t_cvar_read(handle: i64, buf: OutText) -> Result {
    let row = setting_of(handle)?;
    let is_for_row = |name: &str| Setting::find(name).is_some_and(|found| found.name == row.name);
    let assigned = assignments(std::env::vars_os())
        .into_iter()
        .rfind(|assigned| is_for_row(&assigned.name));
    buf.set(
        assigned.as_ref().map_or(row.default, |it| &it.value),
        VALUE_BYTES,
    )
    .map(drop)
}

pub fn t_cvar_write(handle: i64, value: &CStr) -> Result {
    let row = setting_of(handle)?;
    if process::runtime().is_ok() {
        refuse!(
            T_ERR_CVAR_SET_NEVER,
            "handle",
            "settings are fixed once MPI is initialized"
        );
    }
    if let Err(error) = Settings::default().set(row.name, &value.to_string_lossy()) {
        refuse!(T_ERR_INVALID, "buf", "{error}");
    }
    process::preset(&row.variable(), value)
}

fn check_category(cat_index: i32) -> Result {
    if cat_index == 0 {
        check_started()
    } else {
        no_such_index()
    }
}

pub fn t_category_get_num(num_cat: Out<usize>) -> Result {
    check_started()?;
    num_cat.set(1)
}

pub fn t_category_changed(update_number: Out<usize>) -> Result {
    check_started()?;
    update_number.set(0)
}

pub fn t_category_get_index(name: String, cat_index: Out<usize>) -> Result {
    check_started()?;
    if name == CATEGORY {
        cat_index.set(0)
    } else {
        no_such_name()
    }
}

pub fn t_category_get_info(
    cat_index: i32,
    name: OutText,
    name_len: Maybe<usize>,
    desc: OutText,
    desc_len: Maybe<usize>,
    num_cvars: Maybe<usize>,
    num_pvars: Maybe<usize>,
    num_categories: Maybe<usize>,
) -> Result {
    check_category(cat_index)?;
    offer_text(&name, name_len, CATEGORY)?;
    offer_text(&desc, desc_len, "The settings of rmpi")?;
    offer(num_cvars, Settings::TABLE.len())?;
    offer(num_pvars, 0)?;
    offer(num_categories, 0)
}

pub fn t_category_get_cvars(cat_index: i32, Length(len): Length, indices: Array<usize>) -> Result {
    check_category(cat_index)?;
    indices.fill(0..len.min(Settings::TABLE.len()))
}

pub fn t_category_get_pvars(cat_index: i32, _len: Length, _indices: Address) -> Result {
    check_category(cat_index)
}

pub fn t_category_get_num_events(cat_index: i32, num_events: Out<usize>) -> Result {
    check_category(cat_index)?;
    num_events.set(0)
}

pub fn t_pvar_get_num(num_pvar: Out<usize>) -> Result {
    check_started()?;
    num_pvar.set(0)
}

/// Sessions hold nothing, so they all have this handle.
const PVAR_SESSION: i64 = 1;

fn check_session(session: i64) -> Result {
    if session == PVAR_SESSION {
        check_started()
    } else {
        absent(mpi::T_ERR_INVALID_SESSION)
    }
}

pub fn t_pvar_session_create(session: Out<i64>) -> Result {
    check_started()?;
    session.set(PVAR_SESSION)
}

pub fn t_pvar_session_free(session: Out<i64>) -> Result {
    check_session(session.get()?)?;
    session.set(mpi::T_PVAR_SESSION_NULL.value())
}

pub fn t_pvar_start(session: i64, handle: i64) -> Result {
    check_session(session)?;
    if handle == mpi::T_PVAR_ALL_HANDLES.sentinel() {
        Ok(())
    } else {
        no_such_handle()
    }
}
