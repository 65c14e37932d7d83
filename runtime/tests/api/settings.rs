//! Settings and tuning files, as people type them.

use std::io::Write;

use scoll_runtime::settings::tuning;
use scoll_runtime::{Config, Result};

use crate::assert_says;

fn rules(name: &str, value: &str) -> Result<String> {
    Ok(tuning::render(Config::new().set(name, value).resolve()?.framework().rules().as_slice()))
}

fn load(text: impl AsRef<[u8]>) -> Result<String> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(text.as_ref()).unwrap();
    rules("SCOLL_TUNING", file.path().to_str().unwrap())
}

/// A file of format version 1, which every later release must read.
const VERSION_1: &str = r#"version = 1

[[rule]]
collective = "bcast"
algorithm = "chain:fanout=2:segment=8192"
min_ranks = 4
max_ranks = 16
min_bytes = 65536
max_bytes = 1048576
shared_memory = false

[[rule]]
collective = "reduce_scatter"
algorithm = "circulant"
"#;

#[test]
fn a_tuning_file_means_the_same_however_it_is_typed() {
    assert_eq!(load(VERSION_1).unwrap(), VERSION_1);
    assert_eq!(load(format!("\u{feff}{}", VERSION_1.replace('\n', " \r\n"))).unwrap(), VERSION_1);
    assert_eq!(load(VERSION_1.to_uppercase().replace("FALSE", "'No'")).unwrap(), VERSION_1);
    let loose = VERSION_1
        .replace("= 65536", "= '64k'")
        .replace("1048576", "\"1 MiB\" # a comment")
        .replace("8192", "8KiB");
    assert_eq!(load(loose.replace("reduce_scatter", " Reduce-Scatter ")).unwrap(), VERSION_1);
}

#[test]
fn a_bad_tuning_file_gives_its_line() {
    let faults = [
        ("version = 1", "version = 2\nnew = 1", "line 1: this scoll reads version 1, not 2"),
        ("version = 1", "", "must start with `version = 1`"),
        ("\"bcast\"", "\"bcast", "line 4: "),
        (
            "\"bcast\"",
            "\"broadcast\"",
            "line 4: \"broadcast\" is not a known collective: use allgather, ",
        ),
        ("fanout=2", "fanout=99", "line 5: chain: a fanout of 99 is out of range"),
        ("min_ranks = 4", "min_rank = 4", "line 6: \"min_rank\" is not a known key"),
        ("min_ranks = 4", "min_ranks = -4", "line 6: \"-4\" is not a whole number"),
        ("min_ranks = 4", "min_ranks = 40", "line 3: a minimum of this rule is above its maximum"),
        ("= 65536", "= 'lots'", "line 8: \"lots\" is not a size"),
        ("algorithm = \"circulant\"", "", "line 12: this rule has no algorithm"),
        ("circulant", "chain", "line 14: \"chain\" is not a known algorithm of reduce_scatter"),
    ];
    for (good, bad, message) in faults {
        assert_says(load(VERSION_1.replace(good, bad)), message);
    }
    assert_says(
        load(format!(
            "version = 1\n{}",
            "[[rule]]\ncollective='scan'\nalgorithm='linear'\n".repeat(129)
        )),
        "line 386: too many rules",
    );
    assert_says(load([0xff, 0xfe, b'v', 0]), "UTF-8");
    assert_says(rules("SCOLL_TUNING", "/dev/zero"), "at most 1 MiB");
    assert_says(rules("SCOLL_TUNING", "/no/such.toml"), "SCOLL_TUNING=/no/such.toml: cannot read");
}

#[test]
fn forced_algorithms_are_read_loosely_and_unknown_ones_list_the_known() {
    let clean = rules("SCOLL_ALGO", "allreduce:ring,bcast:knomial:fanout=3").unwrap();
    assert!(clean.contains("\"ring\"") && clean.contains("\"knomial:fanout=3\""));
    assert_eq!(
        rules("scoll_algo", " AllReduce : Ring , bcast:KNOMIAL: radix = 3,\r\n").unwrap(),
        clean
    );
    assert!(
        rules("SCOLL_ALGO", "reduce:in-order_binary,allgather:bruck-k-fanout,allgatherv:default")
            .is_ok()
    );
    let faults = [
        (
            "allreduce:rings",
            "\"rings\" is not a known algorithm of allreduce: use basic_linear, nonoverlapping, recursive_doubling, ring,",
        ),
        ("ring", "as in allreduce:ring"),
        ("gatherv:linear", "gatherv has no algorithms to choose from"),
        ("scan:linear,scan:linear", "scan is named twice"),
        ("allreduce:ring:segment=1k", "has no segment size"),
    ];
    for (value, message) in faults {
        assert_says(rules("SCOLL_ALGO", value), message);
    }
}

#[test]
fn other_bad_settings_say_what_would_be_right() {
    assert_says(
        rules("SCOLL_COLL", "^tunned"),
        "\"tunned\" is not a known component: use basic, tuned, hier, shared, trace",
    );
    assert_says(rules("SCOLL_OP", "sse"), "use scalar, avx2, avx512, neon");
    assert_says(rules("SCOLL_OP_AVX2_MIN_BYTES", "some"), "is not a size");
    assert_says(rules("SCOLL_COLL_BASIC_PRIORITY", "high"), "is not a whole number");
    assert_says(rules("SCOLL_SCRATCH", "64"), "use 1KiB to 1GiB");
    assert_says(rules("SCOLL_TRANSPORT", "pigeon"), "use auto, shm");
    assert_says(
        Config::new().set("SCOLL_COLL", "^tuned").set("SCOLL_ALGO", "scan:linear").resolve(),
        "which SCOLL_COLL leaves out",
    );
    assert_says(
        Config::new().set("SCOLL_COLL", "tuned").threads(2, |_| Ok(())),
        "no selected component provides alltoallw",
    );
}

#[test]
fn the_least_scratch_memory_is_enough() {
    for components in ["", "^shared", "basic"] {
        let config = Config::new().set("SCOLL_SCRATCH", "1k").set("SCOLL_COLL", components);
        config
            .threads(5, |world| crate::collectives::check::<crate::model::Matrices>(&world, &[700]))
            .unwrap();
    }
}
