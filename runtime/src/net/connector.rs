//! Opens TCP connections, in both directions, without ever blocking.
//!
//! A peer's addresses are tried one after the other, but a slow one does not hold up the next. An
//! address counts only if the right rank answers there with the job's key.

use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType, sockopt};

use super::handshake::{Greeting, Handshake, Key, Next, Purpose};

/// How long one address has to itself, and the pause before all are tried again.
const STAGGER: Duration = Duration::from_millis(100);
/// A rank hangs up on one that was stopped in mid-greeting, so that is not final at once.
const MOST_HANG_UPS: usize = 4;
/// Connections that have not shown the key are dropped past these.
const STRANGER_PATIENCE: Duration = Duration::from_secs(10);
const MOST_STRANGERS: usize = 256;
const HUNG_UP: &str = "it hung up, so it is another job or has another key";

/// A connection to a rank that has proved the key.
pub(crate) struct Opened {
    pub(crate) stream: TcpStream,
    /// The address that led there, if this side dialled.
    pub(crate) dialled: Option<IpAddr>,
}

/// Every address that was tried, with its last result.
pub(crate) struct Unopened {
    pub(crate) tried: String,
    /// Whether each address answered that nobody listens there.
    pub(crate) is_refused: bool,
    /// Whether something took the connection, and closed it at the greeting.
    pub(crate) has_hung_up: bool,
}

type Outcome = (usize, Purpose, Result<Opened, Unopened>);

struct Attempt {
    stream: TcpStream,
    handshake: Handshake,
    dialled: Option<SocketAddr>,
    /// What to send once the connection is made.
    unsent: Option<Greeting>,
    received: Vec<u8>,
    since: Instant,
}

struct Dial {
    /// Each with its last result.
    addresses: Vec<(SocketAddr, io::Error)>,
    next: usize,
    next_at: Instant,
    deadline: Instant,
    hang_ups: usize,
}

pub(crate) struct Connector {
    listener: Option<TcpListener>,
    key: Key,
    own: usize,
    size: usize,
    host_timeout: Duration,
    attempts: Vec<Attempt>,
    dials: HashMap<(usize, Purpose), Dial>,
    chosen: HashSet<(usize, Purpose)>,
    /// Whether accepting failed last time, for lack of descriptors or memory.
    is_jammed: bool,
}

fn socket(address: SocketAddr) -> io::Result<std::os::fd::OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(rustix::net::socket_with(family, SocketType::STREAM, flags, None)?)
}

/// Listens at `address`. The unspecified IPv6 address means every address of both kinds.
pub(crate) fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let is_everywhere = address.is_ipv6() && address.ip().is_unspecified();
    let socket = match socket(address) {
        Err(error) if is_everywhere && Errno::from_io_error(&error) == Some(Errno::AFNOSUPPORT) => {
            return listen((Ipv4Addr::UNSPECIFIED, address.port()).into());
        }
        socket => socket?,
    };
    if is_everywhere {
        sockopt::set_ipv6_v6only(&socket, false)?;
    }
    sockopt::set_socket_reuseaddr(&socket, address.port() != 0)?;
    rustix::net::bind(&socket, &address)?;
    // The kernel lowers it to its own limit.
    rustix::net::listen(&socket, i32::MAX)?;
    Ok(socket.into())
}

fn hung_up() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, HUNG_UP)
}

impl Attempt {
    fn send(&self, greeting: Greeting) -> io::Result<()> {
        // A new connection has room for it all.
        rustix::net::send(&self.stream, bytemuck::bytes_of(&greeting), SendFlags::NOSIGNAL)?;
        Ok(())
    }

    /// Goes on once the socket is ready, and says whether this is now the chosen connection.
    fn advance(&mut self, size: usize, chosen: &HashSet<(usize, Purpose)>) -> io::Result<bool> {
        self.greet(size, chosen).map_err(|error| match error.kind() {
            // A rank that leaves resets what it has not yet accepted, at any point of the greeting.
            ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => hung_up(),
            _ => error,
        })
    }

    fn greet(&mut self, size: usize, chosen: &HashSet<(usize, Purpose)>) -> io::Result<bool> {
        if let Some(greeting) = self.unsent.take() {
            sockopt::socket_error(&self.stream)??;
            return self.send(greeting).map(|()| false);
        }
        let missing = size_of::<Greeting>() - self.received.len();
        match (&self.stream).take(missing as u64).read_to_end(&mut self.received) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            result => _ = result?,
        }
        let greeting = bytemuck::try_pod_read_unaligned(&self.received).map_err(|_| hung_up())?;
        self.received.clear();
        match self.handshake.receive(greeting, size) {
            None => Err(io::Error::other("something answered that is not this rank")),
            Some(_) if self.handshake.other().is_some_and(|other| chosen.contains(&other)) => {
                Err(hung_up())
            }
            Some(Next::Answer(answer)) => self.send(answer).map(|()| false),
            Some(Next::Choose(answer)) => self.send(answer).map(|()| true),
            Some(Next::Chosen) => Ok(true),
        }
    }
}

