//! Start-up, shut-down, and what can be asked about the library and the machine.
#![allow(unsafe_code)]

use rustix::time::{ClockId, Timespec};
use scoll_mpi::{Group, Info};
use scoll_runtime::Config;
use scoll_runtime::scoll::component::Threading;

use super::comm::{COMM_SELF, COMM_WORLD, Comm};
use super::group::GROUP_EMPTY;
use super::info::INFO_ENV;
use super::message::probe::Message;
use super::phase::{STARTED, Started, check_running, is_finalized, set_finalized};
use super::prelude::*;
use super::{comm, datatype, failure, op};

/// Lends OpenSHMEM the team of all ranks, if MPI is running.
pub(crate) fn with_world<R>(work: impl FnOnce(&scoll_runtime::Team) -> R) -> Option<R> {
    check_running().ok()?;
    Some(work(COMM_WORLD.get().ok()?.team().ok()?))
}

pub(crate) fn init(argc: Out<c_int>, argv: Out<Out<Out<u8>>>) -> Result {
    init_thread(argc, argv, THREAD_SINGLE, Out::new(&mut 0))
}

pub(crate) fn init_thread(
    _argc: Out<c_int>,
    _argv: Out<Out<Out<u8>>>,
    required: c_int,
    provided: Out<c_int>,
) -> Result {
    static STARTING: Mutex<()> = Mutex::new(());
    let _starting = lock(&STARTING);
    ensure!(STARTED.get().is_none(), ERR_OTHER, "MPI can be initialised only once");
    let levels = [THREAD_SINGLE, THREAD_FUNNELED, THREAD_SERIALIZED];
    let level = levels.into_iter().find(|&level| level >= required).unwrap_or(THREAD_MULTIPLE);
    provided.set(level)?;
    let mut threading = Threading::default();
    threading.multiple = level == THREAD_MULTIPLE;
    let join = || Config::from_env().threading(threading).init();
    let world = lock(&crate::SHMEM_WORLD).take().map_or_else(join, Ok)?;
    let (world_rank, world_size) = (world.rank() as u32, world.size());
    comm::errhandler::predefine();
    datatype::predefine();
    op::predefine();
    comm::predefine(world)?;
    GROUP_EMPTY.define(Group::default());
    INFO_ENV.define(super::info::environment(Some(world_size)));
    let main_thread = std::thread::current().id();
    STARTED.get_or_init(|| Started { main_thread, thread_level: level, world_rank, world_size });
    Ok(())
}

pub(crate) fn finalize() -> Result {
    check_running()?;
    for handle in [COMM_SELF, COMM_WORLD] {
        handle.share()?.attributes.clear(handle)?;
    }
    super::request::clear();
    let met = COMM_WORLD.get()?.finalize();
    set_finalized();
    Handle::<Message>::live().try_for_each(|message| message.remove().map(drop))?;
    met.and_then(|()| comm::finalize())
}

pub(crate) fn abort(_comm: Handle<Comm>, code: c_int) -> Result {
    failure::abort(code, format_args!("the program: it called MPI_Abort with code {code}"))
}

pub(crate) fn initialized(flag: Out<c_int>) -> Result {
    flag.flag(STARTED.get().is_some())
}

pub(crate) fn finalized(flag: Out<c_int>) -> Result {
    flag.flag(is_finalized())
}

pub(crate) fn query_thread(level: Out<c_int>) -> Result {
    level.set(check_running()?.thread_level)
}

pub(crate) fn is_thread_main(flag: Out<c_int>) -> Result {
    flag.flag(check_running()?.main_thread == std::thread::current().id())
}

pub(crate) fn get_version(version: Out<c_int>, subversion: Out<c_int>) -> Result {
    version.set(VERSION).and(subversion.set(SUBVERSION))
}

pub(crate) fn get_library_version(text: Out<u8>, len: Out<c_int>) -> Result {
    let version = concat!("scoll ", env!("CARGO_PKG_VERSION"));
    len.put(text.put_text(MAX_LIBRARY_VERSION_STRING, version.as_bytes())?)
}

pub(crate) fn get_processor_name(name: Out<u8>, len: Out<c_int>) -> Result {
    len.put(name.put_text(MAX_PROCESSOR_NAME, rustix::system::uname().nodename().to_bytes())?)
}

