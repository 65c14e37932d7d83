//! The kernels against independent arithmetic, and against each other.

mod exact;
mod rare;
mod reference;
mod selection;
mod table;

#[test]
fn an_operator_on_a_type_that_it_does_not_fit_does_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
