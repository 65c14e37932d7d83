//! What a datatype describes: its bytes, its bounds and the sequence of its basic elements.

use std::sync::Arc;

use scoll_core_types::layout::{Layout, Runs};

use super::basic::Basic;
use crate::{Error, Result};

/// How deep datatypes may nest. Walking a type recurses, so this bounds the stack.
pub const MAX_DEPTH: usize = 1000;

#[derive(Clone)]
pub(super) enum Parts {
    Basic(Basic),
    /// So many of each, none of them empty, in the order in which they are packed.
    Sequence(Vec<(usize, Arc<TypeMap>)>),
}

/// The bytes that a datatype names, in the order in which they are packed, and its bounds.
#[derive(Clone)]
pub struct TypeMap {
    pub(crate) layout: Layout,
    lower: isize,
    extent: isize,
    true_lower: isize,
    true_extent: isize,
    /// Whether the bounds were set, in which case they alone bound a type made of this one.
    is_resized: bool,
    alignment: isize,
    elements: usize,
    /// Its bytes in the representation `external32`.
    pub(super) external_size: usize,
    pub(super) parts: Parts,
    depth: usize,
}

/// `count` copies of a type, `stride` bytes apart, from `offset` on.
#[derive(Clone, Copy)]
pub(super) struct Piece<'a> {
    pub(super) offset: i128,
    pub(super) count: usize,
    pub(super) stride: i128,
    pub(super) map: &'a Arc<TypeMap>,
}

impl<'a> Piece<'a> {
    /// The copies follow each other as in an array.
    pub(super) fn array(offset: i128, count: usize, map: &'a Arc<TypeMap>) -> Self {
        Self { offset, count, stride: map.extent as i128, map }
    }
}

pub(super) fn too_large() -> Error {
    fail!(ValueTooLarge, "the size or the extent does not fit an MPI_Aint")
}

pub(super) fn fit(value: i128) -> Result<isize> {
    value.try_into().map_err(|_| too_large())
}

/// The lowest and the highest bound seen.
#[derive(Default)]
struct Hull(Option<(i128, i128)>);

impl Hull {
    fn add(&mut self, (first, last): (i128, i128), lower: isize, extent: isize) {
        let (low, high) = (first + lower as i128, last + lower as i128 + extent as i128);
        self.0 = Some(self.0.map_or((low, high), |old| (old.0.min(low), old.1.max(high))));
    }

    fn lower_and_extent(&self) -> Result<(isize, isize)> {
        let (low, high) = self.0.unwrap_or_default();
        Ok((fit(low)?, fit(high - low)?))
    }
}

impl TypeMap {
    pub(super) fn basic(basic: Basic) -> Self {
        let size = basic.size();
        Self {
            layout: Layout::run(size),
            lower: 0,
            extent: size as isize,
            true_lower: 0,
            true_extent: size as isize,
            is_resized: false,
            alignment: basic.width as isize,
            elements: 1,
            external_size: basic.external_width * basic.words,
            parts: Parts::Basic(basic),
            depth: 0,
        }
    }

