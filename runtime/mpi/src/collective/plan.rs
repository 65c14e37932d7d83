//! Turns the arguments of any collective into the runtime's call.
#![allow(unsafe_code)]

use std::ops::Range;

use scoll_core_types::Collective::{self, *};
use scoll_core_types::{Error as CallError, Span, SpanMut};
use scoll_runtime::{Call, Root};

use super::side::{Ranges, Side, describe, room_for_ranges, start_together};
use crate::buffer::{Buffer, Keep};
use crate::op::Reducer;
use crate::{Comm, Error, Result};

/// Among up to this many ranks every scatter goes straight from the root. Other libraries then let
/// a receive buffer be roomier than its block, so it is made as a scatterv, which allows that too.
const MOST_SCATTERED_DIRECTLY: usize = 3;

/// The arguments of a collective. A broadcast has its buffer in `receive`.
#[derive(Clone, Copy)]
pub struct Arguments<'k, S, R> {
    /// Which one it is.
    pub collective: Collective,
    /// `sendbuf`, with its counts and types.
    pub send: (Buffer<'k>, S),
    /// `recvbuf`, with its counts and types.
    pub receive: (Buffer<'k>, R),
    /// The operator of a reduction, for the type that both sides have.
    pub reducer: Option<Reducer<'k>>,
    /// Rank 0 if the collective has no root.
    pub root: Root,
}

/// A collective whose arguments have been read.
#[derive(Clone, Copy)]
pub struct Plan<'k> {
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

/// What is left to do when the runtime's call has ended.
#[derive(Clone, Copy)]
pub(crate) struct Epilogue<'k> {
    collective: Collective,
    copy: Option<(SpanMut<'k>, Span<'k>)>,
}

impl Epilogue<'_> {
    #[inline(always)]
    pub(crate) fn apply(self, result: scoll_runtime::Result<()>) -> Result {
        result.map_err(|error| explain(self.collective, error))?;
        if let Some((front, block)) = self.copy {
            front.copy_from(block);
        }
        Ok(())
    }
}

/// The runtime's error, in the words of MPI's arguments.
#[cold]
#[inline(never)]
pub(crate) fn explain(collective: Collective, error: scoll_runtime::Error) -> Error {
    let rename = |text: &str| text.replace("the output", "recvbuf").replace("the input", "sendbuf");
    match error {
        scoll_runtime::Error::Call(CallError::Overlap) => overlap(collective),
        scoll_runtime::Error::Call(CallError::Length { what, actual, expected }) => fail!(
            Count,
            "{} has {actual} bytes where {expected} are needed: sendcount and sendtype must give as \
             much data for a rank as recvcount and recvtype",
            rename(what)
        ),
        scoll_runtime::Error::Call(CallError::Invalid(reason)) => fail!(Arg, "{}", rename(reason)),
        _ => error.into(),
    }
}

fn overlap(collective: Collective) -> Error {
    let which = if matches!(collective, Scatter | Scatterv) { "recvbuf" } else { "sendbuf" };
    fail!(Buffer, "sendbuf and recvbuf overlap: pass MPI_IN_PLACE as {which}, or use two buffers")
}

