//! Moves frames between the transfers and the link to one peer.

use bytemuck::Zeroable;
use scoll::{Header, Span, SpanMut};

use super::Traffic;
use super::engine::Streak;
use super::frames::*;
use super::link::Link;
use super::transfers::{Account, Awaiting, Inflow, Later, Transfers};
use crate::net::Broken;
use crate::net::socket::Arrived;
use crate::shm::{Frame, Node};

enum Payload {
    Posted(Span<'static>),
    Words([u64; 2], usize),
    Owned(Box<[u8]>),
}

/// A frame that the link has not taken yet, or not all of.
struct Outgoing {
    frame: Frame,
    payload: Payload,
    /// The send whose bytes it has, and whether they are its last.
    send: Option<(usize, bool)>,
}

/// What a visit to a link did.
#[derive(Clone, Copy, Default)]
pub(super) struct Moved {
    frames: bool,
    /// Whether some were for a transfer, and not only notes.
    work: bool,
}

pub(super) struct Peer {
    pub(super) link: Link,
    pub(super) account: Account,
    outgoing: Option<Outgoing>,
    inflow: Option<Inflow>,
    pub(super) is_listed: bool,
    /// Whether it is known to have had the link.
    pub(super) has_spoken: bool,
    /// Whether the kernel has reported something that has not all been read.
    pub(super) is_stirred: bool,
    pub(super) streak: Streak,
}

impl Moved {
    #[inline(always)]
    pub(super) fn add(&mut self, kind: u32) {
        (self.frames, self.work) = (true, self.work || kind != NOTE);
    }

    /// Counts the work, and wakes whoever may be waiting for the frames or for room: the peer, or
    /// over a network another thread of this rank, whose news this one has taken.
    #[inline(always)]
    pub(super) fn tell(self, node: &Node, link: &Link) {
        if self.work {
            node.bell.count();
        }
        if self.frames {
            node.bell.wake(if let Link::Pipe(_, _, index) = *link { index } else { node.index });
        }
    }
}

impl Peer {
    pub(super) fn new(peer: usize, link: Link) -> Self {
        let (account, has_spoken) =
            (Account { peer, ..Account::default() }, matches!(link, Link::Pipe(..)));
        Self {
            link,
            account,
            outgoing: None,
            inflow: None,
            is_listed: false,
            has_spoken,
            is_stirred: false,
            streak: Streak::default(),
        }
    }

    #[inline]
    pub(super) fn has_output(&self) -> bool {
        let Account { sends, acceptances, later, .. } = &self.account;
        self.outgoing.is_some() || !(sends.is_empty() && acceptances.is_empty() && later.is_empty())
    }

    /// Lets go of the buffer of a send that is being cancelled.
    pub(super) fn detach(&mut self, ticket: usize) {
        if let Some(Outgoing { payload, send: Some((send, _)), .. }) = &mut self.outgoing
            && let Payload::Posted(data) = *payload
            && *send == ticket
        {
            let mut copy = vec![0; data.len()].into_boxed_slice();
            SpanMut::new(&mut copy).copy_from(data);
            *payload = Payload::Owned(copy);
        }
    }

    /// Drops the link, and with it whatever can reach a buffer.
    pub(super) fn close(&mut self, transfers: &mut Transfers, departure: scoll::Departure) {
        (self.link, self.outgoing, self.inflow, self.is_stirred) =
            (Link::Closed(departure), None, None, false);
        transfers.abandon(&mut self.account, departure);
    }

    /// Writes frames until there are no more or the link is full.
    #[inline(never)]
    pub(super) fn write(
        &mut self,
        transfers: &mut Transfers,
        traffic: &mut Traffic,
        moved: &mut Moved,
    ) -> Result<(), Broken> {
        while let Some(outgoing) = self
            .outgoing
            .take()
            .map_or_else(|| self.next(transfers, traffic), |one| Ok(Some(one)))?
        {
            let payload = match &outgoing.payload {
                Payload::Posted(data) => *data,
                Payload::Words(words, len) => Span::new(&words[..*len]),
                Payload::Owned(bytes) => Span::new(bytes),
            };
            let written =
                |link: &Link| if let Link::Socket(socket) = link { socket.written() } else { 0 };
            let before = written(&self.link);
            if !self.link.write(outgoing.frame, payload)? {
                if written(&self.link) != before {
                    moved.add(outgoing.frame.kind);
                }
                self.outgoing = Some(outgoing);
                break;
            }
            moved.add(outgoing.frame.kind);
            let Some((ticket, is_last)) = outgoing.send else { continue };
            self.link.count(traffic, payload.len());
            if is_last {
                transfers.finish(&mut self.account, ticket, Ok(()));
            }
        }
        Ok(())
    }

