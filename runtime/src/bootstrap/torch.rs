//! A client of the store that `torchrun`'s agent keeps. Its protocol is PyTorch's own: a request is
//! one byte and its arguments, and a string is led by its length.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use super::exchange::MAX_SUMMARY;
use super::store::Store;
use super::tcp::{counted, read_counted};
use crate::error::{Result, While};

const VALIDATE: u8 = 0;
const SET: u8 = 1;
const GET: u8 = 3;
const WAIT: u8 = 6;
const MAGIC: u32 = 0x3c85_f7ce;

pub(super) struct Torch<S>(pub(super) S);

impl Torch<TcpStream> {
    pub(super) fn connect(host: &str, port: u16, timeout: Duration) -> Result<Self> {
        let connect = || {
            let mut stream = TcpStream::connect((host, port))?;
            stream.set_nodelay(true)?;
            stream.set_read_timeout(Some(timeout))?;
            stream.write_all(&[&[VALIDATE][..], &MAGIC.to_le_bytes()].concat())?;
            io::Result::Ok(Self(stream))
        };
        connect().during(&format!("reaching torchrun's store at {host}:{port}"))
    }
}

impl<S: Read + Write> Torch<S> {
    fn request(&mut self, kind: &[u8], key: &str, value: &[u8]) -> io::Result<()> {
        self.0.write_all(&[kind, &counted(key.as_bytes()), value].concat())
    }
}

impl<S: Read + Write> Store for Torch<S> {
    fn set(&mut self, key: &str, value: &[u8]) -> io::Result<()> {
        self.request(&[SET], key, &counted(value))
    }

    fn get(&mut self, key: &str) -> io::Result<Vec<u8>> {
        self.request(&[&[WAIT][..], &1u64.to_le_bytes()].concat(), key, &[])?;
        self.0.read_exact(&mut [0]).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => io::Error::other("SCOLL_START_TIMEOUT has run out"),
            _ => error,
        })?;
        self.request(&[GET], key, &[])?;
        read_counted(&mut self.0, MAX_SUMMARY)
    }
}
