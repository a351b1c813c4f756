//! Packing into the program's own bytes, natively or as external32.

use rmpi_datatype::Buffer;

use super::Comm;
use crate::boundary::{Address, Out};
use crate::failure::{Result, refuse};
use crate::handles::Ref;
use crate::objects::Type;

/// Lends `work` the `length` bytes at `position` of a stream of `size`, and moves past them.
fn advance(
    stream: Address,
    size: usize,
    position: &Out<usize>,
    length: usize,
    work: impl FnOnce(&mut [u8]),
) -> Result {
    let start = position.get()?;
    if size.checked_sub(start).is_none_or(|left| left < length) {
        refuse!(
            ERR_TRUNCATE,
            "position",
            "{length} bytes from position {start} pass the buffer's size of {size}"
        );
    }
    stream.advanced(start).with_bytes(length, work)?;
    position.set(start + length)
}

fn check_representation(datarep: &str) -> Result {
    if datarep != "external32" {
        refuse!(
            ERR_UNSUPPORTED_DATAREP,
            "datarep",
            "it is {datarep:?}, and must be \"external32\""
        );
    }
    Ok(())
}

pub fn pack(
    items: Buffer,
    outbuf: Address,
    outsize: usize,
    position: Out<usize>,
    _comm: Comm,
) -> Result {
    advance(outbuf, outsize, &position, items.bytes(), |bytes| {
        items.pack(0, bytes)
    })
}

pub fn unpack(
    inbuf: Address,
    insize: usize,
    position: Out<usize>,
    items: Buffer,
    _comm: Comm,
) -> Result {
    advance(inbuf, insize, &position, items.bytes(), |bytes| {
        items.unpack(0, bytes)
    })
}

pub fn pack_size(incount: usize, datatype: Ref<Type>, _comm: Comm, size: Out<usize>) -> Result {
    size.set(datatype.layout.size().saturating_mul(incount))
}

pub fn pack_external(
    datarep: String,
    items: Buffer,
    outbuf: Address,
    outsize: usize,
    position: Out<usize>,
) -> Result {
    check_representation(&datarep)?;
    advance(
        outbuf,
        outsize,
        &position,
        items.external32_bytes(),
        |bytes| items.pack_external32(bytes),
    )
}

pub fn unpack_external(
    datarep: String,
    inbuf: Address,
    insize: usize,
    position: Out<usize>,
    items: Buffer,
) -> Result {
    check_representation(&datarep)?;
    advance(
        inbuf,
        insize,
        &position,
        items.external32_bytes(),
        |bytes| items.unpack_external32(bytes),
    )
}

pub fn pack_external_size(
    datarep: String,
    incount: usize,
    datatype: Ref<Type>,
    size: Out<usize>,
) -> Result {
    check_representation(&datarep)?;
    size.set(datatype.layout.external32_size().saturating_mul(incount))
}
