//! Figures for the manual. Only what does not depend on the machine's speed can fail.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use xshell::Shell;

use super::hosts::{Family, Hosts};
use super::job::{PATIENCE, Tally};
use super::launchers::{Launch, Launcher};

const BYTES: usize = 64 << 20;
/// A full Ethernet frame has 1514 bytes, of which TCP with timestamps leaves 1448.
const PAYLOAD_BYTES_PER_SECOND: f64 = 1e9 / 8.0 * 1448.0 / 1514.0;

pub(super) fn run(sh: &Shell, built: &Path, tally: &mut Tally) -> Result<()> {
    for transport in ["shm", "tcp"] {
        tally.check(&format!("8 and 64 ranks in a ring, {transport}"), || {
            let census = |size| {
                let (start, launch) = (Instant::now(), Launch::new(built, Launcher::Scoll, vec![0; size]));
                let output = launch.set("SCOLL_TRANSPORT", transport).start("census")?.succeed_within(PATIENCE)?;
                let (memory, files) = output.split_once(' ').context("two numbers")?;
                Ok::<_, anyhow::Error>((start.elapsed().as_millis(), memory.parse::<u32>()?, files.parse::<u32>()?))
            };
            let ((time, memory, files), (long_time, most_memory, most_files)) = (census(8)?, census(64)?);
            let remark = format!("start to exit {time} and {long_time} ms; {memory} and {most_memory} KiB; {files} and {most_files} files");
            // While two ranks dial each other, each has a descriptor more.
            ensure!(most_files <= files + 4 && most_memory <= memory + memory / 2, "{remark}");
            Ok(remark)
        });
    }
    let hosts = Hosts::new(sh, 2, Family::V4)?;
    hosts.limit("1gbit")?;
    tally.check("64 MiB allreduce, 2 hosts of 2, 1 Gbit/s", || {
        let launch = Launch {
            hosts: Some(&hosts),
            ..Launch::new(built, Launcher::Address, vec![0, 0, 1, 1])
        };
        let seconds: f64 =
            launch.start(&format!("bandwidth {BYTES}"))?.succeed_within(PATIENCE)?.parse()?;
        // Each host must send the whole length once.
        let share = |rate: f64| 100.0 * BYTES as f64 / rate / seconds;
        Ok(format!(
            "{seconds:.3} s: {:.1}% of TCP's payload rate, {:.1}% of the raw rate",
            share(PAYLOAD_BYTES_PER_SECOND),
            share(1e9 / 8.0)
        ))
    });
    Ok(())
}
