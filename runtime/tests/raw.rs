//! What the runtime has for bindings, and the teams that are made out of two groups.
#![allow(unsafe_code)]

use std::ops::Range;
use std::task::Poll;

use scoll_runtime::raw::{Outcome, SharedTeam};
use scoll_runtime::scoll::{self, Collective, Span, SpanMut};
use scoll_runtime::{Call, Config, Error, Operator, Result, Sum, Team};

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
fn one_probe_finds_a_message_behind_several_long_ones() {
    let turn = std::sync::Barrier::new(2);
    job(2, |world| {
        if world.rank() == 1 {
            (0..6).try_for_each(|tag| world.send(&[0u8; 10_000], 0, tag))?;
        }
        turn.wait();
        let probe = |from, tag| world.probe(from, Some(tag), false).unwrap().map(|found| found.tag);
        let found = [probe(Some(1), 2), probe(None, 5)];
        turn.wait();
        assert_eq!(found, [[Some(2), Some(5)], [None, None]][world.rank()]);
        Ok(())
    });
}

#[test]
fn messages_are_probed_claimed_and_withdrawn() {
    job(2, |world| {
        let mut room = [0u8; 2];
        // SAFETY: each transfer is finished once, before its buffer is touched.
        unsafe {
            if world.rank() == 0 {
                let send = world.post_synchronous_send(Span::new(&[1u8, 2, 3]), 1, 7)?;
                world.barrier()?;
                assert!(!world.test(send), "nothing has matched it");
                return world.barrier().and_then(|()| world.finish(send).1);
            }
            let seen = world.probe(None, None, true)?.unwrap();
            assert_eq!((seen.from, seen.tag, seen.bytes), (0, 7, 3));
            world.barrier().and_then(|()| world.barrier())?;
            let (message, _) = world.claim(Some(0), Some(7), false)?.unwrap();
            let wildcard = world.post_receive(SpanMut::EMPTY, None, None)?;
            world.withdraw(wildcard);
            assert_eq!(world.finish(wildcard), (Outcome::Withdrawn, Ok(())));
            let (got, result) = world.finish(world.post_claimed(message, SpanMut::new(&mut room))?);
            assert!(result.unwrap_err().to_string().contains("truncated"));
            assert!(matches!(got, Outcome::Received(received) if received.bytes == 2));
        }
        assert_eq!(room, [1, 2]);
        Ok(())
    });
}

#[test]
fn two_teams_meet_through_their_leaders() {
    job(5, |world| {
        let (rank, side) = (world.rank(), world.rank() % 2);
        // SAFETY: as in `job`.
        let half = unsafe { SharedTeam::new(world.split(side)?) };
        assert!(half.meet(1, None)?.is_none());
        let between = half.meet(1, (rank / 2 == 1).then_some((world, 3 - side, 7)))?.unwrap();
        assert_eq!(members(world, &between)?, [&[1, 3][..], &[0, 2, 4]][side]);
        Ok(())
    });
}

#[test]
fn calls_that_succeed_at_once_advance_what_is_in_flight() {
    let is_over = std::sync::atomic::AtomicBool::new(false);
    let over = || is_over.load(std::sync::atomic::Ordering::SeqCst);
    job(2, |world| {
        let (mut data, rank) = (vec![world.rank() as u8; 4 << 20], world.rank());
        if rank == 1 {
            world.bcast(&mut data, 0)?;
            is_over.store(true, std::sync::atomic::Ordering::SeqCst);
            assert!(data.iter().all(|&byte| byte == 0));
            return Ok(());
        }
        world.scope(|scope| {
            scope.start(Call::bcast(&mut data, 0))?;
            while !over() {
                world.send(&[1u8], 0, 0)?;
                world.receive(&mut [0u8], 0, 0)?;
            }
            Ok(())
        })
    });
}

#[test]
fn another_thread_withdraws_a_receive_that_is_being_waited_for() {
    job(1, |world| {
        // SAFETY: it has no buffer.
        let receive = unsafe { world.post_receive(SpanMut::EMPTY, Some(0), None) }?;
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(std::time::Duration::from_millis(10));
                world.withdraw(receive);
            });
            // SAFETY: this team has posted it, and it is finished only here.
            assert_eq!(unsafe { world.finish(receive) }, (Outcome::Withdrawn, Ok(())));
        });
        Ok(())
    });
}

/// A call whose input and output are parts of one array.
fn within<'a>(
    array: &'a mut [u8],
    collective: Collective,
    [(input, from), (output, to)]: [(Range<usize>, &'a [Range<usize>]); 2],
) -> Call<'a> {
    let array = SpanMut::new(array);
    // SAFETY: the call has the only borrow of the array.
    let call = unsafe {
        Call::from_raw(collective, 1, array.clip(output)).with_raw_input(*array.clip(input))
    };
    let sum = Operator::<u8>::reduction(Sum);
    call.with_input_blocks(from).with_output_blocks(to).with_reduction(sum)
}

