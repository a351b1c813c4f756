//! Reading and writing statuses.

use crate::boundary::{CStatus, Out};
use crate::failure::{Result, refuse};
use crate::handles::Ref;
use crate::mpi;
use crate::objects::Type;

pub fn get_count(status: CStatus, datatype: Ref<Type>, count: Out<Option<usize>>) -> Result {
    let (bytes, size) = (status.bytes(), datatype.layout.size());
    count.set(bytes.is_multiple_of(size).then(|| bytes / size.max(1)))
}

pub fn get_elements(status: CStatus, datatype: Ref<Type>, count: Out<Option<usize>>) -> Result {
    count.set(datatype.layout.elements_in(status.bytes()))
}

pub fn status_set_elements(status: CStatus, datatype: Ref<Type>, count: usize) -> Result {
    let Some(bytes) = datatype.layout.bytes_of_elements(count) else {
        refuse!(
            ERR_COUNT,
            "count",
            "no message of this datatype has {count} elements"
        );
    };
    status.set_hidden(bytes, status.is_cancelled());
    Ok(())
}

pub fn test_cancelled(status: CStatus, flag: Out<bool>) -> Result {
    flag.set(status.is_cancelled())
}

pub fn status_set_cancelled(status: CStatus, flag: bool) -> Result {
    status.set_hidden(status.bytes(), flag);
    Ok(())
}

pub fn status_get_source(status: CStatus, source: Out<i32>) -> Result {
    source.set(status.field(mpi::F_SOURCE))
}

pub fn status_get_tag(status: CStatus, tag: Out<i32>) -> Result {
    tag.set(status.field(mpi::F_TAG))
}

pub fn status_get_error(status: CStatus, error: Out<i32>) -> Result {
    error.set(status.field(mpi::F_ERROR))
}

pub fn status_set_source(status: CStatus, source: i32) -> Result {
    status.set_field(mpi::F_SOURCE, source);
    Ok(())
}

pub fn status_set_tag(status: CStatus, tag: i32) -> Result {
    status.set_field(mpi::F_TAG, tag);
    Ok(())
}

pub fn status_set_error(status: CStatus, error: i32) -> Result {
    status.set_field(mpi::F_ERROR, error);
    Ok(())
}

/// A status has one layout in every language.
pub fn status_c2f(from: CStatus, to: CStatus) -> Result {
    to.copy_from(from);
    Ok(())
}
