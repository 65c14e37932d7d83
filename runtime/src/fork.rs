//! Keeps a rank's sockets out of the children that it forks.
//!
//! Peers learn of a rank's death when its sockets close, which a child that held them would
//! prevent. Close-on-exec covers only children that go on to run another program.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::{Mutex, MutexGuard, Once};

use crate::sync::lock;

/// The device and inode of each descriptor. They tell a socket from a later file that has its
/// number, so a socket need not be taken off the list when it is closed.
type Sockets = BTreeMap<RawFd, Identity>;
type Identity = (libc::dev_t, libc::ino_t);

static SOCKETS: Mutex<Sockets> = Mutex::new(BTreeMap::new());

thread_local! {
    /// The lock on `SOCKETS`, while this thread forks.
    static HELD: Cell<Option<MutexGuard<'static, Sockets>>> = const { Cell::new(None) };
}

/// From now on a forked child has `/dev/null` in the place of `socket`.
pub(crate) fn close_in_children(socket: impl AsFd) {
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| {
        // SAFETY: the handlers do not unwind, and the child's makes only async-signal-safe calls.
        unsafe { libc::pthread_atfork(Some(hold), Some(release), Some(close)) };
    });
    let descriptor = socket.as_fd().as_raw_fd();
    lock(&SOCKETS).extend(identity(descriptor).map(|identity| (descriptor, identity)));
}

fn identity(descriptor: RawFd) -> Option<Identity> {
    // SAFETY: zeros are a valid status, and a descriptor that is closed only gives an error.
    unsafe {
        let mut status = std::mem::zeroed();
        (libc::fstat(descriptor, &mut status) == 0).then_some((status.st_dev, status.st_ino))
    }
}

extern "C" fn hold() {
    _ = HELD.try_with(|held| held.set(Some(lock(&SOCKETS))));
}

extern "C" fn release() {
    _ = HELD.try_with(Cell::take);
}

extern "C" fn close() {
    let Ok(Some(sockets)) = HELD.try_with(Cell::take) else { return };
    for (&descriptor, _) in sockets.iter().filter(|&(&number, &was)| identity(number) == Some(was))
    {
        // SAFETY: only the listed socket is replaced,
        // and its owner is left with an open descriptor.
        unsafe {
            let nothing = libc::open(c"/dev/null".as_ptr(), libc::O_RDWR);
            libc::dup3(nothing, descriptor, libc::O_CLOEXEC);
            libc::close(nothing);
        }
    }
}

#[test]
fn a_child_loses_the_listed_sockets_and_no_other_file() {
    use std::os::unix::net::UnixDatagram;
    let [listed, other, reused] = [(); 3].map(|()| UnixDatagram::unbound().unwrap());
    close_in_children(&listed);
    close_in_children(&reused);
    let mut reused = std::os::fd::OwnedFd::from(reused);
    rustix::io::dup2(&other, &mut reused).unwrap();
    let identities = || [listed.as_raw_fd(), other.as_raw_fd(), reused.as_raw_fd()].map(identity);
    let (before, mut status) = (identities(), -1);
    // SAFETY: the child makes only system calls.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(
                (identities()[0] == before[0] || identities()[1..] != before[1..]).into(),
            ),
            child => libc::waitpid(child, &mut status, 0),
        }
    };
    assert_eq!((status, identities()), (0, before));
}
