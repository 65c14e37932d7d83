//! How collective modules stack.

use std::sync::Mutex;

use scoll::component::{Component, Offer};
use scoll::tuned::{Algorithm, Rules};
use scoll::*;

use crate::job::{Job, framework, framework_of, with_rule};
use crate::model::{Case, Integers};
use crate::network::Links;

/// Records what happens to it, and passes its calls on.
struct Spy {
    name: &'static str,
    priority: i32,
    slots: &'static [Collective],
    enable: Result<Option<&'static dyn Module>>,
    events: Mutex<Vec<String>>,
}

fn spy(
    name: &'static str,
    priority: i32,
    slots: &'static [Collective],
    enable: Result<Option<&'static dyn Module>>,
) -> &'static Spy {
    Box::leak(Box::new(Spy { name, priority, slots, enable, events: Mutex::default() }))
}

impl Spy {
    fn note(&self, event: impl ToString) {
        self.events.lock().unwrap().push(event.to_string());
    }

    fn events(&self) -> String {
        self.events.lock().unwrap().join(", ")
    }
}

impl Component for Spy {
    fn name(&self) -> &'static str {
        self.name
    }
}

impl CollComponent for Spy {
    fn query(&'static self, _: &TeamFacts) -> Option<Offer<&'static dyn Module>> {
        Some(Offer { module: self, priority: self.priority })
    }
}

// SAFETY: it returns the task that it is given.
unsafe impl Module for Spy {
    fn provides(&self, collective: Collective) -> bool {
        self.slots.contains(&collective)
    }

    fn enable(&self, _: &TeamFacts, below: &Slots) -> Result<Option<&'static dyn Module>> {
        self.note(format!("enable over {}", names(below, Collective::Bcast)));
        self.enable
    }

    fn disable(&self, _: &TeamFacts) {
        self.note("disable");
    }

    fn start<'a>(&self, cx: Context<'a>, arena: Arena<'a>) -> Result<Task<'a>> {
        arena
            .nest(|rest| async move { cx.pass_on(rest)?.await })
            .inspect(|_| self.note(cx.args().collective()))
    }
}

fn names(slots: &Slots, collective: Collective) -> String {
    Vec::from_iter(slots.stack(collective).map(|(name, _)| name)).join(" ")
}

