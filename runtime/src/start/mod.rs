//! Joining a job: as a process under a launcher, alone, or as one of several threads.
#![allow(unsafe_code)]

mod handoff;
mod pmi;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) use pmi::Pmi;

use crate::error::While;
use crate::process::{Process, lock};
use crate::settings::Settings;
use crate::shm::Segment;
use crate::{Config, Error, Result, Team};

/// The most ranks in a job.
pub const MAX_RANKS: usize = crate::shm::MAX_RANKS;

/// Variables in which launchers that scoll cannot talk to give the number of tasks.
const FOREIGN_SIZES: [&str; 5] =
    ["SCOLL_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "LOCAL_WORLD_SIZE"];

fn check_size(size: usize) -> Result<()> {
    match size {
        1..=MAX_RANKS => Ok(()),
        _ => Err(Error::Start(format!("a job has 1 to {MAX_RANKS} ranks, not {size}"))),
    }
}

fn random_word() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).during("drawing a random number")?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

fn job_name() -> Result<String> {
    Ok(format!("scoll.{}", random_word()?))
}

/// The world teams of a job that lies wholly in this process.
fn local_job(settings: Settings, size: usize) -> Result<Vec<Team>> {
    check_size(size)?;
    let (settings, job) = (Arc::new(settings), job_name()?);
    let segment = Arc::new(Segment::map(Segment::create(size)?, size)?);
    // SAFETY: the memory is new, and each address comes once.
    let process =
        |address| unsafe { Process::new(settings.clone(), segment.clone(), &job, address) };
    let processes: Vec<_> = (0..size).map(process).collect::<Result<_>>()?;
    processes
        .into_iter()
        .map(|process| process.meet_peers().and_then(|()| Team::world(process)))
        .collect()
}

/// Rank 0 makes the memory, and the launcher tells the others where to ask for it.
fn launched_job(settings: Settings, mut pmi: Pmi) -> Result<Team> {
    const KEY: &str = "scoll-memory";
    let (rank, size) = (pmi.rank(), pmi.size());
    check_size(size)?;
    let (job, memory) = if rank == 0 {
        let (job, secret, memory) = (job_name()?, random_word()?, Segment::create(size)?);
        let listener = handoff::listen(&job)?;
        pmi.put(KEY, &format!("{job}:{secret}"))?;
        pmi.fence()?;
        handoff::serve(&listener, &secret, &memory, size - 1)?;
        (job, memory)
    } else {
        pmi.fence()?;
        let value = pmi.get(KEY)?;
        let (job, secret) = value.split_once(':').unwrap_or_default();
        (job.to_owned(), handoff::fetch(job, secret)?)
    };
    // SAFETY: the memory is this job's, and the launcher gave this rank to this process alone.
    let process = unsafe {
        Process::new(Arc::new(settings), Arc::new(Segment::map(memory, size)?), &job, rank)
    }?;
    pmi.fence()?;
    *lock(&process.launcher) = Some(pmi);
    process.meet_peers()?;
    Team::world(process)
}

impl Config {
    /// [`init`](crate::init) with these settings and components.
    pub fn init(&self) -> Result<Team> {
        static JOINED: AtomicBool = AtomicBool::new(false);
        let settings = self.resolve()?;
        if std::env::var_os(pmi::SOCKET_VARIABLE).is_some() {
            if JOINED.swap(true, Relaxed) {
                return Err(Error::Start(
                    "this process has already joined its job: call init once, and dup its team"
                        .into(),
                ));
            }
            // SAFETY: the swap lets this happen once.
            return launched_job(settings, unsafe { Pmi::connect() }?);
        }
        for name in FOREIGN_SIZES {
            if let Some(tasks @ 2..) =
                std::env::var(name).ok().and_then(|text| text.trim().parse::<usize>().ok())
            {
                return Err(Error::Start(format!(
                    "{name} says that there are {tasks} tasks, but their launcher offers no PMI-1 socket: \
                     start them with `scoll run`, or unset {name} to run alone"
                )));
            }
        }
        Ok(local_job(settings, 1)?.remove(0))
    }

    /// [`threads`](crate::threads) with these settings and components.
    pub fn threads<R: Send>(
        &self,
        size: usize,
        rank: impl Fn(Team) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let worlds = local_job(self.resolve()?, size)?;
        let outcomes: Vec<_> = std::thread::scope(|scope| {
            let spawn = |world: Team| {
                let thread = std::thread::Builder::new().name(format!("rank {}", world.rank()));
                thread.spawn_scoped(scope, || rank(world)).during("starting a thread")
            };
            let threads: Vec<_> = worlds.into_iter().map(spawn).collect();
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
