//! The one thread that a rank adds to its process. It opens connections, notices deaths and answers
//! other ranks' questions, also while the program computes. It sleeps between them.

use std::collections::HashSet;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use scoll::Departure;

use super::Endpoint;
use crate::error::{Error, Result, While};
use crate::fork::close_in_children;
use crate::health::Loss;
use crate::net::{Broken, Connector, Network, Purpose};
use crate::sync::lock;

/// It bounds how late a death within a node is seen, and how late a busy rank answers.
const TICK: Duration = Duration::from_millis(100);

pub(crate) struct Watcher {
    thread: JoinHandle<()>,
    is_stopped: Arc<AtomicBool>,
}

/// Opens what is wanted, for at most one tick. Returns the peers whose keepalives were settled.
fn keep_door(
    endpoint: &Endpoint,
    network: &Network,
    connector: &mut Connector,
) -> Vec<(usize, Result<(), Broken>)> {
    for peer in network.take_wanted() {
        connector.dial(
            peer,
            Purpose::Messages,
            network.addresses(peer),
            endpoint.settings.cluster.connect_timeout,
        );
    }
    let lines = lock(&endpoint.keepalives).streams();
    let watched = Vec::from_iter(lines.iter().map(AsFd::as_fd).chain([network.doorbell.as_fd()]));
    let mut settled = Vec::new();
    for (peer, purpose, outcome) in connector.step(&watched, TICK) {
        let stream = network.judge(peer, outcome);
        stream.iter().for_each(close_in_children);
        if purpose == Purpose::Messages {
            network.add_arrival((peer, stream));
            endpoint.node.doorbell.wake(endpoint.node.index);
        } else {
            settled.push((peer, stream.map(|stream| lock(&endpoint.keepalives).add(peer, stream))));
        }
    }
    lock(&endpoint.keepalives).tend(&endpoint.failures);
    settled
}

/// Returns once there is a keepalive to each of `neighbours`.
fn open_keepalives(
    endpoint: &Endpoint,
    network: &Network,
    connector: &mut Connector,
    neighbours: &[usize],
) -> Result<()> {
    let (start, timeout) = (Instant::now(), endpoint.settings.cluster.connect_timeout);
    let mut missing = HashSet::<_>::from_iter(neighbours.iter().copied());
    missing.iter().for_each(|&peer| {
        connector.dial(peer, Purpose::Lifeline, network.addresses(peer), timeout)
    });
    while let Some(&peer) = missing.iter().next() {
        let mut settled = keep_door(endpoint, network, connector);
        if settled.is_empty() && start.elapsed() > timeout + 4 * TICK {
            settled
                .push((peer, Err(Broken::unreachable(connector.tried(peer, Purpose::Lifeline)))));
        }
        for (peer, outcome) in settled {
            missing.remove(&peer);
            if let Err(Broken { detail, .. }) = outcome {
                endpoint.failures.add(Loss::new(peer, Departure::Unreachable));
                let detail = detail.unwrap_or("it has exited".into());
                return Err(Error::Start(format!(
                    "rank {} cannot reach rank {peer}: {detail}",
                    endpoint.address
                )));
            }
        }
    }
    Ok(())
}

/// Runs `spawn` so that the thread that it starts gets none of the program's signals.
#[allow(unsafe_code)]
pub(crate) fn with_signals_blocked<R>(spawn: impl FnOnce() -> R) -> R {
    // SAFETY: any bytes are a valid set, and the calls change only this thread's mask.
    unsafe {
        let (mut all, mut before) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let result = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        result
    }
}

impl Watcher {
    /// `connector` is there if the endpoint has a network.
    pub(crate) fn start(
        endpoint: Arc<Endpoint>,
        mut connector: Option<Connector>,
        neighbours: &[usize],
    ) -> Result<Self> {
        if let Some((network, connector)) = endpoint.network.as_deref().zip(connector.as_mut()) {
            open_keepalives(&endpoint, network, connector, neighbours)?;
        }
        let is_stopped = Arc::new(AtomicBool::new(false));
        let stop = is_stopped.clone();
        let watch = move || {
            while !stop.load(Acquire) {
                let activity = endpoint.node.doorbell.activity();
                match endpoint.network.as_deref().zip(connector.as_mut()) {
                    Some((network, connector)) => drop(keep_door(&endpoint, network, connector)),
                    None => std::thread::park_timeout(TICK),
                }
                endpoint.failures.probe_local_ranks();
                match endpoint.node.doorbell.activity() == activity {
                    true => endpoint.serve(),
                    false => endpoint.serve_briefly(),
                }
            }
        };
        let thread = std::thread::Builder::new().name("scoll watcher".into());
        Ok(Self {
            thread: with_signals_blocked(|| thread.spawn(watch)).during("starting a thread")?,
            is_stopped,
        })
    }

    pub(crate) fn stop(self, endpoint: &Endpoint) {
        self.is_stopped.store(true, Release);
        self.thread.thread().unpark();
        endpoint.network.iter().for_each(|network| network.ring());
        // If it has panicked, that has been reported.
        _ = self.thread.join();
    }
}
