//! Moves frames between the transfers and the link to one peer.

use scoll::{Delivery, Departure, Span, SpanMut};
use scoll_shm::Node;

use super::inbound::Inflow;
use super::link::Link;
use super::matching::Key;
use super::outbound::{Outgoing, Payload};
use super::protocol::{DATA, NOTE};
use super::table::State;
use super::transfers::{Flow, Transfers};
use crate::net::socket::Arrived;
use crate::net::{Broken, Frame};

/// What a visit to a link did.
#[derive(Clone, Copy, Default)]
pub(super) struct Moved {
    frames: bool,
    /// Whether some were for a transfer, and not only notes.
    work: bool,
    /// The bytes of the payloads that it has read to their end.
    pub(super) bytes: usize,
}

impl Moved {
    #[inline(always)]
    pub(super) fn add(&mut self, kind: u32) {
        (self.frames, self.work) = (true, self.work || kind != NOTE);
    }

    #[inline(always)]
    pub(super) fn add_work(&mut self) {
        self.work = true;
    }

    /// Counts the work, and wakes whoever may be waiting for the frames: a peer on the same host, or
    /// another thread of this rank, whose news this one has taken.
    #[inline(always)]
    pub(super) fn tell(self, node: &Node, link: &Link) {
        if self.work {
            node.doorbell.count();
        }
        if self.frames {
            if let Link::Pipe(pipes) = link {
                node.doorbell.wake(pipes.index);
            }
            node.doorbell.wake(node.index);
        }
    }
}

/// A count that starts again in each period.
#[derive(Default)]
pub(super) struct Streak {
    period: u64,
    len: u32,
}

impl Streak {
    /// Returns the new count.
    #[inline(always)]
    pub(super) fn extend(&mut self, period: u64) -> u32 {
        let before = if self.period == period { self.len } else { 0 };
        *self = Self { period, len: before.saturating_add(1) };
        self.len
    }
}

/// The fields that every message needs come first, to share cache lines.
#[repr(C, align(64))]
pub(super) struct Peer {
    pub(super) is_listed: bool,
    /// Whether it is known to have had the link.
    pub(super) has_spoken: bool,
    /// Whether the kernel has reported something that has not all been read.
    pub(super) is_stirred: bool,
    /// Whether there is an `inflow`.
    is_in_frame: bool,
    pub(super) link: Link,
    pub(super) flow: Flow,
    inflow: Option<Inflow>,
    pub(super) outgoing: Option<Outgoing>,
    /// The transfers that are over once the socket has taken the frames that are staged for it.
    staged: Vec<u32>,
    /// The receives that have ended since the kernel's reports were last asked for.
    pub(super) unreported: Streak,
    /// The sends of the present burst.
    pub(super) burst: Streak,
}

impl Peer {
    pub(super) fn new(address: usize, link: Link) -> Self {
        Self {
            is_listed: false,
            has_spoken: matches!(link, Link::Pipe(_)),
            is_stirred: false,
            is_in_frame: false,
            inflow: None,
            link,
            flow: Flow::new(address),
            outgoing: None,
            staged: Vec::new(),
            unreported: Streak::default(),
            burst: Streak::default(),
        }
    }

    /// Whether the link is in the middle of a frame that it is reading.
    #[inline(always)]
    pub(super) fn is_in_frame(&self) -> bool {
        self.is_in_frame
    }

    /// Lets go of the buffer of a send that is being abandoned.
    pub(super) fn detach(&mut self, ticket: u32, state: State) {
        if let (Link::Pipe(pipes), State::AwaitingCts) = (&self.link, state) {
            pipes.revoke();
        }
        if let Some(Outgoing { payload, transfer: Some((send, _)), .. }) = &mut self.outgoing
            && let Payload::Posted(data) | Payload::Lent(data) = *payload
            && *send == ticket
        {
            let mut copy = vec![0; data.len()].into_boxed_slice();
            SpanMut::new(&mut copy).copy_from(data);
            *payload = Payload::Owned(copy);
        }
    }

    /// Drops the link, and with it whatever can reach a buffer.
    pub(super) fn close(&mut self, transfers: &mut Transfers, departure: Departure) {
        (self.link, self.outgoing, self.inflow) = (Link::Closed(departure), None, None);
        (self.is_stirred, self.is_in_frame, self.staged) = (false, false, Vec::new());
        transfers.lose(&mut self.flow, departure);
    }

