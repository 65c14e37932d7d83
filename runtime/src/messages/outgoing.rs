//! Chooses the frame that is written to a peer next.

use bytemuck::Zeroable;
use scoll::{Header, Span};

use super::Traffic;
use super::frames::*;
use super::link::Link;
use super::transfers::{Account, Awaiting, Later, Transfers};
use crate::net::socket::{MOST_PAYLOAD, Socket};
use crate::net::{Broken, lender};
use scoll_shm::Frame;

pub(super) enum Payload {
    Posted(Span<'static>),
    /// For [`Socket::lend`].
    Lent(Span<'static>),
    Words([u64; 2], usize),
    Owned(Box<[u8]>),
}

/// A frame that the link has not taken yet, or not all of.
pub(super) struct Outgoing {
    pub(super) frame: Frame,
    pub(super) payload: Payload,
    /// The send whose bytes it has, and whether they are its last.
    pub(super) send: Option<(usize, bool)>,
}

impl Outgoing {
    fn new(kind: u32, ticket: u32, header: Header, payload: Payload) -> Self {
        Self { frame: Frame { kind, ticket, header }, payload, send: None }
    }

    fn of_send(self, ticket: usize, is_last: bool) -> Self {
        Self { send: Some((ticket, is_last)), ..self }
    }

    /// The most urgent frame that is due.
    pub(super) fn next(
        link: &mut Link,
        account: &mut Account,
        transfers: &mut Transfers,
        traffic: &mut Traffic,
    ) -> Result<Option<Self>, Broken> {
        if link.limits(Span::EMPTY).is_none() {
            return Ok(None);
        }
        if let Some(message) = message(link, account, transfers) {
            return Ok(Some(message));
        }
        if let Some(acceptance) = acceptance(link, account, transfers) {
            return Ok(Some(acceptance));
        }
        match account.later.pop_front() {
            None => Ok(None),
            Some(Later::Frame(kind, ticket, bytes)) => {
                Ok(Some(Self::new(kind, ticket, Header::zeroed(), Payload::Owned(bytes))))
            }
            Some(Later::Stream(ticket, acceptance)) => {
                if let Link::Socket(socket) = link
                    && let Some(lent) = loan(socket, account, transfers, ticket, acceptance)
                {
                    return Ok(Some(lent));
                }
                data(link, account, transfers, traffic, ticket, acceptance)
            }
        }
    }
}

/// A short message, or the offer of a long one.
fn message(link: &Link, account: &mut Account, transfers: &mut Transfers) -> Option<Outgoing> {
    loop {
        let (ticket, is_synchronous) = account.sends.pop_front()?;
        let send = &mut transfers.all[ticket];
        if send.cancelled {
            transfers.finish(account, ticket, Ok(()));
        } else if !is_synchronous && send.len <= link.limits(send.data).unwrap_or_default().0 {
            let whole = Outgoing::new(WHOLE, 0, send.header, Payload::Posted(send.data));
            return Some(whole.of_send(ticket, true));
        } else {
            send.awaiting = Awaiting::Acceptance;
            let len = Payload::Words([send.len as u64, 0], 1);
            return Some(Outgoing::new(OFFER, ticket as u32, send.header, len));
        }
    }
}

fn acceptance(link: &Link, account: &mut Account, transfers: &mut Transfers) -> Option<Outgoing> {
    let (ticket, theirs) = account.acceptances.pop_front()?;
    let receive = &mut transfers.all[ticket];
    (receive.awaiting, account.long) = (Awaiting::Data, account.long + 1);
    if let (Link::Verbs(link), true) = (link, receive.room.len() >= receive.len) {
        receive.registration = link.register(*receive.room.clip(0..receive.len), true);
    }
    let (address, key) = match &receive.registration {
        Some(registration) => registration.window(),
        None => (0, lender::place_in_page(*receive.room)),
    };
    let words = bytemuck::cast(Acceptance { address, key, ticket: ticket as u32 });
    Some(Outgoing::new(ACCEPT, theirs, receive.header, Payload::Words(words, 2)))
}

/// The next frame of an accepted send, for as long as its data is lent.
///
/// The last byte is kept back until the peer has read all others. Only then may the buffer change,
/// and a send that is cancelled any earlier fails at the peer.
fn loan(
    socket: &mut Socket,
    account: &mut Account,
    transfers: &mut Transfers,
    ticket: usize,
    acceptance: Acceptance,
) -> Option<Outgoing> {
    let (send, loan) = (&mut transfers.all[ticket], &mut transfers.loan);
    if loan.is_none()
        && send.moved == 0
        && lender::pays(send.data, acceptance.key)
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
        account.later.push_front(Later::Stream(ticket, acceptance));
        let lent = Outgoing::new(DATA, acceptance.ticket, send.header, Payload::Lent(part));
        return Some(lent.of_send(ticket, false));
    }
    socket.stop_lending();
    *loan = None;
    if send.cancelled {
        return None;
    }
    send.awaiting = Awaiting::Acceptance;
    let own = Payload::Words([ticket as u64, 0], 1);
    Some(Outgoing::new(RECALL, acceptance.ticket, send.header, own))
}

/// The next frame of an accepted send, unless a device is still writing its data.
fn data(
    link: &mut Link,
    account: &mut Account,
    transfers: &mut Transfers,
    traffic: &mut Traffic,
    ticket: usize,
    mut acceptance: Acceptance,
) -> Result<Option<Outgoing>, Broken> {
    let send = &mut transfers.all[ticket];
    let (theirs, header) = (acceptance.ticket, send.header);
    let frame = |kind, part, is_last| {
        Ok(Some(
            Outgoing::new(kind, theirs, header, Payload::Posted(part)).of_send(ticket, is_last),
        ))
    };
    if send.cancelled {
        return frame(ABORT, Span::EMPTY, true);
    }
    if let (Link::Verbs(link), 1..) = (&mut *link, acceptance.address) {
        send.registration = send.registration.take().or_else(|| link.register(send.data, false));
        match &send.registration {
            None => acceptance.address = 0,
            Some(source) if link.write_remote(source, (acceptance.address, acceptance.key))? => {
                (traffic.rdma_bytes, send.registration) =
                    (traffic.rdma_bytes + send.len as u64, None);
                return frame(WRITTEN, Span::EMPTY, true);
            }
            Some(_) => {
                account.later.push_front(Later::Stream(ticket, acceptance));
                return Ok(None);
            }
        }
    }
    let most = link.limits(send.data).unwrap_or_default().1;
    let part = send.data.clip(send.moved..send.moved + most);
    send.moved += part.len();
    if send.moved < send.len {
        account.later.push_front(Later::Stream(ticket, acceptance));
    }
    frame(DATA, part, send.moved == send.len)
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use std::os::unix::net::UnixStream;

    use scoll::{Departure, Pattern, SpanMut};

    use super::super::peer::{Moved, Peer};
    use super::super::{held, held_mut};
    use super::*;

    fn end(stream: UnixStream) -> (Peer, Transfers) {
        stream.set_nonblocking(true).unwrap();
        (Peer::new(0, Link::Socket(Socket::new(stream))), Transfers::new())
    }

    fn take_turn((peer, transfers): &mut (Peer, Transfers)) {
        let mut moved = Moved::default();
        while peer.read(transfers, &mut moved).unwrap() {}
        peer.write(transfers, &mut Traffic::default(), &mut moved).unwrap();
    }

    #[test]
    fn a_lent_buffer_that_changes_after_a_cancellation_is_never_taken_for_the_message() {
        const LEN: usize = (6 << 20) + 5000;
        let mut loans = 0;
        for turns in 1.. {
            let (mut data, mut room) = (vec![1u8; LEN], vec![0u8; LEN + 64]);
            let is_aliased =
                !lender::pays(Span::new(&data), lender::place_in_page(Span::new(&room)));
            let room = &mut room[if is_aliased { 64 } else { 0 }..][..LEN];
            let (near, far) = UnixStream::pair().unwrap();
            let (mut sender, mut receiver) = (end(near), end(far));
            // SAFETY: neither buffer is touched while a transfer holds it.
            let (lent, posted) = unsafe { (held(Span::new(&data)), held_mut(SpanMut::new(room))) };
            let send = sender.1.add(Header::zeroed(), lent, SpanMut::EMPTY).unwrap();
            sender.1.all[send].bind(&mut sender.0.account);
            sender.0.account.sends.push_back((send, false));
            let receive = receiver.1.add_receive(posted).unwrap();
            receiver.1.matcher.post(Pattern { from: None, channel: 0, tag: None }, receive);
            for _ in 0..turns {
                take_turn(&mut receiver);
                take_turn(&mut sender);
            }
            let is_sent = sender.1.all[send].outcome.is_some();
            loans += usize::from(sender.1.loan.is_some());
            sender.0.detach(send);
            sender.1.all[send].let_go();
            data.fill(2);
            while receiver.1.all[receive].outcome.is_none() {
                take_turn(&mut receiver);
                take_turn(&mut sender);
            }
            assert_eq!(sender.1.loan, None);
            if is_sent {
                assert!(receiver.1.all[receive].outcome == Some(Ok(())) && *room == *vec![1; LEN]);
                break;
            }
            assert_eq!(receiver.1.all[receive].outcome, Some(Err(Departure::Failed)), "{turns}");
        }
        assert!(loans > 0);
    }
}
