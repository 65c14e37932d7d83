//! Memory that a device may use. Nothing is cached, so a registration never outlives its memory.
#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use ibverbs_sys::{self as sys, ibv_access_flags as Flags};

use crate::device::Owned;
use crate::{Device, Error, Result};

/// What may be done to registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// This device reads it. It may be read-only.
    Source,
    /// This device reads and writes it.
    Local,
    /// Peers write it too.
    Target,
    /// Peers also read it, and change it atomically if the device can.
    Shared,
}

/// A place in a peer's registered memory, with the key to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, packed(4))]
pub struct Window {
    /// The address in the peer's process.
    pub address: u64,
    /// The key of its registration.
    pub key: u32,
}

/// Memory that is locked and known to a device. Once it is dropped, no device or peer reaches it.
pub struct Registration {
    region: Owned<sys::ibv_mr>,
    start: u64,
    len: usize,
    _device: Device,
}

impl Device {
    /// Registers the `len` bytes at `start`, of which there is at least one.
    ///
    /// # Safety
    /// They stay allocated until the registration is dropped, and until then the program allows
    /// for all that `access` permits to be done to them at any time.
    pub unsafe fn register(
        &self,
        start: *const u8,
        len: usize,
        access: Access,
    ) -> Result<Registration> {
        let target = Flags::IBV_ACCESS_LOCAL_WRITE | Flags::IBV_ACCESS_REMOTE_WRITE;
        let flags = match access {
            Access::Source => Flags(0),
            Access::Local => Flags::IBV_ACCESS_LOCAL_WRITE,
            Access::Target => target,
            Access::Shared => target | self.remote_access(),
        };
        // SAFETY: the caller's promise; and the registration keeps the domain.
        let region = unsafe {
            Owned::new(
                sys::ibv_reg_mr(self.0.domain.get(), start.cast_mut().cast(), len, flags.0 as i32),
                sys::ibv_dereg_mr,
            )
        };
        let region = region.ok_or_else(|| Error::locking("ibv_reg_mr", len))?;
        Ok(Registration { region, start: start.addr() as u64, len, _device: self.clone() })
    }

    /// Whether it can do [`Remote`](crate::Remote) atomics. They need not be atomic with the CPU's.
    pub fn has_atomics(&self) -> bool {
        self.0.limits.atomic_cap != sys::IBV_ATOMIC_NONE
    }

    pub(crate) fn remote_access(&self) -> Flags {
        let atomics = if self.has_atomics() { Flags::IBV_ACCESS_REMOTE_ATOMIC } else { Flags(0) };
        Flags::IBV_ACCESS_REMOTE_WRITE | Flags::IBV_ACCESS_REMOTE_READ | atomics
    }
}

impl Registration {
    /// The number of its bytes.
    pub fn bytes(&self) -> usize {
        self.len
    }

    /// Its first byte, as a peer names it.
    pub fn window(&self) -> Window {
        // SAFETY: the region is valid, and the library does not change it.
        Window { address: self.start, key: unsafe { (*self.region.get()).rkey } }
    }

    /// # Panics
    /// If `bytes` do not lie within it, or are 4 GiB or more.
    pub(crate) fn part(&self, bytes: Range<usize>) -> sys::ibv_sge {
        assert!(
            bytes.start <= bytes.end && bytes.end <= self.len,
            "bytes outside the registration"
        );
        let length = bytes.len().try_into().expect("a request has less than 4 GiB");
        // SAFETY: as in `window`.
        let lkey = unsafe { (*self.region.get()).lkey };
        sys::ibv_sge { addr: self.start + bytes.start as u64, length, lkey }
    }
}
