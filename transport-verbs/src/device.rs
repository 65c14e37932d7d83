//! An open device, with its chosen port and address.
//!
//! The `ibverbs` crate lists the devices. It hides the pointers that RDMA, inline sends and the
//! caller's own memory need, so all else goes through `ibverbs-sys`.
#![allow(unsafe_code)]

use std::cmp::Reverse;
use std::ffi::CStr;
use std::fmt;
use std::net::Ipv6Addr;
use std::ptr::NonNull;
use std::sync::Arc;

use ibverbs_sys as sys;

use crate::choice::{Wanted, gid_merit, port_merit};
use crate::{Error, NoDevice, Result};

/// The names of the machine's RDMA devices, such as `mlx5_0`. There is at least one.
pub fn devices() -> Result<Vec<String>, NoDevice> {
    let list = ibverbs::devices().map_err(|cause| NoDevice(Some(cause)))?;
    let names = Vec::from_iter(
        list.iter().filter_map(|device| Some(device.name()?.to_string_lossy().into_owned())),
    );
    if names.is_empty() { Err(NoDevice(None)) } else { Ok(names) }
}

/// Something that the library has made, and the verb that destroys it.
pub(crate) struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T) -> i32);

// SAFETY: libibverbs may be called from any thread, and locks for itself.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// # Safety
    /// `made` is null or valid, and `destroy` may be called on it when this is dropped.
    pub(crate) unsafe fn new(
        made: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> i32,
    ) -> Option<Self> {
        NonNull::new(made).map(|made| Self(made, destroy))
    }

    pub(crate) fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the promise made to `new`. It fails only if something still refers to it.
        unsafe { self.1(self.get()) };
    }
}

pub(crate) fn refused(verb: &'static str) -> Error {
    Error::Refused { verb, cause: std::io::Error::last_os_error() }
}

/// One port of an open device. Clones share it, and it closes with the last of them and of what
/// was made from them.
#[derive(Clone)]
pub struct Device(pub(crate) Arc<Opened>);

pub(crate) struct Opened {
    // Fields are dropped in this order.
    pub(crate) domain: Owned<sys::ibv_pd>,
    pub(crate) context: Owned<sys::ibv_context>,
    name: String,
    pub(crate) limits: sys::ibv_device_attr,
    pub(crate) port: Port,
}

pub(crate) struct Port {
    pub(crate) number: u8,
    pub(crate) attributes: sys::ibv_port_attr,
    pub(crate) gid_index: u8,
    pub(crate) gid: Ipv6Addr,
}

fn open_context(name: &str) -> Result<Owned<sys::ibv_context>> {
    // SAFETY: the list has `count` devices until it is freed, and an open one outlives it.
    unsafe {
        let mut count = 0;
        let list = NonNull::new(sys::ibv_get_device_list(&mut count))
            .ok_or_else(|| refused("ibv_get_device_list"))?;
        let mut all = std::slice::from_raw_parts(list.as_ptr(), count as usize).iter();
        let device = all.find(|&&device| {
            CStr::from_ptr(sys::ibv_get_device_name(device)).to_string_lossy() == name
        });
        let context = device
            .and_then(|&device| Owned::new(sys::ibv_open_device(device), sys::ibv_close_device));
        let context = context.ok_or_else(|| refused("ibv_open_device"));
        sys::ibv_free_device_list(list.as_ptr());
        context
    }
}