#[test]
fn a_call_that_would_write_any_of_its_input_is_refused_on_every_rank() {
    use Collective::*;
    job(3, |world| {
        let (rising, falling) = ([0..1, 1..2, 2..3], [4..5, 3..4, 2..3]);
        let refused = [
            (Allreduce, [(0..2, &[][..]), (1..3, &[])]),
            (ReduceScatter, [(0..3, &rising), (0..1, &[])]),
            (ReduceScatterBlock, [(0..3, &[]), (2..3, &[])]),
            (Allgather, [(0..1, &[]), (0..3, &[])]),
            (Allgatherv, [(1..2, &[]), (0..3, &rising)]),
            (Alltoall, [(0..3, &[]), (2..5, &[])]),
            (Alltoallv, [(0..5, &rising), (0..5, &falling)]),
        ];
        for (collective, sides) in refused {
            let outcome = world.run(within(&mut [0; 6], collective, sides));
            assert!(matches!(outcome, Err(Error::Call(scoll::Error::Overlap))), "{collective}");
        }

        // Blocks may alternate in one array.
        let (even, odd, own) = ([0..1, 2..3, 4..5], [1..2, 3..4, 5..6], 10 * world.rank() as u8);
        let mut array = [own, 0, own + 1, 0, own + 2, 0];
        world.run(within(&mut array, Alltoallv, [(0..6, &even), (0..6, &odd)]))?;
        let rank = world.rank() as u8;
        assert_eq!(array, [own, rank, own + 1, 10 + rank, own + 2, 20 + rank]);
        Ok(())
    });
}

#[test]
fn a_scatter_fills_the_front_of_an_output_with_spare_room() {
    for components in ["shared", "tuned,basic", "basic"] {
        let job = Config::new().set("SCOLL_COLL", components).threads(3, |world| {
            for unit in [1, 50_000] {
                let input = Vec::from_iter((0..3 * unit).map(|at| (at % 251) as u8));
                let (blocks, mut output) = ([0..unit, 0..0, unit..3 * unit], vec![255; 3 * unit]);
                world
                    .run(Call::scatterv_into(&input, &blocks, &mut output, 0).with_spare_room())?;
                let (front, rest) = output.split_at(blocks[world.rank()].len());
                assert!(*front == input[blocks[world.rank()].clone()]);
                assert!(rest.iter().all(|&byte| byte == 255));
            }
            // Too little room is an error, and so is too much unless the call allows it.
            for (len, has_spare_room) in [(1, true), (3, false)] {
                let (team, mut output) = (world.dup()?, [0u8; 3]);
                let output = &mut output[..if world.rank() == 2 { len } else { 2 }];
                let call = Call::scatterv_into(&[1; 6], &[0..2, 2..4, 4..6], output, 0);
                let outcome = team.run(if has_spare_room { call.with_spare_room() } else { call });
                if world.rank() == 2 {
                    assert!(outcome.unwrap_err().to_string().contains("the counts differ"));
                }
                world.barrier()?;
            }
            Ok(())
        });
        job.unwrap();
    }
}

#[test]
fn a_test_gets_past_a_flood_while_the_rank_talks_to_others() {
    job(2, |world| {
        let data = [7u8; 64 << 10];
        if world.rank() == 1 {
            (0..300).try_for_each(|_| world.send(&data, 0, 1))?;
            return world.send(&[0u8; 0], 0, 2).and_then(|()| world.barrier());
        }
        world.scope(|scope| {
            let last = scope.receive(&mut [0u8; 0], 1, 2)?;
            while !last.test() {
                world.send(&[1u8], 0, 3)?;
                world.receive(&mut [0u8], 0, 3)?;
            }
            Ok(())
        })?;
        (0..300).try_for_each(|_| world.receive(&mut [0u8; 64 << 10], 1, 1).map(drop))?;
        world.barrier()
    });
}

#[test]
fn a_late_withdrawal_leaves_the_next_receive_alone() {
    // SAFETY: the receives have no buffers, and each is finished once.
    job(1, |world| unsafe {
        let first = world.post_receive(SpanMut::EMPTY, None, None)?;
        world.send(&[0u8; 0], 0, 0).and(world.finish(first).1)?;
        let second = world.post_receive(SpanMut::EMPTY, None, None)?;
        world.withdraw(first);
        world.send(&[0u8; 0], 0, 0)?;
        assert!(matches!(world.finish(second), (Outcome::Received(_), Ok(()))));
        Ok(())
    });
}

#[test]
fn a_flush_brings_in_the_sends_that_were_queued_on_another_team() {
    // SAFETY: one thread uses the team, and each transfer is finished once while its buffer lasts.
    job(2, |world| unsafe {
        let (team, mut data) = (SharedTeam::new(world.dup()?), vec![0u8; 100 << 16]);
        let mut transfers = Vec::new();
        for part in data.chunks_mut(1 << 16) {
            transfers.extend(match world.rank() {
                0 => team.post_send(Span::new(part), 1, 0)?,
                _ => Some(team.post_receive(SpanMut::new(part), Some(0), None)?),
            });
        }
        world.flush_messages(world.rank() == 1, || ())?;
        transfers.iter().for_each(|&transfer| team.withdraw(transfer));
        assert!(transfers.into_iter().all(|it| team.finish(it).0 != Outcome::Withdrawn));
        world.barrier()
    });
}
