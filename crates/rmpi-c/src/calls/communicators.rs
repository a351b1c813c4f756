//! Making, freeing and asking about communicators.

use rmpi_core::{Rank, Similarity, Status, Tag};

use super::sessions::{MEMORY_KINDS, SELF_SET, WORLD_SET};
use super::{Comm, Hints, OutRequest, buffered};
use crate::boundary::{Out, OutText, Value};
use crate::failure::{Result, refuse};
use crate::handles::{Kind, Ref};
use crate::locality::{self, Resource};
use crate::objects::{Communicator, Errhandler, Group, Info, Request};
use crate::{mpi, process};

const RESOURCE_KEY: &str = "mpi_hw_resource_type";

/// The hints that a communicator keeps. They promise things that rmpi does not need to know.
const ASSERTIONS: [&str; 5] = [
    "mpi_assert_no_any_tag",
    "mpi_assert_no_any_source",
    "mpi_assert_exact_length",
    "mpi_assert_allow_overtaking",
    "mpi_assert_strict_persistent_collective_ordering",
];

/// Runs one of the core's constructors, and gives the program the result, if this rank has one.
pub(super) fn derive<C: Into<Option<rmpi_core::Comm>>>(
    parent: Comm,
    making: impl Future<Output = rmpi_core::Result<C>>,
    newcomm: &Out<Comm>,
) -> Result {
    newcomm.set_null()?;
    match parent.runtime().block_on(making)?.into() {
        Some(core) => newcomm.create(parent.child(core)),
        None => Ok(()),
    }
}

#[inline]
pub fn comm_rank(comm: Comm, rank: Out<Rank>) -> Result {
    rank.set(comm.rank())
}

#[inline]
pub fn comm_size(comm: Comm, size: Out<usize>) -> Result {
    size.set(comm.size())
}

pub fn comm_group(comm: Comm, group: Out<Ref<Group>>) -> Result {
    group.create(Group {
        core: comm.group().clone(),
        session: comm.session.clone(),
    })
}

pub fn comm_test_inter(comm: Comm, flag: Out<bool>) -> Result {
    flag.set(comm.is_inter())
}

fn remote_group(comm: &Communicator) -> Result<&rmpi_core::Group> {
    match comm.remote_group() {
        Some(group) => Ok(group),
        None => refuse!(ERR_COMM, "comm", "it is not an intercommunicator"),
    }
}

pub fn comm_remote_size(comm: Comm, size: Out<usize>) -> Result {
    size.set(remote_group(&comm)?.size())
}

pub fn comm_remote_group(comm: Comm, group: Out<Ref<Group>>) -> Result {
    group.create(Group {
        core: remote_group(&comm)?.clone(),
        session: comm.session.clone(),
    })
}

pub fn comm_compare(comm1: Comm, comm2: Comm, result: Out<Similarity>) -> Result {
    result.set(comm1.compare(&comm2))
}

pub fn comm_set_name(comm: Comm, comm_name: String) -> Result {
    comm.name.set(&comm_name)
}

pub fn comm_get_name(comm: Option<Comm>, comm_name: OutText, resultlen: Out<usize>) -> Result {
    match comm {
        Some(comm) => comm.name.get(&comm_name, &resultlen),
        None => comm_name.set_limited(mpi::COMM_NULL.name, mpi::MAX_OBJECT_NAME, &resultlen),
    }
}

fn keep_assertions(kept: &Info, info: Hints) {
    for key in ASSERTIONS {
        if let Some(value) = info
            .and_then(|info| info.get(key))
            .filter(|value| value == "true" || value == "false")
        {
            kept.set(key, &value);
        }
    }
}

pub fn comm_set_info(comm: Comm, info: Hints) -> Result {
    keep_assertions(&comm.hints, info);
    Ok(())
}

pub fn comm_get_info(comm: Comm, info_used: Out<Ref<Info>>) -> Result {
    let info = Info::of(&[MEMORY_KINDS]);
    let nameable = ASSERTIONS
        .iter()
        .filter(|key| key.len() <= super::info::longest_key());
    nameable.for_each(|key| info.set(key, "false"));
    info.update(&comm.hints);
    info_used.create(info)
}

