//! Groups.

use scoll_mpi::Group;
use scoll_mpi::Likeness;

use super::handle::{constant_handles, object};
use super::phase::check_running;
use super::prelude::*;

object!(Group, "group", ERR_GROUP, GROUP_NULL);
constant_handles!("Group");

pub(super) fn likeness(likeness: Likeness) -> c_int {
    match likeness {
        Likeness::Identical => IDENT,
        Likeness::Congruent => CONGRUENT,
        Likeness::Similar => SIMILAR,
        Likeness::Unequal => UNEQUAL,
    }
}

fn create(made: Out<Handle<Group>>, group: Group) -> Result {
    if group.members().is_empty() { made.set(GROUP_EMPTY) } else { made.create(group) }
}

pub(crate) fn group_size(group: Handle<Group>, size: Out<c_int>) -> Result {
    size.put(group.get()?.members().len())
}

pub(crate) fn group_rank(group: Handle<Group>, rank: Out<c_int>) -> Result {
    rank.put_or_undefined(group.get()?.rank_of(check_running()?.world_rank))
}

pub(crate) fn group_translate_ranks(
    from: Handle<Group>,
    count: c_int,
    ranks: In<c_int>,
    to: Handle<Group>,
    translated: Out<c_int>,
) -> Result {
    let (from, to) = (from.get()?, to.get()?);
    let translate = |&rank| match rank {
        PROC_NULL => Ok(PROC_NULL),
        _ => Ok(to.rank_of(from.member(rank)?).map_or(UNDEFINED, |rank| rank as c_int)),
    };
    translated.fill(count, ranks.slice(count)?.iter().map(translate).collect::<Result<Vec<_>>>()?)
}

pub(crate) fn group_compare(
    first: Handle<Group>,
    second: Handle<Group>,
    result: Out<c_int>,
) -> Result {
    result.set(likeness(first.get()?.compare(second.get()?)))
}

pub(crate) fn group_union(
    first: Handle<Group>,
    second: Handle<Group>,
    made: Out<Handle<Group>>,
) -> Result {
    create(made, first.get()?.union(second.get()?))
}

pub(crate) fn group_intersection(
    first: Handle<Group>,
    second: Handle<Group>,
    made: Out<Handle<Group>>,
) -> Result {
    create(made, first.get()?.intersection(second.get()?))
}

pub(crate) fn group_difference(
    first: Handle<Group>,
    second: Handle<Group>,
    made: Out<Handle<Group>>,
) -> Result {
    create(made, first.get()?.difference(second.get()?))
}

pub(crate) fn group_incl(
    group: Handle<Group>,
    count: c_int,
    ranks: In<c_int>,
    made: Out<Handle<Group>>,
) -> Result {
    create(made, group.get()?.include(ranks.slice(count)?.iter().copied())?)
}

pub(crate) fn group_excl(
    group: Handle<Group>,
    count: c_int,
    ranks: In<c_int>,
    made: Out<Handle<Group>>,
) -> Result {
    let group = group.get()?;
    create(made, group.difference(&group.include(ranks.slice(count)?.iter().copied())?))
}

pub(crate) fn group_range_incl(
    group: Handle<Group>,
    count: c_int,
    ranges: In<[c_int; 3]>,
    made: Out<Handle<Group>>,
) -> Result {
    create(made, group.get()?.include_ranges(ranges.slice(count)?)?)
}

pub(crate) fn group_range_excl(
    group: Handle<Group>,
    count: c_int,
    ranges: In<[c_int; 3]>,
    made: Out<Handle<Group>>,
) -> Result {
    let group = group.get()?;
    create(made, group.difference(&group.include_ranges(ranges.slice(count)?)?))
}

pub(crate) fn group_free(group: Out<Handle<Group>>) -> Result {
    // The constructors return the empty group, so programs free it like any other.
    if group.get()? == GROUP_EMPTY { group.set(GROUP_NULL) } else { group.free().map(drop) }
}
