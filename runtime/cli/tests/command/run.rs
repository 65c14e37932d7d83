//! `scoll run`.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal};
use rustix::thread::CpuSet;

use crate::{SCOLL, fails, outcome, scoll, succeeds};

/// Ranks that run a shell script, in which `$0` is the `scoll` command.
fn script(options: &str, text: &str) -> Command {
    let mut command = scoll(&format!("run {options} sh -c"));
    command.args([text, SCOLL]);
    command
}

#[test]
fn output_comes_in_whole_lines() {
    let text = r#"for i in $(seq 300); do printf "$SCOLL_RANK "; printf "of "; echo $SCOLL_SIZE; done; printf end$SCOLL_RANK; echo oops >&2"#;
    let outcome = outcome(&mut script("-n 4", text));
    let expected = (0..4)
        .flat_map(|rank| [vec![format!("{rank} of 4"); 300], vec![format!("end{rank}")]])
        .flatten();
    let (mut lines, mut expected) =
        (Vec::from_iter(outcome.stdout.lines()), Vec::from_iter(expected));
    lines.sort_unstable();
    expected.sort_unstable();
    assert_eq!((outcome.status, outcome.stderr), (0, "oops\n".repeat(4)));
    assert_eq!(lines, expected);
    assert_eq!(succeeds(&mut script("-n 1", "head -c 3000000 /dev/zero")).len(), 3_000_000);
}

#[test]
fn arguments_and_input_reach_the_program_untouched() {
    assert_eq!(
        succeeds(scoll("run -n 1 printf [%s] -n --help").arg("a $b; *")),
        "[-n][--help][a $b; *]"
    );
    let mut job = script("-n 3", "sed s/^/$SCOLL_RANK:/")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    job.stdin.take().unwrap().write_all(b"typed\n").unwrap();
    assert_eq!(job.wait_with_output().unwrap().stdout, b"0:typed\n");
}

#[test]
fn mistakes_get_a_clear_error() {
    fails(
        &mut scoll("run -n 2 no-such-program"),
        127,
        "cannot run no-such-program: No such file or directory",
    );
    fails(&mut scoll("run -n 2 /dev/null"), 126, "it must be an executable file");
    for ranks in ["0", "-1", "1025", "two"] {
        fails(&mut scoll(&format!("run -n {ranks} true")), 2, "a job has 1 to 1024 ranks");
    }
    fails(&mut scoll("run -n 2"), 2, "<PROGRAM>");
}

#[test]
fn the_first_failure_ends_the_job_with_its_status() {
    let stubborn = "[ $SCOLL_RANK = 2 ] && exit 42; trap '' TERM; sleep 600";
    fails(&mut script("-n 3", stubborn), 42, "rank 2 exited with status 42");
    fails(
        &mut script("-n 2", "[ $SCOLL_RANK = 1 ] && kill -9 $$; sleep 600"),
        137,
        "rank 1 was killed by signal 9 (SIGKILL)",
    );
}

#[test]
fn ranks_that_cannot_make_a_job_say_why() {
    let rank = "exec $0 bench-rank 1 barrier:0";
    fails(
        &mut script("-n 2", &format!("[ $SCOLL_RANK = 1 ] || {rank}")),
        1,
        "rank 1 left before the job had started",
    );
    let differing = [
        ("SCOLL_ALGO=scan:linear", "rules"),
        ("SCOLL_COLL=^tuned", "collective components"),
        ("SCOLL_COLL_SHARED_PRIORITY=51", "collective components"),
        ("SCOLL_SCRATCH=64k", "values of SCOLL_SCRATCH"),
    ];
    for (setting, what) in differing {
        let text = format!("[ $SCOLL_RANK = 2 ] && export {setting}; {rank}");
        fails(&mut script("-n 3", &text), 1, &format!("ranks 0 and 2 have different {what}"));
    }
    succeeds(&mut script(
        "-n 2",
        &format!("[ $SCOLL_RANK = 1 ] && export SCOLL_SCRATCH=1024k SCOLL_OP=scalar; {rank}"),
    ));
    fails(scoll("bench-rank 1").env("SLURM_STEP_NUM_TASKS", "4"), 1, "says that there are 4 tasks");
    fails(
        scoll("bench-rank 1").envs([("PMI_FD", "1"), ("PMI_RANK", "0"), ("PMI_SIZE", "2")]),
        1,
        "not an open socket",
    );
}

