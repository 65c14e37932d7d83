//! A panic in an operator or a component fails its team, and lets go of the buffers.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use scoll_runtime::scoll::component::{Component, Offer};
use scoll_runtime::scoll::{self, Arena, CollComponent, Collective, Context, Module, Task};
use scoll_runtime::*;

use crate::{assert_says, paths};

type Form = fn(&Team, &mut Vec<u64>, &'static Faulty) -> Result<()>;
type Faulty = UserOp<u64, Box<dyn Fn(u64, u64) -> u64 + Sync>>;

/// A sum that panics once, at its element number `at`.
fn faulty(at: usize) -> &'static Faulty {
    let count = AtomicUsize::new(0);
    let op: Faulty = UserOp::commutative(Box::new(move |a, b| {
        if count.fetch_add(1, Relaxed) == at {
            // Unlike `panic!`, this prints nothing.
            std::panic::resume_unwind(Box::new("the operator's panic"));
        }
        a + b
    }));
    Box::leak(Box::new(op))
}

fn panics(call: impl FnOnce() -> Result<()>) -> bool {
    catch_unwind(AssertUnwindSafe(call)).is_err_and(|panic| panic.is::<&str>())
}

const FORMS: [Form; 5] = [
    |team, sums, op| team.reduce(sums, op, 0),
    |team, sums, op| team.scope(|scope| scope.start(Call::reduce(sums, op, 0)).map(drop)),
    |team, sums, op| {
        team.scope(|scope| {
            let request = scope.start(Call::reduce(sums, op, 0))?;
            while !request.test() {}
            request.wait()
        })
    },
    |team, sums, op| {
        let mut call =
            team.persistent((sums.clone(), op), |(sums, op)| Call::reduce(sums, *op, 0))?;
        call.start()?.wait().map(drop)
    },
    |team, sums, op| {
        let request =
            team.start_owned((sums.clone(), op), |(sums, op)| Call::reduce(sums, *op, 0))?;
        let waited = std::thread::spawn(move || request.wait().map(drop).map_err(Error::from));
        waited.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    },
];

#[test]
fn an_operator_that_panics_fails_the_team_in_every_form_of_call() {
    let cases = [(1, 0), (32, 10), (200_000, 0), (200_000, 60_000)];
    for (config, form) in paths().iter().flat_map(|config| FORMS.map(|form| (config, form))) {
        let job = config.threads(2, |world| {
            for (late, (len, at)) in (0..2).flat_map(|late| cases.map(|case| (late, case))) {
                let (team, mut sums) = (world.dup()?, vec![1; len]);
                if world.rank() == late {
                    std::thread::sleep(std::time::Duration::from_millis(5));
                }
                if world.rank() == 0 {
                    assert!(panics(|| form(&team, &mut sums, faulty(at))));
                    assert_says(team.barrier(), "panicked during a collective");
                    sums.fill(7);
                } else if team.reduce(&mut sums, faulty(usize::MAX), 0).is_ok() {
                    assert!(team.barrier().is_err(), "the peer must hear of it");
                }
                drop(team);
                // This would advance a call that was left behind.
                world.scope(|scope| scope.start(Call::barrier()).map(drop))?;
                assert!(world.rank() == 1 || sums.iter().all(|&sum| sum == 7));
            }
            Ok(())
        });
        job.unwrap();
    }
}

#[test]
fn a_panic_goes_to_the_owner_of_the_call_and_not_to_whoever_advances_it() {
    for config in paths() {
        let started = Barrier::new(2);
        let job = config.threads(2, |world| {
            let (team, mut sum) = (world.dup()?, [1]);
            if world.rank() == 1 {
                started.wait();
                _ = team.reduce(&mut sum, faulty(usize::MAX), 0);
                // The team fails, and so this ends, only once the operator has run.
                assert!(team.barrier().is_err());
                return world.barrier();
            }
            let mut has_passed = false;
            assert!(panics(|| team.scope(|scope| {
                let request = scope.start(Call::reduce(&mut sum, faulty(0), 0))?;
                started.wait();
                has_passed = world.barrier().is_ok();
                request.wait()
            })));
            assert!(has_passed);
            Ok(())
        });
        job.unwrap();
    }
}

/// Panics as a broadcast starts, and when a scan has a receive in flight.
struct Broken;

impl Component for Broken {
    fn name(&self) -> &'static str {
        "broken"
    }
}

impl CollComponent for Broken {
    fn query(&'static self, _: &scoll::TeamFacts) -> Option<Offer<&'static dyn Module>> {
        Some(Offer { module: self, priority: 90 })
    }
}

// SAFETY: its future owns its transfer, and holds nothing else.
#[allow(unsafe_code)]
unsafe impl Module for Broken {
    fn provides(&self, collective: Collective) -> bool {
        matches!(collective, Collective::Bcast | Collective::Scan)
    }

    fn start<'a>(&self, cx: Context<'a>, arena: Arena<'a>) -> scoll::Result<Task<'a>> {
        fn panic() -> ! {
            std::panic::resume_unwind(Box::new("the component's panic"))
        }
        if cx.args().collective() == Collective::Bcast {
            panic();
        }
        arena.place(async move {
            let _receive = cx.receive(1 - cx.rank(), cx.args().output())?;
            panic()
        })
    }
}

#[test]
fn a_component_that_panics_fails_the_team() {
    let calls: [fn(&mut [u8]) -> Call<'_>; 2] = [|it| Call::bcast(it, 0), |it| Call::scan(it, Sum)];
    let job = Config::new().collective_component(&Broken).threads(2, |world| {
        for call in calls {
            let (blocking, scoped) = (world.dup()?, world.dup()?);
            let mut bytes = [0; 9];
            world.barrier()?;
            assert!(panics(|| blocking.run(call(&mut bytes))));
            assert!(panics(|| scoped.scope(|scope| scope.start(call(&mut bytes))?.wait())));
            for team in [&blocking, &scoped] {
                assert_says(team.barrier(), "panicked during a collective");
            }
            world.barrier()?;
        }
        Ok(())
    });
    job.unwrap();
}

/// Panics on the threads that ask for it.
struct Logger;

thread_local!(static LOGGER_PANICS: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, _: &log::Record<'_>) {
        if LOGGER_PANICS.take() {
            std::panic::resume_unwind(Box::new("the logger's panic"));
        }
    }

    fn flush(&self) {}
}

#[test]
fn a_logger_that_panics_does_not_keep_a_cancelled_call_alive() {
    log::set_logger(&Logger).unwrap();
    log::set_max_level(log::LevelFilter::Error);
    crate::job(2, |world| {
        let (team, mut bytes) = (world.dup()?, [7u8; 4]);
        if world.rank() == 0 {
            LOGGER_PANICS.set(true);
            let cancelled = team.scope(|scope| {
                scope.start(Call::bcast(&mut bytes, 1))?;
                team.bcast(&mut [0u8], 2)
            });
            assert!(cancelled.is_err() && !LOGGER_PANICS.take(), "the failure is logged");
        }
        world.barrier()?;
        if world.rank() == 1 {
            _ = team.bcast(&mut [0u8; 4], 1);
        }
        world.barrier().and_then(|()| world.barrier())?;
        assert_eq!(bytes, [7; 4]);
        Ok(())
    });
}
