//! A client of PMIx, through the system's `libpmix`, which is loaded only when a launcher needs it.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int};
use std::path::PathBuf;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use libloading::Library;

use super::exchange::FencedStore;
use crate::error::{Error, Result, While};

const LIBRARY: &str = "libpmix.so.2";
const ALL_RANKS: u32 = u32::MAX - 1;
const GLOBAL_SCOPE: u8 = 3;
const BOOL: u16 = 1;
const UINT32: u16 = 14;
const BYTE_OBJECT: u16 = 27;

#[derive(Clone, Copy)]
#[repr(C)]
struct Proc {
    namespace: [c_char; 256],
    rank: u32,
}

#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    number: u32,
    bytes: Bytes,
    _longest: [usize; 3],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Bytes {
    start: *const u8,
    len: usize,
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

static_assertions::const_assert!(
    size_of::<Proc>() == 260 && size_of::<Value>() == 32 && size_of::<Info>() == 552
);

/// It is never unloaded, since its threads may outlive its finalizing.
static LOADED: OnceLock<Library> = OnceLock::new();
static IS_CONNECTED: AtomicBool = AtomicBool::new(false);

pub(super) struct Pmix {
    library: &'static Library,
    own: Proc,
}

/// Calls the library's function of this name and these C types. A status other than 0 is an error.
macro_rules! call {
    ($library:expr, $name:ident($($value:expr => $type:ty),*)) => {
        $library
            .get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name).as_bytes())
            .during("loading libpmix")
            .and_then(|function| check($library, stringify!($name), function($($value),*)))
    };
}

fn check(library: &Library, name: &str, status: c_int) -> Result<()> {
    if status == 0 {
        return Ok(());
    }
    // SAFETY: that is its type, and it returns a static string for any status.
    let text = unsafe {
        let describe =
            library.get::<unsafe extern "C" fn(c_int) -> *const c_char>(b"PMIx_Error_string");
        CStr::from_ptr(describe.during("loading libpmix")?(status)).to_string_lossy()
    };
    Err(Error::Start(format!(
        "{name} gave {text}: check that SCOLL_PMIX names the libpmix that the launcher uses"
    )))
}

/// No variable gives the library's path. The launcher's own is the best, and is often beside the
/// program that started this one.
fn places(chosen: Option<&PathBuf>) -> Vec<PathBuf> {
    if let Some(path) = chosen {
        return vec![path.clone()];
    }
    let parent =
        rustix::process::getppid().map(|pid| format!("/proc/{}/exe", pid.as_raw_nonzero()));
    let parent = parent.and_then(|link| Some(std::fs::read_link(link).ok()?.parent()?.to_owned()));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let beside = |bin: PathBuf| ["../lib", "../lib64"].map(|lib| bin.join(lib).join(LIBRARY));
    let on_path = std::env::split_paths(&path).filter(|bin| bin.is_absolute()).flat_map(beside);
    parent.into_iter().flat_map(beside).chain([LIBRARY.into()]).chain(on_path).collect()
}

/// Whether the launcher has been greeted, and has had no goodbye yet.
pub(super) fn is_connected() -> bool {
    IS_CONNECTED.load(Relaxed)
}

/// Asks the launcher, if one is connected, to end the job.
pub(super) fn abort(status: u8) {
    if let Some(library) = LOADED.get().filter(|_| is_connected()) {
        // SAFETY: the types are those of the PMIx standard. No list of processes means all.
        _ = unsafe {
            call!(library, PMIx_Abort(
                status.into() => c_int, c"a rank has aborted the job".as_ptr() => *const c_char, ptr::null() => *const Proc, 0 => usize
            ))
        };
    }
}

