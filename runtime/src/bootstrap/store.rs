//! The address exchange over a key-value store that has no fence, and may hold the keys of earlier
//! starts: those of a job that was restarted, or of the program that ran before this one.

use std::io;
use std::time::{Duration, Instant};

use super::exchange::{Exchange, Launch};
use crate::error::{Error, Result, While};

/// A key-value store that all ranks of a job can reach, such as PyTorch's, Redis or etcd.
///
/// Whoever can read it can join the job, unless `SCOLL_KEY` is set.
pub trait Store {
    /// Stores `value` under `key`, in the place of any earlier value.
    fn set(&mut self, key: &str, value: &[u8]) -> io::Result<()>;

    /// The latest value of `key`. It waits until some rank has set one, or fails at its own time limit.
    fn get(&mut self, key: &str) -> io::Result<Vec<u8>>;
}

impl<S: Store + ?Sized> Store for &mut S {
    fn set(&mut self, key: &str, value: &[u8]) -> io::Result<()> {
        (**self).set(key, value)
    }

    fn get(&mut self, key: &str) -> io::Result<Vec<u8>> {
        (**self).get(key)
    }
}

const USING: &str = "using the key-value store, where every rank must come";
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

pub(super) struct StoreExchange<S> {
    store: S,
    prefix: String,
    rank: usize,
    size: usize,
    round: usize,
}

impl<S: Store> StoreExchange<S> {
    /// Returns once the ranks have agreed on keys that no earlier start has used.
    pub(super) fn open(
        store: S,
        name: &str,
        (rank, size): (usize, usize),
        timeout: Duration,
    ) -> Result<Launch<Self>> {
        let mut exchange = Self { store, prefix: format!("scoll/{name}"), rank, size, round: 0 };
        let own = format!("{:016x}", getrandom::u64().during("drawing a random number")?);
        let fresh = if rank == 0 { exchange.lead(own, timeout) } else { exchange.follow(&own) }?;
        exchange.prefix = format!("{}/{fresh}", exchange.prefix);
        Ok(Launch::new(rank, size, exchange))
    }

    fn set(&mut self, key: &str, value: &[u8]) -> Result<()> {
        self.store.set(&format!("{}/{key}", self.prefix), value).during(USING)
    }

    fn get(&mut self, key: &str) -> Result<Vec<u8>> {
        self.store.get(&format!("{}/{key}", self.prefix)).during(USING)
    }

    fn get_text(&mut self, key: &str) -> Result<String> {
        String::from_utf8(self.get(key)?).during(USING)
    }

    /// Shows a nonce, learns rank 0's from the answer to it, and then shows that one.
    fn follow(&mut self, own: &str) -> Result<String> {
        let hello = format!("hello/{}", self.rank);
        self.set(&hello, own.as_bytes())?;
        let leaders = self.get_text(&format!("answer/{own}"))?;
        self.set(&hello, leaders.as_bytes())?;
        Ok(leaders)
    }

    /// Answers whatever each rank shows, stale or not, until it shows `own`.
    fn lead(&mut self, own: String, timeout: Duration) -> Result<String> {
        let start = Instant::now();
        let mut missing = Vec::from_iter((1..self.size).map(|rank| (rank, String::new())));
        while let Some(&(first, _)) = missing.first() {
            if start.elapsed() > timeout {
                return Err(Error::Start(format!(
                    "rank {first} did not come to the key-value store within {}: start all ranks, or raise SCOLL_START_TIMEOUT",
                    humantime::format_duration(timeout)
                )));
            }
            std::thread::sleep(LONGEST_PAUSE.min(start.elapsed() / 8));
            for (rank, answered) in std::mem::take(&mut missing) {
                let shown = self.get_text(&format!("hello/{rank}"))?;
                if shown != own && shown != answered {
                    self.set(&format!("answer/{shown}"), own.as_bytes())?;
                }
                missing.extend((shown != own).then_some((rank, shown)));
            }
        }
        Ok(own)
    }
}

impl<S: Store> Exchange for StoreExchange<S> {
    fn gather(&mut self, entry: Vec<u8>) -> Result<Vec<Vec<u8>>> {
        self.round += 1;
        if self.rank != 0 {
            return self.set(&format!("{}/{}", self.round, self.rank), &entry).map(|()| Vec::new());
        }
        let others = (1..self.size).map(|rank| self.get(&format!("{}/{rank}", self.round)));
        [Ok(entry)].into_iter().chain(others).collect()
    }

    fn broadcast(&mut self, summary: Vec<u8>) -> Result<Vec<u8>> {
        let key = format!("{}/0", self.round);
        if self.rank == 0 { self.set(&key, &summary).map(|()| summary) } else { self.get(&key) }
    }
}
