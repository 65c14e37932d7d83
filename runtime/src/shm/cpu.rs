//! What kinds of CPU differ in, as far as no quick measurement shows it. Only speed depends on it.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

use scoll::shared::{Pace, prefetch};

use super::copy::{Stores, UNCACHEABLE};

pub(super) struct Cpu {
    /// Taking a line from a core that shares a cache is quicker than this, and from any other slower.
    pub(super) far: Duration,
    /// How many bytes ahead a copy asks for lines. The CPU's own prefetcher stops at every page.
    pub(super) ahead: usize,
    /// Whether its prefetcher fetches more if a long copy takes both halves at once.
    pub(super) copies_halves: bool,
    /// The same for a long reduction.
    pub(super) folds_halves: bool,
    /// Whether a sum is known to go past the caches more quickly in short parts.
    pub(super) streams_sums: bool,
    /// From which length of output several copies are known to be quicker in one loop than in turn,
    /// and the same if one of them is of a sum.
    pub(super) interleaved_from: [usize; 2],
    /// Whether its prefetcher skips pages that it has seen lately, which halves a reader's speed.
    pub(super) remembers_pages: bool,
    /// Whether lines come from another core's first-level cache at half the speed of its second.
    pub(super) hands_over_slowly: bool,
    /// Up to which length trading is known to pay: between cores behind two caches, and behind one.
    pub(super) longest_traded: [usize; 2],
    /// Whether trading slots is known to pay too, in the same two cases.
    pub(super) trades_slots: [bool; 2],
    /// That of a near peer with such slots, and of a far one.
    pub(super) paces: [Pace; 2],
    /// Whether a core takes a line back from a near one more quickly if that has written it.
    pub(super) hands_back: bool,
    /// Whether a spin takes too long for a [`pause`] to be made of them.
    spins_coarsely: bool,
    /// Up to which length a post is read sooner if its writer moves it to the last-level cache.
    pub(super) longest_demoted: usize,
    /// Whether `memcpy` is the quickest for short copies into lines that this core has read or written.
    pub(super) prefers_memcpy: bool,
    /// Whether short copies are quickest in the widest vectors, with no line asked for ahead.
    pub(super) copies_wide: bool,
    /// Whether the string instruction takes lines from a near reader in a third of the time of any other
    /// way, unless they have been asked for.
    pub(super) claims_by_string: bool,
    /// Whether chunks start in the middle of a page. Long buffers start just after its beginning, and
    /// the string instruction is slow to copy to such a place from just before it.
    pub(super) staggers_chunks: bool,
    /// The quickest for a long copy into an output that is to stay in the caches.
    pub(super) long_outputs: Stores,
    /// Whether one core writes memory more quickly past its caches than through them.
    pub(super) streams_well: bool,
}

/// The times are as measured on Sapphire Rapids, on Zen 3 and on Zen 5. In doubt take a longer one:
/// on far Zen 3 cores, ending just too early costs a quarter of a call, and ending late only the excess.
const XEON_PACE: Pace = Pace {
    writing: [20, 10],
    reading: [100, 10],
    minds_one_line: false,
    fences_before: 0,
    fences_between: [0, 0],
};
const FAR_ZEN_PACE: Pace =
    Pace { writing: [12, 4], reading: [84, 3], minds_one_line: true, ..XEON_PACE };
const NEAR_ZEN_PACE: Pace =
    Pace { writing: [0, 0], reading: [28, 4], fences_between: [2, 0], ..FAR_ZEN_PACE };
const FAR_ZEN_5_PACE: Pace = Pace { writing: [5, 4], reading: [70, 8], ..FAR_ZEN_PACE };
const NEAR_ZEN_5_PACE: Pace = Pace {
    writing: [0, 0],
    reading: [15, 1],
    fences_before: 2,
    fences_between: [4, 4],
    ..FAR_ZEN_5_PACE
};

const USUAL: Cpu = Cpu {
    far: Duration::from_nanos(100),
    ahead: 4 << 10,
    copies_halves: false,
    folds_halves: false,
    streams_sums: false,
    interleaved_from: [usize::MAX; 2],
    remembers_pages: false,
    hands_over_slowly: false,
    longest_traded: [0, 0],
    trades_slots: [false; 2],
    paces: [XEON_PACE; 2],
    hands_back: false,
    spins_coarsely: false,
    longest_demoted: 0,
    prefers_memcpy: false,
    copies_wide: false,
    claims_by_string: false,
    staggers_chunks: false,
    long_outputs: Stores::Plain,
    streams_well: true,
};

static KIND: LazyLock<Kind> = LazyLock::new(Kind::detect);

/// The CPU as this rank sees it.
pub(super) static CPU: LazyLock<Cpu> = LazyLock::new(|| KIND.cpu());

/// What all ranks that share `word` take the CPU for: as the first to ask saw it. A rank under an
/// emulator such as Valgrind sees another, but must look for posts where its peers put them.
pub(super) fn agreed(word: &AtomicU32) -> Cpu {
    KIND.agree(word).cpu()
}

