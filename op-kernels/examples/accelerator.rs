//! An operator component from outside the crate: a pretend accelerator that takes MAX of reals
//! and XOR of integers, reports each call, and leaves the work to its fall-back.

use std::any::type_name;
use std::sync::Mutex;

use scoll_op_kernels::component::{
    Available, Component, Filter, Offer, Setting, SettingKind, Threading,
};
use scoll_op_kernels::{Element, ElementType, Error, Fallback, Form, KernelFn, Kernels, Op};
use scoll_op_kernels::{OpComponent, OpModule, Operands, Reduction, Span, SpanMut, builtin};

struct Accelerator {
    settings: [Setting; 3],
    calls: Mutex<Vec<String>>,
}

const PRIORITY: usize = 0;
const HARDWARE_AVAILABLE: usize = 1;
const DOUBLE_SUPPORTED: usize = 2;

static ACCELERATOR: Accelerator = Accelerator {
    settings: [
        Setting::priority(50),
        Setting::new("hardware_available", SettingKind::Flag, 0, "whether the device is there"),
        Setting::new("double_supported", SettingKind::Flag, 1, "whether it has 64-bit reals"),
    ],
    calls: Mutex::new(Vec::new()),
};

impl Component for Accelerator {
    fn name(&self) -> &'static str {
        "accelerator"
    }

    fn settings(&self) -> &[Setting] {
        &self.settings
    }

    fn init(&self, threading: Threading) -> bool {
        self.settings[HARDWARE_AVAILABLE].get() != 0 && !threading.multiple
    }
}

impl OpComponent for Accelerator {
    fn query(&'static self, op: Op) -> Option<Offer<&'static dyn OpModule>> {
        let priority = self.settings[PRIORITY].get();
        matches!(op, Op::Max | Op::Xor).then_some(Offer { module: self, priority })
    }
}

impl OpModule for Accelerator {
    fn kernel(&self, op: Op, element: ElementType, form: Form) -> Option<KernelFn> {
        use ElementType::*;
        let double = self.settings[DOUBLE_SUPPORTED].get() != 0;
        match (op, element) {
            _ if form != Form::TwoBuffer => None,
            (Op::Max, Float | FortranReal4) => Some(offload::<f32>),
            (Op::Max, Double | FortranReal8) if double => Some(offload::<f64>),
            (Op::Xor, Int | FortranInt4) => Some(offload::<i32>),
            (Op::Xor, Long) => Some(offload::<std::ffi::c_long>),
            _ => None,
        }
    }
}

fn offload<T: Element>(operands: &Operands<'_>, below: Fallback<'_>) {
    let count = operands.out().len() / size_of::<T>();
    ACCELERATOR.calls.lock().unwrap().push(format!("{count} x {}", type_name::<T>()));
    below.run(operands);
}

fn select(threading: Threading) -> Result<Kernels, Error> {
    let known = [builtin::COMPONENTS, &[&ACCELERATOR]].concat();
    // AVX-512 has a higher priority, and would take every call where the CPU has it.
    Kernels::select(&Available::find(&known, Filter::new("^avx512"), threading)?)
}

fn largest(kernels: &Kernels, input: [f32; 2], mut inout: [f32; 2]) -> Result<[f32; 2], Error> {
    let out = SpanMut::new(&mut inout);
    let kernel = kernels.kernel(Reduction::Builtin(Op::Max, ElementType::Float))?;
    kernel.apply(Span::new(&input), *out, out);
    Ok(inout)
}

fn main() -> Result<(), Error> {
    ACCELERATOR.settings[HARDWARE_AVAILABLE].set(1);
    let result = largest(&select(Threading::default())?, [1.0, 4.0], [3.0, 2.0])?;
    println!("{result:?}, after offloading {:?}", ACCELERATOR.calls.lock().unwrap());
    Ok(())
}

#[test]
fn it_follows_its_settings_and_falls_back() -> Result<(), Error> {
    let taken = |kernels: &Kernels| -> Vec<String> {
        let ours = |op, element, form| kernels.provider(op, element, form) == Some("accelerator");
        let rows = scoll_op_kernels::table::RECORDS.iter();
        assert!(!rows.clone().any(|row| ours(row.op, row.element, Form::ThreeBuffer)));
        let rows = rows.filter(|row| ours(row.op, row.element, Form::TwoBuffer));
        rows.map(|row| format!("{} {}", row.op, row.element)).collect()
    };
    let mut threading = Threading::default();
    assert!(taken(&select(threading)?).is_empty());

    ACCELERATOR.settings[HARDWARE_AVAILABLE].set(1);
    let kernels = select(threading)?;
    let all =
        ["xor int", "xor long", "xor fint4", "max f32", "max f64", "max freal4", "max freal8"];
    assert_eq!(taken(&kernels), all);
    assert_eq!(largest(&kernels, [1.0, 4.0], [3.0, 2.0])?, [3.0, 4.0]);
    assert_eq!(*ACCELERATOR.calls.lock().unwrap(), ["2 x f32"]);

    ACCELERATOR.settings[DOUBLE_SUPPORTED].set(0);
    let single = ["xor int", "xor long", "xor fint4", "max f32", "max freal4"];
    assert_eq!(taken(&select(threading)?), single);

    threading.multiple = true;
    assert!(taken(&select(threading)?).is_empty());
    Ok(())
}
