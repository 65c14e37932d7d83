//! Copies into and out of shared memory.
//!
//! `memcpy` is made for memory that one core owns. Into lines that another core holds, its string
//! instruction is the quickest way on some CPUs and several times the slowest on others. And when
//! that core is behind another cache, it is quicker to write past the caches than to take its lines
//! away. So [`Copier`](super::copier::Copier) measures, and chooses among the ways here.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::ops::Range;

use scoll::shared::ShortCopy;
use scoll::{Span, SpanMut};

use super::cpu::CPU;
#[cfg(target_arch = "x86_64")]
use super::x86;

/// An output this long would not stay in the caches anyway.
pub(crate) const UNCACHEABLE: usize = 8 << 20;

/// A shorter copy is left to `memcpy`.
const LOOPS_FROM: usize = 512;

/// Above this a copy makes up for a slow start, such as the string instruction has.
pub(super) const LONG_COPY: usize = 8 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stores {
    /// To lines that this core may have.
    Plain,
    /// To lines that another core has, which are asked for ahead.
    Claiming,
    /// The same, from lines that this core will write next and so takes for its own.
    Trading,
    /// Past the caches.
    Streaming,
    /// The CPU's string instruction.
    String,
}

/// Copies `data` into a part of an output, which may be [`UNCACHEABLE`].
#[inline(always)]
pub(crate) fn deliver(output: SpanMut<'_>, data: Span<'_>, is_uncacheable: bool) {
    let stores = match is_uncacheable {
        true if CPU.streams_well => Stores::Streaming,
        _ if data.len() > LONG_COPY => CPU.long_outputs,
        _ => Stores::Plain,
    };
    copy(output, data, stores);
}

#[inline(always)]
pub(super) fn copy(to: SpanMut<'_>, from: Span<'_>, stores: Stores) {
    if from.len() < LOOPS_FROM { to.copy_from(from) } else { copy_with(to, from, stores) }
}

#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
fn copy_with(to: SpanMut<'_>, from: Span<'_>, stores: Stores) {
    #[cfg(target_arch = "x86_64")]
    {
        let len = to.len().min(from.len());
        if suits_loops(to, from) {
            let stalls = stores == Stores::String && to.stalls_string_copy(from);
            if stalls && CPU.claims_by_string {
                return copy_through_nearest_cache(to.clip(0..len), from, stores);
            }
            let stores = if stalls { Stores::Claiming } else { stores };
            let copy = match len > LONG_COPY && CPU.copies_halves {
                true => x86::copier::<true>(stores),
                false => x86::copier::<false>(stores),
            };
            // SAFETY: they suit it.
            return unsafe { copy(to.as_mut_ptr(), from.as_ptr(), len) };
        }
        // Only whole lines can be streamed.
        if stores == Stores::Streaming && to.is_contiguous() && !from.is_contiguous() {
            return copy_through_nearest_cache(to.clip(0..len), from, stores);
        }
    }
    to.copy_from(from);
}

/// The copy in vectors of a whole line, if the CPU has those.
pub(super) fn wide() -> Option<ShortCopy> {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512f") {
        return Some(|to, from| {
            let len = to.len().min(from.len());
            if len < x86::LEAST_WIDE || !are_plain(to, from) {
                return to.copy_from(from);
            }
            // SAFETY: all that it needs has been checked.
            unsafe { x86::copy_wide(to.as_mut_ptr(), from.as_ptr(), len) }
        });
    }
    None
}

/// Whether the spans are contiguous and apart.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn are_plain(to: SpanMut<'_>, from: Span<'_>) -> bool {
    to.is_contiguous() && from.is_contiguous() && !to.overlaps(from)
}

/// Whether the CPU has AVX2, and the spans are plain and long enough.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn suits_loops(to: SpanMut<'_>, from: Span<'_>) -> bool {
    to.len().min(from.len()) >= LOOPS_FROM
        && are_plain(to, from)
        && is_x86_feature_detected!("avx2")
}

/// Makes copies of about one length in one loop: the first with one kind of stores, and the others
/// with another. None writes what another reads or writes.
pub(super) fn interleave(copies: &[(SpanMut<'_>, Span<'_>)], stores: [Stores; 2]) {
    if !(interleave_exactly::<2>(copies, stores) || interleave_exactly::<3>(copies, stores)) {
        for (index, &(to, from)) in copies.iter().enumerate() {
            copy(to, from, stores[index.min(1)]);
        }
    }
}

/// Says whether they are `N` and there was a loop for them.
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
fn interleave_exactly<const N: usize>(
    copies: &[(SpanMut<'_>, Span<'_>)],
    stores: [Stores; 2],
) -> bool {
    #[cfg(target_arch = "x86_64")]
    if let (Ok(copies), Some(interleave)) = (<[_; N]>::try_from(copies), x86::interleaver(stores))
        && copies.iter().all(|&(to, from)| suits_loops(to, from))
    {
        let parts =
            copies.map(|(to, from)| (to.as_mut_ptr(), from.as_ptr(), to.len().min(from.len())));
        // SAFETY: they suit it.
        unsafe { interleave(parts) };
        return true;
    }
    false
}

