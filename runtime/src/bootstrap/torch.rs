//! A client of the store that `torchrun`'s agent keeps. Its protocol is PyTorch's own: a request is
//! one byte and its arguments, and a string is led by its length.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use super::exchange::Store;
use super::rendezvous::{counted, read_counted};
use crate::error::{Result, While};

const VALIDATE: u8 = 0;
const SET: u8 = 1;
const GET: u8 = 3;
const WAIT: u8 = 6;
const MAGIC: u32 = 0x3c85_f7ce;
const TALKING: &str =
    "talking to torchrun's store, where every rank must come within SCOLL_START_TIMEOUT";

pub(super) struct Torch<S> {
    pub(super) stream: S,
    /// The store outlives a job that torchrun restarts.
    pub(super) prefix: String,
}

impl Torch<TcpStream> {
    pub(super) fn connect(
        host: &str,
        port: u16,
        restarts: &str,
        timeout: Duration,
    ) -> Result<Self> {
        let mut stream = TcpStream::connect((host, port))
            .during(&format!("reaching torchrun's store at {host}:{port}"))?;
        stream.set_nodelay(true).and(stream.set_read_timeout(Some(timeout))).during(TALKING)?;
        stream.write_all(&[&[VALIDATE][..], &MAGIC.to_le_bytes()].concat()).during(TALKING)?;
        Ok(Self { stream, prefix: format!("scoll/{restarts}/") })
    }
}

impl<S: Read + Write> Torch<S> {
    fn request(&mut self, kind: &[u8], key: &str, value: &[u8]) -> Result<()> {
        let key = counted(format!("{}{key}", self.prefix).as_bytes());
        self.stream.write_all(&[kind, &key, value].concat()).during(TALKING)
    }
}

impl<S: Read + Write> Store for Torch<S> {
    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        self.request(&[SET], key, &counted(value))
    }

    /// Each get waits for its own value.
    fn fence(&mut self) -> Result<()> {
        Ok(())
    }

    fn get(&mut self, _: usize, key: &str, limit: usize) -> Result<Vec<u8>> {
        self.request(&[&[WAIT][..], &1u64.to_le_bytes()].concat(), key, &[])?;
        self.stream.read_exact(&mut [0]).during(TALKING)?;
        self.request(&[GET], key, &[])?;
        read_counted(&mut self.stream, limit).during(TALKING)
    }
}
