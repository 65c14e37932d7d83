//! A collective component from outside scoll: it logs each call and hands it to the module
//! underneath. It leaves one slot empty, which falls through to `basic`.
//!
//! `SCOLL_VERBOSE=10 SCOLL_COLL_DEMO_VERBOSE=1 cargo run --example demo_component`

use scoll_runtime::scoll::component::{Component, Offer, Setting, SettingKind};
use scoll_runtime::scoll::logging::SELECTION;
use scoll_runtime::scoll::{
    self, Arena, CollComponent, Collective, Context, Module, Slots, Task, TeamFacts, verbose,
};
use scoll_runtime::{Config, Result, Sum};

struct Demo([Setting; 2]);

const PRIORITY: usize = 0;
const VERBOSE: usize = 1;

static DEMO: Demo = Demo([
    Setting::priority(20),
    Setting::new("verbose", SettingKind::Number, 0, "above 0, it says hello"),
]);

impl Component for Demo {
    fn name(&self) -> &'static str {
        "demo"
    }

    fn settings(&self) -> &[Setting] {
        &self.0
    }
}

impl CollComponent for Demo {
    fn query(&'static self, team: &TeamFacts) -> Option<Offer<&'static dyn Module>> {
        let module = match team.remote_size {
            None => &Table { kind: "intra", empty: Collective::Exscan },
            Some(_) => &Table { kind: "inter", empty: Collective::Scan },
        };
        Some(Offer { module, priority: self.0[PRIORITY].get() })
    }
}

struct Table {
    kind: &'static str,
    empty: Collective,
}

// SAFETY: it returns the task that it is given, and makes no transfer.
#[allow(unsafe_code)]
unsafe impl Module for Table {
    fn provides(&self, collective: Collective) -> bool {
        collective != self.empty
    }

    fn enable(&self, _: &TeamFacts, below: &Slots) -> scoll::Result<Option<&'static dyn Module>> {
        if DEMO.0[VERBOSE].get() > 0 {
            verbose!(SELECTION, "hello from the demo component");
        }
        // It does no work itself, so it must not hide a slot that is really empty.
        below.check_filled().map(|()| None)
    }

    fn start<'a>(&self, cx: Context<'a>, arena: Arena<'a>) -> scoll::Result<Task<'a>> {
        verbose!(SELECTION, "demo {} {}", cx.args().collective(), self.kind);
        cx.pass_on(arena)
    }
}

fn run(config: Config) -> Result<Vec<[i32; 3]>> {
    config.collective_component(&DEMO).threads(2, |world| {
        let [mut all, mut below, mut other] = [[10 + world.rank() as i32]; 3];
        let own = all;
        world.allreduce(&mut all, Sum)?;
        world.exscan(&mut below, Sum)?;
        world.split_between(world.rank() == 1)?.allreduce_into(&own, &mut other, Sum)?;
        Ok([all[0], below[0], other[0]])
    })
}

fn main() -> Result<()> {
    println!("{:?}", run(Config::from_env().set("SCOLL_COLL", "basic,demo"))?);
    Ok(())
}

#[test]
fn it_logs_its_slots_and_the_empty_one_falls_through() -> Result<()> {
    use std::sync::Mutex;

    struct Lines(Mutex<Vec<String>>);

    impl log::Log for Lines {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }

        fn log(&self, record: &log::Record<'_>) {
            self.0.lock().unwrap().push(record.args().to_string());
        }

        fn flush(&self) {}
    }

    static LINES: Lines = Lines(Mutex::new(Vec::new()));
    log::set_logger(&LINES).unwrap();
    log::set_max_level(log::LevelFilter::Info);
    let count = |text| LINES.0.lock().unwrap().iter().filter(|line| line.contains(text)).count();

    let config = Config::new().set("SCOLL_COLL", "basic,demo");
    assert_eq!(run(config.clone().set("SCOLL_VERBOSE", "9"))?, [[21, 10, 11], [21, 10, 10]]);
    assert_eq!(count(""), 0);

    let config = config.set("SCOLL_VERBOSE", "10");
    assert_eq!(
        run(config.clone().set("SCOLL_COLL_DEMO_VERBOSE", "1"))?,
        [[21, 10, 11], [21, 10, 10]]
    );
    let lines = [
        "- start() demo allreduce intra",
        "demo allreduce inter",
        "demo exscan",
        "- enable() hello",
    ];
    assert_eq!(lines.map(count), [2, 2, 0, 4]);
    assert_eq!(count("demo_component.rs:"), 2 + 2 + 2 + 4, "making the team is an allgather");

    // Under basic, it is never reached. The built-in interposer, trace, sees every call.
    run(config.clone().set("SCOLL_COLL", "basic,demo,trace").set("SCOLL_COLL_DEMO_PRIORITY", "5"))?;
    let lines =
        ["demo allreduce intra", "intra team", "inter team", "call 2: exscan(1 x i32, sum)"];
    assert_eq!(lines.map(count), [2, 6, 2, 2]);

    // With nothing underneath, neither hides that the slots are empty.
    let error = run(config.set("SCOLL_COLL", "demo,trace")).unwrap_err();
    assert!(error.to_string().contains("no collective component is available"));
    Ok(())
}
