//! Making teams, whose members must agree on a free place in the library's memory.

use scoll::active::{ActiveSet, OneSided};

use super::{SetTeam, Space, select};
use crate::Result;
use crate::symmetric::mapping::TEAMS;
use crate::sync::lock;

impl Space {
    /// Makes disjoint teams. All members of `parent` call it, each with the set of its new team,
    /// if it is to be in one. The inner error says that there are too many teams.
    pub fn split(
        &self,
        parent: &SetTeam,
        set: Option<ActiveSet>,
    ) -> Result<Result<Option<SetTeam>>> {
        let set = set.filter(|set| set.index_of(self.memory.pe()).is_some());
        for attempt in 1.. {
            let own = set.map_or([u64::MAX; _], |_| *lock(&self.free_places));
            let free = self.agree(parent, own)?;
            // Threads that split other teams may be after the same place, so each looks elsewhere.
            let mut places = (0..TEAMS).map(|step| (step + attempt * parent.place) % TEAMS);
            let Some(place) = places.find(|place| free[place / 64] >> (place % 64) & 1 == 1) else {
                break;
            };
            let is_claimed = set.is_some() && self.mark(place, false);
            if self.agree(parent, [u64::from(is_claimed || set.is_none()); _])?[0] == 1 {
                let table = set.map(|set| select(&self.memory, set, Some(place))).transpose()?;
                return Ok(Ok(table.map(|table| SetTeam { table, place })));
            }
            if is_claimed {
                self.mark(place, true);
            }
        }
        Ok(Err(scoll::Error::Capacity { what: "teams on one PE", limit: TEAMS }.into()))
    }

    /// Says whether the place was free before.
    fn mark(&self, place: usize, is_free: bool) -> bool {
        let (word, bit) = (&mut lock(&self.free_places)[place / 64], 1 << (place % 64));
        std::mem::replace(word, if is_free { *word | bit } else { *word & !bit }) & bit != 0
    }

    /// Frees a team's place, with no communication.
    pub fn destroy(&self, team: SetTeam) {
        self.mark(team.place, true);
    }
}
