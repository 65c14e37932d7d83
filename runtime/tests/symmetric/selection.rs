//! A component from outside takes the slots that it fills, once for each set.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use scoll_runtime::scoll::active::{
    self, SetCall, SetComponent, SetContext, SetFacts, SetModule, Slot, Table,
};
use scoll_runtime::scoll::component::{Component, Offer};
use scoll_runtime::symmetric::Heap;
use scoll_runtime::{Config, Result};

/// It counts the barriers of sets of two, and passes them on. On sets of one it fails to start.
struct Counting {
    pairs_selected: AtomicUsize,
    barriers: AtomicUsize,
}

static COUNTING: Counting =
    Counting { pairs_selected: AtomicUsize::new(0), barriers: AtomicUsize::new(0) };

impl Component for Counting {
    fn name(&self) -> &'static str {
        "counting"
    }
}

impl SetComponent for Counting {
    fn query(&'static self, facts: &SetFacts) -> Option<Offer<&'static dyn SetModule>> {
        (facts.set.size() <= 2).then_some(Offer { module: self, priority: 1000 })
    }
}

// SAFETY: it touches no memory itself.
#[allow(unsafe_code)]
unsafe impl SetModule for Counting {
    fn provides(&self, _: &SetFacts, slot: Slot) -> bool {
        slot == Slot::Barrier
    }

    fn enable(&self, facts: &SetFacts, below: &Table) -> active::Result<()> {
        if facts.set.size() == 1 {
            return Err(scoll_runtime::scoll::Error::Invalid("it needs two").into());
        }
        assert_eq!(below.provider(Slot::Barrier), Some("shared"));
        self.pairs_selected.fetch_add(1, Relaxed);
        Ok(())
    }

    fn run(&self, cx: &SetContext<'_>, call: &SetCall<'_>) -> active::Result<usize> {
        self.barriers.fetch_add(1, Relaxed);
        cx.pass_down(call)
    }
}

#[test]
fn each_slot_goes_to_the_highest_module_that_fills_it() -> Result<()> {
    Config::new().set_component(&COUNTING).set("SCOLL_SHMEM_ALGO", "reduce:linear").threads(
        3,
        |world| {
            let heap = Heap::new(&world, 4096)?;
            let sync = heap.alloc_sync()?;
            for _ in 0..5 {
                let (pair, lone) = (heap.set(0, 1, 2, &sync)?, heap.set(heap.pe(), 0, 1, &sync)?);
                let expected = ["counting", "shared", "shared", "basic", "shared"];
                assert_eq!(
                    Vec::from_iter(Slot::ALL.iter().map(|&slot| pair.provider(slot))),
                    expected.map(|name| pair.index().and(Some(name)))
                );
                assert_eq!(lone.provider(Slot::Barrier), Some("shared"));
                pair.barrier()?;
            }
            heap.finalize()
        },
    )?;
    assert_eq!((COUNTING.pairs_selected.load(Relaxed), COUNTING.barriers.load(Relaxed)), (2, 10));
    Ok(())
}

#[test]
fn a_slot_that_stays_empty_is_an_error() {
    let config =
        Config::new().set("SCOLL_SHMEM_COLL", "^basic").set("SCOLL_SHMEM_ALGO", "reduce:log");
    let error = config.threads(2, |world| Heap::new(&world, 64).map(drop)).unwrap_err();
    assert!(error.to_string().contains("no selected component provides reduce"), "{error}");
}
