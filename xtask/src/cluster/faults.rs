//! Jobs in which something goes wrong. With no launcher nothing ends the survivors, so each must
//! find out for itself.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::Signal;
use xshell::Shell;

use super::hosts::{Family, Hosts, placement};
use super::job::{Job, PATIENCE, Process, Tally, wait_for};
use super::launchers::{self, Launch, Launcher, PORT};
use super::{Arguments, Transport, suite};

/// Starts a job, and returns at the moment of its mishap.
fn until_mishap(launch: &Launch<'_>, mishap: &str) -> Result<Job> {
    let mut job = launch.start(&format!("mishap {mishap}"))?;
    wait_for(PATIENCE, || {
        job.0.last_mut().is_some_and(|last| last.stdout() == "now" || last.status().is_some())
    })?;
    Ok(job)
}

/// Each of the first `survivors` processes must fail with `text`. The remark says how soon.
fn all_say(mut job: Job, survivors: usize, text: &str) -> Result<String> {
    let (start, rest) = (Instant::now(), job.0.split_off(survivors));
    job.fail_with(&[])?;
    ensure!(
        job.0.iter().all(|process| process.stderr().contains(text)),
        "not all say {text:?}:\n{}",
        job.stderr()
    );
    let remark = format!("all had exited after {} ms", start.elapsed().as_millis());
    drop(rest);
    Ok(remark)
}

fn mishaps(launch: &Launch<'_>, title: &str, tally: &mut Tally) {
    let last = launch.placement.len() - 1;
    let dies = |mishap| all_say(until_mishap(launch, mishap)?, last, &format!("rank {last} died"));
    for mishap in ["kill", "panic", "exit", "kill-unseen"] {
        tally.check(&format!("{title}: {mishap}"), || dies(mishap));
    }
    let fails = |mishap, text: &str| {
        until_mishap(launch, mishap)?.fail_with(&[text]).map(|_| String::new())
    };
    tally.check(&format!("{title}: early finalize"), || {
        fails("finalize", &format!("rank {last} called finalize()"))
    });
    tally.check(&format!("{title}: deadlock"), || fails("deadlock", "deadlock: rank"));
    tally.check(&format!("{title}: stopped rank"), || {
        let mut job = until_mishap(
            &launch.clone().set("SCOLL_HOST_TIMEOUT", "2s").set("SCOLL_WARN_AFTER", "1s"),
            "stop",
        )?;
        wait_for(PATIENCE, || {
            job.stderr().contains(&format!("waits for rank {last} in bcast(100000 bytes, root 0)"))
        })?;
        // Longer than a silent host is borne with.
        std::thread::sleep(Duration::from_secs(3));
        // It may be slow to stop, and so miss the first signal.
        wait_for(PATIENCE, || {
            job.0[last].signal(Signal::CONT);
            job.0[last].status().is_some()
        })?;
        job.succeed_within(PATIENCE).map(|_| String::new())
    });
}

/// Which mistake a seed makes, and where, is the rank program's business. All ranks that are not
/// lost must fail, and some must say why.
fn random_faults(launch: &Launch<'_>, title: &str, tally: &mut Tally) {
    tally.check(&format!("{title}: random programs with a fault"), || {
        for (seed, cause) in [["mismatched calls"; 5].as_slice(), &["died", "finalized"]]
            .concat()
            .into_iter()
            .enumerate()
        {
            let mut job = launch.start(&format!("fault {seed}"))?;
            let said = job.fail_with(&[cause])?;
            let silent =
                job.0.iter().filter(|process| !process.stderr().contains("Error: ")).count();
            ensure!(
                silent == usize::from(seed >= 5) && !said.contains("panicked at"),
                "seed {seed}:\n{said}"
            );
        }
        Ok(String::new())
    });
}