/// Spins for about so many nanoseconds, which are too few to ask a clock.
pub(super) fn pause(nanos: usize) {
    const TIMED: usize = 100;
    let spin = |spins| match CPU.spins_coarsely {
        true => prefetch::fences(spins),
        false => (0..spins).for_each(|_| std::hint::spin_loop()),
    };
    static TIMED_NANOS: OnceLock<usize> = OnceLock::new();
    let timed = TIMED_NANOS.get_or_init(|| {
        let time = |_| {
            let start = Instant::now();
            spin(TIMED);
            start.elapsed().as_nanos() as usize
        };
        (0..5).map(time).min().unwrap_or(0).max(1)
    });
    spin((nanos * TIMED + timed / 2) / timed);
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Other = 1,
    Amd,
    /// AMD's from Zen 5 on.
    Zen5,
    /// The Xeons from Skylake to Cooper Lake.
    SkylakeXeon,
    Intel,
    /// Those with `cldemote`: among the Xeons, those from Sapphire Rapids on.
    DemotingIntel,
}

impl Kind {
    const ALL: [Self; 6] =
        [Self::Other, Self::Amd, Self::Zen5, Self::SkylakeXeon, Self::Intel, Self::DemotingIntel];

    #[cfg(not(target_arch = "x86_64"))]
    fn detect() -> Self {
        Self::Other
    }

    #[cfg(target_arch = "x86_64")]
    fn detect() -> Self {
        /// The bits that hold the family and the model, and their values. AMD's grow with the family.
        const MODEL_BITS: u32 = 0xfff_0ff0;
        const SKYLAKE_XEON: u32 = 0x5_0650;
        const ZEN_5: u32 = 0xb0_0f00;
        const CLDEMOTE: u32 = 1 << 25;
        #[allow(unsafe_code, unused_unsafe, reason = "it is safe in later versions of Rust")]
        // SAFETY: every x86-64 CPU has the instruction, which takes any leaf.
        let [vendor, model, features] =
            [0, 1, 7].map(|leaf| unsafe { std::arch::x86_64::__cpuid(leaf) });
        match [vendor.ebx, vendor.edx, vendor.ecx].map(u32::to_le_bytes).as_flattened() {
            b"AuthenticAMD" if model.eax & MODEL_BITS >= ZEN_5 => Self::Zen5,
            b"AuthenticAMD" => Self::Amd,
            b"GenuineIntel" if vendor.eax >= 7 && features.ecx & CLDEMOTE != 0 => {
                Self::DemotingIntel
            }
            b"GenuineIntel" if model.eax & MODEL_BITS == SKYLAKE_XEON => Self::SkylakeXeon,
            b"GenuineIntel" => Self::Intel,
            _ => Self::Other,
        }
    }

    /// Writes this kind into a word that is still zero, and returns the one that is there.
    fn agree(self, word: &AtomicU32) -> Self {
        let first = word.compare_exchange(0, self as u32, Relaxed, Relaxed).err();
        Self::ALL.into_iter().find(|&kind| Some(kind as u32) == first).unwrap_or(self)
    }

    fn cpu(self) -> Cpu {
        // A socket has one large and slow cache, and a core has few lines on their way at once.
        let intel = Cpu {
            far: Duration::from_nanos(200),
            ahead: 1 << 10,
            longest_traded: [0, usize::MAX],
            long_outputs: Stores::Claiming,
            ..USUAL
        };
        let amd = Cpu {
            ahead: 512,
            copies_halves: true,
            streams_sums: true,
            longest_traded: [192 << 10; 2],
            trades_slots: [true; 2],
            paces: [NEAR_ZEN_PACE, FAR_ZEN_PACE],
            ..USUAL
        };
        match self {
            Self::Other => USUAL,
            Self::Amd => Cpu { hands_back: true, interleaved_from: [0; 2], ..amd },
            Self::Zen5 => Cpu {
                ahead: 1 << 10,
                paces: [NEAR_ZEN_5_PACE, FAR_ZEN_5_PACE],
                spins_coarsely: true,
                interleaved_from: [UNCACHEABLE, usize::MAX],
                copies_wide: true,
                claims_by_string: true,
                staggers_chunks: true,
                long_outputs: Stores::String,
                ..amd
            },
            Self::SkylakeXeon => Cpu { streams_well: false, ..intel },
            Self::Intel => intel,
            Self::DemotingIntel => Cpu {
                // In the midst of long calls, a third of the lines take over 200 ns within one socket.
                far: Duration::from_nanos(300),
                copies_halves: true,
                folds_halves: true,
                prefers_memcpy: true,
                remembers_pages: true,
                hands_over_slowly: true,
                trades_slots: [false, true],
                longest_demoted: 6 << 10,
                ..intel
            },
        }
    }
}

#[test]
fn ranks_that_see_different_cpus_go_by_the_first() {
    for first in Kind::ALL {
        let word = AtomicU32::new(0);
        assert_eq!(first.agree(&word), first);
        assert_eq!(Kind::ALL.map(|later| later.agree(&word)), [first; 6]);
    }
}