fn with_basic(others: &[&'static dyn CollComponent]) -> Framework {
    framework_of(&[&COMPONENTS[..1], others].concat(), "", Rules::default()).unwrap()
}

#[test]
fn each_slot_goes_to_the_highest_module_that_fills_it() {
    use Collective::{Barrier, Bcast, Scan};
    let stand_in = spy("stand_in", 0, &[Scan], Ok(None));
    let high = spy("high", 90, &[Bcast], Ok(None));
    let broken = spy("broken", 60, Collective::ALL, Err(Error::Invalid("no hardware")));
    let low = spy("low", 20, &[Bcast, Barrier], Ok(None));
    let swaps = spy("swaps", 15, Collective::ALL, Ok(Some(stand_in)));
    let framework = with_basic(&[high, broken, low, swaps]);
    let job = Job::new(&framework, 1, Links::STEPS);
    job.check::<Integers>(
        [Bcast, Barrier, Scan, Collective::Gather].map(|collective| Case::new(collective, 1)),
        "spies",
    );
    assert_eq!(high.events(), "enable over low basic, bcast, disable");
    assert_eq!(broken.events(), "enable over low basic");
    assert_eq!(low.events(), "enable over basic, bcast, barrier, disable");
    assert_eq!(
        (swaps.events(), stand_in.events()),
        ("enable over basic".into(), "scan, disable".into())
    );
}

#[test]
fn an_unfilled_slot_is_an_error_that_names_it() {
    let team = TeamFacts::new(0, 4, 4096);
    let error = framework("tuned").select(team).err().unwrap();
    assert_eq!(error, Error::EmptySlot(Collective::Alltoallw));
    assert!(error.to_string().contains("alltoallw"));
    assert_eq!(
        framework("shared").select(team).err(),
        Some(Error::NoComponent { framework: "collective" })
    );
    assert!(matches!(
        framework_of(COMPONENTS, "^basic,tuned,hier,shared,trace", Rules::default()),
        Err(Error::NoComponent { .. })
    ));

    let partial = spy("partial", 5, &[Collective::Allgather], Ok(None));
    let alone = framework_of(&[partial], "", Rules::default()).unwrap();
    assert_eq!(alone.select(team).err(), Some(Error::EmptySlot(Collective::Allgatherv)));
    assert_eq!(partial.events(), "enable over , disable");
}

#[test]
fn the_built_in_components_take_the_teams_that_they_can() {
    let stack = |change: fn(&mut TeamFacts), collective| {
        let mut team = TeamFacts::new(0, 4, 4096);
        change(&mut team);
        names(&framework("").select(team).unwrap(), collective)
    };
    assert_eq!(stack(|_| (), Collective::Bcast), "tuned basic");
    assert_eq!(stack(|_| (), Collective::Gatherv), "basic");
    assert_eq!(
        stack(|team| team.chunk_bytes = Some(4096), Collective::Bcast),
        "shared tuned basic"
    );
    assert_eq!(
        stack(|team| (team.chunk_bytes, team.size) = (Some(1 << 20), 1025), Collective::Bcast),
        "tuned basic"
    );
    assert_eq!(stack(|team| team.size = 1, Collective::Bcast), "basic");
    assert_eq!(stack(|team| team.remote_size = Some(2), Collective::Bcast), "basic");
    assert_eq!(stack(|team| team.remote_size = Some(2), Collective::Scan), "");
}

#[test]
fn the_reported_algorithm_is_the_one_that_can_run() {
    let explain = |collective, name, size, commutative| {
        let framework =
            with_rule(collective, Algorithm::find(collective, name).unwrap().with_defaults(), true);
        let (mut team, mut call) =
            (TeamFacts::new(0, size, 1 << 20), CallFacts::new(collective, 8));
        (team.chunk_bytes, call.commutative, call.exact) = (Some(4096), commutative, false);
        let slots = framework.select(team).unwrap();
        let mut choices = slots.stack(collective).filter_map(|(name, offer)| {
            Some((name, offer.module.explain(&team, &call, framework.rules())?))
        });
        choices.next().map(|(name, choice)| format!("{name} {}", choice.algorithm)).unwrap()
    };
    assert_eq!(explain(Collective::Allreduce, "Ring", 5, true), "tuned ring");
    assert_eq!(explain(Collective::Allreduce, "ring", 5, false), "shared direct");
    assert_eq!(explain(Collective::Allgather, "recursive-doubling", 6, true), "tuned bruck");
    assert_eq!(explain(Collective::Allgather, "neighbor", 5, true), "tuned ring");
    assert_eq!(explain(Collective::Barrier, "two_proc", 2, true), "tuned two_proc");
    assert_eq!(explain(Collective::Barrier, "two_proc", 3, true), "shared direct");
}

#[test]
fn scans_go_only_upwards_in_small_teams_and_keep_their_bits_when_long() {
    let framework = framework("basic,tuned");
    for (size, bytes, exact, expected) in [
        (8, 512 << 10, true, "fenwick"),
        (8, 1 << 20, true, "linear"),
        (8, 1 << 20, false, "fenwick"),
        (16, 4 << 10, false, "fenwick"),
        (16, 8 << 10, false, "recursive_doubling"),
        (17, 8, false, "recursive_doubling"),
    ] {
        let (team, mut call) =
            (TeamFacts::new(0, size, 1 << 20), CallFacts::new(Collective::Scan, bytes));
        call.exact = exact;
        let slots = framework.select(team).unwrap();
        let (_, offer) = slots.stack(Collective::Scan).next().unwrap();
        let choice = offer.module.explain(&team, &call, framework.rules()).unwrap();
        assert_eq!(choice.algorithm, expected, "{bytes} bytes on {size} ranks");
    }
}
