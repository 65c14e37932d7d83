//! Programs that are built and run with nothing but what `cargo xtask dist` lays out.

mod compare;
mod launch;
mod mpi;
mod peer;
mod shmem;
mod standard;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/dist/c");

/// The prefix that `DIST_PREFIX` names, or else one that is laid out of the tests' own build.
fn prefix() -> &'static Path {
    static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
        let (sh, xtask) = (Shell::new().unwrap(), env!("CARGO_BIN_EXE_scoll-xtask"));
        sh.var("DIST_PREFIX").or_else(|_| cmd!(sh, "{xtask} dist --debug").read()).unwrap().into()
    });
    &PREFIX
}

/// A shell in a new folder, which lasts as long as the second result.
fn workshop() -> Result<(Shell, tempfile::TempDir)> {
    let (sh, folder) = (Shell::new()?, tempfile::tempdir()?);
    sh.change_dir(folder.path());
    // Cargo points it at its own builds, which have a library of the same name.
    sh.set_var("LD_LIBRARY_PATH", "");
    Ok((sh, folder))
}

/// Runs a job of a program that ends as `check.h` says.
fn assert_passes(job: Cmd<'_>, ranks: usize) -> Result<()> {
    let output = job.read()?;
    let mut lines = Vec::from_iter(output.lines());
    lines.sort_unstable_by_key(|line| (line.len(), *line));
    assert_eq!(lines, Vec::from_iter((0..ranks).map(|rank| format!("{rank} of {ranks}"))), "{job}");
    Ok(())
}

/// Says so past the test harness, which would hide it. Returns false. `.ci/run` installs every
/// tool, and sets `NO_SKIPS` so that a missing one is a failure.
fn skip(what: &str) -> bool {
    assert!(std::env::var_os("NO_SKIPS").is_none(), "this must not be skipped: {what}");
    _ = std::io::Write::write_all(&mut std::io::stderr(), format!("skipped: {what}\n").as_bytes());
    false
}
