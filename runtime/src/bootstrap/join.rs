//! Makes a rank out of a launch, in two rounds: the ranks learn who shares a host, and then where
//! each listens.

use std::net::TcpListener;
use std::sync::Arc;

use ipnet::IpNet;
use scoll::shared::Place;
use scoll_shm::{self as shm, Joining};

use super::exchange::{Exchange, Launch};
use super::job_map::{JobMap, RankInfo};
use super::launcher;
use crate::endpoint::{Endpoint, Watcher};
use crate::error::{Error, Result, While};
use crate::fork::close_in_children;
use crate::net::{self, Connector, Contact, Directory, Key, Network, interfaces, verbs};
use crate::process::Process;
use crate::settings::{Settings, Transport};
use crate::sync::lock;

/// Who shares memory with whom.
struct Nodes {
    /// The ranks of this rank's node.
    members: Vec<u32>,
    /// The lowest rank of each node.
    leaders: Vec<usize>,
}

impl Nodes {
    fn new(hosts: &[u32], rank: usize, transport: Transport) -> Result<Self> {
        if !transport.shares_memory() {
            return Ok(Self { members: vec![rank as u32], leaders: (0..hosts.len()).collect() });
        }
        let (mut leaders, mut counts) = (Vec::new(), Vec::new());
        for (rank, &host) in hosts.iter().enumerate() {
            leaders.resize(leaders.len().max(host as usize + 1), rank);
            counts.resize(leaders.len(), 0);
            counts[host as usize] += 1;
        }
        if let Some(most) = counts.into_iter().max().filter(|&most| most > shm::MAX_RANKS) {
            return Err(Error::Start(format!(
                "a host can have {} ranks, not {most}: use more hosts",
                shm::MAX_RANKS
            )));
        }
        if let (Transport::Shm, Some(other)) = (transport, leaders.get(1)) {
            return Err(Error::Setting(format!(
                "SCOLL_TRANSPORT=shm, but ranks 0 and {other} are on different hosts or in different network namespaces: leave it unset"
            )));
        }
        let members =
            (0..hosts.len() as u32).filter(|&other| hosts[other as usize] == hosts[rank]).collect();
        Ok(Self { members, leaders })
    }

    /// A leader's parent and children in the binary tree of the nodes.
    fn neighbours(&self, rank: usize) -> Vec<usize> {
        let Ok(node) = self.leaders.binary_search(&rank) else { return Vec::new() };
        let others =
            [node.checked_sub(1).map(|before| before / 2), Some(2 * node + 1), Some(2 * node + 2)];
        others.into_iter().filter_map(|other| self.leaders.get(other?).copied()).collect()
    }
}

/// What a rank opens so that other nodes can reach it.
struct Port {
    listener: TcpListener,
    own: Vec<IpNet>,
    device: Option<verbs::Device>,
}

impl Port {
    fn open(settings: &Settings, is_one_host: bool) -> Result<(Self, Contact), String> {
        let device = match settings.cluster.transport {
            Transport::Tcp => None,
            Transport::Auto if !settings.cluster.verbs.is_chosen() => {
                verbs::Device::open(&settings.cluster.verbs).ok()
            }
            _ => Some(verbs::Device::open(&settings.cluster.verbs)?),
        };
        let own = interfaces::own(&settings.cluster.interfaces, is_one_host)?;
        let address = interfaces::listening_address(&own);
        let failed = |error| format!("listening at {address}: {error}");
        let listener = net::listen((address, 0).into()).map_err(failed)?;
        close_in_children(&listener);
        let port = listener.local_addr().map_err(failed)?.port();
        let contact = Contact {
            addresses: own.iter().map(IpNet::addr).collect(),
            port,
            has_verbs: device.is_some(),
        };
        Ok((Self { listener, own, device }, contact))
    }
}

pub(super) fn join(
    settings: Arc<Settings>,
    launch: &mut Launch<dyn Exchange + '_>,
) -> Result<Arc<Process>> {
    let (rank, size) = (launch.rank, launch.size);
    let garbled = || Error::Start("the ranks disagree on the size of their job".into());
    let mut salt = [0; 32];
    getrandom::fill(&mut salt).during("drawing a random number")?;
    let job_map = launch
        .agree(RankInfo::new(&settings), |entries| JobMap::new(entries, salt))?
        .map_err(Error::Setting)?;
    let JobMap { salt, hosts, oversubscribed, places } =
        Some(job_map).filter(|job_map| job_map.is_for(size)).ok_or_else(garbled)?;
    let key = Key::derive(launcher::secret().unwrap_or_default().as_bytes(), &salt);
    let nodes = Nodes::new(&hosts, rank, settings.cluster.transport)?;

    // All that peers will look for exists before the second round, and so before they look.
    let name = format!("scoll.{}.{}", key.word("name"), nodes.members[0]);
    let index = nodes.members.partition_point(|&other| (other as usize) < rank);
    let joining =
        Joining::begin(name, index).inspect(|joining| close_in_children(joining.socket()));
    let (port, contact) =
        match (nodes.leaders.len() > 1).then(|| Port::open(&settings, oversubscribed.len() == 1)) {
            Some(Ok((port, contact))) => (Some(port), Ok(Some(contact))),
            Some(Err(cause)) => (None, Err(cause)),
            None => (None, Ok(None)),
        };
    let contact = joining.as_ref().map_err(ToString::to_string).and(contact);
    let directory = launch.agree(
        contact.map(|contact| (key.word("proof"), contact)),
        |entries| match entries.iter().position(|entry| entry.0 != entries[0].0) {
            Some(other) => Err(format!(
                "ranks 0 and {other} have different values of SCOLL_KEY: give all ranks the same"
            )),
            None => Ok(Directory::new(entries.into_iter().filter_map(|entry| entry.1))),
        },
    )?;
    let directory = directory.map_err(Error::Setting)?;
    if port.is_some() && !directory.is_for(size) {
        return Err(garbled());
    }

    let neighbours = nodes.neighbours(rank);
    let places = nodes.members.iter().map(|&member| places[member as usize]);
    let places = places.map(|[node, cache]| Place::new(node.into(), cache.into())).collect();
    // SAFETY: only the job's own ranks know its key.
    #[allow(unsafe_code)]
    let node = joining.and_then(|joining| unsafe {
        joining.finish(&key.word("memory"), nodes.members, places, port.is_some())
    });
    let node = node.map_err(|error| Error::Start(error.to_string()))?;
    settings.stores.into_iter().for_each(|stores| _ = node.segment.stores.set(stores));
    let (connector, network) = port
        .map(|Port { listener, own, device }| {
            (
                Connector::new(Some(listener), key, (rank, size), settings.cluster.host_timeout),
                Network::new(directory, own, device),
            )
        })
        .unzip();
    let is_oversubscribed = oversubscribed[hosts[rank] as usize];
    let endpoint = Endpoint::new(size, settings, node, network.transpose()?, is_oversubscribed);
    let process = Process::new(endpoint, hosts, is_oversubscribed, launch.application);
    let watcher = (size > 1)
        .then(|| Watcher::start(process.endpoint.clone(), connector, &neighbours))
        .transpose()?;
    if let Some(presence) = &mut *lock(&process.presence) {
        presence.watcher = watcher;
    }
    Ok(Arc::new(process))
}
