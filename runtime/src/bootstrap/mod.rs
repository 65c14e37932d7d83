//! Joining a job: as a process under a launcher, alone, as one of several threads, or through an
//! exchange that the program brings.

mod abort;
mod connection;
mod exchange;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
pub(crate) mod handoff;
mod join;
mod launcher;
mod peers;
mod pmi;
mod pmix;
mod rendezvous;
mod roster;
mod store;
mod torch;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub use abort::abort;
pub use exchange::MAX_RANKS;
use exchange::{Gathered, Launch, check_place};
use join::join;
pub use store::Store;

use crate::error::While;
use crate::sync::{lock, thread_count};
use crate::{Config, Error, Result, Team};

/// The most ranks on one host.
pub const MAX_RANKS_ON_HOST: usize = scoll_shm::MAX_RANKS;

impl Config {
    /// [`init`](crate::init) with these settings and components.
    pub fn init(&self) -> Result<Team> {
        let was_alone = thread_count() == Some(1);
        let (process, launcher) =
            launcher::start(self.resolve().map(Arc::new), |settings, launch| {
                join(settings, launch)
            })?;
        if let Some(presence) = &mut *lock(&process.presence) {
            presence.launcher = launcher.map(|launcher| Box::new(launcher) as _);
        }
        process
            .station
            .lone_threads
            .store(thread_count().filter(|_| was_alone).unwrap_or(0), Relaxed);
        Team::world(Arc::new(process))
    }

    /// Joins a job of `size` ranks that the program has started itself, on any hosts.
    ///
    /// All ranks call `allgather` a few times, before this returns. It takes some bytes from each
    /// rank, and gives every rank those of all, in rank order. Whoever can read them can join the
    /// job, unless `SCOLL_KEY` is set.
    ///
    /// ```
    /// let world = scoll_runtime::Config::new().init_with(0, 1, |own| Ok(vec![own.to_vec()]))?;
    /// assert_eq!(world.size(), 1);
    /// # Ok::<(), scoll_runtime::Error>(())
    /// ```
    pub fn init_with(
        &self,
        rank: usize,
        size: usize,
        mut allgather: impl FnMut(&[u8]) -> std::io::Result<Vec<Vec<u8>>>,
    ) -> Result<Team> {
        check_place(rank, size)?;
        let exchange =
            Gathered(|own: &[u8]| match allgather(own).during("the program's allgather")? {
                all if all.len() == size && all[rank] == own => Ok(all),
                _ => Err(Error::Start(format!(
                    "the program's allgather must give the bytes of all {size} ranks, in rank order"
                ))),
            });
        Team::world(Arc::new(join(
            Arc::new(self.resolve()?),
            &mut Launch::new(rank, size, exchange),
        )?))
    }

    /// [`threads`](crate::threads) with these settings and components.
    pub fn threads<R: Send>(
        &self,
        size: usize,
        rank: impl Fn(Team) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        if !(1..=MAX_RANKS_ON_HOST).contains(&size) {
            return Err(Error::Start(format!(
                "a job of threads has 1 to {MAX_RANKS_ON_HOST} ranks, not {size}"
            )));
        }
        let (settings, rank) = (&Arc::new(self.resolve()?), &rank);
        let outcomes: Vec<_> = std::thread::scope(|scope| {
            let spawn = |mut launch: Launch<_>| {
                let thread = std::thread::Builder::new().name(format!("rank {}", launch.rank));
                let run = move || {
                    let process = join(settings.clone(), &mut launch);
                    drop(launch);
                    rank(Team::world(Arc::new(process?))?)
                };
                thread.spawn_scoped(scope, run).during("starting a thread")
            };
            let threads: Vec<_> = exchange::among_threads(size).map(spawn).collect();
            threads.into_iter().map(|thread| thread.map(|thread| thread.join())).collect()
        });
        let unwrap = |outcome: Result<std::thread::Result<_>>| {
            outcome?.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        let results: Vec<Result<R>> = outcomes.into_iter().map(unwrap).collect();
        let is_cause =
            |error: &&Error| !matches!(error, Error::Call(scoll::Error::PeerLost { .. }));
        match results.iter().filter_map(|result| result.as_ref().err()).find(is_cause) {
            Some(cause) => Err(cause.clone()),
            None => results.into_iter().collect(),
        }
    }
}
