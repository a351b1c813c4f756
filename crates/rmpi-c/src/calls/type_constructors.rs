//! Making datatypes.

use rmpi_datatype::{Datatype, Distribution, Order};

use crate::boundary::{Array, Length, Out};
use crate::failure::{Result, refuse};
use crate::handles::Ref;
use crate::objects::{HasAttributes, Recipe, Type};
use crate::{Constant, mpi};

pub(super) type NewType = Out<Ref<Type>>;

/// Notes a constructor's arguments. The large-count forms keep counts and addresses in a list apart.
struct Arguments {
    recipe: Recipe,
    large: bool,
}

impl Arguments {
    fn of(combiner: Constant, large: bool) -> Arguments {
        Arguments {
            recipe: Recipe::new(combiner),
            large,
        }
    }

    fn integers(mut self, values: &[i32]) -> Arguments {
        self.recipe.integers.extend(values);
        self
    }

    fn counts(self, values: &[usize]) -> Arguments {
        self.offsets(
            &values
                .iter()
                .map(|&value| value as isize)
                .collect::<Vec<_>>(),
        )
    }

    /// Displacements in items.
    fn offsets(mut self, values: &[isize]) -> Arguments {
        match self.large {
            true => self.recipe.large_counts.extend(values),
            false => self
                .recipe
                .integers
                .extend(values.iter().map(|&value| value as i32)),
        }
        self
    }

    fn addresses(mut self, values: &[isize]) -> Arguments {
        match self.large {
            true => self.recipe.large_counts.extend(values),
            false => self.recipe.addresses.extend(values),
        }
        self
    }

    fn make(mut self, parts: &[Ref<Type>], layout: Datatype, newtype: &NewType) -> Result {
        self.recipe.datatypes = parts.iter().map(|part| part.keep()).collect();
        newtype.create(Type::new(layout, self.recipe))
    }
}

fn lengths(array: &Array<Length>, count: usize) -> Result<Vec<usize>> {
    Ok(array
        .to_vec(count)?
        .into_iter()
        .map(|Length(length)| length)
        .collect())
}

pub fn type_contiguous(count: usize, old: Ref<Type>, newtype: NewType, large: bool) -> Result {
    let layout = old.layout.contiguous(count)?;
    Arguments::of(mpi::COMBINER_CONTIGUOUS, large)
        .counts(&[count])
        .make(&[old], layout, &newtype)
}

pub fn type_vector(
    count: usize,
    Length(length): Length,
    stride: isize,
    old: Ref<Type>,
    newtype: NewType,
    large: bool,
) -> Result {
    let arguments = Arguments::of(mpi::COMBINER_VECTOR, large)
        .counts(&[count, length])
        .offsets(&[stride]);
    arguments.make(&[old], old.layout.vector(count, length, stride)?, &newtype)
}

pub fn type_create_hvector(
    count: usize,
    Length(length): Length,
    stride: isize,
    old: Ref<Type>,
    newtype: NewType,
    large: bool,
) -> Result {
    let arguments = Arguments::of(mpi::COMBINER_HVECTOR, large)
        .counts(&[count, length])
        .addresses(&[stride]);
    arguments.make(&[old], old.layout.hvector(count, length, stride)?, &newtype)
}

pub fn type_indexed(
    count: usize,
    blocks: Array<Length>,
    places: Array<isize>,
    old: Ref<Type>,
    newtype: NewType,
    large: bool,
) -> Result {
    let (blocks, places) = (lengths(&blocks, count)?, places.to_vec(count)?);
    let arguments = Arguments::of(mpi::COMBINER_INDEXED, large)
        .counts(&[count])
        .counts(&blocks)
        .offsets(&places);
    arguments.make(
        &[old],
        old.layout.indexed(blocks.into_iter().zip(places))?,
        &newtype,
    )
}

pub fn type_create_hindexed(
    count: usize,
    blocks: Array<Length>,
    places: Array<isize>,
    old: Ref<Type>,
    newtype: NewType,
    large: bool,
) -> Result {
    let (blocks, places) = (lengths(&blocks, count)?, places.to_vec(count)?);
    let arguments = Arguments::of(mpi::COMBINER_HINDEXED, large)
        .counts(&[count])
        .counts(&blocks)
        .addresses(&places);
    arguments.make(
        &[old],
        old.layout.hindexed(blocks.into_iter().zip(places))?,
        &newtype,
    )
}

pub fn type_create_indexed_block(
    count: usize,
    Length(length): Length,
    places: Array<isize>,
    old: Ref<Type>,
    newtype: NewType,
    large: bool,
) -> Result {
    let places = places.to_vec(count)?;
    let arguments = Arguments::of(mpi::COMBINER_INDEXED_BLOCK, large)
        .counts(&[count, length])
        .offsets(&places);
    arguments.make(
        &[old],
        old.layout
            .indexed(places.into_iter().map(|place| (length, place)))?,
        &newtype,
    )
}

