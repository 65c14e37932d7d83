//! Builds and tests for other CPUs. Where the compiler's library has its source, that is built for
//! the target, so rustup need not be able to add one.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, cmd};

pub(crate) const CORTEX_M4F: &str = "thumbv7em-none-eabihf";
pub(crate) const RISC_V: &str = "riscv32imac-unknown-none-elf";
/// It has no compare-and-swap.
const CORTEX_M0: &str = "thumbv6m-none-eabi";
const ARM_LINUX: &str = "aarch64-unknown-linux-gnu";
const NO_STD_CRATES: [&str; 4] = ["scoll-core-types", "scoll-op-kernels", "scoll-topo", "scoll"];

/// Where all builds for other CPUs go. Among the host's, they would make cargo rebuild every macro
/// crate, since those watch `RUSTC_BOOTSTRAP`.
pub(crate) fn target_dir(root: &Shell) -> PathBuf {
    crate::target_dir(root).join("firmware")
}

/// A cargo command for `target`, which builds in `folder`. Built from source, a bare-metal target has `core` alone, so any
/// use of `alloc` fails too.
pub(crate) fn cargo<'s>(
    sh: &'s Shell,
    folder: &Path,
    action: &str,
    target: &str,
) -> Result<Cmd<'s>> {
    let sysroot = cmd!(sh, "rustc --print sysroot").quiet().read()?;
    let rustlib = Path::new(&sysroot).join("lib/rustlib");
    let source = sh.var_os("RUST_SRC_PATH").map_or(rustlib.join("src/rust/library"), Into::into);
    let command = cmd!(sh, "cargo {action} --release --target {target} --target-dir {folder}");
    if source.exists() {
        let library = if target.contains("-none") { "core" } else { "std" };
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

/// The firmware's images build the same crates for the larger CPUs.
pub(crate) fn bare_metal(sh: &Shell) -> Result<()> {
    let _quickly = sh.push_env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0");
    let packages = NO_STD_CRATES.map(|name| format!("--package={name}"));
    for (action, features) in [
        ("build", ""),
        ("check", "scoll/log"),
        ("check", "scoll/defmt"),
        ("check", "scoll/log,scoll/defmt"),
    ] {
        cargo(sh, &target_dir(sh), action, CORTEX_M0)?
            .args(&packages)
            .args(["--locked", "--features", features])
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
    // Only the kernels' tests run, so only what they use is worth optimising. Cargo warns that it
    // does not know the standard crates, unless it is quiet.
    let _level = sh.push_env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0");
    let optimise =
        |name, level| format!("--config=profile.release.package.{name}.opt-level={level}");
    let support =
        ["core", "alloc", "std", "compiler_builtins", "fastrand", "num-bigint", "rustc_apfloat"];
    let mut options = Vec::from(support.map(|name| optimise(name, 1)));
    // With these assertions they inline much less.
    let assert = |name| format!("--config=profile.release.package.{name}.debug-assertions=true");
    options.extend(["scoll", "scoll-capi"].map(assert));
    options.extend([optimise("scoll-op-kernels", 2), "--quiet".into(), "--locked".into()]);
    cargo(sh, &target_dir(sh), "build", ARM_LINUX)?.args(&options).run()?;
    let tests =
        ["--package=scoll-op-kernels", "--lib", "--test=kernels", "--", "--skip=does_not_compile"];
    Ok(cargo(sh, &target_dir(sh), "test", ARM_LINUX)?.args(&options).args(tests).run()?)
}
