//! What one rank has for all its teams.

use std::any::Any;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};

use scoll::Departure;

use crate::health::{Station, Watcher};
use crate::messages::Messages;
use crate::requests::Requests;
use crate::settings::Settings;
use crate::sync::lock;

/// What a rank holds for as long as it is in its job.
#[derive(Default)]
pub(crate) struct Presence {
    pub(crate) watcher: Option<Watcher>,
    /// Dropping it is the goodbye that the launcher expects.
    pub(crate) launcher: Option<Box<dyn Any + Send>>,
}

pub(crate) struct Process {
    pub(crate) station: Arc<Station>,
    /// The host of each rank. Hosts are numbered in the order of their lowest ranks.
    pub(crate) hosts: Vec<u32>,
    /// Whether its machine has more ranks than CPUs for them.
    pub(crate) is_crowded: bool,
    /// Which of the launcher's programs the rank runs, if the launcher numbers them.
    pub(crate) application: Option<usize>,
    pub(crate) requests: Requests,
    pub(crate) live_teams: AtomicUsize,
    pub(crate) teams_made: AtomicU64,
    pub(crate) presence: Mutex<Option<Presence>>,
}

impl Process {
    pub(crate) fn new(
        station: Station,
        hosts: Vec<u32>,
        is_crowded: bool,
        application: Option<usize>,
    ) -> Self {
        let requests = Requests::new(station.first_mismatch.clone());
        let (station, presence) = (Arc::new(station), Mutex::new(Some(Presence::default())));
        let (live_teams, teams_made) = Default::default();
        Self { station, hosts, is_crowded, application, requests, live_teams, teams_made, presence }
    }

    #[inline(always)]
    pub(crate) fn settings(&self) -> &Settings {
        &self.station.settings
    }

    #[inline(always)]
    pub(crate) fn messages(&self) -> &Messages {
        &self.station.messages
    }

    /// Leaves the job, as dead if the thread is panicking.
    pub(crate) fn depart(&self) {
        let Some(Presence { watcher, launcher }) = lock(&self.presence).take() else { return };
        // The launcher hears first, so that it can tell this rank from those that fail after it.
        drop(launcher);
        watcher.into_iter().for_each(|watcher| watcher.stop(&self.station));
        self.station.depart(if std::thread::panicking() {
            Departure::Died
        } else {
            Departure::Left
        });
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.depart();
    }
}
