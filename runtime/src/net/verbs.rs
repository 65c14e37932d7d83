//! Frames on an RDMA connection. The two ranks set it up over their TCP connection, which then
//! stays open and idle, and so shows when the peer or its host has gone.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Once;

use bytemuck::Zeroable;
use scoll::Span;
use scoll_transport_verbs::{self as verbs, Access, Connection, Remote, Started, Window};

use super::socket::{Arrived, Socket};
use super::{Broken, Frame};
use crate::error::warn;
use crate::settings::Verbs;

/// The kinds of frame on the socket: each end sends the first, and then one of the others.
const ENDPOINT: u32 = 0;
const READY: u32 = 1;
const REFUSAL: u32 = 2;

pub(crate) struct Device(pub(crate) verbs::Device);
pub(crate) struct Registration(verbs::Registration);

pub(crate) struct Link {
    connection: Connection,
    device: verbs::Device,
    socket: Socket,
    /// Whether both ends are connected.
    is_open: bool,
    /// Whether the kernel has reported on one of the descriptors.
    is_stirred: bool,
    /// Of the present write: the bytes that have been started, and the last request.
    writing: (usize, Started),
}

impl From<verbs::Error> for Broken {
    fn from(error: verbs::Error) -> Self {
        Self::unreachable(format_args!("{error}; SCOLL_TRANSPORT=tcp does without RDMA"))
    }
}

impl Device {
    pub(crate) fn open(chosen: &Verbs) -> Result<Self, String> {
        let mut wanted = verbs::Wanted::default();
        (wanted.device, wanted.port, wanted.gid) = (chosen.device.clone(), chosen.port, chosen.gid);
        verbs::Device::open(&wanted).map(Self).map_err(|error| error.to_string())
    }

    pub(crate) fn describe(&self) -> String {
        self.0.to_string()
    }
}

impl Registration {
    pub(crate) fn window(&self) -> (u64, u32) {
        let Window { address, key } = self.0.window();
        (address, key)
    }
}

/// The socket is all but unused, so it has room.
fn say(socket: &mut Socket, kind: u32, bytes: &[u8]) -> Result<(), Broken> {
    socket.write(Frame { kind, ..Frame::zeroed() }, Span::new(bytes)).map(drop)
}

/// Tells the peer why there will be no link, or it would take this rank for dead.
fn refuse(socket: &mut Socket, error: verbs::Error) -> Broken {
    _ = say(socket, REFUSAL, error.to_string().as_bytes());
    error.into()
}

impl Link {
    pub(crate) fn new(Device(device): &Device, mut socket: Socket) -> Result<Self, Broken> {
        let connection = Connection::new(device).map_err(|error| refuse(&mut socket, error))?;
        // If the peer has refused and hung up already, reading will tell.
        _ = say(&mut socket, ENDPOINT, bytemuck::bytes_of(&connection.endpoint()));
        Ok(Self {
            connection,
            device: device.clone(),
            socket,
            is_open: false,
            is_stirred: true,
            writing: Default::default(),
        })
    }

    pub(crate) fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.socket.as_fd(), self.connection.as_fd()]
    }

    pub(crate) fn stir(&mut self) {
        self.is_stirred = true;
    }

    pub(crate) fn most_payload(&self) -> usize {
        Connection::LONGEST_MESSAGE - size_of::<Frame>()
    }

    fn read_socket(&mut self) -> Result<(), Broken> {
        while let Arrived::Whole(frame, payload) = self.socket.read(false)? {
            let bytes = Vec::from_iter((0..payload.len()).map(|at| payload.read::<u8>(at)));
            match (frame.kind, bytemuck::try_pod_read_unaligned(&bytes)) {
                (ENDPOINT, Ok(endpoint)) => {
                    self.connection
                        .connect(&endpoint)
                        .map_err(|error| refuse(&mut self.socket, error))?;
                    _ = say(&mut self.socket, READY, &[]);
                }
                (READY, _) => self.is_open = true,
                _ => {
                    return Err(Broken::unreachable(format_args!(
                        "there, {}",
                        String::from_utf8_lossy(&bytes)
                    )));
                }
            }
        }
        Ok(())
    }

    /// A request fails when its peer has gone, and then that is the better explanation.
    fn explain(&mut self, error: verbs::Error) -> Broken {
        self.read_socket().err().unwrap_or_else(|| error.into())
    }

    pub(crate) fn write(&mut self, frame: Frame, payload: Span<'_>) -> Result<bool, Broken> {
        let sent = if self.is_open {
            self.connection.send(&[Span::new(&[frame]), payload])
        } else {
            Ok(false)
        };
        sent.map_err(|error| self.explain(error))
    }

    pub(crate) fn read<R>(
        &mut self,
        take: impl FnOnce(Frame, Span<'_>) -> R,
    ) -> Result<Option<R>, Broken> {
        let mut news = Ok(());
        if self.is_stirred {
            self.connection.arm()?;
            // A peer closes the socket after its last message has come, so this order misses none.
            news = self.read_socket();
            self.is_stirred = news.is_err();
        }
        let frame = |message: Span<'_>| {
            let payload = message.clip(size_of::<Frame>()..usize::MAX);
            (message.len() >= size_of::<Frame>()).then(|| take(message.read(0), payload))
        };
        match if self.is_open { self.connection.receive(frame) } else { Ok(None) } {
            Ok(Some(taken)) => {
                taken.map(Some).ok_or_else(|| Broken::unreachable("it sent less than a frame"))
            }
            Ok(None) => news.map(|()| None),
            Err(error) => Err(self.explain(error)),
        }
    }

    /// Lets the device reach a posted buffer, if it can. The caller drops the registration before
    /// the transfer ends.
    pub(crate) fn register(&self, buffer: Span<'static>, is_target: bool) -> Option<Registration> {
        static WARNED: Once = Once::new();
        let access = if is_target { Access::Target } else { Access::Source };
        let buffer = Some(buffer).filter(|buffer| buffer.is_contiguous() && !buffer.is_empty())?;
        // SAFETY: a posted buffer stays valid, and is the transport's, until its transfer ends.
        let registration = unsafe { self.device.register(buffer.as_ptr(), buffer.len(), access) };
        registration
            .map(Registration)
            .map_err(|error| {
                WARNED.call_once(|| {
                    warn(format_args!("long messages are being copied, since {error}"))
                })
            })
            .ok()
    }

    /// Writes all of `source` to the peer, and says whether that has finished. Until it has, the
    /// caller passes the same again.
    pub(crate) fn write_remote(
        &mut self,
        Registration(source): &Registration,
        (address, key): (u64, u32),
    ) -> Result<bool, Broken> {
        while let (start, _) = self.writing
            && start < source.bytes()
        {
            let (end, at) = (
                source.bytes().min(start + self.device.longest_transfer()),
                Window { address: address.wrapping_add(start as u64), key },
            );
            match self
                .connection
                .start(Remote::Write, source, start..end, at)
                .map_err(|error| self.explain(error))?
            {
                Some(started) => self.writing = (end, started),
                None => return Ok(false),
            }
        }
        self.connection.advance().map_err(|error| self.explain(error))?;
        let is_written = self.connection.has_finished(self.writing.1);
        self.writing.0 = if is_written { 0 } else { self.writing.0 };
        Ok(is_written)
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.connection.is_idle()
    }
}

impl Drop for Link {
    /// A peer that has had no goodbye would otherwise take this rank for dead.
    fn drop(&mut self) {
        _ = say(&mut self.socket, REFUSAL, b"the link was closed after an error");
    }
}
