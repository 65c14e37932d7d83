//! The checks that need a build of their own: the model checker and the fuzzer.

use anyhow::Result;
use xshell::{Shell, cmd};

const FUZZ_TARGETS: [&str; 4] = ["wire", "handshake", "launcher", "settings"];
/// What `cargo fuzz` passes, without the sanitizers that need a nightly compiler.
const COVERAGE: &str = "--cfg fuzzing -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
                        -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
                        -Cllvm-args=-sanitizer-coverage-trace-compares";

#[derive(clap::Subcommand)]
pub(crate) enum Task {
    /// Model-checks the protocols in shared memory
    Loom,
    /// Fuzzes each parser, which needs a C++ compiler
    Fuzz {
        /// How long each target runs
        #[arg(long, default_value_t = 10)]
        seconds: u64,
        /// The targets [default: all]
        #[arg(value_parser = FUZZ_TARGETS)]
        targets: Vec<String>,
    },
}

pub(crate) fn run(sh: &Shell, task: &Task) -> Result<()> {
    match task {
        Task::Loom => loom(sh),
        Task::Fuzz { seconds, targets } => fuzz(sh, *seconds, targets),
    }
}

fn loom(sh: &Shell) -> Result<()> {
    let _flags = sh.push_env("RUSTFLAGS", "--cfg loom -D warnings");
    // The models are short, so the build is most of the time.
    let _speed = sh.push_env("CARGO_PROFILE_DEV_OPT_LEVEL", "0");
    let _folder = sh.push_env("CARGO_TARGET_DIR", crate::target_dir(sh).join("loom"));
    let _lints = sh.push_env("RUSTC_WORKSPACE_WRAPPER", crate::CLIPPY);
    Ok(cmd!(sh, "cargo test --locked --package scoll-shm --lib models").run()?)
}

fn fuzz(sh: &Shell, seconds: u64, chosen: &[String]) -> Result<()> {
    let (folder, host) =
        (crate::target_dir(sh).join("fuzz"), cmd!(sh, "rustc --print host-tuple").read()?);
    let _inside = sh.push_dir("runtime/fuzz");
    cmd!(sh, "cargo fmt --check").run()?;
    // A short run would spend most of its time on an optimised build.
    let _speed = sh.push_env("CARGO_PROFILE_DEV_OPT_LEVEL", if seconds < 60 { "0" } else { "2" });
    // With a target named, build scripts are not instrumented.
    cmd!(sh, "cargo build --locked --target {host} --target-dir {folder}")
        .env("RUSTFLAGS", COVERAGE)
        .run()?;
    let (program, seconds) = (folder.join(host).join("debug/scoll-fuzz"), seconds.to_string());
    for target in FUZZ_TARGETS
        .into_iter()
        .filter(|target| chosen.is_empty() || chosen.iter().any(|one| one == target))
    {
        let corpus = sh.create_dir(folder.join("corpus").join(target))?;
        let options = [
            "-dict=words",
            "-max_len=8192",
            "-timeout=20",
            "-rss_limit_mb=1024",
            "-verbosity=0",
            "-print_funcs=0",
            "-print_final_stats=1",
        ];
        cmd!(
            sh,
            "{program} {options...} -max_total_time={seconds} -artifact_prefix={folder}/ {corpus}"
        )
        .env("FUZZ_TARGET", target)
        .run()?;
    }
    Ok(())
}
