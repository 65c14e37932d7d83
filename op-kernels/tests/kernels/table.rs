//! Every row of the operator table, on every instruction set of this CPU.

use std::io::Write;

use fastrand::Rng;
use scoll_op_kernels::component::{Available, Filter, Threading};
use scoll_op_kernels::table::{RECORDS, Record, find};
use scoll_op_kernels::*;

use crate::reference::Model;

fn each_component(check: impl Fn(&str, &Kernels)) {
    for name in builtin::COMPONENTS.iter().map(|component| component.name()) {
        let found = Available::find(builtin::COMPONENTS, Filter::new(name), Threading::default());
        let kernels = Kernels::select(&found.unwrap()).unwrap();
        if kernels.provider(Op::Sum, ElementType::Float, Form::TwoBuffer) == Some(name) {
            check(name, &kernels);
        } else {
            assert!(!(cfg!(target_arch = "aarch64") && name == "neon"), "AArch64 always has NEON");
            // Straight to stderr, which the test harness does not hide.
            _ = writeln!(std::io::stderr(), "skipped: this CPU cannot run the {name} kernels");
        }
    }
}

fn kernel<'a>(kernels: &'a Kernels, row: &Record) -> Kernel<'a> {
    kernels.kernel(Reduction::Builtin(row.op, row.element)).unwrap()
}

fn random_buffers(model: &Model, row: &Record, count: usize) -> [Vec<u8>; 2] {
    let mut rng = Rng::with_seed(row.id as u64);
    [(); 2].map(|()| (0..count).flat_map(|_| model.random(&mut rng)).collect())
}

#[test]
fn ids_and_numbers_are_those_of_openshmem() {
    let ranges = [0..10, 10..20, 20..30, 30..46, 46..62, 62..80, 80..98, 98..103];
    for (number, ids) in ranges.into_iter().enumerate() {
        assert!(RECORDS[ids].iter().all(|row| row.op as usize == number), "operator {number}");
    }
    let types = |ids: std::ops::Range<usize>| {
        Vec::from_iter(RECORDS[ids].iter().map(|row| row.element as u8))
    };
    assert_eq!(types(0..10), [0, 1, 2, 3, 12, 13, 14, 4, 5, 6]);
    assert_eq!(types(30..46), [0, 1, 2, 3, 7, 8, 9, 12, 13, 14, 15, 16, 17, 4, 5, 6]);
    assert_eq!(types(62..80), [0, 1, 2, 3, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 4, 5, 6]);
    assert_eq!(types(98..103), [1, 2, 3, 5, 6]);
    let sizes = Vec::from_iter(ElementType::ALL[..18].iter().map(|element| element.size()));
    assert_eq!(sizes, [2, 4, 8, 8, 2, 4, 8, 4, 8, 16, 8, 16, 2, 4, 8, 4, 8, 16]);
    // Logical ops on 10 older integers, 10 ops on 5 newer ones, 4 on 2 reals, 2 on 6 located types.
    assert_eq!(RECORDS.len(), 103 + 30 + 50 + 8 + 12);
    for (id, row) in RECORDS.iter().enumerate() {
        assert_eq!((row.id, find(row.op, row.element)), (id, Some(*row)));
    }
    assert_eq!(find(Op::Xor, ElementType::Float), None);
}

#[test]
fn every_kernel_agrees_with_the_reference() {
    each_component(|name, kernels| {
        for row in RECORDS {
            let model = Model::of(row.element);
            assert_eq!(row.element.size(), model.size);
            let [left, right] = random_buffers(&model, row, 10_000);
            let mut out = vec![0u8; left.len()];
            kernel(kernels, row).apply(Span::new(&left), Span::new(&right), SpanMut::new(&mut out));
            let operands = left.chunks(model.size).zip(right.chunks(model.size));
            for ((a, b), out) in operands.zip(out.chunks(model.size)) {
                let expected = model.expected(row.op, a, b);
                assert_eq!(model.view(out), expected, "{name} {row:?} of {a:02x?} and {b:02x?}");
            }
        }
    });
}

