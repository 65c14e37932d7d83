//! A client of PMI-1, which `scoll run`, Hydra and Slurm offer: one line of `key=value` words for
//! each request and each reply.
#![allow(unsafe_code)]

use std::io::{BufRead, BufReader, Cursor, Read, Write};
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as TEXT, Engine};
use rustix::io::FdFlags;
use rustix::net::SendFlags;

use super::exchange::FencedStore;
use crate::error::{Error, Result, While};

const MAX_LINE: u64 = 4096;
/// The bytes of a value that one request carries. Slurm loses a line of more than 1024.
const PART: usize = 480;
const TALKING: &str = "talking to the launcher";

/// It is never closed, so that [`abort`] can use it with no lock.
static SOCKET: OnceLock<UnixStream> = OnceLock::new();
static IS_CONNECTED: AtomicBool = AtomicBool::new(false);

pub(super) struct Pmi<S: Read + Write> {
    socket: BufReader<S>,
    store: String,
}

fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
}

/// The socket that the launcher has left open as `descriptor`.
pub(super) fn inherited(descriptor: RawFd) -> Result<&'static UnixStream> {
    if !std::fs::metadata(format!("/proc/self/fd/{descriptor}"))
        .is_ok_and(|file| file.file_type().is_socket())
    {
        return Err(Error::Start(format!(
            "PMI_FD names descriptor {descriptor}, which is not an open socket: a wrapper must \
             pass it on, and a rank's own child must unset the PMI_ and SCOLL_SIZE variables"
        )));
    }
    // SAFETY: it is open, the launcher left it for this purpose, and it is taken only once.
    let socket = SOCKET.get_or_init(|| unsafe { UnixStream::from_raw_fd(descriptor) });
    rustix::io::fcntl_setfd(socket, FdFlags::CLOEXEC).during(TALKING)?;
    Ok(socket)
}

/// The launcher's socket. Writing to it after the launcher has closed it raises no SIGPIPE.
pub(super) struct Socket(pub(super) &'static UnixStream);

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        Ok(rustix::net::send(self.0, bytes, SendFlags::NOSIGNAL)?)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Whether the launcher has been greeted, and has had no goodbye yet.
pub(super) fn is_connected() -> bool {
    IS_CONNECTED.load(Relaxed) && SOCKET.get().is_some()
}

/// Asks the launcher, if one is connected, to end the job. It neither locks nor allocates.
pub(super) fn abort(status: u8) {
    if let Some(socket) = SOCKET.get().filter(|_| is_connected()) {
        let mut line = Cursor::new([0; 32]);
        _ = writeln!(line, "cmd=abort exitcode={status}");
        let line = &line.get_ref()[..line.position() as usize];
        _ = rustix::net::send(socket, line, SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
    }
}

impl<S: Read + Write> Pmi<S> {
    pub(super) fn connect(socket: S) -> Result<Self> {
        let mut pmi = Self { socket: BufReader::new(socket), store: String::new() };
        pmi.ask("init pmi_version=1 pmi_subversion=1", "response_to_init").map_err(|error| {
            let advice =
                "some launchers serve a rank only once, so keep one session open throughout";
            Error::Start(format!(
                "{}; {advice}",
                error.to_string().trim_start_matches("cannot start: ")
            ))
        })?;
        pmi.store =
            field(&pmi.ask("get_my_kvsname", "my_kvsname")?, "kvsname").unwrap_or_default().into();
        IS_CONNECTED.store(true, Relaxed);
        Ok(pmi)
    }

    /// Which of the launcher's programs this process runs. Slurm answers -1.
    pub(super) fn application(&mut self) -> Result<Option<usize>> {
        Ok(field(&self.ask("get_appnum", "appnum")?, "appnum").and_then(|text| text.parse().ok()))
    }

    fn ask(&mut self, request: &str, expected: &str) -> Result<String> {
        self.socket.get_mut().write_all(format!("cmd={request}\n").as_bytes()).during(TALKING)?;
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
}

/// A value goes in parts, of which the last is the first that is not full.
impl<S: Read + Write> FencedStore for Pmi<S> {
    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        (0..=value.len() / PART).try_for_each(|index| {
            // No value may be empty, so each has a mark in front.
            let part = TEXT.encode(&value[index * PART..value.len().min((index + 1) * PART)]);
            self.ask(
                &format!("put kvsname={} key={key}-{index} value=.{part}", self.store),
                "put_result",
            )
            .map(drop)
        })
    }

    fn fence(&mut self) -> Result<()> {
        self.ask("barrier_in", "barrier_out").map(drop)
    }

    fn get(&mut self, _: usize, key: &str, limit: usize) -> Result<Vec<u8>> {
        let mut value = Vec::new();
        for index in 0..=limit / PART {
            let reply =
                self.ask(&format!("get kvsname={} key={key}-{index}", self.store), "get_result")?;
            let part = field(&reply, "value").unwrap_or_default().trim_start_matches('.');
            TEXT.decode_vec(part, &mut value).during(TALKING)?;
            if value.len() != (index + 1) * PART {
                break;
            }
        }
        (value.len() <= limit).then_some(value).ok_or("a value is too long").during(TALKING)
    }
}

impl<S: Read + Write> Drop for Pmi<S> {
    fn drop(&mut self) {
        IS_CONNECTED.store(false, Relaxed);
        // There is nobody left to tell if this fails.
        _ = self.ask("finalize", "finalize_ack");
    }
}
