//! Tells from the environment what has started this process, and opens its exchange.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use rustix::process::Pid;

use super::connection::{Client, Lease};
use super::exchange::{Exchange, Gathered, Launch, check_place};
use super::pmi::{self, Pmi};
use super::pmix::Pmix;
use super::store::StoreExchange;
use super::torch::Torch;
use super::{abort, tcp, yama};
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::sync::lock;

/// Variables that give a number of tasks. With no exchange, each would run as a job of its own.
const SIZES: [&str; 6] = [
    "SCOLL_SIZE",
    "PMI_SIZE",
    "OMPI_COMM_WORLD_SIZE",
    "SLURM_STEP_NUM_TASKS",
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
];
const WAY_OUT: &str = "start them with `scoll run`, `mpiexec`, `mpirun`, `srun --mpi=pmi2`, `srun --mpi=pmix` or \
                       `torchrun`, or set SCOLL_ADDRESS, SCOLL_KEY, SCOLL_RANK and SCOLL_SIZE";

pub(super) type Launched = Box<Launch<dyn Exchange + Send>>;

fn text(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().trim().to_owned())
        .filter(|text| !text.is_empty())
}

fn number<T: FromStr>(name: &str, because: &str) -> Result<T> {
    let value = text(name).and_then(|text| text.parse().ok());
    value.ok_or_else(|| {
        Error::Start(format!("{because} is set, but {name} is not a whole number: set it too"))
    })
}

fn place(rank: &str, size: &str, because: &str) -> Result<(usize, usize)> {
    let (rank, size) = (number(rank, because)?, number(size, because)?);
    check_place(rank, size).map(|()| (rank, size))
}

/// What all ranks of a job may have been given, and no one else.
pub(super) fn secret() -> Option<String> {
    text("SCOLL_KEY")
}

fn meet(address: &str, (rank, size): (usize, usize), settings: &Settings) -> Result<Launched> {
    let missing = format!(
        "the ranks are to meet at {address}, which needs a key: set SCOLL_KEY to the same long random text for all"
    );
    let secret = secret().ok_or(Error::Start(missing))?;
    Ok(Box::new(tcp::meet(address, secret.as_bytes(), rank, size, settings)?))
}

fn with_pmi() -> Result<Launch<Lease>> {
    Lease::take(|| {
        let (descriptor, (rank, size)) =
            (number("PMI_FD", "PMI_FD")?, place("PMI_RANK", "PMI_SIZE", "PMI_FD")?);
        let socket = pmi::inherited(descriptor)?;
        let launcher =
            scoll_shm::handoff::credentials(socket).and_then(|peer| Pid::from_raw(peer.pid));
        launcher.into_iter().for_each(yama::allow_reads_by);
        let mut pmi = Pmi::connect(pmi::Socket(socket))?;
        let application = pmi.application()?;
        Ok(Launch { application, ..Client::new(rank, size, Box::new(pmi)) })
    })
}

fn with_pmix(library: Option<&PathBuf>) -> Result<Launch<Lease>> {
    Lease::take(|| {
        let (pmix, rank, size) = Pmix::connect(library)?;
        check_place(rank, size)?;
        yama::giver_of("PMIX_NAMESPACE").into_iter().for_each(yama::allow_reads_by);
        Ok(Launch { application: pmix.application(), ..Client::new(rank, size, Box::new(pmix)) })
    })
}

fn with_address(settings: &Settings) -> Result<Launched> {
    meet(
        &text("SCOLL_ADDRESS").unwrap_or_default(),
        place("SCOLL_RANK", "SCOLL_SIZE", "SCOLL_ADDRESS")?,
        settings,
    )
}

fn with_torch(settings: &Settings) -> Result<Launched> {
    let (host, port) =
        (text("MASTER_ADDR").unwrap_or_default(), number("MASTER_PORT", "MASTER_ADDR")?);
    let (rank, size) = place("RANK", "WORLD_SIZE", "MASTER_ADDR")?;
    // Where the agent keeps no store, the port is free for rank 0.
    if !text("TORCHELASTIC_USE_AGENT_STORE").is_some_and(|text| text.eq_ignore_ascii_case("true")) {
        let address =
            if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        return meet(&address, (rank, size), settings);
    }
    yama::giver_of("TORCHELASTIC_RUN_ID").into_iter().for_each(yama::allow_reads_by);
    let (run, timeout) =
        (text("TORCHELASTIC_RUN_ID").unwrap_or_default(), settings.cluster.start_timeout);
    Ok(Box::new(StoreExchange::open(
        Torch::connect(&host, port, timeout)?,
        &run,
        (rank, size),
        timeout,
    )?))
}

