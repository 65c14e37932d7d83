//! Groups.

use std::collections::{HashMap, HashSet};

use super::handle::object;
use super::prelude::*;

/// Its members' ranks in `MPI_COMM_WORLD`.
pub(crate) struct Group(pub(super) Vec<u32>);

object!(Group, "group", ERR_GROUP, GROUP_NULL);

impl Group {
    pub(super) fn own_rank(&self) -> Result<Option<usize>> {
        let own = COMM_WORLD.get()?.rank() as u32;
        Ok(self.0.iter().position(|&member| member == own))
    }

    pub(super) fn member(&self, rank: c_int) -> Result<u32> {
        let size = self.0.len();
        let outside = || fail!(ERR_RANK, "rank {rank} is not in a group of {size}");
        self.0.get(rank as usize).copied().ok_or_else(outside)
    }

    /// The members that are also in `other`, or those that are not.
    pub(super) fn filter(&self, other: &[u32], shared: bool) -> Vec<u32> {
        let other = HashSet::<u32>::from_iter(other.iter().copied());
        self.0.iter().copied().filter(|member| other.contains(member) == shared).collect()
    }

    pub(super) fn compare(&self, other: &Self) -> c_int {
        match self.0.len() == other.0.len() {
            true if self.0 == other.0 => IDENT,
            true if self.filter(&other.0, false).is_empty() => SIMILAR,
            _ => UNEQUAL,
        }
    }

    /// The members at these ranks, which must differ.
    fn select(&self, ranks: impl IntoIterator<Item = c_int>) -> Result<Vec<u32>> {
        let mut seen = HashSet::new();
        let select = |rank| {
            ensure!(seen.insert(rank), ERR_RANK, "rank {rank} is listed twice");
            self.member(rank)
        };
        ranks.into_iter().map(select).collect()
    }

    fn select_ranges(&self, ranges: &[[c_int; 3]]) -> Result<Vec<u32>> {
        for &[first, last, stride] in ranges {
            let leads_there =
                stride != 0 && (last.wide() - first.wide()) * stride.wide().signum() >= 0;
            ensure!(
                leads_there,
                ERR_ARG,
                "a stride of {stride} does not lead from {first} to {last}"
            );
        }
        self.select(ranges.iter().flat_map(|range| {
            let [first, last, stride] = range.map(i64::from);
            (0..=(last - first) / stride).map(move |step| (first + step * stride) as c_int)
        }))
    }
}

fn create(made: Out<Handle<Group>>, members: Vec<u32>) -> Result {
    if members.is_empty() { made.set(GROUP_EMPTY) } else { made.create(Group(members)) }
}

pub(crate) fn group_size(group: Handle<Group>, size: Out<c_int>) -> Result {
    size.put(group.get()?.0.len())
}

pub(crate) fn group_rank(group: Handle<Group>, rank: Out<c_int>) -> Result {
    rank.put_or_undefined(group.get()?.own_rank()?)
}

pub(crate) fn group_translate_ranks(
    from: Handle<Group>,
    count: c_int,
    ranks: In<c_int>,
    to: Handle<Group>,
    translated: Out<c_int>,
) -> Result {
    let (from, to) =
        (from.get()?, HashMap::<u32, c_int>::from_iter(to.get()?.0.iter().copied().zip(0..)));
    let translate = |&rank| match rank {
        PROC_NULL => Ok(PROC_NULL),
        _ => Ok(to.get(&from.member(rank)?).copied().unwrap_or(UNDEFINED)),
    };
    translated.fill(count, ranks.slice(count)?.iter().map(translate).collect::<Result<Vec<_>>>()?)
}

pub(crate) fn group_compare(
    first: Handle<Group>,
    second: Handle<Group>,
    result: Out<c_int>,
) -> Result {
    result.set(first.get()?.compare(second.get()?))
}

pub(crate) fn group_union(
    first: Handle<Group>,
    second: Handle<Group>,
    made: Out<Handle<Group>>,
) -> Result {
    let first = first.get()?.0.as_slice();
    create(made, [first, &second.get()?.filter(first, false)].concat())
}

pub(crate) fn group_intersection(
    first: Handle<Group>,
    second: Handle<Group>,
    made: Out<Handle<Group>>,
) -> Result {
    create(made, first.get()?.filter(&second.get()?.0, true))
}

pub(crate) fn group_difference(
    first: Handle<Group>,
    second: Handle<Group>,
    made: Out<Handle<Group>>,
) -> Result {
    create(made, first.get()?.filter(&second.get()?.0, false))
}

pub(crate) fn group_incl(
    group: Handle<Group>,
    count: c_int,
    ranks: In<c_int>,
    made: Out<Handle<Group>>,
) -> Result {
    create(made, group.get()?.select(ranks.slice(count)?.iter().copied())?)
}

pub(crate) fn group_excl(
    group: Handle<Group>,
    count: c_int,
    ranks: In<c_int>,
    made: Out<Handle<Group>>,
) -> Result {
    let group = group.get()?;
    create(made, group.filter(&group.select(ranks.slice(count)?.iter().copied())?, false))
}

pub(crate) fn group_range_incl(
    group: Handle<Group>,
    count: c_int,
    ranges: In<[c_int; 3]>,
    made: Out<Handle<Group>>,
) -> Result {
    create(made, group.get()?.select_ranges(ranges.slice(count)?)?)
}

pub(crate) fn group_range_excl(
    group: Handle<Group>,
    count: c_int,
    ranges: In<[c_int; 3]>,
    made: Out<Handle<Group>>,
) -> Result {
    let group = group.get()?;
    create(made, group.filter(&group.select_ranges(ranges.slice(count)?)?, false))
}

pub(crate) fn group_free(group: Out<Handle<Group>>) -> Result {
    // The constructors return the empty group, so programs free it like any other.
    if group.get()? == GROUP_EMPTY { group.set(GROUP_NULL) } else { group.free().map(drop) }
}
