//! The settings that say how ranks find and reach each other.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use super::interfaces::{self, Wanted};
use super::{Reader, parse};
use crate::Result;

/// The kernel's keepalive counts in seconds, and takes no longer times.
const HOST_TIMEOUTS: RangeInclusive<Duration> =
    Duration::from_secs(2)..=Duration::from_secs(12 * 3600);

#[derive(Clone, Copy, PartialEq, Hash)]
pub(crate) enum Transport {
    Auto,
    Shm,
    Tcp,
    Verbs,
}

impl Transport {
    /// Whether the ranks of one host share memory.
    pub(crate) fn shares_memory(self) -> bool {
        matches!(self, Self::Auto | Self::Shm)
    }
}

/// What is not given is chosen by the device's attributes.
pub(crate) struct Verbs {
    pub(crate) device: Option<String>,
    pub(crate) port: Option<u8>,
    pub(crate) gid: Option<u8>,
}

impl Verbs {
    pub(crate) fn is_chosen(&self) -> bool {
        self.device.is_some() || self.port.is_some() || self.gid.is_some()
    }
}

pub(crate) struct Cluster {
    pub(crate) transport: Transport,
    pub(crate) interfaces: Vec<Wanted>,
    pub(crate) verbs: Verbs,
    /// Ranks that differ in it count as being on different hosts.
    pub(crate) host: String,
    pub(crate) pmix: Option<PathBuf>,
    pub(crate) start_timeout: Duration,
    pub(crate) connect_timeout: Duration,
    pub(crate) host_timeout: Duration,
}

fn optional<T>(
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> impl FnOnce(&str) -> Result<Option<T>, String> {
    |text| (!text.is_empty()).then(|| parse(text)).transpose()
}

fn timeout(text: &str) -> Result<Duration, String> {
    Some(parse::duration(text)?).filter(|time| !time.is_zero()).ok_or("use more than 0".into())
}

impl Cluster {
    pub(super) fn read(reader: &mut Reader) -> Result<Self> {
        let help = "how ranks reach each other: auto, shm, verbs or tcp";
        let transport = reader.read("SCOLL_TRANSPORT", "auto", help, |text| {
            Ok(match parse::one_of("transport", text, ["auto", "shm", "verbs", "tcp"])? {
                "shm" => Transport::Shm,
                "verbs" => Transport::Verbs,
                "tcp" => Transport::Tcp,
                _ => Transport::Auto,
            })
        })?;
        let help = "the interfaces, addresses or networks for TCP, as in eth1 or 10.1.0.0/16";
        let interfaces = reader.read("SCOLL_INTERFACE", "", help, interfaces::parse)?;
        let verbs = Verbs {
            device: reader.read(
                "SCOLL_VERBS_DEVICE",
                "",
                "the RDMA device, as in mlx5_0",
                optional(|text| Ok(text.into())),
            )?,
            port: reader.read(
                "SCOLL_VERBS_PORT",
                "",
                "its port, from 1",
                optional(parse::number),
            )?,
            gid: reader.read(
                "SCOLL_VERBS_GID",
                "",
                "the index of its address in the port's table",
                optional(parse::number),
            )?,
        };
        let help = "any text; ranks that differ in it count as being on different hosts";
        let host = reader.read("SCOLL_HOST", "", help, |text| Ok(text.to_lowercase()))?;
        let pmix = reader.read(
            "SCOLL_PMIX",
            "",
            "the path of libpmix.so.2",
            optional(|text| Ok(text.into())),
        )?;
        let help = "how long ranks wait for each other at SCOLL_ADDRESS or under torchrun";
        let start_timeout = reader.read("SCOLL_START_TIMEOUT", "5min", help, timeout)?;
        let help = "how long a peer's addresses are tried";
        let connect_timeout = reader.read("SCOLL_CONNECT_TIMEOUT", "30s", help, timeout)?;
        let help = "how long a host may be silent before its ranks count as lost";
        let host_timeout = reader.read("SCOLL_HOST_TIMEOUT", "60s", help, |text| {
            Some(parse::duration(text)?)
                .filter(|time| HOST_TIMEOUTS.contains(time))
                .ok_or("use 2s to 12h".into())
        })?;
        Ok(Self {
            transport,
            interfaces,
            verbs,
            host,
            pmix,
            start_timeout,
            connect_timeout,
            host_timeout,
        })
    }
}
