//! A client of PMI-1, the put, fence and get exchange that `scoll run` and other launchers offer:
//! one line of `key=value` words for each request and each reply.
#![allow(unsafe_code)]

use std::io::{BufRead, BufReader, Read};
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::str::FromStr;

use rustix::io::FdFlags;
use rustix::net::SendFlags;

use crate::error::{Error, Result, While};

pub(super) const SOCKET_VARIABLE: &str = "PMI_FD";
const MAX_LINE: u64 = 4096;
const TALKING: &str = "talking to the launcher";

pub(crate) struct Pmi {
    socket: BufReader<UnixStream>,
    rank: usize,
    size: usize,
    store: String,
}

fn number<T: FromStr>(name: &str) -> Result<T> {
    let value = std::env::var(name).ok().and_then(|text| text.trim().parse().ok());
    value.ok_or_else(|| {
        Error::Start(format!("the launcher set {SOCKET_VARIABLE}, but {name} is not a number"))
    })
}

fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
}

impl Pmi {
    /// # Safety
    /// It is called once in a process, since it takes over the inherited descriptor.
    pub(super) unsafe fn connect() -> Result<Self> {
        let (descriptor, rank, size): (RawFd, _, _) =
            (number(SOCKET_VARIABLE)?, number("PMI_RANK")?, number("PMI_SIZE")?);
        if rank >= size {
            return Err(Error::Start(format!("PMI_RANK is {rank}, but PMI_SIZE is only {size}")));
        }
        if !std::fs::metadata(format!("/proc/self/fd/{descriptor}"))
            .is_ok_and(|file| file.file_type().is_socket())
        {
            return Err(Error::Start(format!(
                "{SOCKET_VARIABLE} names descriptor {descriptor}, which is not an open socket: a wrapper must \
                 pass it on, and a rank's own child must unset the PMI_ and SCOLL_SIZE variables"
            )));
        }
        // SAFETY: it is open, the launcher left it for this purpose, and it is taken only once.
        let socket = unsafe { UnixStream::from_raw_fd(descriptor) };
        rustix::io::fcntl_setfd(&socket, FdFlags::CLOEXEC).during(TALKING)?;
        let mut pmi = Self { socket: BufReader::new(socket), rank, size, store: String::new() };
        pmi.ask("init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        pmi.store =
            field(&pmi.ask("get_my_kvsname", "my_kvsname")?, "kvsname").unwrap_or_default().into();
        Ok(pmi)
    }

    pub(super) fn rank(&self) -> usize {
        self.rank
    }

    pub(super) fn size(&self) -> usize {
        self.size
    }

    fn ask(&mut self, request: &str, expected: &str) -> Result<String> {
        // A launcher that is gone must give an error, not SIGPIPE.
        let line = format!("cmd={request}\n");
        rustix::io::retry_on_intr(|| {
            rustix::net::send(self.socket.get_ref(), line.as_bytes(), SendFlags::NOSIGNAL)
        })
        .during(TALKING)?;
        let mut reply = String::new();
        self.socket.by_ref().take(MAX_LINE).read_line(&mut reply).during(TALKING)?;
        // Hydra leaves `rc` out of some replies.
        if field(&reply, "cmd") == Some(expected)
            && field(&reply, "rc").is_none_or(|code| code == "0")
        {
            return Ok(reply);
        }
        Err(Error::Start(match field(&reply, "msg") {
            Some(reason) => format!("the launcher says: {}", reason.replace('_', " ")),
            None if reply.is_empty() => "the launcher has closed its socket".into(),
            None => format!("the launcher answered {:?} where {expected} was due", reply.trim()),
        }))
    }

    /// Neither may hold a space or `=`.
    pub(super) fn put(&mut self, key: &str, value: &str) -> Result<()> {
        self.ask(&format!("put kvsname={} key={key} value={value}", self.store), "put_result")
            .map(drop)
    }

    /// Returns when all ranks have called it, and their values can be read.
    pub(super) fn fence(&mut self) -> Result<()> {
        self.ask("barrier_in", "barrier_out").map(drop)
    }

    pub(super) fn get(&mut self, key: &str) -> Result<String> {
        let reply = self.ask(&format!("get kvsname={} key={key}", self.store), "get_result")?;
        Ok(field(&reply, "value").unwrap_or_default().into())
    }
}

impl Drop for Pmi {
    fn drop(&mut self) {
        // There is nobody left to tell if this fails.
        _ = self.ask("finalize", "finalize_ack");
    }
}
