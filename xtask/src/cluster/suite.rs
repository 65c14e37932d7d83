//! The jobs in which nothing goes wrong.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use xshell::Shell;

use super::hosts::{Family, Hosts, placement};
use super::job::{PATIENCE, Tally};
use super::launchers::{self, Launch, Launcher};
use super::{Arguments, Transport, manners, name};

/// The ways to start that the arguments ask for, each with a title. A device serves one namespace,
/// so with verbs the hosts only count as apart.
pub(super) fn each_launch(
    sh: &Shell,
    built: &Path,
    arguments: &Arguments,
    sizes: &[usize],
    mut check: impl FnMut(String, Launch<'_>),
) -> Result<()> {
    let (count, launcher) = (usize::from(arguments.hosts), arguments.launcher());
    ensure!(
        count == 1 || arguments.transport != Some(Transport::Shm),
        "hosts share no memory: use tcp or verbs"
    );
    let hosts = (count > 1 && !arguments.is_verbs())
        .then(|| Hosts::new(sh, count, Family::V4))
        .transpose()?;
    let _daemons = launchers::daemons(sh, launcher)?;
    for &size in if arguments.ranks.is_empty() { sizes } else { &arguments.ranks } {
        ensure!(size >= count, "{count} hosts need as many ranks");
        let forced = arguments.transport.filter(|_| count == 1).map(name).unwrap_or_default();
        let launch = Launch {
            hosts: hosts.as_ref(),
            ..Launch::new(built, launcher, placement(count, size))
        };
        check(format!("{size} ranks, {}", name(launcher)), launch.set("SCOLL_TRANSPORT", &forced));
    }
    Ok(())
}

/// Runs the suite, and checks by its counters that the bytes took the intended way.
pub(super) fn run(launch: &Launch<'_>, across: Transport, longest: usize) -> Result<String> {
    let output = launch.start(&format!("suite {longest}"))?.succeed_within(PATIENCE)?;
    let numbers = output.split(' ').map(str::parse).collect::<Result<Vec<usize>, _>>().ok();
    let [size, calls, hosts, shm, tcp, verbs, rdma] =
        numbers.and_then(|numbers| numbers.try_into().ok()).context(output)?;
    let remark = format!(
        "{calls} calls on {hosts} hosts; KiB by shm {}, tcp {}, verbs {}, rdma {}",
        shm >> 10,
        tcp >> 10,
        verbs >> 10,
        rdma >> 10
    );
    let expected_hosts = launch.placement.iter().max().map_or(0, |last| last + 1);
    let uses = |transport| size > 1 && across == transport;
    let has_neighbours = across == Transport::Shm && size > 1 || 1 < hosts && hosts < size;
    ensure!(
        (size, hosts, shm > 0, tcp > 0)
            == (launch.placement.len(), expected_hosts, has_neighbours, uses(Transport::Tcp))
            && if uses(Transport::Verbs) { rdma > verbs && verbs > 0 } else { rdma + verbs == 0 },
        "{size} ranks took the wrong way: {remark}"
    );
    Ok(remark)
}

pub(super) fn check(
    sh: &Shell,
    built: &Path,
    arguments: &Arguments,
    tally: &mut Tally,
) -> Result<()> {
    let count = usize::from(arguments.hosts);
    let across =
        arguments.transport.unwrap_or(if count == 1 { Transport::Shm } else { Transport::Tcp });
    let (sizes, components): (&[usize], &[&str]) = match (across, arguments.launcher()) {
        _ if count > 1 => (&[2 * count], &[""]),
        (Transport::Shm, Launcher::Scoll) => {
            (&[1, 2, 3, 4, 5, 6, 7, 8, 9], &["shared,basic", "tuned,basic", "basic"])
        }
        (Transport::Tcp, Launcher::Scoll) => (&[2, 3, 4, 7], &["tuned,basic", "basic"]),
        _ => (&[3], &[""]),
    };
    // A device may be emulated, on an emulated CPU.
    let longest = if across == Transport::Verbs { 40_001 } else { 300_001 };
    each_launch(sh, built, arguments, sizes, |title, launch| {
        for components in components {
            tally.check(&format!("{title}: suite {components}"), || {
                run(&launch.clone().set("SCOLL_COLL", components), across, longest)
            });
        }
        tally.check(&format!("{title}: symmetric heap"), || {
            let way = launch.start(&format!("symmetric {longest}"))?.succeed_within(PATIENCE)?;
            ensure!(launch.placement.len() == 1 || way == name(across), "it took the way {way}");
            Ok(format!("by {way}"))
        });
        tally.check(&format!("{title}: conjugate gradient"), || {
            launch
                .start_program("examples/conjugate_gradient", "")?
                .succeed_within(PATIENCE)
                .map(|_| String::new())
        });
        if count == 1 && launch.placement.len() == 3 && launch.launcher != Launcher::Address {
            manners::check(&launch, &title, tally);
        }
    })
}

pub(super) fn large_host(
    sh: &Shell,
    built: &Path,
    arguments: &Arguments,
    tally: &mut Tally,
) -> Result<()> {
    each_launch(sh, built, arguments, &[13, 30, 64], |title, launch| {
        // Caches of four ranks make narrower domains.
        for (topology, is_oversubscribed) in [("8x2", "no"), ("4x4", "no"), ("8x2", "yes")] {
            tally.check(
                &format!("{title}: caches {topology}, oversubscribed {is_oversubscribed}"),
                || {
                    let launch =
                        launch.clone().set("SCOLL_COLL", "shared").set("SCOLL_TOPOLOGY", topology);
                    launch
                        .set("SCOLL_OVERSUBSCRIBED", is_oversubscribed)
                        .start("large")?
                        .succeed_within(PATIENCE)
                },
            );
        }
    })
}

pub(super) fn soak(
    sh: &Shell,
    built: &Path,
    arguments: &Arguments,
    tally: &mut Tally,
) -> Result<()> {
    let seconds = arguments.seconds;
    each_launch(sh, built, arguments, &[8], |title, launch| {
        tally.check(&format!("{title}: soak"), || {
            // A wait this long is a stall, and is reported.
            let mut job =
                launch.set("SCOLL_WARN_AFTER", "20s").start(&format!("soak {seconds}"))?;
            let remark = job.succeed_within(PATIENCE + Duration::from_secs(seconds))?;
            ensure!(job.stderr().is_empty(), "{}", job.stderr());
            Ok(remark)
        });
    })
}
