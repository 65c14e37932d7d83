//! The arithmetic of each shape, on ranks shifted so that the root is 0.
//!
//! Each function passes the children of `v` to `child`, in order, and returns its parent.
//! Sizes are below 2^24 and fanouts at most 32, so no product overflows 32 bits.

use crate::pattern::{binomial_parent, doublings, powers};

/// No divisor here is zero, but the compiler cannot tell, and a tree must have no panic path.
fn divide(dividend: usize, divisor: usize) -> (usize, usize) {
    let divisor = divisor.max(1);
    (dividend / divisor, dividend % divisor)
}

pub(crate) fn kary(size: usize, v: usize, k: usize, child: &mut dyn FnMut(usize)) -> Option<usize> {
    // A line has as many levels as ranks, so it does not search for its level.
    let (mut start, mut width) = if k == 1 { (v, 1) } else { (0, 1) };
    while v >= start + width {
        start += width;
        width *= k;
    }
    (1..=k)
        .map_while(|i| width.checked_mul(i))
        .map(|d| v + d)
        .take_while(|&c| c < size)
        .for_each(child);
    let above = divide(width, k).0.max(1);
    (v > 0).then(|| start - above + (v - start) % above)
}

pub(crate) fn binomial(size: usize, v: usize, child: &mut dyn FnMut(usize)) -> Option<usize> {
    doublings(size - v).filter(|&m| m > v).map(|m| v + m).for_each(child);
    v.checked_ilog2().map(|top| v - (1 << top))
}

pub(crate) fn in_order_binomial(
    size: usize,
    v: usize,
    child: &mut dyn FnMut(usize),
) -> Option<usize> {
    doublings(size - v).take_while(|&m| v & m == 0).map(|m| v + m).for_each(child);
    binomial_parent(v)
}

pub(crate) fn knomial_root_children(size: usize, k: usize) -> usize {
    powers(k, size).map(|unit| divide(size - 1, unit).0.min(k - 1)).sum()
}

pub(crate) fn knomial(
    size: usize,
    v: usize,
    k: usize,
    child: &mut dyn FnMut(usize),
) -> Option<usize> {
    // Any radix from the size up gives the same flat tree.
    let k = k.min(size.max(2));
    let mut unit =
        powers(k, size).take_while(|unit| v.is_multiple_of(unit * k)).last().unwrap_or(0);
    let span = (unit * k).max(1);
    while unit > 0 {
        (1..k).map(|digit| v + digit * unit).take_while(|&c| c < size).for_each(&mut *child);
        unit = divide(unit, k).0;
    }
    (v > 0).then(|| v - divide(v, span * k).1)
}

pub(crate) fn chains(
    size: usize,
    v: usize,
    count: usize,
    child: &mut dyn FnMut(usize),
) -> Option<usize> {
    let (length, longer) = divide(size - 1, count);
    let heads = (0..count).map(|chain| 1 + chain * length + chain.min(longer));
    if v == 0 {
        heads.for_each(child);
        return None;
    }
    let is_head = |rank| heads.clone().any(|head| head == rank);
    if v + 1 < size && !is_head(v + 1) {
        child(v + 1);
    }
    Some(if is_head(v) { 0 } else { v - 1 })
}

/// Unlike the others, this shape is not shifted.
pub(crate) fn in_order_binary(
    size: usize,
    rank: usize,
    child: &mut dyn FnMut(usize),
) -> Option<usize> {
    let (mut low, mut head, mut parent) = (0, size - 1, None);
    loop {
        let middle = low + (head - low).div_ceil(2);
        if rank == head {
            if head > middle {
                child(head - 1);
            }
            if middle > low {
                child(middle - 1);
            }
            return parent;
        }
        parent = Some(head);
        (low, head) = if rank < middle { (low, middle - 1) } else { (middle, head - 1) };
    }
}
