//! Gives a peer's place to arbitrary bytes.
#![allow(unsafe_code)]

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use bytemuck::Zeroable;
use scoll::{Departure, Header, Pattern, Span, SpanMut};

use super::link::Link;
use super::matching::Key;
use super::peer::{Moved, Peer};
use super::shard::held_mut;
use super::table::Role;
use super::transfers::Transfers;
use crate::net::socket::Socket;

const GUARD: u8 = 0xa5;
const ROOMS: [usize; 4] = [0, 5, 100, 5000];

/// The peer at address 1, at the other end of `stream`.
fn end(stream: UnixStream) -> (Peer, Transfers) {
    stream.set_nonblocking(true).unwrap();
    (Peer::new(1, Link::Socket(Socket::new(stream).into())), Transfers::default())
}

fn post(transfers: &mut Transfers, pattern: &Pattern, room: SpanMut<'static>) -> u32 {
    transfers.all.reserve().unwrap();
    let ticket = transfers.all.add_receive(Key::of_pattern(pattern), room);
    transfers.posted.push(Key::of_pattern(pattern), ticket);
    ticket
}

/// The bytes arrive on a socket, in parts, while sends and receives are in flight.
pub fn wire(bytes: &[u8]) {
    let Some((&choices, bytes)) = bytes.split_first() else { return };
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    theirs.set_nonblocking(true).unwrap();
    let (mut peer, mut transfers) = end(ours);
    let mut buffers = ROOMS.map(|len| vec![GUARD; len + 16]);
    for (index, (buffer, len)) in buffers.iter_mut().zip(ROOMS).enumerate() {
        let (from, tag) =
            ((index % 2 == 0).then_some(1), Some(index as u32).filter(|&tag| tag > 1));
        // SAFETY: the buffers are not touched until the transfers have been dropped.
        let room = unsafe { held_mut(SpanMut::new(&mut buffer[8..8 + len])) };
        post(&mut transfers, &Pattern { from, channel: 0, tag }, room);
        peer.flow.open += usize::from(from.is_some());
        let data = Span::new(&[0u8; 5000]).clip(0..len);
        transfers.all.reserve().unwrap();
        let send = transfers.all.add_send(1, &Header::zeroed(), data, Role::SynchronousSend);
        peer.flow.queue_send(send);
    }
    let mut moved = Moved::default();
    _ = bytes.chunks(1 << (choices % 12)).try_for_each(|part| {
        theirs.write_all(part).unwrap();
        peer.write(&mut transfers, &mut moved, false)?;
        while peer.read(&mut transfers, &mut moved)? {}
        while theirs.read(&mut [0; 4096]).is_ok() {}
        Ok::<_, crate::net::Broken>(())
    });
    peer.close(&mut transfers, Departure::Died);
    assert!(transfers.all.iter().all(|(_, one)| one.is_over() || one.key.source().is_none()));
    transfers.notes.iter().for_each(crate::health::describe);
    drop(transfers);
    for (buffer, len) in buffers.iter().zip(ROOMS) {
        assert!(buffer[..8].iter().chain(&buffer[8 + len..]).all(|&byte| byte == GUARD));
    }
}

#[test]
fn a_lent_buffer_that_changes_after_a_cancellation_is_never_taken_for_the_message() {
    use super::shard::held;
    use super::table::State;
    use crate::net::zero_copy;

    fn take_turn((peer, transfers): &mut (Peer, Transfers)) {
        let mut moved = Moved::default();
        while peer.read(transfers, &mut moved).unwrap() {}
        peer.write(transfers, &mut moved, false).unwrap();
    }

    const LEN: usize = (6 << 20) + 5000;
    let mut loans = 0;
    for turns in 1.. {
        let (mut data, mut room) = (vec![1u8; LEN], vec![0u8; LEN + 64]);
        let is_aliased =
            !zero_copy::pays(Span::new(&data), zero_copy::place_in_page(Span::new(&room)));
        let room = &mut room[if is_aliased { 64 } else { 0 }..][..LEN];
        let (near, far) = UnixStream::pair().unwrap();
        let (mut sender, mut receiver) = (end(near), end(far));
        // SAFETY: neither buffer is touched while a transfer holds it.
        let (lent, posted) = unsafe { (held(Span::new(&data)), held_mut(SpanMut::new(room))) };
        sender.1.all.reserve().unwrap();
        let send = sender.1.all.add_send(1, &Header::zeroed(), lent, Role::Send);
        sender.0.flow.queue_send(send);
        let receive = post(&mut receiver.1, &Pattern { from: None, channel: 0, tag: None }, posted);
        for _ in 0..turns {
            take_turn(&mut receiver);
            take_turn(&mut sender);
        }
        let is_sent = sender.1[send].is_over();
        loans += usize::from(sender.1.loan.is_some());
        sender.0.detach(send, sender.1[send].state);
        sender.1[send].abandon();
        data.fill(2);
        while !receiver.1[receive].is_over() {
            take_turn(&mut receiver);
            take_turn(&mut sender);
        }
        assert_eq!(sender.1.loan, None);
        if is_sent {
            assert!(receiver.1[receive].state == State::Done && *room == *vec![1; LEN]);
            break;
        }
        assert_eq!(receiver.1[receive].state, State::Lost(Departure::Failed), "{turns}");
    }
    assert!(loans > 0);
}
