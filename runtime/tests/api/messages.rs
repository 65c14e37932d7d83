//! Point-to-point messages.

use scoll_runtime::*;

use crate::{assert_says, job};

#[test]
fn messages_of_every_length_arrive_whole_and_in_order() {
    let lengths = (0..70).chain([511, 512, 4097, 16384, 16385, 300_000]).cycle().take(400);
    let message =
        |index: usize, len: usize| Vec::from_iter((0..len).map(|at| (at * 7 + index) as u8));
    job(2, |world| {
        for (index, len) in lengths.clone().enumerate() {
            if world.rank() == 0 {
                world.send(&message(index, len), 1, index as u32)?;
                continue;
            }
            let mut buffer = vec![9; len + 3];
            let received = world.receive(&mut buffer, None, None)?;
            assert_eq!((received.from, received.tag, received.bytes), (0, index as u32, len));
            assert!(buffer == [message(index, len), vec![9; 3]].concat());
        }
        Ok(())
    });
}

#[test]
fn tags_teams_and_collectives_keep_messages_apart() {
    job(3, |world| {
        let reversed = world.split_by(Some(0), 9 - world.rank())?.unwrap();
        if world.rank() == 0 {
            (1..=200).try_for_each(|tag| world.send(&[tag], 2, tag))?;
            reversed.send(&[777u32], 0, 1)?;
        }
        // The messages fill the pipe, so rank 2 must take them in while it waits here.
        world.barrier()?;
        if world.rank() == 2 {
            let mut word = [0u32];
            assert_eq!((reversed.receive(&mut word, None, 1)?.from, word), (2, [777]));
            for tag in (1..=200).rev() {
                world.receive(&mut word, 0, tag)?;
                assert_eq!(word, [tag]);
            }
        }
        Ok(())
    });
}

#[test]
fn a_ring_of_long_sends_oneself_included() {
    for size in [1, 2, 5] {
        job(size, |world| {
            let (data, mut received) = (vec![world.rank(); 100_000], vec![9; 100_000]);
            let previous = (world.rank() + size - 1) % size;
            let from = world.scope(|scope| {
                scope.send(&data, (world.rank() + 1) % size, 3)?;
                Ok(scope.receive(&mut received, None, 3)?.wait()?.from)
            })?;
            assert!(from == previous && received == vec![previous; 100_000]);
            Ok(())
        });
    }
}

#[test]
fn a_message_that_is_too_long_fills_only_the_buffer() {
    job(2, |world| {
        assert_says(world.send(&[0], 2, 0), "rank 2 is out of range");
        for len in [10, 100_000] {
            if world.rank() == 0 {
                world.send(&vec![1u8; len], 1, 0)?;
            } else {
                let mut buffer = [0u8; 6];
                assert_says(
                    world.receive(&mut buffer[..4], 0, 0),
                    &format!("{len} bytes from rank 0 was truncated"),
                );
                assert_eq!(buffer, [1, 1, 1, 1, 0, 0]);
            }
        }
        Ok(())
    });
}

#[test]
fn a_cancelled_transfer_lets_go_of_its_buffer() {
    job(2, |world| {
        let (long, mut unused, stop) =
            (vec![1u8; 100_000], [0u8], Result::<()>::Err(Error::Setting("stop".into())));
        if world.rank() == 0 {
            assert_eq!(
                world.scope(|scope| scope
                    .send(&long, 1, 5)
                    .and(scope.receive(&mut unused, 1, 6))
                    .and(stop.clone())),
                stop
            );
            drop(long);
            world.barrier()?;
            let mut later = [0u8];
            world.receive(&mut later, 1, 6)?;
            assert_eq!((unused, later), ([0], [8]));
        } else {
            world.barrier()?;
            assert_says(world.receive(&mut vec![0u8; 100_000], 0, 5), "rank 0 gave up");
            world.send(&[8u8], 0, 6)?;
        }
        Ok(())
    });
}

/// Pipes with and without single copies, and TCP.
fn links() -> [Config; 3] {
    [("SCOLL_SINGLE_COPY", "always"), ("SCOLL_SINGLE_COPY", "never"), ("SCOLL_TRANSPORT", "tcp")]
        .map(|(name, value)| Config::new().set(name, value))
}

