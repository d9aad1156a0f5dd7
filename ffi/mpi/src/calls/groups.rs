//! Groups.

use tautline::{Group, Likeness};

use super::statuses::or_undefined;
use crate::communicator::view;
use crate::group::{GROUPS, peer};
use crate::prelude::*;

pub fn publish_group(group: tautline::Result<Group>, into: Out<MPI_Group>) -> Result {
    let group = group.map_err(|error| Error::from(error).or_class(MPI_ERR_RANK))?;
    into.set_with(|| if group.size() == 0 { Ok(MPI_GROUP_EMPTY) } else { GROUPS.insert(group) })
}

pub fn likeness(one: &Group, other: &Group) -> Result<c_int> {
    Ok(match one.compare(other)? {
        Likeness::Identical => MPI_IDENT,
        Likeness::Similar => MPI_SIMILAR,
        Likeness::Unequal => MPI_UNEQUAL,
    })
}

pub fn MPI_Comm_group(comm: MPI_Comm, group: Out<MPI_Group>) -> Result {
    publish_group(view(comm)?.group(), group)
}

pub fn MPI_Group_free(group: Out<MPI_Group>) -> Result {
    if group.get()? != MPI_GROUP_EMPTY {
        GROUPS.remove(group.get()?)?;
    }
    group.set(MPI_GROUP_NULL)
}

pub fn MPI_Group_size(group: MPI_Group, size: Out<c_int>) -> Result {
    size.set(GROUPS.get(group)?.size() as c_int)
}

pub fn MPI_Group_rank(group: MPI_Group, rank: Out<c_int>) -> Result {
    rank.set(or_undefined(GROUPS.get(group)?.rank()))
}

pub fn MPI_Group_compare(group1: MPI_Group, group2: MPI_Group, result: Out<c_int>) -> Result {
    result.set(likeness(&GROUPS.get(group1)?, &GROUPS.get(group2)?)?)
}

pub fn MPI_Group_translate_ranks(
    group1: MPI_Group,
    n: c_int,
    ranks1: In<c_int>,
    group2: MPI_Group,
    ranks2: Out<c_int>,
) -> Result {
    let (from, to) = (GROUPS.get(group1)?, GROUPS.get(group2)?);
    let translate = |&rank: &c_int| match peer(from.size(), rank)? {
        Some(rank) => Ok(or_undefined(from.translate(rank, &to)?)),
        None => Ok(MPI_PROC_NULL),
    };
    let ranks = ranks1.slice(natural(n, MPI_ERR_ARG)?)?.iter().map(translate);
    ranks2.set_all(heap::collect::<_, Error>(ranks)?)
}

pub fn MPI_Group_union(group1: MPI_Group, group2: MPI_Group, newgroup: Out<MPI_Group>) -> Result {
    publish_group(GROUPS.get(group1)?.union(&GROUPS.get(group2)?), newgroup)
}

pub fn MPI_Group_intersection(
    group1: MPI_Group,
    group2: MPI_Group,
    newgroup: Out<MPI_Group>,
) -> Result {
    publish_group(GROUPS.get(group1)?.intersection(&GROUPS.get(group2)?), newgroup)
}

pub fn MPI_Group_difference(
    group1: MPI_Group,
    group2: MPI_Group,
    newgroup: Out<MPI_Group>,
) -> Result {
    publish_group(GROUPS.get(group1)?.difference(&GROUPS.get(group2)?), newgroup)
}

fn listed(n: c_int, ranks: In<c_int>) -> Result<Vec<usize>> {
    let ranks = ranks.slice(natural(n, MPI_ERR_ARG)?)?;
    heap::collect(ranks.iter().map(|&rank| natural(rank, MPI_ERR_RANK)))
}

pub fn MPI_Group_incl(
    group: MPI_Group,
    n: c_int,
    ranks: In<c_int>,
    newgroup: Out<MPI_Group>,
) -> Result {
    publish_group(GROUPS.get(group)?.include(&listed(n, ranks)?), newgroup)
}

pub fn MPI_Group_excl(
    group: MPI_Group,
    n: c_int,
    ranks: In<c_int>,
    newgroup: Out<MPI_Group>,
) -> Result {
    publish_group(GROUPS.get(group)?.exclude(&listed(n, ranks)?), newgroup)
}

fn in_ranges(group: &Group, n: c_int, ranges: Out<[c_int; 3]>) -> Result<Vec<usize>> {
    let mut ranks = Vec::new();
    for index in 0..natural(n, MPI_ERR_ARG)? {
        let [first, last, stride] = ranges.at(index).get()?.map(i64::from);
        let leads_there = stride != 0 && (last - first) * stride.signum() >= 0;
        ensure!(leads_there, MPI_ERR_ARG, "steps of {stride} do not lead from {first} to {last}");
        for step in 0..=(last - first) / stride {
            ensure!(ranks.len() < group.size(), MPI_ERR_RANK, "the ranges outnumber the group");
            heap::push(&mut ranks, natural(first + step * stride, MPI_ERR_RANK)?)?;
        }
    }
    Ok(ranks)
}

pub fn MPI_Group_range_incl(
    group: MPI_Group,
    n: c_int,
    ranges: Out<[c_int; 3]>,
    newgroup: Out<MPI_Group>,
) -> Result {
    let group = GROUPS.get(group)?;
    publish_group(group.include(&in_ranges(&group, n, ranges)?), newgroup)
}

pub fn MPI_Group_range_excl(
    group: MPI_Group,
    n: c_int,
    ranges: Out<[c_int; 3]>,
    newgroup: Out<MPI_Group>,
) -> Result {
    let group = GROUPS.get(group)?;
    publish_group(group.exclude(&in_ranges(&group, n, ranges)?), newgroup)
}
