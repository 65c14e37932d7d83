//! Where the ranks of a team are, and the two smaller teams that follow from that.
#![allow(unsafe_code)]

use crate::queue::Queue;
use crate::shared::Region;
use crate::team::Channel;
use crate::{Error, Framework, Group, Result, Team, TeamFacts, TeamSpec};

/// Where one rank is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seat {
    /// Its host. Hosts are numbered in the order of their lowest ranks.
    pub host: u32,
    /// Its place among the ranks of that host, in rank order. Place 0 is the host's leader.
    pub place: u32,
}

/// Where the ranks of a team are. All members give the same seats.
#[derive(Clone, Copy)]
pub struct Placement<'t> {
    /// The seat of each rank.
    pub seats: &'t [Seat],
    /// The members on the caller's host, by place.
    pub local: Group<'t>,
    /// The leader of each host.
    pub leaders: Group<'t>,
}

/// The two levels of a team that spans hosts, for [`TeamSpec::hosts`].
pub struct Hosts<'t> {
    pub(super) seats: &'t [Seat],
    pub(super) local: Team<'t>,
    /// Only a leader has it.
    pub(super) leaders: Option<Team<'t>>,
    count: usize,
    most_on_host: usize,
    /// The levels serve one call at a time, so that all ranks make its parts in the same order.
    pub(super) queue: Queue,
}

impl<'t> Hosts<'t> {
    /// The levels of the team that `spec` describes. `region` is that of the members on the caller's
    /// host, if they share memory.
    ///
    /// # Safety
    /// If there is a region, as for [`Team::with_region`] of those members.
    pub unsafe fn new(
        framework: &'t Framework,
        spec: TeamSpec<'t>,
        Placement { seats, local, leaders }: Placement<'t>,
        region: Option<&'t dyn Region>,
    ) -> Result<Self> {
        Error::check_length("the list of seats", seats.len(), spec.group.size())?;
        let size = seats.len();
        let seat = *seats.get(spec.rank).ok_or(Error::RankOutOfRange { rank: spec.rank, size })?;
        let level = |group, rank: u32, region, scratch_bytes, channel| {
            let level = TeamSpec::new(group, rank as usize, spec.transport, scratch_bytes);
            // SAFETY: the caller's promise.
            unsafe {
                Team::on_channel(framework, TeamSpec { id: spec.id, ..level }, region, channel)
            }
        };
        let across = || level(leaders, seat.host, None, spec.scratch_bytes / 2, Channel::Leaders);
        Ok(Self {
            seats,
            local: level(local, seat.place, region, spec.scratch_bytes / 4, Channel::Local)?,
            leaders: (seat.place == 0).then(across).transpose()?,
            count: leaders.size(),
            most_on_host: seats.iter().fold(0, |most, seat| most.max(seat.place as usize + 1)),
            queue: Queue::default(),
        })
    }

    pub(crate) fn enter_in(&self, team: &mut TeamFacts) {
        (team.hosts, team.most_on_host) = (self.count, self.most_on_host);
    }

    pub(crate) fn fail(&self, error: Error) {
        self.local.fail(error);
    }
}
