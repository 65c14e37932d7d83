//! Every collective, against the serial model.

use scoll::Collective::{Allreduce, Bcast, Exscan, Reduce, Scan};
use scoll_runtime::{Result, Sum, Team};

use crate::model::{Algebra, Brackets, Buffers, Case, Floats, Integers, Matrices, Place};

fn buffers<A: Algebra>(team: &Team, place: Place, case: &Case) -> Buffers<A> {
    let hosts = (0..team.size()).map(|rank| team.host_of(rank)).filter(|_| place.between.is_none());
    case.buffers_on(place, &Vec::from_iter(hosts))
}

fn check<A: Algebra>(team: &Team, place: Place, cases: &[Case]) -> Result<usize> {
    for case in cases {
        let mut buffers = buffers::<A>(team, place, case);
        team.run(buffers.call())?;
        buffers.check("blocking");
    }
    Ok(cases.len())
}

/// Checks the cases with all calls in flight at once.
fn check_in_flight<A: Algebra>(team: &Team, place: Place, cases: &[Case]) -> Result<usize> {
    let mut all = Vec::from_iter(cases.iter().map(|case| buffers::<A>(team, place, case)));
    team.scope(|scope| {
        all.iter_mut().try_for_each(|buffers| scope.start(buffers.call()).map(drop))
    })?;
    all.iter().for_each(|buffers| buffers.check("non-blocking"));
    Ok(cases.len())
}

pub(crate) fn run(world: &Team, longest: usize) -> Result<()> {
    let (rank, size) = (world.rank(), world.size());
    let place = Place::within(rank, size);
    // The lengths lie on both sides of a cache line, a slot, a piece and a rank's fragments.
    let mut calls =
        check::<Floats>(world, place, &Case::all(size, &[0, 1, 9, 89, 4097, longest / size]))?;
    calls += check::<Integers>(world, place, &Case::all(size, &[3, longest / 15]))?;
    calls += check::<Matrices>(world, place, &Case::all(size, &[1, 41, longest / 50]))?;
    calls += check_in_flight::<Brackets>(world, place, &Case::all(size, &[0, 5, longest / 100]))?;
    calls += check_in_flight::<Floats>(world, place, &Case::all(size, &[5, longest / 50]))?;

    let odd_or_even = world.split(rank % 2)?;
    let half = Place::within(rank / 2, (size + 1 - rank % 2) / 2);
    calls += check::<Floats>(&odd_or_even, half, &Case::all(half.size, &[2, longest / 60]))?;
    if size > 1 {
        let between = Place { between: Some((rank % 2, size - half.size)), ..half };
        let mut cases = Case::all(size.div_ceil(2), &[0, 2, longest / 60]);
        cases.retain(|case| !case.in_place && !matches!(case.collective, Scan | Exscan));
        calls += check::<Brackets>(&world.split_between(rank % 2 == 1)?, between, &cases)?;
    }

    let traffic = world.traffic();
    let mut bytes = [traffic.shm_bytes, traffic.tcp_bytes, traffic.verbs_bytes, traffic.rdma_bytes];
    world.allreduce(&mut bytes, Sum)?;
    let hosts = (0..size).fold(0, |hosts, rank| hosts.max(world.host_of(rank) + 1));
    if let (0, [shm, tcp, verbs, rdma]) = (rank, bytes) {
        println!("{size} {calls} {hosts} {shm} {tcp} {verbs} {rdma}");
    }
    Ok(())
}

/// Every rank works out the model for all, so only a few calls are long.
pub(crate) fn large(world: &Team) -> Result<()> {
    let (size, place) = (world.size(), Place::within(world.rank(), world.size()));
    // With the longest blocks an exchange takes several fragments, and a reduction is split.
    let mut calls = check::<Floats>(world, place, &Case::all(size, &[0, 1, 3, 20_000 / size]))?;
    calls += check_in_flight::<Matrices>(world, place, &Case::all(size, &[2]))?;
    let mut long = Case::all(size, &[50_001]);
    long.retain(|case| {
        case.in_place && matches!(case.collective, Allreduce | Bcast | Reduce | Scan)
    });
    calls += check::<Floats>(&world.dup()?, place, &long)?;
    if world.rank() == 0 {
        println!("{calls} calls");
    }
    Ok(())
}
