//! How operator modules stack.

use scoll_op_kernels::component::{Available, Component, Filter, Offer, Threading};
use scoll_op_kernels::*;

/// Takes 2-buffer sums of one type, and appends a digit to whatever its fall-back gives.
struct Marker {
    name: &'static str,
    priority: i32,
    enables: bool,
    element: ElementType,
    kernel: KernelFn,
}

fn mark<const DIGIT: u32>(operands: &Operands<'_>, below: Fallback<'_>) {
    below.run(operands);
    operands.map(|_, sum: u32| 10 * sum + DIGIT);
}

impl Component for Marker {
    fn name(&self) -> &'static str {
        self.name
    }
}

impl OpComponent for Marker {
    fn query(&'static self, op: Op) -> Option<Offer<&'static dyn OpModule>> {
        (op == Op::Sum).then_some(Offer { module: self, priority: self.priority })
    }
}

impl OpModule for Marker {
    fn enable(&self, _: Op) -> bool {
        self.enables
    }

    fn kernel(&self, _: Op, element: ElementType, form: Form) -> Option<KernelFn> {
        (element == self.element && form == Form::TwoBuffer).then_some(self.kernel)
    }
}

const LOW: Marker = Marker {
    name: "low",
    priority: 1,
    enables: true,
    element: ElementType::Uint32,
    kernel: mark::<1>,
};

fn select(known: &[&'static dyn OpComponent]) -> Result<Kernels, Error> {
    Kernels::select(&Available::find(known, Filter::default(), Threading::default())?)
}

#[test]
fn the_fall_back_is_the_next_enabled_module_down() {
    const HIGH: Marker = Marker { name: "high", priority: 90, kernel: mark::<2>, ..LOW };
    const BROKEN: Marker =
        Marker { name: "broken", priority: 40, enables: false, kernel: mark::<8>, ..LOW };
    const NEGATIVE: Marker = Marker { name: "negative", priority: -1, kernel: mark::<9>, ..LOW };
    let kernels = select(&[&HIGH, &BROKEN, &NEGATIVE, &LOW]).unwrap();
    let kernel = kernels.kernel(Reduction::Builtin(Op::Sum, ElementType::Uint32)).unwrap();
    let (mut inout, mut out) = ([4u32], [0u32]);
    let span = SpanMut::new(&mut inout);
    kernel.apply(Span::new(&[3u32]), *span, SpanMut::new(&mut out));
    kernel.apply(Span::new(&[3u32]), *span, span);
    assert_eq!((inout, out), ([712], [7]));
}

#[test]
fn a_module_cannot_add_a_pair() {
    const EXTRA: Marker = Marker { element: ElementType::LocatedInt, ..LOW };
    let error = Error::UnsupportedOp { op: Op::Sum, element: ElementType::LocatedInt };
    assert_eq!(select(&[&EXTRA]).err(), Some(error));
    assert!(select(&[]).is_ok());
}
