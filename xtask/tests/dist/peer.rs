//! Comparisons with MPICH's standard ABI, in the prefix that `MPICH_PREFIX` names.

use std::collections::BTreeSet;

use anyhow::Result;
use xshell::cmd;

use crate::{SOURCES, assert_passes, prefix, skip, workshop};

fn mpich() -> Option<String> {
    let prefix = std::env::var("MPICH_PREFIX").ok();
    (prefix.is_some() || skip("a comparison with MPICH 5, whose prefix MPICH_PREFIX must name"))
        .then_some(prefix?)
}

/// Prints the type of each name that a header has, and the value of each constant.
const DESCRIBE: &str = r#"#include <cstddef>
#include <cstdio>
#include <typeinfo>
#define VALUE(it) std::printf("%s %s %ld\n", #it, typeid(+it).name(), (long)it);
#define TYPE(it) std::printf("%s %s\n", #it, typeid(it *).name());
#define FUNCTION(it) std::printf("%s %s\n", #it, typeid(it).name());
int main() {
VALUE(sizeof(MPI_Status)) VALUE(offsetof(MPI_Status, MPI_SOURCE))
VALUE(offsetof(MPI_Status, MPI_TAG)) VALUE(offsetof(MPI_Status, MPI_ERROR))
"#;

#[test]
fn every_constant_type_and_function_is_as_in_mpichs_header_and_is_exported() -> Result<()> {
    let Some(mpich) = mpich() else { return Ok(()) };
    let (prefix, (sh, _folder)) = (prefix().display(), workshop()?);
    let describe = |header: &str| -> Result<BTreeSet<String>> {
        let text = cmd!(sh, "cc -E -P -dD {header}").read()?;
        let words = BTreeSet::from_iter(text.split(|c: char| !c.is_alphanumeric() && c != '_'));
        let mut program = format!("#include \"{header}\"\n{DESCRIBE}");
        for name in
            words.into_iter().filter(|word| word.starts_with("MPI_") || word.starts_with("PMPI_"))
        {
            let is_field = ["MPI_SOURCE", "MPI_TAG", "MPI_ERROR", "MPI_internal"].contains(&name);
            let is_lower = name.contains(char::is_lowercase);
            let is_tag = is_lower && (name.starts_with("MPI_ABI_") || name.ends_with("_t"));
            let is_type = name.contains("_function") || !text.contains(&format!(" {name}("));
            let kind = match (is_lower, is_type) {
                _ if is_field || is_tag || name == "MPI_H_ABI" => continue,
                (false, _) => "VALUE",
                (true, true) => "TYPE",
                (true, false) => "FUNCTION",
            };
            program += &format!("{kind}({name})\n");
        }
        sh.write_file("describe.cpp", program + "}\n")?;
        cmd!(sh, "c++ describe.cpp -o describe").run()?;
        Ok(cmd!(sh, "./describe").read()?.lines().map(String::from).collect())
    };
    let ours = describe(&format!("{prefix}/include/mpi.h"))?;
    let theirs = describe(&format!("{mpich}/include/mpi_abi.h"))?;
    assert!(ours.len() > 1500, "only {} names were found", ours.len());
    assert_eq!(Vec::from_iter(ours.symmetric_difference(&theirs)), [""; 0]);

    let prefix = prefix.to_string();
    let symbols = cmd!(sh, "nm -D --defined-only -j {prefix}/lib/libmpi_abi.so.1").read()?;
    let exported = BTreeSet::from_iter(symbols.lines().filter(|name| name.contains("MPI_")));
    let declared = theirs.iter().filter_map(|line| line.split_once(" F")).map(|(name, _)| name);
    assert_eq!(exported, BTreeSet::from_iter(declared));
    Ok(())
}

/// Both libraries must pass the same binaries, which also checks what those expect.
#[test]
fn programs_that_were_built_for_mpich_run_on_both() -> Result<()> {
    let Some(mpich) = mpich() else { return Ok(()) };
    let (prefix, (sh, _folder)) = (prefix(), workshop()?);
    sh.set_var("MPICH_CC", "cc");
    let build = |name: &str, tags: &str| {
        cmd!(
            sh,
            "{mpich}/bin/mpicc_abi -pthread {SOURCES}/{name}.c -o {name} -Wl,-rpath,{mpich}/lib,--{tags}-new-dtags"
        )
        .run()
    };
    for name in ["messages", "communicators"] {
        build(name, "enable")?;
        assert_passes(cmd!(sh, "{mpich}/bin/mpiexec -n 2 ./{name}"), 2)?;
        assert_passes(cmd!(sh, "{prefix}/bin/scoll run -n 2 ./{name}"), 2)?;
    }
    for topic in crate::standard::TOPICS {
        cmd!(
            sh,
            "{mpich}/bin/mpicc_abi -pthread {SOURCES}/standard/{topic}.c -Wl,-rpath,{mpich}/lib"
        )
        .run()?;
        assert_passes(cmd!(sh, "{mpich}/bin/mpiexec -n 4 ./a.out"), 4)?;
    }
    // This one passes only on scoll, whichever way it names MPICH's folder.
    for tags in ["enable", "disable"] {
        build("errors", tags)?;
        assert_passes(cmd!(sh, "{prefix}/bin/scoll run -n 2 env ./errors"), 2)?;
    }

    build("random_types", "enable")?;
    let ours = cmd!(sh, "{prefix}/bin/scoll run -n 1 ./random_types").read()?;
    let theirs = cmd!(sh, "{mpich}/bin/mpiexec -n 1 ./random_types").read()?;
    let differences =
        Vec::from_iter(ours.lines().zip(theirs.lines()).filter(|(a, b)| a != b).take(5));
    assert!(ours == theirs, "{differences:#?}");
    Ok(())
}
