//! Decides whether a kind of call is [pulled](super::pull) or staged in the chunks. Which is quicker
//! depends on the machine and on what the program does with its buffers. So a team times both ways
//! on its own calls now and then, and keeps to the winner.

use core::ops::Range;

/// The fewest calls of each way in a trial, staging first. A way finds the caches as the other left
/// them, and does so for each of two buffers or roots that take turns.
const TRIES: u16 = 3;
/// Caches can take many calls to get hold of the buffers. So a way stays on trial, for up to so many
/// calls, while a recent one has taken less than such a share of the time of all before it.
const MOST_TRIES: u16 = 12;
const GAIN: f32 = 0.97;
/// A pull that takes as long as so many staged calls will not catch up.
const OUT_OF_REACH: f32 = 2.0;
/// The calls after a trial, and by how much they grow while trials agree.
const GAPS: Range<u16> = 8..250;
const GROWTH: u16 = 4;
/// A smaller lead changes no verdict. It may be luck, and each change brings more trials.
const TIE: f32 = 1.05;
/// A clear lead stretches the longest gap by as much, up to the end of this, so that trials cost
/// about 1% at any lead.
const CLEAR_LEADS: Range<f32> = 1.3..8.0;
/// What a staged call is spared outside a trial: two meetings.
const MEETINGS_NANOS: u64 = 300;
/// Pulling takes the input out of its writer's cache, and a program that writes it again pays for
/// that after the call. These are the least and the most that it is taken to pay, in pulls, though
/// the least is never more than its whole pause.
const AFTERMATH: Range<f32> = 0.05..1.0;
/// A pause between calls that is longer than so many of them says more of the program than of them.
const TELLING_PAUSE: f32 = 4.0;

/// What all ranks have learnt from a call.
pub(super) enum Outcome {
    Unseen,
    Refused,
    Timed(Timing),
}

/// A call of so many bytes, in nanoseconds.
#[derive(Clone, Copy, Default)]
pub(super) struct Timing {
    /// When the last rank began it, and when the last was done.
    pub(super) opened: u64,
    pub(super) closed: u64,
    /// For how much of that time it would keep a rank, in the mean.
    pub(super) busy: u64,
    pub(super) bytes: usize,
    /// Whether ranks take turns on the cores, so that the pause before it is the scheduler's doing.
    pub(super) is_crowded: bool,
}

/// What a trial has found of one way, in nanoseconds per byte.
#[derive(Clone, Copy)]
struct Costs {
    /// Its quickest call.
    call: f32,
    /// From the end of one of its calls to the start of the next, the last time that was seen.
    pause: f32,
}

const UNKNOWN: Costs = Costs { call: f32::INFINITY, pause: f32::INFINITY };

/// What a team knows of one kind of call.
#[derive(Clone, Copy)]
pub(super) struct Contest {
    /// Since the last trial began.
    calls: u16,
    /// The staged calls of that trial and all of them, as far as they are known.
    staged: u16,
    trial: u16,
    gap: u16,
    pulling_wins: bool,
    staging: Costs,
    pulling: Costs,
    /// When the last timed call was done.
    closed: u64,
}

impl Default for Contest {
    fn default() -> Self {
        Self {
            calls: 0,
            staged: TRIES,
            trial: 2 * TRIES,
            gap: GAPS.start,
            pulling_wins: false,
            staging: UNKNOWN,
            pulling: UNKNOWN,
            closed: 0,
        }
    }
}

impl Contest {
    pub(super) fn is_on_trial(&self) -> bool {
        self.calls < self.trial
    }

    pub(super) fn pulls(&self) -> bool {
        if self.is_on_trial() { self.calls >= self.staged } else { self.pulling_wins }
    }

    /// Counts a call.
    pub(super) fn after(mut self, outcome: Outcome) -> Self {
        match outcome {
            Outcome::Timed(timing) if self.is_on_trial() => self.record(timing),
            Outcome::Refused => self.pulling_wins = false,
            _ => {}
        }
        self.calls += 1;
        if self.calls == self.trial {
            self.judge();
        } else if self.calls == self.trial + self.gap {
            let Self { gap, pulling_wins, closed, .. } = self;
            self = Self { gap, pulling_wins, closed, ..Self::default() };
        }
        self
    }