/// All ranks draw the same list of messages, and each posts its part in an order of its own.
fn exchange_at_random(team: &Team, seed: u64) -> Result<()> {
    const LENGTHS: [usize; 12] =
        [0, 8, 16, 17, 48, 257, 2049, 16_384, 16_385, 65_536, 65_537, 300_000];
    let (mut random, rank) = (fastrand::Rng::with_seed(seed), team.rank());
    let (count, kinds) = (random.usize(1..150), random.usize(2..=LENGTHS.len()));
    let messages = Vec::from_iter((0..count).map(|number| {
        let len = LENGTHS[random.usize(..kinds)];
        let data = (0..251).map(|at| (at + number) as u8).collect::<Vec<_>>().repeat(len / 251 + 1);
        let ranks = [(); 2].map(|()| random.usize(..team.size()));
        (ranks, random.u32(..12), data[..len].to_vec())
    }));
    // Messages with one source and tag keep their order, and the others need not.
    let mut expected = Vec::from_iter(messages.iter().filter(|message| message.0[1] == rank));
    let factor = random.u32(..);
    expected.sort_by_key(|([from, _], tag, _)| (*from as u32 + 7 * tag).wrapping_mul(factor));
    let mut rooms = Vec::from_iter(expected.iter().map(|message| vec![0u8; message.2.len()]));
    let early = random.usize(..=count);
    team.scope(|scope| {
        let mut receives = expected.iter().zip(&mut rooms);
        let mut receive = |most| {
            let mut some = receives.by_ref().take(most);
            some.try_for_each(|(it, room)| scope.receive(room, it.0[0], it.1).map(drop))
        };
        receive(early / 4)?;
        for ([_, to], tag, data) in messages.iter().filter(|message| message.0[0] == rank) {
            scope.send(data, *to, *tag)?;
        }
        if seed.is_multiple_of(2) {
            team.barrier()?;
        }
        receive(usize::MAX)
    })?;
    assert!(expected.iter().map(|message| &message.2).eq(&rooms), "seed {seed}");
    Ok(())
}

#[test]
fn random_exchanges_arrive_whole_on_every_link() {
    for config in links() {
        let rank = |world| (0..25).try_for_each(|seed| exchange_at_random(&world, seed));
        config.threads(3, rank).unwrap();
    }
}

#[test]
fn threads_exchange_on_teams_of_their_own() {
    for config in links() {
        let rank = |world: Team| {
            let teams = (0..9).map(|_| world.dup()).collect::<Result<Vec<_>>>()?;
            std::thread::scope(|scope| {
                let run = |(seed, team)| scope.spawn(move || exchange_at_random(&team, seed));
                let threads = Vec::from_iter((100..).zip(teams).map(run));
                threads.into_iter().try_for_each(|thread| thread.join().unwrap())
            })
        };
        config.threads(2, rank).unwrap();
    }
}

#[test]
fn ranks_that_all_send_more_than_is_kept_before_they_receive_go_on() {
    for config in &links()[1..] {
        let rank = |world: Team| {
            let (other, mut room) = (1 - world.rank(), [0u32; 4096]);
            (0..1500).try_for_each(|tag| world.send(&[tag; 4096], other, tag))?;
            world.barrier()?;
            for tag in (0..1500).rev() {
                assert_eq!((world.receive(&mut room, None, tag)?.from, room[4095]), (other, tag));
            }
            Ok(())
        };
        config.threads(2, rank).unwrap();
    }
}

#[test]
fn a_buffer_that_changes_after_a_cancelled_send_is_not_taken_by_a_single_copy() {
    let [always, ..] = links();
    let rank = |world: Team| {
        let (mut data, stop) = (vec![1u8; 100_000], Result::<()>::Err(Error::Setting("".into())));
        if world.rank() == 0 {
            assert_eq!(world.scope(|scope| scope.send(&data, 1, 5).and(stop.clone())), stop);
            data.fill(2);
        }
        world.barrier()?;
        if world.rank() == 1 {
            assert_says(world.receive(&mut data, 0, 5), "rank 0 gave up");
        }
        world.barrier()
    };
    always.threads(2, rank).unwrap();
}
