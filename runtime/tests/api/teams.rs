//! Making, using and freeing teams.

use scoll_runtime::*;

use crate::collectives::check;
use crate::model::Floats;
use crate::{assert_says, job, on_every_path};

/// The world ranks of a team's members, or between groups of the other group's.
fn members(world: &Team, team: &Team) -> Result<Vec<usize>> {
    let mut members = vec![0; team.remote_size().unwrap_or(team.size())];
    team.allgather_into(&[world.rank()], &mut members)?;
    Ok(members)
}

#[test]
fn splits_and_subsets_have_the_right_members() {
    on_every_path(7, |world| {
        let rank = world.rank();
        let third = world.split(rank % 3)?;
        assert_eq!(members(&world, &third)?, Vec::from_iter((rank % 3..7).step_by(3)));
        assert_eq!(members(&world, &third.dup()?)?, members(&world, &third)?);
        let keyed =
            world.split_by((rank != 3).then_some(usize::MAX), [5, 1, 1, 0, 0, 9, 2][rank])?;
        assert_eq!(
            keyed.map(|team| members(&world, &team)).transpose()?,
            (rank != 3).then(|| vec![4, 1, 2, 6, 0, 5])
        );
        let odd = world.strided(1, 2, 3)?;
        assert_eq!(
            odd.map(|team| members(&world, &team)).transpose()?,
            (rank % 2 == 1).then(|| vec![1, 3, 5])
        );
        assert_says(world.strided(1, 2, 4), "rank 7 is out of range");
        assert_says(world.strided(0, 1, 0), "at least one rank");
        // A team outlives the one that it was made from.
        drop(world);
        check::<Floats>(&third, &[3])
    });
}

#[test]
fn a_team_between_groups() {
    job(5, |world| {
        let low = world.rank() < 2;
        let between = world.split_between(!low)?.dup()?;
        assert_eq!(members(&world, &between)?, if low { vec![2, 3, 4] } else { vec![0, 1] });
        // The root's group passes no input.
        let (input, mut sum) = ([world.rank()].map(|rank| rank as u64), [0]);
        match world.rank() {
            0 => between.reduce_into::<u64>(&[], &mut [], Sum, Root::Sibling)?,
            1 => between.reduce_into(&[], &mut sum, Sum, Root::Here)?,
            _ => between.reduce_into(&input, &mut [], Sum, 1)?,
        }
        assert_eq!(sum, [if world.rank() == 1 { 9 } else { 0 }]);
        match world.rank() {
            1 => between.send(&input, 2, 0)?,
            4 => assert_eq!((between.receive(&mut sum, None, None)?.from, sum), (1, [1])),
            _ => {}
        }
        assert_says(
            between.scan_into(&input, &mut sum, Sum),
            "scans are not defined between groups",
        );
        assert_says(between.allreduce(&mut sum, Sum), "cannot be in place");
        assert_says(between.split_between(low), "cannot be split");
        assert_says(world.split_between(true), "at least one rank");
        between.barrier()
    });
}

#[test]
fn teams_work_at_once_from_different_threads() {
    on_every_path(3, |world| {
        let teams: Vec<_> = (0..3).map(|_| world.dup()).collect::<Result<_>>()?;
        let work = |index: usize, team: Team| {
            let inner = team.split(team.rank() / 2)?;
            check::<Floats>(&team, &[index, 9000 + index])?;
            check::<Floats>(&inner, &[index])?;
            let mut sums = vec![index as i64; 50_000];
            team.scope(|scope| scope.start(Call::allreduce(&mut sums, Sum))?.wait())?;
            assert_eq!(sums, vec![3 * index as i64; 50_000]);
            Ok(())
        };
        std::thread::scope(|scope| {
            let threads = Vec::from_iter(
                teams
                    .into_iter()
                    .enumerate()
                    .map(|(index, team)| scope.spawn(move || work(index, team))),
            );
            threads.into_iter().try_for_each(|thread| thread.join().unwrap())
        })
    });
}

#[test]
fn a_rank_can_have_60_000_teams_and_the_last_works_as_the_first() {
    job(2, |world| {
        let teams = (0..60_000).map(|_| world.dup()).collect::<Result<Vec<_>, _>>()?;
        teams.iter().step_by(1999).try_for_each(|team| check::<Floats>(team, &[1, 5000]))
    });
}

/// The root's fragments must stay as they are until each team's reader has come.
#[test]
fn a_root_may_run_ahead_on_any_number_of_teams() {
    job(2, |world| {
        for lap in 0..3 {
            let teams = (0..40).map(|_| world.dup()).collect::<Result<Vec<_>, _>>()?;
            if world.rank() == 1 {
                world.barrier()?;
            }
            for (mark, team) in (40 * lap + 1..).zip(teams) {
                let mut data = vec![if world.rank() == 0 { mark } else { 0u8 }; 100_000];
                team.bcast(&mut data, 0)?;
                assert!(data.iter().all(|&byte| byte == mark));
            }
            if world.rank() == 0 {
                world.barrier()?;
            }
        }
        Ok(())
    });
}