    /// Writes frames until there are no more or the link is full. With `sends_only` it leaves out
    /// what may take long, so that the caller's next send is not held up.
    #[inline(never)]
    pub(super) fn write(
        &mut self,
        transfers: &mut Transfers,
        moved: &mut Moved,
        sends_only: bool,
    ) -> Result<(), Broken> {
        let Self { link, flow, staged, .. } = self;
        while link.is_open() {
            let next =
                match self.outgoing.take().or_else(|| Outgoing::next_send(link, flow, transfers)) {
                    None if !sends_only => Outgoing::next_other(link, flow, transfers)?,
                    next => next,
                };
            // Short frames that follow each other share a system call and a packet.
            if let Link::Socket(socket) = link {
                if let Some(Outgoing { frame, payload, transfer }) = &next
                    && (socket.has_staged() || flow.has_queued())
                    && socket.stage(*frame, payload.bytes())
                {
                    transfers.traffic.tcp_bytes +=
                        transfer.map_or(0, |_| payload.bytes().len() as u64);
                    staged.extend(transfer.filter(|&(_, is_last)| is_last).map(|it| it.0));
                    moved.add(frame.kind);
                    continue;
                }
                if socket.has_staged() {
                    if !socket.flush()? {
                        self.outgoing = next;
                        break;
                    }
                    for ticket in staged.drain(..) {
                        transfers.end(flow, ticket, State::Done);
                        moved.add(DATA);
                    }
                }
            }
            let Some(outgoing) = next else {
                flow.has_output = flow.has_queued();
                break;
            };
            let (payload, before) = (outgoing.payload.bytes(), link.written());
            let is_whole = match (&mut *link, &outgoing.payload) {
                (Link::Socket(socket), Payload::Lent(_)) => socket.lend(outgoing.frame, payload),
                (link, _) => link.write(outgoing.frame, payload),
            }?;
            if is_whole || link.written() != before {
                moved.add(outgoing.frame.kind);
            }
            if !is_whole {
                self.outgoing = Some(outgoing);
                break;
            }
            if let Some((ticket, is_last)) = outgoing.transfer {
                link.count(&mut transfers.traffic, payload.len());
                if is_last {
                    transfers.end(flow, ticket, State::Done);
                }
            }
        }
        Ok(())
    }

    /// Gives the plain messages at the front of a pipe to their receives, and says whether there
    /// were any.
    #[inline(always)]
    pub(super) fn deliver(&mut self, transfers: &mut Transfers) -> bool {
        let Self { link: Link::Pipe(pipes), flow, is_in_frame: false, .. } = self else {
            return false;
        };
        pipes.read_plain(
            flow.open,
            #[inline(always)]
            |channel, tag, data| {
                transfers
                    .deliver(flow, Key::new(channel, flow.peer, tag), data)
                    .then_some(flow.open)
            },
        )
    }

    /// The message at the front of a pipe, if there is one and no posted receive accepts it.
    pub(super) fn peek_unexpected(&mut self, transfers: &mut Transfers) -> Option<Delivery> {
        let Self { link: Link::Pipe(pipes), flow, is_in_frame: false, .. } = self else {
            return None;
        };
        let message = pipes.peek_message(flow.peer)?;
        (!transfers.posted.accepts(Key::of_message(flow.peer, &message.header))).then_some(message)
    }

    /// Takes in one frame, or a part of a long one, and says whether there was any.
    #[inline(always)]
    pub(super) fn read(
        &mut self,
        transfers: &mut Transfers,
        moved: &mut Moved,
    ) -> Result<bool, Broken> {
        let Self { link, flow, inflow, is_in_frame, has_spoken, .. } = self;
        let expects_long = flow.cleared > 0;
        let mut take =
            |transfers: &mut Transfers, flow: &mut Flow, frame: Frame, payload: Span<'_>| {
                (*has_spoken, moved.bytes) = (true, moved.bytes + payload.len());
                moved.add(frame.kind);
                transfers.take(flow, frame, payload)
            };
        let long = match inflow {
            Some(long) => long,
            None => {
                let (frame, len) = match link {
                    Link::Pipe(pipes) => match pipes.peek() {
                        None => return Ok(false),
                        Some((frame, len, payload)) if len == payload.len() => {
                            let taken = take(transfers, flow, frame, payload);
                            pipes.consume();
                            return taken.map(|()| true);
                        }
                        Some((frame, len, _)) => (frame, len),
                    },
                    Link::Socket(socket) => match socket.read(expects_long)? {
                        Arrived::Nothing => return Ok(false),
                        Arrived::Whole(frame, payload) => {
                            return take(transfers, flow, frame, payload).map(|()| true);
                        }
                        Arrived::Long(frame, len) => (frame, len),
                    },
                    Link::Verbs(link) => {
                        let taken =
                            link.read(|frame, bytes| take(transfers, flow, frame, bytes))?;
                        return Ok(taken.transpose()?.is_some());
                    }
                    _ => return Ok(false),
                };
                inflow.insert(transfers.begin(flow, frame, len)?)
            }
        };
        let left = long.left;
        let poured = transfers.fill(long, |room, total| match link {
            Link::Pipe(pipes) => Ok(pipes.pour(room, total)),
            Link::Socket(socket) => socket.pour(room, left),
            _ => Ok(0),
        })?;
        if poured > 0 {
            moved.add(DATA);
        }
        *is_in_frame = long.left > 0;
        if let Some(long) = inflow.take_if(|long| long.left == 0) {
            moved.bytes += long.len;
            transfers.conclude(flow, long);
        }
        Ok(poured > 0)
    }
}
