//! Groups.

use tautline::{Group, Likeness};

use crate::prelude::*;
use crate::table::Table;

/// How alike two groups are: one of the `TAUTLINE_LIKENESS_` values.
pub type tautline_likeness = u32;

/// Two groups have the same processes in the same order.
pub const TAUTLINE_LIKENESS_IDENTICAL: u32 = 1;
/// Two groups have the same processes in another order.
pub const TAUTLINE_LIKENESS_SIMILAR: u32 = 2;
/// Two groups have different processes.
pub const TAUTLINE_LIKENESS_UNEQUAL: u32 = 3;

/// Runs a call that makes a group from another.
fn derive(
    endpoint: Ptr<tautline_endpoint>,
    group: tautline_group,
    made: Out<tautline_group>,
    error: Out<tautline_error>,
    make: impl FnOnce(&Group, &Table<Group>) -> Result<Group>,
) -> tautline_result {
    on(endpoint, error, |_, state| {
        made.set("made", || {
            let groups = &mut state.objects.groups;
            let made = make(groups.get(group)?, groups)?;
            groups.insert(|| Ok(made))
        })
    })
}

/// Makes the group of a communicator's processes, in rank order.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_group(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    made: Out<tautline_group>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, state| {
        state.objects.groups.hand_out(made, "made", || Ok(comm.group()?))
    })
}

/// Gives the number of processes in a group.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_group_size(
    endpoint: Ptr<tautline_endpoint>,
    group: tautline_group,
    size: Out<usize>,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |_, state| size.set("size", || Ok(state.objects.groups.get(group)?.size())))
}

/// Gives this process's rank in a group, or `TAUTLINE_NO_RANK`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_group_rank(
    endpoint: Ptr<tautline_endpoint>,
    group: tautline_group,
    rank: Out<usize>,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |_, state| {
        rank.set("rank", || Ok(state.objects.groups.get(group)?.rank().unwrap_or(TAUTLINE_NO_RANK)))
    })
}

/// Makes the group of these ranks, in this order.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_group_include(
    endpoint: Ptr<tautline_endpoint>,
    group: tautline_group,
    ranks: In<usize>,
    count: usize,
    made: Out<tautline_group>,
    error: Out<tautline_error>,
) -> tautline_result {
    let ranks = || ranks.slice(count, "ranks");
    derive(endpoint, group, made, error, |group, _| Ok(group.include(ranks()?)?))
}

/// Makes the group of all ranks except these.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_group_exclude(
    endpoint: Ptr<tautline_endpoint>,
    group: tautline_group,
    ranks: In<usize>,
    count: usize,
    made: Out<tautline_group>,
    error: Out<tautline_error>,
) -> tautline_result {
    let ranks = || ranks.slice(count, "ranks");
    derive(endpoint, group, made, error, |group, _| Ok(group.exclude(ranks()?)?))
}

/// Makes the group of the members of `group`, followed by those that only `other` has.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_group_union(
    endpoint: Ptr<tautline_endpoint>,
    group: tautline_group,
    other: tautline_group,
    made: Out<tautline_group>,
    error: Out<tautline_error>,
) -> tautline_result {
    derive(endpoint, group, made, error, |group, all| Ok(group.union(all.get(other)?)?))
}

/// Makes the group of the members of `group` that are also in `other`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_group_intersection(
    endpoint: Ptr<tautline_endpoint>,
    group: tautline_group,
    other: tautline_group,
    made: Out<tautline_group>,
    error: Out<tautline_error>,
) -> tautline_result {
    derive(endpoint, group, made, error, |group, all| Ok(group.intersection(all.get(other)?)?))
}

/// Makes the group of the members of `group` that are not in `other`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_group_difference(
    endpoint: Ptr<tautline_endpoint>,
    group: tautline_group,
    other: tautline_group,
    made: Out<tautline_group>,
    error: Out<tautline_error>,
) -> tautline_result {
    derive(endpoint, group, made, error, |group, all| Ok(group.difference(all.get(other)?)?))
}

/// Gives the rank in `other` of the process that has `rank` in `group`, or `TAUTLINE_NO_RANK`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_group_translate(
    endpoint: Ptr<tautline_endpoint>,
    group: tautline_group,
    rank: usize,
    other: tautline_group,
    translated: Out<usize>,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |_, state| {
        translated.set("translated", || {
            let all = &state.objects.groups;
            Ok(all.get(group)?.translate(rank, all.get(other)?)?.unwrap_or(TAUTLINE_NO_RANK))
        })
    })
}

/// Says whether two groups have the same processes, and in the same order.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_group_compare(
    endpoint: Ptr<tautline_endpoint>,
    group: tautline_group,
    other: tautline_group,
    likeness: Out<tautline_likeness>,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |_, state| {
        likeness.set("likeness", || {
            let all = &state.objects.groups;
            Ok(match all.get(group)?.compare(all.get(other)?)? {
                Likeness::Identical => TAUTLINE_LIKENESS_IDENTICAL,
                Likeness::Similar => TAUTLINE_LIKENESS_SIMILAR,
                Likeness::Unequal => TAUTLINE_LIKENESS_UNEQUAL,
            })
        })
    })
}

/// Frees a group.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_group_free(
    endpoint: Ptr<tautline_endpoint>,
    group: tautline_group,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |_, state| state.objects.groups.remove(group).map(drop))
}