/// Writes `output` past the caches, in parts of whole elements whose bytes `make` gives.
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(super) fn stream<'a>(
    output: SpanMut<'_>,
    element: usize,
    make: &dyn Fn(Range<usize>) -> Span<'a>,
) {
    #[cfg(target_arch = "x86_64")]
    {
        /// The stores of a longer part would hold up the loads for the next.
        const PART: usize = 1 << 10;
        let head = output.as_ptr().addr().wrapping_neg() % x86::LINE;
        if [head, x86::LINE].iter().all(|bytes| bytes.is_multiple_of(element))
            && is_x86_feature_detected!("avx2")
        {
            let end = head + output.len().saturating_sub(head) / x86::LINE * x86::LINE;
            let mut streamer = x86::Streamer;
            for part in (head..end).step_by(PART).map(|at| at..end.min(at + PART)) {
                let (to, from) = (output.clip(part.clone()), make(part));
                if from.len() < to.len() || !are_plain(to, from) {
                    to.copy_from(from);
                    continue;
                }
                // SAFETY: all that it needs has been checked, and only this function writes the lines.
                unsafe { streamer.copy(to.as_mut_ptr(), from.as_ptr(), to.len()) }
            }
            for part in [0..head.min(output.len()), end..output.len()] {
                if !part.is_empty() {
                    output.clip(part.clone()).copy_from(make(part));
                }
            }
            return;
        }
    }
    copy(output, make(0..output.len()), Stores::Streaming);
}

/// For stores that cannot take `from` as it lies.
#[cfg(target_arch = "x86_64")]
#[inline(never)]
fn copy_through_nearest_cache(to: SpanMut<'_>, from: Span<'_>, stores: Stores) {
    const PIECE: usize = 16 << 10;
    let mut buffer = std::mem::MaybeUninit::<[u8; PIECE + x86::LINE]>::uninit();
    // SAFETY: it is this function's own, and only what has been written is read.
    let buffer = unsafe { SpanMut::from_raw(buffer.as_mut_ptr().cast(), PIECE + x86::LINE) };
    let start = if to.stalls_string_copy(*buffer) { x86::LINE } else { 0 };
    for at in (0..to.len()).step_by(PIECE) {
        let to = to.clip(at..at + PIECE);
        let packed = buffer.clip(start..start + to.len());
        packed.copy_from(from.clip(at..at + PIECE));
        copy(to, *packed, stores);
    }
}

/// Marks the lines of `data` as written, by storing a byte of each again.
///
/// # Safety
/// It is contiguous and writable, and nobody writes it meanwhile.
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(super) unsafe fn rewrite(data: Span<'_>) {
    #[cfg(target_arch = "x86_64")]
    for at in (0..data.len()).step_by(x86::LINE) {
        // SAFETY: the byte keeps its value, so to any other reader this is only a read.
        unsafe {
            std::arch::asm!("or byte ptr [{}], 0", in(reg) data.as_ptr().add(at), options(nostack));
        }
    }
}

