//! Where every rank listens, and the counter between the threads that want connections and the one
//! that opens them.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use ipnet::IpNet;
use rustix::event::EventfdFlags;
use rustix::event::epoll::{self, EventData, EventFlags};
use scoll::Departure;
use serde::{Deserialize, Serialize};

use super::{Broken, Opened, Unopened, interfaces, verbs};
use crate::error::{Result, While};
use crate::sync::lock;

/// How to reach one rank.
#[derive(Serialize, Deserialize)]
pub(crate) struct Contact {
    pub(crate) addresses: Vec<IpAddr>,
    pub(crate) port: u16,
    pub(crate) has_verbs: bool,
}

/// All ranks' contacts. The ranks of a host have one list of addresses between them.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Directory {
    lists: Vec<Vec<IpAddr>>,
    /// Each rank's list, its port, and whether it has an RDMA device.
    ranks: Vec<(u32, u16, bool)>,
}

impl Directory {
    pub(crate) fn new(contacts: impl IntoIterator<Item = Contact>) -> Self {
        let (mut directory, mut known) = (Self::default(), HashMap::new());
        for Contact { addresses, port, has_verbs } in contacts {
            let list = *known.entry(addresses).or_insert_with_key(|addresses| {
                directory.lists.push(addresses.clone());
                directory.lists.len() as u32 - 1
            });
            directory.ranks.push((list, port, has_verbs));
        }
        directory
    }

    pub(crate) fn is_for(&self, size: usize) -> bool {
        self.ranks.len() == size
            && self.ranks.iter().all(|rank| (rank.0 as usize) < self.lists.len())
    }
}

type Arrival = (usize, Result<TcpStream, Broken>);

pub(crate) struct Network {
    directory: Directory,
    own: Vec<IpNet>,
    device: Option<verbs::Device>,
    /// Of each list, the address that has been seen to work.
    proven: Mutex<HashMap<u32, IpAddr>>,
    wanted: Mutex<Vec<usize>>,
    /// Wakes the thread that opens connections.
    pub(crate) doorbell: OwnedFd,
    arrivals: Mutex<Vec<Arrival>>,
    has_arrivals: AtomicBool,
    /// Watches every open connection, under its peer's address.
    pub(crate) epoll: OwnedFd,
}

impl Network {
    pub(crate) fn new(
        directory: Directory,
        own: Vec<IpNet>,
        device: Option<verbs::Device>,
    ) -> Result<Self> {
        let doing = "opening a descriptor (is `ulimit -n` too low?)";
        let doorbell = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .during(doing)?;
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).during(doing)?;
        let (proven, wanted, arrivals, has_arrivals) = Default::default();
        Ok(Self { directory, own, device, proven, wanted, doorbell, arrivals, has_arrivals, epoll })
    }

    /// This rank's RDMA device, if `peer` has one too.
    pub(crate) fn device_for(&self, peer: usize) -> Option<&verbs::Device> {
        self.device.as_ref().filter(|_| self.directory.ranks[peer].2)
    }

    /// The addresses of `peer`, the most promising first.
    pub(crate) fn addresses(&self, peer: usize) -> Vec<SocketAddr> {
        let (list, port, _) = self.directory.ranks[peer];
        let mut addresses = match lock(&self.proven).get(&list) {
            Some(&address) => vec![address],
            None => self.directory.lists[list as usize].clone(),
        };
        interfaces::rank(&mut addresses, &self.own);
        addresses.into_iter().map(|address| (address, port).into()).collect()
    }

    /// Learns from the outcome of a dial, and says what a failure means.
    pub(crate) fn judge(
        &self,
        peer: usize,
        outcome: Result<Opened, Unopened>,
    ) -> Result<TcpStream, Broken> {
        let (list, mut proven) = (self.directory.ranks[peer].0, lock(&self.proven));
        let is_proven = proven.contains_key(&list) || self.own[0].addr().is_loopback();
        match outcome {
            Ok(Opened { stream, dialled }) => {
                proven.extend(dialled.map(|address| (list, address)));
                Ok(stream)
            }
            Err(Unopened { is_refused: true, .. }) if is_proven => Err(Departure::Left.into()),
            Err(Unopened { tried, .. }) => Err(Broken::unreachable(format_args!(
                "{tried}; unless it has exited, check the firewall, or choose a network with SCOLL_INTERFACE"
            ))),
        }
    }

    pub(crate) fn ring(&self) {
        // It fails only if it has been rung very often already.
        _ = rustix::io::write(&self.doorbell, &1u64.to_ne_bytes());
    }

    /// Asks for a connection to `peer`, which will come as an arrival.
    pub(crate) fn want(&self, peer: usize) {
        lock(&self.wanted).push(peer);
        self.ring();
    }

    pub(crate) fn take_wanted(&self) -> Vec<usize> {
        _ = rustix::io::read(&self.doorbell, &mut [0; 8]);
        std::mem::take(&mut lock(&self.wanted))
    }

    pub(crate) fn add_arrival(&self, arrival: Arrival) {
        let mut arrivals = lock(&self.arrivals);
        arrivals.push(arrival);
        self.has_arrivals.store(true, Release);
    }

    /// Has the kernel report on a descriptor of the link to `peer`.
    pub(crate) fn watch(&self, descriptor: impl AsFd, peer: usize) -> rustix::io::Result<()> {
        // Only changes are reported, so that a message that has to wait keeps nobody awake.
        let events = EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::ET;
        epoll::add(&self.epoll, descriptor, EventData::new_u64(peer as u64), events)
    }

    #[inline]
    pub(crate) fn has_arrivals(&self) -> bool {
        self.has_arrivals.load(Acquire)
    }

    pub(crate) fn take_arrivals(&self) -> Vec<Arrival> {
        let mut arrivals = lock(&self.arrivals);
        self.has_arrivals.store(false, Release);
        std::mem::take(&mut arrivals)
    }
}
