//! The process's one connection to a PMI or PMIx launcher, which its sessions share. The launcher
//! gets its goodbye when the last of them ends.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::exchange::{Exchange, FencedStore, Launch, MAX_ENTRY, MAX_SUMMARY};
use crate::error::Result;
use crate::sync::lock;

/// A client of the launcher, with the place that the launcher has given this process.
pub(super) type Client = Launch<Box<dyn FencedStore + Send>>;

/// The client, and the number of its leases.
static CONNECTION: Mutex<Option<(Client, usize)>> = Mutex::new(None);
/// Counts the rounds of all sessions, since a launcher may refuse a key that is put twice.
static ROUND: AtomicUsize = AtomicUsize::new(0);

/// Keeps the connection open.
pub(super) struct Lease(());

impl Lease {
    /// Calls `connect` unless the connection is open.
    pub(super) fn take(connect: impl FnOnce() -> Result<Client>) -> Result<Launch<Self>> {
        let mut connection = lock(&CONNECTION);
        let (client, leases) = match &mut *connection {
            Some(open) => open,
            closed => closed.insert((connect()?, 0)),
        };
        *leases += 1;
        Ok(Launch {
            application: client.application,
            ..Launch::new(client.rank, client.size, Self(()))
        })
    }

    fn with_client<R>(&self, act: impl FnOnce(&mut Client) -> R) -> R {
        act(&mut lock(&CONNECTION).as_mut().expect("a lease keeps the connection open").0)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&CONNECTION).take_if(|(_, leases)| {
            *leases -= 1;
            *leases == 0
        });
    }
}

fn key(rank: usize) -> String {
    format!("scoll-{}-{rank}", ROUND.load(Relaxed))
}

impl Exchange for Lease {
    fn says_goodbye(&self) -> bool {
        true
    }

    fn gather(&mut self, entry: Vec<u8>) -> Result<Vec<Vec<u8>>> {
        ROUND.fetch_add(1, Relaxed);
        self.with_client(|&mut Launch { rank, size, exchange: ref mut store, .. }| {
            if rank != 0 {
                store.put(&key(rank), &entry)?;
            }
            store.fence()?;
            let others = 1..if rank == 0 { size } else { 0 };
            let others = others.map(|rank| store.get(rank, &key(rank), MAX_ENTRY));
            [Ok(entry)].into_iter().chain(others).collect()
        })
    }

    fn broadcast(&mut self, summary: Vec<u8>) -> Result<Vec<u8>> {
        self.with_client(|&mut Launch { rank, exchange: ref mut store, .. }| {
            if rank == 0 {
                store.put(&key(0), &summary)?;
            }
            store.fence()?;
            if rank == 0 { Ok(summary) } else { store.get(0, &key(0), MAX_SUMMARY) }
        })
    }
}
