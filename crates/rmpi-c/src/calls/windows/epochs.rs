//! Synchronisation on windows.

use rmpi_core::Rank;
use rmpi_core::rma::{LockKind, Locking};

use super::Win;
use crate::boundary::Out;
use crate::failure::{Result, refuse};
use crate::handles::Ref;
use crate::objects::Group;
use crate::{Constant, mpi};

/// Refuses any assertion but those `allowed`. They are promises, which a call may ignore.
#[inline]
fn check(assert: i32, allowed: &[Constant]) -> Result {
    if allowed.iter().fold(assert, |rest, flag| rest & !flag.int()) != 0 {
        let names: Vec<_> = allowed.iter().map(|flag| flag.name).collect();
        refuse!(
            ERR_ASSERT,
            "assert",
            "it is {assert}, but this call takes only {}",
            names.join(", ")
        );
    }
    Ok(())
}

#[inline]
fn locking(assert: i32) -> Result<Locking> {
    check(assert, &[mpi::MODE_NOCHECK])?;
    Ok(if assert == 0 {
        Locking::Real
    } else {
        Locking::Assumed
    })
}

pub fn win_fence(assert: i32, win: Win) -> Result {
    check(
        assert,
        &[
            mpi::MODE_NOSTORE,
            mpi::MODE_NOPUT,
            mpi::MODE_NOPRECEDE,
            mpi::MODE_NOSUCCEED,
        ],
    )?;
    Ok(win.fence(assert & mpi::MODE_NOSUCCEED.int() == 0)?)
}

pub fn win_post(group: Ref<Group>, assert: i32, win: Win) -> Result {
    check(
        assert,
        &[mpi::MODE_NOCHECK, mpi::MODE_NOSTORE, mpi::MODE_NOPUT],
    )?;
    Ok(win.post(&group)?)
}

pub fn win_start(group: Ref<Group>, assert: i32, win: Win) -> Result {
    check(assert, &[mpi::MODE_NOCHECK])?;
    Ok(win.start(&group)?)
}

pub fn win_complete(win: Win) -> Result {
    Ok(win.complete()?)
}

pub fn win_wait(win: Win) -> Result {
    Ok(win.wait()?)
}

pub fn win_test(win: Win, flag: Out<bool>) -> Result {
    flag.set(win.test()?)
}

pub fn win_lock(lock_type: i32, rank: Rank, assert: i32, win: Win) -> Result {
    let kind = match lock_type {
        _ if mpi::LOCK_SHARED.is(lock_type) => LockKind::Shared,
        _ if mpi::LOCK_EXCLUSIVE.is(lock_type) => LockKind::Exclusive,
        _ => refuse!(
            ERR_LOCKTYPE,
            "lock_type",
            "{lock_type} is neither MPI_LOCK_SHARED nor MPI_LOCK_EXCLUSIVE"
        ),
    };
    Ok(win.lock(rank, kind, locking(assert)?)?)
}

pub fn win_unlock(rank: Rank, win: Win) -> Result {
    Ok(win.unlock(rank)?)
}

pub fn win_lock_all(assert: i32, win: Win) -> Result {
    Ok(win.lock_all(locking(assert)?)?)
}

pub fn win_unlock_all(win: Win) -> Result {
    Ok(win.unlock_all()?)
}

#[inline]
pub fn win_flush(rank: Rank, win: Win) -> Result {
    Ok(win.flush(rank)?)
}

#[inline]
pub fn win_flush_local(rank: Rank, win: Win) -> Result {
    Ok(win.flush_local(rank)?)
}

pub fn win_flush_all(win: Win) -> Result {
    Ok(win.flush_all()?)
}

pub fn win_flush_local_all(win: Win) -> Result {
    Ok(win.flush_local_all()?)
}

pub fn win_sync(win: Win) -> Result {
    win.sync();
    Ok(())
}
