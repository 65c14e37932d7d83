//! The posted queue of receives and the unexpected queue of messages, in MPI's order.
//!
//! Most matches are with one of the oldest entries, so each queue begins as a plain list. A search
//! that fails among the first few moves the whole list into a hash table. An entry is moved only
//! once, so no cost grows with what is queued for another channel, source or tag.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use scoll::{Header, Pattern};
use slab::Slab;

/// The entries of a list that a search looks at one by one.
const SCANNED: usize = 8;
const NONE: u32 = u32::MAX;

// The wildcards of a key. Their combinations number the four views of a message.
const ANY_SOURCE: usize = 1;
const ANY_TAG: usize = 2;
const VIEWS: usize = 4;
const VIEW_SHIFT: u32 = 62;
const SOURCE_BITS: u64 = (1 << VIEW_SHIFT) - (1 << 32);
const TAG_BITS: u64 = (1 << 32) - 1;

/// The envelope of a message, or what a receive accepts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Key {
    channel: u64,
    /// The view, the source and the tag. A wildcard's field is zero.
    rest: u64,
}

impl Key {
    #[inline(always)]
    pub(super) fn new(channel: u64, source: usize, tag: u32) -> Self {
        Self { channel, rest: (source as u64) << 32 | u64::from(tag) }
    }

    #[inline(always)]
    pub(super) fn of_message(source: usize, header: &Header) -> Self {
        Self::new(header.channel, source, header.signature.sequence())
    }

    #[inline(always)]
    pub(super) fn of_pattern(&Pattern { from, channel, tag }: &Pattern) -> Self {
        let view = usize::from(from.is_none()) * ANY_SOURCE + usize::from(tag.is_none()) * ANY_TAG;
        let key = Self::new(channel, from.unwrap_or(0), tag.unwrap_or(0));
        Self { rest: key.rest | (view as u64) << VIEW_SHIFT, ..key }
    }

    #[inline(always)]
    fn view(self) -> usize {
        (self.rest >> VIEW_SHIFT) as usize
    }

    /// The key of a receive that has these wildcards and accepts this message.
    #[inline(always)]
    fn in_view(self, view: usize) -> Self {
        let kept = [SOURCE_BITS | TAG_BITS, TAG_BITS, SOURCE_BITS, 0][view];
        Self { rest: self.rest & kept | (view as u64) << VIEW_SHIFT, ..self }
    }

    #[inline(always)]
    pub(super) fn accepts(self, message: Self) -> bool {
        self == message || self == message.in_view(self.view())
    }

    #[inline(always)]
    pub(super) fn source(self) -> Option<usize> {
        (self.view() & ANY_SOURCE == 0).then_some(((self.rest & SOURCE_BITS) >> 32) as usize)
    }

    #[inline(always)]
    pub(super) fn tag(self) -> Option<u32> {
        (self.view() & ANY_TAG == 0).then_some(self.rest as u32)
    }

    /// The source and the tag of a key that has no wildcard.
    #[inline(always)]
    pub(super) fn envelope(self) -> (usize, u32) {
        (((self.rest & SOURCE_BITS) >> 32) as usize, self.rest as u32)
    }

    #[inline(always)]
    pub(super) fn channel(self) -> u64 {
        self.channel
    }
}

/// Keys with their numbers, oldest first. Entries are taken from near the front. Unlike a ring, it
/// needs only a few instructions for that and for a push.
#[derive(Default)]
struct List {
    entries: Vec<(Key, u32)>,
    /// The entries before this one have been taken.
    front: usize,
}

impl std::ops::Deref for List {
    type Target = [(Key, u32)];

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.entries[self.front..]
    }
}

impl List {
    #[inline(always)]
    fn push(&mut self, key: Key, id: u32) {
        if self.entries.len() < self.entries.capacity() {
            self.entries.push((key, id));
        } else {
            self.push_when_full(key, id);
        }
    }

    #[inline(never)]
    fn push_when_full(&mut self, key: Key, id: u32) {
        if 2 * self.front >= self.entries.len() {
            self.entries.drain(..std::mem::take(&mut self.front));
        }
        self.entries.push((key, id));
    }

