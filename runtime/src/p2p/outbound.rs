//! Chooses the frame that is written to a peer next.

use bytemuck::{Pod, Zeroable};
use scoll::{Header, Span};

use super::link::Link;
use super::protocol::*;
use super::table::{Role, State};
use super::transfers::{Flow, Later, Transfers};
use crate::net::socket::{MOST_PAYLOAD, Socket};
use crate::net::{Broken, Frame, zero_copy};

pub(super) enum Payload {
    Posted(Span<'static>),
    /// For [`Socket::lend`].
    Lent(Span<'static>),
    /// The bytes of a small value, and their number.
    Value([u8; size_of::<Rts>()], usize),
    Owned(Box<[u8]>),
}

impl Payload {
    fn of(value: impl Pod) -> Self {
        let (mut bytes, len) = ([0; _], size_of_val(&value));
        bytes[..len].copy_from_slice(bytemuck::bytes_of(&value));
        Self::Value(bytes, len)
    }

    pub(super) fn bytes(&self) -> Span<'_> {
        match self {
            Self::Posted(data) | Self::Lent(data) => *data,
            Self::Value(bytes, len) => Span::new(&bytes[..*len]),
            Self::Owned(bytes) => Span::new(bytes),
        }
    }
}

/// A frame that the link has not taken yet, or not all of.
pub(super) struct Outgoing {
    pub(super) frame: Frame,
    pub(super) payload: Payload,
    /// The transfer that it is a part of, and whether that is over once it has been written.
    pub(super) transfer: Option<(u32, bool)>,
}

impl Outgoing {
    fn new(kind: u32, ticket: u32, payload: Payload) -> Self {
        Self { frame: Frame { kind, ticket, header: Header::zeroed() }, payload, transfer: None }
    }

    fn of(self, ticket: u32, is_last: bool) -> Self {
        Self { transfer: Some((ticket, is_last)), ..self }
    }

    pub(super) fn eager(ticket: u32, header: Header, data: Span<'static>) -> Self {
        let frame = Frame { kind: EAGER, ticket: 0, header };
        Self { frame, payload: Payload::Posted(data), transfer: Some((ticket, true)) }
    }

    /// An eager message, or the RTS of a rendezvous.
    pub(super) fn next_send(link: &Link, flow: &mut Flow, all: &mut Transfers) -> Option<Self> {
        loop {
            let ticket = flow.sends.pop_front()?;
            let send = &mut all[ticket];
            if send.is_abandoned {
                all.end(flow, ticket, State::Done);
            } else if send.role == Role::Send && send.len <= link.eager_limit(send.data) {
                return Some(Self::eager(ticket, send.header(), send.data));
            } else {
                send.state = State::AwaitingCts;
                let frame = Frame { kind: RTS, ticket, header: send.header() };
                let rts = match link {
                    Link::Pipe(pipe) => pipe.offer(send.data),
                    _ => Rts { len: send.len as u64, ..Rts::zeroed() },
                };
                return Some(Self { frame, payload: Payload::of(rts), transfer: None });
            }
        }
    }

    /// The most urgent frame that is due, if no send is queued.
    pub(super) fn next_other(
        link: &mut Link,
        flow: &mut Flow,
        all: &mut Transfers,
    ) -> Result<Option<Self>, Broken> {
        if let Some(answer) = answer(link, flow, all) {
            return Ok(Some(answer));
        }
        match flow.later.pop_front() {
            None => Ok(None),
            Some(Later::Frame(kind, ticket, bytes)) => {
                Ok(Some(Self::new(kind, ticket, Payload::Owned(bytes))))
            }
            Some(Later::Data(ticket, cts)) => {
                if let Link::Socket(socket) = link
                    && let Some(lent) = loan(socket, flow, all, ticket, cts)
                {
                    return Ok(Some(lent));
                }
                data(link, flow, all, ticket, cts)
            }
        }
    }
}

/// The answer to an RTS that a receive has matched: a CTS, or word of a single copy.
fn answer(link: &mut Link, flow: &mut Flow, all: &mut Transfers) -> Option<Outgoing> {
    let (ticket, rts, theirs) = flow.answers.pop_front()?;
    let receive = &mut all[ticket];
    let room = receive.room.clip(0..receive.len);
    if let Link::Pipe(pipe) = link
        && pipe.copy(&rts, room)
    {
        // The receive ends only once its sender is sure to hear of it.
        return Some(Outgoing::new(COPIED, theirs, Payload::Posted(Span::EMPTY)).of(ticket, true));
    }
    if let (Link::Verbs(link), true) = (link, room.len() == receive.len) {
        receive.registration = link.register(*room, true);
    }
    (receive.state, flow.cleared) = (State::AwaitingData, flow.cleared + 1);
    let (address, key) = match &receive.registration {
        Some(registration) => registration.window(),
        None => (0, zero_copy::place_in_page(*room)),
    };
    Some(Outgoing::new(CTS, theirs, Payload::of(Cts { address, key, ticket })))
}

/// The next frame of a cleared send, for as long as its data is lent.
///
/// The last byte is kept back until the peer has read all others. Only then may the buffer change,
/// and a send that is cancelled any earlier fails at the peer.
fn loan(
    socket: &mut Socket,
    flow: &mut Flow,
    all: &mut Transfers,
    ticket: u32,
    cts: Cts,
) -> Option<Outgoing> {
    let (send, loan) = (&mut all.all[ticket], &mut all.loan);
    if loan.is_none()
        && send.moved == 0
        && zero_copy::pays(send.data, cts.key)
        && socket.start_lending()
    {
        *loan = Some(ticket);
    }
    if *loan != Some(ticket) {
        return None;
    }
    let part = send.data.clip(send.moved..send.len - 1).clip(0..MOST_PAYLOAD);
    if !part.is_empty() {
        send.moved += part.len();
        flow.later.push_front(Later::Data(ticket, cts));
        return Some(Outgoing::new(DATA, cts.ticket, Payload::Lent(part)).of(ticket, false));
    }
    socket.stop_lending();
    *loan = None;
    if send.is_abandoned {
        return None;
    }
    send.state = State::AwaitingCts;
    Some(Outgoing::new(RECALL, cts.ticket, Payload::of(u64::from(ticket))))
}

/// The next frame of a cleared send, unless a device is still writing its data.
fn data(
    link: &mut Link,
    flow: &mut Flow,
    all: &mut Transfers,
    ticket: u32,
    mut cts: Cts,
) -> Result<Option<Outgoing>, Broken> {
    let (send, theirs) = (&mut all.all[ticket], cts.ticket);
    let frame = |kind, part, is_last| {
        Ok(Some(Outgoing::new(kind, theirs, Payload::Posted(part)).of(ticket, is_last)))
    };
    if send.is_abandoned {
        return frame(ABORT, Span::EMPTY, true);
    }
    if let (Link::Verbs(link), 1..) = (&mut *link, cts.address) {
        send.registration = send.registration.take().or_else(|| link.register(send.data, false));
        match &send.registration {
            None => cts.address = 0,
            Some(source) if link.write_remote(source, (cts.address, cts.key))? => {
                send.registration = None;
                all.traffic.rdma_bytes += send.len as u64;
                return frame(WRITTEN, Span::EMPTY, true);
            }
            Some(_) => {
                flow.later.push_front(Later::Data(ticket, cts));
                return Ok(None);
            }
        }
    }
    let part = send.data.clip(send.moved..send.moved + link.data_limit(send.data));
    send.moved += part.len();
    if send.moved < send.len {
        flow.later.push_front(Later::Data(ticket, cts));
    }
    frame(DATA, part, send.moved == send.len)
}
