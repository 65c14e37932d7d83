//! `cargo xtask compare`, with scoll as its own peer. The benchmarks check every result.

use anyhow::Result;
use xshell::cmd;

use crate::{prefix, workshop};

#[test]
fn every_suite_runs_and_is_reported() -> Result<()> {
    let (prefix, xtask, (sh, _folder)) = (prefix(), env!("CARGO_BIN_EXE_scoll-xtask"), workshop()?);
    let peer = format!("basic='{}' SCOLL_COLL=basic", prefix.display());
    let suites = [
        ("--suite patterns -n 3", 11),
        ("--suite collectives -n 3 --type i32 --op xor --unchanged-input", 10),
        ("--suite uneven -n 5 --type f64 --read-result --tcp", 5),
        ("--suite kernels", 10),
        ("--suite shmem -n 3", 5),
    ];
    for (options, rows) in suites {
        cmd!(
            sh,
            "{xtask} compare {peer} --scoll {prefix} --bytes 8,3000 --rounds 1 --milliseconds 1"
        )
        .args(options.split(' ').chain(["--markdown", "table.md", "--svg", "plot.svg"]))
        .read()?;
        let (table, plot) = (sh.read_file("table.md")?, sh.read_file("plot.svg")?);
        assert_eq!(table.lines().filter(|line| line.contains("x) |")).count(), rows, "{table}");
        assert!(plot.contains("Peers: basic") && plot.contains("3000 B"), "{plot}");
    }
    Ok(())
}