    #[inline(always)]
    fn pop_front(&mut self) {
        self.front += 1;
        if self.front == self.entries.len() {
            self.clear();
        }
    }

    fn remove(&mut self, at: usize) -> (Key, u32) {
        let removed = self[at];
        for place in (self.front..self.front + at).rev() {
            self.entries[place + 1] = self.entries[place];
        }
        self.pop_front();
        removed
    }

    #[inline(always)]
    fn clear(&mut self) {
        self.entries.clear();
        self.front = 0;
    }
}

/// A queue of small numbers for each key, from which any can be removed.
#[derive(Default)]
struct Index {
    /// The first and the last of each queue.
    ends: FxHashMap<Key, [u32; 2]>,
    /// For each number, the one before it and the one after it.
    links: Vec<[u32; 2]>,
}

impl Index {
    #[inline]
    fn first(&self, key: Key) -> Option<u32> {
        self.ends.get(&key).map(|ends| ends[0])
    }

    #[inline(always)]
    fn push(&mut self, key: Key, id: u32) {
        if self.links.len() <= id as usize {
            self.links.resize(id as usize + 1, [NONE; 2]);
        }
        let ends = self.ends.entry(key).or_insert([id, NONE]);
        let before = std::mem::replace(&mut ends[1], id);
        self.links[id as usize] = [before, NONE];
        if before != NONE {
            self.links[before as usize][1] = id;
        }
    }

    /// Takes out the first of a queue, with one look into the table.
    #[inline(always)]
    fn pop(&mut self, key: Key) -> Option<u32> {
        let [first, last] = self.ends.remove(&key)?;
        if first != last {
            let second = self.links[first as usize][1];
            self.links[second as usize][0] = NONE;
            self.ends.insert(key, [second, last]);
        }
        Some(first)
    }

    fn remove(&mut self, key: Key, id: u32) {
        let [before, after] = self.links[id as usize];
        if [before, after] == [NONE; 2] {
            self.ends.remove(&key);
        } else if let Entry::Occupied(mut ends) = self.ends.entry(key) {
            match before {
                NONE => ends.get_mut()[0] = after,
                _ => self.links[before as usize][1] = after,
            }
            match after {
                NONE => ends.get_mut()[1] = before,
                _ => self.links[after as usize][0] = before,
            }
        }
    }
}

/// The receives that wait for a message, by their tickets.
#[derive(Default)]
#[repr(C)]
pub(super) struct Posted {
    /// The newest, in order. All in the index are older.
    list: List,
    indexed: usize,
    from_any: usize,
    index: Index,
    /// How many of each view are in the index.
    views: [usize; VIEWS],
    /// For each ticket in the index, its place among all that have ever been there.
    order: Vec<u64>,
    ever_indexed: u64,
}

impl Posted {
    /// Whether some receive would take a message from any source.
    #[inline(always)]
    pub(super) fn has_any_source(&self) -> bool {
        self.from_any > 0
    }

    /// Whether a push would allocate nothing.
    #[inline(always)]
    pub(super) fn has_room(&self) -> bool {
        self.list.entries.len() < self.list.entries.capacity()
    }

    #[inline(always)]
    pub(super) fn push(&mut self, key: Key, ticket: u32) {
        self.from_any += key.view() & ANY_SOURCE;
        self.list.push(key, ticket);
    }

    /// Takes out the oldest receive that accepts a message.
    #[inline(always)]
    pub(super) fn take(&mut self, message: Key) -> Option<u32> {
        match self.list.entries.get(self.list.front) {
            Some(&(key, ticket)) if key == message && self.indexed == 0 => {
                self.list.pop_front();
                Some(ticket)
            }
            None if self.indexed == 0 => None,
            _ => self.search(message),
        }
    }

    #[inline(never)]
    fn search(&mut self, message: Key) -> Option<u32> {
        if self.indexed > 0
            && let Some(ticket) = self.take_indexed(message)
        {
            return Some(ticket);
        }
        match self.list.iter().take(SCANNED).position(|(key, _)| key.accepts(message)) {
            Some(at) => self.take_listed(at),
            None if self.list.len() > SCANNED => {
                self.index_all();
                self.take_indexed(message)
            }
            None => None,
        }
    }

