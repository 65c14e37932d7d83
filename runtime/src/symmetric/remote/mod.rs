//! One-sided operations on the PEs of other nodes.
//!
//! Each PE has a server thread, to which a peer opens a connection on first use. Over TCP all
//! operations go through it. Over verbs, puts, gets and 64-bit atomics are RDMA, and the
//! connection carries only the set-up, strided copies and 32-bit atomics.
//!
//! So each word has one mechanism for its atomics: with RDMA atomics, even its own PE changes a
//! 64-bit word through the device. A 32-bit word is always changed by its host's CPUs, since a
//! device could only rewrite it together with its neighbour.

#[cfg_attr(not(feature = "verbs"), path = "no_rdma.rs")]
mod rdma;
mod server;
mod wire;

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdma::{Queue, Rdma};
use rustix::event::epoll;
use scoll::active::{Atomic, Strides, Word};
use scoll::{Departure, Error, Result, Span, SpanMut};
use server::Server;
use wire::{Line, Request, receive_value};

use super::helper::Helper;
use super::mapping::Mapping;
use crate::Team;
use crate::endpoint::Endpoint;
use crate::error::{While, warn};
use crate::net::{self, Broken, Connector, Key, Network, Purpose, interfaces};
use crate::settings::Transport;
use crate::sync::lock;

struct Link {
    line: Line,
    queue: Option<Queue>,
    /// Whether something has been sent that is not known to have arrived.
    is_dirty: bool,
}

#[derive(Default)]
enum Peer {
    #[default]
    Untried,
    Linked(Box<Link>),
    Lost(Error),
}

pub(super) struct Remote {
    peers: Vec<Mutex<Peer>>,
    /// The PEs whose links may be dirty. Whoever flushes them holds `flushing`.
    dirty: Mutex<Vec<usize>>,
    flushing: Mutex<()>,
    connector: Mutex<Connector>,
    ports: Vec<u16>,
    _server: Helper,
    rdma: Option<Arc<Rdma>>,
    has_device_atomics: bool,
    endpoint: Arc<Endpoint>,
    network: Arc<Network>,
}

impl Link {
    fn send(&mut self, request: Request, data: Span<'_>) -> io::Result<()> {
        self.queue.as_mut().map_or(Ok(()), Queue::drain)?;
        self.line.send(bytemuck::bytes_of(&request), data)
    }

    /// Its answer shows that all before it has arrived.
    fn ask(&mut self, request: Request) -> io::Result<u64> {
        self.send(request, Span::EMPTY)?;
        receive_value(&mut self.line)
    }

    /// Sends what needs no answer. Later RDMA must not overtake it.
    fn tell(&mut self, request: Request, data: Span<'_>) -> io::Result<()> {
        self.send(request, data)?;
        self.queue
            .is_some()
            .then(|| self.ask(Request::new(wire::FLUSH, 0, 0)))
            .transpose()
            .map(drop)
    }
}

