//! Groups.

use rmpi_core::{Rank, Similarity};

use crate::boundary::{Array, Length, Out};
use crate::failure::Result;
use crate::handles::{Handle, Ref};
use crate::objects::Group;
use crate::{mpi, process};

type NewGroup = Out<Ref<Group>>;

fn derive(parent: Ref<Group>, core: rmpi_core::Group, newgroup: &NewGroup) -> Result {
    match core.is_empty() {
        true => newgroup.set_handle(Handle::of(mpi::GROUP_EMPTY)),
        false => newgroup.create(Group {
            core,
            session: parent.session.clone(),
        }),
    }
}

fn triples(ranges: &Array<i32>, n: usize) -> Result<Vec<[i32; 3]>> {
    Ok(ranges.to_vec(3 * n)?.as_chunks().0.to_vec())
}

pub fn group_size(group: Ref<Group>, size: Out<usize>) -> Result {
    size.set(group.size())
}

pub fn group_rank(group: Ref<Group>, rank: Out<Option<Rank>>) -> Result {
    rank.set(group.rank_of(process::runtime()?.me()))
}

pub fn group_translate_ranks(
    from: Ref<Group>,
    Length(n): Length,
    ranks1: Array<Rank>,
    to: Ref<Group>,
    ranks2: Array<Option<Rank>>,
) -> Result {
    (0..n).try_for_each(|index| {
        ranks2
            .at(index)?
            .set(from.translate(ranks1.at(index)?.get()?, &to)?)
    })
}

pub fn group_compare(group1: Ref<Group>, group2: Ref<Group>, result: Out<Similarity>) -> Result {
    result.set(group1.compare(&group2))
}

pub fn group_union(group1: Ref<Group>, group2: Ref<Group>, newgroup: NewGroup) -> Result {
    derive(
        if group1.is_empty() { group2 } else { group1 },
        group1.union(&group2),
        &newgroup,
    )
}

pub fn group_intersection(group1: Ref<Group>, group2: Ref<Group>, newgroup: NewGroup) -> Result {
    derive(group1, group1.intersection(&group2), &newgroup)
}

pub fn group_difference(group1: Ref<Group>, group2: Ref<Group>, newgroup: NewGroup) -> Result {
    derive(group1, group1.difference(&group2), &newgroup)
}

pub fn group_incl(
    group: Ref<Group>,
    Length(n): Length,
    ranks: Array<Rank>,
    newgroup: NewGroup,
) -> Result {
    derive(group, group.include(&ranks.to_vec(n)?)?, &newgroup)
}

pub fn group_excl(
    group: Ref<Group>,
    Length(n): Length,
    ranks: Array<Rank>,
    newgroup: NewGroup,
) -> Result {
    derive(group, group.exclude(&ranks.to_vec(n)?)?, &newgroup)
}

pub fn group_range_incl(
    group: Ref<Group>,
    Length(n): Length,
    ranges: Array<i32>,
    newgroup: NewGroup,
) -> Result {
    derive(
        group,
        group.include_ranges(&triples(&ranges, n)?)?,
        &newgroup,
    )
}

pub fn group_range_excl(
    group: Ref<Group>,
    Length(n): Length,
    ranges: Array<i32>,
    newgroup: NewGroup,
) -> Result {
    derive(
        group,
        group.exclude_ranges(&triples(&ranges, n)?)?,
        &newgroup,
    )
}

pub fn group_free(group: NewGroup) -> Result {
    group.free()
}