/// scoll names no hardware resources.
pub(crate) fn get_hw_resource_info(made: Out<Handle<Info>>) -> Result {
    made.create(Info::default())
}

pub(crate) fn abi_get_version(version: Out<c_int>, subversion: Out<c_int>) -> Result {
    version.set(ABI_VERSION).and(subversion.set(ABI_SUBVERSION))
}

pub(crate) fn abi_get_info(made: Out<Handle<Info>>) -> Result {
    let info = Info::default();
    for key in ["mpi_aint_size", "mpi_count_size", "mpi_offset_size"] {
        info.set(key, size_of::<i64>().to_string());
    }
    made.create(info)
}

pub(crate) fn abi_get_fortran_info(made: Out<Handle<Info>>) -> Result {
    let info = Info::default();
    for name in ["logical", "integer", "real", "double_precision"] {
        let named = scoll_mpi::datatype::Datatype::named(&format!("MPI_{}", name.to_uppercase()));
        info.set(format!("mpi_{name}_size"), named.map_or(0, |it| it.map().size()).to_string());
    }
    let optional = "logical1 logical2 logical4 logical8 logical16 integer1 integer2 integer4 integer8 \
        integer16 real2 real4 real8 real16 complex4 complex8 complex16 complex32 double_complex";
    optional.split(' ').for_each(|name| info.set(format!("mpi_{name}_supported"), "true"));
    made.create(info)
}

/// The logical operators take any other value for true as well, and give 1.
pub(crate) fn abi_get_fortran_booleans(
    size: c_int,
    truth: Address,
    falsity: Address,
    is_set: Out<c_int>,
) -> Result {
    ensure!([1, 2, 4, 8, 16].contains(&size), ERR_ARG, "no LOGICAL has {size} bytes");
    for (place, value) in [(truth, 1u128), (falsity, 0)] {
        let (bytes, size) = (value.to_ne_bytes(), size as usize);
        let skip = if cfg!(target_endian = "big") { bytes.len() - size } else { 0 };
        place.buffer().bytes(size, 1)?.copy_from(scoll_core_types::Span::new(&bytes[skip..]));
    }
    is_set.flag(true)
}

/// The standard's answer from a library that has its Fortran types built in.
pub(crate) fn abi_set_fortran_info(_info: Handle<Info>) -> Result {
    Err(fail!(ERR_ABI, "the Fortran types are already set: MPI_Abi_get_fortran_info has them"))
}

pub(crate) fn abi_set_fortran_booleans(_size: c_int, _truth: Address, _falsity: Address) -> Result {
    Err(fail!(ERR_ABI, "the Fortran booleans are already set, to 1 and 0"))
}

fn seconds(time: Timespec) -> f64 {
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

pub(crate) fn wtime() -> f64 {
    seconds(rustix::time::clock_gettime(ClockId::Monotonic))
}

pub(crate) fn wtick() -> f64 {
    seconds(rustix::time::clock_getres(ClockId::Monotonic))
}

/// It exists for profilers to replace.
pub(crate) fn pcontrol(_level: c_int) -> Result {
    Ok(())
}

pub(crate) fn alloc_mem(size: isize, info: Handle<Info>, base: Address) -> Result {
    ensure!(size >= 0, ERR_ARG, "the size {size} is negative");
    let hint = info.hints()?.and_then(|info| info.get("mpi_minimum_memory_alignment"));
    let hint = hint.and_then(|text| str::from_utf8(&text).ok()?.trim().parse::<usize>().ok());
    let alignment = hint.filter(|hint| hint.is_power_of_two()).unwrap_or(0).max(64);
    base.store(Address::NULL)?;
    let mut memory = std::ptr::null_mut();
    // SAFETY: the alignment is a power of two, and a multiple of a pointer's size.
    let refusal = unsafe { libc::posix_memalign(&mut memory, alignment, size as usize) };
    ensure!(refusal == 0, ERR_NO_MEM, "{size} bytes cannot be allocated");
    base.store(Address::new(memory))
}

pub(crate) fn free_mem(base: Address) -> Result {
    // SAFETY: the standard requires that it came from `MPI_Alloc_mem`.
    unsafe { libc::free(base.get().cast()) };
    Ok(())
}
