//! Pairs messages with receives, whichever comes first.

use std::collections::VecDeque;

use scoll::{Header, Pattern};

/// Receives that wait for a message, and messages of type `M` that wait for a receive.
pub(super) struct Matcher<M> {
    receives: VecDeque<(Pattern, usize)>,
    /// By sender, so that a flood from one does not slow the search for another's.
    messages: Vec<VecDeque<(Header, M)>>,
    wildcards: usize,
}

impl<M> Matcher<M> {
    pub(super) fn new(peers: usize) -> Self {
        Self {
            receives: VecDeque::new(),
            messages: (0..peers).map(|_| VecDeque::new()).collect(),
            wildcards: 0,
        }
    }

    /// Whether some receive would take a message from any sender.
    pub(super) fn has_wildcard(&self) -> bool {
        self.wildcards > 0
    }

    /// The earliest message that `pattern` accepts, and its sender. If there is none, the receive
    /// `ticket` waits.
    pub(super) fn post(&mut self, pattern: Pattern, ticket: usize) -> Option<(usize, Header, M)> {
        let mut senders = pattern.from.map_or(0..self.messages.len(), |from| from..from + 1);
        let found = senders.find_map(|from| {
            let at =
                self.messages[from].iter().position(|(header, _)| pattern.accepts(from, header))?;
            self.messages[from].remove(at).map(|(header, message)| (from, header, message))
        });
        if found.is_none() {
            self.wildcards += usize::from(pattern.from.is_none());
            self.receives.push_back((pattern, ticket));
        }
        found
    }

    /// Takes out the earliest receive that accepts a message.
    pub(super) fn claim(&mut self, from: usize, header: &Header) -> Option<usize> {
        self.remove(|&(pattern, _)| pattern.accepts(from, header))
    }

    /// Takes out a receive, if it still waits.
    pub(super) fn withdraw(&mut self, ticket: usize) -> bool {
        self.remove(|&(_, waiting)| waiting == ticket).is_some()
    }

    fn remove(&mut self, wanted: impl FnMut(&(Pattern, usize)) -> bool) -> Option<usize> {
        let (pattern, ticket) = self.receives.remove(self.receives.iter().position(wanted)?)?;
        self.wildcards -= usize::from(pattern.from.is_none());
        Some(ticket)
    }

    /// Keeps a message that no receive has claimed.
    pub(super) fn keep(&mut self, from: usize, header: Header, message: M) {
        self.messages[from].push_back((header, message));
    }
}
