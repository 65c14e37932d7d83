//! Makes programs that were built for the MPI standard ABI load scoll's library.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use elf::abi::{DT_NEEDED, DT_RPATH};
use elf::endian::AnyEndian;

const LIBRARY: &str = "libmpi_abi.so.1";

/// The variables that ranks need, if this command lies in a prefix with the library.
pub(super) fn environment(command: &[OsString]) -> Result<Vec<(&'static str, OsString)>> {
    let own = env::current_exe().context("finding the scoll command")?;
    let Some(folder) = own.ancestors().nth(2).map(|prefix| prefix.join("lib")) else {
        return Ok(Vec::new());
    };
    let library = folder.join(LIBRARY);
    if !library.is_file() {
        return Ok(Vec::new());
    }
    let list = |variable| env::var_os(variable).filter(|list| !list.is_empty());
    let join = |parts: [Option<OsString>; 2]| {
        Vec::from_iter(parts.into_iter().flatten()).join(":".as_ref())
    };
    let mut variables =
        vec![("LD_LIBRARY_PATH", join([Some(folder.into()), list("LD_LIBRARY_PATH")]))];
    // Only preloading beats a program's DT_RPATH. It is not the rule, as it also hides profilers
    // that are linked as libraries. The program may follow a tool such as `env` or `gdb`.
    let first = env::split_paths(&list("PATH").unwrap_or_default())
        .map(|folder| folder.join(&command[0]))
        .find(|path| path.is_file());
    if command
        .iter()
        .map(PathBuf::from)
        .chain(first)
        .any(|path| has_fixed_library(&path) == Some(true))
    {
        ensure!(
            !library.to_string_lossy().contains([' ', ':']),
            "the program names its own MPI library, and {} cannot replace that: move scoll to a path with no space or colon",
            library.display()
        );
        variables.push(("LD_PRELOAD", join([list("LD_PRELOAD"), Some(library.into())])));
    }
    Ok(variables)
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
