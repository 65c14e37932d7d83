//! Builds one OpenSHMEM benchmark for scoll and for another library, and runs the two in turn.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The other library's prefix, with bin/oshcc and bin/oshrun
    peer: PathBuf,
    /// scoll's prefix [default: what `dist` lays out]
    #[arg(long)]
    scoll: Option<PathBuf>,
    /// The number of PEs
    #[arg(short = 'n', long, default_value_t = 2)]
    pes: u16,
    /// How often each program runs. A case's time is the median of these
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
}

fn geometric_mean(values: &[f64]) -> f64 {
    (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
}

pub(crate) fn run(sh: &Shell, arguments: &Arguments) -> Result<()> {
    let find = |path: &PathBuf| path.canonicalize().with_context(|| path.display().to_string());
    let peer = find(&arguments.peer)?;
    let ours =
        arguments.scoll.as_ref().map_or_else(|| crate::dist::run(sh, &Default::default()), find)?;
    let (prefixes, folder) = ([ours, peer], tempfile::tempdir()?);
    let (programs, pes) =
        (["ours", "theirs"].map(|name| folder.path().join(name)), arguments.pes.to_string());
    for (prefix, program) in prefixes.iter().zip(&programs) {
        cmd!(sh, "{prefix}/bin/oshcc -O3 xtask/bench/shmem.c -o {program}").run()?;
    }
    let mut times = BTreeMap::<(String, usize), [Vec<f64>; 2]>::new();
    for side in (0..2 * usize::from(arguments.rounds)).map(|run| run % 2) {
        let (prefix, program) = (&prefixes[side], &programs[side]);
        for line in cmd!(sh, "{prefix}/bin/oshrun -n {pes} {program}").read()?.lines() {
            let words: [_; 3] =
                Vec::from_iter(line.split(' ')).try_into().ok().context(line.to_owned())?;
            times.entry((words[0].into(), words[1].parse()?)).or_default()[side]
                .push(words[2].parse()?);
        }
    }

    println!("collective     bytes    scoll ns     peer ns  speed-up");
    let mut ratios = BTreeMap::<String, Vec<f64>>::new();
    for ((collective, bytes), sides) in times {
        ensure!(
            sides.iter().all(|times| times.len() == usize::from(arguments.rounds)),
            "a run lacks {collective} of {bytes}"
        );
        let [ours, theirs] = sides.map(|mut times| {
            times.sort_by(f64::total_cmp);
            times[times.len() / 2]
        });
        println!("{collective:<10}{bytes:>10}{ours:>12}{theirs:>12}{:>9.2}x", theirs / ours);
        ratios.entry(collective).or_default().push(theirs / ours);
    }
    println!("\ngeometric means");
    ratios.insert("every case".into(), ratios.values().flatten().copied().collect());
    ratios.iter().for_each(|(name, ratios)| println!("{name:<10}{:>9.2}x", geometric_mean(ratios)));
    Ok(())
}