    fn record(&mut self, Timing { opened, closed, busy, bytes, is_crowded }: Timing) {
        let pace = |nanos: u64| nanos as f32 / bytes as f32;
        let before = if self.calls > self.staged { &mut self.pulling } else { &mut self.staging };
        if !is_crowded {
            before.pause = pace(opened.saturating_sub(self.closed));
        }
        // A rank that leaves early gains only if its next call need not wait for the last.
        let nanos = busy.midpoint(closed.saturating_sub(opened));
        if self.pulls() {
            let pull = pace(nanos + MEETINGS_NANOS);
            if !is_crowded && self.is_catching_up(pull) {
                self.trial = (self.staged + MOST_TRIES).min(self.calls + TRIES);
            }
            self.pulling.call = self.pulling.call.min(pull);
        } else {
            if !is_crowded && pace(nanos) < GAIN * self.staging.call {
                self.staged = MOST_TRIES.min(self.calls + TRIES);
                self.trial = self.staged + TRIES;
            }
            self.staging.call = self.staging.call.min(pace(nanos));
        }
        self.closed = closed;
    }

    /// An aftermath shows that the input changes, so that later pulls will be no quicker.
    fn is_catching_up(&self, pull: f32) -> bool {
        pull < GAIN * self.pulling.call
            && pull < OUT_OF_REACH * self.staging.call
            && self.aftermath() < AFTERMATH.start * pull
    }

    /// By how much the pause after a pull is the longer, if that says anything.
    fn aftermath(&self) -> f32 {
        let is_telling = self.staging.pause < TELLING_PAUSE * self.staging.call;
        if is_telling { self.pulling.pause - self.staging.pause } else { 0.0 }
    }

