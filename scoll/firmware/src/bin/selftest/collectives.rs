//! Allreduce, bcast and barrier among ranks that the main loop polls in turn: as the components
//! choose, and then with every algorithm by name.

use core::array::from_fn;
use core::mem::MaybeUninit;
use core::task::Poll;

use heapless::Vec;
use scoll::kernels::{Direct, Sum};
use scoll::tuned::{Algorithm, Plan};
use scoll::*;
use scoll_firmware_serial::Link;

use crate::switch::{Inbox, Port};

const MOST_RANKS: usize = 7;
/// More than the scratch memory holds.
const COUNT: usize = 77;
const SCRATCH_BYTES: usize = 256;
/// The last rank enters this many rounds of polling late.
const LATE: usize = 50;
const GIVE_UP: usize = 10_000;

type Vector = [f32; COUNT];

/// Makes one call on each of `size` ranks, and returns the round in which the first was done.
fn run<'a>(
    framework: &Framework,
    plan: Option<Plan>,
    size: usize,
    calls: impl Iterator<Item = Call<'a>>,
) -> Result<usize> {
    let inboxes: [Inbox; MOST_RANKS] = Default::default();
    let links: [_; MOST_RANKS] =
        from_fn(|address| Link::<_, 16>::new(Port { inboxes: &inboxes, address }, address as u8));
    let group = Group::all(size)?;
    let specs = (0..size).map(|rank| TeamSpec::new(group, rank, &links[rank], SCRATCH_BYTES));
    let teams = specs.map(|spec| Ok((Team::new(framework, spec)?, BareTeam::new(spec)?)));
    let teams: Vec<_, MOST_RANKS> = teams.collect::<Result<_>>()?;
    let mut checked: Vec<_, MOST_RANKS> = Vec::new();
    for ((team, bare), call) in teams.iter().zip(calls) {
        checked.extend([if plan.is_some() { bare.check(call) } else { team.check(call) }?]);
    }
    let mut memory =
        [([MaybeUninit::uninit(); Workspace::ARENA_BYTES], [0; SCRATCH_BYTES]); MOST_RANKS];
    let mut running: Vec<_, MOST_RANKS> = Vec::new();
    for (((team, bare), args), (arena, scratch)) in teams.iter().zip(&mut checked).zip(&mut memory)
    {
        let workspace = Workspace { arena, scratch };
        // SAFETY: `args` is from this team's `check`, and `running` is dropped first.
        let call = unsafe {
            match plan {
                Some(plan) => bare.start(plan, args, workspace),
                None => team.start(args, workspace),
            }
        };
        running.extend([call?]);
    }
    let mut first_done = None;
    for round in 0..GIVE_UP {
        let mut done = 0;
        for call in running.iter_mut().take(size - usize::from(round < LATE)) {
            done += usize::from(call.poll()? == Poll::Ready(()));
        }
        first_done = first_done.or((done > 0).then_some(round));
        if done == size {
            return Ok(first_done.unwrap_or(round));
        }
    }
    Err(Error::Invalid("the call does not finish"))
}

/// With `rounding`, sums depend on their order. Without, they are small whole numbers.
fn input(rank: usize, rounding: bool) -> Vector {
    from_fn(|index| {
        let noise = ((rank * COUNT + index + 1) as u32).pow(2).wrapping_mul(0x9e37_79b9) as i32;
        if rounding { noise as f32 / 1e6 } else { (noise >> 20) as f32 }
    })
}

fn tree_sum(inputs: &[Vector], index: usize) -> f32 {
    let (left, right) = inputs.split_at(inputs.len().next_power_of_two() / 2);
    if left.is_empty() { right[0][index] } else { tree_sum(left, index) + tree_sum(right, index) }
}

fn check_one(
    framework: &Framework,
    collective: Collective,
    plan: Option<Plan>,
    size: usize,
) -> Result<()> {
    let follows_tree = plan.is_none_or(|plan| plan.algorithm().order(size) == Order::Tree);
    let inputs: [Vector; MOST_RANKS] = from_fn(|rank| input(rank, follows_tree));
    let (mut buffers, root) = (inputs, size / 2);
    let calls = buffers.iter_mut().map(|buffer| match collective {
        Collective::Allreduce if plan.is_some() => Call::allreduce(buffer, Direct(Sum)),
        Collective::Allreduce => Call::allreduce(buffer, Sum),
        Collective::Bcast => Call::bcast(buffer, root),
        _ => Call::barrier(),
    });
    let first_done = run(framework, plan, size, calls)?;
    let all_hold = |expected: Vector| buffers[..size].iter().all(|buffer| *buffer == expected);
    let right = match collective {
        Collective::Allreduce => all_hold(from_fn(|index| tree_sum(&inputs[..size], index))),
        Collective::Bcast => all_hold(inputs[root]),
        _ => first_done >= LATE,
    };
    let name = plan.map_or("the default", |plan| plan.algorithm().name());
    assert!(right, "{collective} with {name} is wrong on {size} ranks");
    Ok(())
}

pub fn check(framework: &Framework) -> Result<()> {
    for collective in [Collective::Allreduce, Collective::Bcast, Collective::Barrier] {
        let algorithms = Algorithm::all(collective);
        for size in 1..=MOST_RANKS {
            check_one(framework, collective, None, size)?;
            for algorithm in algorithms.iter().filter(|one| size == 2 || one.name() != "two_proc") {
                check_one(framework, collective, Some(algorithm.with_defaults()), size)?;
            }
        }
        defmt::info!(
            "{=str}: the default and {} algorithms, on 1 to {} ranks",
            collective.name(),
            algorithms.len(),
            MOST_RANKS
        );
    }
    Ok(())
}
