//! Teams and contexts.
//!
//! A team's handle is its place in the library's memory, plus one. All contexts share the PE's
//! connections, so a context's handle is only that of its team with a serial number above it.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use scoll_runtime::scoll::active::{ActiveSet, OneSided};
use scoll_runtime::symmetric::raw::SetTeam;

use super::constants::{
    CTX_DEFAULT, CTX_INVALID, TEAM_INVALID, TEAM_NUM_CONTEXTS, TEAM_SHARED, TEAM_WORLD,
};
use super::handle::{Context, TeamHandle};
use super::job::{Job, job};
use super::pointer::Pointer;
use super::{Result, fail, report};

const TEAM_BITS: u32 = 16;
/// What a function that returns a status gives if it has done nothing.
pub(super) const REFUSED: c_int = -1;

/// A new team's configuration, the mask for that, and where its handle goes.
type Wanted = (Pointer, i64, Pointer);

impl Context {
    fn team(self) -> TeamHandle {
        TeamHandle(self.0 & !(!0 << TEAM_BITS))
    }
}

impl Job {
    /// `None` for `SHMEM_TEAM_INVALID`.
    #[inline]
    pub(super) fn team(&self, handle: TeamHandle) -> Result<Option<&SetTeam>> {
        match handle {
            TEAM_WORLD => Ok(Some(&self.space.world)),
            TEAM_SHARED => Ok(Some(&self.space.node)),
            TEAM_INVALID => Ok(None),
            TeamHandle(number) => {
                // SAFETY: as in `Teams::take`.
                let team = self
                    .teams
                    .0
                    .get(number - 1)
                    .and_then(|entry| unsafe { entry.0.load(Acquire).as_ref() });
                team.map(Some)
                    .ok_or_else(|| fail!("{number:#x} is no team, or one that has been destroyed"))
            }
        }
    }

    /// The number in the job of a PE of a context's team.
    #[inline]
    pub(super) fn pe(&self, context: Context, pe: c_int) -> Result<usize> {
        let set = self
            .team(context.team())?
            .ok_or_else(|| fail!("the context is SHMEM_CTX_INVALID"))?
            .table
            .set();
        set.pe(pe as usize)
            .ok_or_else(|| fail!("there is no PE {pe}: the PEs are 0 to {}", set.size() - 1))
    }

    /// Makes a team of the members of `parent` at these indices, and says whether that worked.
    fn split(
        &self,
        parent: &SetTeam,
        indices: ActiveSet,
        (config, mask, made): Wanted,
    ) -> Result<bool> {
        let contexts = match mask & TEAM_NUM_CONTEXTS {
            0 => 0,
            _ => config.data("config", size_of::<c_int>())?.read(0),
        };
        let team = self.space.split(parent, parent.table.set().subset(indices))?;
        let team = team.inspect_err(|refusal| report("A team is not made", refusal));
        let is_made = team.is_ok();
        if let Ok(Some(team)) = team {
            let (entry, handle) = (&self.teams.0[team.place], team.place + 1);
            entry.1.store(contexts, Relaxed);
            entry.0.store(Box::into_raw(team.into()), Release);
            made.write("the new team", handle)?;
        }
        Ok(is_made)
    }
}

pub(super) fn my_pe(team: TeamHandle) -> Result<c_int> {
    Ok(job()?
        .team(team)?
        .and_then(|team| team.table.index())
        .map_or(REFUSED, |index| index as c_int))
}

pub(super) fn n_pes(team: TeamHandle) -> Result<c_int> {
    Ok(job()?.team(team)?.map_or(REFUSED, |team| team.table.set().size() as c_int))
}

pub(super) fn get_config(team: TeamHandle, mask: i64, config: Pointer) -> Result<c_int> {
    let job = job()?;
    match (job.team(team)?, mask) {
        (Some(_), 0) => Ok(0),
        (Some(team), TEAM_NUM_CONTEXTS) if !config.is_null() => {
            config.write("config", job.teams.0[team.place].1.load(Relaxed)).map(|()| 0)
        }
        _ => Ok(REFUSED),
    }
}

pub(super) fn translate(from: TeamHandle, pe: c_int, to: TeamHandle) -> Result<c_int> {
    let teams = job()?.team(from)?.zip(job()?.team(to)?);
    let index =
        teams.and_then(|(from, to)| to.table.set().index_of(from.table.set().pe(pe as usize)?));
    Ok(index.map_or(REFUSED, |index| index as c_int))
}

pub(super) fn split_strided(
    parent: TeamHandle,
    triple: [c_int; 3],
    wanted: Wanted,
) -> Result<c_int> {
    let (job, [start, stride, size]) = (job()?, triple.map(|number| number as isize));
    wanted.2.write("new_team", TEAM_INVALID.0)?;
    let Some(parent) = job.team(parent)? else { return Ok(REFUSED) };
    match ActiveSet::strided(start, stride, size, parent.table.set().size()) {
        Ok(indices) if job.split(parent, indices, wanted)? => Ok(0),
        _ => Ok(REFUSED),
    }
}

pub(super) fn split_2d(
    parent: TeamHandle,
    width: c_int,
    row: Wanted,
    column: Wanted,
) -> Result<c_int> {
    let job = job()?;
    row.2.write("xaxis_team", TEAM_INVALID.0).and(column.2.write("yaxis_team", TEAM_INVALID.0))?;
    let Some(team) = job.team(parent)?.filter(|_| width > 0) else { return Ok(REFUSED) };
    let (index, size) = (my_pe(parent)? as isize, n_pes(parent)? as isize);
    let width = size.min(width as isize);
    let (x, first) = (index % width, index - index % width);
    if !job.split(
        team,
        ActiveSet::strided(first, 1, width.min(size - first), size as usize)?,
        row,
    )? {
        return Ok(REFUSED);
    }
    if job.split(
        team,
        ActiveSet::strided(x, width, (size - x - 1) / width + 1, size as usize)?,
        column,
    )? {
        return Ok(0);
    }
    destroy(TeamHandle(row.2.data("xaxis_team", size_of::<usize>())?.read(0)))?;
    row.2.write("xaxis_team", TEAM_INVALID.0).map(|()| REFUSED)
}

pub(super) fn destroy(team: TeamHandle) -> Result {
    let job = job()?;
    if let Some(place) = job.team(team)?.map(|team| team.place) {
        job.space.memory.quiet()?;
        job.space.destroy(
            job.teams.take(place).ok_or_else(|| fail!("a predefined team cannot be destroyed"))?,
        );
    }
    Ok(())
}

pub(super) fn create_context(team: TeamHandle, made: Pointer) -> Result<c_int> {
    static SERIAL: AtomicUsize = AtomicUsize::new(1);
    match job()?.team(team)? {
        Some(_) => {
            made.write("ctx", SERIAL.fetch_add(1, Relaxed) << TEAM_BITS | team.0).map(|()| 0)
        }
        None => made.write("ctx", CTX_INVALID.0).map(|()| REFUSED),
    }
}

pub(super) fn destroy_context(context: Context) -> Result {
    match context {
        CTX_DEFAULT => Err(fail!("SHMEM_CTX_DEFAULT cannot be destroyed")),
        _ => super::rma::quiet(context),
    }
}

pub(super) fn team_of_context(context: Context, team: Pointer) -> Result<c_int> {
    team.write("team", context.team().0).map(|()| if context == CTX_INVALID { REFUSED } else { 0 })
}
