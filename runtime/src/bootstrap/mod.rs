//! Joining a job: as a process under a launcher, alone, as one of several threads, or through an
//! allgather or a key-value store that the program brings.

mod abort;
mod connection;
mod exchange;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod job_map;
mod join;
mod launcher;
mod pmi;
mod pmix;
mod store;
mod tcp;
mod torch;
mod yama;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub use abort::abort;
use exchange::{Exchange, Gathered, Launch, check_place};
use job_map::RankInfo;
use join::join;
pub use store::Store;
use store::StoreExchange;

use crate::error::While;
use crate::process::Process;
use crate::settings::Settings;
use crate::sync::{lock, thread_count};
use crate::{Config, Error, MAX_RANKS_ON_HOST, Result};

/// How long rank 0 waits for the others only to tell them that its settings are wrong.
const DECLINE_WITHIN: Duration = Duration::from_secs(10);

/// Joins the job of this process's launcher.
pub(crate) fn under_launcher(config: &Config) -> Result<Arc<Process>> {
    let (was_alone, settings) = (thread_count() == Some(1), config.resolve().map(Arc::new));
    let (process, launcher) = launcher::start(settings, |settings, launch| join(settings, launch))?;
    if let Some(presence) = &mut *lock(&process.presence) {
        presence.launcher = launcher.map(|launcher| Box::new(launcher) as _);
    }
    let lone_threads = thread_count().filter(|_| was_alone).unwrap_or(0);
    process.endpoint.monitor.lone_threads.store(lone_threads, Relaxed);
    Ok(process)
}

pub(crate) fn over_allgather(
    config: &Config,
    (rank, size): (usize, usize),
    mut allgather: impl FnMut(&[u8]) -> std::io::Result<Vec<Vec<u8>>>,
) -> Result<Arc<Process>> {
    check_place(rank, size)?;
    let exchange =
        Gathered(|own: &[u8]| match allgather(own).during("the program's allgather")? {
            all if all.len() == size && all[rank] == own => Ok(all),
            _ => Err(Error::Start(format!(
                "the program's allgather must give the bytes of all {size} ranks, in rank order"
            ))),
        });
    join_or_decline(config.resolve(), &mut Launch::new(rank, size, exchange))
}

pub(crate) fn over_store(
    config: &Config,
    (rank, size): (usize, usize),
    name: &str,
    store: impl Store,
) -> Result<Arc<Process>> {
    check_place(rank, size)?;
    let settings = config.resolve();
    let timeout =
        settings.as_ref().map_or(DECLINE_WITHIN, |settings| settings.cluster.start_timeout);
    match StoreExchange::open(store, name, (rank, size), timeout) {
        Ok(mut launch) => join_or_decline(settings, &mut launch),
        Err(error) => Err(settings.err().unwrap_or(error)),
    }
}

/// A rank whose settings are wrong tells the others, who would wait for it.
fn join_or_decline(
    settings: Result<Settings>,
    launch: &mut Launch<dyn Exchange + '_>,
) -> Result<Arc<Process>> {
    let decline = |error: &Error| _ = launch.agree::<RankInfo, ()>(Err(error.to_string()), drop);
    let settings = settings.inspect_err(decline)?;
    join(Arc::new(settings), launch)
}

/// Runs `rank` on `size` threads that form a job, and returns their results. A panic is passed on.
pub(crate) fn on_threads<R: Send>(
    config: &Config,
    size: usize,
    rank: impl Fn(Arc<Process>) -> Result<R> + Sync,
) -> Result<Vec<Result<R>>> {
    if !(1..=MAX_RANKS_ON_HOST).contains(&size) {
        return Err(Error::Start(format!(
            "a job of threads has 1 to {MAX_RANKS_ON_HOST} ranks, not {size}"
        )));
    }
    let (settings, rank) = (&Arc::new(config.resolve()?), &rank);
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        let spawn = |mut launch: Launch<_>| {
            let thread = std::thread::Builder::new().name(format!("rank {}", launch.rank));
            let run = move || {
                let process = join(settings.clone(), &mut launch);
                drop(launch);
                rank(process?)
            };
            thread.spawn_scoped(scope, run).during("starting a thread")
        };
        let threads: Vec<_> = exchange::among_threads(size).map(spawn).collect();
        threads.into_iter().map(|thread| thread.map(|thread| thread.join())).collect()
    });
    let unwrap = |outcome: Result<std::thread::Result<_>>| {
        outcome?.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    };
    Ok(outcomes.into_iter().map(unwrap).collect())
}
