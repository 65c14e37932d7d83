//! Blocking collectives on real threads.

use scoll_runtime::*;

use crate::model::{Algebra, Case, Floats, Matrices, Place, tree};
use crate::{assert_says, job, on_every_path};

pub(crate) fn check<A: Algebra>(team: &Team, lengths: &[usize]) -> Result<()> {
    for case in Case::all(team.size(), lengths) {
        let mut buffers = case.buffers::<A>(Place::within(team.rank(), team.size()));
        team.run(buffers.call())?;
        buffers.check("threads");
    }
    Ok(())
}

#[test]
fn every_collective_has_the_bits_of_the_tree_at_1_to_9_ranks() {
    for size in 1..=9 {
        on_every_path(size, |world| {
            check::<Floats>(&world, &[0, 1, 130, 40_000 / size])?;
            check::<Matrices>(&world, &[5, 1500])
        });
    }
}

#[test]
fn the_floats_of_the_model_do_depend_on_the_order() {
    let value = |at: usize| move |rank| Floats::element(crate::model::hash(&[at, rank]));
    let differs =
        |&at: &usize| tree::<Floats>(0..4, &value(at)) != (0..4).map(value(at)).sum::<f32>();
    assert!((0..100).filter(differs).count() > 10);
}

#[test]
fn cancelling_floats_give_the_same_bits_alone_and_within_a_long_buffer() {
    on_every_path(4, |world| {
        let own = [1e16, 1.0, -1e16, 1.0][world.rank()];
        for len in [1, 1000, 300_000] {
            let mut buffer = vec![own; len];
            world.allreduce(&mut buffer, Sum)?;
            // (1e16 + 1) + (-1e16 + 1) loses both ones.
            assert!(buffer.iter().all(|sum: &f64| sum.to_bits() == 0));
        }
        assert_eq!(world.exact_sum([own])?.value(), 2.0);
        assert_eq!(world.exact_sum([own as f32])?.value(), 2.0);
        Ok(())
    });
}

#[test]
fn narrow_unsigned_and_nan_values() {
    on_every_path(2, |world| {
        for len in [1, 8, 1000] {
            let mut sums = vec![16384i16; len];
            world.allreduce(&mut sums, Sum)?;
            assert_eq!(sums, vec![-32768; len]);
        }
        for holder in 0..2 {
            let mut least = [if world.rank() == holder { 0 } else { u64::MAX }];
            world.allreduce(&mut least, Min)?;
            let mut most = [1.0, if world.rank() == holder { f32::NAN } else { 2.0 }, 3.0];
            world.allreduce(&mut most, Max)?;
            assert!(least == [0] && most[0] == 1.0 && most[1].is_nan() && most[2] == 3.0);
        }
        let mut best = [Located::new(f64::from(world.rank() as u8), world.rank() as i32)];
        world.allreduce(&mut best, MaxLoc)?;
        assert_eq!(best, [Located::new(1.0, 1)]);
        Ok(())
    });
}

#[test]
fn buffers_at_every_offset_from_a_cache_line() {
    job(3, |world| {
        let input = Vec::from_iter((0..5100).map(|at| (at * (world.rank() + 1)) as f32));
        for (from, to) in (0..16).flat_map(|from| (0..16).map(move |to| (from, to))) {
            let mut output = vec![-1.0; 5100];
            world.allreduce_into(&input[from..][..5001], &mut output[to..][..5001], Sum)?;
            let expected = |at: usize| {
                if (to..to + 5001).contains(&at) { (6 * (at - to + from)) as f32 } else { -1.0 }
            };
            assert!(output.iter().enumerate().all(|(at, &sum)| sum == expected(at)));
        }
        Ok(())
    });
}

#[test]
fn outputs_too_long_for_the_caches() {
    job(2, |world| {
        use scoll::Collective::{Allgather, Allreduce, Bcast, Scan};
        for collective in [Bcast, Allgather, Allreduce, Scan] {
            let mut buffers =
                Case::new(collective, 2_200_003).buffers::<Floats>(Place::within(world.rank(), 2));
            world.run(buffers.call())?;
            buffers.check("long");
        }
        Ok(())
    });
}

#[test]
fn bad_arguments_are_named_and_leave_the_team_usable() {
    job(2, |world| {
        let (input, mut output) = ([1; 4], [0; 7]);
        assert_says(world.bcast(&mut output, 2), "root 2 is out of range");
        assert_says(world.bcast(&mut output, Root::Here), "for calls between groups");
        assert_says(
            world.allreduce_into(&input, &mut output, Sum),
            "the output has a length of 7, but this call needs 4",
        );
        assert_says(
            world.allgather_into(&input, &mut output),
            "the output has a length of 7, but this call needs 8",
        );
        assert_says(
            world.scatter_into(&input, &mut output, world.rank()),
            "the input has a length of 4, but this call needs 14",
        );
        assert_says(world.alltoall(&mut output), "pass a multiple of 2");
        assert_says(
            world.alltoall_into(&input, &mut output[..6]),
            "has a length of 3, but this call needs 2",
        );
        assert_says(
            world.allgatherv(&mut output, &[0..1, 1..2, 2..3]),
            "the list of blocks has a length of 3",
        );
        assert_says(
            world.allgatherv(&mut output, &[0..1, 5..8]),
            "the block of rank 1 lies outside the output",
        );
        assert_says(world.allgatherv(&mut output, &[2..4, 0..3]), "overlap");
        assert_says(
            world.allgatherv_into(&input, &mut output, &[0..3, 3..6]),
            "has a length of 3, but this call needs 4",
        );
        assert_says(world.reduce_scatter(&mut output, &[0..usize::MAX, 0..0], Sum), "lies outside");
        assert_says(
            world.allreduce(&mut [(); 3], &UserOp::ordered(|(), ()| ())),
            "at least one byte",
        );
        // What matters only at the root is not looked at elsewhere.
        let sums = if world.rank() == 1 { &mut output[..4] } else { &mut output[..3] };
        world.reduce_into(&input, sums, Sum, 1)?;
        assert_eq!(output[..4], [2 * world.rank() as i32; 4]);
        Ok(())
    });
    assert_says(threads(0, |_| Ok(())), "a job of threads has 1 to 1024 ranks, not 0");
}

#[test]
fn every_kind_of_store_gives_the_same_results() {
    for stores in ["auto", "vector", "String", " streaming"] {
        let config = Config::from_env().set("SCOLL_SHM_STORES", stores);
        config.threads(2, |world| check::<Floats>(&world, &[700, 30_001])).unwrap();
    }
}
