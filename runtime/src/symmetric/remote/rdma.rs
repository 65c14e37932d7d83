//! Puts, gets and 64-bit atomics as RDMA. A PE's whole symmetric memory is registered once.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::io::{BufReader, Error, ErrorKind, Result};
use std::net::TcpStream;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::net::RecvFlags;
use scoll::active::Atomic;
use scoll::{Span, SpanMut};
use scoll_transport_verbs::{
    self as verbs, Access, Connection, Endpoint, Registration, Remote, Window,
};

use super::wire::{self, Line, Request, receive_value};
use crate::health::Failures;
use crate::net::verbs::Device;
use crate::symmetric::copy::copy;
use crate::symmetric::mapping::Mapping;

/// The memory of each connection through which private data goes, and short symmetric data too, so
/// that a put need not wait.
const BOUNCE_BYTES: usize = 128 << 10;
/// How long a wait for the device yields before it takes naps, and the longest nap.
const NAPS_AFTER: Duration = Duration::from_millis(1);

pub(super) struct Rdma {
    // The device lets go before the memory does.
    registration: Registration,
    mapping: Arc<Mapping>,
    place: usize,
    device: verbs::Device,
    failures: Arc<Failures>,
}

/// The end at the target, which only has to exist.
pub(super) type Served = Connection;

/// The end at the PE that makes the calls.
pub(super) struct Queue {
    connection: Connection,
    registration: Registration,
    bounce: Vec<UnsafeCell<u64>>,
    /// The bytes of `bounce` that the device may be using.
    used: usize,
    window: Window,
    /// The connection to the peer's server, whose end shows that the peer has gone.
    lifeline: TcpStream,
    rdma: Arc<Rdma>,
}

impl Rdma {
    pub(super) fn new(
        Device(device): &Device,
        mapping: &Arc<Mapping>,
        endpoint: &crate::endpoint::Endpoint,
    ) -> Result<Self> {
        let (place, len) = (endpoint.node.index, mapping.layout.boards);
        // SAFETY: it keeps the mapping, whose bytes any PE may change at any time.
        let registration =
            unsafe { device.register(mapping.region(place).as_ptr(), len, Access::Shared) };
        let (mapping, device, failures) =
            (mapping.clone(), device.clone(), endpoint.failures.clone());
        Ok(Self {
            registration: registration.map_err(Error::other)?,
            mapping,
            place,
            device,
            failures,
        })
    }

    pub(super) fn has_atomics(&self) -> bool {
        self.device.has_atomics()
    }

    /// The server's half of [`connect`](Self::connect).
    pub(super) fn accept(&self, reader: &mut BufReader<Line>) -> Result<Served> {
        let theirs = receive_value::<Endpoint>(reader)?;
        let connection =
            Connection::new(&self.device).and_then(|mut ours| ours.connect(&theirs).map(|()| ours));
        let connection = connection.map_err(Error::other).inspect_err(|error| {
            crate::error::warn(format_args!(
                "cannot take an RDMA connection: {error}; SCOLL_TRANSPORT=tcp does without"
            ));
        })?;
        reader.get_mut().send(
            bytemuck::bytes_of(&connection.endpoint()),
            Span::new(&[self.registration.window()]),
        )?;
        Ok(connection)
    }

    pub(super) fn connect(self: &Arc<Self>, line: &mut Line) -> Result<Queue> {
        let bounce = Vec::from_iter((0..BOUNCE_BYTES / 8).map(|_| UnsafeCell::new(0)));
        // SAFETY: the queue drops it before the cells, which it uses only while the device does not.
        let registration =
            unsafe { self.device.register(bounce.as_ptr().cast(), BOUNCE_BYTES, Access::Local) };
        let registration = registration.map_err(Error::other)?;
        let mut connection = Connection::new(&self.device).map_err(Error::other)?;
        line.send(
            bytemuck::bytes_of(&Request::new(wire::CONNECT, 0, 0)),
            Span::new(&[connection.endpoint()]),
        )?;
        connection.connect(&receive_value(line)?).map_err(Error::other)?;
        let (window, lifeline) = (receive_value(line)?, line.stream.try_clone()?);
        Ok(Queue {
            connection,
            registration,
            bounce,
            used: 0,
            window,
            lifeline,
            rdma: self.clone(),
        })
    }

    /// Where `data` lies in the registered memory, if it does and is too long to bounce.
    fn offset_of(&self, data: Span<'_>) -> Option<usize> {
        let at =
            data.as_ptr().addr().checked_sub(self.mapping.region(self.place).as_ptr().addr())?;
        (data.len() > BOUNCE_BYTES / 8 && at + data.len() <= self.registration.bytes())
            .then_some(at)
    }
}