impl Connector {
    /// Every connection fails once its other host has been silent for about `host_timeout`.
    pub(crate) fn new(
        listener: Option<TcpListener>,
        key: Key,
        (own, size): (usize, usize),
        host_timeout: Duration,
    ) -> Self {
        let (attempts, dials, chosen) = Default::default();
        Self { listener, key, own, size, host_timeout, attempts, dials, chosen, is_jammed: false }
    }

    /// Starts to reach `peer`, unless that has been done. It fails if no address takes the
    /// connection within `timeout`. One that does may stay quiet for ever, as a stopped rank does.
    pub(crate) fn dial(
        &mut self,
        peer: usize,
        purpose: Purpose,
        addresses: Vec<SocketAddr>,
        timeout: Duration,
    ) {
        if !self.chosen.contains(&(peer, purpose)) {
            let untried = |address| (address, io::Error::other("not tried in time"));
            let (addresses, now) = (addresses.into_iter().map(untried).collect(), Instant::now());
            let dial =
                Dial { addresses, next: 0, next_at: now, deadline: now + timeout, hang_ups: 0 };
            self.dials.entry((peer, purpose)).or_insert(dial);
        }
    }

    /// What has come of the addresses of a peer that is still being dialled.
    pub(crate) fn tried(&self, peer: usize, purpose: Purpose) -> String {
        self.dials.get(&(peer, purpose)).map(Dial::tried).unwrap_or_default()
    }

