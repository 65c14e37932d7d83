//! One rank of `cargo xtask test-cluster`. It panics at a wrong result, and else rank 0 prints the
//! number of calls.

#[path = "../../../scoll/tests/support/model.rs"]
mod model;

use model::{Algebra, Brackets, Case, Floats, Integers, Matrices, Place};
use scoll::Collective::{Exscan, Scan};
use scoll_runtime::{Result, Team};

fn check<A: Algebra>(team: &Team, place: Place, cases: &[Case]) -> Result<usize> {
    for case in cases {
        let mut buffers = case.buffers::<A>(place);
        team.run(buffers.call())?;
        buffers.check("blocking");
    }
    Ok(cases.len())
}

/// The same with all calls in flight at once.
fn check_in_flight<A: Algebra>(team: &Team, place: Place, cases: &[Case]) -> Result<usize> {
    let mut all = Vec::from_iter(cases.iter().map(|case| case.buffers::<A>(place)));
    team.scope(|scope| {
        all.iter_mut().try_for_each(|buffers| scope.start(buffers.call()).map(drop))
    })?;
    all.iter().for_each(|buffers| buffers.check("non-blocking"));
    Ok(cases.len())
}

fn main() -> Result<()> {
    let world = scoll_runtime::init()?;
    let (rank, size) = (world.rank(), world.size());
    let place = Place::within(rank, size);
    // The lengths lie on both sides of a cache line, a slot, a piece and a ring of chunks.
    let mut calls =
        check::<Floats>(&world, place, &Case::all(size, &[0, 1, 9, 121, 4097, 300_001 / size]))?;
    calls += check::<Integers>(&world, place, &Case::all(size, &[3, 20_000]))?;
    calls += check::<Matrices>(&world, place, &Case::all(size, &[1, 41, 6000]))?;
    calls += check_in_flight::<Brackets>(&world, place, &Case::all(size, &[0, 5, 3000]))?;

    let odd_or_even = world.split(rank % 2)?;
    let half = Place::within(rank / 2, (size + 1 - rank % 2) / 2);
    calls += check::<Floats>(&odd_or_even, half, &Case::all(half.size, &[2, 5000]))?;
    if size > 1 {
        let between = Place { between: Some((rank % 2, size - half.size)), ..half };
        let mut cases = Case::all(size.div_ceil(2), &[0, 2, 5000]);
        cases.retain(|case| !case.in_place && !matches!(case.collective, Scan | Exscan));
        calls += check::<Brackets>(&world.split_between(rank % 2 == 1)?, between, &cases)?;
    }
    if rank == 0 {
        println!("{calls}");
    }
    Ok(())
}