pub fn type_create_hindexed_block(
    count: usize,
    Length(length): Length,
    places: Array<isize>,
    old: Ref<Type>,
    newtype: NewType,
    large: bool,
) -> Result {
    let places = places.to_vec(count)?;
    let arguments = Arguments::of(mpi::COMBINER_HINDEXED_BLOCK, large)
        .counts(&[count, length])
        .addresses(&places);
    arguments.make(
        &[old],
        old.layout
            .hindexed(places.into_iter().map(|place| (length, place)))?,
        &newtype,
    )
}

pub fn type_create_struct(
    count: usize,
    blocks: Array<Length>,
    places: Array<isize>,
    types: Array<Ref<Type>>,
    newtype: NewType,
    large: bool,
) -> Result {
    let (blocks, places, types) = (
        lengths(&blocks, count)?,
        places.to_vec(count)?,
        types.to_vec(count)?,
    );
    let fields =
        (0..count).map(|field| (blocks[field], places[field], types[field].layout.clone()));
    let arguments = Arguments::of(mpi::COMBINER_STRUCT, large)
        .counts(&[count])
        .counts(&blocks)
        .addresses(&places);
    arguments.make(&types, Datatype::structure(fields)?, &newtype)
}

pub fn type_create_resized(
    old: Ref<Type>,
    lb: isize,
    extent: isize,
    newtype: NewType,
    large: bool,
) -> Result {
    let arguments = Arguments::of(mpi::COMBINER_RESIZED, large).addresses(&[lb, extent]);
    arguments.make(&[old], old.layout.resized(lb, extent)?, &newtype)
}

fn array_order(order: i32) -> Result<Order> {
    match order {
        _ if mpi::ORDER_C.is(order) => Ok(Order::C),
        _ if mpi::ORDER_FORTRAN.is(order) => Ok(Order::Fortran),
        _ => refuse!(
            ERR_ARG,
            "order",
            "{order} is neither MPI_ORDER_C nor MPI_ORDER_FORTRAN"
        ),
    }
}

pub fn type_create_subarray(
    Length(ndims): Length,
    sizes: Array<Length>,
    subsizes: Array<Length>,
    starts: Array<Length>,
    order: i32,
    old: Ref<Type>,
    newtype: NewType,
    large: bool,
) -> Result {
    let (sizes, subsizes, starts) = (
        lengths(&sizes, ndims)?,
        lengths(&subsizes, ndims)?,
        lengths(&starts, ndims)?,
    );
    let layout = old
        .layout
        .subarray(&sizes, &subsizes, &starts, array_order(order)?)?;
    let arguments = Arguments::of(mpi::COMBINER_SUBARRAY, large).integers(&[ndims as i32]);
    arguments
        .counts(&[sizes, subsizes, starts].concat())
        .integers(&[order])
        .make(&[old], layout, &newtype)
}

fn distribution(kind: i32, argument: i32) -> Result<Distribution> {
    if mpi::DISTRIBUTE_NONE.is(kind) {
        return Ok(Distribution::None);
    }
    let block = match argument {
        _ if mpi::DISTRIBUTE_DFLT_DARG.is(argument) => None,
        1.. => Some(argument as usize),
        _ => refuse!(
            ERR_ARG,
            "array_of_dargs",
            "{argument} is not a length of a block"
        ),
    };
    match kind {
        _ if mpi::DISTRIBUTE_BLOCK.is(kind) => Ok(Distribution::Block(block)),
        _ if mpi::DISTRIBUTE_CYCLIC.is(kind) => Ok(Distribution::Cyclic(block)),
        _ => refuse!(
            ERR_ARG,
            "array_of_distribs",
            "{kind} is not one of the MPI_DISTRIBUTE_ kinds"
        ),
    }
}

pub fn type_create_darray(
    Length(size): Length,
    Length(rank): Length,
    Length(ndims): Length,
    gsizes: Array<Length>,
    distribs: Array<i32>,
    dargs: Array<i32>,
    psizes: Array<Length>,
    order: i32,
    old: Ref<Type>,
    newtype: NewType,
    large: bool,
) -> Result {
    let (sizes, grid) = (lengths(&gsizes, ndims)?, lengths(&psizes, ndims)?);
    let (distribs, dargs) = (distribs.to_vec(ndims)?, dargs.to_vec(ndims)?);
    let dealt = distribs
        .iter()
        .zip(&dargs)
        .map(|(&kind, &argument)| distribution(kind, argument));
    let dealt = dealt.collect::<Result<Vec<_>>>()?;
    let layout = old
        .layout
        .darray(size, rank, &sizes, &dealt, &grid, array_order(order)?)?;
    let grid = grid.into_iter().map(|length| length as i32).collect();
    Arguments::of(mpi::COMBINER_DARRAY, large)
        .integers(&[size, rank, ndims].map(|value| value as i32))
        .counts(&sizes)
        .integers(&[distribs, dargs, grid, vec![order]].concat())
        .make(&[old], layout, &newtype)
}

pub fn type_dup(old: Ref<Type>, newtype: NewType) -> Result {
    newtype.set_null()?;
    let attributes = old.attributes().copy(old.handle())?;
    Arguments::of(mpi::COMBINER_DUP, false).make(&[old], old.layout.clone(), &newtype)?;
    let copy = newtype.get()?;
    copy.attributes().replace(attributes);
    if old.is_committed() {
        copy.commit();
    }
    Ok(())
}
