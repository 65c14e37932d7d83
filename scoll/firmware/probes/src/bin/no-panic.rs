//! Calls the kernels and `topo` with arguments that the compiler cannot see. The panic handler
//! names a function that does not exist, so the image links only if nothing can reach it.
#![no_std]
#![no_main]

use core::fmt::{self, Write};
use core::hint::black_box as unknown;

use scoll::component::{Available, Filter, Threading};
use scoll::kernels::*;
use scoll::topo::{Node, Shape, pattern};

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn a_kernel_or_a_tree_can_panic() -> !;
    }
    a_kernel_or_a_tree_can_panic()
}

fn number() -> usize {
    unknown(0)
}

fn slice<T>() -> &'static mut [T] {
    unknown(&mut [])
}

fn keep<T>(value: T) {
    unknown(value);
}

fn apply(kernel: Kernel<'_>) {
    keep((kernel.element_size(), kernel.is_commutative(), kernel.is_exact()));
    kernel.apply(unknown(Span::EMPTY), unknown(Span::EMPTY), unknown(SpanMut::EMPTY));
}

/// The table holds every built-in kernel.
fn table() -> Result<(), Error> {
    let found = Available::find(
        unknown(builtin::COMPONENTS),
        Filter::new(unknown("")),
        Threading::default(),
    )?;
    let kernels = Kernels::select(&found)?;
    let (op, element) = unknown((Op::Sum, ElementType::Float));
    keep(kernels.provider(op, element, unknown(Form::TwoBuffer)));
    unknown(Reduction::Builtin(op, element)).kernel(unknown(Some(&kernels))).map(apply)
}

fn typed() {
    keep(reduce::<f32, _>(slice(), slice(), Sum));
    keep(reduce_into::<F128, _>(slice(), slice(), slice(), Prod));
    keep(Operator::<u8>::reduction(Direct(Max)).kernel(None).map(apply));
    let user = UserOp::ordered(u32::wrapping_sub);
    keep((user.reduce(slice(), slice()), user.reduce_into(slice(), slice(), slice())));
    keep((unknown(F80::from(unknown(0.0))).to_f64(), unknown(F128::from(unknown(0.0))).to_f64()));
}

fn exact_sums() {
    let mut sum: ExactSum<f64> = unknown(ExactSum::default());
    sum.extend(slice::<f64>().iter().copied());
    sum.merge(&unknown(ExactSum::default()));
    sum.merge_with(|words| keep(words));
    keep((sum.value(), ExactSum::from_iter(slice::<f32>().iter().copied()).value()));
}

struct Nowhere;

impl Write for Nowhere {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        keep(text);
        unknown(Ok(()))
    }
}

fn trees() -> Result<(), Error> {
    let node = unknown(Node::new(unknown(Shape::Binomial), number(), number(), number())?);
    keep((node.root(), node.fanout(), node.is_binomial(), node.parent()));
    node.children().for_each(keep);
    keep(write!(Nowhere, "{node}"));
    Ok(())
}

fn patterns() {
    pattern::powers(number(), number()).chain(pattern::doublings(number())).for_each(keep);
    keep((
        pattern::binomial_parent(number()),
        pattern::reduction_split(number()),
        pattern::binomial_subtree(number(), number()),
    ));
    let (ring, cube) = (pattern::Ring::new(number()), pattern::Hypercube::new(number()));
    keep((
        ring.ahead(number(), number()),
        ring.behind(number(), number()),
        ring.runs(number(), number()),
    ));
    ring.others(number()).for_each(keep);
    keep((cube.corners(), cube.corner_of(number()), cube.leader(number()), cube.partner(number())));
}

scoll_firmware_board::entry!({
    keep((table(), trees()));
    typed();
    exact_sums();
    patterns();
    if cfg!(feature = "control") {
        keep(slice::<u8>()[number()]);
    }
});
