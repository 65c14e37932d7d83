//! Lays out a prefix with the command, the C library, and what an MPI is expected to come with.
//! Nothing in it names its own path, so it works wherever it is moved or unpacked.

use std::os::unix::fs::symlink;
use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

const LIBRARY: &str = "libmpi_abi.so";
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args, Default)]
pub(crate) struct Arguments {
    /// Includes the verbs transport, which needs the RDMA headers, cmake and libclang
    #[arg(long)]
    verbs: bool,
    /// Uses the tests' build, which is quick to make and slow to run, and lays it out in target/debug
    #[arg(long, conflicts_with = "verbs")]
    debug: bool,
}

/// Returns the folder of what it has built, and the one that the prefix belongs in.
fn build(sh: &Shell, arguments: &Arguments) -> Result<(PathBuf, PathBuf)> {
    let target = crate::target_dir(sh);
    if arguments.debug {
        // With a test among the targets, the dependencies have the features of `cargo test`.
        cmd!(sh, "cargo build --locked --lib --bins --test dist").run()?;
        return Ok((target.join("debug"), target.join("debug")));
    }
    let verbs = arguments.verbs.then_some("--features=scoll-cli/verbs,scoll-capi/verbs");
    cmd!(
        sh,
        "cargo build --locked --profile shipped --package scoll-cli --package scoll-capi {verbs...}"
    )
    .run()?;
    Ok((target.join("shipped"), target))
}

/// Returns the prefix. Its archive lies beside it.
pub(crate) fn run(sh: &Shell, arguments: &Arguments) -> Result<PathBuf> {
    let (built, target) = build(sh, arguments)?;
    let prefix = target.join("dist");
    // A running job keeps the old files, which writing over them would corrupt.
    sh.remove_path(&prefix)?;
    let (bin, lib) = (sh.create_dir(prefix.join("bin"))?, sh.create_dir(prefix.join("lib"))?);
    sh.copy_file(built.join("scoll"), &bin)?;
    sh.copy_file("runtime/capi/wrappers/mpicc", &bin)?;
    for link in ["mpicxx", "mpic++", "oshcc", "oshcxx", "oshc++"] {
        symlink("mpicc", bin.join(link))?;
    }
    for link in ["mpiexec", "mpirun", "oshrun"] {
        symlink("scoll", bin.join(link))?;
    }
    sh.copy_file(built.join(LIBRARY), lib.join(format!("{LIBRARY}.1")))?;
    for link in [LIBRARY, "libshmem.so"] {
        symlink(format!("{LIBRARY}.1"), lib.join(link))?;
    }
    sh.write_file(lib.join("pkgconfig/scoll.pc"), pkg_config())?;
    for name in ["mpi", "mpi-c", "mpi-cxx", "shmem"] {
        symlink("scoll.pc", lib.join(format!("pkgconfig/{name}.pc")))?;
    }
    sh.write_file(prefix.join("include/mpi.h"), crate::header::generate())?;
    for (name, text) in crate::shmem_header::generate() {
        sh.write_file(prefix.join("include").join(name), text)?;
    }
    let documents = sh.create_dir(prefix.join("share/doc/scoll"))?;
    for document in ["README.md", "LICENSE-APACHE", "LICENSE-MIT"] {
        sh.copy_file(document, &documents)?;
    }

    let name = format!("scoll-{VERSION}-{}-linux", std::env::consts::ARCH);
    let (archive, rename) = (target.join(format!("{name}.tar.gz")), format!("s/^dist/{name}/S"));
    cmd!(
        sh,
        "tar -czf {archive} -C {target} --transform {rename} --sort=name --owner=0 --group=0 dist"
    )
    .run()?;
    Ok(prefix)
}

fn pkg_config() -> String {
    format!(
        "prefix=${{pcfiledir}}/../..
includedir=${{prefix}}/include
libdir=${{prefix}}/lib

Name: scoll
Description: The MPI 5 standard ABI on scoll
Version: {VERSION}
Cflags: -I${{includedir}}
Libs: -L${{libdir}} -Wl,-rpath,${{libdir}} -lmpi_abi
"
    )
}