/// Replaces what the first-level cache holds, which moves on to the second.
pub(super) fn fill_nearest_cache() {
    // Zeros could all lie in one page.
    static BALLAST: [[u8; 256]; 208] = [[1; _]; _];
    let read = |lines: &[u8; 256]| lines[0] ^ lines[64] ^ lines[128] ^ lines[192];
    black_box(black_box(&BALLAST).iter().fold(0, |sum, lines| sum ^ read(lines)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rewriting_changes_no_byte() {
        let expected: Vec<u8> = (0..1000).map(|at| (at % 251) as u8).collect();
        for skew in 0..65 {
            let mut found = expected.clone();
            // SAFETY: it is writable, and borrowed for the call.
            unsafe { rewrite(*SpanMut::new(&mut found[skew..])) };
            assert!(found == expected, "at {skew}");
        }
    }

    #[test]
    fn data_with_gaps_is_streamed_whole() {
        use scoll_core_types::layout::{Layout, Scattered};
        let mut source: Vec<u8> = (0..100_000).map(|at| (at % 251 + 1) as u8).collect();
        let packed = Vec::from_iter(source.chunks(10).flat_map(|item| &item[..7]).copied());
        let layout = Layout::run(7).repeated(10_000, 10).unwrap();
        // SAFETY: the layout lies within `source`, which is only copied from.
        let data = unsafe { Scattered::new(source.as_mut_ptr(), layout) }.unwrap();
        for len in [0, 100, 16_384, 16_385, 40_000, 69_997] {
            let mut found = vec![0; 70_100];
            copy(SpanMut::new(&mut found[5..]), *data.span().clip(3..3 + len), Stores::Streaming);
            assert!(
                found == [&[0; 5], &packed[3..][..len], &vec![0; 70_095 - len]].concat(),
                "{len}"
            );
        }
    }

    #[test]
    fn interleaved_copies_of_any_lengths_copy_exactly_their_bytes() {
        use Stores::*;
        let source: Vec<u8> = (0..21_000).map(|at| (at % 251 + 1) as u8).collect();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let stores =
                [[Claiming, Streaming][random.usize(..2)], [Plain, Streaming][random.usize(..2)]];
            let (least, spread) = (random.usize(..10_000), [1, 70, 10_000][random.usize(..3)]);
            let data = Vec::from_iter((0..random.usize(1..=3)).map(|_| {
                (
                    random.usize(..64),
                    &source[random.usize(..200)..][..least + random.usize(..spread)],
                )
            }));
            let mut found = vec![vec![0; source.len()]; data.len()];
            let copies = found.iter_mut().zip(&data);
            let copies =
                copies.map(|(to, &(skew, from))| (SpanMut::new(&mut to[skew..]), Span::new(from)));
            interleave(&Vec::from_iter(copies), stores);
            for (found, (skew, from)) in found.iter().zip(data) {
                let mut expected = vec![0; source.len()];
                expected[skew..][..from.len()].copy_from_slice(from);
                assert!(*found == expected, "{} bytes at {skew}", from.len());
            }
        }
    }

    #[test]
    fn a_stream_has_every_byte_and_cuts_no_element() {
        let source: Vec<u8> = (0..5000).map(|at| (at % 251 + 1) as u8).collect();
        for (element, skew) in
            [1, 4, 12, 64].into_iter().flat_map(|element| (0..65).map(move |skew| (element, skew)))
        {
            for len in [0, 1, 16, 1024 / element, 2100 / element, 4999 / element]
                .map(|count| count * element)
            {
                let (mut found, mut expected) = (vec![0; 5100], vec![0; 5100]);
                expected[skew..][..len].copy_from_slice(&source[..len]);
                stream(SpanMut::new(&mut found[skew..][..len]), element, &|part| {
                    assert!(part.start % element == 0 && part.end % element == 0);
                    Span::new(&source[part])
                });
                assert!(found == expected, "{len} bytes at {skew}");
            }
        }
    }

    #[test]
    fn a_wide_copy_copies_exactly_its_bytes() {
        let Some(copy) = wide() else {
            // Straight to stderr, which the test harness does not hide.
            _ = std::io::Write::write_all(
                &mut std::io::stderr(),
                b"skipped: this CPU has no AVX-512\n",
            );
            return;
        };
        check_exactness(copy);
        let mut bytes = Vec::from_iter((0..1000).map(|at| (at % 251) as u8));
        let (expected, all) = ([&bytes[..9], &bytes[..991]].concat(), SpanMut::new(&mut bytes));
        copy(all.clip(9..1000), *all);
        assert!(bytes == expected, "the spans may overlap");
    }

    #[test]
    fn every_kind_of_store_copies_exactly_its_bytes() {
        use Stores::*;
        for stores in [Plain, Claiming, Trading, Streaming, String] {
            check_exactness(|to, from| copy(to, from, stores));
        }
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn a_copy_that_would_stall_the_string_instruction_is_whole() {
        let source: Vec<u8> = (0..45_000).map(|at| (at % 251 + 1) as u8).collect();
        let detour =
            |to: SpanMut<'_>, from: Span<'_>| copy_through_nearest_cache(to, from, Stores::String);
        for skew in (0..4096).step_by(47) {
            let mut found = vec![0; 45_000];
            detour(SpanMut::new(&mut found[skew..][..40_000]), Span::new(&source));
            assert!(found == [&vec![0; skew], &source[..40_000], &vec![0; 5000 - skew]].concat());
        }
    }

    fn check_exactness(copy: impl Fn(SpanMut<'_>, Span<'_>)) {
        let source: Vec<u8> = (0..20_010).map(|at| (at % 251 + 1) as u8).collect();
        let edges = [0, 1, 255, 256, 257, 320, 1087, 1088, 1089, 4096, 4159, 4160, 4161];
        for len in (500..650).chain(edges).chain([8193, 9280, 16_384, 19_999]) {
            for skew in 0..65 {
                let (data, mut expected) = (&source[skew % 7..][..len], vec![0; len + 200]);
                let mut found = expected.clone();
                expected[skew..][..len].copy_from_slice(data);
                copy(SpanMut::new(&mut found[skew..]), Span::new(data));
                assert!(found == expected, "{len} bytes at {skew}");
            }
        }
    }
}
