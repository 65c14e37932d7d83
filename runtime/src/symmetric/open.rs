//! How the PEs of a job make their symmetric memory.

use std::sync::Arc;

use scoll::active::SYNC_VALUE;

use scoll_shm::handoff;

use super::mapping::{Layout, Mapping, TEAM_BYTES, TEAMS};
use super::memory::Memory;
use super::remote::Remote;
use super::statics::Image;
use crate::error::While;
use crate::net::Key;
use crate::{Error, Max, Result, Team};

const SHARING: &str = "sharing the symmetric heap";

/// # Safety
/// Unless `image` is empty, as for [`Image::share`].
#[allow(unsafe_code)]
pub(super) unsafe fn open(
    world: &Team,
    bytes: usize,
    image: &Image,
    is_threaded: bool,
) -> Result<Memory> {
    let team = world.dup()?;
    let endpoint = team.process().endpoint.clone();
    let is_world = (team.rank(), team.size()) == (endpoint.address, endpoint.size);
    let settings = endpoint.settings.symmetric_fingerprint();
    // The greatest of the complements is the least.
    let mut facts = [
        bytes as u64,
        !bytes as u64,
        settings,
        !settings,
        image.bytes() as u64,
        is_threaded.into(),
        (!is_world).into(),
    ];
    if team.remote_size().is_none() {
        team.allreduce(&mut facts, Max)?;
    }
    let [most, not_least, settings, not_settings, statics, is_threaded, is_part] = facts;
    let refusal = match () {
        () if is_part != 0 => {
            Some("a symmetric heap is made on the team of all ranks, in their order".into())
        }
        () if most != !not_least => Some(format!(
            "the PEs ask for symmetric heaps of {} to {most} bytes: give all the same size",
            !not_least
        )),
        () if settings != !not_settings => {
            Some("the PEs differ in SCOLL_SHMEM_ALGO or SCOLL_SHMEM_COLL: give all the same".into())
        }
        () => None,
    };
    refusal.map_or(Ok(()), |refusal| Err(Error::Symmetric(refusal)))?;

    let mut secret = [0u8; 32];
    getrandom::fill(&mut secret).during("drawing a random number")?;
    team.bcast(&mut secret, 0)?;
    let (key, node) = (Key::derive(&secret, b"symmetric"), &endpoint.node);
    let (name, secret) =
        (format!("scoll.{}.{}", key.word("name"), node.members[0]), key.word("memory"));
    let (place, regions) = (node.index, node.members.len());
    // Threads may be in calls on several teams at once, so each team then has a board.
    let boards = if is_threaded != 0 { TEAMS } else { 1 };
    let layout = Layout::new(bytes, statics as usize, boards, regions)?;
    let made = (place == 0)
        .then(|| {
            Ok::<_, Error>((
                Mapping::create(layout, regions)?,
                handoff::listen(&name).during(SHARING)?,
            ))
        })
        .transpose()?;
    team.barrier()?;
    let file = match made {
        Some((file, listener)) => {
            handoff::serve(&listener, &secret, &file, regions - 1).map(|()| file)
        }
        None => handoff::fetch(&name, &secret),
    }
    .during(SHARING)?;

    let mapping = Arc::new(Mapping::new(&file, layout, regions, place)?);
    for at in (0..TEAMS).map(|team| layout.teams + team * TEAM_BYTES) {
        mapping
            .bytes(place, at, TEAM_BYTES)?
            .write(0, [SYNC_VALUE; scoll::active::SyncArray::OWN_WORDS]);
    }
    if image.bytes() > 0 {
        // SAFETY: the caller's promise.
        unsafe { image.share(file, place * layout.region + layout.statics) }?;
    }
    let remote = endpoint
        .network
        .clone()
        .map(|network| Remote::open(&team, network, &mapping, key))
        .transpose()?;
    team.barrier()?;
    Ok(Memory::new(team, mapping, remote, is_threaded != 0))
}
