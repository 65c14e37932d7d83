//! Random programs, each made from a seed alike on all ranks and checked against the serial model,
//! with or without one fault.

use std::time::Duration;

use fastrand::Rng;
use scoll_runtime::scoll::Collective::{self, *};
use scoll_runtime::{Call, Result, Team};

use crate::model::{Algebra, Buffers, Case, Floats, Integers, Matrices, Maxima, Place};

const STEPS: usize = 12;
const ROOTED: [Collective; 6] = [Bcast, Gather, Gatherv, Reduce, Scatter, Scatterv];

/// What one rank does otherwise than the rest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mistake {
    Collective,
    Count,
    Type,
    Op,
    Root,
    Death,
    EarlyLeave,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Fault {
    pub(crate) mistake: Mistake,
    pub(crate) rank: usize,
    step: usize,
}

impl Fault {
    pub(crate) fn new(seed: u64, size: usize) -> Self {
        use Mistake::*;
        let (all, mut rng) =
            ([Collective, Count, Type, Op, Root, Death, EarlyLeave], Rng::with_seed(!seed));
        Self {
            mistake: all[seed as usize % all.len()],
            rank: rng.usize(..size),
            step: rng.usize(..STEPS),
        }
    }

    /// Panics unless the errors of all ranks but a lost one are as this fault must make them.
    pub(crate) fn check(&self, errors: &[String]) {
        let (rank, count) =
            (self.rank, |text: &str| errors.iter().filter(|error| error.contains(text)).count());
        let shows_both = |error: &&String| {
            error.contains(&format!("rank {rank} called")) && error.matches(" called ").count() == 2
        };
        let holds = match self.mistake {
            Mistake::Death => count(&format!("rank {rank} died")) == errors.len(),
            Mistake::EarlyLeave => count(&format!("rank {rank} finalized")) > 0,
            _ => {
                errors.iter().filter(shows_both).count() > 0
                    && count("deadlock") + count("died") == 0
            }
        };
        assert!(holds, "{self:?} gave {errors:#?}");
    }
}

trait Prepared {
    fn call(&mut self) -> Call<'_>;
    fn check(&self, context: &str);
}

impl<A: Algebra> Prepared for Buffers<A> {
    fn call(&mut self) -> Call<'_> {
        self.call()
    }

    fn check(&self, context: &str) {
        self.check(context);
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Integers,
    Maxima,
    Floats,
    Matrices,
}

fn prepare(team: &Team, case: Case, kind: Kind) -> Box<dyn Prepared> {
    let place = Place::within(team.rank(), team.size());
    let hosts = Vec::from_iter((0..team.size()).map(|rank| team.host_of(rank)));
    match kind {
        Kind::Integers => Box::new(case.buffers_on::<Integers>(place, &hosts)),
        Kind::Maxima => Box::new(case.buffers_on::<Maxima>(place, &hosts)),
        Kind::Floats => Box::new(case.buffers_on::<Floats>(place, &hosts)),
        Kind::Matrices => Box::new(case.buffers_on::<Matrices>(place, &hosts)),
    }
}

/// Most are short, and a few need several frames and pieces.
fn random_len(rng: &mut Rng) -> usize {
    let limit = [2, 20, 20, 300, 300, 3000, 3000, 40_000][rng.usize(..8)];
    rng.usize(..limit)
}

fn random_case(rng: &mut Rng, among: &[Collective], size: usize) -> Case {
    let case = Case::new(among[rng.usize(..among.len())], random_len(rng));
    Case { root: rng.usize(..1 << 20) % size, in_place: rng.bool(), seed: rng.usize(..), ..case }
}

