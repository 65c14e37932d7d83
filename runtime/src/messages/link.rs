//! The ways in which frames reach one peer.

use std::net::TcpStream;

use scoll::{Departure, Span};

use super::Traffic;
use super::frames::MOST_WHOLE;
use crate::net::socket::{self, MOST_PAYLOAD, Socket};
use crate::net::{Broken, Network, verbs};
use scoll_shm::{Frame, Reader, Writer};

/// Data that is not contiguous is packed for a socket in parts of this length.
const PACKED_BYTES: usize = 64 << 10;

pub(super) enum Link {
    /// No connection has been needed yet.
    Absent,
    Dialling,
    /// With the peer's index in the shared memory.
    Pipe(Writer, Reader, usize),
    Socket(Socket),
    Verbs(Box<verbs::Link>),
    Closed(Departure),
}

impl Link {
    /// The best link that a new connection to `peer` can give.
    pub(super) fn over(stream: TcpStream, network: &Network, peer: usize) -> Result<Self, Broken> {
        socket::fit_to_path(&stream);
        let socket = Socket::new(stream);
        let Some(device) = network.device_for(peer) else {
            network.watch(&socket, peer)?;
            return Ok(Self::Socket(socket));
        };
        let link = verbs::Link::new(device, socket)?;
        link.descriptors()
            .into_iter()
            .try_for_each(|descriptor| network.watch(descriptor, peer))?;
        Ok(Self::Verbs(Box::new(link)))
    }

    /// The longest message that is sent at once, and the longest part of a longer one, if the link
    /// is open.
    #[inline]
    pub(super) fn limits(&self, data: Span<'_>) -> Option<(usize, usize)> {
        match self {
            Self::Pipe(writer, ..) => Some((writer.max_payload(), writer.max_payload())),
            Self::Socket(_) if data.is_contiguous() => Some((MOST_WHOLE, MOST_PAYLOAD)),
            Self::Socket(_) => Some((PACKED_BYTES, PACKED_BYTES)),
            Self::Verbs(link) => Some((link.most_payload(), link.most_payload())),
            _ => None,
        }
    }

    /// Says whether the frame is on its way. Until it is, the caller writes no other.
    #[inline(always)]
    pub(super) fn write(&mut self, frame: Frame, payload: Span<'_>) -> Result<bool, Broken> {
        match self {
            Self::Pipe(writer, ..) => Ok(writer.write(frame, payload)),
            Self::Socket(socket) => socket.write(frame, payload),
            Self::Verbs(link) => link.write(frame, payload),
            _ => Ok(false),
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