/// Nothing is wrong with these but their size.
fn extremes(built: &Path, tally: &mut Tally) {
    for (title, transport, hosts) in
        [("shm", "", [0; 3]), ("tcp", "tcp", [0; 3]), ("2 hosts", "", [0, 0, 1])]
    {
        let launch = |placement| {
            Launch::new(built, Launcher::Address, placement).set("SCOLL_TRANSPORT", transport)
        };
        let run = |placement, role| launch(placement).start(role)?.succeed_within(PATIENCE);
        tally.check(&format!("{title}: a bcast of over 2 GiB"), || {
            run(hosts[..2 + hosts[2]].to_vec(), "huge")
        });
        tally.check(&format!("{title}: 8 ranks that wait"), || {
            run(hosts.into_iter().cycle().take(8).collect(), "crowd")
        });
    }
}

fn broken_networks(sh: &Shell, built: &Path, tally: &mut Tally) {
    let on = |family, check: &dyn Fn(Launch<'_>, &Hosts<'_>) -> Result<String>| {
        let hosts = Hosts::new(sh, 3, family)?;
        check(
            Launch {
                hosts: Some(&hosts),
                ..Launch::new(built, Launcher::Address, vec![0, 1, 0, 1, 2])
            },
            &hosts,
        )
    };
    tally.check("IPv6 alone", || {
        on(Family::V6, &|launch, _| suite::run(&launch, Transport::Tcp, 30_000))
    });
    tally.check("a network by SCOLL_INTERFACE", || {
        on(Family::V4, &|launch, _| {
            launch
                .clone()
                .set("SCOLL_INTERFACE", "containers")
                .start("census")?
                .fail_with(&["cannot reach rank", "tried 172.17.0.1:"])?;
            suite::run(&launch.set("SCOLL_INTERFACE", "10.77.0.0/24"), Transport::Tcp, 30_000)
        })
    });
    tally.check("a host falls silent", || {
        on(Family::V4, &|launch, hosts| {
            let job = until_mishap(&launch.set("SCOLL_HOST_TIMEOUT", "2s"), "none")?;
            hosts
                .silence(2)
                .and_then(|()| all_say(job, 4, "rank 4 is lost: its host has stopped answering"))
        })
    });
    tally.check("a host cannot be reached", || {
        on(Family::V4, &|launch, hosts| {
            hosts.block(2, 0, PORT)?;
            let texts =
                ["rank 0 cannot reach rank 4: tried 10.77.0.3:", "(no answer), 172.17.0.1:"];
            launch
                .set("SCOLL_CONNECT_TIMEOUT", "5s")
                .start("census")?
                .fail_with(&texts)
                .map(|_| String::new())
        })
    });
}

fn start_up(built: &Path, tally: &mut Tally) {
    let launch = Launch::new(built, Launcher::Address, vec![0, 1]);
    let start = |rank, name, value| {
        Process::start(
            launch.rank(rank).arg(built.join("cluster-rank")).arg("census").env(name, value),
        )
    };
    tally.check("strangers are dropped, and the job goes on", || {
        let first = start(0, "SCOLL_RANK", "0")?;
        let connect = || TcpStream::connect(("127.0.0.1", PORT));
        wait_for(PATIENCE, || connect().is_ok())?;
        let (_quiet, mut noisy) = (connect()?, connect()?);
        noisy.set_read_timeout(Some(PATIENCE)).and(noisy.write_all(&[7; 72]))?;
        ensure!(noisy.read(&mut [0])? == 0, "a stranger was answered");
        Job(vec![start(1, "SCOLL_KEY", "another key")?]).fail_with(&["turned this rank away"])?;
        Job(vec![first, start(1, "SCOLL_RANK", "1")?])
            .succeed_within(PATIENCE)
            .map(|_| String::new())
    });
    tally.check("several sessions meet at one address", || {
        launch.start("sessions --again")?.succeed_within(PATIENCE)
    });
    tally.check("keys that differ under a launcher are named", || {
        let mut command = std::process::Command::new(built.join("scoll"));
        command
            .args(["run", "-n", "2", "sh", "-c", "SCOLL_KEY=$SCOLL_RANK exec \"$0\" census"])
            .arg(built.join("cluster-rank"));
        Job(vec![Process::start(&mut command)?])
            .fail_with(&["different values of SCOLL_KEY"])
            .map(|_| String::new())
    });
    tally.check("a missing rank or key is named", || {
        Job(vec![start(0, "SCOLL_START_TIMEOUT", "0.2")?])
            .fail_with(&["only 1 of 2 ranks came within 200ms, and not 1"])?;
        Job(vec![start(1, "SCOLL_START_TIMEOUT", "3")?])
            .fail_with(&["rank 0 was not found at 127.0.0.1", "refused"])?;
        Job(vec![start(1, "SCOLL_KEY", "")?]).fail_with(&["set SCOLL_KEY"]).map(|_| String::new())
    });
}

