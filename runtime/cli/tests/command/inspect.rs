//! `info`, `explain`, `topo`, `bench` and `tune`, and the log lines.

use scoll_runtime::scoll::Collective;

use crate::{assert_has, fails, outcome, scoll, succeeds};

#[test]
fn info_lists_every_setting_with_its_value_and_the_manual_has_them() {
    let info = succeeds(scoll("info").envs([
        ("SCOLL_COLL", "^Tuned"),
        ("SCOLL_OP", "scalar"),
        ("SCOLL_COLL_BASIC_PRIORITY", " 7"),
    ]));
    assert_has(
        &info,
        &[
            "tuned   left out",
            "scalar  serves 203",
            "shm ",
            "SCOLL_COLL_BASIC_PRIORITY=7 ",
            "SCOLL_SCRATCH=1MiB ",
        ],
    );
    let manual = include_str!("../../../../docs/settings.md");
    for (name, _) in info.lines().filter_map(|line| line.trim().split_once('=')) {
        assert_has(manual, &[&format!("`{name}`")]);
    }
    assert_has(
        &outcome(scoll("info").env("SCOLL_ALGOS", "x")).stderr,
        &["SCOLL_ALGOS is not a setting"],
    );
    fails(scoll("info").env("SCOLL_ALGO", "bcast:star"), 1, "use basic_linear, chain, pipeline");
}

#[test]
fn explain_names_what_then_runs() {
    let cases = [
        ("SCOLL_COLL", "", "split", "shared"),
        ("SCOLL_COLL", "^shared", "pairwise", "tuned"),
        ("SCOLL_ALGO", "allreduce:ring", "ring", "tuned"),
    ];
    for (name, value, algorithm, component) in cases {
        let text = succeeds(scoll("explain AllReduce -n 12 --bytes 1MiB").env(name, value));
        assert_has(
            &text,
            &[
                &format!("runs {algorithm} of the {component} component: "),
                "basic   priority 10  is not reached",
            ],
        );
        let log = outcome(
            scoll("bench allreduce -n 12 --bytes 1MiB --milliseconds 1")
                .envs([(name, value), ("SCOLL_VERBOSE", "12")]),
        )
        .stderr;
        assert_has(&log, &[&format!("allreduce(262144 x f32, sum) runs {algorithm}")]);
    }
    assert_has(
        &succeeds(
            scoll("explain allreduce -n 12 --bytes 1m --type i32").env("SCOLL_COLL", "^shared"),
        ),
        &["runs ring"],
    );
    assert_has(
        &succeeds(scoll("explain barrier -n 3").env("SCOLL_ALGO", "barrier:two_proc")),
        &["two_proc, which cannot run this call"],
    );
    fails(&mut scoll("explain allreduce --op xor"), 1, "xor cannot reduce elements of type f32");
    fails(&mut scoll("explain sum"), 2, "use allgather, allgatherv");
}

#[test]
fn the_log_shows_selection_calls_and_messages_by_level() {
    let log = |level| {
        outcome(
            scoll("bench bcast --bytes 8 --milliseconds 1")
                .envs([("SCOLL_VERBOSE", level), ("SCOLL_COLL", "^shared")]),
        )
        .stderr
    };
    assert_eq!(log("9"), "");
    let selection = log("10");
    assert_has(
        &selection,
        &[
            "shared is left out",
            "tuned offers priority 30",
            "- start() intra team 0 rank 1 call 1: bcast(8 bytes, root 1)",
        ],
    );
    assert!(!selection.contains(" runs ") && selection.lines().all(|line| line.contains(".rs:")));
    assert!(!log("12").contains("8 bytes to 0"));
    assert_has(&log("14"), &["call 1: 8 bytes to 0"]);
}

#[test]
fn topo_draws_each_format() {
    let dot = succeeds(&mut scoll("topo knomial -n 10 --radix 3 --format dot"));
    let edges = Vec::from_iter(
        dot.lines()
            .filter(|line| line.contains("->"))
            .map(|line| line.replace([' ', ';', '-'], "")),
    );
    assert_eq!(edges.join(" "), "0>9 0>3 0>6 0>1 0>2 3>4 3>5 6>7 6>8");
    let text = succeeds(&mut scoll("topo Chain -n 6 --root 4"));
    assert_eq!(
        text.lines().nth(4),
        Some("4 chain root 4 fanout 2 nextsize 2 prev none [0] 5 [1] 2")
    );
    for shape in ["kary", "binomial", "in-order-binomial", "knomial", "chain", "in-order-binary"] {
        let svg = succeeds(&mut scoll(&format!("topo {shape} -n 13 --format svg")));
        let svg = roxmltree::Document::parse(&svg).unwrap();
        let circles = svg.descendants().filter(|node| node.has_tag_name("circle"));
        let places = std::collections::HashSet::<_>::from_iter(
            circles.map(|node| (node.attribute("cx"), node.attribute("cy"))),
        );
        assert_eq!(
            (places.len(), svg.descendants().filter(|node| node.has_tag_name("line")).count()),
            (13, 12)
        );
    }
    fails(&mut scoll("topo kary --fanout 33"), 1, "use 1 to 32");
    fails(&mut scoll("topo binomial --root 8"), 1, "root 8 is out of range");
}

