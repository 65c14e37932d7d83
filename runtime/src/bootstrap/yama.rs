//! Lets the job's own processes, and no others, read a rank's memory.

use rustix::process::{PTracer, Pid};

/// The launcher that gave this process `variable`: its nearest ancestor that was started without.
/// It is never the first process, which also adopts orphans.
pub(super) fn giver_of(variable: &str) -> Option<Pid> {
    let entry = format!("{variable}={}", std::env::var(variable).ok()?);
    let read =
        |pid: Pid, file| std::fs::read(format!("/proc/{}/{file}", pid.as_raw_nonzero())).ok();
    let parent = |&pid: &Pid| {
        let status = String::from_utf8_lossy(&read(pid, "status")?).into_owned();
        Pid::from_raw(
            status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()?,
        )
    };
    let has_entry = |pid| {
        read(pid, "environ")
            .is_some_and(|all| all.split(|&byte| byte == 0).any(|one| one == entry.as_bytes()))
    };
    let mut ancestors = std::iter::successors(rustix::process::getppid(), parent);
    ancestors.find(|&pid| !has_entry(pid)).filter(|pid| !pid.is_init())
}

/// Lets `launcher` and its descendants, which are the job's ranks, read this process's memory for
/// single copies. Under Yama, as on Ubuntu, only a process's ancestors may otherwise.
pub(super) fn allow_reads_by(launcher: Pid) {
    // Without Yama it is refused, and not needed.
    _ = rustix::process::set_ptracer(PTracer::ProcessID(launcher));
}
