//! Passes the shared memory from a host's first rank to the others, over a socket with an abstract
//! name. Only processes of the same user that know the job's secret get it.

use std::io::{ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

use crate::error::{Error, Result, While};

/// All ranks have just passed a fence, so this is ample.
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn listen(job: &str) -> Result<UnixListener> {
    let listener =
        SocketAddr::from_abstract_name(job).and_then(|address| UnixListener::bind_addr(&address));
    let listener = listener.during("opening a socket")?;
    set_socket_timeout(&listener, Timeout::Recv, Some(PATIENCE)).during("opening a socket")?;
    Ok(listener)
}

fn is_same_user(stream: &UnixStream) -> bool {
    super::peers::credentials(stream)
        .is_some_and(|peer| peer.uid == rustix::process::geteuid().as_raw())
}

/// Hands `memory` to `count` ranks. Anyone else who connects is dropped.
pub(crate) fn serve(
    listener: &UnixListener,
    secret: &str,
    memory: &OwnedFd,
    count: usize,
) -> Result<()> {
    let mut served = 0;
    while served < count {
        match listener.accept() {
            Ok((stream, _)) => {
                served += usize::from(is_same_user(&stream) && hand(stream, secret, memory).is_ok())
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                return Err(Error::Start(format!(
                    "only {served} of the other {count} ranks asked for the shared memory within {PATIENCE:?}"
                )));
            }
            Err(error) => return Err(error).during("handing out the shared memory"),
        }
    }
    Ok(())
}

fn hand(mut stream: UnixStream, secret: &str, memory: &OwnedFd) -> std::io::Result<()> {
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

pub(crate) fn fetch(job: &str, secret: &str) -> Result<OwnedFd> {
    let stream =
        SocketAddr::from_abstract_name(job).and_then(|address| UnixStream::connect_addr(&address));
    let mut stream =
        stream.during("reaching the first rank of this host, which may have failed")?;
    if !is_same_user(&stream) {
        return Err(Error::Start(
            "the first rank of this host belongs to another user: run all ranks as one".into(),
        ));
    }
    let doing = "fetching the shared memory from the first rank of this host";
    stream.write_all(secret.as_bytes()).during(doing)?;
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
    rustix::io::retry_on_intr(receive).during(doing)?;
    let memory = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    memory.ok_or("it sent none").during(doing)
}

#[cfg(test)]
mod tests {
    use super::*;
    use scoll_shm::Segment;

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
