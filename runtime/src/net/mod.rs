//! Reaching the ranks that share no memory with this one.

mod connector;
pub(crate) mod handshake;
pub(crate) mod interfaces;
mod network;
pub(crate) mod socket;
#[cfg_attr(not(feature = "verbs"), path = "no_verbs.rs")]
pub(crate) mod verbs;
pub(crate) mod zero_copy;

pub(crate) use connector::{Connector, Opened, Unopened, listen};
pub(crate) use handshake::{Key, Purpose};
pub(crate) use network::{Contact, Directory, Network};
use scoll::{Departure, Header};

/// What a frame says besides its payload. A link gives it no meaning.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Frame {
    pub(crate) kind: u32,
    pub(crate) ticket: u32,
    pub(crate) header: Header,
}

/// Why a connection is over.
#[derive(Debug)]
pub(crate) struct Broken {
    pub(crate) departure: Departure,
    /// What to tell the user, if the departure does not say it all.
    pub(crate) detail: Option<String>,
}

impl Broken {
    pub(crate) fn unreachable(detail: impl ToString) -> Self {
        Self { departure: Departure::Unreachable, detail: Some(detail.to_string()) }
    }
}

impl From<Departure> for Broken {
    fn from(departure: Departure) -> Self {
        Self { departure, detail: None }
    }
}

impl From<rustix::io::Errno> for Broken {
    fn from(error: rustix::io::Errno) -> Self {
        use rustix::io::Errno;
        match error {
            // A rank that leaves in good order says so first.
            Errno::CONNRESET | Errno::PIPE => Departure::Died.into(),
            Errno::TIMEDOUT | Errno::HOSTUNREACH | Errno::NETUNREACH => Departure::Silent.into(),
            _ => Self::unreachable(format_args!("the connection failed: {error}")),
        }
    }
}

impl crate::settings::Settings {
    /// The RDMA device that a rank would use, with its port and address, or why there is none.
    pub fn verbs_device(&self) -> crate::Result<String> {
        let device = verbs::Device::open(&self.cluster.verbs);
        device.map(|device| device.describe()).map_err(crate::Error::Setting)
    }
}
