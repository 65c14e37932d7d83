//! Random layouts against the plain list of their bytes' offsets.
#![cfg(feature = "layout")]
#![allow(unsafe_code)]

use scoll_core_types::layout::Layout;
use scoll_core_types::{Scattered, Span, SpanMut};

const ORIGIN: isize = 1 << 15;

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }

    fn layout(&mut self, depth: usize) -> (Layout, Vec<isize>) {
        let shift = [0, 0, 8, -40][self.below(4)];
        let (layout, offsets) = match self.below(3) {
            _ if depth == 0 => {
                let size = [0, 1, 2, 4, 8, 12, 16, 19, 24, 32][self.below(10)];
                (Layout::run(size), Vec::from_iter(0..size as isize))
            }
            0 => {
                let parts = Vec::from_iter((0..self.below(5)).map(|_| self.layout(depth - 1)));
                let (layouts, offsets): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
                (Layout::joined(layouts).unwrap(), offsets.concat())
            }
            _ => {
                let ((item, offsets), count) = (self.layout(depth - 1), self.below(9));
                let stride = [item.size() as isize, 24, -100, 0][self.below(4)];
                let copy = |index| offsets.iter().map(move |offset| offset + index * stride);
                (
                    item.repeated(count, stride).unwrap(),
                    (0..count as isize).flat_map(copy).collect(),
                )
            }
        };
        (layout.shifted(shift), offsets.iter().map(|offset| offset + shift).collect())
    }
}

fn place(memory: &mut [u8], layout: &Layout) -> Scattered<'static> {
    // SAFETY: the layouts stay within the memory, which the test leaves alone meanwhile.
    unsafe { Scattered::new(memory.as_mut_ptr().offset(ORIGIN), layout.clone()) }
}

#[test]
fn any_part_of_any_layout_is_packed_unpacked_and_copied() {
    let mut random = Random(1);
    let mut source = Vec::from_iter((0..2 * ORIGIN).map(|_| random.below(255) as u8 + 1));
    for round in 0..2000 {
        let (layout, offsets) = random.layout(round % 4);
        assert_eq!(layout.size(), offsets.len());
        let start = random.below(offsets.len() / 3 + 1);
        let part = start..offsets.len() - random.below((offsets.len() - start) / 3 + 1);
        let places = Vec::from_iter(offsets[part.clone()].iter().map(|at| (ORIGIN + at) as usize));
        let mut expected = vec![0; source.len()];
        places.iter().for_each(|&at| expected[at] = source[at]);

        let (from, mut packed) = (place(&mut source, &layout), vec![0u8; part.len()]);
        let from = *from.span().clip(part.clone());
        SpanMut::new(&mut packed).copy_from(from);
        assert!(packed.iter().eq(places.iter().map(|&at| &expected[at])), "{layout:?}");
        for from in [Span::new(&packed), from] {
            let mut memory = vec![0; expected.len()];
            place(&mut memory, &layout).span().clip(part.clone()).copy_from(from);
            assert!(memory == expected, "{layout:?}");
        }
    }
}

#[test]
fn adjacent_runs_merge_and_sizes_cannot_overflow() {
    let pair = Layout::joined([Layout::run(4).shifted(8), Layout::run(4).shifted(12)]).unwrap();
    assert_eq!(pair.repeated(1 << 40, 8).unwrap().as_run(), Some(8));
    assert_eq!(pair.repeated(2, 9).unwrap().as_run(), None);
    assert!(pair.repeated(1 << 60, 8).is_none());
}

#[test]
fn copies_of_a_borrowed_layout_are_packed_from_any_position() {
    let mut memory = Vec::from_iter(0..40u8);
    let item = Layout::joined([Layout::run(1), Layout::run(2).shifted(3)]).unwrap();
    // SAFETY: three copies end at byte 25.
    let data = unsafe { Scattered::repeated(memory.as_mut_ptr(), &item, 3, 10) }.unwrap();
    let mut packed = [0u8; 7];
    SpanMut::new(&mut packed).copy_from(*data.span().clip(2..9));
    assert_eq!(packed, [4, 10, 13, 14, 20, 23, 24]);
}

#[test]
fn a_span_with_gaps_is_compared_only_with_its_own_data() {
    let (mut memory, layout) = (vec![0; 1 << 16], Layout::run(2).repeated(4, 5).unwrap());
    let (first, second) = (place(&mut memory, &layout), place(&mut memory[2..], &layout));
    let (first, second) = (*first.span(), *second.span());
    assert!(first.starts_at(first.clip(0..1)) && first.overlaps(first.clip(7..8)));
    assert!(!first.starts_at(second) && !first.overlaps(second));
    let address = std::panic::AssertUnwindSafe(|| first.as_ptr());
    assert!(std::panic::catch_unwind(address).is_err());
}

/// AArch64 lets a pointer carry a tag in its top byte.
#[test]
fn a_tagged_pointer_is_an_address_like_any_other() {
    let tagged = std::ptr::without_provenance(0xb4 << (usize::BITS - 8) | 0x1000);
    // SAFETY: it has no bytes.
    let span = unsafe { Span::from_raw(tagged, 0) };
    assert!(span.is_contiguous() && span.as_ptr() == tagged);
}
