//! A rank's membership of one job, and the ways to begin it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::bootstrap::{self, Store};
use crate::process::Process;
use crate::settings::Settings;
use crate::{Config, Error, Result, Team, Traffic};

/// One rank of one job, with its settings, its shared memory, its connections and its thread.
///
/// All ranks of the job make their sessions together. A rank leaves the job when the last clone of
/// its session and the last of its teams are dropped.
///
/// A process may have any number of sessions, in turn or side by side, each with its own ranks and
/// settings. A failure in one does not concern another. A wait advances only its own session's
/// calls, so a thread that blocks in one must not hold up a request of another that peers wait for.
///
/// ```
/// use scoll_runtime::{Config, Session, Sum};
///
/// let session = Session::new(&Config::from_env())?;
/// let (world, mut ones) = (session.world()?, [1]);
/// world.allreduce(&mut ones, Sum)?;
/// assert_eq!(ones, [session.size()].map(|size| size as i32));
/// # Ok::<(), scoll_runtime::Error>(())
/// ```
pub struct Session(Arc<Process>);

impl Session {
    fn of(process: Arc<Process>) -> Self {
        process.sessions.fetch_add(1, Relaxed);
        Self(process)
    }

    /// Joins the job that this process was started in. With no launcher it is a job of one rank.
    ///
    /// All ranks make such sessions in the same order. Hydra and Slurm's PMI serve a process no more
    /// once it has none left, so there a new session must begin before the last has ended.
    pub fn new(config: &Config) -> Result<Self> {
        bootstrap::under_launcher(config).map(Self::of)
    }

    /// Joins a job of `size` ranks that the program has started itself, on any hosts.
    ///
    /// All ranks call `allgather` a few times, before this returns. It takes some bytes from each
    /// rank, and gives every rank those of all, in rank order. Whoever can read them can join the
    /// job, unless `SCOLL_KEY` is set.
    pub fn from_allgather(
        config: &Config,
        rank: usize,
        size: usize,
        allgather: impl FnMut(&[u8]) -> std::io::Result<Vec<Vec<u8>>>,
    ) -> Result<Self> {
        bootstrap::over_allgather(config, (rank, size), allgather).map(Self::of)
    }

    /// Joins a job of `size` ranks, on any hosts, that can all reach one key-value store.
    ///
    /// Its keys start with `scoll/`, then `name`. Jobs that start at the same time need different
    /// names. A name can be used again, also after a start that failed, and the keys can be deleted
    /// once all ranks have returned.
    pub fn from_store(
        config: &Config,
        rank: usize,
        size: usize,
        name: &str,
        store: impl Store,
    ) -> Result<Self> {
        bootstrap::over_store(config, (rank, size), name, store).map(Self::of)
    }

    /// The team of all ranks. It needs no communication. A session has only one, so a second call is
    /// an error: [`dup`](Team::dup) makes more.
    pub fn world(&self) -> Result<Team> {
        if self.0.has_world.swap(true, Relaxed) {
            return Err(scoll::Error::Invalid(
                "the session has given out its world team: dup that",
            )
            .into());
        }
        Team::world(self.0.clone())
    }

    /// The caller's world rank.
    pub fn rank(&self) -> usize {
        self.0.endpoint.address
    }

    /// The number of ranks in the job.
    pub fn size(&self) -> usize {
        self.0.endpoint.size
    }

    /// Which of the launcher's programs this rank runs, counted from 0, as in `mpiexec a : b`.
    /// It is `None` with no launcher, or one that does not number its programs.
    pub fn application_number(&self) -> Option<usize> {
        self.0.application
    }

    /// The settings, as they were checked at the start.
    pub fn settings(&self) -> &Settings {
        self.0.settings()
    }

    /// What this rank has sent so far, on all its teams.
    pub fn traffic(&self) -> Traffic {
        self.0.messages().traffic()
    }

    /// The world ranks that are known to have [failed](Team::failed_ranks), in ascending order.
    pub fn failed_ranks(&self) -> Vec<usize> {
        self.0.endpoint.failures.lost().collect()
    }
}

impl Clone for Session {
    fn clone(&self) -> Self {
        Self::of(self.0.clone())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.0.sessions.fetch_sub(1, Relaxed) == 1 && self.0.live_teams.load(Relaxed) == 0 {
            self.0.depart();
        }
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}

static_assertions::assert_impl_all!(Session: Send, Sync);

impl Team {
    /// The session to which the team belongs.
    pub fn session(&self) -> Session {
        Session::of(self.process().clone())
    }

    /// The [number of this rank's program](Session::application_number).
    pub fn application_number(&self) -> Option<usize> {
        self.process().application
    }

    /// Ends the whole job at once, whichever team this is: see [`abort`](crate::abort).
    pub fn abort(&self, code: i32) -> ! {
        bootstrap::abort(code)
    }
}

impl Config {
    /// [`init`](crate::init) with these settings and components.
    pub fn init(&self) -> Result<Team> {
        Session::new(self)?.world()
    }

    /// The world team of a session [from an allgather](Session::from_allgather).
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
        allgather: impl FnMut(&[u8]) -> std::io::Result<Vec<Vec<u8>>>,
    ) -> Result<Team> {
        Session::from_allgather(self, rank, size, allgather)?.world()
    }

    /// [`threads`](crate::threads) with these settings and components.
    pub fn threads<R: Send>(
        &self,
        size: usize,
        rank: impl Fn(Team) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let results = bootstrap::on_threads(self, size, |process| {
            // The session goes first, so that dropping the team leaves the job.
            let world = Session::of(process).world()?;
            rank(world)
        })?;
        let is_cause =
            |error: &&Error| !matches!(error, Error::Call(scoll::Error::PeerLost { .. }));
        match results.iter().filter_map(|result| result.as_ref().err()).find(is_cause) {
            Some(cause) => Err(cause.clone()),
            None => results.into_iter().collect(),
        }
    }
}
