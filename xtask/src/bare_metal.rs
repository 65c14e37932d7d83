//! Proves that the four core crates need neither `std` nor `alloc`.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

const TARGET: &str = "thumbv7em-none-eabihf";
const CRATES: [&str; 4] = ["scoll-core-types", "scoll-op-kernels", "scoll-topo", "scoll"];

pub(crate) fn build(sh: &Shell) -> Result<()> {
    let sysroot = cmd!(sh, "rustc --print sysroot").read()?;
    let rustlib = Path::new(&sysroot).join("lib/rustlib");
    let source = sh.var_os("RUST_SRC_PATH").map_or(rustlib.join("src/rust/library"), Into::into);
    let installed = rustlib.join(TARGET).exists();
    ensure!(
        installed || source.exists(),
        "run `rustup target add {TARGET}`, or set RUST_SRC_PATH to the source of this compiler's library"
    );

    // Built from source, `core` is all there is, so any use of `alloc` fails too.
    let from_source = source.exists().then_some("-Zbuild-std=core");
    let _unstable = from_source.map(|_| {
        [sh.push_env("RUSTC_BOOTSTRAP", "1"), sh.push_env("__CARGO_TESTS_ONLY_SRC_ROOT", &source)]
    });
    let packages = &CRATES.map(|name| format!("--package={name}"));
    for features in ["", "scoll/log", "scoll/defmt", "scoll/log,scoll/defmt"] {
        cmd!(sh, "cargo build --locked --release --target {TARGET} {from_source...} {packages...} --features={features}").run()?;
    }
    Ok(())
}
