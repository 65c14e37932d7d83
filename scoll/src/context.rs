//! What an algorithm works with: its call, its peers and its scratch memory.
#![allow(unsafe_code)]

use core::ops::Range;
use core::pin::Pin;
use core::task::{Poll, ready};

use scoll_core_types::component::MAX_COMPONENTS;
use scoll_core_types::logging::PROTOCOL;
use scoll_topo::pattern::Ring;

use crate::{Arena, Args, CallFacts, Collective, Error, Header, Pattern, Result, Signature};
use crate::{BareTeam, Span, SpanMut, Task, Team, TeamFacts, Ticket, verbose};

/// One rank's part in one call. Only a [`Module`](crate::Module) is given one, which is why
/// posting a buffer through it is safe.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    bare: &'a BareTeam<'a>,
    /// Absent only where an algorithm was named, and so never for a module.
    selected: Option<&'a Team<'a>>,
    pub(crate) args: &'a Args<'a>,
    scratch: SpanMut<'a>,
    /// The length that the signature states, if that is agreed pair by pair.
    pair_bytes: Option<usize>,
    /// The rank that counts as 0.
    origin: u32,
    /// Whether peers are ranks of the other group.
    remote: bool,
    /// The module's place in the team's stack.
    level: u8,
}

impl<'a> Context<'a> {
    /// A call that no module has seen yet.
    #[inline(always)]
    pub(crate) fn on_top(team: &'a Team<'a>, args: &'a Args<'a>, scratch: SpanMut<'a>) -> Self {
        Self { selected: Some(team), ..Self::bare(&team.bare, args, scratch) }
    }

    #[inline(always)]
    pub(crate) fn bare(bare: &'a BareTeam<'a>, args: &'a Args<'a>, scratch: SpanMut<'a>) -> Self {
        let level = MAX_COMPONENTS as u8;
        Self {
            bare,
            selected: None,
            args,
            scratch,
            pair_bytes: None,
            origin: 0,
            remote: false,
            level,
        }
    }

    /// The team with its components.
    #[inline(always)]
    pub(crate) fn selected(&self) -> Result<&'a Team<'a>> {
        self.selected.ok_or(Error::NoComponent { framework: "collective" })
    }

    /// The call.
    #[inline]
    pub fn args(&self) -> &'a Args<'a> {
        self.args
    }

