//! Passes shared memory from a host's first rank to the others, over a socket with an abstract
//! name. Only processes of the same user that know the job's secret get it.

use std::io::{Error, ErrorKind, IoSlice, IoSliceMut, Read, Result, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

/// All ranks have just passed a fence, so this is ample.
const PATIENCE: Duration = Duration::from_secs(60);

/// Adds to an error what was being done.
pub(crate) fn explain<E: std::fmt::Display>(doing: &str) -> impl Fn(E) -> Error {
    move |error| Error::other(format!("{doing}: {error}"))
}

/// Opens the socket at which memory is to be [served](serve), under a name that no other job uses.
pub fn listen(job: &str) -> Result<UnixListener> {
    let listener =
        SocketAddr::from_abstract_name(job).and_then(|address| UnixListener::bind_addr(&address));
    let listener = listener.map_err(explain("opening a socket"))?;
    set_socket_timeout(&listener, Timeout::Recv, Some(PATIENCE))
        .map_err(explain("opening a socket"))?;
    Ok(listener)
}

/// The process at the other end. Its id is 0 if it is outside the caller's PID namespace, which
/// rustix's type for these credentials cannot hold.
#[allow(unsafe_code)]
pub fn credentials(stream: &UnixStream) -> Option<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (place, mut len) = ((&raw mut peer).cast(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: the kernel writes at most `len` bytes to `peer`.
    let status = unsafe {
        libc::getsockopt(stream.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut len)
    };
    (status == 0).then_some(peer)
}

fn is_same_user(stream: &UnixStream) -> bool {
    credentials(stream).is_some_and(|peer| peer.uid == rustix::process::geteuid().as_raw())
}

/// Hands `memory` to `count` ranks. Anyone else who connects is dropped.
pub fn serve(listener: &UnixListener, secret: &str, memory: &OwnedFd, count: usize) -> Result<()> {
    let mut served = 0;
    while served < count {
        match listener.accept() {
            Ok((stream, _)) => {
                served += usize::from(is_same_user(&stream) && hand(stream, secret, memory).is_ok())
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                return Err(Error::other(format!(
                    "only {served} of the other {count} ranks asked for the shared memory within {PATIENCE:?}"
                )));
            }
            Err(error) => return Err(error).map_err(explain("handing out the shared memory")),
        }
    }
    Ok(())
}

fn hand(mut stream: UnixStream, secret: &str, memory: &OwnedFd) -> Result<()> {
    stream.set_read_timeout(Some(PATIENCE / 6))?;
    let mut offered = vec![0; secret.len()];
    stream.read_exact(&mut offered)?;
    if offered != secret.as_bytes() {
        return Err(ErrorKind::PermissionDenied.into());
    }
    let (mut space, descriptors) =
        ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [memory.as_fd()]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    rustix::net::sendmsg(&stream, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Fetches the memory from the rank that [listens](listen) under the name `job`.
pub fn fetch(job: &str, secret: &str) -> Result<OwnedFd> {
    let stream =
        SocketAddr::from_abstract_name(job).and_then(|address| UnixStream::connect_addr(&address));
    let mut stream =
        stream.map_err(explain("reaching the first rank of this host, which may have failed"))?;
    if !is_same_user(&stream) {
        return Err(Error::other(
            "the first rank of this host belongs to another user: run all ranks as one",
        ));
    }
    let doing = "fetching the shared memory from the first rank of this host";
    stream.write_all(secret.as_bytes()).map_err(explain(doing))?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let receive = || {
        rustix::net::recvmsg(
            &stream,
            &mut [IoSliceMut::new(&mut [0])],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )
    };
    rustix::io::retry_on_intr(receive).map_err(explain(doing))?;
    let memory = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    memory.ok_or("it sent none").map_err(explain(doing))
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::Segment;

    #[test]
    fn a_wrong_secret_gets_nothing_and_the_job_goes_on() {
        let job = format!("scoll.test.{}", std::process::id());
        let (listener, memory) = (listen(&job).unwrap(), Segment::create(2).unwrap());
        std::thread::scope(|scope| {
            let server = scope.spawn(|| serve(&listener, "right", &memory, 1));
            assert!(fetch(&job, "wrong").is_err());
            let inode = |file| rustix::fs::fstat(file).unwrap().st_ino;
            assert_eq!(inode(&fetch(&job, "right").unwrap()), inode(&memory));
            server.join().unwrap().unwrap();
        });
    }
}