#[test]
fn ranks_divide_the_cpus_only_if_they_fit_the_cpuset() {
    let cpus_of = |options: String| {
        let output =
            succeeds(&mut script(&options, "grep Cpus_allowed_list /proc/self/status | cut -f 2"));
        BTreeSet::from_iter(output.lines().map(str::to_owned))
    };
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpus = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)));
    let unbound = cpus_of("-n 1 --bind none".into());
    // It is fewer under a quota.
    let usable = std::thread::available_parallelism().unwrap().get();
    let each = cpus_of(format!("-n {usable}"));
    assert!(each.len() == usable && each.iter().all(|cpu| cpus.contains(&cpu.parse().unwrap())));
    assert_eq!(cpus_of("-n 1".into()) == unbound, usable == cpus.len());
    assert_eq!(cpus_of(format!("-n {}", cpus.len() + 1)), unbound);

    // This thread's affinity is what the launcher inherits.
    let (mut last, cpu) = (CpuSet::new(), cpus[cpus.len() - 1]);
    last.set(cpu);
    rustix::thread::sched_setaffinity(None, &last).unwrap();
    assert_eq!(cpus_of("-n 1".into()), [cpu.to_string()].into());
    rustix::thread::sched_setaffinity(None, &allowed).unwrap();
}

/// Starts a job whose script prints two process ids on each rank, and returns them.
fn started(text: &str) -> (Child, Vec<String>) {
    let mut job =
        script("-n 2", text).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let lines = BufReader::new(job.stdout.as_mut().unwrap()).lines();
    let processes = lines.take(4).map(Result::unwrap).collect();
    (job, processes)
}

fn is_running(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn nothing_is_left_behind() {
    let busy = "setsid sleep 600 & echo $!; echo $$; exec $0 bench-rank 600000 allreduce:1m";
    for (signal, status) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let (mut job, processes) = started(busy);
        assert!(processes.iter().all(|pid| is_running(pid)));
        rustix::process::kill_process(Pid::from_child(&job), signal).unwrap();
        assert_eq!(job.wait().unwrap().code(), Some(status));
        assert!(!processes.iter().any(|pid| is_running(pid)));
    }

    let (mut job, processes) = started("echo $$; echo $$; exec sleep 600");
    job.kill().unwrap();
    job.wait().unwrap();
    let gone = |_| {
        std::thread::sleep(Duration::from_millis(10));
        !processes.iter().any(|pid| is_running(pid))
    };
    assert!((0..3000).any(gone), "ranks outlived a launcher that was killed");
}

#[test]
fn a_closed_output_ends_the_job() {
    let mut job =
        scoll("run -n 2 yes").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    drop(job.stdout.take());
    assert_eq!(job.wait().unwrap().code(), Some(141));
}

#[test]
fn a_prompt_shows_at_once_and_holds_up_other_ranks_only_briefly() {
    let folder = tempfile::tempdir().unwrap();
    let text = "if [ $SCOLL_RANK = 0 ]; then printf 'name? '; read name; echo hello $name; \
                else until [ -e go ]; do sleep 0.01; done; echo news; fi";
    let mut job = script("-n 2", text);
    let mut job =
        job.current_dir(&folder).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut expect = |text: &str| {
        let mut bytes = vec![0; text.len()];
        job.stdout.as_mut().unwrap().read_exact(&mut bytes).unwrap();
        assert_eq!(String::from_utf8_lossy(&bytes), text);
    };
    expect("name? ");
    std::fs::write(folder.path().join("go"), "").unwrap();
    expect("\nnews\n");
    job.stdin.take().unwrap().write_all(b"you\n").unwrap();
    expect("hello you\n");
    assert!(job.wait().unwrap().success());
}

#[test]
fn bytes_pass_unchanged_and_a_full_disk_is_an_error() {
    let (bytes, file) =
        (Vec::from_iter((0..=255).cycle().take(100_000)), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, &bytes).unwrap();
    assert!(scoll("run -n 1 cat").arg(file.path()).output().unwrap().stdout == bytes);
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    fails(scoll("run -n 2 yes").stdout(full), 1, "No space left on device");
}

#[test]
fn signals_reach_the_programs_of_a_rank_s_script() {
    let program = "for s in USR1 USR2; do trap \"echo $s\" $s; done; trap \"echo INT; exit\" INT; \
                   echo ready; while :; do sleep 0.05; done";
    let mut job = script("-n 2", &format!("trap : USR1 USR2; sh -c '{program}'; exit"));
    let mut job = job.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(job.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(Vec::from_iter(lines.by_ref().take(2)), ["ready"; 2]);
    for (signal, name) in [(Signal::USR1, "USR1"), (Signal::USR2, "USR2"), (Signal::INT, "INT")] {
        rustix::process::kill_process(Pid::from_child(&job), signal).unwrap();
        assert_eq!(Vec::from_iter(lines.by_ref().take(2)), [name; 2]);
    }
    assert_eq!(job.wait().unwrap().code(), Some(130));
}

#[test]
fn a_script_runs_programs_in_turn_unless_one_cannot_start() {
    let rank = "$0 bench-rank 1 barrier:0";
    let times = succeeds(&mut script("-n 3", &format!("{rank} && {rank} && {rank}")));
    assert_eq!(times.lines().count(), 3);
    let text = format!("[ $SCOLL_RANK = 1 ] && export SCOLL_SCRATCH=much; {rank}; sleep 600");
    fails(&mut script("-n 2", &text), 1, "SCOLL_SCRATCH=much");
}
