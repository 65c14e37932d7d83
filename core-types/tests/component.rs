//! Finding, ranking and closing components.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use scoll_core_types::Error;
use scoll_core_types::component::{Available, Component, Filter, Offer, Threading};

struct Fake {
    name: &'static str,
    runs: bool,
    priority: Option<i32>,
    closes: AtomicUsize,
}

impl Component for Fake {
    fn name(&self) -> &'static str {
        self.name
    }

    fn init(&self, _: Threading) -> bool {
        self.runs
    }

    fn close(&self) {
        self.closes.fetch_add(1, Relaxed);
    }
}

fn fake(name: &'static str, runs: bool, priority: Option<i32>) -> &'static Fake {
    Box::leak(Box::new(Fake { name, runs, priority, closes: AtomicUsize::new(0) }))
}

fn find(known: &[&'static Fake], list: &str) -> Result<Available<Fake>, Error> {
    Available::find(known, Filter::new(list), Threading::default())
}

#[test]
fn priorities_are_capped_and_ties_go_by_name() {
    let priorities =
        [("c", Some(900)), ("a", Some(100)), ("z", Some(0)), ("n", Some(-1)), ("d", None)];
    let known = priorities.map(|(name, priority)| fake(name, true, priority));
    let offer = |fake: &Fake| fake.priority.map(|priority| Offer { module: (), priority });
    let ranked = find(&known, "").unwrap().rank(offer);
    let ranked: Vec<_> = ranked.iter().map(|(name, offer)| (*name, offer.priority)).collect();
    assert_eq!(ranked, [("z", 0), ("c", 100), ("a", 100)]);
}

#[test]
fn each_initialised_component_is_closed_once() {
    let known = [fake("kept", true, None), fake("refuses", false, None), fake("out", true, None)];
    let closes = || known.map(|fake| fake.closes.load(Relaxed));
    let available = find(&known, "^out").unwrap();
    assert_eq!((available.components().len(), closes()), (1, [0, 1, 0]));
    drop(available);
    assert_eq!(closes(), [1, 1, 0]);
}

#[test]
fn too_many_components_are_an_error_and_all_are_closed() {
    let known = [(); 9].map(|()| fake("many", true, None));
    assert!(matches!(find(&known, ""), Err(Error::Capacity { limit: 8, .. })));
    assert_eq!(known.map(|fake| fake.closes.load(Relaxed)), [1; 9]);
}

#[test]
fn lists_are_read_as_people_type_them() {
    let admitted = |list| ["basic", "tuned", "my_own"].map(|name| Filter::new(list).admits(name));
    assert_eq!(admitted(" \r\n"), [true, true, true]);
    assert_eq!(admitted("Basic, MY-OWN,\r"), [true, false, true]);
    assert_eq!(admitted(" ^ Tuned"), [true, false, true]);
    assert_eq!(admitted("^tuned,^basic"), [false, false, true]);
}