/// A job of one rank, unless the environment says that there are others.
fn alone() -> Result<Launched> {
    if text("PMI_PORT").is_some() {
        return Err(Error::Start(
            "the launcher offers PMI at a port: leave out its -pmi-port option".into(),
        ));
    }
    let tasks = |name| Some((name, text(name)?.parse::<usize>().ok().filter(|&tasks| tasks > 1)?));
    match SIZES.into_iter().find_map(tasks) {
        Some((name, tasks)) => Err(Error::Start(format!(
            "{name} says that there are {tasks} tasks, but their launcher offers no way for them to meet: \
             {WAY_OUT}; or unset {name} to run alone"
        ))),
        None => Ok(Box::new(Launch::new(0, 1, Gathered(|own: &[u8]| Ok(vec![own.into()]))))),
    }
}

/// What has started this process.
#[derive(Clone, Copy)]
enum Launcher {
    Pmi,
    Pmix,
    Torch,
    Address,
    None,
}

impl Launcher {
    /// One launcher often runs inside another, whose variables are then still there.
    fn detect() -> Self {
        let has = |names: &[&str]| names.iter().all(|name| text(name).is_some());
        match () {
            () if has(&["SCOLL_ADDRESS"]) => Self::Address,
            () if has(&["SCOLL_RANK", "PMI_FD"]) && text("SCOLL_RANK") == text("PMI_RANK") => {
                Self::Pmi
            }
            () if has(&["TORCHELASTIC_RUN_ID"]) => Self::Torch,
            () if has(&["PMI_FD"]) => Self::Pmi,
            () if has(&["PMIX_NAMESPACE", "PMIX_RANK"]) => Self::Pmix,
            () if has(&["MASTER_ADDR", "RANK"])
                && text("WORLD_SIZE").is_some_and(|size| size != "1") =>
            {
                Self::Torch
            }
            () => Self::None,
        }
    }

    fn open(self, settings: &Settings) -> Result<Launched> {
        match self {
            Self::Pmi => Ok(Box::new(with_pmi()?)),
            Self::Pmix => Ok(Box::new(with_pmix(settings.cluster.pmix.as_ref())?)),
            Self::Torch => with_torch(settings),
            Self::Address => with_address(settings),
            Self::None => alone(),
        }
    }

    /// The connection over which to abort, since a launcher may leave ranks waiting for one
    /// that has exited.
    fn line_to_abort(self) -> Option<Launch<Lease>> {
        match self {
            Self::Pmi => with_pmi().ok(),
            Self::Pmix => with_pmix(text("SCOLL_PMIX").map(PathBuf::from).as_ref()).ok(),
            _ => None,
        }
    }
}

/// Runs `join` over the exchange of this process's launcher. The second result is to be dropped when
/// the rank leaves. If no start of this process succeeds, the launcher ends the job when it exits.
pub(super) fn start<R>(
    settings: Result<Arc<Settings>>,
    join: impl FnOnce(Arc<Settings>, &mut Launch<dyn Exchange + Send>) -> Result<R>,
) -> Result<(R, Option<Launched>)> {
    /// Holds the connection of a start that has failed. Its lock lets one start run at a time.
    static FAILED: Mutex<Option<Launch<Lease>>> = Mutex::new(None);
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    let (mut failed, launcher, mut launch) = (lock(&FAILED), Launcher::detect(), None);
    let outcome = settings.and_then(|settings| {
        let launch = launch.insert(launcher.open(&settings)?);
        join(settings, &mut **launch)
    });
    if outcome.is_ok() {
        HAS_STARTED.store(true, Relaxed);
        *failed = None;
    } else if failed.is_none() && !HAS_STARTED.load(Relaxed) {
        *failed = launcher.line_to_abort().inspect(|_| abort::at_exit());
    }
    Ok((outcome?, launch.filter(|launch| launch.exchange.says_goodbye())))
}