pub fn comm_dup(comm: Comm, newcomm: Out<Comm>) -> Result {
    comm_dup_with_info(comm, None, newcomm)
}

pub fn comm_dup_with_info(comm: Comm, info: Hints, newcomm: Out<Comm>) -> Result {
    newcomm.set_null()?;
    let mut copy = comm.child(comm.runtime().block_on(comm.duplicate())?);
    copy.attributes = comm.attributes.copy(comm.handle())?;
    keep_assertions(&copy.hints, info);
    newcomm.create(copy)
}

pub fn comm_idup(comm: Comm, newcomm: Out<Comm>, request: OutRequest) -> Result {
    comm_idup_with_info(comm, None, newcomm, request)
}

pub fn comm_idup_with_info(
    comm: Comm,
    info: Hints,
    newcomm: Out<Comm>,
    request: OutRequest,
) -> Result {
    // The copy takes the parent's state as it is now, and the core's part when that is ready.
    // Programs such as mpi4py set its error handler without waiting for that.
    let mut copy = comm.child(rmpi_core::Comm::clone(&comm));
    copy.is_from_idup = true;
    copy.attributes = comm.attributes.copy(comm.handle())?;
    keep_assertions(&copy.hints, info);
    newcomm.create(copy)?;
    let copy = newcomm.get()?.keep();
    let duplicate = comm.duplicate();
    let making = comm.runtime().spawn(async move {
        let made = duplicate.await?;
        copy.duplicated.get_or_init(|| made);
        Ok(Status::EMPTY)
    });
    request.create(Request::once(making, comm))
}

pub fn comm_split(comm: Comm, color: i32, key: i32, newcomm: Out<Comm>) -> Result {
    if color < 0 && !mpi::UNDEFINED.is(color) {
        refuse!(
            ERR_ARG,
            "color",
            "it is {color}, and must be MPI_UNDEFINED or not negative"
        );
    }
    derive(
        comm,
        comm.split((color >= 0).then_some(color), key),
        &newcomm,
    )
}

pub fn comm_split_type(
    comm: Comm,
    split_type: i32,
    key: i32,
    info: Hints,
    newcomm: Out<Comm>,
) -> Result {
    let hint = |key| info.and_then(|info| info.get(key));
    let runtime = comm.runtime();
    let named = |key| hint(key).and_then(|name| Resource::named(&name));
    let color = if mpi::COMM_TYPE_SHARED.is(split_type) {
        let narrower = named("shmem_topo").filter(|it| matches!(it, Resource::Part(_)));
        (narrower.and_then(|it| it.color(&comm))).or_else(|| Resource::Host.color(&comm))
    } else if let Some(resource) = Resource::of_open_mpi(split_type) {
        resource.color_by_first_cpu(&comm)
    } else if mpi::COMM_TYPE_HW_GUIDED.is(split_type)
        || mpi::COMM_TYPE_RESOURCE_GUIDED.is(split_type)
    {
        match (named(RESOURCE_KEY), hint("mpi_pset_name").as_deref()) {
            (Some(resource), _) => resource.color(&comm),
            (_, Some(WORLD_SET)) => Some(comm.color_of(|peer| peer.index() < runtime.size())),
            (_, Some(SELF_SET)) => Some(comm.color_of(|peer| peer == runtime.me())),
            _ => None,
        }
    } else if mpi::COMM_TYPE_HW_UNGUIDED.is(split_type) {
        let making = async {
            let found = locality::split_unguided(&comm, key).await?;
            if let (Some(info), Some((_, name))) = (info, &found) {
                info.set(RESOURCE_KEY, name);
            }
            Ok(found.map(|(part, _)| part))
        };
        return derive(comm, making, &newcomm);
    } else if mpi::UNDEFINED.is(split_type) {
        None
    } else {
        refuse!(
            ERR_ARG,
            "split_type",
            "{split_type} is not one of the MPI_COMM_TYPE_ kinds"
        );
    };
    derive(comm, comm.split(color, key), &newcomm)
}

