//! Lays out a prefix with the command, the C library and its header.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

const LIBRARY: &str = "libmpi_abi.so";

pub(crate) fn lay_out(sh: &Shell) -> Result<PathBuf> {
    cmd!(sh, "cargo build --locked --profile shipped --package scoll-cli --package scoll-capi")
        .run()?;
    let target = crate::target_dir(sh);
    let (built, prefix) = (target.join("shipped"), target.join("dist"));
    // A running job keeps the old files, which writing over them would corrupt.
    sh.remove_path(&prefix)?;
    let (bin, lib) = (sh.create_dir(prefix.join("bin"))?, sh.create_dir(prefix.join("lib"))?);
    sh.copy_file(built.join("scoll"), bin)?;
    sh.copy_file(built.join(LIBRARY), lib.join(format!("{LIBRARY}.1")))?;
    std::os::unix::fs::symlink(format!("{LIBRARY}.1"), lib.join(LIBRARY))?;
    sh.write_file(prefix.join("include/mpi.h"), crate::header::generate())?;
    Ok(prefix)
}
