//! Lists and files of hosts, which may name only this machine.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};

const LOOPBACK_NAMES: [&str; 4] =
    ["localhost", "localhost.localdomain", "localhost6", "ip6-localhost"];

/// The slots of a list such as `localhost:2,localhost`.
pub(super) fn list(text: &str) -> Result<usize> {
    total(text.split([',', ' ']))
}

/// The slots of a host file. A line is `host`, MPICH's `host:4` or Open MPI's `host slots=4`.
pub(super) fn file(text: &str) -> Result<usize> {
    total(text.lines().map(|line| line.split('#').next().unwrap_or_default()))
}

fn total<'a>(entries: impl Iterator<Item = &'a str>) -> Result<usize> {
    let mut sum = 0usize;
    for entry in entries.map(str::trim).filter(|entry| !entry.is_empty()) {
        sum = sum.saturating_add(slots(entry)?);
    }
    ensure!(sum > 0, "no host is named");
    Ok(sum)
}

fn slots(entry: &str) -> Result<usize> {
    // Spaces around `=` and `:` make no difference.
    let mut joined = Vec::from_iter(entry.split_whitespace()).join(" ");
    for sign in ["=", ":"] {
        joined = Vec::from_iter(joined.split(sign).map(str::trim)).join(sign);
    }
    let mut words = joined.split(' ');
    let first = words.next().unwrap_or_default();
    let is_whole = first.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    let (host, mut count) = first.rsplit_once(':').filter(|_| !is_whole).unwrap_or((first, "1"));
    ensure!(
        is_this_machine(host),
        "{host} is not this machine, and scoll's mpiexec starts ranks on no other: across hosts, \
         start the same program with srun, or with MPICH's or Open MPI's mpiexec"
    );
    for word in words {
        let (key, value) = word
            .split_once('=')
            .with_context(|| format!("{word:?} in {entry:?} should be like slots=4"))?;
        if ["slots", "cpu", "count"].contains(&&*key.to_ascii_lowercase()) {
            count = value;
        }
    }
    let count = count.parse().ok().filter(|&count| count > 0);
    count.with_context(|| format!("the slots of {entry:?} should be a whole number above 0"))
}

/// It asks no name server, which may not answer.
fn is_this_machine(host: &str) -> bool {
    let host =
        host.rsplit('@').next().unwrap_or(host).trim_matches(['[', ']', '.']).to_ascii_lowercase();
    if let Ok(address) = host.parse::<IpAddr>() {
        let own = if_addrs::get_if_addrs().unwrap_or_default();
        return address.is_loopback() || own.iter().any(|own| own.ip() == address);
    }
    let own = rustix::system::uname().nodename().to_string_lossy().to_ascii_lowercase();
    let is_short_for = |short: &str, full: &str| full.split('.').next() == Some(short);
    LOOPBACK_NAMES.contains(&&*host)
        || host == own
        || is_short_for(&host, &own)
        || is_short_for(&own, &host)
}

#[test]
fn hosts_are_read_in_the_forms_of_both_launchers() {
    assert_eq!(list("localhost:2,LocalHost, 127.0.0.1:3,::1,[::1]:2").unwrap(), 9);
    let text = "# ours\r\n\r\nlocalhost slots = 4 max_slots=8\r\n\tme@localhost : 2 ifhn=x # two\r\nlocalhost";
    assert_eq!(file(text).unwrap(), 7);
    for (text, message) in [
        ("localhost\nelsewhere.invalid:2", "elsewhere.invalid is not this machine"),
        ("localhost:0", "above 0"),
        ("localhost 4", "should be like slots=4"),
        ("# none", "no host"),
    ] {
        assert!(file(text).unwrap_err().to_string().contains(message), "{text}");
    }
}
