//! Sessions: their starts, their settings and their failures.

use std::collections::HashMap;
use std::io;
use std::sync::{Barrier, Condvar, Mutex};
use std::time::{Duration, Instant};

use scoll_runtime::{Config, Result, Session, Store, Sum, Team};

use crate::{assert_says, on_hosts};

const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Default)]
struct Map(Mutex<HashMap<String, Vec<u8>>>, Condvar);

impl Store for &Map {
    fn set(&mut self, key: &str, value: &[u8]) -> io::Result<()> {
        self.0.lock().unwrap().insert(key.into(), value.into());
        self.1.notify_all();
        Ok(())
    }

    fn get(&mut self, key: &str) -> io::Result<Vec<u8>> {
        let is_missing = |map: &mut HashMap<String, _>| !map.contains_key(key);
        let (map, _) =
            self.1.wait_timeout_while(self.0.lock().unwrap(), PATIENCE, is_missing).unwrap();
        map.get(key).cloned().ok_or(io::ErrorKind::TimedOut.into())
    }
}

fn on_threads(size: usize, rank: impl Fn(usize) -> Result<()> + Sync) {
    std::thread::scope(|scope| {
        for own in 0..size {
            let rank = &rank;
            scope.spawn(move || rank(own).unwrap());
        }
    });
}

fn sum(team: &Team, term: usize) -> Result<usize> {
    let mut terms = [term as u64];
    team.allreduce(&mut terms, Sum).map(|()| terms[0] as usize)
}

#[test]
fn one_store_and_name_serve_start_after_start() {
    let map = Map::default();
    on_threads(3, |rank| {
        let start = |config| Session::from_store(&config, rank, 3, "job", &map);
        for round in 0..4 {
            // Each rank in turn is late, so that the others meet its old keys.
            std::thread::sleep(Duration::from_millis(if rank == round { 30 } else { 0 }));
            assert_eq!(sum(&start(Config::new())?.world()?, rank + round)?, 3 + 3 * round);
            let scratch = if rank == round % 3 { "much" } else { "" };
            assert_says(start(Config::new().set("SCOLL_SCRATCH", scratch)), "SCOLL_SCRATCH=much");
        }
        Ok(())
    });
}

#[test]
fn sessions_side_by_side_have_their_own_ranks_and_settings() {
    let map = Map::default();
    on_threads(4, |thread| {
        let config = Config::new().set("SCOLL_TRANSPORT", "tcp");
        let all = Session::from_store(&config, 3 - thread, 4, "all", &map)?;
        let half =
            Session::from_store(&Config::new(), thread / 2, 2, ["even", "odd"][thread % 2], &map)?;
        assert_eq!(
            [all.rank(), all.size(), half.rank(), half.size()],
            [3 - thread, 4, thread / 2, 2]
        );
        let (four, two) = (all.world()?, half.world()?);
        assert_eq!((sum(&four, thread)?, sum(&two, thread)?), (6, [2, 4][thread % 2]));
        assert!(all.traffic() != half.traffic());
        assert_says(all.world(), "dup that");
        drop((half, two));
        assert_eq!(sum(&four, 1)?, 4);
        Ok(())
    });
}

#[test]
fn a_component_s_setting_holds_only_in_its_own_session() -> Result<()> {
    let alone = |config| Session::from_allgather(&config, 0, 1, |own| Ok(vec![own.to_vec()]));
    let basic = Config::new().set("SCOLL_COLL", "basic");
    let without = alone(basic.clone().set("SCOLL_COLL_BASIC_PRIORITY", "-1"))?;
    let with = alone(basic)?;
    let world = with.world()?;
    assert_says(without.world(), "no collective component is available");
    world.dup()?.barrier()
}

#[test]
fn a_session_keeps_its_rank_in_the_job() {
    let (map, is_leaving) = (Map::default(), Mutex::new(false));
    on_threads(2, |rank| {
        let world = Session::from_store(&Config::new(), rank, 2, "", &map)?.world()?;
        if rank == 1 {
            let session = world.session();
            drop(world);
            std::thread::sleep(Duration::from_millis(300));
            *is_leaving.lock().unwrap() = true;
            drop(session);
            return Ok(());
        }
        // A receive from any rank fails only once every sender has left the job.
        assert_says(world.receive(&mut [0u8], None, None), "rank 1");
        assert!(*is_leaving.lock().unwrap());
        assert_eq!(world.failed_ranks(), [0usize; 0]);
        Ok(())
    });
}

#[test]
fn each_team_tells_which_of_its_ranks_have_failed() {
    for hosts in [[0; 5], [0, 0, 1, 1, 2], [0, 1, 2, 3, 4]] {
        let (made, known) = (Barrier::new(5), Barrier::new(3));
        let dying = if hosts[4] == 4 { [3, 4] } else { [1, 3] };
        let outcomes = on_hosts(&Config::new(), &hosts, |world| {
            let reversed = world.split_by(Some(0), 4 - world.rank())?.unwrap();
            let sides = world.split_between(dying.contains(&world.rank()))?;
            assert_eq!(world.failed_ranks(), [0usize; 0]);
            made.wait();
            assert!(!dying.contains(&world.rank()), "on purpose");
            let (start, session) = (Instant::now(), world.session());
            while session.failed_ranks().len() < 2 && start.elapsed() < PATIENCE {
                std::thread::sleep(Duration::from_millis(5));
            }
            known.wait();
            assert_eq!(
                (session.failed_ranks(), world.failed_ranks()),
                (dying.into(), dying.into())
            );
            assert_eq!(reversed.failed_ranks(), [4 - dying[1], 4 - dying[0]]);
            assert_eq!((sides.failed_ranks(), sides.failed_remote_ranks()), (vec![], vec![0, 1]));
            assert_says(world.barrier(), "died");
            Ok(())
        });
        let survivors =
            Vec::from_iter((0..5).map(|rank| (!dying.contains(&rank)).then_some(Ok(()))));
        assert_eq!(outcomes, survivors);
    }
}
