//! Simulated ranks that make calls.

use std::cell::RefCell;
use std::mem::MaybeUninit;
use std::task::Poll;

use scoll::component::{Available, Filter, Threading};
use scoll::kernels::builtin;
use scoll::tuned::{Plan, Rule, Rules};
use scoll::{
    BareTeam, Call, CollComponent, Collective, Framework, Group, Result, Running, Team, TeamSpec,
    Workspace,
};

use crate::heap::{Heap, HeapRegion};
use crate::model::{Algebra, Case, Place};
use crate::network::{Endpoint, Links, Network};

pub(crate) fn framework_of(
    known: &[&'static dyn CollComponent],
    list: &str,
    rules: Rules,
) -> Result<Framework> {
    let operators = Available::find(builtin::COMPONENTS, Filter::default(), Threading::default())?;
    Framework::new(
        Available::find(known, Filter::new(list), Threading::default())?,
        operators,
        rules,
    )
}

pub(crate) fn framework(list: &str) -> Framework {
    framework_of(scoll::COMPONENTS, list, Rules::default()).unwrap()
}

pub(crate) fn with_rule(collective: Collective, plan: Plan, forced: bool) -> Framework {
    let (mut rules, mut rule) = (Rules::default(), Rule::new(collective, plan));
    rule.forced = forced;
    rules.push(rule).unwrap();
    framework_of(scoll::COMPONENTS, "", rules).unwrap()
}

#[derive(Clone, Copy)]
pub(crate) struct Job<'a> {
    pub(crate) framework: &'a Framework,
    pub(crate) size: usize,
    /// If set, the ranks from this one on are a second group.
    pub(crate) second_group: Option<usize>,
    pub(crate) links: Links,
    pub(crate) scratch_bytes: usize,
    pub(crate) heap: Option<&'a Heap>,
    /// If set, the even ranks make a team's first call with this plan, on a [`BareTeam`].
    pub(crate) named: Option<Plan>,
}

pub(crate) struct Report {
    /// The clock when the last rank finished.
    pub(crate) time: u64,
    pub(crate) most_bytes: usize,
}

impl<'a> Job<'a> {
    pub(crate) fn new(framework: &'a Framework, size: usize, links: Links) -> Self {
        let (second_group, heap, named) = (None, None, None);
        Self { framework, size, second_group, links, scratch_bytes: 4096, heap, named }
    }

    fn place(&self, address: usize) -> Place {
        match self.second_group {
            None => Place::within(address, self.size),
            Some(first) if address < first => {
                Place { rank: address, size: first, between: Some((0, self.size - first)) }
            }
            Some(first) => {
                Place { rank: address - first, size: self.size - first, between: Some((1, first)) }
            }
        }
    }

    /// Passes a team for each rank to `body`.
    pub(crate) fn with_teams<R>(
        &self,
        body: impl FnOnce(&[Team<'_>], &RefCell<Network>) -> R,
    ) -> R {
        let network = RefCell::new(Network::new(self.size, self.links));
        let endpoints =
            Vec::from_iter((0..self.size).map(|address| Endpoint { network: &network, address }));
        let region = |rank| Some(HeapRegion { heap: self.heap?, rank });
        let regions = Vec::from_iter((0..self.size).map(region));
        let team = |address: usize| {
            let place = self.place(address);
            let group = Group::strided(address - place.rank, 1, place.size).unwrap();
            let mut spec =
                TeamSpec::new(group, place.rank, &endpoints[address], self.scratch_bytes);
            spec.remote = place
                .between
                .map(|(own, size)| Group::strided((1 - own) * place.size, 1, size).unwrap());
            match &regions[address] {
                // SAFETY: each test uses its heap for one set of teams.
                Some(region) => unsafe { Team::with_region(self.framework, spec, region) }.unwrap(),
                None => Team::new(self.framework, spec).unwrap(),
            }
        };
        body(&Vec::from_iter((0..self.size).map(team)), &network)
    }

    /// Starts one call on each team, and polls them until nothing moves. `None` is a rank that is
    /// still waiting, or that was given no call.
    pub(crate) fn drive<'c>(
        &self,
        teams: &[Team<'_>],
        network: &RefCell<Network>,
        calls: impl Iterator<Item = Option<Call<'c>>>,
    ) -> Vec<Option<Result<()>>> {
        let mut memory = Vec::from_iter(teams.iter().map(|_| {
            (
                Box::new([MaybeUninit::uninit(); Workspace::ARENA_BYTES]),
                vec![0xa5; self.scratch_bytes],
            )
        }));
        let mut checked = Vec::from_iter(
            teams.iter().zip(calls).map(|(team, call)| call.map(|call| team.check(call).unwrap())),
        );
        let bare = Vec::from_iter(teams.iter().map(|team| BareTeam::new(*team.spec()).unwrap()));
        let each = teams.iter().zip(&bare).zip(&mut checked).zip(&mut memory);
        let mut running: Vec<Option<Running<'_>>> = each
            .map(|(((team, bare), args), (arena, scratch))| {
                let (args, workspace) =
                    (args.as_mut()?, Workspace { arena: &mut **arena, scratch });
                // SAFETY: both teams check alike, and all calls are dropped in this function.
                let running = unsafe {
                    match self.named.filter(|_| team.spec().rank % 2 == 0) {
                        Some(plan) => bare.start(plan, args, workspace),
                        None => team.start(args, workspace),
                    }
                };
                Some(running.unwrap())
            })
            .collect();
        let mut results = vec![None; teams.len()];
        let mut rng = fastrand::Rng::with_seed(self.links.seed.unwrap_or(0));
        let mut due = Vec::from_iter(0..teams.len());
        // Nothing announces a write to shared memory, so then all ranks are polled again and again.
        let mut sweeps = if self.heap.is_some() { 2000 } else { 0 };
        loop {
            rng.shuffle(&mut due);
            for rank in due {
                if let Some(Poll::Ready(result)) = running[rank].as_mut().map(Running::poll) {
                    (results[rank], running[rank]) = (Some(result), None);
                }
            }
            let network = &mut *network.borrow_mut();
            while network.woken.is_empty() && network.advance() {}
            due = std::mem::take(&mut network.woken);
            if due.is_empty() {
                if sweeps == 0 || running.iter().all(Option::is_none) {
                    return results;
                }
                sweeps -= 1;
                due = (0..teams.len()).filter(|_| rng.u8(..4) > 0).collect();
            }
        }
    }

    /// Runs the cases one after the other on the same teams, and checks each against the model.
    pub(crate) fn check<A: Algebra>(
        &self,
        cases: impl IntoIterator<Item = Case>,
        context: &str,
    ) -> Report {
        self.with_teams(|teams, network| {
            for case in cases {
                let mut buffers = Vec::from_iter(
                    (0..self.size).map(|address| case.buffers::<A>(self.place(address))),
                );
                let results = self.drive(
                    teams,
                    network,
                    buffers.iter_mut().map(|buffers| Some(buffers.call())),
                );
                let failed =
                    results.iter().enumerate().find(|(_, result)| **result != Some(Ok(())));
                assert_eq!(failed, None, "{context}: {} {case:?} on {} ranks", A::NAME, self.size);
                buffers.iter().for_each(|buffers| buffers.check(context));
                assert!(network.borrow().is_empty(), "{context}: {case:?} left a message behind");
            }
            Report { time: network.borrow().now, most_bytes: network.borrow().most_bytes() }
        })
    }
}
