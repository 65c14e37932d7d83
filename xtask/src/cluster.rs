//! Starts real processes, each of which checks every collective against the serial model.

use std::time::Instant;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The numbers of ranks to try [default: 1 to 9]
    #[arg(short = 'n', long, value_delimiter = ',')]
    ranks: Vec<usize>,
}

/// Each column's title, and the components that it runs on.
const COLUMNS: [(&str, &str); 3] =
    [("shared", "shared,basic"), ("tuned", "tuned,basic"), ("basic", "basic")];

pub(crate) fn suite(sh: &Shell, arguments: &Arguments) -> Result<()> {
    let programs = [
        "--bin=scoll",
        "--bin=cluster-rank",
        "--example=conjugate_gradient",
        "--features=scoll-xtask/rank",
    ];
    cmd!(sh, "cargo build --locked --release {programs...}").run()?;
    let built = crate::target_dir(sh).join("release");
    let (scoll, rank, solver) = (
        built.join("scoll"),
        built.join("cluster-rank"),
        built.join("examples/conjugate_gradient"),
    );

    println!(
        "ranks{}  conjugate gradient",
        String::from_iter(COLUMNS.map(|(title, _)| format!("  {title:<24}")))
    );
    let (mut passed, mut failed) = (0, 0);
    for ranks in
        if arguments.ranks.is_empty() { (1..=9).collect() } else { arguments.ranks.clone() }
    {
        let ranks = ranks.to_string();
        let suites = COLUMNS.map(|(_, components)| (&rank, components));
        let mut row = format!("{ranks:>5}");
        for (program, components) in suites.into_iter().chain([(&solver, "")]) {
            let start = Instant::now();
            let output =
                cmd!(sh, "{scoll} run -n {ranks} {program}").env("SCOLL_COLL", components).read();
            *(if output.is_ok() { &mut passed } else { &mut failed }) += 1;
            let cell = match &output {
                Ok(calls) if program == &rank => format!("ok {calls} calls"),
                Ok(_) => "ok".into(),
                Err(_) => "FAILED".into(),
            };
            row += &format!("  {:<24}", format!("{cell} {:5.2} s", start.elapsed().as_secs_f64()));
        }
        println!("{}", row.trim_end());
    }
    println!("{passed} passed, {failed} failed");
    ensure!(failed == 0, "some jobs failed; their messages are above");
    Ok(())
}