    /// The most urgent frame that is due.
    fn next(
        &mut self,
        transfers: &mut Transfers,
        traffic: &mut Traffic,
    ) -> Result<Option<Outgoing>, Broken> {
        let Self { link, account, .. } = self;
        if link.limits(Span::EMPTY).is_none() {
            return Ok(None);
        }
        let limits = |link: &Link, data| link.limits(data).unwrap_or_default();
        let outgoing = |kind, ticket, header, payload, send| {
            Ok(Some(Outgoing { frame: Frame { kind, ticket, header }, payload, send }))
        };
        while let Some((ticket, is_synchronous)) = account.sends.pop_front() {
            let send = &mut transfers.all[ticket];
            if send.cancelled {
                transfers.finish(account, ticket, Ok(()));
            } else if !is_synchronous && send.len <= limits(link, send.data).0 {
                return outgoing(
                    WHOLE,
                    0,
                    send.header,
                    Payload::Posted(send.data),
                    Some((ticket, true)),
                );
            } else {
                send.awaiting = Awaiting::Acceptance;
                return outgoing(
                    OFFER,
                    ticket as u32,
                    send.header,
                    Payload::Words([send.len as u64, 0], 1),
                    None,
                );
            }
        }
        if let Some((ticket, theirs)) = account.acceptances.pop_front() {
            let receive = &mut transfers.all[ticket];
            (receive.awaiting, account.long) = (Awaiting::Data, account.long + 1);
            if let (Link::Verbs(link), true) = (&*link, receive.room.len() >= receive.len) {
                receive.registration = link.register(*receive.room.clip(0..receive.len), true);
            }
            let (address, key) = receive.registration.as_ref().map_or((0, 0), |one| one.window());
            let words = bytemuck::cast(Acceptance { address, key, ticket: ticket as u32 });
            return outgoing(ACCEPT, theirs, receive.header, Payload::Words(words, 2), None);
        }
        let (ticket, mut acceptance) = match account.later.pop_front() {
            None => return Ok(None),
            Some(Later::Frame(kind, ticket, bytes)) => {
                return outgoing(kind, ticket, Header::zeroed(), Payload::Owned(bytes), None);
            }
            Some(Later::Stream(ticket, acceptance)) => (ticket, acceptance),
        };
        let (send, nothing) = (&mut transfers.all[ticket], Payload::Posted(Span::EMPTY));
        if send.cancelled {
            return outgoing(ABORT, acceptance.ticket, send.header, nothing, Some((ticket, true)));
        }
        if let (Link::Verbs(link), 1..) = (&mut *link, acceptance.address) {
            send.registration =
                send.registration.take().or_else(|| link.register(send.data, false));
            match &send.registration {
                None => acceptance.address = 0,
                Some(source)
                    if link.write_remote(source, (acceptance.address, acceptance.key))? =>
                {
                    (traffic.rdma_bytes, send.registration) =
                        (traffic.rdma_bytes + send.len as u64, None);
                    return outgoing(
                        WRITTEN,
                        acceptance.ticket,
                        send.header,
                        nothing,
                        Some((ticket, true)),
                    );
                }
                Some(_) => {
                    account.later.push_front(Later::Stream(ticket, acceptance));
                    return Ok(None);
                }
            }
        }
        let part = send.data.clip(send.moved..send.moved + limits(link, send.data).1);
        send.moved += part.len();
        if send.moved < send.len {
            account.later.push_front(Later::Stream(ticket, acceptance));
        }
        outgoing(
            DATA,
            acceptance.ticket,
            send.header,
            Payload::Posted(part),
            Some((ticket, send.moved == send.len)),
        )
    }

    /// Takes in one frame, or a part of a long one, and says whether there was any.
    #[inline(always)]
    pub(super) fn read(
        &mut self,
        transfers: &mut Transfers,
        moved: &mut Moved,
    ) -> Result<bool, Broken> {
        let Self { link, account, inflow, has_spoken, .. } = self;
        let expects_long = account.long > 0;
        let mut take = always_inlined(
            #[inline(always)]
            |frame: Frame, payload: Span<'_>| {
                *has_spoken = true;
                moved.add(frame.kind);
                transfers.take(account, frame, payload)
            },
        );
        let socket = match link {
            Link::Pipe(_, reader, _) => return Ok(reader.read(take).transpose()?.is_some()),
            Link::Verbs(link) => return Ok(link.read(take)?.transpose()?.is_some()),
            Link::Socket(socket) => socket,
            _ => return Ok(false),
        };
        let mut long = match inflow.take() {
            Some(long) => long,
            None => match socket.read(expects_long)? {
                Arrived::Nothing => return Ok(false),
                Arrived::Whole(frame, payload) => return take(frame, payload).map(|()| true),
                Arrived::Long(frame, len) => transfers.begin(account, frame, len)?,
            },
        };
        let left = long.left;
        let poured = transfers.fill(&mut long, |room, _| socket.pour(room, left))?;
        if long.left == 0 {
            transfers.end(account, long);
        } else {
            *inflow = Some(long);
        }
        if poured > 0 {
            moved.add(DATA);
        }
        Ok(poured > 0)
    }
}

/// Only a closure that is an argument can be told to be inlined.
#[inline(always)]
fn always_inlined<R, F: FnMut(Frame, Span<'_>) -> R>(take: F) -> F {
    take
}
