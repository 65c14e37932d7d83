//! What kinds of CPU differ in, as far as no quick measurement shows it. Only speed depends on it.

use std::sync::LazyLock;
use std::time::Duration;

pub(super) struct Cpu {
    /// Taking a line from a core that shares a cache is quicker than this, and from any other slower.
    pub(super) far: Duration,
    /// How many bytes ahead a copy asks for lines. The CPU's own prefetcher stops at every page.
    pub(super) ahead: usize,
    /// The same if a long copy is quicker when it asks for its source into the second cache.
    pub(super) ahead_in_second: Option<usize>,
    /// Whether its prefetcher fetches more if a long copy takes both halves at once.
    pub(super) copies_halves: bool,
    /// Up to which length trading is known to pay: between cores behind two caches, and behind one.
    pub(super) longest_traded: [usize; 2],
    /// Up to which length a post is read sooner if its writer moves it to the last-level cache.
    pub(super) longest_demoted: usize,
    /// Whether a long copy into an output is quicker when it asks for the output's lines too.
    pub(super) claims_outputs: bool,
    /// Whether one core writes memory more quickly past its caches than through them.
    pub(super) streams_well: bool,
}

const USUAL: Cpu = Cpu {
    far: Duration::from_nanos(100),
    ahead: 4 << 10,
    ahead_in_second: None,
    copies_halves: false,
    longest_traded: [0, 0],
    longest_demoted: 0,
    claims_outputs: false,
    streams_well: true,
};

pub(super) static CPU: LazyLock<Cpu> = LazyLock::new(detect);

#[cfg(not(target_arch = "x86_64"))]
fn detect() -> Cpu {
    USUAL
}

#[cfg(target_arch = "x86_64")]
fn detect() -> Cpu {
    /// The family and model of the Xeons from Skylake to Cooper Lake, and the bits that hold them.
    const SKYLAKE_XEON: [u32; 2] = [0x5_0650, 0xfff_0ff0];
    const CLDEMOTE: u32 = 1 << 25;
    #[allow(unsafe_code, unused_unsafe, reason = "it is safe in later versions of Rust")]
    // SAFETY: every x86-64 CPU has the instruction, which takes any leaf.
    let [vendor, model, features] =
        [0, 1, 7].map(|leaf| unsafe { std::arch::x86_64::__cpuid(leaf) });
    // Among the Xeons, those from Sapphire Rapids on.
    let demotes = vendor.eax >= 7 && features.ecx & CLDEMOTE != 0;
    match [vendor.ebx, vendor.edx, vendor.ecx].map(u32::to_le_bytes).as_flattened() {
        b"AuthenticAMD" => {
            Cpu { ahead: 512, copies_halves: true, longest_traded: [64 << 10; 2], ..USUAL }
        }
        // A socket has one large and slow cache, and a core has few lines on their way at once.
        b"GenuineIntel" => Cpu {
            far: Duration::from_nanos(200),
            ahead: 1 << 10,
            ahead_in_second: demotes.then_some(3 << 10),
            longest_traded: [0, usize::MAX],
            longest_demoted: if demotes { 6 << 10 } else { 0 },
            claims_outputs: !demotes,
            streams_well: model.eax & SKYLAKE_XEON[1] != SKYLAKE_XEON[0],
            ..USUAL
        },
        _ => USUAL,
    }
}