#[test]
fn every_component_equals_scalar_at_every_length_and_alignment() {
    const GUARD: u8 = 0x5a;
    let base = Kernels::base();
    each_component(|name, kernels| {
        // The other rows are further names for the same kernels.
        for row in RECORDS.iter().filter(|row| row.element.canonical() == row.element) {
            let model = Model::of(row.element);
            let [left, right] = random_buffers(&model, row, 2400 / model.size);
            let mut whole = vec![0u8; left.len()];
            kernel(&base, row).apply(Span::new(&left), Span::new(&right), SpanMut::new(&mut whole));
            let short = (0..=600).step_by(model.size).map(|len| (len, len / model.size % 64));
            let cases = short.chain((0..64).map(|skew| (left.len(), skew)));
            for (len, skew) in cases {
                let kernel = kernel(kernels, row);
                // The output is a buffer of its own, the left operand, or the right one.
                for target in 0..3 {
                    let mut buffers = [(); 3].map(|()| vec![GUARD; len + 128]);
                    let starts = [skew, (3 * skew + 1) % 64, (5 * skew + 2) % 64];
                    let mut at = starts.iter();
                    let spans = buffers.each_mut().map(|buffer| {
                        let start = *at.next().unwrap();
                        SpanMut::new(&mut buffer[start..start + len])
                    });
                    spans[1].copy_from(Span::new(&left));
                    spans[2].copy_from(Span::new(&right));
                    kernel.apply(*spans[1], *spans[2], spans[target]);

                    let (before, rest) = buffers[target].split_at(starts[target]);
                    let (found, after) = rest.split_at(len);
                    let mut pairs = found.chunks(model.size).zip(whole.chunks(model.size));
                    let same = pairs.all(|(a, b)| a == b || model.view(a) == model.view(b));
                    let guarded = before.iter().chain(after).all(|&byte| byte == GUARD);
                    assert!(same && guarded, "{name} {row:?}: {len} bytes at {skew} into {target}");
                }
            }
        }
    });
}

#[test]
fn a_long_maximum_lets_nan_win_and_orders_the_zeros() {
    const NUMBERS: [[f32; 3]; 5] =
        [[0.0, -0.0, 0.0], [-0.0, 0.0, 0.0], [-0.0; 3], [-1.0, -0.0, -0.0], [-2.0, -3.0, -2.0]];
    const NANS: [[f32; 3]; 2] = [[f32::NAN, f32::INFINITY, f32::NAN], [-1.0, -f32::NAN, f32::NAN]];
    fn check<T: Element + From<f32> + Into<f64>>(name: &str, kernels: &Kernels) {
        let maximum = kernel(kernels, &find(Op::Max, T::TYPE).unwrap());
        let bits = |&value: &T| Some(value.into()).filter(|it| !it.is_nan()).map(f64::to_bits);
        // None, one or many NaNs, since a kernel may take another way once it has seen one.
        let kinds = [(NUMBERS[0], 600), (NANS[0], 600), (NANS[1], 600), (NANS[0], 3), (NANS[1], 3)];
        for (at, (case, apart)) in (0..550).flat_map(|at| kinds.map(|kind| (at, kind))) {
            let mut cases = NUMBERS.repeat(120)[..550 + at % 37].to_vec();
            cases[at..].iter_mut().step_by(apart).for_each(|place| *place = case);
            let column = |nth: usize| Vec::from_iter(cases.iter().map(|case| T::from(case[nth])));
            let [left, mut right, expected] = [0, 1, 2].map(column);
            let (skew, mut out) = (at % 9, vec![T::from(1.0); left.len() + 9]);
            let (inout, apart) = (SpanMut::new(&mut right), SpanMut::new(&mut out[skew..]));
            maximum.apply(Span::new(&left), *inout, apart);
            maximum.apply(Span::new(&left), *inout, inout);
            for found in [&out[skew..][..left.len()], &right] {
                assert!(found.iter().map(bits).eq(expected.iter().map(bits)), "{name} at {at}");
            }
        }
    }
    each_component(check::<f32>);
    each_component(check::<f64>);
}

#[test]
fn the_typed_forms_check_lengths_and_keep_the_rules() {
    let mut wraps = [16384i16; 1000];
    reduce(&[16384; 1000], &mut wraps, Sum).unwrap();
    assert_eq!(wraps, [i16::MIN; 1000]);

    let mut out = [0.0f64; 3];
    reduce_into(&[1.0, f64::NAN, -0.0], &[2.0, 2.0, 0.0], &mut out, Max).unwrap();
    assert!(out[0] == 2.0 && out[1].is_nan() && out[2].to_bits() == 0);

    let mut best = [Located::new(2.5f32, 7)];
    reduce(&[Located::new(2.5, 3)], &mut best, MinLoc).unwrap();
    assert_eq!(best, [Located::new(2.5, 3)]);

    let mut wide = [LongDouble::from(1e17)];
    for term in [1.0, -1e17] {
        reduce(&[LongDouble::from(term)], &mut wide, Sum).unwrap();
    }
    assert_eq!(wide[0].to_f64(), 1.0);

    let error = Error::Length { what: "the input", actual: 1, expected: 2 };
    assert_eq!(reduce(&[1u8], &mut [1, 2], Or), Err(error));
    assert!(reduce_into(&[1u8], &[1, 2], &mut [0], Or).is_err());
}

#[test]
fn a_user_op_keeps_its_operands_in_order_wherever_the_output_is() {
    let digits = UserOp::ordered(|a: u32, b: u32| 10 * a + b);
    let base = Kernels::base();
    let kernel = base.kernel((&digits).reduction()).unwrap();
    for target in 0..3 {
        let mut buffers = [[1u32; 9], [2; 9], [0; 9]];
        let spans = buffers.each_mut().map(|buffer| SpanMut::new(buffer));
        kernel.apply(*spans[0], *spans[1], spans[target]);
        assert_eq!(buffers[target], [12; 9]);
    }
}