/// The error says why the port cannot be used.
fn examine_port(
    context: &Owned<sys::ibv_context>,
    number: u8,
    wanted: &Wanted,
) -> Result<Port, String> {
    let mut attributes = sys::ibv_port_attr::default();
    // SAFETY: the context is open, and this symbol fills the front of the structure.
    let code = unsafe { sys::ibv_query_port(context.get(), number, (&raw mut attributes).cast()) };
    Error::check("ibv_query_port", code).map_err(|error| error.to_string())?;
    if attributes.state != sys::ibv_port_state::IBV_PORT_ACTIVE {
        return Err("is not active".into());
    }
    let entry = |index: u8| {
        let mut entry = sys::ibv_gid_entry::default();
        // SAFETY: the context is open, the entry has the stated size, and a GID is any 16 bytes.
        unsafe {
            let code = sys::_ibv_query_gid_ex(
                context.get(),
                number.into(),
                index.into(),
                &mut entry,
                0,
                size_of_val(&entry),
            );
            (code == 0).then(|| (index, entry.gid_type, Ipv6Addr::from(entry.gid.raw)))
        }
    };
    let entries =
        Vec::from_iter((0..=u8::MAX).take(attributes.gid_tbl_len as usize).filter_map(entry));
    let allowed = entries.iter().filter(|entry| wanted.gid.is_none_or(|index| index == entry.0));
    match allowed.min_by_key(|&&(_, kind, gid)| Reverse(gid_merit(kind, gid))) {
        Some(&(gid_index, _, gid)) => Ok(Port { number, attributes, gid_index, gid }),
        None => Err(format!(
            "has the GIDs {:?}",
            Vec::from_iter(entries.iter().map(|entry| (entry.0, entry.2)))
        )),
    }
}

/// The best port of one device. Why others are unsuitable is added to `refusals`.
fn examine(name: &str, wanted: &Wanted, refusals: &mut Vec<String>) -> Result<Option<Opened>> {
    let (context, mut limits) = (open_context(name)?, sys::ibv_device_attr::default());
    // SAFETY: the context is open.
    Error::check("ibv_query_device", unsafe { sys::ibv_query_device(context.get(), &mut limits) })?;
    let port = |number| {
        let port = match wanted.port.is_none_or(|wanted| wanted == number) {
            true => examine_port(&context, number, wanted),
            false => Err("is not the one asked for".into()),
        };
        port.map_err(|cause| refusals.push(format!("{name} port {number} {cause}"))).ok()
    };
    let ports = (1..=limits.phys_port_cnt).filter_map(port);
    let Some(port) = ports.min_by_key(|port| Reverse(port_merit(&port.attributes))) else {
        return Ok(None);
    };
    // SAFETY: the context is open, and outlives the domain and all that is made in it.
    let domain = unsafe { Owned::new(sys::ibv_alloc_pd(context.get()), sys::ibv_dealloc_pd) };
    Ok(Some(Opened {
        domain: domain.ok_or_else(|| refused("ibv_alloc_pd"))?,
        context,
        name: name.into(),
        limits,
        port,
    }))
}

impl Device {
    /// Opens the best port that is as `wanted`.
    pub fn open(wanted: &Wanted) -> Result<Self> {
        let (mut refusals, mut found) = (Vec::new(), Vec::new());
        for name in devices().map_err(Error::NoDevice)? {
            match wanted.device.as_ref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(&name)) {
                false => refusals.push(format!("{name} is not the one asked for")),
                true => match examine(&name, wanted, &mut refusals) {
                    Ok(opened) => found.extend(opened),
                    Err(error) => refusals.push(format!("{name}: {error}")),
                },
            }
        }
        let best =
            found.into_iter().min_by_key(|opened| Reverse(port_merit(&opened.port.attributes)));
        best.map(|opened| Self(Arc::new(opened))).ok_or_else(|| {
            Error::Unsuitable(format!("no RDMA port can be used: {}", refusals.join("; ")))
        })
    }

    /// The most bytes that one [`Remote`](crate::Remote) write or read can move.
    pub fn longest_transfer(&self) -> usize {
        self.0.port.attributes.max_msg_sz as usize
    }
}

/// Shows the choice, as in `mlx5_0 port 1, GID 3 (10.0.0.1)`.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Opened { name, port: Port { number, gid_index, gid, .. }, .. } = &*self.0;
        write!(f, "{name} port {number}, GID {gid_index} ({})", gid.to_canonical())
    }
}
