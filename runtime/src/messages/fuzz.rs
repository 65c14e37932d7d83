//! Gives a peer's place to arbitrary bytes.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use bytemuck::Zeroable;
use scoll::{Departure, Header, Pattern, Span, SpanMut};

use super::link::Link;
use super::peer::{Moved, Peer};
use super::transfers::Transfers;
use crate::net::socket::Socket;

const GUARD: u8 = 0xa5;
const ROOMS: [usize; 4] = [0, 5, 100, 5000];

/// The bytes arrive on a socket, in parts, while sends and receives are in flight.
pub fn wire(bytes: &[u8]) {
    let Some((&choices, bytes)) = bytes.split_first() else { return };
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    ours.set_nonblocking(true).and(theirs.set_nonblocking(true)).unwrap();
    let (mut peer, mut transfers) =
        (Peer::new(1, Link::Socket(Socket::new(ours))), Transfers::new());
    let mut buffers = ROOMS.map(|len| vec![GUARD; len + 16]);
    for (index, (buffer, len)) in buffers.iter_mut().zip(ROOMS).enumerate() {
        // SAFETY: the buffers are not touched until the transfers have been dropped.
        let ticket = transfers
            .add_receive(unsafe { super::held_mut(SpanMut::new(&mut buffer[8..8 + len])) })
            .unwrap();
        let from = (index % 2 == 0).then_some(1);
        transfers.matcher.post(
            Pattern { from, channel: 0, tag: Some(index as u32).filter(|&tag| tag > 1) },
            ticket,
        );
        from.inspect(|_| transfers.all[ticket].bind(&mut peer.account));
        let ticket = transfers
            .add(Header::zeroed(), Span::new(&[0u8; 5000]).clip(0..len), SpanMut::EMPTY)
            .unwrap();
        transfers.all[ticket].bind(&mut peer.account);
        peer.account.sends.push_back((ticket, true));
    }
    let (mut traffic, mut moved) = (Default::default(), Moved::default());
    _ = bytes.chunks(1 << (choices % 12)).try_for_each(|part| {
        theirs.write_all(part).unwrap();
        peer.write(&mut transfers, &mut traffic, &mut moved)?;
        while peer.read(&mut transfers, &mut moved)? {}
        while theirs.read(&mut [0; 4096]).is_ok() {}
        Ok::<_, crate::net::Broken>(())
    });
    peer.close(&mut transfers, Departure::Died);
    assert!(transfers.all.iter().all(|(_, one)| one.outcome.is_some() || one.peer.is_none()));
    transfers.notes.iter().for_each(crate::health::describe);
    drop(transfers);
    for (buffer, len) in buffers.iter().zip(ROOMS) {
        assert!(buffer[..8].iter().chain(&buffer[8 + len..]).all(|&byte| byte == GUARD));
    }
}
