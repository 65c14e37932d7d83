//! Makes programs that were built for the MPI standard ABI load scoll's library.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use elf::abi::{DT_NEEDED, DT_RPATH};
use elf::endian::AnyEndian;

const LIBRARY: &str = "libmpi_abi.so.1";

/// Adds the variables that ranks need, if this command lies in a prefix with the library. `files`
/// are the program and its arguments, since the real program may follow a tool such as `env` or `gdb`.
pub(super) fn add_to(
    environment: &mut BTreeMap<OsString, OsString>,
    mut files: impl Iterator<Item = PathBuf>,
) -> Result<()> {
    let own = env::current_exe().context("finding the scoll command")?;
    let folder = own.ancestors().nth(2).map(|prefix| prefix.join("lib"));
    let Some(folder) = folder.filter(|folder| folder.join(LIBRARY).is_file()) else {
        return Ok(());
    };
    let library = folder.join(LIBRARY);
    let mut extend = |variable: &str, path: &Path, is_first: bool| {
        let list = environment.entry(variable.into()).or_default();
        let mut parts = Vec::from_iter(Some(list.as_os_str()).filter(|list| !list.is_empty()));
        parts.insert(if is_first { 0 } else { parts.len() }, path.as_os_str());
        *list = parts.join(":".as_ref());
    };
    extend("LD_LIBRARY_PATH", &folder, true);
    // Only preloading beats a program's DT_RPATH. It is not the rule, as it also hides profilers
    // that are linked as libraries.
    if files.any(|path| has_fixed_library(&path) == Some(true)) {
        ensure!(
            !library.to_string_lossy().contains([' ', ':']),
            "the program names its own MPI library, and {} cannot replace that: move scoll to a path with no space or colon",
            library.display()
        );
        extend("LD_PRELOAD", &library, false);
    }
    Ok(())
}

/// Whether it is a program that needs the library and has a `DT_RPATH`.
fn has_fixed_library(path: &Path) -> Option<bool> {
    let file = path.is_file().then(|| File::open(path).ok())??;
    let mut program = elf::ElfStream::<AnyEndian, _>::open_stream(file).ok()?;
    let entries = Vec::from_iter(program.dynamic().ok()??.iter());
    entries.iter().find(|entry| entry.d_tag == DT_RPATH)?;
    let (_, names) = program.dynamic_symbol_table().ok()??;
    let mut needed = entries.iter().filter(|entry| entry.d_tag == DT_NEEDED);
    Some(needed.any(|entry| names.get(entry.d_val() as usize).is_ok_and(|name| name == LIBRARY)))
}
