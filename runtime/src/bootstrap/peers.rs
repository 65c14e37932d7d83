//! Which other processes are the job's own: whose socket one is, and who may read a rank's memory.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use rustix::process::{PTracer, Pid};

/// The process at the other end. Its id is 0 if it is outside the caller's PID namespace, which
/// rustix's type for these credentials cannot hold.
#[allow(unsafe_code)]
pub(super) fn credentials(stream: &UnixStream) -> Option<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (place, mut len) = ((&raw mut peer).cast(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: the kernel writes at most `len` bytes to `peer`.
    let status = unsafe {
        libc::getsockopt(stream.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut len)
    };
    (status == 0).then_some(peer)
}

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