impl Queue {
    fn check_peer(&self) -> Result<()> {
        self.rdma.failures.check().map_err(Error::other)?;
        match rustix::net::recv(&self.lifeline, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT) {
            Ok((_, 0)) | Err(rustix::io::Errno::CONNRESET) => Err(ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    /// Waits until all that has been started has been done.
    pub(super) fn drain(&mut self) -> Result<()> {
        let start = Instant::now();
        let mut doubt = Ok(());
        while !self.connection.is_idle() {
            self.connection
                .advance()
                .map_err(|error| self.check_peer().err().unwrap_or(Error::other(error)))?;
            match start.elapsed() {
                _ if self.connection.is_idle() => {}
                waited if waited < NAPS_AFTER => std::thread::yield_now(),
                waited => {
                    // The peer may have left on seeing this very request, so the answer gets time.
                    if waited > 100 * NAPS_AFTER {
                        std::mem::replace(&mut doubt, self.check_peer())?;
                    }
                    std::thread::sleep(NAPS_AFTER.min(waited / 16));
                }
            }
        }
        self.used = 0;
        Ok(())
    }

    /// `bytes` are of the bounce memory if `is_bounced`, and else symmetric.
    fn start(
        &mut self,
        operation: Remote,
        is_bounced: bool,
        bytes: Range<usize>,
        at: usize,
    ) -> Result<()> {
        let at = Window { address: self.window.address + at as u64, ..self.window };
        loop {
            let local = if is_bounced { &self.registration } else { &self.rdma.registration };
            if self
                .connection
                .start(operation, local, bytes.clone(), at)
                .map_err(Error::other)?
                .is_some()
            {
                return Ok(());
            }
            let used = self.used;
            self.drain()?;
            self.used = used;
        }
    }

    /// Some bounce memory that the device is not using.
    fn lease(&mut self, len: usize) -> Result<Range<usize>> {
        if self.used + len > BOUNCE_BYTES {
            self.drain()?;
        }
        let start = self.used;
        self.used += len.next_multiple_of(8);
        Ok(start..start + len)
    }

    fn bounced(&self, bytes: Range<usize>) -> SpanMut<'_> {
        // SAFETY: they are cells, and the callers use only bytes that the device does not.
        unsafe { SpanMut::from_raw(self.bounce.as_ptr().cast_mut().cast(), BOUNCE_BYTES) }
            .clip(bytes)
    }

    fn move_in_place(
        &mut self,
        operation: Remote,
        local: usize,
        len: usize,
        at: usize,
    ) -> Result<()> {
        let most = self.rdma.device.longest_transfer();
        for done in (0..len).step_by(most) {
            self.start(operation, false, local + done..local + len.min(done + most), at + done)?;
        }
        self.drain()
    }

    pub(super) fn write(&mut self, to: usize, data: Span<'_>) -> Result<()> {
        if let Some(local) = self.rdma.offset_of(data) {
            return self.move_in_place(Remote::Write, local, data.len(), to);
        }
        for done in (0..data.len()).step_by(BOUNCE_BYTES / 2) {
            let piece = data.clip(done..done + BOUNCE_BYTES / 2);
            let bytes = self.lease(piece.len())?;
            self.bounced(bytes.clone()).copy_from(piece);
            self.start(Remote::Write, true, bytes, to + done)?;
        }
        Ok(())
    }

    fn fetch(&mut self, operation: Remote, at: usize, room: SpanMut<'_>) -> Result<()> {
        let bytes = self.lease(room.len())?;
        self.start(operation, true, bytes.clone(), at)?;
        self.drain().map(|()| copy(room, *self.bounced(bytes)))
    }

    pub(super) fn read(&mut self, from: usize, buffer: SpanMut<'_>) -> Result<()> {
        if let Some(local) = self.rdma.offset_of(*buffer) {
            return self.move_in_place(Remote::Read, local, buffer.len(), from);
        }
        (0..buffer.len()).step_by(BOUNCE_BYTES).try_for_each(|done| {
            self.fetch(Remote::Read, from + done, buffer.clip(done..done + BOUNCE_BYTES))
        })
    }

    /// A device only adds, and compares and swaps. The other operations are loops of the latter.
    pub(super) fn atomic(&mut self, at: usize, operation: Atomic) -> Result<u64> {
        let mut once = |operation| {
            let mut old = [0];
            self.fetch(operation, at, SpanMut::new(&mut old)).map(|()| old[0])
        };
        let mut expected = 0;
        match operation {
            Atomic::Fetch => once(Remote::FetchAdd(0)),
            Atomic::Add(value) => once(Remote::FetchAdd(value)),
            Atomic::CompareSwap(old, new) => once(Remote::CompareSwap(old, new)),
            _ => loop {
                let found = once(Remote::CompareSwap(expected, operation.apply(expected)))?;
                if std::mem::replace(&mut expected, found) == found {
                    return Ok(found);
                }
            },
        }
    }
}
