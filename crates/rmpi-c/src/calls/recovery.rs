//! ULFM's calls, by which the survivors of a `--keep-going` job go on.

use rmpi_core::Status;

use super::communicators::derive;
use super::{Comm, OutRequest};
use crate::boundary::{Address, Out};
use crate::failure::{Result, refuse};
use crate::handles::Ref;
use crate::objects::{Group, Request};

fn give_group(comm: Comm, core: rmpi_core::Group, place: &Out<Ref<Group>>) -> Result {
    place.create(Group {
        core,
        session: comm.session.clone(),
    })
}

pub fn mpix_comm_revoke(comm: Comm) -> Result {
    comm.revoke();
    Ok(())
}

pub fn mpix_comm_is_revoked(comm: Comm, flag: Out<bool>) -> Result {
    flag.set(comm.is_revoked())
}

pub fn mpix_comm_get_failed(comm: Comm, failedgrp: Out<Ref<Group>>) -> Result {
    give_group(comm, comm.failed(), &failedgrp)
}

pub fn mpix_comm_ack_failed(comm: Comm, num_to_ack: i32, num_acked: Out<usize>) -> Result {
    let Ok(count) = usize::try_from(num_to_ack) else {
        refuse!(
            ERR_ARG,
            "num_to_ack",
            "it is {num_to_ack}, and must not be negative"
        );
    };
    num_acked.set(comm.acknowledge_failures(count).size())
}

pub fn mpix_comm_failure_ack(comm: Comm) -> Result {
    comm.acknowledge_failures(usize::MAX);
    Ok(())
}

pub fn mpix_comm_failure_get_acked(comm: Comm, failedgrp: Out<Ref<Group>>) -> Result {
    give_group(comm, comm.acknowledge_failures(0), &failedgrp)
}

/// The flag is agreed even when the call fails.
pub fn mpix_comm_agree(comm: Comm, flag: Out<i32>) -> Result {
    let agreement = comm
        .runtime()
        .block_on(comm.agree(flag.get()?.cast_unsigned()));
    flag.set(agreement.flags.cast_signed())?;
    Ok(agreement.outcome?)
}

pub fn mpix_comm_iagree(comm: Comm, flag: Address, request: OutRequest) -> Result {
    let own = flag.with_bytes(4, |bytes| bytemuck::pod_read_unaligned(bytes))?;
    let (agreeing, flag) = (comm.agree(own), flag.region(4));
    let task = comm.runtime().spawn(async move {
        let agreement = agreeing.await;
        flag.unpack(0, &agreement.flags.to_ne_bytes());
        agreement.outcome.map(|()| Status::EMPTY)
    });
    request.create(Request::once(task, comm))
}

pub fn mpix_comm_shrink(comm: Comm, newcomm: Out<Comm>) -> Result {
    derive(comm, comm.shrink(), &newcomm)
}
