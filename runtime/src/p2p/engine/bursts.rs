//! Sends to a socket that follow each other at once, with no wait in between.
//!
//! A packet costs its sender several times what a system call does, so a burst shares packets in
//! one of two ways. Non-blocking sends are *held back* until the wait that follows them, and then
//! written with one call. That would delay them if the program computed first, so it is done only
//! while the program's record shows that it pays. Otherwise a socket that a burst keeps writing to
//! has the kernel *gather* its frames.

use std::mem::take;
use std::time::{Duration, Instant};

use super::{Appetite, Engine, Mode};
use crate::p2p::link::Link;

/// A sender that pauses for as long as a packet takes gains little from sharing one.
const LONGEST_PAUSE: Duration = Duration::from_micros(5);
/// The last of a burst's messages may be a round trip late, so a few alone are not gathered.
const GATHERED_AFTER: u32 = 8;
/// In nanoseconds: about what a packet costs, the most gain that counts against later delays, and
/// the most that the first delay counts for.
const PACKET_COST: i64 = 2_000;
const MOST_BALANCE: i64 = 100_000;
const FIRST_PENALTY: i64 = 2 * MOST_BALANCE;

#[derive(Default)]
pub(super) struct Bursts {
    /// When the last send of the present burst returned.
    last_send: Option<Instant>,
    ended: u64,
    /// The present burst's non-blocking sends, and those of them that were not their peer's first.
    nonblocking: u32,
    repeated: u32,
    /// What holding sends back would have gained of late, less the delays, in nanoseconds.
    balance: i64,
    /// How often sends were held back and then left waiting. The first times may be chance, and
    /// count for little.
    mistakes: u32,
    gathering: Vec<usize>,
}

impl Bursts {
    fn holds_back(&self) -> bool {
        self.balance > MOST_BALANCE / 16
    }

    /// Enters a burst that was followed by this pause.
    fn judge(&mut self, pause: Duration) {
        let repeated = take(&mut self.repeated);
        if take(&mut self.nonblocking) == 0 {
            return;
        }
        if pause <= LONGEST_PAUSE {
            self.balance = MOST_BALANCE.min(self.balance + PACKET_COST * i64::from(repeated));
            return;
        }
        let (held_back, most) = (self.holds_back(), FIRST_PENALTY << self.mistakes.min(12));
        let delay = i64::try_from(pause.as_nanos()).unwrap_or(most).min(most);
        self.balance = (self.balance - delay).max(-most);
        self.mistakes += u32::from(held_back && !self.holds_back());
    }
}

impl Engine {
    /// Called before a send to the socket to `address`. Says whether it is to be held back.
    #[inline(never)]
    pub(super) fn enter_burst(&mut self, address: usize, mode: Mode) -> bool {
        if self.bursts.last_send.is_some() && !self.is_in_burst() {
            match self.bursts.nonblocking > 0 && self.bursts.holds_back() {
                true => self.progress(Appetite::Matched, None),
                false => self.end_burst(),
            }
        }
        let (Some(peer), bursts) = (&mut self.peers[address], &mut self.bursts) else {
            return false;
        };
        let sends = peer.burst.extend(bursts.ended);
        if mode != Mode::Immediate {
            bursts.nonblocking += 1;
            bursts.repeated += u32::from(sends > 1);
            if bursts.holds_back() {
                return true;
            }
        }
        if let (GATHERED_AFTER, Link::Socket(socket)) = (sends, &mut peer.link) {
            socket.gather();
            bursts.gathering.push(address);
        }
        false
    }

    /// Called after a send to a socket.
    #[inline(always)]
    pub(super) fn prolong_burst(&mut self) {
        self.bursts.last_send = Some(Instant::now());
    }

    pub(super) fn is_in_burst(&self) -> bool {
        self.bursts.last_send.is_some_and(|last| last.elapsed() <= LONGEST_PAUSE)
    }

    /// Sends off whatever the kernel has gathered. The caller writes what has been held back.
    #[inline(always)]
    pub(super) fn end_burst(&mut self) {
        if let Some(last) = self.bursts.last_send {
            self.close_burst(last);
        }
    }

    #[inline(never)]
    fn close_burst(&mut self, last_send: Instant) {
        (self.bursts.last_send, self.bursts.ended) = (None, self.bursts.ended + 1);
        if self.bursts.nonblocking > 0 {
            self.bursts.judge(last_send.elapsed());
        }
        while let Some(address) = self.bursts.gathering.pop() {
            if let Link::Socket(socket) = &mut self.peer(address).0.link {
                socket.stop_gathering();
            }
        }
    }
}

#[test]
fn sends_are_held_back_only_while_waits_follow_at_once() {
    let mut bursts = Bursts::default();
    let mut mistakes_among = |rounds: usize, prompt_per_round: usize| {
        let mut burst = |pause| {
            let held_back = bursts.holds_back();
            (bursts.nonblocking, bursts.repeated) = (6, 5);
            bursts.judge(pause);
            held_back
        };
        let round = |_: &usize| {
            (0..prompt_per_round).for_each(|_| _ = burst(Duration::ZERO));
            burst(Duration::from_millis(10))
        };
        (0..rounds).filter(round).count()
    };
    assert_eq!(mistakes_among(100, 0), 0);
    // A hundred prompt bursts gain a tenth of what one late one loses.
    assert!((1..10).contains(&mistakes_among(1000, 100)));
}