fn slurm(sh: &Shell, built: &Path, launcher: Launcher, tally: &mut Tally) -> Result<()> {
    let _daemons = launchers::daemons(sh, launcher)?;
    tally.check("srun spares the survivors, who find out", || {
        let said = Launch::new(built, launcher, vec![0; 3]).start("mishap kill")?.fail_with(&[])?;
        ensure!(said.matches("rank 2 died").count() == 2, "{said}");
        Ok(String::new())
    });
    tally.check("srun with no exchange is refused", || {
        let mut job = Launch::new(built, Launcher::SrunNone, vec![0; 2]).start("census")?;
        job.fail_with(&["SLURM_STEP_NUM_TASKS says that there are 2 tasks"]).map(|_| String::new())
    });
    Ok(())
}

fn verbs(built: &Path, tally: &mut Tally) {
    let launch = Launch::new(built, Launcher::Address, vec![0; 2]).set("SCOLL_TRANSPORT", "verbs");
    random_faults(&launch, "verbs", tally);
    tally.check("verbs: kill", || all_say(until_mishap(&launch, "kill")?, 1, "rank 1 died"));
    // Root may lock any amount, so these run as another user.
    let limited = |limit: &str, role: &str| {
        let rank = |rank| {
            let mut command = launch.rank(rank);
            command.args(["prlimit", &format!("--memlock={limit}")]);
            command.args(
                rustix::process::geteuid()
                    .is_root()
                    .then_some(["setpriv", "--reuid=65534"])
                    .into_iter()
                    .flatten(),
            );
            Process::start(
                command
                    .arg(built.join("cluster-rank"))
                    .args(role.split(' '))
                    .env("SCOLL_TRANSPORT", "verbs"),
            )
        };
        Ok::<_, anyhow::Error>(Job(vec![rank(0)?, rank(1)?]))
    };
    tally.check("verbs: memlock too low to connect", || {
        limited("65536", "census")?
            .fail_with(&["the memlock limit is 65536", "ulimit -l"])
            .map(|_| String::new())
    });
    tally.check("verbs: memlock too low for RDMA", || {
        let mut job = limited("700000", "bandwidth 1048576")?;
        job.succeed_within(PATIENCE)?;
        ensure!(job.stderr().contains("long messages are being copied"), "{}", job.stderr());
        Ok(String::new())
    });
}

pub(super) fn check(
    sh: &Shell,
    built: &Path,
    arguments: &Arguments,
    tally: &mut Tally,
) -> Result<()> {
    if arguments.is_verbs() {
        verbs(built, tally);
        return Ok(());
    }
    if let Some(launcher @ Launcher::SrunPmi2) = arguments.launcher {
        return slurm(sh, built, launcher, tally);
    }
    ensure!(arguments.launcher.is_none(), "faults are checked with no launcher, or with srun-pmi2");
    let hosts = Hosts::new(sh, 3, Family::V4)?;
    let alone = Launch::new(built, Launcher::Address, vec![0; 4]);
    let apart =
        Launch { hosts: Some(&hosts), ..Launch::new(built, Launcher::Address, placement(3, 5)) };
    for (title, launch) in
        [("shm", alone.clone()), ("tcp", alone.set("SCOLL_TRANSPORT", "tcp")), ("3 hosts", apart)]
    {
        mishaps(&launch, title, tally);
        random_faults(&launch, title, tally);
    }
    drop(hosts);
    broken_networks(sh, built, tally);
    start_up(built, tally);
    extremes(built, tally);
    Ok(())
}
