//! The workspace's chores: `cargo xtask --help`.

mod alone;
mod cluster;
mod compare;
mod cross;
mod debian;
mod dist;
mod evidence;
mod firmware;
mod header;
mod shmem_header;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;
use xshell::{Shell, cmd};

use crate::firmware::Firmware;

/// As a wrapper of the compiler it lints what is built, so that the dependencies need no second pass.
const CLIPPY: &str = "clippy-driver";

/// Chores for the scoll workspace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Checks the format, and runs clippy and rustdoc with warnings denied
    Lint(Crates),
    /// Runs the tests
    Test(Crates),
    /// Lays out the command, the C library, its header and wrappers in target/dist, and archives them
    Dist(dist::Arguments),
    /// Runs jobs of real processes: on each transport, across hosts, under launchers and with faults
    TestCluster(cluster::Arguments),
    /// Checks each published crate: its features, its package, and its use from outside the checkout
    Alone(alone::Arguments),
    #[command(flatten)]
    Evidence(evidence::Task),
    /// Runs the bare-metal images and the C example under QEMU, and prints their sizes
    Firmware,
    /// Runs clippy on the firmware's workspace, for the host and for both boards
    LintFirmware,
    /// Builds the kernels and trees as a static library for C firmware, with its header
    CLibrary(firmware::Library),
    /// Builds the no_std crates for a Cortex-M0, with no allocator
    BareMetal,
    /// Builds the workspace for AArch64, and tests the kernels under qemu-aarch64-static
    TestArm,
    /// Compares scoll's speed with that of installed MPI or OpenSHMEM libraries
    Compare(Box<compare::Arguments>),
}

#[derive(clap::Args)]
struct Crates {
    /// Includes transport-verbs, which needs the RDMA headers, cmake and libclang
    #[arg(long)]
    verbs: bool,
}

impl Crates {
    fn flag(&self) -> Option<&'static str> {
        if !self.verbs {
            eprintln!(
                "skipped: transport-verbs, which needs the RDMA headers; --verbs includes it"
            );
        }
        self.verbs.then_some("--workspace")
    }
}

/// Where cargo puts what it builds.
fn target_dir(sh: &Shell) -> PathBuf {
    sh.current_dir().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

fn lint(sh: &Shell, crates: Option<&str>) -> Result<()> {
    for workspace in ["Cargo.toml", "scoll/firmware/Cargo.toml"] {
        cmd!(sh, "cargo fmt --all --check --manifest-path {workspace}").run()?;
    }
    let features = if crates.is_some() { "--all-features" } else { "--features=scoll-xtask/rank" };
    cmd!(sh, "cargo clippy --locked {crates...} --all-targets {features} -- -D warnings").run()?;
    // In the workspace the runtime turns on features that firmware leaves off.
    cmd!(sh, "cargo clippy --locked --package scoll -- -D warnings").run()?;
    Ok(cmd!(sh, "cargo doc --locked {crates...} --no-deps")
        .env("RUSTDOCFLAGS", "-D warnings")
        .run()?)
}

fn test(sh: &Shell, crates: &Crates) -> Result<()> {
    cmd!(sh, "cargo test --locked").run()?;
    if crates.flag().is_some() {
        cmd!(sh, "cargo test --locked --package scoll-transport-verbs").run()?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let task = Task::parse();
    let sh = Shell::new()?;
    sh.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap_or(Path::new(".")));
    match task {
        Task::Lint(crates) => lint(&sh, crates.flag()),
        Task::Test(crates) => test(&sh, &crates),
        Task::Dist(arguments) => {
            dist::run(&sh, &arguments).map(|prefix| println!("{}", prefix.display()))
        }
        Task::TestCluster(arguments) => cluster::suite(&sh, &arguments),
        Task::Alone(arguments) => alone::check(&sh, &arguments),
        Task::Evidence(task) => evidence::run(&sh, &task),
        Task::Firmware => Firmware::enter(&sh).test(),
        Task::LintFirmware => Firmware::enter(&sh).lint(),
        Task::CLibrary(library) => {
            Firmware::enter(&sh).c_library(&library).map(|folder| println!("{}", folder.display()))
        }
        Task::BareMetal => cross::bare_metal(&sh),
        Task::Compare(arguments) => compare::run(&sh, &arguments),
        Task::TestArm => cross::test_arm(&sh),
    }
}
