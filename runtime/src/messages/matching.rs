//! Pairs messages with receives, whichever comes first.

use std::collections::{BTreeMap, VecDeque};

use scoll::{Header, Pattern};

/// Receives that wait for a message, and messages of type `M` that wait for a receive.
pub(super) struct Matcher<M> {
    receives: VecDeque<(Pattern, usize)>,
    /// By sender, so that a flood from one does not slow the search for another's. Each has the
    /// number of its arrival, so that no sender is passed over for ever.
    messages: BTreeMap<usize, VecDeque<(u64, Header, M)>>,
    arrivals: u64,
    waiting: usize,
    wildcards: usize,
}

impl<M> Matcher<M> {
    pub(super) fn new() -> Self {
        let (receives, messages) = Default::default();
        Self { receives, messages, arrivals: 0, waiting: 0, wildcards: 0 }
    }

    /// Whether no receive and no message is waiting.
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.waiting == 0 && self.receives.is_empty()
    }

    /// Whether some receive would take a message from any sender.
    pub(super) fn has_wildcard(&self) -> bool {
        self.wildcards > 0
    }

    /// The sender of the earliest message that `pattern` accepts, and its place in that queue.
    fn find(&self, pattern: &Pattern) -> Option<(usize, usize)> {
        let senders = self.messages.range(pattern.from.map_or(0..=usize::MAX, |from| from..=from));
        let firsts = senders.filter_map(|(&from, queue)| {
            let at = queue.iter().position(|(_, header, _)| pattern.accepts(from, header))?;
            Some((queue[at].0, from, at))
        });
        firsts.min().map(|(_, from, at)| (from, at))
    }

    /// The earliest message that `pattern` accepts, and its sender.
    pub(super) fn peek(&self, pattern: &Pattern) -> Option<(usize, Header, &M)> {
        let (from, at) = self.find(pattern)?;
        let (_, header, message) = &self.messages[&from][at];
        Some((from, *header, message))
    }

    /// The same, taken out.
    #[inline(always)]
    pub(super) fn take(&mut self, pattern: &Pattern) -> Option<(usize, Header, M)> {
        if self.waiting == 0 {
            return None;
        }
        let (from, at) = self.find(pattern)?;
        let (_, header, message) = self.messages.get_mut(&from)?.remove(at)?;
        self.waiting -= 1;
        Some((from, header, message))
    }

    pub(super) fn has_messages_from(&self, from: usize) -> bool {
        self.messages.get(&from).is_some_and(|queue| !queue.is_empty())
    }

    /// The sender and the header of every message that waits.
    pub(super) fn waiting(&self) -> impl Iterator<Item = (usize, Header)> {
        self.messages
            .iter()
            .flat_map(|(&from, queue)| queue.iter().map(move |message| (from, message.1)))
    }

    /// Lets the receive `ticket`, for which there is no message, wait for one.
    pub(super) fn post(&mut self, pattern: Pattern, ticket: usize) {
        self.wildcards += usize::from(pattern.from.is_none());
        self.receives.push_back((pattern, ticket));
    }

    /// Takes out the earliest receive that accepts a message.
    pub(super) fn claim(&mut self, from: usize, header: &Header) -> Option<usize> {
        self.remove(|&(pattern, _)| pattern.accepts(from, header))
    }

    /// The same, if that is the earliest of all.
    #[inline(always)]
    pub(super) fn claim_oldest(&mut self, from: usize, header: &Header) -> Option<usize> {
        self.receives.front().filter(|(pattern, _)| pattern.accepts(from, header))?;
        self.receives.pop_front().map(|receive| self.forget(receive))
    }

    /// Takes out a receive, if it still waits.
    pub(super) fn withdraw(&mut self, ticket: usize) -> bool {
        self.remove(|&(_, waiting)| waiting == ticket).is_some()
    }

    /// Takes out all receives that wait for `from`.
    pub(super) fn withdraw_all(&mut self, from: usize) {
        self.receives.retain(|(pattern, _)| pattern.from != Some(from));
    }

    fn remove(&mut self, wanted: impl FnMut(&(Pattern, usize)) -> bool) -> Option<usize> {
        let receive = self.receives.remove(self.receives.iter().position(wanted)?)?;
        Some(self.forget(receive))
    }

    #[inline(always)]
    fn forget(&mut self, (pattern, ticket): (Pattern, usize)) -> usize {
        self.wildcards -= usize::from(pattern.from.is_none());
        ticket
    }

    /// Keeps a message that no receive has claimed.
    pub(super) fn keep(&mut self, from: usize, header: Header, message: M) {
        (self.arrivals, self.waiting) = (self.arrivals + 1, self.waiting + 1);
        self.messages.entry(from).or_default().push_back((self.arrivals, header, message));
    }
}