    fn attempt(&self, stream: TcpStream) -> io::Result<Attempt> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        // Probes begin after half the time, and four fill the rest.
        let seconds = self.host_timeout.as_secs().max(2);
        let interval = seconds.div_ceil(8);
        sockopt::set_socket_keepalive(&stream, true)?;
        sockopt::set_tcp_keepidle(&stream, Duration::from_secs(seconds / 2))?;
        sockopt::set_tcp_keepintvl(&stream, Duration::from_secs(interval))?;
        sockopt::set_tcp_keepcnt(&stream, (seconds / 2 / interval).max(1) as u32)?;
        let mut nonce = [0; 16];
        getrandom::fill(&mut nonce).map_err(|error| io::Error::other(error.to_string()))?;
        let handshake = Handshake::new(&self.key, self.own, nonce);
        let since = Instant::now();
        Ok(Attempt { stream, handshake, dialled: None, unsent: None, received: Vec::new(), since })
    }

    fn connect(
        &self,
        (peer, purpose): (usize, Purpose),
        address: SocketAddr,
    ) -> io::Result<Attempt> {
        let mut attempt = self.attempt(socket(address)?.into())?;
        match rustix::net::connect(&attempt.stream, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(error) => return Err(error.into()),
        }
        (attempt.dialled, attempt.unsent) =
            (Some(address), Some(attempt.handshake.dial(peer, purpose)));
        Ok(attempt)
    }

    fn accept(&mut self) {
        for _ in 0..MOST_STRANGERS / 2 {
            match self.listener.as_ref().map(TcpListener::accept) {
                Some(Ok((stream, _))) => self.attempts.extend(self.attempt(stream).ok()),
                Some(Err(error))
                    if matches!(
                        Errno::from_io_error(&error),
                        Some(Errno::MFILE | Errno::NFILE)
                    ) =>
                {
                    if !std::mem::replace(&mut self.is_jammed, true) {
                        crate::error::warn(format_args!(
                            "rank {} cannot accept a connection: {error}; raise `ulimit -n`",
                            self.own
                        ));
                    }
                    return;
                }
                _ => break,
            }
        }
        self.is_jammed = false;
    }

    /// Sleeps for at most `limit`, or until there is something to do or one of `also` is readable.
    /// Returns the connections that have been opened or given up.
    pub(crate) fn step(&mut self, also: &[BorrowedFd<'_>], limit: Duration) -> Vec<Outcome> {
        let mut outcomes = self.redial();
        let limit = match () {
            () if !outcomes.is_empty() => Duration::ZERO,
            () if self.dials.is_empty() => limit,
            () => limit.min(STAGGER / 4),
        };
        let listener = self.listener.as_ref().filter(|_| !self.is_jammed).map(AsFd::as_fd);
        let attempts = self.attempts.iter().map(|attempt| {
            PollFd::new(
                &attempt.stream,
                if attempt.unsent.is_some() { PollFlags::OUT } else { PollFlags::IN },
            )
        });
        let others = also.iter().copied().chain(listener);
        let mut watched = Vec::from_iter(
            attempts.chain(others.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))),
        );
        // A signal only makes the sleep shorter.
        _ = rustix::event::poll(&mut watched, limit.try_into().ok().as_ref());
        let ready = Vec::from_iter(watched.iter().map(|one| !one.revents().is_empty()));

        let mut strangers =
            self.attempts.iter().filter(|one| one.handshake.other().is_none()).count();
        for (mut attempt, is_ready) in std::mem::take(&mut self.attempts).into_iter().zip(ready) {
            let result =
                if is_ready { attempt.advance(self.size, &self.chosen) } else { Ok(false) };
            let Some(other) = attempt.handshake.other() else {
                if result.is_ok()
                    && strangers <= MOST_STRANGERS
                    && attempt.since.elapsed() < STRANGER_PATIENCE
                {
                    self.attempts.push(attempt);
                } else {
                    strangers -= 1;
                }
                continue;
            };
            match result {
                Ok(true) => {
                    self.chosen.insert(other);
                    self.dials.remove(&other);
                    let dialled = attempt.dialled.map(|address| address.ip());
                    outcomes.push((
                        other.0,
                        other.1,
                        Ok(Opened { stream: attempt.stream, dialled }),
                    ));
                }
                result => {
                    let is_over = result.is_err();
                    if let (Some(dial), Some(address), true) =
                        (self.dials.get_mut(&other), attempt.dialled, is_ready)
                    {
                        let quiet =
                            || io::Error::other("it took the connection, but has not answered");
                        dial.note(address, result.err().unwrap_or_else(quiet), is_over);
                    }
                    self.attempts.extend((!is_over).then_some(attempt));
                }
            }
        }
        let chosen = &self.chosen;
        self.attempts
            .retain(|one| one.handshake.other().is_none_or(|other| !chosen.contains(&other)));
        self.accept();
        outcomes
    }

    /// Tries the addresses that are due, and gives up on peers that have none left.
    fn redial(&mut self) -> Vec<Outcome> {
        let (now, mut failed) = (Instant::now(), Vec::new());
        for (other, mut dial) in std::mem::take(&mut self.dials) {
            let is_late = now >= dial.deadline;
            while let Some(&(address, _)) =
                dial.addresses.get(dial.next).filter(|_| now >= dial.next_at && !is_late)
            {
                (dial.next, dial.next_at) = (dial.next + 1, now + STAGGER);
                match self.connect(other, address) {
                    Ok(attempt) => {
                        dial.note(address, io::Error::other("no answer"), false);
                        self.attempts.push(attempt);
                    }
                    Err(error) => dial.note(address, error, true),
                }
            }
            let is_for_it = |one: &Attempt| one.handshake.other() == Some(other);
            self.attempts.retain(|one| !(is_late && is_for_it(one) && one.unsent.is_some()));
            let is_spent = !self.attempts.iter().any(is_for_it)
                && (is_late || dial.next == dial.addresses.len());
            let kinds = || dial.addresses.iter().map(|(_, error)| error.kind());
            let has_hung_up = kinds().any(|kind| kind == ErrorKind::UnexpectedEof);
            if is_spent && (is_late || !has_hung_up || dial.hang_ups == MOST_HANG_UPS) {
                let is_refused = kinds().all(|kind| kind == ErrorKind::ConnectionRefused);
                failed.push((
                    other.0,
                    other.1,
                    Err(Unopened { tried: dial.tried(), is_refused, has_hung_up }),
                ));
                continue;
            }
            if is_spent {
                (dial.next, dial.next_at, dial.hang_ups) = (0, now + STAGGER, dial.hang_ups + 1);
            }
            self.dials.insert(other, dial);
        }
        failed
    }
}

impl Dial {
    fn note(&mut self, address: SocketAddr, result: io::Error, is_over: bool) {
        if let Some(entry) = self.addresses.iter_mut().find(|entry| entry.0 == address) {
            entry.1 = result;
        }
        if is_over {
            self.next_at = self.next_at.min(Instant::now() - STAGGER);
        }
    }

    fn tried(&self) -> String {
        let each = self.addresses.iter().map(|(address, result)| format!("{address} ({result})"));
        format!("tried {}", Vec::from_iter(each).join(", "))
    }
}

#[test]
fn a_listener_that_closes_before_the_greeting_has_hung_up() {
    let listener = listen((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let connector =
        Connector::new(None, Key::derive(b"secret", b""), (0, 2), Duration::from_secs(10));
    let mut attempt =
        connector.connect((1, Purpose::Messages), listener.local_addr().unwrap()).unwrap();
    let await_event = |socket: BorrowedFd<'_>| {
        rustix::event::poll(&mut [PollFd::new(&socket, PollFlags::IN)], None).unwrap()
    };
    await_event(listener.as_fd());
    drop(listener);
    await_event(attempt.stream.as_fd());
    assert_eq!(attempt.advance(2, &HashSet::new()).unwrap_err().kind(), ErrorKind::UnexpectedEof);
}