impl<'k> Plan<'k> {
    /// Reads the arguments that this rank uses. Lists of blocks go into `spare` where there is one,
    /// and else into `keep`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn new<S: Side, R: Side>(
        comm: &Comm,
        keep: &'k Keep,
        [mut spare_sent, spare_received]: [Option<&'k mut Ranges>; 2],
        arguments: Arguments<'k, S, R>,
    ) -> Result<Self> {
        let Arguments { mut collective, send: (from, send), receive: (to, receive), reducer, root } =
            arguments;
        let (rank, size, remote) = (comm.rank(), comm.size(), comm.remote_size());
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
        let scatters = matches!(collective, Scatter | Scatterv);
        let shares = matches!(collective, ReduceScatter | ReduceScatterBlock);
        let becomes_scatterv =
            collective == Scatter && remote.is_none() && size <= MOST_SCATTERED_DIRECTLY;
        let spare_equal = if becomes_scatterv { spare_sent.take() } else { None };
        // Rank 0 of an exclusive scan need not have an output. Neither call in place writes it.
        let has_no_output =
            scatters && to.is_in_place() || collective == Exscan && to.is_null() && rank == 0;
        let (none, mut to_front) = (&[][..], None);
        let ((input, mut input_blocks), (output, output_blocks)) = match (sent, received) {
            (Some(sent), _) if has_no_output && remote.is_none() => {
                let (buffer, blocks) = describe(keep, spare_sent, (from, &send), sent)?;
                ((None, blocks), (buffer, none))
            }
            (Some(_), Some(_)) if from.is_in_place() && remote.is_some() => {
                return Err(fail!(Arg, "MPI_IN_PLACE is not allowed on an intercommunicator"));
            }
            (Some(sent), Some(_)) if from.is_in_place() && shares => {
                let (buffer, blocks) = describe(keep, spare_sent, (to, &send), sent)?;
                let (len, unit) = (buffer.len() / sent, reducer.map_or(1, |reducer| reducer.unit));
                let equal = rank * len..(rank + 1) * len;
                let block = blocks.get(rank).map_or(equal, |own| own.start * unit..own.end * unit);
                if block.start == 0 {
                    ((None, blocks), (buffer, none))
                } else {
                    to_front = Some(buffer);
                    ((Some(*buffer), blocks), (keep.room(block.len())?, none))
                }
            }
            (Some(_), Some(received)) if from.is_in_place() && !scatters => {
                ((None, none), describe(keep, spare_received, (to, &receive), received)?)
            }
            _ => {
                let output = match received {
                    Some(blocks) => describe(keep, spare_received, (to, &receive), blocks)?,
                    None => (SpanMut::EMPTY, none),
                };
                let (input, input_blocks) = match sent {
                    Some(blocks) => describe(keep, spare_sent, (from, &send), blocks)?,
                    None => (SpanMut::EMPTY, none),
                };
                // The runtime compares buffers without gaps. It would let a rank with an empty share
                // go on alone, when all the others are refused.
                let (sent, received) = (sent.unwrap_or(0), received.unwrap_or(0));
                if shares && from == to && !input.is_empty()
                    || !(input.is_contiguous() && output.0.is_contiguous())
                        && start_together((from, send, sent), (to, receive, received))
                {
                    return Err(overlap(collective));
                }
                ((Some(*input), input_blocks), output)
            }
        };
        if let Some(reducer) = reducer {
            reducer.check_spans([input.unwrap_or(Span::EMPTY), *output])?;
        }
        if becomes_scatterv {
            collective = Scatterv;
            if is_root {
                let (len, ranges) =
                    (input.unwrap_or(*output).len() / size, room_for_ranges(keep, spare_equal));
                (0..size).for_each(|rank| ranges.0.push(rank * len..(rank + 1) * len));
                input_blocks = &ranges.0;
            }
        }
        Ok(Self { collective, root, reducer, input, input_blocks, output, output_blocks, to_front })
    }

    /// # Safety
    /// Nothing else uses the plan's buffers until the call has ended.
    #[inline(always)]
    pub(crate) unsafe fn call(&self) -> Call<'k> {
        let unit = self.reducer.map_or(1, |reducer| reducer.unit);
        // SAFETY: the caller's promise.
        let mut call = unsafe { Call::from_raw(self.collective, unit, self.output) }
            .with_root(self.root)
            .with_spare_room()
            .with_input_blocks(self.input_blocks)
            .with_output_blocks(self.output_blocks);
        if let Some(input) = self.input {
            // SAFETY: the caller's promise.
            call = unsafe { call.with_raw_input(input) };
        }
        if let Some(reducer) = self.reducer {
            call = call.with_reduction(reducer.reduction);
        }
        call
    }

    #[inline(always)]
    pub(crate) fn collective(&self) -> Collective {
        self.collective
    }

    #[inline(always)]
    pub(crate) fn epilogue(&self) -> Epilogue<'k> {
        Epilogue {
            collective: self.collective,
            copy: self.to_front.map(|front| (front, *self.output)),
        }
    }

    /// Makes the call, and returns when this rank's part is done.
    #[inline(always)]
    pub fn run(&self, comm: &Comm) -> Result {
        // SAFETY: the call ends here, and whoever made its buffers has promised that they are free.
        self.epilogue().apply(comm.shared()?.run(unsafe { self.call() }))
    }
}
