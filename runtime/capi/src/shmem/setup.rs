//! Start-up, shut-down, and what can be asked about the job.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use scoll_runtime::scoll::Span;
use scoll_runtime::scoll::active::{OneSided, SetCall};
use scoll_runtime::settings::parse_bytes;
use scoll_runtime::symmetric::raw::Space;
use scoll_runtime::{Config, Team};

use super::constants::{MAJOR_VERSION, MINOR_VERSION, THREAD_MULTIPLE, THREAD_SINGLE};
use super::exit::{self, exit_now, flush};
use super::handle::TeamHandle;
use super::job::{HAS_STARTED, JOB, Job, Teams, job};
use super::pointer::Pointer;
use super::{Result, fail, finish};
use crate::{SHMEM_WORLD, lock};

const VENDOR: &str = concat!("scoll ", env!("CARGO_PKG_VERSION"));
const DEFAULT_HEAP: &str = "512M";

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// A variable's name and value, by its present name or by its old one.
fn variable(name: &str) -> Option<(String, String)> {
    let value = |name: String| {
        std::env::var_os(&name).map(|value| (name, value.to_string_lossy().trim().into()))
    };
    value(format!("SHMEM_{name}")).or_else(|| value(format!("SMA_{name}")))
}

/// The standard allows `.5m`, and ignores what follows the multiplier.
fn heap_bytes() -> Result<usize> {
    let Some((name, text)) = variable("SYMMETRIC_SIZE").filter(|(_, text)| !text.is_empty()) else {
        return parse_bytes(DEFAULT_HEAP).map_err(|cause| fail!("{cause}"));
    };
    let end = text.find(|c: char| "kmgtKMGT".contains(c)).map_or(text.len(), |at| at + 1);
    let bytes = parse_bytes(&text).or_else(|cause| {
        match text.starts_with(|c: char| c == '.' || c.is_ascii_digit()) {
            true => parse_bytes(&format!("0{}", &text[..end])).or(Err(cause)),
            false => Err(cause),
        }
    });
    bytes.map_err(|cause| fail!("{name}={text}: {cause}"))
}

/// A program that ends well without `shmem_finalize` gets one, as `start_pes` promises.
extern "C" fn finalize_at_exit(status: c_int, _: *mut c_void) {
    if status == 0 && job().is_ok_and(|job| job.process == std::process::id()) {
        finish("exit", finalize());
    }
}

pub(super) fn init(level: c_int) -> Result {
    static STARTING: Mutex<()> = Mutex::new(());
    let _starting = lock(&STARTING);
    if job().is_ok() {
        return Ok(());
    }
    if HAS_STARTED.load(Relaxed) || crate::mpi::is_finalized() {
        return Err(fail!(
            "a process cannot join its job again after shmem_finalize or MPI_Finalize"
        ));
    }
    let bytes = heap_bytes()?;
    // SAFETY: this is reached once. The standard has the program order its own accesses.
    let open = |world: &Team| unsafe {
        Space::for_program(world, bytes, level == THREAD_MULTIPLE, (flush, exit_now))
    };
    let space = crate::mpi::with_world(open)
        .unwrap_or_else(|| open(lock(&SHMEM_WORLD).insert(Config::from_env().init()?)))?;
    if space.memory.pe() == 0
        && ["VERSION", "INFO"].into_iter().any(|name| variable(name).is_some())
    {
        eprintln!("{VENDOR}, OpenSHMEM {MAJOR_VERSION}.{MINOR_VERSION}");
        if variable("INFO").is_some() {
            eprintln!(
                "SHMEM_SYMMETRIC_SIZE  the bytes in each PE's heap: {bytes} now, and {DEFAULT_HEAP} by default"
            );
            eprintln!(
                "SHMEM_VERSION         prints the version\nSHMEM_INFO            prints this text"
            );
            eprintln!("`scoll info` lists scoll's own settings");
        }
    }
    let job = Job { space, teams: Teams::new(), level, process: std::process::id() };
    HAS_STARTED.store(true, Relaxed);
    JOB.store(Box::into_raw(job.into()), Release);
    // SAFETY: the handler is a function of this library, which is not unloaded.
    unsafe { on_exit(finalize_at_exit, std::ptr::null_mut()) };
    Ok(())
}

pub(super) fn init_thread(requested: c_int, provided: Pointer) -> Result<c_int> {
    init(requested.clamp(THREAD_SINGLE, THREAD_MULTIPLE))?;
    query_thread(provided).map(|()| 0)
}

pub(super) fn finalize() -> Result {
    let Ok(Job { space, .. }) = job() else { return Ok(()) };
    if exit::is_under_way() {
        return Ok(());
    }
    space.run_on(&space.world, &SetCall::Barrier)?;
    // SAFETY: it came from a box, and no other call is under way.
    drop(unsafe { Box::from_raw(JOB.swap(std::ptr::null_mut(), Acquire)) });
    drop(lock(&SHMEM_WORLD).take());
    Ok(())
}

pub(super) fn query_thread(provided: Pointer) -> Result {
    provided.write("provided", job()?.level)
}

#[inline]
pub(super) fn my_pe() -> Result<c_int> {
    Ok(job()?.space.memory.pe() as c_int)
}

pub(super) fn n_pes() -> Result<c_int> {
    Ok(job()?.space.memory.pes() as c_int)
}

pub(super) fn pe_accessible(pe: c_int) -> Result<c_int> {
    Ok((0..n_pes()?).contains(&pe).into())
}

pub(super) fn addr_accessible(address: Pointer, pe: c_int) -> Result<c_int> {
    Ok(pe_accessible(pe)? & c_int::from(job()?.space.find(address.address()).is_some()))
}

pub(super) fn ptr(team: TeamHandle, address: Pointer, pe: c_int) -> Result<Pointer> {
    let job @ Job { space, .. } = job()?;
    let pe = job.team(team)?.and_then(|team| team.table.set().pe(pe as usize));
    Ok(match (pe, space.find(address.address())) {
        (Some(pe), Some(_)) if pe == space.memory.pe() => address,
        (Some(pe), Some(buffer)) => space
            .memory
            .mapped(pe)
            .map_or(Pointer::NULL, |(_, memory)| Pointer::to(memory.clip(buffer.at..usize::MAX))),
        _ => Pointer::NULL,
    })
}

pub(super) fn version(major: Pointer, minor: Pointer) -> Result {
    major.write("major", MAJOR_VERSION).and(minor.write("minor", MINOR_VERSION))
}

pub(super) fn vendor(name: Pointer) -> Result {
    let text = format!("{VENDOR}\0");
    name.room("name", text.len()).map(|room| room.copy_from(Span::new(text.as_bytes())))
}

/// For `shmem_pcontrol`, which profilers replace, and for caches, which need no managing.
pub(super) fn nothing() -> Result {
    Ok(())
}
