//! The promises of `Transport`, on a link whose line is plugged into itself.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::task::Poll;

use scoll_core_types::*;
use scoll_firmware_serial::{Frame, Line, Link};

/// It takes a few bytes at a time, so that frames arrive in parts.
#[derive(Default)]
struct Plug(RefCell<VecDeque<u8>>);

impl Line for &Plug {
    fn read(&mut self, room: &mut [u8]) -> Result<usize> {
        Ok(room
            .iter_mut()
            .map_while(|byte| self.0.borrow_mut().pop_front().map(|next| *byte = next))
            .count())
    }

    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        self.0.borrow_mut().extend(bytes.iter().take(23));
        Ok(bytes.len().min(23))
    }
}

fn send(link: &dyn Transport, tag: u32, data: &'static [u8]) -> Result<Ticket> {
    let header = Header { channel: 0, signature: Signature::message(tag) };
    // SAFETY: the data is static.
    unsafe { link.post_send(0, &header, Span::new(data)) }.map(Option::unwrap)
}

fn receive(
    link: &dyn Transport,
    from: Option<usize>,
    tag: Option<u32>,
    len: usize,
) -> (Ticket, Span<'static>) {
    let room = SpanMut::new(vec![0u8; len].leak());
    // SAFETY: the room is never freed.
    (unsafe { link.post_receive(&Pattern { from, channel: 0, tag }, room) }.unwrap(), *room)
}

fn within(polls: usize, link: &dyn Transport, ticket: Ticket) -> Poll<Result<usize>> {
    let ready = (0..polls).map(|_| link.poll(ticket)).find(Poll::is_ready);
    ready.unwrap_or(Poll::Pending).map_ok(|delivery| delivery.len)
}

#[test]
fn a_receive_takes_the_earliest_message_that_it_accepts_and_drops_what_does_not_fit() {
    let plug = Plug::default();
    let link = &Link::<_, 8>::new(&plug, 0);
    let sends = [(1, &[1; 100][..]), (2, &[2; 100]), (1, &[])]
        .map(|(tag, data)| send(link, tag, data).unwrap());
    assert!(within(100, link, sends[0]).is_pending());
    let receives =
        [(Some(2), 50), (None, 101), (Some(1), 1)].map(|(tag, len)| receive(link, None, tag, len));
    for tickets in [receives.map(|(ticket, _)| ticket), sends] {
        assert_eq!(
            tickets.map(|ticket| within(100, link, ticket)),
            [100, 100, 0].map(|len| Poll::Ready(Ok(len)))
        );
    }
    assert_eq!(receives[0].1.read::<[u8; 50]>(0), [2; 50]);
    assert_eq!((receives[1].1.read::<[u8; 100]>(0), receives[1].1.read::<u8>(100)), ([1; 100], 0));
}

#[test]
fn cancelling_one_end_fails_the_other_and_frees_the_buffer() {
    for cancelled in 0..2 {
        let plug = Plug::default();
        let link = &Link::<_, 2>::new(&plug, 0);
        let (ticket, room) = receive(link, Some(0), None, 1000);
        let ends = [send(link, 0, &[7; 1000]).unwrap(), ticket];
        assert!(within(15, link, ticket).is_pending());
        link.cancel(ends[cancelled]);
        let before = room.read::<[u8; 1000]>(0);
        let lost = Error::PeerLost { peer: 0, departure: Departure::Failed };
        // Data goes out before the refusal, and is dropped.
        let result = within(100, link, ends[1 - cancelled]);
        assert!(
            result == Poll::Ready(Err(lost)) || cancelled == 1 && result == Poll::Ready(Ok(1000))
        );
        assert!(before[0] == 7 && before[999] == 0);
        assert!(cancelled == 0 || before == room.read::<[u8; 1000]>(0));
    }
}

#[test]
fn a_closed_line_a_flipped_bit_and_too_many_transfers_are_errors() {
    let plug = Plug::default();
    let link = &Link::<_, 2>::new(&plug, 0);
    let [first, second] = [3, 4].map(|peer| receive(link, Some(peer), None, 1).0);
    assert!(matches!(send(link, 0, &[]), Err(Error::Capacity { limit: 2, .. })));

    plug.0.borrow_mut().extend(bytemuck::bytes_of(&Frame::gone(3, 0)));
    assert!(link.poll(second).is_pending());
    assert_eq!(
        link.poll(first),
        Poll::Ready(Err(Error::PeerLost { peer: 3, departure: Departure::Died }))
    );

    plug.0.borrow_mut().extend(bytemuck::bytes_of(&Frame::gone(5, 0)));
    plug.0.borrow_mut()[1] ^= 1;
    assert!(
        matches!(link.poll(second), Poll::Ready(Err(Error::Invalid(text))) if text.contains("damaged"))
    );
}
