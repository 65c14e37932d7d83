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