#[test]
fn bench_writes_a_table_json_and_a_plot() {
    let folder = tempfile::tempdir().unwrap();
    let mut bench =
        scoll("bench all -n 3 --bytes 0,1001,70k --milliseconds 1 --json out.json --svg out.svg");
    let table = succeeds(bench.current_dir(&folder));
    assert_eq!(table.lines().count(), 1 + 16 * 3 + 1 + 1);
    let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();
    let report: serde_json::Value = serde_json::from_str(&read("out.json")).unwrap();
    let row = &report["results"][1];
    assert_eq!(
        (&report["ranks"], &row["collective"], &row["bytes"]),
        (&3.into(), &"allgather".into(), &1004.into())
    );
    let [time, rate] =
        ["microseconds", "megabytes_per_second"].map(|key| row[key].as_f64().unwrap());
    assert!((time * rate - 1004.0).abs() < 1e-6);
    let plot = read("out.svg");
    let labels = String::from_iter(
        roxmltree::Document::parse(&plot).unwrap().descendants().filter_map(|node| node.text()),
    );
    assert_has(
        &labels,
        &Vec::from_iter(Collective::ALL.iter().map(|collective| collective.name())),
    );

    assert!(succeeds(&mut scoll("bench barrier --milliseconds 1 --json -")).starts_with('{'));
    fails(
        &mut scoll("bench --json /no/such/folder/out.json"),
        1,
        "cannot write /no/such/folder/out.json",
    );
    fails(&mut scoll("bench alltoall -n 64 --bytes 1g"), 1, "use smaller sizes or fewer ranks");
}

#[test]
fn bench_measures_the_patterns_of_applications() {
    let table = succeeds(&mut scoll("bench --patterns -n 3 --bytes 0,70k --milliseconds 1"));
    assert_eq!(table.lines().filter(|line| line.contains(" 71680 ")).count(), 6, "{table}");
    let json = succeeds(&mut scoll("bench --patterns halo --bytes 8 --milliseconds 1 --json -"));
    assert!(json.contains(r#""pattern": "halo""#) && !json.contains("burst"), "{json}");
    fails(&mut scoll("bench --patterns burst --bytes 1g"), 1, "use smaller sizes or fewer ranks");
}

#[test]
fn bench_checks_other_types_and_operators_and_sweeps() {
    for words in [
        "-n 5 --type i8 --op prod --read-result",
        "-n 9 --type bf16 --unchanged-input",
        "-n 2 --type complex_f64 --op prod",
        "-n 3 --type u64 --op logical_xor",
        "-n 1 --type f64 --op min",
    ] {
        succeeds(&mut scoll(&format!("bench all --bytes 1,3001 --milliseconds 1 {words}")));
    }
    fails(&mut scoll("bench bcast --op xor"), 1, "xor cannot reduce elements of type f32");
    fails(&mut scoll("bench --type long_double"), 1, "cannot measure long_double");

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tuning.toml");
    std::fs::write(
        &path,
        "version = 1\n[[rule]]\ncollective = 'bcast'\nalgorithm = 'chain'\nmax_bytes = 1100\n",
    )
    .unwrap();
    let mut sweep = scoll("bench bcast --sweep --bytes 1k,2k --milliseconds 1");
    let table = succeeds(sweep.env("SCOLL_TUNING", path));
    let line = |bytes| table.lines().find(|line| line.split_whitespace().nth(1) == Some(bytes));
    assert_has(line("1100").unwrap(), &["tuned chain"]);
    assert_has(line("1104").unwrap(), &["shared "]);
    assert_has(&table, &["cliffs found: "]);
}

#[test]
fn tune_writes_a_file_that_loads_and_a_rule_takes_effect() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("scoll-tuning.toml");
    assert_has(
        &succeeds(scoll("tune -n 3 --max-bytes 128 --milliseconds 1").current_dir(&folder)),
        &["set SCOLL_TUNING to scoll-tuning.toml"],
    );
    assert!(std::fs::read_to_string(&path).unwrap().starts_with("version = 1\n"));
    succeeds(scoll("bench all -n 3 --bytes 8,128 --milliseconds 1").env("SCOLL_TUNING", &path));

    std::fs::write(&path, "version = 1\n[[rule]]\ncollective = 'allreduce'\nalgorithm = 'ring'\nmax_bytes = '1k'\nmax_ranks = 5\n").unwrap();
    let explain =
        |words| succeeds(scoll(&format!("explain allreduce {words}")).env("SCOLL_TUNING", &path));
    assert_has(
        &explain("-n 5 --bytes 1k --type i32"),
        &["runs ring of the tuned component: a tuning rule names it"],
    );
    for words in ["-n 5 --bytes 1k", "-n 6 --bytes 1k --type i32", "-n 5 --bytes 1028 --type i32"] {
        assert_has(&explain(words), &["of the shared component"]);
    }
    fails(&mut scoll("tune -n 1"), 1, "use -n 2 or more");
}
