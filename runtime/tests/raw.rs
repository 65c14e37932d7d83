//! What the runtime has for bindings, and the teams that are made out of two groups.
#![allow(unsafe_code)]

use std::task::Poll;

use scoll_runtime::raw::{Channel, SharedTeam};
use scoll_runtime::scoll::{Span, SpanMut};
use scoll_runtime::{Result, Team};

fn job(size: usize, rank: impl Fn(&SharedTeam) -> Result<()> + Sync) {
    // SAFETY: each rank makes its collectives on one thread.
    scoll_runtime::threads(size, |world| rank(&unsafe { SharedTeam::new(world) })).unwrap();
}

/// The world ranks of a team's members, or between groups of the other group's.
fn members(world: &Team, team: &Team) -> Result<Vec<usize>> {
    let mut members = vec![0; team.remote_size().unwrap_or(team.size())];
    team.allgather_into(&[world.rank()], &mut members).map(|()| members)
}

#[test]
fn teams_between_groups_are_split_and_merged() {
    job(5, |world| {
        let (rank, low) = (world.rank(), world.rank() < 2);
        let between = world.split_between(!low)?;
        assert_eq!(members(world, &between.merge(low)?)?, [2, 3, 4, 0, 1]);
        assert_eq!(members(world, &between.merge(true)?)?, [0, 1, 2, 3, 4]);
        let part = between.split_by(Some([0, 1, 0, 2, 0][rank]), 9 - rank)?;
        let expected = [Some(vec![4, 2]), None, Some(vec![0]), None, Some(vec![0])];
        assert_eq!(part.map(|part| members(world, &part)).transpose()?, expected[rank]);
        assert!(world.merge(false).is_err());
        Ok(())
    });
}

#[test]
fn only_its_members_join_a_team_and_a_duplicate_needs_no_waiting() {
    job(4, |world| {
        for _ in (0..3).filter(|_| world.rank() != 1) {
            assert_eq!(members(world, &world.join(&[3, 0, 2], None, "key")?)?, [3, 0, 2]);
        }
        // Rank 0 starts its part only after a message that rank 1 sends after starting its own.
        (world.rank() == 0).then(|| world.receive(&mut [0u8], 1, 0)).transpose()?;
        let (mut pending, mut made) = (world.start_dup()?, Poll::Pending);
        (world.rank() == 1).then(|| world.send(&[0u8], 0, 0)).transpose()?;
        world.wait_until(|| {
            made = pending.poll();
            made.is_ready()
        })?;
        let Poll::Ready(duplicate) = made else { unreachable!() };
        assert_eq!(members(world, &duplicate?)?, [0, 1, 2, 3]);
        Ok(())
    });
}

#[test]
fn messages_are_probed_claimed_and_withdrawn() {
    job(2, |world| {
        let mut room = [0u8; 2];
        // SAFETY: each operation is dropped before its buffer is touched.
        unsafe {
            if world.rank() == 0 {
                world.start_send(Channel::Aside, Span::new(&[9u8]), 1, 7)?.wait()?;
                let mut send = world.start_synchronous_send(Span::new(&[1u8, 2, 3]), 1, 7)?;
                world.barrier()?;
                assert!(!send.test(), "nothing has matched it");
                return world.barrier().and_then(|()| send.wait());
            }
            let seen = world.probe(None, None, true)?.unwrap();
            assert_eq!((seen.from, seen.tag, seen.bytes), (0, 7, 3));
            world.barrier().and_then(|()| world.barrier())?;
            let (message, _) = world.claim(Some(0), Some(7), false)?.unwrap();
            assert!(world.start_receive(Channel::Main, SpanMut::EMPTY, None, None)?.withdraw());
            let mut receive = world.start_claimed(message, SpanMut::new(&mut room))?;
            assert!(receive.wait().unwrap_err().to_string().contains("truncated"));
            assert_eq!(receive.received().map(|received| received.bytes), Some(2));
            drop(receive);
            assert_eq!(room, [1, 2]);
            world.start_receive(Channel::Aside, SpanMut::new(&mut room), None, None)?.wait()?;
        }
        assert_eq!(room, [9, 2]);
        Ok(())
    });
}