impl Pmix {
    /// Also returns the rank and the size of the job.
    pub(super) fn connect(chosen: Option<&PathBuf>) -> Result<(Self, usize, usize)> {
        // SAFETY: loading libpmix has no effect but on its own state.
        let library = places(chosen).iter().find_map(|place| unsafe { Library::new(place) }.ok());
        let missing = format!(
            "the launcher speaks PMIx, but {LIBRARY} cannot be loaded: install it, or set SCOLL_PMIX to its path"
        );
        let library = library.ok_or(Error::Start(missing))?;
        let library = LOADED.get_or_init(|| library);
        let mut own = Proc { namespace: [0; _], rank: 0 };
        // SAFETY: the types are those of the PMIx standard, and the arguments are valid.
        unsafe {
            call!(library, PMIx_Init(&mut own => *mut Proc, ptr::null() => *const Info, 0 => usize))
        }?;
        IS_CONNECTED.store(true, Relaxed);
        let pmix = Self { library, own };
        // SAFETY: a value of this kind holds a number.
        let size = pmix.read(ALL_RANKS, "pmix.job.size", UINT32, |data| unsafe { data.number })?;
        Ok((pmix, own.rank as usize, size as usize))
    }

    /// Which of the launcher's programs this process runs, if the launcher tells.
    pub(super) fn application(&self) -> Option<usize> {
        // SAFETY: a value of this kind holds a number.
        self.read(self.own.rank, "pmix.appnum", UINT32, |data| unsafe { data.number } as usize).ok()
    }

    fn read<T>(&self, rank: u32, key: &str, kind: u16, take: impl FnOnce(&Data) -> T) -> Result<T> {
        let (owner, name, mut value) =
            (Proc { rank, ..self.own }, CString::new(key).during("naming a key")?, ptr::null_mut());
        // SAFETY: as in `connect`. The value is the caller's to free, and so are its bytes.
        unsafe {
            call!(self.library, PMIx_Get(
                &owner => *const Proc, name.as_ptr() => *const c_char, ptr::null() => *const Info, 0 => usize, &mut value => *mut *mut Value
            ))?;
            let taken =
                value.as_ref().filter(|value| value.kind == kind).map(|value| take(&value.data));
            if taken.is_some() && kind == BYTE_OBJECT {
                libc::free((*value).data.bytes.start.cast_mut().cast());
            }
            libc::free(value.cast());
            taken.ok_or("its value has another type").during(&format!("reading {key} from PMIx"))
        }
    }
}

impl FencedStore for Pmix {
    fn put(&mut self, key: &str, bytes: &[u8]) -> Result<()> {
        let name = CString::new(key).during("naming a key")?;
        let mut value = Value {
            kind: BYTE_OBJECT,
            data: Data { bytes: Bytes { start: bytes.as_ptr(), len: bytes.len() } },
        };
        // SAFETY: as in `connect`. The library copies the bytes.
        unsafe {
            call!(self.library, PMIx_Put(GLOBAL_SCOPE => u8, name.as_ptr() => *const c_char, &mut value => *mut Value))?;
            call!(self.library, PMIx_Commit())
        }
    }

    fn fence(&mut self) -> Result<()> {
        const COLLECT: &[u8] = b"pmix.collect";
        let mut info =
            Info { key: [0; _], flags: 0, value: Value { kind: BOOL, data: Data { flag: true } } };
        info.key[..COLLECT.len()].copy_from_slice(COLLECT);
        let all = Proc { rank: ALL_RANKS, ..self.own };
        // SAFETY: as in `connect`.
        unsafe {
            call!(self.library, PMIx_Fence(&all => *const Proc, 1 => usize, &info => *const Info, 1 => usize))
        }
    }

    fn get(&mut self, rank: usize, key: &str, limit: usize) -> Result<Vec<u8>> {
        // SAFETY: a value of this kind holds as many bytes as it says.
        let copy = |data: &Data| unsafe {
            let Bytes { start, len } = data.bytes;
            (1..=limit).contains(&len).then(|| std::slice::from_raw_parts(start, len).to_vec())
        };
        self.read(rank as u32, key, BYTE_OBJECT, copy)?
            .ok_or("it is empty or too long")
            .during(&format!("reading {key} from PMIx"))
    }
}

impl Drop for Pmix {
    fn drop(&mut self) {
        IS_CONNECTED.store(false, Relaxed);
        // SAFETY: as in `connect`. There is nobody left to tell if it fails.
        _ = unsafe { call!(self.library, PMIx_Finalize(ptr::null() => *const Info, 0 => usize)) };
    }
}
