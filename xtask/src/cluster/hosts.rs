//! Hosts that are network namespaces, on a bridge that leads nowhere else.

use std::ffi::OsString;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// Runs a command with a network and mounts of its own, which go when it ends.
pub(super) fn isolate(sh: &Shell, command: &[OsString]) -> Result<()> {
    let as_root = (!rustix::process::geteuid().is_root()).then_some("--map-root-user");
    Ok(cmd!(sh, "unshare --net --mount {as_root...} {command...}").quiet().run()?)
}

fn ip(sh: &Shell, words: &str) -> Result<()> {
    let words = words.split(' ');
    cmd!(sh, "ip {words...}")
        .quiet()
        .run()
        .context("this needs iproute2, and a kernel with veth and bridges")
}

/// Sets up the new namespaces that this process finds itself in.
pub(super) fn prepare(sh: &Shell) -> Result<()> {
    cmd!(sh, "mount -t tmpfs scoll /run").quiet().run()?;
    // Slurm cannot look up its own host unless there is a second address.
    ["link set lo up", "address add 127.0.0.2/8 dev lo"].iter().try_for_each(|words| ip(sh, words))
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Family {
    V4,
    V6,
}

/// The hosts `h0`, `h1` and so on. Each also has a bridge with one and the same address, as
/// container engines make, and lists that first.
pub(super) struct Hosts<'s> {
    sh: &'s Shell,
    pub(super) count: usize,
    family: Family,
}

impl<'s> Hosts<'s> {
    /// The address of the namespace that the hosts were made from.
    pub(super) const OUTSIDE: &'static str = "10.77.0.254";

    pub(super) fn new(sh: &'s Shell, count: usize, family: Family) -> Result<Self> {
        let hosts = Self { sh, count, family };
        let mut lines = Vec::from([
            "link add switch up type bridge".into(),
            format!("address add {}/24 dev switch", Self::OUTSIDE),
        ]);
        for host in 0..count {
            let (address, prefix) =
                (hosts.address(host), if family == Family::V4 { "24" } else { "64 nodad" });
            lines.extend([
                format!("netns add h{host}"),
                format!("-n h{host} link set lo up"),
                format!("-n h{host} link add containers up type bridge"),
                format!("-n h{host} address add 172.17.0.1/16 dev containers"),
                format!(
                    "link add port{host} master switch up type veth peer name eth0 netns h{host}"
                ),
                format!("-n h{host} address add {address}/{prefix} dev eth0"),
                format!("-n h{host} link set eth0 up"),
            ]);
        }
        lines.iter().try_for_each(|words| ip(sh, words))?;
        let names =
            String::from_iter((0..count).map(|host| format!("{} h{host}\n", hosts.address(host))));
        sh.write_file(
            "/run/hosts",
            format!("127.0.0.1 localhost {}\n{names}", cmd!(sh, "uname -n").read()?),
        )?;
        cmd!(sh, "mount --bind /run/hosts /etc/hosts").quiet().run()?;
        Ok(hosts)
    }

    pub(super) fn address(&self, host: usize) -> String {
        match self.family {
            Family::V4 => format!("10.77.0.{}", host + 1),
            Family::V6 => format!("fd77::{}", host + 1),
        }
    }

    /// From now on the host's packets are lost, and nothing says so.
    pub(super) fn silence(&self, host: usize) -> Result<()> {
        ip(self.sh, &format!("link set port{host} nomaster"))
    }

    /// Drops the host's packets for `other`, but for those of a connection to its `port`.
    pub(super) fn block(&self, host: usize, other: usize, port: u16) -> Result<()> {
        let to = self.address(other);
        ip(self.sh, &format!("-n h{host} rule add priority 1 to {to} dport {port} lookup main"))?;
        ip(self.sh, &format!("-n h{host} rule add priority 2 to {to} blackhole"))
    }

    /// Limits what each host sends.
    pub(super) fn limit(&self, rate: &str) -> Result<()> {
        (0..self.count).try_for_each(|host| {
            let host = format!("h{host}");
            Ok(cmd!(
                self.sh,
                "tc -n {host} qdisc add dev eth0 root tbf rate {rate} burst 256k latency 50ms"
            )
            .quiet()
            .run()?)
        })
    }
}

impl Drop for Hosts<'_> {
    fn drop(&mut self) {
        // Whatever is left goes with this process's own namespaces.
        for host in 0..self.count {
            _ = ip(self.sh, &format!("link delete port{host}"));
            _ = ip(self.sh, &format!("netns delete h{host}"));
        }
        _ = ip(self.sh, "link delete switch");
        _ = cmd!(self.sh, "umount /etc/hosts").quiet().run();
    }
}

/// The host of each rank, in no order, and with more ranks on the earlier hosts.
pub(super) fn placement(hosts: usize, ranks: usize) -> Vec<usize> {
    (1..=hosts).rev().flat_map(|round| 0..round).cycle().take(ranks).collect()
}
