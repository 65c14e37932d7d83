//! The kernels and trees for C. `generator` writes the header, which documents every function.
#![no_std]

use scoll_op_kernels::*;
use scoll_topo::{MAXTREEFANOUT, Node, Shape};

include!(concat!(env!("OUT_DIR"), "/exports.rs"));

/// # Safety
/// Each pointer is to `count` elements, and `out` is an operand or overlaps neither.
#[inline(always)]
unsafe fn run<T: Element, O: Combine<T>>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    count: usize,
) {
    let len = count * size_of::<T>();
    // SAFETY: the caller promised these lengths.
    let operands = unsafe {
        Operands::new(
            Span::from_raw(left, len),
            Span::from_raw(right, len),
            SpanMut::from_raw(out, len),
        )
    };
    operands.map(O::combine);
}

type Exported = unsafe extern "C" fn(*const u8, *const u8, *mut u8, usize);

#[unsafe(no_mangle)]
unsafe extern "C" fn scoll_reduce(
    op: u32,
    element: u32,
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    count: usize,
) -> i32 {
    let find = || {
        let op = Op::from_number(op.try_into().ok()?)?;
        let element = ElementType::from_number(element.try_into().ok()?)?;
        exported(op, element.canonical()).filter(|_| op.fits(element))
    };
    let Some(kernel) = find() else { return SCOLL_ERROR_OPERATOR };
    if count > 0 && (left.is_null() || right.is_null() || out.is_null()) {
        return SCOLL_ERROR_NULL;
    }
    // SAFETY: the header asks the caller for what the kernel needs.
    unsafe { kernel(left, right, out, count) };
    SCOLL_OK
}

#[repr(C)]
struct CNode {
    root: u32,
    parent: i32,
    child_count: u32,
    children: [u32; MAXTREEFANOUT],
}

fn node(shape: u32, fanout: usize, size: u32, rank: u32, root: u32) -> Result<CNode, i32> {
    let shape = shape_of(shape, fanout).ok_or(SCOLL_ERROR_SHAPE)?;
    let node =
        Node::new(shape, size as usize, rank as usize, root as usize).map_err(
            |error| match error {
                Error::RankOutOfRange { .. } | Error::RootOutOfRange { .. } => SCOLL_ERROR_RANK,
                _ if Node::new(Shape::Binomial, size as usize, 0, 0).is_err() => SCOLL_ERROR_SIZE,
                _ => SCOLL_ERROR_FANOUT,
            },
        )?;
    let mut children = [0; MAXTREEFANOUT];
    children.iter_mut().zip(node.children()).for_each(|(slot, child)| *slot = child as u32);
    let parent = node.parent().map_or(-1, |parent| parent as i32);
    Ok(CNode {
        root: node.root() as u32,
        parent,
        child_count: node.children().len() as u32,
        children,
    })
}

#[unsafe(no_mangle)]
extern "C" fn scoll_node_init(
    out: Option<&mut core::mem::MaybeUninit<CNode>>,
    shape: u32,
    fanout: u32,
    size: u32,
    rank: u32,
    root: u32,
) -> i32 {
    let Some(out) = out else { return SCOLL_ERROR_NULL };
    node(shape, fanout as usize, size, rank, root)
        .map(|node| out.write(node))
        .err()
        .unwrap_or(SCOLL_OK)
}

/// Nothing reaches it: if anything did, C programs would fail to link.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn scoll_must_be_built_for_release() -> !;
    }
    scoll_must_be_built_for_release()
}
