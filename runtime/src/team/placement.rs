//! Where the members of a team are.

use std::collections::HashMap;
use std::sync::Arc;

use scoll::hier::Seat;

use crate::process::Process;

/// What a `scoll::hier::Placement` borrows.
pub(super) struct Seating {
    pub(super) seats: Vec<Seat>,
    /// The world ranks of the members on this rank's host.
    pub(super) local: Arc<[u32]>,
    /// The world rank of each host's first member.
    pub(super) leaders: Vec<u32>,
}

impl Seating {
    /// The seating of a team, if it is to have two levels: it spans hosts, and some host has several members.
    pub(super) fn of(process: &Process, members: &[u32]) -> Option<Self> {
        let (host, own) =
            (|&address: &u32| process.hosts[address as usize], process.endpoint.address as u32);
        if !process.settings().uses_levels()
            || members.iter().all(|member| host(member) == host(&own))
        {
            return None;
        }
        let (mut next_seats, mut leaders) = (HashMap::new(), Vec::new());
        let seat = |member: &u32| {
            let next = next_seats.entry(host(member)).or_insert_with(|| {
                leaders.push(*member);
                Seat { host: leaders.len() as u32 - 1, place: 0 }
            });
            std::mem::replace(next, Seat { place: next.place + 1, ..*next })
        };
        let seats = members.iter().map(seat).collect();
        let local = members.iter().copied().filter(|member| host(member) == host(&own)).collect();
        (leaders.len() < members.len()).then_some(Self { seats, local, leaders })
    }
}