    pub(super) fn compose<'a>(pieces: impl IntoIterator<Item = Piece<'a>>) -> Result<Self> {
        let [mut natural, mut set, mut data] = <[Hull; 3]>::default();
        let (mut layouts, mut parts) = (Vec::new(), Vec::<(usize, Arc<Self>)>::new());
        let (mut alignment, mut depth) = (1, 0);
        for Piece { offset, count, stride, map } in
            pieces.into_iter().filter(|piece| piece.count > 0)
        {
            let (offset, stride) = (fit(offset)?, fit(stride)?);
            let last = offset as i128 + fit((count as i128 - 1) * stride as i128)? as i128;
            let origins = (last.min(offset as i128), last.max(offset as i128));
            if map.is_resized {
                set.add(origins, map.lower, map.extent);
            }
            if map.size() == 0 {
                continue;
            }
            natural.add(origins, map.lower, map.extent);
            data.add(origins, map.true_lower, map.true_extent);
            layouts.push(map.layout.repeated(count, stride).ok_or_else(too_large)?.shifted(offset));
            (alignment, depth) = (alignment.max(map.alignment), depth.max(map.depth + 1));
            match parts.last_mut() {
                Some(last) if Arc::ptr_eq(&last.1, map) => last.0 = last.0.saturating_add(count),
                _ => parts.push((count, map.clone())),
            }
        }
        ensure!(depth <= MAX_DEPTH, Type, "datatypes nest at most {MAX_DEPTH} deep");
        let layout = Layout::joined(layouts).ok_or_else(too_large)?;
        let (lower, extent) = if set.0.is_some() { &set } else { &natural }.lower_and_extent()?;
        let (true_lower, true_extent) = data.lower_and_extent()?;
        let total = |of: fn(&Self) -> usize| parts.iter().map(|(count, map)| count * of(map)).sum();
        Ok(Self {
            layout,
            lower,
            extent,
            true_lower,
            true_extent,
            is_resized: set.0.is_some(),
            alignment,
            elements: total(|map| map.elements),
            external_size: total(|map| map.external_size),
            parts: Parts::Sequence(parts),
            depth,
        })
    }

    /// This map, with the padding at its end that a C struct would have.
    pub(super) fn padded(self) -> Result<Self> {
        let padding =
            if self.is_resized { 0 } else { self.extent.wrapping_neg().rem_euclid(self.alignment) };
        Ok(Self { extent: self.extent.checked_add(padding).ok_or_else(too_large)?, ..self })
    }

    /// This map with other bounds.
    #[must_use]
    pub fn resized(&self, lower: isize, extent: isize) -> Self {
        Self { lower, extent, is_resized: true, ..self.clone() }
    }

    /// The number of bytes that it names.
    #[inline]
    pub fn size(&self) -> usize {
        self.layout.size()
    }

    /// Its lower bound.
    pub fn lower(&self) -> isize {
        self.lower
    }

    /// How far apart the elements of an array of it are.
    #[inline]
    pub fn extent(&self) -> isize {
        self.extent
    }

    /// The offset of the lowest byte that it names.
    pub fn true_lower(&self) -> isize {
        self.true_lower
    }

    /// The distance from its lowest byte to the end of its highest.
    pub fn true_extent(&self) -> isize {
        self.true_extent
    }

    /// The bytes that `count` elements take when they are packed.
    pub fn packed_size(&self, count: usize) -> Result<usize> {
        fit(count as i128 * self.size() as i128).map(|size| size as usize)
    }

    /// The runs of bytes of an array of `count` elements, in the order in which they are packed.
    pub fn runs(&self, count: usize) -> Result<Runs> {
        Ok(self.layout.repeated(count, self.extent).ok_or_else(too_large)?.runs())
    }

    /// Whether an array of it is one run that starts at its address.
    pub fn is_dense(&self) -> bool {
        self.layout.as_run() == Some(0) && self.extent == self.size() as isize
    }

    /// Converts a length of an array of this type from one measure to another, unless it ends
    /// within a basic element.
    fn convert(
        &self,
        len: usize,
        from: fn(&Self) -> usize,
        to: fn(&Self) -> usize,
    ) -> Option<usize> {
        let Some(whole) = len.checked_div(from(self)) else { return (len == 0).then_some(0) };
        let (mut left, mut converted) = (len % from(self), whole.checked_mul(to(self))?);
        if let Parts::Sequence(parts) = &self.parts {
            for (count, map) in parts {
                let taken = left.min(count * from(map));
                if taken == 0 {
                    break;
                }
                converted = converted.checked_add(map.convert(taken, from, to)?)?;
                left -= taken;
            }
        }
        (left == 0).then_some(converted)
    }

    /// The basic elements in the first `bytes` of a packed array, unless those end within one.
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        self.convert(bytes, Self::size, |map| map.elements)
    }

    /// The bytes of the first basic `elements` of a packed array, unless that overflows.
    pub fn bytes_in(&self, elements: usize) -> Option<usize> {
        if self.size() == 0 {
            Some(0)
        } else {
            self.convert(elements, |map| map.elements, Self::size)
        }
    }
}