    /// Whether some receive accepts a message.
    pub(super) fn accepts(&mut self, message: Key) -> bool {
        if self.list.len() > SCANNED {
            self.index_all();
        }
        self.list.iter().any(|(key, _)| key.accepts(message)) || self.find(message).is_some()
    }

    /// Takes out a receive that is there.
    pub(super) fn remove(&mut self, key: Key, ticket: u32) {
        if self.list.len() > SCANNED {
            self.index_all();
        }
        match self.list.iter().position(|&(_, listed)| listed == ticket) {
            Some(at) => _ = self.take_listed(at),
            None => self.unindex(key, ticket),
        }
    }

    fn take_listed(&mut self, at: usize) -> Option<u32> {
        let (key, ticket) = self.list.remove(at);
        self.from_any -= key.view() & ANY_SOURCE;
        Some(ticket)
    }

    #[inline]
    fn find(&self, message: Key) -> Option<(Key, u32)> {
        let first = |key| Some((key, self.index.first(key)?));
        let keys =
            (0..VIEWS).filter(|&view| self.views[view] > 0).map(|view| message.in_view(view));
        keys.filter_map(first).min_by_key(|&(_, ticket)| self.order[ticket as usize])
    }

    #[inline]
    fn take_indexed(&mut self, message: Key) -> Option<u32> {
        if self.views[0] == self.indexed {
            let ticket = self.index.pop(message)?;
            (self.views[0], self.indexed) = (self.indexed - 1, self.indexed - 1);
            return Some(ticket);
        }
        self.find(message).inspect(|&(key, ticket)| self.unindex(key, ticket)).map(|found| found.1)
    }

    #[inline]
    fn unindex(&mut self, key: Key, ticket: u32) {
        self.index.remove(key, ticket);
        self.views[key.view()] -= 1;
        (self.indexed, self.from_any) =
            (self.indexed - 1, self.from_any - (key.view() & ANY_SOURCE));
    }

    fn index_all(&mut self) {
        self.indexed += self.list.len();
        for &(key, ticket) in self.list.iter() {
            if self.order.len() <= ticket as usize {
                self.order.resize(ticket as usize + 1, 0);
            }
            self.ever_indexed += 1;
            self.order[ticket as usize] = self.ever_indexed;
            self.views[key.view()] += 1;
            self.index.push(key, ticket);
        }
        self.list.clear();
    }
}

/// The messages that wait for a receive.
#[repr(C)]
pub(super) struct Unexpected<M> {
    /// Each with its envelope and the number of its arrival.
    messages: Slab<(Key, u64, M)>,
    /// The newest, in order. All in the indexes are older.
    list: List,
    arrivals: u64,
    /// One for each view that a search has used since they were last empty.
    indexes: [Option<Index>; VIEWS],
}

impl<M> Default for Unexpected<M> {
    fn default() -> Self {
        let (messages, list, arrivals, indexes) = Default::default();
        Self { messages, list, arrivals, indexes }
    }
}

impl<M> Unexpected<M> {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &M> {
        self.messages.iter().map(|(_, (.., message))| message)
    }

    pub(super) fn push(&mut self, key: Key, message: M) {
        self.arrivals += 1;
        let id = self.messages.insert((key, self.arrivals, message));
        self.list.push(key, id as u32);
    }

    /// The oldest message that a receive accepts.
    pub(super) fn peek(&mut self, receive: Key) -> Option<&M> {
        self.find(receive).map(|(id, _)| &self.messages[id as usize].2)
    }

    /// Takes out the oldest message that a receive accepts.
    pub(super) fn take(&mut self, receive: Key) -> Option<M> {
        let (id, place) = self.find(receive)?;
        let (key, _, message) = self.messages.remove(id as usize);
        if let Some(at) = place {
            self.list.remove(at);
            return Some(message);
        }
        for (view, index) in self.indexes.iter_mut().enumerate() {
            index.iter_mut().for_each(|index| index.remove(key.in_view(view), id));
            // Most receives have no wildcard, so only their index is worth keeping.
            index.take_if(|index| view != 0 && index.ends.is_empty());
        }
        Some(message)
    }

