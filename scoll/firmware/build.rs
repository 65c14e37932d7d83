//! Names the linker scripts, and works out on the host what every kernel must give. That uses
//! LLVM's software floats and 128-bit integers, and none of the kernels.

#[path = "../../op-kernels/tests/kernels/reference.rs"]
#[allow(dead_code, reason = "the kernels' own tests use more of it")]
mod reference;

use std::error::Error;
use std::path::Path;

use reference::Model;
use scoll_op_kernels::{ElementType, table};

const CASES: u8 = 101;

/// The format is in `src/bin/selftest/kernels.rs`.
fn answers() -> Vec<u8> {
    let mut answers = Vec::new();
    for row in table::RECORDS {
        // Both boards have a `long` of 32 bits, and no x87.
        let element =
            if row.element == ElementType::Long { ElementType::Int32 } else { row.element };
        let (model, mut rng) =
            (Model::new(element, false), fastrand::Rng::with_seed(row.id as u64));
        let [left, right] =
            [(); 2].map(|()| Vec::from_iter((0..CASES).map(|_| model.random(&mut rng))));
        answers.extend([
            row.op as u8,
            row.element as u8,
            model.size as u8,
            CASES,
            model.fields().len() as u8,
        ]);
        answers
            .extend(model.fields().iter().flat_map(|field| [field.start as u8, field.len() as u8]));
        answers.extend(left.iter().chain(&right).flatten());
        for (left, right) in left.iter().zip(&right) {
            for (field, value) in model.fields().iter().zip(model.expected(row.op, left, right)) {
                answers.push(value.is_none().into());
                answers.extend(
                    &value.unwrap_or_else(|| model.infinity()).to_le_bytes()[..field.len()],
                );
            }
        }
    }
    answers
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rustc-link-arg=-Tlink.x");
    println!("cargo::rustc-link-arg=-Tdefmt.x");
    println!("cargo::rerun-if-changed=build.rs");
    Ok(std::fs::write(Path::new(&std::env::var("OUT_DIR")?).join("answers"), answers())?)
}
