//! Sessions, and their two process sets.

use rmpi_core::Members;

use super::{Hints, buffered};
use crate::boundary::{Length, Out, OutText};
use crate::failure::{Result, refuse};
use crate::handles::{Kind, Ref};
use crate::objects::{BufferSlot, Errhandler, Group, HandlerSlot, Info, Session};
use crate::process::{self, ThreadLevel, User};

pub(super) const WORLD_SET: &str = "mpi://WORLD";
pub(super) const SELF_SET: &str = "mpi://SELF";
const SETS: [&str; 2] = [WORLD_SET, SELF_SET];
/// MPI 4.1 renamed the key.
const LEVEL_KEYS: [&str; 2] = ["thread_level", "mpi_thread_support_level"];
pub(super) const MEMORY_KINDS: (&str, &str) = ("mpi_memory_alloc_kinds", "mpi,system");

pub fn session_init(
    info: Hints,
    errhandler: Option<Ref<Errhandler>>,
    session: Out<Ref<Session>>,
) -> Result {
    let level = match LEVEL_KEYS.iter().find_map(|key| info?.get(key)) {
        None => ThreadLevel::Multiple,
        Some(name) => match ThreadLevel::ALL
            .into_iter()
            .find(|level| level.constant().name == name)
        {
            Some(level) => level,
            None => refuse!(
                ERR_ARG,
                "info",
                "{name:?} is not one of the MPI_THREAD_ levels"
            ),
        },
    };
    let slot = HandlerSlot::default();
    errhandler.map_or(Ok(()), |handler| slot.set(Kind::Session, handler))?;
    process::join(User::Session, level)?;
    session.create(Session {
        level,
        buffer: BufferSlot::default(),
        errhandler: slot,
    })
}

pub fn session_finalize(session: Out<Ref<Session>>) -> Result {
    if process::is_forked_child() {
        return session.set_null();
    }
    buffered::flush(&session.get()?.buffer)?;
    session.free()?;
    process::leave(User::Session)
}

pub fn session_get_info(session: Ref<Session>, info_used: Out<Ref<Info>>) -> Result {
    let info = Info::of(&[MEMORY_KINDS]);
    LEVEL_KEYS
        .iter()
        .for_each(|key| info.set(key, session.level.constant().name));
    info_used.create(info)
}

/// A session heeds no hint once it is open.
pub fn session_set_info(_session: Ref<Session>, _info: Hints) -> Result {
    Ok(())
}

pub fn session_get_num_psets(
    _session: Ref<Session>,
    _info: Hints,
    npset_names: Out<usize>,
) -> Result {
    npset_names.set(SETS.len())
}

pub fn session_get_nth_pset(
    _session: Ref<Session>,
    _info: Hints,
    Length(n): Length,
    pset_len: Out<usize>,
    pset_name: OutText,
) -> Result {
    let Some(name) = SETS.get(n) else {
        refuse!(
            ERR_ARG,
            "n",
            "it is {n}, and there are {} process sets",
            SETS.len()
        );
    };
    pset_name.set_sized(name, &pset_len)
}

fn members_of(name: &str) -> Result<Members> {
    let runtime = process::runtime()?;
    if name.eq_ignore_ascii_case(WORLD_SET) {
        Ok(Members::all(runtime.size()))
    } else if name.eq_ignore_ascii_case(SELF_SET) {
        Ok(Members::from_vec(vec![runtime.me()]))
    } else {
        refuse!(
            ERR_ARG,
            "pset_name",
            "{name:?} is neither {WORLD_SET} nor {SELF_SET}"
        )
    }
}

pub fn session_get_pset_info(
    _session: Ref<Session>,
    pset_name: String,
    info: Out<Ref<Info>>,
) -> Result {
    info.create(Info::of(&[(
        "mpi_size",
        &members_of(&pset_name)?.len().to_string(),
    )]))
}

pub fn group_from_session_pset(
    session: Ref<Session>,
    pset_name: String,
    newgroup: Out<Ref<Group>>,
) -> Result {
    let core = rmpi_core::Group::new(members_of(&pset_name)?);
    newgroup.create(Group {
        core,
        session: Some(session.keep()),
    })
}
