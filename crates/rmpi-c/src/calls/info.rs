//! Info objects.

use crate::boundary::{Address, Length, Out, OutText};
use crate::failure::{Result, refuse};
use crate::handles::Ref;
use crate::objects::Info;
use crate::{Abi, mpi};

/// Open MPI's limit counts the final null.
pub(super) fn longest_key() -> usize {
    mpi::MAX_INFO_KEY.size() - usize::from(Abi::ours() == Abi::OpenMpi)
}

fn check_key(key: &str) -> Result {
    let limit = longest_key();
    if key.is_empty() || key.len() > limit {
        refuse!(
            ERR_INFO_KEY,
            "key",
            "it has {} bytes, and must have 1 to {limit}",
            key.len()
        );
    }
    Ok(())
}

fn find(info: Ref<Info>, key: &str, flag: &Out<bool>) -> Result<Option<String>> {
    check_key(key)?;
    let value = info.get(key);
    flag.set(value.is_some())?;
    Ok(value)
}

pub fn info_create(info: Out<Ref<Info>>) -> Result {
    info.create(Info::default())
}

pub fn info_create_env(_argc: i32, _argv: Address, info: Out<Ref<Info>>) -> Result {
    info.create(Info::environment())
}

pub fn info_dup(info: Ref<Info>, newinfo: Out<Ref<Info>>) -> Result {
    newinfo.create(Info::clone(&info))
}

pub fn info_free(info: Out<Ref<Info>>) -> Result {
    if info.handle().is(mpi::INFO_ENV) {
        refuse!(ERR_INFO, "info", "MPI_INFO_ENV cannot be freed");
    }
    info.free()
}

pub fn info_set(info: Ref<Info>, key: String, value: String) -> Result {
    check_key(&key)?;
    let limit = mpi::MAX_INFO_VAL.size();
    if value.len() > limit {
        refuse!(
            ERR_INFO_VALUE,
            "value",
            "it has {} bytes, and the limit is {limit}",
            value.len()
        );
    }
    info.set(&key, &value);
    Ok(())
}

pub fn info_delete(info: Ref<Info>, key: String) -> Result {
    check_key(&key)?;
    if !info.remove(&key) {
        refuse!(ERR_INFO_NOKEY, "key", "{key:?} is not set");
    }
    Ok(())
}

pub fn info_get(
    info: Ref<Info>,
    key: String,
    Length(valuelen): Length,
    value: OutText,
    flag: Out<bool>,
) -> Result {
    find(info, &key, &flag)?.map_or(Ok(()), |found| value.set(&found, valuelen + 1).map(drop))
}

pub fn info_get_string(
    info: Ref<Info>,
    key: String,
    buflen: Out<usize>,
    value: OutText,
    flag: Out<bool>,
) -> Result {
    find(info, &key, &flag)?.map_or(Ok(()), |found| value.set_sized(&found, &buflen))
}

pub fn info_get_valuelen(
    info: Ref<Info>,
    key: String,
    valuelen: Out<usize>,
    flag: Out<bool>,
) -> Result {
    find(info, &key, &flag)?.map_or(Ok(()), |found| valuelen.set(found.len()))
}

pub fn info_get_nkeys(info: Ref<Info>, nkeys: Out<usize>) -> Result {
    nkeys.set(info.key_count())
}

pub fn info_get_nthkey(info: Ref<Info>, Length(n): Length, key: OutText) -> Result {
    match info.key(n) {
        Some(found) => key.set(&found, longest_key() + 1).map(drop),
        None => refuse!(
            ERR_ARG,
            "n",
            "it is {n}, and there are {} keys",
            info.key_count()
        ),
    }
}
