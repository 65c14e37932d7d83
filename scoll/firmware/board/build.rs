//! Shows the linker the board's memory map.

use std::env::{VarError, var};

fn main() -> Result<(), VarError> {
    let (package, cpu) = (var("CARGO_MANIFEST_DIR")?, var("CARGO_CFG_TARGET_ARCH")?);
    println!("cargo::rustc-link-search={package}/memory/{cpu}");
    Ok(())
}
