//! Selection among the built-in components and one of the board's own.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use scoll::component::{Available, Component, Filter, Offer, Threading};
use scoll::kernels::*;
use scoll::tuned::Rules;
use scoll::{COMPONENTS, Collective, Framework, Result, TeamFacts, logging};

/// Stands for an adder that takes `u32` sums of at least 16 bytes.
struct Adder;

static ADDED: AtomicUsize = AtomicUsize::new(0);

fn add(operands: &Operands<'_>, below: Fallback<'_>) {
    if operands.out().len() < 16 {
        return below.run(operands);
    }
    ADDED.fetch_add(operands.out().len(), Relaxed);
    operands.map(u32::wrapping_add);
}

impl Component for Adder {
    fn name(&self) -> &'static str {
        "adder"
    }
}

impl OpComponent for Adder {
    fn query(&'static self, op: Op) -> Option<Offer<&'static dyn OpModule>> {
        (op == Op::Sum).then_some(Offer { module: self, priority: 60 })
    }
}

impl OpModule for Adder {
    fn kernel(&self, _: Op, element: ElementType, _: Form) -> Option<KernelFn> {
        (element == ElementType::Uint32).then_some(add)
    }
}

fn framework(collectives: &str) -> Result<Framework> {
    let threading = Threading::default();
    let operators: heapless::Vec<_, 8> =
        builtin::COMPONENTS.iter().copied().chain([&Adder as _]).collect();
    let operators = Available::find(&operators, Filter::default(), threading)?;
    Framework::new(
        Available::find(COMPONENTS, Filter::new(collectives), threading)?,
        operators,
        Rules::default(),
    )
}

fn check_allreduce_stack(framework: &Framework, size: usize, expected: &[&str]) -> Result<()> {
    let slots = framework.select(TeamFacts::new(0, size, 256))?;
    assert!(slots.stack(Collective::Allreduce).map(|(name, _)| name).eq(expected.iter().copied()));
    Ok(())
}

pub fn check() -> Result<()> {
    let all = framework("^trace")?;
    assert!(all.operators().iter().map(|component| component.name()).eq(["scalar", "adder"]));
    let provider = |op| all.kernels().provider(op, ElementType::Uint32, Form::TwoBuffer);
    assert_eq!([Op::Sum, Op::Max].map(provider), [Some("adder"), Some("scalar")]);
    let (kernel, mut sums) = (all.kernels().kernel(Operator::<u32>::reduction(Sum))?, [1u32; 5]);
    let span = SpanMut::new(&mut sums);
    kernel.apply(Span::new(&[10u32; 5]), *span, span);
    kernel.apply(Span::new(&[100u32]), *span, span);
    assert_eq!((sums, ADDED.load(Relaxed)), ([111, 11, 11, 11, 11], 20));

    check_allreduce_stack(&all, 1, &["basic"])?;
    check_allreduce_stack(&framework("^tuned")?, 4, &["basic"])?;
    assert!(matches!(
        framework("tuned")?.select(TeamFacts::new(0, 4, 256)),
        Err(Error::EmptySlot(_))
    ));
    // The library's own log lines go through defmt too.
    logging::set_verbosity(logging::SELECTION);
    check_allreduce_stack(&all, 4, &["tuned", "basic"])?;
    logging::set_verbosity(logging::ERROR);
    defmt::info!("components: stacked by priority, and falling through");
    Ok(())
}
