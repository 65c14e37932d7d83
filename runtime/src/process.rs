//! What one rank of a job, which MPI calls a process, has for all its teams. A `Session` owns it.

use std::any::Any;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};

use scoll::Departure;

use crate::endpoint::{Endpoint, Watcher};
use crate::p2p::Messages;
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
    pub(crate) endpoint: Arc<Endpoint>,
    /// The host of each rank. Hosts are numbered in the order of their lowest ranks.
    pub(crate) hosts: Vec<u32>,
    /// Whether its machine has more ranks than CPUs for them.
    pub(crate) is_oversubscribed: bool,
    /// Which of the launcher's programs the rank runs, if the launcher numbers them.
    pub(crate) application: Option<usize>,
    pub(crate) requests: Requests,
    /// The rank is in its job while either of these two counts is above 0.
    pub(crate) sessions: AtomicUsize,
    pub(crate) live_teams: AtomicUsize,
    pub(crate) has_world: AtomicBool,
    pub(crate) teams_made: AtomicU64,
    pub(crate) presence: Mutex<Option<Presence>>,
}

impl Process {
    pub(crate) fn new(
        endpoint: Endpoint,
        hosts: Vec<u32>,
        is_oversubscribed: bool,
        application: Option<usize>,
    ) -> Self {
        let requests = Requests::new(endpoint.monitor.first_mismatch.clone());
        let (endpoint, presence) = (Arc::new(endpoint), Mutex::new(Some(Presence::default())));
        let (sessions, live_teams, has_world, teams_made) = Default::default();
        Self {
            endpoint,
            hosts,
            is_oversubscribed,
            application,
            requests,
            sessions,
            live_teams,
            has_world,
            teams_made,
            presence,
        }
    }

    #[inline(always)]
    pub(crate) fn settings(&self) -> &Settings {
        &self.endpoint.settings
    }

    #[inline(always)]
    pub(crate) fn messages(&self) -> &Messages {
        &self.endpoint.messages
    }

    /// Leaves the job, as dead if the thread is panicking.
    pub(crate) fn depart(&self) {
        let Some(Presence { watcher, launcher }) = lock(&self.presence).take() else { return };
        // The launcher hears first, so that it can tell this rank from those that fail after it.
        drop(launcher);
        watcher.into_iter().for_each(|watcher| watcher.stop(&self.endpoint));
        self.endpoint.depart(if std::thread::panicking() {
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