/// The call of the others, and that of the rank that errs.
fn with_mistake(rng: &mut Rng, mistake: Mistake, size: usize) -> [(Case, Kind); 2] {
    let among = Vec::from_iter(Collective::ALL.iter().copied().filter(|one| match mistake {
        Mistake::Type | Mistake::Op => one.is_reduction(),
        Mistake::Root => ROOTED.contains(one),
        Mistake::Count => *one != Barrier,
        _ => true,
    }));
    let right = Case { even: true, ..random_case(rng, &among, size) };
    let others = Vec::from_iter(among.into_iter().filter(|&one| one != right.collective));
    let (other, longer) = (random_case(rng, &others, size), right.len + 1 + random_len(rng));
    match mistake {
        Mistake::Type => {
            [(Case { len: 2 * right.len, ..right }, Kind::Integers), (right, Kind::Floats)]
        }
        Mistake::Op => [(right, Kind::Integers), (right, Kind::Maxima)],
        Mistake::Root => [right, Case { root: (right.root + 1) % size, ..right }]
            .map(|case| (case, Kind::Floats)),
        Mistake::Count => [right, Case { len: longer, ..right }].map(|case| (case, Kind::Floats)),
        _ => [right, other].map(|case| (case, Kind::Floats)),
    }
}

/// Each rank sends to the next. A receive `from_any` rank cannot tell that its sender has left.
fn pass_round(team: &Team, len: usize, tag: u32, from_any: bool) -> Result<()> {
    let (rank, size) = (team.rank(), team.size());
    let (sent, mut received, previous) =
        (vec![rank; len], vec![size; len], (rank + size - 1) % size);
    team.scope(|scope| {
        scope.send(&sent, (rank + 1) % size, tag)?;
        scope.receive(&mut received, (!from_any).then_some(previous), tag).map(drop)
    })?;
    assert!(received == vec![previous; len], "a message of {len} words is wrong");
    Ok(())
}

/// Panics at a wrong value. Returns whether this rank has stayed to the end; one that is to die
/// calls `die`.
pub(crate) fn run(world: &Team, seed: u64, fault: Option<Fault>, die: fn() -> !) -> Result<bool> {
    let (mut rng, rank, size) = (Rng::with_seed(seed), world.rank(), world.size());
    let mut own = Rng::with_seed(seed ^ (rank as u64 + 1) << 40);
    // Ranks come in a random order, and then the even and the odd part, if each leaves two or more.
    let shuffled = world.split_by(Some(0), own.usize(..))?.expect("it has a color");
    let half = shuffled.split(if size < 4 { 0 } else { shuffled.rank() % 2 })?;
    for step in 0..STEPS {
        let team = [world, &shuffled, &half][rng.usize(..3)];
        let kinds = [Kind::Integers, Kind::Floats, Kind::Floats, Kind::Matrices];
        let mut calls =
            Vec::from_iter((0..rng.usize(1..=3)).map(|_| {
                (random_case(&mut rng, Collective::ALL, team.size()), kinds[rng.usize(..4)])
            }));
        let (is_blocking, message) =
            (rng.bool(), Some(random_len(&mut rng)).filter(|_| rng.u8(..4) == 0));
        // The longest delay is long enough for the others to start asking.
        match own.u32(..40 * size as u32) {
            0 if seed.is_multiple_of(4) => std::thread::sleep(Duration::from_millis(120)),
            delay @ 1..20 => {
                std::thread::sleep(Duration::from_micros(u64::from(delay * delay) * 10))
            }
            _ => {}
        }
        match fault
            .filter(|fault| fault.step == step)
            .map(|fault| (fault.mistake, fault.rank == rank))
        {
            Some((Mistake::Death, true)) => die(),
            Some((Mistake::EarlyLeave, true)) => return Ok(false),
            Some((Mistake::Death | Mistake::EarlyLeave, false)) | None => {}
            Some((mistake, errs)) => {
                calls[0] = with_mistake(&mut rng, mistake, team.size())[usize::from(errs)]
            }
        }

        let (context, mut prepared) = (
            format!("seed {seed}, step {step}"),
            Vec::from_iter(calls.into_iter().map(|(case, kind)| prepare(team, case, kind))),
        );
        team.scope(|scope| {
            let mut requests = Vec::new();
            for (index, buffers) in prepared.iter_mut().enumerate() {
                match is_blocking && index != 1 {
                    true => team.run(buffers.call())?,
                    false => requests.push(scope.start(buffers.call())?),
                }
            }
            message.map_or(Ok(()), |len| pass_round(team, len, step as u32, fault.is_none()))?;
            own.shuffle(&mut requests);
            requests.into_iter().try_for_each(|request| {
                while own.u8(..8) != 0 && !request.test() {}
                request.wait()
            })
        })?;
        prepared.iter().for_each(|buffers| buffers.check(&context));
    }
    Ok(true)
}
