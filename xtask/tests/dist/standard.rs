//! Every function that the library provides, against what the MPI standard says of it.

#[path = "../../../runtime/capi/abi/tables.rs"]
mod tables;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use xshell::cmd;

use crate::{SOURCES, assert_passes, prefix, workshop};

/// Each program is built for the plain functions, and for their large-count forms.
const FORMS: [&str; 2] = ["-ULARGE", "-DLARGE"];

fn source(topic: &str) -> PathBuf {
    format!("{SOURCES}/standard/{topic}.c").into()
}

fn check(topic: &str) -> Result<()> {
    let (prefix, source, (sh, _folder)) = (prefix(), source(topic), workshop()?);
    for (form, transport) in FORMS.into_iter().zip(["shm", "tcp"]) {
        cmd!(sh, "{prefix}/bin/mpicc -Wall -Wextra -Werror -pthread {form} {source}").run()?;
        let job = cmd!(sh, "{prefix}/bin/mpiexec -n 4 ./a.out");
        assert_passes(job.env("SCOLL_TRANSPORT", transport), 4)?;
    }
    if topic == "environment" {
        let aborted = cmd!(sh, "{prefix}/bin/mpiexec -n 4 ./a.out abort").ignore_status();
        assert_eq!(aborted.output()?.status.code(), Some(17));
    }
    Ok(())
}

macro_rules! topics {
    ($($topic:ident)*) => {
        pub(crate) const TOPICS: &[&str] = &[$(stringify!($topic)),*];
        $(
            #[test]
            fn $topic() -> Result<()> {
                check(stringify!($topic))
            }
        )*
    };
}

topics!(attributes collectives datatypes environment groups point_to_point requests topologies);

/// It goes by the programs' undefined symbols, so a name in a comment does not count.
#[test]
fn some_program_calls_every_provided_function() -> Result<()> {
    let (prefix, (sh, _folder)) = (prefix(), workshop()?);
    let mut called = BTreeSet::new();
    for (source, form) in TOPICS.iter().flat_map(|topic| FORMS.map(|form| (source(topic), form))) {
        cmd!(sh, "{prefix}/bin/mpicc {form} -c {source} -o program.o").quiet().run()?;
        let symbols = cmd!(sh, "nm -u program.o").read()?;
        called.extend(symbols.split_whitespace().map(String::from));
    }
    let sections = tables::functions();
    let provided = sections.iter().filter(|section| section.module.is_some());
    let names = provided.flat_map(|section| section.rows.iter().flatten());
    let names = Vec::from_iter(names.map(|function| format!("MPI_{}", function.name)));
    assert!(names.len() > 400, "only {} functions were found", names.len());
    let untested = Vec::from_iter(names.iter().filter(|name| !called.contains(*name)));
    assert!(untested.is_empty(), "call these from a program in {SOURCES}/standard: {untested:?}");
    Ok(())
}
