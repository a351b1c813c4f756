//! Committing, freeing and asking about datatypes, and addresses.

use crate::boundary::{Address, Array, Length, Out, OutText};
use crate::failure::{Result, refuse};
use crate::handles::{Handle, Ref};
use crate::objects::predefined_types::{PAIRS, SIZED};
use crate::objects::{HasAttributes, Type};
use crate::{Constant, mpi};

pub fn type_commit(datatype: Out<Ref<Type>>) -> Result {
    datatype.get()?.commit();
    Ok(())
}

pub fn type_free(place: Out<Ref<Type>>) -> Result {
    let datatype = place.get()?;
    if datatype.is_predefined() {
        refuse!(
            ERR_TYPE,
            "datatype",
            "a predefined datatype cannot be freed"
        );
    }
    if datatype.is_last_given() {
        datatype.attributes().clear(datatype.handle())?;
    }
    place.free()
}

pub fn type_size(datatype: Ref<Type>, size: Out<usize>) -> Result {
    size.set(datatype.layout.size())
}

pub fn type_get_extent(datatype: Ref<Type>, lb: Out<isize>, extent: Out<isize>) -> Result {
    lb.set(datatype.layout.lower_bound())?;
    extent.set(datatype.layout.extent())
}

pub fn type_get_true_extent(
    datatype: Ref<Type>,
    true_lb: Out<isize>,
    true_extent: Out<isize>,
) -> Result {
    true_lb.set(datatype.layout.true_lower_bound())?;
    true_extent.set(datatype.layout.true_extent())
}

pub fn type_extent(datatype: Ref<Type>, extent: Out<isize>) -> Result {
    extent.set(datatype.layout.extent())
}

pub fn type_lb(datatype: Ref<Type>, displacement: Out<isize>) -> Result {
    displacement.set(datatype.layout.lower_bound())
}

pub fn type_ub(datatype: Ref<Type>, displacement: Out<isize>) -> Result {
    displacement.set(datatype.layout.upper_bound())
}

pub fn type_set_name(datatype: Ref<Type>, type_name: String) -> Result {
    datatype.name.set(&type_name)
}

pub fn type_get_name(
    datatype: Option<Ref<Type>>,
    type_name: OutText,
    resultlen: Out<usize>,
) -> Result {
    match datatype {
        Some(datatype) => datatype.name.get(&type_name, &resultlen),
        None => type_name.set_limited(mpi::DATATYPE_NULL.name, mpi::MAX_OBJECT_NAME, &resultlen),
    }
}

fn check_not_large(datatype: Ref<Type>) -> Result {
    if !datatype.recipe.large_counts.is_empty() {
        refuse!(
            ERR_TYPE,
            "datatype",
            "a large-count call made it, so use this call's _c form"
        );
    }
    Ok(())
}

pub fn type_get_envelope(
    datatype: Ref<Type>,
    integers: Out<usize>,
    addresses: Out<usize>,
    datatypes: Out<usize>,
    combiner: Out<Constant>,
) -> Result {
    check_not_large(datatype)?;
    envelope(&datatype, integers, addresses, datatypes, combiner)
}

pub fn type_get_envelope_c(
    datatype: Ref<Type>,
    integers: Out<usize>,
    addresses: Out<usize>,
    large_counts: Out<usize>,
    datatypes: Out<usize>,
    combiner: Out<Constant>,
) -> Result {
    large_counts.set(datatype.recipe.large_counts.len())?;
    envelope(&datatype, integers, addresses, datatypes, combiner)
}

fn envelope(
    Type { recipe, .. }: &Type,
    integers: Out<usize>,
    addresses: Out<usize>,
    datatypes: Out<usize>,
    combiner: Out<Constant>,
) -> Result {
    integers.set(recipe.integers.len())?;
    addresses.set(recipe.addresses.len())?;
    datatypes.set(recipe.datatypes.len())?;
    combiner.set(recipe.combiner)
}

fn check_room(argument: &'static str, Length(room): Length, needed: usize) -> Result {
    if room < needed {
        refuse!(
            ERR_ARG,
            argument,
            "it is {room}, and the datatype has {needed}"
        );
    }
    Ok(())
}

pub fn type_get_contents(
    datatype: Ref<Type>,
    max_integers: Length,
    max_addresses: Length,
    max_datatypes: Length,
    integers: Array<i32>,
    addresses: Array<isize>,
    datatypes: Array<Ref<Type>>,
) -> Result {
    check_not_large(datatype)?;
    contents(
        &datatype,
        (max_integers, integers),
        (max_addresses, addresses),
        (max_datatypes, datatypes),
    )
}

pub fn type_get_contents_c(
    datatype: Ref<Type>,
    max_integers: Length,
    max_addresses: Length,
    max_large_counts: Length,
    max_datatypes: Length,
    integers: Array<i32>,
    addresses: Array<isize>,
    large_counts: Array<isize>,
    datatypes: Array<Ref<Type>>,
) -> Result {
    check_room(
        "max_large_counts",
        max_large_counts,
        datatype.recipe.large_counts.len(),
    )?;
    large_counts.fill(datatype.recipe.large_counts.iter().copied())?;
    contents(
        &datatype,
        (max_integers, integers),
        (max_addresses, addresses),
        (max_datatypes, datatypes),
    )
}

fn contents(
    Type { recipe, .. }: &Type,
    integers: (Length, Array<i32>),
    addresses: (Length, Array<isize>),
    datatypes: (Length, Array<Ref<Type>>),
) -> Result {
    if recipe.combiner == mpi::COMBINER_NAMED {
        refuse!(ERR_TYPE, "datatype", "a named datatype has no contents");
    }
    check_room("max_integers", integers.0, recipe.integers.len())?;
    check_room("max_addresses", addresses.0, recipe.addresses.len())?;
    check_room("max_datatypes", datatypes.0, recipe.datatypes.len())?;
    integers.1.fill(recipe.integers.iter().copied())?;
    addresses.1.fill(recipe.addresses.iter().copied())?;
    let parts = recipe.datatypes.iter();
    datatypes.1.fill(parts.map(|part| {
        if part.is_predefined() {
            **part
        } else {
            part.give()
        }
    }))
}

pub fn type_match_size(typeclass: i32, Length(size): Length, datatype: Out<Ref<Type>>) -> Result {
    let Some((_, members)) = SIZED.iter().find(|(class, _)| class.is(typeclass)) else {
        refuse!(
            ERR_ARG,
            "typeclass",
            "{typeclass} is not one of the MPI_TYPECLASS_ classes"
        );
    };
    let mut members = members
        .iter()
        .filter_map(|&member| Ref::<Type>::find(Handle::of(member)));
    match members.find(|member| member.layout.size() == size) {
        Some(member) => datatype.set(member),
        None => refuse!(
            ERR_ARG,
            "size",
            "no datatype of this class has {size} bytes"
        ),
    }
}

pub fn type_get_value_index(
    value: Ref<Type>,
    index: Ref<Type>,
    pair_type: Out<Constant>,
) -> Result {
    let pair = PAIRS
        .iter()
        .find(|pair| value.handle().is(pair.0) && index.handle().is(pair.1));
    pair_type.set(pair.map_or(mpi::DATATYPE_NULL, |pair| pair.2))
}

pub fn get_address(location: Address, address: Out<isize>) -> Result {
    address.set(location.bits() as isize)
}

pub fn aint_add(base: i64, disp: i64) -> i64 {
    base.wrapping_add(disp)
}

pub fn aint_diff(addr1: i64, addr2: i64) -> i64 {
    addr1.wrapping_sub(addr2)
}
