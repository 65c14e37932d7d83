//! Unpacks Debian's packages. That needs no root and displaces nothing, whereas installing Debian's
//! QEMU can remove a newer `qemu-utils`.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

/// Starts the QEMU of its own name with the libraries that were unpacked beside it.
const LAUNCHER: &str = r#"#!/bin/sh
root=${0%/*}/..
LD_LIBRARY_PATH=$(printf %s: "$root"/usr/lib/*-linux-gnu* "$root"/lib/*-linux-gnu*)$root \
    exec "$root/usr/bin/${0##*/}" "$@"
"#;

/// Makes `folder` with `fill`, which runs inside it, unless an earlier run has finished that.
pub(crate) fn once(sh: &Shell, folder: &Path, fill: impl FnOnce() -> Result<()>) -> Result<()> {
    if !folder.exists() {
        let unfinished = folder.with_extension("unfinished");
        sh.remove_path(&unfinished)?;
        let _inside = sh.push_dir(sh.create_dir(&unfinished)?);
        fill()?;
        std::fs::rename(unfinished, folder)?;
    }
    Ok(())
}

/// Unpacks these packages, and no others, in the current folder.
pub(crate) fn unpack(sh: &Shell, packages: &[&str]) -> Result<()> {
    cmd!(sh, "apt-get download -qq {packages...}").run()?;
    for file in sh.read_dir(".")? {
        if file.extension().is_some_and(|extension| extension == "deb") {
            cmd!(sh, "dpkg -x {file} .").quiet().run()?;
            sh.remove_path(file)?;
        }
    }
    Ok(())
}

/// Unpacks QEMU's packages with whatever they need that is not installed, and puts a launcher for
/// each of `programs` in `launchers/`.
pub(crate) fn unpack_qemu(sh: &Shell, packages: &[&str], programs: &[&str]) -> Result<()> {
    let plan =
        cmd!(sh, "apt-get install --simulate --reinstall --no-install-recommends {packages...}")
            .read()?;
    let needed = plan.lines().filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
    unpack(sh, &Vec::from_iter(needed))?;
    programs.iter().try_for_each(|program| {
        let launcher = sh.current_dir().join("launchers").join(program);
        sh.write_file(&launcher, LAUNCHER)?;
        Ok(std::fs::set_permissions(launcher, PermissionsExt::from_mode(0o755))?)
    })
}
