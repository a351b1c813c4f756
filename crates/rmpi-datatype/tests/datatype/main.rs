//! Datatypes against a type map that is spelled out element by element.
#![allow(unsafe_code)]

mod arrays;
mod bounds;
mod external32;
mod layouts;
mod model;
mod reductions;

use rmpi_datatype::{Buffer, Builtin, Datatype};

fn of(builtin: Builtin) -> Datatype {
    Datatype::builtin(builtin)
}

/// As many items as `packed` holds, in memory of their own.
fn filled(datatype: &Datatype, packed: &[u8]) -> Buffer {
    let buffer = Buffer::scratch(packed.len() / datatype.size(), datatype);
    buffer.unpack(0, packed);
    buffer
}
