//! Start-up with no launcher: rank 0 listens at an address that all ranks have been told.

use std::io::{Read, Write};
use std::net::{Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use super::exchange::{Launch, Line, Star};
use crate::error::{Error, Result, While};
use crate::net::{self, Connector, Key, Purpose};
use crate::settings::Settings;

const PAUSE: Duration = Duration::from_millis(50);
const TIMEOUT_ADVICE: &str = "start all ranks, with the same SCOLL_ADDRESS, SCOLL_SIZE and SCOLL_KEY, or raise SCOLL_START_TIMEOUT";

/// A connection that blocks, for messages that are led by their length.
pub(super) struct Framed {
    stream: TcpStream,
    doing: String,
}

/// Reads as many bytes as the next eight say, if that is at most `limit`.
pub(super) fn read_counted(mut stream: impl Read, limit: usize) -> std::io::Result<Vec<u8>> {
    let (mut len, mut bytes) = ([0; 8], Vec::new());
    stream.read_exact(&mut len)?;
    match u64::from_le_bytes(len) {
        len if len > limit as u64 => {
            Err(std::io::Error::other(format!("{len} bytes are more than the limit, {limit}")))
        }
        len if stream.take(len).read_to_end(&mut bytes)? as u64 == len => Ok(bytes),
        _ => Err(std::io::ErrorKind::UnexpectedEof.into()),
    }
}

/// The bytes, led by their length.
pub(super) fn counted(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u64).to_le_bytes(), bytes].concat()
}

impl Framed {
    fn new(stream: TcpStream, peer: usize, timeout: Duration) -> Result<Self> {
        let doing = format!("talking to rank {peer}, which may have failed");
        stream.set_nonblocking(false).and(stream.set_read_timeout(Some(timeout))).during(&doing)?;
        Ok(Self { stream, doing })
    }
}

impl Line for Framed {
    fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.stream.write_all(&counted(bytes)).during(&self.doing)
    }

    fn receive(&mut self, limit: usize) -> Result<Vec<u8>> {
        read_counted(&self.stream, limit).during(&self.doing)
    }
}

/// `address` is a host and a port.
pub(super) fn meet(
    address: &str,
    secret: &[u8],
    rank: usize,
    size: usize,
    settings: &Settings,
) -> Result<Launch<Star<Framed>>> {
    let port = address
        .rsplit_once(':')
        .and_then(|(_, port)| port.parse::<u16>().ok())
        .filter(|&port| port != 0);
    let port = port
        .ok_or("write it like node0:29400 or [fd00::1]:29400")
        .during(&format!("reading the address {address:?}"))?;
    let (key, timeout) =
        (Key::derive(secret, format!("start {size}").as_bytes()), settings.cluster.start_timeout);
    let connector =
        |listener| Connector::new(listener, key, (rank, size), settings.cluster.host_timeout);
    let streams = if rank == 0 {
        // The name may be a service's or a gateway's, and no address of this host.
        let is_loopback = |address: &SocketAddr| address.ip().is_loopback();
        let own = address.parse().ok().filter(is_loopback).or_else(|| {
            address
                .to_socket_addrs()
                .ok()
                .filter(|_| address.to_ascii_lowercase().starts_with("localhost:"))?
                .next()
        });
        let listener = net::listen(own.unwrap_or((Ipv6Addr::UNSPECIFIED, port).into()));
        host(connector(Some(listener.during(&format!("listening at {address}"))?)), size, timeout)?
    } else {
        vec![(0, visit(connector(None), address, settings)?)]
    };
    let lines = streams
        .into_iter()
        .map(|(peer, stream)| Framed::new(stream, peer, 2 * timeout))
        .collect::<Result<_>>()?;
    Ok(Launch::new(rank, size, Star { is_centre: rank == 0, lines }))
}

fn host(
    mut connector: Connector,
    size: usize,
    timeout: Duration,
) -> Result<Vec<(usize, TcpStream)>> {
    let (start, mut streams) = (Instant::now(), std::collections::BTreeMap::new());
    while streams.len() + 1 < size {
        if start.elapsed() > timeout {
            let missing = Vec::from_iter(
                (1..size)
                    .filter(|rank| !streams.contains_key(rank))
                    .take(8)
                    .map(|rank| rank.to_string()),
            );
            return Err(Error::Start(format!(
                "only {} of {size} ranks came within {}, and not {}: {TIMEOUT_ADVICE}",
                streams.len() + 1,
                humantime::format_duration(timeout),
                missing.join(", ")
            )));
        }
        streams.extend(
            connector
                .step(&[], PAUSE)
                .into_iter()
                .filter_map(|(peer, _, opened)| Some((peer, opened.ok()?.stream))),
        );
    }
    Ok(streams.into_iter().collect())
}

/// Rank 0 may start later than this one, and its name may come later still.
fn visit(mut connector: Connector, address: &str, settings: &Settings) -> Result<TcpStream> {
    let (start, mut cause, mut is_dialling) = (Instant::now(), String::new(), false);
    while start.elapsed() < settings.cluster.start_timeout {
        if !is_dialling {
            match address.to_socket_addrs() {
                Ok(found) => connector.dial(
                    0,
                    Purpose::Start,
                    found.collect(),
                    settings.cluster.connect_timeout,
                ),
                Err(error) => cause = error.to_string(),
            }
        }
        let outcome = connector.step(&[], PAUSE).pop();
        is_dialling = !connector.tried(0, Purpose::Start).is_empty();
        match outcome.map(|outcome| outcome.2) {
            Some(Ok(opened)) => return Ok(opened.stream),
            Some(Err(unopened)) if unopened.has_hung_up => {
                return Err(Error::Start(format!(
                    "rank 0 turned this rank away ({}): give all ranks the same SCOLL_KEY and SCOLL_SIZE, and each its own SCOLL_RANK",
                    unopened.tried
                )));
            }
            Some(Err(unopened)) => cause = unopened.tried,
            None if is_dialling => continue,
            None => {}
        }
        std::thread::sleep(PAUSE.min(start.elapsed()));
    }
    let (cause, timeout) = (
        if cause.is_empty() { connector.tried(0, Purpose::Start) } else { cause },
        humantime::format_duration(settings.cluster.start_timeout),
    );
    Err(Error::Start(format!(
        "rank 0 was not found at {address} within {timeout} ({cause}): {TIMEOUT_ADVICE}"
    )))
}
