//! The portable representation `external32`: big-endian, with the sizes that the standard fixes.

use scoll_core_types::{ElementType, Span, SpanMut};
use scoll_runtime::scoll::kernels::rare::{Rare, quad_to_x87, x87_to_quad};

use super::basic::{Basic, Operand};
use super::map::{Parts, TypeMap, fit};
use crate::Result;

const IS_BIG_ENDIAN: bool = cfg!(target_endian = "big");

/// The bytes that `count` elements take.
pub fn size(map: &TypeMap, count: usize) -> Result<usize> {
    fit(count as i128 * map.external_size as i128).map(|size| size as usize)
}

/// Converts the whole elements in `native`, their packed form, for as far as `external` has room.
pub fn encode(map: &TypeMap, mut native: Span<'_>, mut external: SpanMut<'_>) {
    each_word(map, native.len() / map.size().max(1), &mut |basic| {
        let word = read(&mut native, basic.width, IS_BIG_ENDIAN);
        let word = if is_x87(basic) { x87_to_quad(word) } else { word };
        write(&mut external, basic.external_width, true, word);
    });
}

/// Fills the whole elements in `native`, their packed form, from `external`.
pub fn decode(map: &TypeMap, mut external: Span<'_>, mut native: SpanMut<'_>) {
    each_word(map, native.len() / map.size().max(1), &mut |basic| {
        let word = read(&mut external, basic.external_width, true);
        let word = match basic.operand {
            Some(Operand::Table(ElementType::Long)) => word as i32 as u128,
            _ if is_x87(basic) => quad_to_x87(word),
            _ => word,
        };
        write(&mut native, basic.width, IS_BIG_ENDIAN, word);
    });
}

fn each_word(map: &TypeMap, count: usize, visit: &mut dyn FnMut(Basic)) {
    for _ in 0..if map.size() == 0 { 0 } else { count } {
        match &map.parts {
            Parts::Basic(basic) => (0..basic.words).for_each(|_| visit(*basic)),
            Parts::Sequence(parts) => {
                parts.iter().for_each(|(count, map)| each_word(map, *count, visit))
            }
        }
    }
}

/// Takes a number of `width` bytes off the front.
fn read(data: &mut Span<'_>, width: usize, is_big_endian: bool) -> u128 {
    let mut word = [0; 16];
    SpanMut::new(&mut word[..width]).copy_from(*data);
    *data = data.clip(width..usize::MAX);
    if is_big_endian {
        word[..width].reverse();
    }
    u128::from_le_bytes(word)
}

fn write(room: &mut SpanMut<'_>, width: usize, is_big_endian: bool, value: u128) {
    let word = &mut value.to_le_bytes()[..width];
    if is_big_endian {
        word.reverse();
    }
    room.copy_from(Span::new(word));
    *room = room.clip(width..usize::MAX);
}

/// In `external32` a `long double` is IEEE binary128.
fn is_x87(basic: Basic) -> bool {
    cfg!(target_arch = "x86_64")
        && matches!(
            basic.operand,
            Some(Operand::Table(ElementType::LongDouble) | Operand::Rare(Rare::LongDoubleComplex))
        )
}
