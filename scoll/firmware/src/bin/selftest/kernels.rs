//! Every row of the operator table, against the answers that `build.rs` worked out on the host.
//!
//! A row's answers start with a byte each for the operator, the type, its size, the number of
//! cases and the number of fields in an element; then each field's offset and width, and the left
//! and the right operands. For each case and field there follow a flag and a value. The flag means
//! that any NaN is right, and the value is then infinity.

use scoll::kernels::{Kernels, Reduction, table};
use scoll::{Result, Span, SpanMut};

const FILE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/answers"));
static ANSWERS: [u8; FILE.len()] = *FILE.first_chunk().unwrap();

fn take<'a>(rest: &mut &'a [u8], len: usize) -> &'a [u8] {
    rest.split_off(..len).expect("the answers end early")
}

fn number(bytes: &[u8]) -> u128 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u128::from(byte))
}

fn is_right(element: &[u8], fields: &[u8], expected: &mut &[u8]) -> bool {
    fields.chunks(2).all(|field| {
        let (offset, width) = (usize::from(field[0]), usize::from(field[1]));
        let found = number(&element[offset..][..width]);
        let (any_nan, value) = (take(expected, 1) == [1], number(take(expected, width)));
        if any_nan { found & !(1 << (8 * width - 1)) > value } else { found == value }
    })
}

pub fn check(kernels: &Kernels) -> Result<()> {
    let (mut rest, mut checked) = (core::hint::black_box(&ANSWERS[..]), 0usize);
    for row in table::RECORDS {
        let kernel = kernels.kernel(Reduction::Builtin(row.op, row.element))?;
        assert_eq!(
            take(&mut rest, 3),
            [row.op as u8, row.element as u8, kernel.element_size() as u8]
        );
        let [cases, fields] = [(); 2].map(|()| usize::from(take(&mut rest, 1)[0]));
        let (fields, len) = (take(&mut rest, 2 * fields), cases * kernel.element_size());
        let (left, right, expected) = (take(&mut rest, len), take(&mut rest, len), rest);
        // The output is a buffer of its own, the left operand, or the right one.
        for target in 0..3 {
            let (mut buffers, skew) = ([[0u8; 4096]; 3], (row.id + target) % 8);
            let spans = buffers.each_mut().map(|buffer| SpanMut::new(&mut buffer[skew..][..len]));
            spans[1].copy_from(Span::new(left));
            spans[2].copy_from(Span::new(right));
            kernel.apply(*spans[1], *spans[2], spans[target]);
            rest = expected;
            for (case, found) in
                buffers[target][skew..][..len].chunks(kernel.element_size()).enumerate()
            {
                assert!(
                    is_right(found, fields, &mut rest),
                    "{} of {} is wrong in case {case}",
                    row.op,
                    row.element
                );
                checked += 1;
            }
        }
    }
    assert!(rest.is_empty());
    defmt::info!("kernels: {} rows, {} results as on the host", table::RECORDS.len(), checked);
    Ok(())
}
