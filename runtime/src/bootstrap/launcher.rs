//! Tells from the environment what has started this process, and opens its exchange.

use std::str::FromStr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::exchange::{Exchange, Launch, Stored};
use super::pmi::{self, Pmi};
use super::pmix::Pmix;
use super::torch::Torch;
use super::{check_place, rendezvous};
use crate::error::{Error, Result};
use crate::settings::Settings;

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
    Ok(Box::new(rendezvous::meet(address, secret.as_bytes(), rank, size, settings)?))
}

fn with_pmi(_: &Settings) -> Result<Launched> {
    let (descriptor, (rank, size)) =
        (number("PMI_FD", "PMI_FD")?, place("PMI_RANK", "PMI_SIZE", "PMI_FD")?);
    let mut pmi = Pmi::connect(pmi::inherited(descriptor)?)?;
    let application = pmi.application()?;
    Ok(Box::new(Launch { application, ..Stored::launch(pmi, rank, size) }))
}

fn with_pmix(settings: &Settings) -> Result<Launched> {
    let (pmix, rank, size) = Pmix::connect(settings.cluster.pmix.as_ref())?;
    check_place(rank, size)?;
    let application = pmix.application();
    Ok(Box::new(Launch { application, ..Stored::launch(pmix, rank, size) }))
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
    let restarts = text("TORCHELASTIC_RESTART_COUNT").unwrap_or_default();
    Ok(Box::new(Stored::launch(
        Torch::connect(&host, port, &restarts, settings.cluster.start_timeout)?,
        rank,
        size,
    )))
}

/// The exchange of this process's launcher, or `None` if it is alone.
pub(super) fn find(settings: &Settings) -> Result<Option<Launched>> {
    static JOINED: AtomicBool = AtomicBool::new(false);
    let has = |names: &[&str]| names.iter().all(|name| text(name).is_some());
    // One launcher often runs inside another, whose variables are then still there.
    let open = match () {
        () if has(&["SCOLL_RANK", "PMI_FD"])
            && text("SCOLL_RANK") == text("PMI_RANK")
            && !has(&["SCOLL_ADDRESS"]) =>
        {
            with_pmi
        }
        () if has(&["SCOLL_ADDRESS"]) => with_address,
        () if has(&["TORCHELASTIC_RUN_ID"]) => with_torch,
        () if has(&["PMI_FD"]) => with_pmi,
        () if has(&["PMIX_NAMESPACE", "PMIX_RANK"]) => with_pmix,
        () if has(&["MASTER_ADDR", "RANK"])
            && text("WORLD_SIZE").is_some_and(|size| size != "1") =>
        {
            with_torch
        }
        () if has(&["PMI_PORT"]) => {
            return Err(Error::Start(
                "the launcher offers PMI at a port: leave out its -pmi-port option".into(),
            ));
        }
        () => {
            let tasks = |name| {
                text(name)?
                    .parse::<usize>()
                    .ok()
                    .filter(|&tasks| tasks > 1)
                    .map(|tasks| (name, tasks))
            };
            return SIZES.into_iter().find_map(tasks).map_or(Ok(None), |(name, tasks)| {
                Err(Error::Start(format!(
                    "{name} says that there are {tasks} tasks, but their launcher offers no way for them to meet: \
                     {WAY_OUT}; or unset {name} to run alone"
                )))
            });
        }
    };
    if JOINED.swap(true, Relaxed) {
        return Err(Error::Start(
            "this process has already joined its job: call init once, and dup its team".into(),
        ));
    }
    open(settings).map(Some)
}