impl Remote {
    /// All PEs call it.
    pub(super) fn open(
        team: &Team,
        network: Arc<Network>,
        mapping: &Arc<Mapping>,
        key: Key,
    ) -> crate::Result<Self> {
        let (process, pe, pes) = (team.process(), team.rank(), team.size());
        let (endpoint, cluster) = (process.endpoint.clone(), &process.settings().cluster);
        let own = interfaces::own(&cluster.interfaces, process.hosts.iter().all(|&host| host == 0));
        let address = interfaces::listening_address(&own.map_err(crate::Error::Setting)?);
        let doing = "listening for one-sided operations";
        let listener = net::listen((address, 0).into()).during(doing)?;
        let port = listener.local_addr().during(doing)?.port();

        let has_devices = (0..pes).all(|pe| network.device_for(pe).is_some());
        let rdma = network
            .device_for(pe)
            .filter(|_| has_devices)
            .map(|device| Rdma::new(device, mapping, &endpoint));
        let rdma = match rdma.transpose() {
            Err(cause) if cluster.transport == Transport::Verbs => {
                return Err(crate::Error::Symmetric(format!(
                    "{cause}; or ask for a smaller symmetric heap"
                )));
            }
            Err(cause) => {
                warn(format_args!("one-sided operations will use TCP: {cause}"));
                None
            }
            Ok(rdma) => rdma,
        };
        let (mut all, ability) =
            (vec![[0; 2]; pes], rdma.as_ref().map_or(0, |rdma| 1 + u16::from(rdma.has_atomics())));
        team.allgather_into(&[[port, ability]], &mut all)?;
        let ability = all.iter().map(|[_, ability]| *ability).min();
        let rdma = rdma.filter(|_| ability >= Some(1)).map(Arc::new);

        // A connector keeps one connection for each pair of numbers, so PEs dial under second ones.
        let connector = |listener, own| {
            Connector::new(listener, key.clone(), (own, 2 * pes), cluster.host_timeout)
        };
        let server = Server {
            rdma: rdma.clone(),
            mapping: mapping.clone(),
            endpoint: endpoint.clone(),
            connector: connector(Some(listener), pe),
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC).during(doing)?,
        };
        Ok(Self {
            peers: (0..pes).map(|_| Mutex::default()).collect(),
            dirty: Mutex::default(),
            flushing: Mutex::default(),
            connector: Mutex::new(connector(None, pes + pe)),
            ports: all.iter().map(|[port, _]| *port).collect(),
            _server: Helper::start("scoll server", &endpoint, |stop| server.run(stop))?,
            rdma,
            has_device_atomics: ability == Some(2),
            endpoint,
            network,
        })
    }

    /// Whether memory changes with no thread of this PE knowing.
    pub(super) fn uses_device(&self) -> bool {
        self.rdma.is_some()
    }

    /// Whether atomics on this word are the device's, even from its own PE.
    #[inline]
    pub(super) fn is_for_device(&self, word: Word) -> bool {
        self.has_device_atomics && matches!(word, Word::Wide(_))
    }

    fn connect(&self, pe: usize) -> io::Result<Link> {
        let (mut connector, failures) = (lock(&self.connector), self.endpoint.failures.clone());
        let addresses = self
            .network
            .addresses(pe)
            .into_iter()
            .map(|at| SocketAddr::new(at.ip(), self.ports[pe]));
        connector.dial(
            pe,
            Purpose::Messages,
            addresses.collect(),
            self.endpoint.settings.cluster.connect_timeout,
        );
        let outcome = loop {
            failures.check().map_err(io::Error::other)?;
            if let Some((.., outcome)) =
                connector.step(&[], Duration::from_millis(100)).into_iter().find(|one| one.0 == pe)
            {
                break outcome;
            }
        };
        drop(connector);
        let stream = self.network.judge(pe, outcome).map_err(|broken| {
            broken.detail.map_or(ErrorKind::ConnectionReset.into(), io::Error::other)
        })?;
        let mut line = Line::new(stream, move || failures.check().is_err())?;
        let queue = self.rdma.as_ref().map(|rdma| rdma.connect(&mut line)).transpose()?;
        Ok(Link { line, queue, is_dirty: false })
    }

    #[cold]
    fn explain(&self, peer: usize, error: io::Error) -> Error {
        let failures = &self.endpoint.failures;
        let departure = match error.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
                failures.doubt(peer);
                Departure::Left
            }
            ErrorKind::TimedOut | ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable => {
                Departure::Silent
            }
            _ => {
                failures.record(peer, Broken::unreachable(error));
                Departure::Unreachable
            }
        };
        failures.check().err().unwrap_or(Error::PeerLost { peer, departure })
    }

    /// Does `work` on the link to `pe`. Unless it `is_answered`, the next `quiet` sees to it.
    fn with<R>(
        &self,
        pe: usize,
        is_answered: bool,
        work: impl FnOnce(&mut Link) -> io::Result<R>,
    ) -> Result<R> {
        let peer = &mut *lock(&self.peers[pe]);
        if let Peer::Untried = peer {
            *peer = self.connect(pe).map_or_else(
                |error| Peer::Lost(self.explain(pe, error)),
                |link| Peer::Linked(link.into()),
            );
        }
        let link = match peer {
            Peer::Linked(link) => link,
            Peer::Lost(error) => return Err(*error),
            Peer::Untried => unreachable!("it has just been tried"),
        };
        if !is_answered && !std::mem::replace(&mut link.is_dirty, true) {
            lock(&self.dirty).push(pe);
        }
        work(link).map_err(|error| {
            let error = self.explain(pe, error);
            *peer = Peer::Lost(error);
            error
        })
    }

    pub(super) fn put(&self, pe: usize, to: usize, data: Span<'_>) -> Result<()> {
        self.with(pe, false, |link| match &mut link.queue {
            Some(queue) => queue.write(to, data),
            None => link.send(Request::new(wire::PUT, to, data.len()), data),
        })
    }

    pub(super) fn get(&self, pe: usize, from: usize, buffer: SpanMut<'_>) -> Result<()> {
        self.with(pe, true, |link| match &mut link.queue {
            Some(queue) => queue.read(from, buffer),
            None => link
                .send(Request::new(wire::GET, from, buffer.len()), Span::EMPTY)
                .and_then(|()| link.line.receive(buffer)),
        })
    }

    /// Gives `work` each batch of elements: the first one's index, their number, and room to pack them.
    fn in_batches(
        &self,
        pe: usize,
        is_answered: bool,
        element: usize,
        count: usize,
        work: impl Fn(&mut Link, usize, usize, SpanMut<'_>) -> io::Result<()>,
    ) -> Result<()> {
        let most = wire::PACKED_BYTES.checked_div(element).filter(|&most| most > 0);
        let most =
            most.ok_or(Error::Capacity { what: "bytes in an element", limit: wire::PACKED_BYTES })?;
        let mut room = vec![0u8; most.min(count) * element];
        (0..count).step_by(most).try_for_each(|first| {
            let count = most.min(count - first);
            self.with(pe, is_answered, |link| {
                work(link, first, count, SpanMut::new(&mut room[..count * element]))
            })
        })
    }

    pub(super) fn put_strided(
        &self,
        pe: usize,
        to: usize,
        data: Span<'_>,
        by: Strides,
        count: usize,
    ) -> Result<()> {
        self.in_batches(pe, false, by.element, count, |link, first, count, packed| {
            Strides { target: by.element, ..by }.copy(
                packed,
                data.clip(first * by.source..usize::MAX),
                count,
            );
            link.tell(
                Request::strided(
                    wire::SCATTER,
                    to + first * by.target,
                    by.element,
                    by.target,
                    count,
                ),
                *packed,
            )
        })
    }

    pub(super) fn get_strided(
        &self,
        pe: usize,
        from: usize,
        buffer: SpanMut<'_>,
        by: Strides,
        count: usize,
    ) -> Result<()> {
        self.in_batches(pe, true, by.element, count, |link, first, count, packed| {
            link.send(
                Request::strided(
                    wire::GATHER,
                    from + first * by.source,
                    by.element,
                    by.source,
                    count,
                ),
                Span::EMPTY,
            )?;
            link.line.receive(packed)?;
            Strides { source: by.element, ..by }.copy(
                buffer.clip(first * by.target..usize::MAX),
                *packed,
                count,
            );
            Ok(())
        })
    }

    pub(super) fn atomic(&self, pe: usize, word: Word, operation: Atomic) -> Result<u64> {
        self.with(pe, true, |link| match (&mut link.queue, word) {
            (Some(queue), Word::Wide(at)) if self.has_device_atomics => queue.atomic(at, operation),
            _ => link.ask(Request::atomic(wire::ATOMIC, word, operation)),
        })
    }

    pub(super) fn post(&self, pe: usize, word: Word, operation: Atomic) -> Result<()> {
        // With two ways to a PE, only waiting keeps the order.
        if self.uses_device() {
            return self.atomic(pe, word, operation).map(drop);
        }
        self.with(pe, false, |link| {
            link.send(Request::atomic(wire::POST, word, operation), Span::EMPTY)
        })
    }

    /// Asks all servers first, and then takes their answers. A PE that has left has no memory for
    /// anything to arrive in, so that is no error.
    pub(super) fn quiet(&self) -> Result<()> {
        let _flushing = lock(&self.flushing);
        let dirty = std::mem::take(&mut *lock(&self.dirty));
        let mut peers = Vec::from_iter(dirty.into_iter().map(|pe| (pe, lock(&self.peers[pe]))));
        let mut outcome = Ok(());
        for is_asking in [true, false] {
            for (pe, peer) in &mut peers {
                let Peer::Linked(link) = &mut **peer else { continue };
                link.is_dirty = false;
                let step = match (&mut link.queue, is_asking) {
                    (Some(queue), _) => queue.drain(),
                    (None, true) => link.send(Request::new(wire::FLUSH, 0, 0), Span::EMPTY),
                    (None, false) => receive_value::<u64>(&mut link.line).map(drop),
                };
                if let Err(error) = step.map_err(|error| self.explain(*pe, error)) {
                    **peer = Peer::Lost(error);
                    if !matches!(error, Error::PeerLost { departure: Departure::Left, .. }) {
                        outcome = Err(error);
                    }
                }
            }
        }
        outcome
    }
}
