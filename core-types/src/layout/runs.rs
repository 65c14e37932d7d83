//! Lists the runs of a layout.

use alloc::vec;
use alloc::vec::Vec;

use super::{Layout, Shape};

/// The runs of a [`Layout`] in packed order, each as its offset from the origin and its length.
/// Runs that touch are joined, and none is empty.
#[derive(Clone, Debug)]
pub struct Runs {
    /// The layouts being walked, outermost first, each with its origin and its next part.
    stack: Vec<(Layout, isize, usize)>,
    /// A run that the next one may continue.
    open: Option<(isize, usize)>,
}

impl Layout {
    /// Its runs, which are found as they are asked for.
    pub fn runs(self) -> Runs {
        Runs { stack: if self.size == 0 { Vec::new() } else { vec![(self, 0, 0)] }, open: None }
    }
}

impl Runs {
    fn next_leaf(&mut self) -> Option<(isize, usize)> {
        loop {
            let (layout, origin, next) = self.stack.last_mut()?;
            let (start, index) = (origin.wrapping_add(layout.offset), *next);
            *next += 1;
            let part = match &layout.shape {
                Shape::Run if index == 0 => return Some((start, layout.size)),
                Shape::Run => None,
                Shape::Repeat { stride, item } => (index < layout.size / item.size)
                    .then(|| (&**item, start.wrapping_add(stride.wrapping_mul(index as isize)))),
                Shape::List(list) => list.get(index).map(|(_, item)| (item, start)),
            };
            match part.map(|(item, origin)| (item.clone(), origin, 0)) {
                Some(part) => self.stack.push(part),
                None => drop(self.stack.pop()),
            }
        }
    }
}

impl Iterator for Runs {
    type Item = (isize, usize);

    fn next(&mut self) -> Option<Self::Item> {
        let (start, mut len) = self.open.take().or_else(|| self.next_leaf())?;
        loop {
            match self.next_leaf() {
                Some((next, more)) if next == start.wrapping_add_unsigned(len) => len += more,
                next => {
                    self.open = next;
                    return Some((start, len));
                }
            }
        }
    }
}
