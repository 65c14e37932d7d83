//! The address exchange: how ranks talk before they have links: all to rank 0, and rank 0 to all.

use std::sync::mpsc::{Receiver, Sender, channel};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::MAX_RANKS;
use crate::error::{Error, Result, While};

/// The longest entry of one rank, and the longest summary of all.
pub(super) const MAX_ENTRY: usize = 4 << 10;
pub(super) const MAX_SUMMARY: usize = 16 << 20;

pub(super) fn check_place(rank: usize, size: usize) -> Result<()> {
    match size {
        1..=MAX_RANKS if rank < size => Ok(()),
        1..=MAX_RANKS => Err(Error::Start(format!(
            "the rank is {rank}, but the job has only {size}, counted from 0"
        ))),
        _ => Err(Error::Start(format!("a job has 1 to {MAX_RANKS} ranks, not {size}"))),
    }
}

pub(super) trait Exchange {
    /// Gives rank 0 the entry of every rank, in rank order.
    fn gather(&mut self, entry: Vec<u8>) -> Result<Vec<Vec<u8>>>;

    /// Gives every rank the bytes of rank 0.
    fn broadcast(&mut self, summary: Vec<u8>) -> Result<Vec<u8>>;

    /// Whether a launcher is at its other end, so that it is to be kept until the rank leaves.
    fn says_goodbye(&self) -> bool {
        false
    }
}

/// A rank's place in its job, and its way to the others.
pub(super) struct Launch<E: ?Sized> {
    pub(super) rank: usize,
    pub(super) size: usize,
    /// Which of the launcher's programs the rank runs, if the launcher numbers them.
    pub(super) application: Option<usize>,
    pub(super) exchange: E,
}

impl<E> Launch<E> {
    pub(super) fn new(rank: usize, size: usize, exchange: E) -> Self {
        Self { rank, size, application: None, exchange }
    }
}

/// Reads what another rank wrote. Nothing is allocated beyond the length of `bytes`.
pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    postcard::from_bytes(bytes)
        .map_err(|_| "the ranks use different versions of scoll: build them alike".into())
}

impl Launch<dyn Exchange + '_> {
    /// Has rank 0 sum up the entries of all with `decide`, and gives each rank the summary. A rank with no entry
    /// says why, and that is then the error of all.
    pub(super) fn agree<C, V>(
        &mut self,
        entry: Result<C, String>,
        decide: impl FnOnce(Vec<C>) -> V,
    ) -> Result<V>
    where
        C: Serialize + DeserializeOwned,
        V: Serialize + DeserializeOwned,
    {
        let entry = entry.map_err(|cause| {
            format!("rank {}: {}", self.rank, String::from_iter(cause.chars().take(MAX_ENTRY / 8)))
        });
        let entries =
            self.exchange.gather(postcard::to_stdvec(&entry).during("writing an entry")?)?;
        let mut summary = Vec::new();
        if self.rank == 0 {
            let entries =
                entries.iter().map(|entry| decode(entry).flatten()).collect::<Result<Vec<C>, _>>();
            summary = postcard::to_stdvec(&entries.map(decide)).during("writing a summary")?;
        }
        decode(&self.exchange.broadcast(summary)?).flatten().map_err(Error::Start)
    }
}

/// A launcher's store of values. Dropping it is the goodbye that the launcher expects.
pub(super) trait FencedStore {
    fn put(&mut self, key: &str, value: &[u8]) -> Result<()>;

    /// Once all ranks have called it, what they have put can be read.
    fn fence(&mut self) -> Result<()>;

    /// What `rank` has put, which is at most `limit` bytes.
    fn get(&mut self, rank: usize, key: &str, limit: usize) -> Result<Vec<u8>>;
}

/// A program's own allgather.
pub(super) struct Gathered<F>(pub(super) F);

impl<F: FnMut(&[u8]) -> Result<Vec<Vec<u8>>>> Exchange for Gathered<F> {
    fn gather(&mut self, entry: Vec<u8>) -> Result<Vec<Vec<u8>>> {
        self.0(&entry)
    }

    fn broadcast(&mut self, summary: Vec<u8>) -> Result<Vec<u8>> {
        Ok(self.0(&summary)?.swap_remove(0))
    }
}

/// Rank 0's line to each other rank, or another rank's line to rank 0.
pub(super) struct Star<L> {
    pub(super) is_centre: bool,
    pub(super) lines: Vec<L>,
}

pub(super) trait Line {
    fn send(&mut self, bytes: &[u8]) -> Result<()>;
    fn receive(&mut self, limit: usize) -> Result<Vec<u8>>;
}

impl<L: Line> Exchange for Star<L> {
    fn gather(&mut self, entry: Vec<u8>) -> Result<Vec<Vec<u8>>> {
        if self.is_centre {
            [Ok(entry)]
                .into_iter()
                .chain(self.lines.iter_mut().map(|line| line.receive(MAX_ENTRY)))
                .collect()
        } else {
            self.lines[0].send(&entry).map(|()| Vec::new())
        }
    }

    fn broadcast(&mut self, summary: Vec<u8>) -> Result<Vec<u8>> {
        if self.is_centre {
            self.lines.iter_mut().try_for_each(|line| line.send(&summary)).map(|()| summary)
        } else {
            self.lines[0].receive(MAX_SUMMARY)
        }
    }
}

/// A line between two threads.
pub(super) struct Channels(Sender<Vec<u8>>, Receiver<Vec<u8>>);

impl Line for Channels {
    fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.send(bytes.into()).during("talking to another rank")
    }

    fn receive(&mut self, _: usize) -> Result<Vec<u8>> {
        self.1.recv().during("talking to another rank")
    }
}

/// The launches of a job whose ranks are threads of this process.
pub(super) fn among_threads(size: usize) -> impl Iterator<Item = Launch<Star<Channels>>> {
    let pair = |_| {
        let (up, down) = (channel(), channel());
        (Channels(down.0, up.1), vec![Channels(up.0, down.1)])
    };
    let (centre, others): (Vec<_>, Vec<_>) = (1..size).map(pair).unzip();
    let each = [centre].into_iter().chain(others).enumerate();
    each.map(move |(rank, lines)| Launch::new(rank, size, Star { is_centre: rank == 0, lines }))
}
