//! Chooses how to write into memory that other cores read, by timing a few of the copies.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32, fence};
use std::time::{Duration, Instant};

use scoll::{Span, SpanMut};

use super::copy::{Stores, copy};

/// Shorter data is worth neither a trip through memory nor the start of a string instruction.
const CHOSEN_FROM: usize = 3 << 10;
/// Taking a line from a core that shares a cache is quicker than this, and from any other slower.
const FAR: Duration = Duration::from_nanos(100);

/// Threads move, and so do the cores of a virtual machine, so all is measured again and again:
/// once in this many copies, which is odd so as not to fall in step with an algorithm.
const CYCLE: u32 = 31;
// Places in the cycle. The trials come late, when no page is touched for the first time.
const DISTANCE: u32 = 0;
const VECTOR_TRIAL: u32 = 20;
const STRING_TRIAL: u32 = 21;
/// The loser of the trials may be much slower, so once they agree only one cycle in so many has them.
const CYCLES_PER_RETRIAL: u32 = 9;

/// A verdict that follows the recent measurements, but no single one.
struct Votes(AtomicU8);

impl Votes {
    const MOST: u8 = 3;

    fn holds(&self) -> bool {
        self.0.load(Relaxed) > Self::MOST / 2
    }

    fn is_settled(&self) -> bool {
        matches!(self.0.load(Relaxed), 0 | Self::MOST)
    }

    fn cast(&self, is_for: bool) {
        let votes = self.0.load(Relaxed);
        self.0.store(
            if is_for { Self::MOST.min(votes + 1) } else { votes.saturating_sub(1) },
            Relaxed,
        );
    }
}

/// Copies for one set of readers. The choice of stores is the writer's alone, and changes no byte.
pub struct Copier {
    forced: Option<Stores>,
    copies: AtomicU32,
    readers_are_far: Votes,
    string_wins: Votes,
    /// The length and the nanoseconds of the last trial of the vector loop.
    trial: [AtomicU32; 2],
}

fn time(stores: impl FnOnce()) -> Duration {
    fence(SeqCst);
    let start = Instant::now();
    stores();
    fence(SeqCst);
    start.elapsed()
}

impl Copier {
    /// One that has measured nothing yet. If stores are `forced`, it never does.
    pub fn new(forced: Option<Stores>) -> Self {
        let (copies, trial) = Default::default();
        Self {
            forced,
            copies,
            trial,
            readers_are_far: Votes(0.into()),
            string_wins: Votes(1.into()),
        }
    }

    /// Copies `data` into `shared`, which its readers have finished with and will read again.
    #[inline(always)]
    pub fn to_shared(&self, shared: SpanMut<'_>, data: Span<'_>) {
        if !cfg!(target_arch = "x86_64") || data.len().min(shared.len()) < CHOSEN_FROM {
            return shared.copy_from(data);
        }
        self.stage_long(shared, data);
    }

    fn stage_long(&self, shared: SpanMut<'_>, data: Span<'_>) {
        if let Some(stores) = self.forced {
            return copy(shared, data, stores);
        }
        let number = self.count(shared);
        if matches!(number % CYCLE, VECTOR_TRIAL | STRING_TRIAL)
            && (number < CYCLE || !self.string_wins.is_settled())
        {
            return self.copy_on_trial(shared, data, number % CYCLE);
        }
        copy(
            shared,
            data,
            if self.string_wins.holds() { Stores::String } else { self.vector_stores() },
        );
    }

    /// Returns the number of a copy into `shared`, and measures the distance if that is due.
    #[inline]
    fn count(&self, shared: SpanMut<'_>) -> u32 {
        let number = self.copies.load(Relaxed);
        self.copies.store((number + 1) % (CYCLE * CYCLES_PER_RETRIAL), Relaxed);
        if number % CYCLE == DISTANCE {
            self.measure_distance(shared);
        }
        number
    }

    #[inline]
    fn vector_stores(&self) -> Stores {
        if self.readers_are_far.holds() { Stores::Streaming } else { Stores::Vector }
    }

    /// Times a store to a line of `shared`, which another core had last.
    #[cold]
    fn measure_distance(&self, shared: SpanMut<'_>) {
        let overhead = time(|| ());
        let store = time(|| shared.write(shared.len() / 2, 0u8));
        self.readers_are_far.cast(store.saturating_sub(overhead) > FAR);
    }

    #[cold]
    fn copy_on_trial(&self, shared: SpanMut<'_>, data: Span<'_>, trial: u32) {
        let stores = if trial == STRING_TRIAL { Stores::String } else { self.vector_stores() };
        let nanoseconds = time(|| copy(shared, data, stores)).as_nanos();
        let ours = [data.len().min(shared.len()) as u32, nanoseconds.min(u32::MAX.into()) as u32];
        if trial == STRING_TRIAL {
            self.judge(self.trial.each_ref().map(|word| word.load(Relaxed)), ours);
        } else {
            self.trial.iter().zip(ours).for_each(|(word, value)| word.store(value, Relaxed));
        }
    }

    fn judge(&self, [vector_len, vector_time]: [u32; 2], [string_len, string_time]: [u32; 2]) {
        // Streamed lines also cost their readers more, which the writer's clock does not show.
        let handicap = if self.readers_are_far.holds() { 1.4 } else { 1.0 };
        if vector_len.abs_diff(string_len) <= vector_len.min(string_len) {
            let pace = |time: u32, len: u32| f64::from(time) / f64::from(len);
            self.string_wins
                .cast(pace(string_time, string_len) < handicap * pace(vector_time, vector_len));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quicker_way_wins_and_one_outlier_does_not_change_that() {
        let copier = Copier::new(None);
        let verdict = |vector, string| {
            copier.judge(vector, string);
            copier.string_wins.holds()
        };
        assert!(!verdict([65536, 9000], [2048, 1]), "such unlike copies say nothing");
        assert!(verdict([4096, 300], [8192, 500]) && verdict([4096, 300], [4096, 200]));
        assert!(verdict([4096, 300], [4096, 90_000]));
        assert!(!verdict([4096, 300], [4096, 900]));
    }

    #[test]
    fn every_copy_of_the_cycle_is_whole() {
        let (copier, mut shared) = (Copier::new(None), [0u8; 5000]);
        for number in 0..2 * CYCLE * CYCLES_PER_RETRIAL {
            let data = [(number % 255 + 1) as u8; 5000];
            copier.to_shared(SpanMut::new(&mut shared), Span::new(&data));
            assert!(shared == data, "copy {number}");
        }
    }
}
