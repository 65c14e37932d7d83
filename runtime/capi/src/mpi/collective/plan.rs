//! Turns the arguments of any collective into the runtime's call.

use std::ops::Range;

use scoll_core_types::Collective::{self, *};
use scoll_core_types::{Span, SpanMut};
use scoll_runtime::{Call, Root};

use super::side::{Side, Spare};
use crate::mpi::buffer::Keep;
use crate::mpi::op::Reducer;
use crate::mpi::prelude::*;

/// A collective's checked arguments, from which the same call can be made any number of times.
#[derive(Clone, Copy)]
pub(in crate::mpi) struct Plan<'k> {
    collective: Collective,
    root: Root,
    reducer: Option<Reducer<'k>>,
    /// `None` for a call in place.
    input: Option<Span<'k>>,
    input_blocks: &'k [Range<usize>],
    output: SpanMut<'k>,
    output_blocks: &'k [Range<usize>],
    /// MPI wants the result of a reduce-scatter in place at the front, which is input until the end.
    to_front: Option<SpanMut<'k>>,
}

impl<'k> Plan<'k> {
    #[inline(always)]
    #[allow(unsafe_code)]
    pub(in crate::mpi) fn call(&self) -> Call<'k> {
        let unit = self.reducer.map_or(1, |reducer| reducer.unit);
        // SAFETY: the standard has the program leave the buffers alone until the call has ended.
        let mut call = unsafe { Call::from_raw(self.collective, unit, self.output) }
            .with_root(self.root)
            .with_input_blocks(self.input_blocks)
            .with_output_blocks(self.output_blocks);
        if let Some(input) = self.input {
            // SAFETY: as for the output.
            call = unsafe { call.with_raw_input(input) };
        }
        if let Some(reducer) = self.reducer {
            call = call.with_reduction(reducer.reduction);
        }
        call
    }

    /// Makes the call, and returns when this rank's part is done.
    #[inline(always)]
    pub(super) fn run(self, comm: &Comm) -> Result {
        comm.team()?.run(self.call())?;
        self.finish();
        Ok(())
    }

    #[inline(always)]
    pub(in crate::mpi) fn finish(&self) {
        if let Some(front) = self.to_front {
            front.copy_from(*self.output);
        }
    }
}

#[inline(always)]
fn checked_root(root: c_int, is_between: bool) -> Result<Root> {
    match root {
        0.. => Ok(Root::Rank(root as usize)),
        ROOT if is_between => Ok(Root::Here),
        PROC_NULL if is_between => Ok(Root::Sibling),
        _ => Err(fail!(ERR_ROOT, "root {root} is negative")),
    }
}

#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn plan<'k>(
    collective: Collective,
    (keep, [spare_sent, spare_received]): (&'k Keep, [Spare<'k>; 2]),
    (from, send): (Address, impl Side<'k>),
    (to, receive): (Address, impl Side<'k>),
    reducer: Option<Reducer<'k>>,
    root: c_int,
    comm: &Comm,
) -> Result<Plan<'k>> {
    let (rank, size, remote) = (comm.rank(), comm.size(), comm.remote_size());
    let root = checked_root(root, remote.is_some())?;
    let is_root = root == if remote.is_some() { Root::Here } else { Root::Rank(rank) };
    // The blocks in each buffer, if it is used.
    let (one, all) = (Some(1), Some(remote.unwrap_or(size)));
    let member = one.filter(|_| matches!(root, Root::Rank(_)));
    let (sent, received) = match collective {
        Barrier => (None, None),
        Bcast => (None, one.filter(|_| root != Root::Sibling)),
        Reduce => (member, one.filter(|_| is_root)),
        Gather | Gatherv => (member, all.filter(|_| is_root)),
        Scatter | Scatterv => (all.filter(|_| is_root), member),
        Allgather | Allgatherv => (one, all),
        Alltoall | Alltoallv | Alltoallw => (all, all),
        ReduceScatter | ReduceScatterBlock => (Some(size), one),
        _ => (one, one),
    };
    let unit = reducer.map_or(1, |reducer| reducer.unit);
    let (scatters, mut to_front) = (matches!(collective, Scatter | Scatterv), None);
    // Rank 0 of an exclusive scan need not have an output. Neither call in place writes it.
    let has_no_output =
        scatters && to.is(IN_PLACE) || collective == Exscan && to.is(0) && rank == 0;
    let ((input, input_blocks), (output, output_blocks)) = match (sent, received) {
        (Some(sent), _) if has_no_output && remote.is_none() => {
            let (buffer, blocks) = send.describe_in(spare_sent, keep, from, sent)?;
            ((None, blocks), (buffer, &[][..]))
        }
        (Some(sent), Some(_))
            if from.is(IN_PLACE) && matches!(collective, ReduceScatter | ReduceScatterBlock) =>
        {
            let (buffer, blocks) = send.describe(keep, to, sent)?;
            let len = buffer.len() / sent;
            let block = blocks
                .get(rank)
                .map_or(rank * len..(rank + 1) * len, |own| own.start * unit..own.end * unit);
            if block.start == 0 {
                ((None, blocks), (buffer, &[][..]))
            } else {
                to_front = Some(buffer);
                ((Some(*buffer), blocks), (keep.room(block.len())?, &[][..]))
            }
        }
        (Some(_), Some(received)) if from.is(IN_PLACE) && !scatters => {
            ((None, &[][..]), receive.describe_in(spare_received, keep, to, received)?)
        }
        _ => {
            let output = match received {
                Some(blocks) => receive.describe_in(spare_received, keep, to, blocks)?,
                None => (SpanMut::EMPTY, &[][..]),
            };
            let (input, input_blocks) = match sent {
                Some(blocks) => send.describe_in(spare_sent, keep, from, blocks)?,
                None => (SpanMut::EMPTY, &[][..]),
            };
            ((Some(*input), input_blocks), output)
        }
    };
    Ok(Plan { collective, root, reducer, input, input_blocks, output, output_blocks, to_front })
}
