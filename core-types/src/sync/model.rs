//! Loom's atomics and cells cannot lie in zeroed shared memory. So each address is given one of a
//! stock that was made before any thread began, and the memory keeps its real layout.

extern crate std;

use core::cell::RefCell;
use core::sync::atomic::Ordering;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::vec::Vec;

const LINE: usize = 64;

struct Stock<T> {
    unused: Vec<Rc<T>>,
    by_address: BTreeMap<usize, Rc<T>>,
}

impl<T> Stock<T> {
    fn new(count: usize, make: impl Fn() -> T) -> Self {
        Self { unused: (0..count).map(|_| Rc::new(make())).collect(), by_address: BTreeMap::new() }
    }

    fn at(&mut self, address: usize) -> Rc<T> {
        self.by_address
            .entry(address)
            .or_insert_with(|| self.unused.pop().expect("the stock is too small"))
            .clone()
    }
}

type Stocks = (Stock<loom::sync::atomic::AtomicU32>, Stock<loom::cell::UnsafeCell<()>>);

// Loom runs all its threads on one of the system's.
std::thread_local!(static STOCKS: RefCell<Option<Stocks>> = const { RefCell::new(None) });

fn with_stocks<R>(use_them: impl FnOnce(&mut Stocks) -> R) -> R {
    STOCKS.with_borrow_mut(|stocks| use_them(stocks.as_mut().expect("it is used within a model")))
}

/// Runs `ranks` as threads, in every order and with every stale read that the C++ memory model
/// allows, up to this many preemptions. `prepare` makes the zeroed memory of one run.
pub fn check<M: Send + Sync + 'static>(
    preemptions: usize,
    prepare: fn() -> M,
    ranks: &'static [fn(&M)],
) {
    let mut model = loom::model::Builder::new();
    (model.preemption_bound, model.max_branches) = (Some(preemptions), 100_000);
    model.check(move || {
        STOCKS.set(Some((Stock::new(40, Default::default), Stock::new(150, Default::default))));
        let memory = Arc::new(prepare());
        let spawn = |rank: &'static fn(&M)| {
            let memory = memory.clone();
            loom::thread::Builder::new().stack_size(1 << 16).spawn(move || rank(&memory)).unwrap()
        };
        Vec::from_iter(ranks.iter().map(spawn))
            .into_iter()
            .for_each(|thread| thread.join().unwrap());
        STOCKS.set(None);
    });
}

/// Stands for the model's atomic at its address.
#[repr(transparent)]
pub struct AtomicU32(core::sync::atomic::AtomicU32);

macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        impl AtomicU32 {$(
            /// As in `core`.
            pub fn $name(&self, $($argument: $type),*) -> $result {
                with_stocks(|stocks| stocks.0.at(core::ptr::from_ref(self).addr())).$name($($argument),*)
            }
        )*}
    };
}

forward! {
    load(order: Ordering) -> u32;
    store(value: u32, order: Ordering) -> ();
    fetch_add(value: u32, order: Ordering) -> u32;
    fetch_or(value: u32, order: Ordering) -> u32;
    compare_exchange(old: u32, new: u32, success: Ordering, failure: Ordering) -> Result<u32, u32>;
}

fn lines<T>(start: *const T, len: usize) -> impl Iterator<Item = Rc<loom::cell::UnsafeCell<()>>> {
    let lines = start.addr() / LINE..if len == 0 { 0 } else { (start.addr() + len).div_ceil(LINE) };
    lines.map(|line| with_stocks(|stocks| stocks.1.at(line)))
}

/// Fails the model if another thread may be writing one of these cache lines.
pub fn reads<T>(start: *const T, len: usize) {
    lines(start, len).for_each(|line| line.with(drop));
}

/// Fails the model if another thread may be reading or writing one of these cache lines.
pub fn writes<T>(start: *const T, len: usize) {
    lines(start, len).for_each(|line| line.with_mut(drop));
}