    fn judge(&mut self) {
        let (staging, pull) = (self.staging.call, self.pulling.call);
        let least = self.pulling.pause.min(AFTERMATH.start * pull);
        let pulling = pull + self.aftermath().max(least).min(AFTERMATH.end * pull);
        let lead = staging.max(pulling) / staging.min(pulling);
        let wins = if lead < TIE { self.pulling_wins } else { pulling < staging };
        // Staging takes a page fault for each page of the chunks at first, so its losses count as
        // sure only after several trials.
        let is_sure = match wins {
            true => self.gap >= GAPS.end,
            false => self.gap > GAPS.start || lead > OUT_OF_REACH,
        };
        self.gap = match wins == self.pulling_wins {
            true if lead > CLEAR_LEADS.start && is_sure => {
                (f32::from(GAPS.end) * lead.min(CLEAR_LEADS.end)) as u16
            }
            true => GAPS.end.min(GROWTH * self.gap),
            false => GAPS.start,
        };
        self.pulling_wins = wins;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The microseconds of a call, and of the pause after it.
    type Way = [u64; 2];

    #[derive(Default)]
    struct Program {
        contest: Contest,
        now: u64,
        is_crowded: bool,
    }

    impl Program {
        /// How many of so many calls are pulled, or would be if pulls were not refused.
        fn pulled(&mut self, calls: usize, staging: Way, pulling: Option<Way>) -> usize {
            let call = |_: &usize| {
                let pulls = self.contest.pulls();
                let [call, pause] = pulling.filter(|_| pulls).unwrap_or(staging);
                let (opened, busy) = (self.now, 1000 * call);
                self.now += 1000 * (call + pause);
                self.contest = self.contest.after(match pulls && pulling.is_none() {
                    true => Outcome::Refused,
                    false => Outcome::Timed(Timing {
                        opened,
                        closed: opened + busy,
                        busy,
                        bytes: 1 << 20,
                        is_crowded: self.is_crowded,
                    }),
                });
                pulls
            };
            (0..calls).filter(call).count()
        }

        /// How many of `pulls` a trial takes, each with a `pause` after it, and whether they win.
        fn trial(&mut self, staging: u64, pulls: &[u64], pause: u64) -> (usize, bool) {
            let mut pulled = 0;
            while self.contest.is_on_trial() {
                pulled += self.pulled(1, [staging, 0], Some([pulls[pulled], pause]));
            }
            (pulled, self.contest.pulls())
        }
    }

    #[test]
    fn the_quicker_way_takes_nearly_all_calls_and_a_change_is_noticed() {
        let mut program = Program::default();
        assert!(program.pulled(1000, [100, 0], Some([50, 0])) > 970);
        assert!(program.pulled(600, [100, 0], Some([200, 0])) < 520);
        assert!(program.pulled(1000, [100, 0], Some([200, 0])) < 30);
        assert!(program.pulled(1000, [100, 0], Some([98, 0])) < 30, "a tie stays with staging");
    }

    #[test]
    fn a_tie_changes_no_verdict() {
        let mut program = Program::default();
        assert!(program.pulled(1000, [100, 0], Some([98, 0])) < 30);
        program.pulled(1000, [100, 0], Some([50, 0]));
        assert!(program.pulled(3000, [100, 0], Some([102, 0])) > 2950);
    }

    #[test]
    fn what_a_pull_costs_the_program_afterwards_counts_against_it() {
        let pulled = |staging, pulling| Program::default().pulled(1000, staging, Some(pulling));
        assert!(pulled([100, 20], [80, 20]) > 970);
        assert!(pulled([100, 20], [80, 60]) < 30);
        assert!(pulled([100, 20], [93, 20]) < 30, "some of it may hide in the noise");
        assert!(pulled([100, 0], [93, 0]) > 970, "but not where there is no pause");
        assert!(pulled([100, 20], [40, 900]) > 970, "an interruption is no aftermath");
        assert!(pulled([100, 5000], [80, 6000]) > 970, "nor is uneven work");
        let mut crowded = Program { is_crowded: true, ..Program::default() };
        assert!(crowded.pulled(1000, [100, 20], Some([80, 60])) > 970, "nor a wait for a core");
    }

    #[test]
    fn a_slow_start_is_not_held_against_staging_for_long() {
        let mut program = Program::default();
        program.pulled(50, [900, 0], Some([150, 0]));
        assert!(program.pulled(500, [100, 0], Some([150, 0])) < 50);
    }

    const WARMING: [u64; 12] = [410, 320, 290, 260, 230, 215, 200, 190, 175, 160, 155, 155];

    #[test]
    fn a_trial_waits_for_pulls_that_are_catching_up() {
        let trial = |staging, pulls: &[u64]| Program::default().trial(staging, pulls, 0);
        assert_eq!(trial(190, &WARMING), (12, true));
        assert_eq!(trial(190, &[350, 400, 250, 300, 170, 220, 170, 200]), (7, true), "two roots");
        let endless: [u64; 20] = core::array::from_fn(|pull| 1000 - 35 * pull as u64);
        assert_eq!(trial(600, &endless), (12, false), "but not for ever");
    }

    #[test]
    fn a_trial_waits_for_staging_to_warm_the_caches_that_pulls_then_find() {
        let trial = |staged: &[u64]| {
            let (mut program, mut calls) = (Program::default(), 0);
            while !program.contest.pulls() {
                program.pulled(1, [staged[calls], 0], None);
                calls += 1;
            }
            (calls, program.trial(0, &[220; 3], 0).1)
        };
        assert_eq!(trial(&[520, 440, 290, 230, 180, 185, 180]), (7, false));
        let endless: [u64; 20] = core::array::from_fn(|call| 1000 - 35 * call as u64);
        assert_eq!(trial(&endless), (12, true), "but not for ever");
    }

    #[test]
    fn a_trial_does_not_wait_for_pulls_that_have_no_chance() {
        let trial = |staging, pulls: &[u64], pause| Program::default().trial(staging, pulls, pause);
        assert_eq!(trial(90, &[170; 12], 0), (3, false), "they gain nothing");
        assert_eq!(trial(90, &[200, 160, 158, 159, 100], 0), (4, false), "they stop gaining");
        assert_eq!(trial(90, &WARMING, 0), (3, false), "they are too far behind");
        assert_eq!(trial(190, &WARMING, 50), (3, false), "the input changes");
        let mut crowded = Program { is_crowded: true, ..Program::default() };
        assert_eq!(crowded.trial(190, &WARMING, 0), (3, false), "the caches serve other ranks");
    }

    #[test]
    fn a_short_program_has_only_one_trial_if_pulls_are_far_behind() {
        let pulled = |pull| Program::default().pulled(400, [100, 0], Some([pull, 0]));
        assert_eq!([pulled(300), pulled(150)], [3, 6]);
    }

    #[test]
    fn one_refusal_ends_the_pulls() {
        let mut program = Program::default();
        assert_eq!(program.pulled(8, [100, 0], Some([50, 0])), 5);
        assert_eq!(program.pulled(5, [100, 0], None), 1);
        assert!(program.pulled(1000, [100, 0], None) < 20);
    }
}
