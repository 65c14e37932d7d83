//! Signals through a sync array.
//!
//! A word is the sync value plus several small counters. A sender adds to one, and its receiver
//! takes that away again. So the array is clean once every signal has been taken, and a signal
//! of the next barrier, which may come early, does no harm.

use super::{Atomic, Buffer, Result, SYNC_VALUE, SetContext, Word, Writers};
use crate::logging::PROTOCOL;
use crate::{SpanMut, verbose};

/// Logs of the values in a sync array appear from this level on.
const SYNC_VALUES: u8 = 15;

/// Some bits of a word.
#[derive(Clone, Copy)]
pub(super) struct Counter {
    word: usize,
    shift: u32,
    bits: u32,
}

impl Counter {
    /// Counts members. It shares its bits with those of [`round`](Self::round).
    pub(super) const ARRIVALS: Self = Self { word: 0, shift: 0, bits: 25 };
    /// From a member outside the hypercube to its partner.
    pub(super) const EXTRA: Self = Self { word: 0, shift: 48, bits: 2 };
    pub(super) const RELEASE: Self = Self { word: 0, shift: 50, bits: 2 };
    /// The length of data that has been put, plus one.
    pub(super) const DELIVERY: Self = Self { word: 1, shift: 0, bits: 63 };
    /// Anything that needs a word to itself.
    pub(super) const SPARE: Self = Self { word: 2, shift: 0, bits: 63 };

    /// For the one member that is `distance`, a power of two, away. It is at most two signals ahead.
    pub(super) fn round(distance: usize) -> Self {
        Self { word: 0, shift: 2 * distance.trailing_zeros(), bits: 2 }
    }

    fn read(self, word: u64) -> usize {
        (word.wrapping_sub(SYNC_VALUE as u64) >> self.shift & !(!0 << self.bits)) as usize
    }
}

/// A call's way to the other members, whom it knows by their indices.
#[derive(Clone, Copy)]
pub(super) struct Signals<'a, 'c> {
    pub(super) cx: &'c SetContext<'a>,
    pub(super) array: usize,
}

impl Signals<'_, '_> {
    fn word(&self, counter: Counter) -> Word {
        Word::Wide(self.array + 8 * counter.word)
    }

    /// Adds to a member's counter, after all that has been put there.
    pub(super) fn send(&self, to: usize, counter: Counter, amount: usize) -> Result<()> {
        let (memory, pe) = (self.cx.memory, self.cx.pe(to));
        verbose!(PROTOCOL, "signals PE {pe}");
        memory.fence()?;
        Ok(memory.post(pe, self.word(counter), Atomic::Add((amount as u64) << counter.shift))?)
    }

    /// Adds to a member's counter, and returns what it held.
    pub(super) fn change(&self, of: usize, counter: Counter, amount: isize) -> Result<usize> {
        let change = Atomic::Add((amount as u64) << counter.shift);
        let word = self.cx.memory.atomic(self.cx.pe(of), self.word(counter), change)?;
        verbose!(
            SYNC_VALUES,
            "word {} of PE {} held {}",
            counter.word,
            self.cx.pe(of),
            word as i64
        );
        Ok(counter.read(word))
    }

    /// Waits until a counter has reached `least`, and returns it.
    pub(super) fn watch(
        &self,
        writers: Writers<'_>,
        counter: Counter,
        least: usize,
    ) -> Result<usize> {
        let (memory, word, mut count) = (self.cx.memory, self.word(counter), Ok(0));
        memory.wait(writers, &mut || {
            count = memory.load(word).map(|word| counter.read(word));
            !count.is_ok_and(|count| count < least)
        })?;
        Ok(count?)
    }

    /// Waits for `count` signals of the member `from`, or else of any, and takes them away.
    pub(super) fn take(&self, from: Option<usize>, counter: Counter, count: usize) -> Result<()> {
        if count > 0 {
            let writers = match from {
                Some(from) => Writers::One(self.cx.pe(from)),
                None => Writers::Among(self.cx.facts.set.group()?),
            };
            self.watch(writers, counter, count)?;
            self.change(self.cx.index, counter, -(count as isize))?;
        }
        Ok(())
    }

    /// Signals a member, and waits for its signal.
    pub(super) fn meet(&self, partner: usize, counter: Counter) -> Result<()> {
        self.send(partner, counter, 1)?;
        self.take(Some(partner), counter, 1)
    }

    /// Puts the caller's bytes of `source` into a member's `target`.
    pub(super) fn put(&self, to: usize, target: Buffer, source: Buffer) -> Result<()> {
        Ok(self.cx.memory.put(self.cx.pe(to), target.at, *self.cx.local(source))?)
    }

    pub(super) fn get(&self, from: usize, source: Buffer, room: SpanMut<'_>) -> Result<()> {
        Ok(self.cx.memory.get(self.cx.pe(from), source.at, room.clip(0..source.len))?)
    }
}
