//! Moves frames between the transfers and the link to one peer.

use scoll::{Span, SpanMut};

use super::Traffic;
use super::frames::{DATA, NOTE};
use super::link::Link;
use super::outgoing::{Outgoing, Payload};
use super::transfers::{Account, Inflow, Transfers};
use crate::net::Broken;
use crate::net::socket::Arrived;
use scoll_shm::Node;

/// What a visit to a link did.
#[derive(Clone, Copy, Default)]
pub(super) struct Moved {
    frames: bool,
    /// Whether some were for a transfer, and not only notes.
    work: bool,
    /// Those of the payloads that it has read to their end.
    pub(super) bytes: usize,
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
    /// The transfers that have ended since the kernel's reports were last asked for.
    pub(super) unreported: Streak,
    /// The sends of the present burst.
    pub(super) burst: Streak,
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
            unreported: Streak::default(),
            burst: Streak::default(),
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
            && let Payload::Posted(data) | Payload::Lent(data) = *payload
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
        while let Some(outgoing) = self.outgoing.take().map_or_else(
            || Outgoing::next(&mut self.link, &mut self.account, transfers, traffic),
            |one| Ok(Some(one)),
        )? {
            let payload = match &outgoing.payload {
                Payload::Posted(data) | Payload::Lent(data) => *data,
                Payload::Words(words, len) => Span::new(&words[..*len]),
                Payload::Owned(bytes) => Span::new(bytes),
            };
            let written =
                |link: &Link| if let Link::Socket(socket) = link { socket.written() } else { 0 };
            let before = written(&self.link);
            let is_whole = match (&mut self.link, &outgoing.payload) {
                (Link::Socket(socket), Payload::Lent(_)) => socket.lend(outgoing.frame, payload),
                (link, _) => link.write(outgoing.frame, payload),
            };
            if !is_whole? {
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

    /// Takes in one frame, or a part of a long one, and says whether there was any.
    #[inline(always)]
    pub(super) fn read(
        &mut self,
        transfers: &mut Transfers,
        moved: &mut Moved,
    ) -> Result<bool, Broken> {
        let Self { link, account, inflow, has_spoken, .. } = self;
        let expects_long = account.long > 0;
        // A closure would not be inlined in all three places.
        macro_rules! take {
            ($frame:expr, $payload:expr) => {{
                *has_spoken = true;
                moved.add($frame.kind);
                moved.bytes += $payload.len();
                transfers.take(account, $frame, $payload)
            }};
        }
        let socket = match link {
            Link::Pipe(_, reader, _) => {
                let taken = reader.read(
                    #[inline(always)]
                    |frame, payload| take!(frame, payload),
                );
                return Ok(taken.transpose()?.is_some());
            }
            Link::Verbs(link) => {
                return Ok(link
                    .read(|frame, payload| take!(frame, payload))?
                    .transpose()?
                    .is_some());
            }
            Link::Socket(socket) => socket,
            _ => return Ok(false),
        };
        let mut long = match inflow.take() {
            Some(long) => long,
            None => match socket.read(expects_long)? {
                Arrived::Nothing => return Ok(false),
                Arrived::Whole(frame, payload) => return take!(frame, payload).map(|()| true),
                Arrived::Long(frame, len) => transfers.begin(account, frame, len)?,
            },
        };
        let left = long.left;
        let poured = transfers.fill(&mut long, |room, _| socket.pour(room, left))?;
        if long.left == 0 {
            moved.bytes += long.len;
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