    /// The message's number, and its place if it is in the list.
    fn find(&mut self, receive: Key) -> Option<(u32, Option<usize>)> {
        if self.messages.len() > self.list.len()
            && let Some(id) = self.index(receive.view()).first(receive)
        {
            return Some((id, None));
        }
        match self.list.iter().take(SCANNED).position(|&(key, _)| receive.accepts(key)) {
            Some(at) => Some((self.list[at].1, Some(at))),
            None if self.list.len() > SCANNED => {
                self.index(receive.view());
                for (view, index) in self.indexes.iter_mut().enumerate() {
                    let Some(index) = index else { continue };
                    self.list.iter().for_each(|&(key, id)| index.push(key.in_view(view), id));
                }
                self.list.clear();
                Some((self.index(receive.view()).first(receive)?, None))
            }
            None => None,
        }
    }

    /// The index of the messages that are not in the list, as receives of one view see them.
    fn index(&mut self, view: usize) -> &Index {
        let Self { messages, list, indexes, .. } = self;
        indexes[view].get_or_insert_with(|| {
            let mut index = Index::default();
            if let Some(count @ 1..) = messages.len().checked_sub(list.len()) {
                let all = messages.iter().map(|(id, &(key, arrival, _))| (arrival, key, id as u32));
                let mut all = Vec::from_iter(all);
                all.sort_unstable_by_key(|message| message.0);
                all[..count].iter().for_each(|&(_, key, id)| index.push(key.in_view(view), id));
            }
            index
        })
    }
}

#[cfg(test)]
mod tests {
    use scoll::Signature;

    use super::*;

    /// The reference is a pair of plain lists and [`Pattern::accepts`].
    #[test]
    fn the_queues_match_as_plain_lists_do() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut posted, mut unexpected) = (Posted::default(), Unexpected::default());
            let mut receives = Vec::<(Pattern, u32)>::new();
            let mut messages = Vec::<(usize, Header, u32)>::new();
            let (tags, wild) = (random.u32(1..40), random.u8(..4));
            for id in 0..600 {
                let (channel, source) = (random.u64(..2), random.usize(..3));
                let tag = random.u32(..tags).wrapping_neg();
                // Long runs of one kind make the queues deep.
                if (id / 50 % 2 == 0) == (random.u8(..8) > 0) {
                    let header = Header { channel, signature: Signature::message(tag) };
                    let key = Key::of_message(source, &header);
                    let at = receives.iter().position(|(it, _)| it.accepts(source, &header));
                    if random.bool() {
                        assert_eq!(posted.accepts(key), at.is_some(), "seed {seed}");
                    }
                    assert_eq!(posted.take(key), at.map(|at| receives.remove(at).1), "seed {seed}");
                    if at.is_none() {
                        unexpected.push(key, id);
                        messages.push((source, header, id));
                    }
                } else if random.u8(..10) == 0 && !receives.is_empty() {
                    let (pattern, ticket) = receives.remove(random.usize(..receives.len()));
                    posted.remove(Key::of_pattern(&pattern), ticket);
                } else {
                    let from = (random.u8(..8) >= wild).then_some(source);
                    let pattern =
                        Pattern { from, channel, tag: (random.u8(..8) >= wild).then_some(tag) };
                    let key = Key::of_pattern(&pattern);
                    assert_eq!((key.source(), key.tag()), (pattern.from, pattern.tag));
                    let at = messages.iter().position(|it| pattern.accepts(it.0, &it.1));
                    let oldest = at.map(|at| messages.remove(at).2);
                    assert_eq!(unexpected.peek(key).copied(), oldest, "seed {seed}");
                    assert_eq!(unexpected.take(key), oldest, "seed {seed}");
                    if at.is_none() {
                        posted.push(key, id);
                        receives.push((pattern, id));
                    }
                }
                assert_eq!(posted.has_any_source(), receives.iter().any(|it| it.0.from.is_none()));
            }
        }
    }
}
