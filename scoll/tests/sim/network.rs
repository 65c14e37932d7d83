//! A simulated network with a clock. A message waits for its sender's link, takes that for its
//! bytes, and arrives a latency later.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::task::Poll;

use scoll::{Delivery, Header, Pattern, Result, Span, SpanMut, Ticket, Transport};

#[derive(Clone, Copy)]
pub(crate) struct Links {
    pub(crate) latency: u64,
    pub(crate) per_byte: u64,
    /// Adds a random delay of up to ten latencies to each message, and lets half of the sends wait
    /// for their receive and read their buffer only then.
    pub(crate) seed: Option<u64>,
}

impl Links {
    /// The clock counts the longest chain of messages.
    pub(crate) const STEPS: Self = Self { latency: 1, per_byte: 0, seed: None };

    pub(crate) fn seeded(seed: usize) -> Self {
        Self { latency: 1000, per_byte: 1, seed: Some(seed as u64) }
    }
}

enum Payload {
    Copied(Vec<u8>),
    /// With the sender's ticket.
    Lent(Span<'static>, u32),
}

struct Message {
    from: usize,
    to: usize,
    header: Header,
    payload: Payload,
}

#[derive(Default)]
struct Port {
    receives: Vec<(Pattern, SpanMut<'static>, u32)>,
    early: Vec<Message>,
    busy_until: u64,
    sent: usize,
    received: usize,
}

pub(crate) struct Network {
    links: Links,
    rng: fastrand::Rng,
    pub(crate) now: u64,
    /// By time of arrival, then by number.
    travelling: BTreeMap<(u64, u32), Message>,
    last_arrival: HashMap<(usize, usize), u64>,
    ports: Vec<Port>,
    tickets: u32,
    finished: HashMap<u32, Delivery>,
    /// Ranks with a transfer that has just finished.
    pub(crate) woken: Vec<usize>,
}

impl Network {
    pub(crate) fn new(size: usize, links: Links) -> Self {
        let (travelling, last_arrival, finished) = Default::default();
        let (rng, ports) = (
            fastrand::Rng::with_seed(links.seed.unwrap_or(0)),
            (0..size).map(|_| Port::default()).collect(),
        );
        Self {
            links,
            rng,
            now: 0,
            travelling,
            last_arrival,
            ports,
            tickets: 0,
            finished,
            woken: Vec::new(),
        }
    }

    /// Lets the next message arrive, if there is one.
    pub(crate) fn advance(&mut self) -> bool {
        let Some(((time, _), message)) = self.travelling.pop_first() else { return false };
        self.now = time;
        let port = &mut self.ports[message.to];
        match port
            .receives
            .iter()
            .position(|(pattern, ..)| pattern.accepts(message.from, &message.header))
        {
            Some(at) => {
                let (_, room, ticket) = port.receives.remove(at);
                self.deliver(message, room, ticket);
            }
            None => port.early.push(message),
        }
        true
    }

    fn deliver(
        &mut self,
        Message { from, to, header, payload }: Message,
        room: SpanMut<'_>,
        ticket: u32,
    ) {
        let data = match &payload {
            Payload::Copied(bytes) => Span::new(bytes),
            Payload::Lent(data, theirs) => {
                self.finished.insert(*theirs, Delivery { peer: to, header, len: data.len() });
                self.woken.push(from);
                *data
            }
        };
        room.copy_from(data);
        self.ports[to].received += data.len();
        self.finished.insert(ticket, Delivery { peer: from, header, len: data.len() });
        self.woken.push(to);
    }

    /// The most bytes that one rank has sent, or received.
    pub(crate) fn most_bytes(&self) -> usize {
        self.ports.iter().map(|port| port.sent.max(port.received)).max().unwrap_or(0)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.travelling.is_empty()
            && self.ports.iter().all(|port| port.early.is_empty() && port.receives.is_empty())
    }
}

pub(crate) struct Endpoint<'n> {
    pub(crate) network: &'n RefCell<Network>,
    pub(crate) address: usize,
}

// SAFETY: buffers are touched only through their spans, and `cancel` drops those.
unsafe impl Transport for Endpoint<'_> {
    unsafe fn post_send(
        &self,
        to: usize,
        header: &Header,
        data: Span<'_>,
    ) -> Result<Option<Ticket>> {
        let (net, from) = (&mut *self.network.borrow_mut(), self.address);
        net.tickets += 1;
        let seeded = net.links.seed.is_some();
        let mut ticket = Some(Ticket(net.tickets));
        let payload = if seeded && net.rng.bool() {
            // SAFETY: the caller keeps it until the ticket ends.
            Payload::Lent(unsafe { Span::from_raw(data.as_ptr(), data.len()) }, net.tickets)
        } else {
            let mut bytes = vec![0; data.len()];
            SpanMut::new(&mut bytes).copy_from(data);
            ticket.take_if(|_| seeded && net.rng.bool());
            let delivery = Delivery { peer: to, header: *header, len: data.len() };
            net.finished.extend(ticket.map(|Ticket(ticket)| (ticket, delivery)));
            Payload::Copied(bytes)
        };
        let port = &mut net.ports[from];
        port.sent += data.len();
        port.busy_until = port.busy_until.max(net.now) + net.links.per_byte * data.len() as u64;
        let delay =
            net.links.latency + if seeded { net.rng.u64(..10 * net.links.latency) } else { 0 };
        let arrival = net.last_arrival.entry((from, to)).or_default();
        *arrival = (port.busy_until + delay).max(*arrival);
        net.travelling
            .insert((*arrival, net.tickets), Message { from, to, header: *header, payload });
        Ok(ticket)
    }

    unsafe fn post_receive(&self, pattern: &Pattern, room: SpanMut<'_>) -> Result<Ticket> {
        let net = &mut *self.network.borrow_mut();
        net.tickets += 1;
        let (port, ticket) = (&mut net.ports[self.address], net.tickets);
        match port.early.iter().position(|message| pattern.accepts(message.from, &message.header)) {
            Some(at) => {
                let message = port.early.remove(at);
                net.deliver(message, room, ticket);
            }
            // SAFETY: the caller keeps it until the ticket ends.
            None => port.receives.push((
                *pattern,
                unsafe { SpanMut::from_raw(room.as_mut_ptr(), room.len()) },
                ticket,
            )),
        }
        Ok(Ticket(ticket))
    }

    fn poll(&self, ticket: Ticket) -> Poll<Result<Delivery>> {
        self.network
            .borrow_mut()
            .finished
            .remove(&ticket.0)
            .map_or(Poll::Pending, |delivery| Poll::Ready(Ok(delivery)))
    }

    fn cancel(&self, Ticket(ticket): Ticket) {
        let net = &mut *self.network.borrow_mut();
        let stays = |message: &Message| !matches!(message.payload, Payload::Lent(_, theirs) if theirs == ticket);
        net.travelling.retain(|_, message| stays(message));
        net.ports.iter_mut().for_each(|port| port.early.retain(stays));
        net.ports[self.address].receives.retain(|&(.., ours)| ours != ticket);
    }
}
