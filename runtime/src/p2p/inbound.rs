//! What the frames that arrive do to the transfers.

use bytemuck::Zeroable;
use scoll::{Departure, Header, Span, SpanMut};
use scoll_shm::copy;

use super::matching::Key;
use super::protocol::*;
use super::table::{State, Transfer};
use super::transfers::{Flow, Later, Transfers};
use super::unexpected::{Body, Buffer};
use crate::health::{MOST_NOTE, Note};
use crate::net::{Broken, Frame};

/// Any more notes than this that nobody has read are dropped.
const MAX_NOTES: usize = 1 << 16;

/// A payload on its way in.
pub(super) struct Inflow {
    sink: Sink,
    pub(super) len: usize,
    pub(super) left: usize,
}

enum Sink {
    Receive(u32),
    Unexpected(Header, Buffer),
}

impl Transfers {
    /// Gives a plain eager message to the oldest receive that accepts it, and says whether there was
    /// one. This is the way of most messages.
    #[inline(always)]
    pub(super) fn deliver(&mut self, flow: &mut Flow, key: Key, data: Span<'_>) -> bool {
        let Some(ticket) = self.posted.take(key) else { return false };
        let receive = &mut self[ticket];
        flow.open -= usize::from(receive.key.source().is_some());
        (receive.key, receive.len, receive.state) = (key, data.len(), State::Done);
        if !copy::tiny(receive.room, data) {
            copy::from_shared(receive.room, data, data.len());
        }
        true
    }

    /// The transfer that a frame names, if it is this peer's and awaits such a frame.
    fn named(&mut self, flow: &Flow, ticket: u32, due: State) -> Result<&mut Transfer, Broken> {
        let transfer = self.all.get_mut(ticket);
        let transfer = transfer.filter(|it| it.key.source() == Some(flow.peer) && it.state == due);
        transfer.ok_or_else(|| violation("a frame for no such transfer"))
    }

    /// Acts on a frame whose payload is all there.
    pub(super) fn take(
        &mut self,
        flow: &mut Flow,
        frame: Frame,
        payload: Span<'_>,
    ) -> Result<(), Broken> {
        let Frame { kind, ticket, header } = frame;
        match kind {
            RTS => self.arrive(flow, header, Body::Rendezvous(parse(payload)?, ticket)),
            CTS => {
                let cts = parse(payload)?;
                let send = self.named(flow, ticket, State::AwaitingCts)?;
                send.state = State::Moving;
                // What is left after a recall need not wait for other long messages.
                let turn = if send.moved > 0 { 0 } else { flow.later.len() };
                flow.later.insert(turn, Later::Data(ticket, cts));
                flow.has_output = true;
            }
            COPIED => {
                self.traffic.shm_bytes += self.named(flow, ticket, State::AwaitingCts)?.len as u64;
                self.loan.take_if(|lent| *lent == ticket);
                self.end(flow, ticket, State::Done);
            }
            RECALL => {
                let theirs = parse::<u64>(payload)? as u32;
                self.named(flow, ticket, State::AwaitingData)?.state = State::Moving;
                flow.cleared -= 1;
                flow.queue_answer(ticket, Rts::zeroed(), theirs);
            }
            WRITTEN | ABORT => {
                self.named(flow, ticket, State::AwaitingData)?;
                let aborted = State::Lost(Departure::Failed);
                self.end(flow, ticket, if kind == ABORT { aborted } else { State::Done });
            }
            NOTE if payload.len() <= MOST_NOTE => {
                let mut bytes = vec![0; payload.len()].into_boxed_slice();
                SpanMut::new(&mut bytes).copy_from(payload);
                let note = Note { from: flow.peer, kind: ticket, bytes };
                self.notes.extend((self.notes.len() < MAX_NOTES).then_some(note));
            }
            GOODBYE => return Err(Departure::Left.into()),
            _ => {
                let mut inflow = self.begin(flow, frame, payload.len())?;
                self.fill(&mut inflow, |room, total| {
                    copy::from_shared(room, payload, total);
                    Ok(payload.len())
                })?;
                self.conclude(flow, inflow);
            }
        }
        Ok(())
    }

    /// Finds the place for a payload of `len` bytes.
    #[inline]
    pub(super) fn begin(
        &mut self,
        flow: &mut Flow,
        Frame { kind, ticket, header }: Frame,
        len: usize,
    ) -> Result<Inflow, Broken> {
        let sink = match kind {
            EAGER if len <= MOST_EAGER => {
                match self.posted.take(Key::of_message(flow.peer, &header)) {
                    Some(ticket) => {
                        self.meet(flow, ticket, &header, len);
                        Sink::Receive(ticket)
                    }
                    None => Sink::Unexpected(header, self.pool.take(len)),
                }
            }
            DATA => match self.named(flow, ticket, State::AwaitingData)? {
                transfer if len <= transfer.len - transfer.moved => Sink::Receive(ticket),
                _ => return Err(violation("more than its RTS had said")),
            },
            _ => return Err(violation("an unknown or overlong frame")),
        };
        Ok(Inflow { sink, len, left: len })
    }

    /// Lets `pour` put bytes into the room that is left, which may be too little or none. It is told
    /// the length of the whole message, and returns the bytes that it has used up.
    #[inline]
    pub(super) fn fill(
        &mut self,
        Inflow { sink, len, left }: &mut Inflow,
        pour: impl FnOnce(SpanMut<'_>, usize) -> Result<usize, Broken>,
    ) -> Result<usize, Broken> {
        let poured = match sink {
            Sink::Receive(ticket) => {
                let transfer = &mut self[*ticket];
                let room = transfer.room.clip(transfer.moved..transfer.moved + *left);
                let poured = pour(room, transfer.len)?;
                transfer.moved += poured;
                poured
            }
            Sink::Unexpected(_, buffer) => pour(buffer.room().clip(*len - *left..*len), *len)?,
        };
        *left -= poured;
        Ok(poured)
    }

    /// Acts on a payload that has all come in.
    #[inline]
    pub(super) fn conclude(&mut self, flow: &mut Flow, inflow: Inflow) {
        match inflow.sink {
            Sink::Receive(ticket) if self[ticket].moved < self[ticket].len => {}
            Sink::Receive(ticket) => self.end(flow, ticket, State::Done),
            Sink::Unexpected(header, buffer) => self.arrive(flow, header, Body::Eager(buffer)),
        }
    }
}
