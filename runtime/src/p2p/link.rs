//! The ways in which frames reach one peer.

use std::net::TcpStream;

use scoll::{Departure, Span};

use super::Traffic;
use super::pipes::{self, Pipes};
use super::protocol::MOST_EAGER;
use crate::net::socket::{self, MOST_PAYLOAD, Socket};
use crate::net::{Broken, Frame, Network, verbs};

/// Data that is not contiguous is packed for a socket in parts of this length.
const PACKED_BYTES: usize = 64 << 10;

pub(super) enum Link {
    Pipe(Pipes),
    Socket(Box<Socket>),
    Verbs(Box<verbs::Link>),
    /// No connection has been needed yet.
    Absent,
    Dialling,
    Closed(Departure),
}

impl Link {
    /// The best link that a new connection to `peer` can give.
    pub(super) fn over(stream: TcpStream, network: &Network, peer: usize) -> Result<Self, Broken> {
        socket::fit_to_path(&stream);
        let socket = Socket::new(stream);
        let Some(device) = network.device_for(peer) else {
            network.watch(&socket, peer)?;
            return Ok(Self::Socket(socket.into()));
        };
        let link = verbs::Link::new(device, socket)?;
        link.descriptors()
            .into_iter()
            .try_for_each(|descriptor| network.watch(descriptor, peer))?;
        Ok(Self::Verbs(link.into()))
    }

    #[inline]
    pub(super) fn is_open(&self) -> bool {
        matches!(self, Self::Pipe(_) | Self::Socket(_) | Self::Verbs(_))
    }

    /// The longest message that is sent with no RTS.
    #[inline]
    pub(super) fn eager_limit(&self, data: Span<'_>) -> usize {
        match self {
            Self::Pipe(_) => pipes::EAGER_LIMIT,
            _ => self.data_limit(data).min(MOST_EAGER),
        }
    }

    /// The longest part of a long message in one frame. Other frames can go between the parts.
    #[inline]
    pub(super) fn data_limit(&self, data: Span<'_>) -> usize {
        match self {
            Self::Pipe(_) => pipes::DATA_LIMIT,
            Self::Socket(_) if data.is_contiguous() => MOST_PAYLOAD,
            Self::Socket(_) => PACKED_BYTES,
            Self::Verbs(link) => link.most_payload(),
            _ => 0,
        }
    }

    /// Says whether all of the frame is on its way. Until it is, the caller passes it again.
    #[inline(always)]
    pub(super) fn write(&mut self, frame: Frame, payload: Span<'_>) -> Result<bool, Broken> {
        match self {
            Self::Pipe(pipes) => pipes.write(frame, payload),
            Self::Socket(socket) => socket.write(frame, payload),
            Self::Verbs(link) => link.write(frame, payload),
            _ => Ok(false),
        }
    }

    /// How much it has taken of a frame that it has not taken all of.
    pub(super) fn written(&self) -> usize {
        match self {
            Self::Pipe(pipes) => pipes.written(),
            Self::Socket(socket) => socket.written(),
            _ => 0,
        }
    }

    /// Enters so many bytes of messages as sent this way.
    #[inline]
    pub(super) fn count(&self, traffic: &mut Traffic, bytes: usize) {
        *match self {
            Self::Socket(_) => &mut traffic.tcp_bytes,
            Self::Verbs(_) => &mut traffic.verbs_bytes,
            _ => &mut traffic.shm_bytes,
        } += bytes as u64;
    }

    /// Whether closing it would lose nothing.
    pub(super) fn is_drained(&self) -> bool {
        match self {
            Self::Socket(socket) => socket.is_drained(),
            Self::Verbs(link) => link.is_drained(),
            _ => true,
        }
    }
}
