//! Builds and tests for other CPUs. Where the compiler's library has its source, that is built for
//! the target, so rustup need not be able to add one.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, cmd};

const BARE_METAL: &str = "thumbv7em-none-eabihf";
const ARM_LINUX: &str = "aarch64-unknown-linux-gnu";
const NO_STD_CRATES: [&str; 4] = ["scoll-core-types", "scoll-op-kernels", "scoll-topo", "scoll"];

/// A cargo command for `target`, which has the standard crates `library` and no others.
fn cargo<'s>(sh: &'s Shell, action: &str, target: &str, library: &str) -> Result<Cmd<'s>> {
    let sysroot = cmd!(sh, "rustc --print sysroot").read()?;
    let rustlib = Path::new(&sysroot).join("lib/rustlib");
    let source = sh.var_os("RUST_SRC_PATH").map_or(rustlib.join("src/rust/library"), Into::into);
    let command = cmd!(sh, "cargo {action} --locked --release --target {target}");
    if source.exists() {
        let unstable =
            command.env("RUSTC_BOOTSTRAP", "1").env("__CARGO_TESTS_ONLY_SRC_ROOT", source);
        return Ok(unstable.arg(format!("-Zbuild-std={library}")));
    }
    ensure!(
        rustlib.join(target).exists(),
        "run `rustup target add {target}`, or set RUST_SRC_PATH to the source of this compiler's library"
    );
    Ok(command)
}

/// Built from source, `core` is all there is, so any use of `alloc` fails too.
pub(crate) fn bare_metal(sh: &Shell) -> Result<()> {
    for features in ["", "scoll/log", "scoll/defmt", "scoll/log,scoll/defmt"] {
        let packages = NO_STD_CRATES.map(|name| format!("--package={name}"));
        cargo(sh, "build", BARE_METAL, "core")?
            .args(packages)
            .arg(format!("--features={features}"))
            .run()?;
    }
    Ok(())
}

/// What must not compile is the same on every CPU, and is left to the host's tests.
pub(crate) fn test_arm(sh: &Shell) -> Result<()> {
    let _linker =
        sh.push_env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc");
    let _runner = sh.push_env(
        "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER",
        "qemu-aarch64-static -L /usr/aarch64-linux-gnu",
    );
    let tests = ["--package=scoll-op-kernels", "--test=kernels", "--", "--skip=does_not_compile"];
    Ok(cargo(sh, "test", ARM_LINUX, "std")?.args(tests).run()?)
}
