//! Views, and the data representations that they name.

use std::sync::Mutex;

use rmpi_core::io::{Representation, View};
use rmpi_datatype::{Block, Datatype, Field, Layout};
use rmpi_job::locked;

use super::{file_set_info, wait};
use crate::boundary::{Address, Function, Out, OutText};
use crate::calls::Hints;
use crate::failure::{Result, refuse};
use crate::handles::{Owned, Ref};
use crate::mpi;
use crate::objects::Type;
use crate::objects::file::{File, ViewArguments};

/// The program's own names for the native representation.
static REGISTERED: Mutex<Vec<String>> = Mutex::new(Vec::new());

fn representation(datarep: &str, registered: &[String]) -> Option<Representation> {
    match datarep.to_ascii_lowercase().as_str() {
        "native" | "internal" => Some(Representation::Native),
        "external32" => Some(Representation::External32),
        _ => registered
            .iter()
            .any(|name| name == datarep)
            .then_some(Representation::Native),
    }
}

pub fn register_datarep(
    datarep: String,
    read: Option<Function>,
    write: Option<Function>,
    _extent: Function,
    _state: Address,
) -> Result {
    let (limit, mut registered) = (mpi::MAX_DATAREP_STRING.size(), locked(&REGISTERED));
    if !(1..limit).contains(&datarep.len()) {
        refuse!(
            ERR_ARG,
            "datarep",
            "a name must have from 1 to {} bytes",
            limit - 1
        );
    }
    if representation(&datarep, &registered).is_some() {
        refuse!(ERR_DUP_DATAREP, "datarep", "{datarep:?} is defined already");
    }
    if read.or(write).is_some() {
        refuse!(
            ERR_CONVERSION,
            "datarep",
            "rmpi does not call conversion functions: convert the data before writing, or use external32"
        );
    }
    registered.push(datarep);
    Ok(())
}

pub fn register_datarep_c(
    datarep: String,
    read: Option<Function>,
    write: Option<Function>,
    extent: Function,
    state: Address,
) -> Result {
    register_datarep(datarep, read, write, extent, state)
}

pub fn file_set_view(
    fh: Ref<File>,
    disp: i64,
    etype: Ref<Type>,
    filetype: Ref<Type>,
    datarep: String,
    info: Hints,
) -> Result {
    let Some(representation) = representation(&datarep, &locked(&REGISTERED)) else {
        refuse!(
            ERR_UNSUPPORTED_DATAREP,
            "datarep",
            "{datarep:?} is not native, internal, external32 or a registered name"
        );
    };
    let displacement = match u64::try_from(disp) {
        Ok(displacement) => displacement,
        _ if mpi::DISPLACEMENT_CURRENT.is(disp) && fh.core.mode().sequential => {
            wait(&fh, fh.core.shared_displacement())?
        }
        _ => refuse!(
            ERR_ARG,
            "disp",
            "it cannot be negative, and MPI_DISPLACEMENT_CURRENT needs MPI_MODE_SEQUENTIAL"
        ),
    };
    let (unit, tile) = (
        in_file(&etype, representation)?,
        in_file(&filetype, representation)?,
    );
    wait(
        &fh,
        fh.core
            .set_view(View::new(displacement, &unit, tile, representation)),
    )?;
    let (etype, filetype) = (etype.keep(), filetype.keep());
    *locked(&fh.view) = ViewArguments {
        etype,
        filetype,
        datarep,
        representation,
    };
    file_set_info(fh, info)
}

pub fn file_get_view(
    fh: Ref<File>,
    disp: Out<i64>,
    etype: Out<Ref<Type>>,
    filetype: Out<Ref<Type>>,
    datarep: OutText,
) -> Result {
    let given = |kept: &Owned<Type>| {
        if kept.is_predefined() {
            **kept
        } else {
            kept.give()
        }
    };
    let view = locked(&fh.view);
    disp.set(fh.core.view().displacement() as i64)?;
    datarep.set(&view.datarep, mpi::MAX_DATAREP_STRING.size())?;
    etype.set(given(&view.etype))?;
    filetype.set(given(&view.filetype))
}

pub fn file_get_type_extent(fh: Ref<File>, datatype: Ref<Type>, extent: Out<isize>) -> Result {
    let representation = locked(&fh.view).representation;
    extent.set(in_file(&datatype, representation)?.extent())
}

/// The type as a file holds it. Where an element is shorter there, displacements that the program
/// gave in items shrink with it, and those that it gave in bytes stay.
fn in_file(datatype: &Type, representation: Representation) -> Result<Datatype> {
    let Type { layout, recipe, .. } = datatype;
    if representation == Representation::Native || layout.external32_size() == layout.size() {
        return Ok(layout.clone());
    }
    if recipe.datatypes.is_empty() {
        return Ok(Datatype::BYTE.contiguous(layout.external32_size())?);
    }
    let replacement =
        |part: &Owned<Type>| Ok((part.layout.clone(), in_file(part, representation)?));
    let parts: Vec<_> = recipe
        .datatypes
        .iter()
        .map(replacement)
        .collect::<Result<_>>()?;
    let in_items = [
        mpi::COMBINER_CONTIGUOUS,
        mpi::COMBINER_VECTOR,
        mpi::COMBINER_INDEXED,
        mpi::COMBINER_INDEXED_BLOCK,
        mpi::COMBINER_SUBARRAY,
        mpi::COMBINER_DARRAY,
    ];
    let (old, new) = (parts[0].0.extent(), parts[0].1.extent());
    let scales = in_items.contains(&recipe.combiner) && old != 0;
    rebuilt(layout, &parts, &|bytes| {
        if scales { bytes / old * new } else { bytes }
    })
}

/// `datatype` with each of `parts` replaced, and every displacement above them scaled.
fn rebuilt(
    datatype: &Datatype,
    parts: &[(Datatype, Datatype)],
    scale: &dyn Fn(isize) -> isize,
) -> Result<Datatype> {
    if let Some((_, replacement)) = parts.iter().find(|(part, _)| part == datatype) {
        return Ok(replacement.clone());
    }
    let Some(mut layout) = datatype.layout().cloned() else {
        return Ok(datatype.clone());
    };
    let renew = |item: &mut Datatype| rebuilt(item, parts, scale).map(|renewed| *item = renewed);
    match &mut layout {
        Layout::Vector { stride, item, .. } => {
            *stride = scale(*stride);
            renew(item)?;
        }
        Layout::Indexed { blocks, item } => {
            blocks
                .iter_mut()
                .for_each(|Block { displacement, .. }| *displacement = scale(*displacement));
            renew(item)?;
        }
        Layout::Struct(fields) => {
            for Field {
                displacement,
                datatype,
                ..
            } in fields
            {
                *displacement = scale(*displacement);
                renew(datatype)?;
            }
        }
        Layout::Resized {
            lower_bound,
            extent,
            item,
        } => {
            (*lower_bound, *extent) = (scale(*lower_bound), scale(*extent));
            renew(item)?;
        }
    }
    Ok(Datatype::from_layout(layout)?)
}