pub fn comm_create(comm: Comm, group: Ref<Group>, newcomm: Out<Comm>) -> Result {
    derive(comm, comm.create(&group), &newcomm)
}

pub fn comm_create_group(comm: Comm, group: Ref<Group>, tag: Tag, newcomm: Out<Comm>) -> Result {
    derive(comm, comm.create_group(&group, tag), &newcomm)
}

pub fn intercomm_create(
    local: Comm,
    local_leader: Rank,
    peer_comm: Value,
    remote_leader: Value,
    tag: Value,
    newintercomm: Out<Comm>,
) -> Result {
    // The other three arguments mean something only at the leader.
    let (bridge, remote_leader, tag): (Option<Comm>, _, _) = match local.rank() == local_leader {
        true => (Some(peer_comm.get()?), remote_leader.get()?, tag.get()?),
        false => (None, Rank(0), tag.get().unwrap_or(Tag(0))),
    };
    let bridge = bridge.as_deref().map(|bridge| &**bridge);
    derive(
        local,
        local.intercomm(local_leader, bridge, remote_leader, tag),
        &newintercomm,
    )
}

pub fn intercomm_merge(intercomm: Comm, high: bool, newintracomm: Out<Comm>) -> Result {
    derive(intercomm, intercomm.merge(high), &newintracomm)
}

/// Gives the program a communicator that has no parent.
fn adopt(
    core: Option<rmpi_core::Comm>,
    group: Ref<Group>,
    info: Hints,
    errhandler: Option<Ref<Errhandler>>,
    newcomm: &Out<Comm>,
) -> Result {
    let Some(core) = core else {
        return newcomm.set_null();
    };
    let comm = Communicator {
        session: group.session.clone(),
        ..Communicator::new(core)
    };
    errhandler.map_or(Ok(()), |handler| comm.errhandler.set(Kind::Comm, handler))?;
    keep_assertions(&comm.hints, info);
    newcomm.create(comm)
}

pub fn comm_create_from_group(
    group: Ref<Group>,
    stringtag: String,
    info: Hints,
    errhandler: Option<Ref<Errhandler>>,
    newcomm: Out<Comm>,
) -> Result {
    let runtime = process::runtime()?;
    let core = runtime.block_on(rmpi_core::Comm::from_group(runtime, &group, &stringtag))?;
    adopt(core, group, info, errhandler, &newcomm)
}

pub fn intercomm_create_from_groups(
    local: Ref<Group>,
    local_leader: Rank,
    remote: Ref<Group>,
    remote_leader: Rank,
    stringtag: String,
    info: Hints,
    errhandler: Option<Ref<Errhandler>>,
    newintercomm: Out<Comm>,
) -> Result {
    let runtime = process::runtime()?;
    let making = rmpi_core::Comm::intercomm_from_groups(
        runtime,
        &local,
        local_leader,
        &remote,
        remote_leader,
        &stringtag,
    );
    adopt(
        runtime.block_on(making)?,
        local,
        info,
        errhandler,
        &newintercomm,
    )
}

pub fn comm_free(place: Out<Comm>) -> Result {
    let comm = place.get()?;
    if comm.handle().is_predefined() {
        refuse!(
            ERR_COMM,
            "comm",
            "MPI_COMM_WORLD and MPI_COMM_SELF cannot be freed"
        );
    }
    prepare_to_free(comm)?;
    place.free()
}

pub(crate) fn prepare_to_free(comm: Comm) -> Result {
    comm.attributes.clear(comm.handle())?;
    buffered::flush(&comm.buffer)?;
    super::dynamic::note_freed(comm.handle());
    Ok(())
}

pub fn mpix_comm_test_threadcomm(_comm: Comm, flag: Out<bool>) -> Result {
    flag.set(false)
}