    /// The team.
    #[inline]
    pub fn team(&self) -> &'a TeamFacts {
        &self.bare.facts
    }

    /// What all ranks know about the call.
    #[inline]
    pub fn facts(&self) -> CallFacts {
        let Args { collective, bytes, kernel, in_place, .. } = *self.args;
        let mut facts = CallFacts::of(collective, bytes, kernel, in_place);
        if let Collective::Allgatherv | Collective::ReduceScatter = collective {
            facts.bytes = facts.bytes.div_ceil(self.team().size);
        }
        facts
    }

    /// The caller's rank.
    #[inline]
    pub fn rank(&self) -> usize {
        Ring::new(self.team().size).behind(self.bare.spec.rank, self.origin as usize)
    }

    /// The number of ranks in the group that peers belong to.
    #[inline]
    pub fn size(&self) -> usize {
        self.team().remote_size.filter(|_| self.remote).unwrap_or(self.team().size)
    }

    /// Memory that the call may use as it likes. Every rank has as much.
    #[inline]
    pub fn scratch(&self) -> SpanMut<'a> {
        self.scratch
    }

    /// This call, with the ranks of the other group as peers.
    pub fn remote(self) -> Self {
        Self { remote: true, ..self }
    }

    /// Hands the call to the next module down that fills its slot.
    #[inline(always)]
    pub fn pass_on(self, arena: Arena<'a>) -> Result<Task<'a>> {
        let team = self.selected()?;
        let (level, module) = team.slots.under(self.level, self.args.collective)?;
        module.start(Self { level, ..Self::on_top(team, self.args, self.scratch) }, arena)
    }

    /// Starts to send `data` to `peer`. Messages between two ranks arrive in order.
    pub fn send<'t>(&self, peer: usize, data: Span<'t>) -> Result<Transfer<'t>>
    where
        'a: 't,
    {
        verbose!(
            PROTOCOL,
            "call {}: {} bytes to {peer}",
            self.args.signature.sequence(),
            data.len()
        );
        let header =
            Header { channel: self.bare.collective_channel(), signature: self.signature() };
        // SAFETY: the transfer borrows `data` and cancels when dropped; modules do not leak it.
        let ticket =
            unsafe { self.bare.spec.transport.post_send(self.address(peer)?, &header, data) }?;
        Ok(Transfer { bare: self.bare, ticket, signature: header.signature, len: data.len() })
    }

    /// Starts to receive from `peer` a message that fills `room` exactly. One of another length,
    /// or from another call, is an error.
    pub fn receive<'t>(&self, peer: usize, room: SpanMut<'t>) -> Result<Transfer<'t>>
    where
        'a: 't,
    {
        let signature = self.signature();
        verbose!(PROTOCOL, "call {}: {} bytes from {peer}", signature.sequence(), room.len());
        let (from, tag) = (Some(self.address(peer)?), Some(signature.sequence()));
        let pattern = Pattern { from, channel: self.bare.collective_channel(), tag };
        // SAFETY: the transfer borrows `room` and cancels when dropped; modules do not leak it.
        let ticket = unsafe { self.bare.spec.transport.post_receive(&pattern, room) }?;
        Ok(Transfer { bare: self.bare, ticket: Some(ticket), signature, len: room.len() })
    }

    fn signature(&self) -> Signature {
        self.pair_bytes.map_or(self.args.signature, |bytes| self.args.signature.with_bytes(bytes))
    }

    #[inline(always)]
    fn address(&self, peer: usize) -> Result<usize> {
        if peer >= self.size() {
            return Err(Error::RankOutOfRange { rank: peer, size: self.size() });
        }
        Ok(match self.bare.spec.remote {
            Some(remote) if self.remote => remote.address(peer),
            _ => self.bare.spec.group.address(self.ring().ahead(peer, self.origin as usize)),
        })
    }

    /// The caller as a peer, which it is not to the other group.
    pub(crate) fn own(&self) -> Option<usize> {
        (!self.remote).then(|| self.rank())
    }

    #[inline]
    pub(crate) fn ring(&self) -> Ring {
        Ring::new(self.size())
    }

    /// This call with the ranks renumbered, so that `root` is 0.
    pub(crate) fn rooted_at(self, root: usize) -> Self {
        Self { origin: self.ring().ahead(root, self.origin as usize) as u32, ..self }
    }

    /// This call for a pair of ranks who must agree on `bytes`, if not all ranks do.
    pub(crate) fn pair(self, bytes: usize) -> Self {
        let by_pair = self.pair_bytes.is_none() && self.args.bytes == 0;
        if by_pair { Self { pair_bytes: Some(bytes), ..self } } else { self }
    }

    /// Takes `len` bytes of the scratch memory, and leaves the rest to the context.
    pub(crate) fn take_scratch(&mut self, len: usize) -> SpanMut<'a> {
        let taken = self.scratch.clip(0..len);
        self.scratch = self.scratch.clip(len..usize::MAX);
        taken
    }

    /// The most whole elements, in bytes, of which `buffers` fit in the scratch memory.
    pub(crate) fn window(&self, buffers: usize) -> Result<usize> {
        let limit = self.scratch.len() / buffers;
        match limit - limit % self.args.element_size() {
            0 => {
                Err(Error::Capacity { what: "bytes in one element for the scratch memory", limit })
            }
            window => Ok(window),
        }
    }
}

/// `0..len` in steps of `step`. An empty call has one piece too, so that its signature travels.
pub(crate) fn pieces(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    (0..len.max(1))
        .step_by(step.max(1))
        .map(move |start| start..len.min(start.saturating_add(step)))
}

/// A send or receive in flight. Dropping it early cancels it.
#[must_use = "dropping a transfer cancels it"]
pub struct Transfer<'t> {
    bare: &'t BareTeam<'t>,
    ticket: Option<Ticket>,
    signature: Signature,
    len: usize,
}

impl Future for Transfer<'_> {
    type Output = Result<()>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, _: &mut core::task::Context<'_>) -> Poll<Result<()>> {
        self.ticket.map_or(Poll::Ready(Ok(())), |ticket| self.poll_ticket(ticket))
    }
}

impl Transfer<'_> {
    #[inline]
    fn poll_ticket(&mut self, ticket: Ticket) -> Poll<Result<()>> {
        let spec = &{ self.bare }.spec;
        let delivery = ready!(spec.transport.poll(ticket));
        self.ticket = None;
        let delivery = delivery?;
        let (mut ours, mut theirs) = (self.signature, delivery.header.signature);
        if ours != theirs && ours.lacks_length() {
            // The receive has room to spare, so any length that fits is right.
            self.len = self.len.min(delivery.len);
            ours = ours.with_bytes(self.len);
        }
        if ours == theirs {
            if delivery.len == self.len {
                return Poll::Ready(Ok(()));
            }
            (ours, theirs) = (ours.with_bytes(self.len), theirs.with_bytes(delivery.len));
        }
        let rank = spec.group.address(spec.rank);
        Poll::Ready(Err(Error::Mismatch { team: spec.id, rank, ours, peer: delivery.peer, theirs }))
    }
}

impl Drop for Transfer<'_> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.bare.spec.transport.cancel(ticket);
        }
    }
}
