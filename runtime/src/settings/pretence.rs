//! Settings that pretend another machine, so that a small one runs the code of a large one.

use std::num::NonZeroU16;

use serde::{Deserialize, Serialize};

use super::{Reader, parse};
use crate::Result;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Pretence {
    /// The ranks of each cache, and the caches of each NUMA node.
    topology: Option<[NonZeroU16; 2]>,
    pub(crate) oversubscribed: Option<bool>,
}

impl Pretence {
    pub(super) fn read(reader: &mut Reader) -> Result<Self> {
        let help = "ranks per cache and caches per NUMA node to assume, as in 8x4";
        let topology = reader.read("SCOLL_TOPOLOGY", "auto", help, parse::or_auto(topology))?;
        let help = "whether to assume that ranks outnumber their CPUs: auto, yes or no";
        let oversubscribed =
            reader.read("SCOLL_OVERSUBSCRIBED", "auto", help, parse::or_auto(parse::flag))?;
        Ok(Self { topology, oversubscribed })
    }

    /// The NUMA node and the cache of a host's rank `local_rank`, numbered from 1.
    pub(crate) fn place(&self, local_rank: usize) -> Option<[u16; 2]> {
        let [ranks, caches] = self.topology?.map(|count| usize::from(count.get()));
        Some([local_rank / ranks / caches, local_rank / ranks].map(|index| (index + 1) as u16))
    }
}

fn topology(text: &str) -> Result<[NonZeroU16; 2], String> {
    let counts = text.split_once(['x', 'X', '*', '×']).and_then(|(ranks, caches)| {
        Some([ranks.trim().parse().ok()?, caches.trim().parse().ok()?])
    });
    counts.ok_or("write the ranks per cache and the caches per NUMA node like 8x4".into())
}
