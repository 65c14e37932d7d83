//! Memory management.

use scoll_runtime::scoll::active::Buffer;
use scoll_runtime::symmetric::raw::Space;

use super::job::job;
use super::pointer::{Pointer, bytes};
use super::{Result, report};

/// The standard's answer to a refusal is a null pointer. Few programs look, so it is also said.
fn answer(space: &Space, block: scoll_runtime::Result<usize>) -> Pointer {
    block.map_or_else(
        |refusal| {
            report(
                "An allocation returns null",
                &format_args!("{refusal} (SHMEM_SYMMETRIC_SIZE sets the heap's size)"),
            );
            Pointer::NULL
        },
        |at| Pointer::to(space.local(Buffer { at, len: 0 })),
    )
}

pub(super) fn align(alignment: u64, size: u64) -> Result<Pointer> {
    let space = &job()?.space;
    if size == 0 {
        return Ok(Pointer::NULL);
    }
    Ok(answer(space, space.allocate(size as usize, alignment as usize, |_, _| ())?))
}

pub(super) fn calloc(count: u64, size: u64) -> Result<Pointer> {
    let space = &job()?.space;
    match bytes(count, size as usize) {
        0 => Ok(Pointer::NULL),
        len => Ok(answer(space, space.allocate_zeroed(len, 1)?)),
    }
}

pub(super) fn realloc(block: Pointer, size: u64) -> Result<Pointer> {
    let space = &job()?.space;
    match size {
        _ if block.is_null() => align(1, size),
        0 => free(block).map(|()| Pointer::NULL),
        _ => Ok(answer(space, space.resize(block.symmetric(space, "ptr", 1)?.at, size as usize)?)),
    }
}

pub(super) fn free(block: Pointer) -> Result {
    let space = &job()?.space;
    if !block.is_null() {
        space.free(block.symmetric(space, "ptr", 1)?.at)?;
    }
    Ok(())
}
