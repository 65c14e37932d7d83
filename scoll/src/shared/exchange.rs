//! The collectives that only move data. Each byte is copied into a post once, and out of it by
//! every rank that wants it.

use core::ops::Range;

use scoll_topo::pattern::Ring;

use super::board::LINE;
use super::lanes::Turn;
use super::schedule::Pieces;
use crate::{Args, Result, Span, SpanMut};

/// Who writes for whom.
pub(super) trait Route {
    const FROM_ROOT: bool = false;
    const TO_ROOT: bool = false;
    /// Whether a post has a cell for each other rank, or one for all.
    const PERSONAL: bool = false;
}

pub(super) struct Bcast;
pub(super) struct Gather;
pub(super) struct Scatter;
pub(super) struct Allgather;
pub(super) struct Alltoall;

impl Route for Bcast {
    const FROM_ROOT: bool = true;
}

impl Route for Gather {
    const TO_ROOT: bool = true;
}

impl Route for Scatter {
    const FROM_ROOT: bool = true;
    const PERSONAL: bool = true;
}

impl Route for Allgather {}

impl Route for Alltoall {
    const PERSONAL: bool = true;
}

#[inline(always)]
fn data<'a, R: Route>(args: &Args<'a>, to: usize) -> Span<'a> {
    if R::PERSONAL { args.input.block(to) } else { args.input.all }
}

#[inline(always)]
fn room<'a, R: Route>(args: &Args<'a>, from: usize) -> SpanMut<'a> {
    if R::FROM_ROOT { args.output.all } else { args.output.block(from) }
}

#[inline(always)]
fn writes<R: Route>(turn: &Turn<'_>) -> bool {
    let is_root = turn.rank() == turn.args.root_rank();
    turn.size() > 1 && if R::FROM_ROOT { is_root } else { !(R::TO_ROOT && is_root) }
}

/// How far behind this rank, round the ring, the ranks are that write for it.
#[inline(always)]
fn writers<R: Route>(turn: &Turn<'_>) -> Range<usize> {
    let root = Ring::new(turn.size()).behind(turn.rank(), turn.args.root_rank());
    match root {
        _ if R::FROM_ROOT => root.max(1)..root + 1,
        1.. if R::TO_ROOT => 0..0,
        _ => 1..turn.size(),
    }
}

#[inline(always)]
fn cells<R: Route>(turn: &Turn<'_>) -> usize {
    if R::PERSONAL { turn.size() - 1 } else { 1 }
}

#[inline(always)]
fn cell_bytes<R: Route>(turn: &Turn<'_>) -> usize {
    if R::PERSONAL { turn.cell_bytes() } else { turn.chunk_bytes() }
}

/// The part of a post that is for the rank `distance` ahead of its writer.
#[inline(always)]
pub(super) fn cell(distance: usize, len: usize) -> Range<usize> {
    (distance - 1) * len..distance * len
}

/// Copies a part of the block that this rank has for itself, if it has one.
#[inline(always)]
fn keep_own<R: Route>(turn: &Turn<'_>, part: Range<usize>) {
    let (args, rank) = (turn.args, turn.rank());
    if !(R::FROM_ROOT || R::TO_ROOT) || rank == args.root_rank() {
        turn.deliver(room::<R>(args, rank).clip(part.clone()), data::<R>(args, rank).clip(part));
    }
}

/// A call in which every rank knows the longest block.
pub(super) async fn equal<R: Route>(mut turn: Turn<'_>) -> Result<()> {
    turn.begin().await;
    let longest = turn.args.input.longest().max(turn.args.output.longest());
    stream::<R>(&turn, 0, 0..longest).await?;
    turn.end(writers::<R>(&turn).len() == turn.size() - 1);
    Ok(())
}

/// Moves the same bytes of every block, from the call's step `first` on.
#[inline(always)]
async fn stream<R: Route>(turn: &Turn<'_>, first: usize, bytes: Range<usize>) -> Result<()> {
    let pieces = Pieces::new(bytes.len(), cell_bytes::<R>(turn), 1);
    let part =
        move |round| bytes.start + pieces.range(round).start..bytes.start + pieces.range(round).end;
    let (schedule, ring) = (turn.schedule(pieces.count, 1), Ring::new(turn.size()));
    for tick in schedule.ticks() {
        if let Some(round) = schedule.round(tick, 0) {
            if writes::<R>(turn) {
                let len = cells::<R>(turn) * pieces.len;
                turn.claim(first + round, len).await?;
                let post = turn.room(first + round, len);
                for distance in 1..cells::<R>(turn) + 1 {
                    let block = data::<R>(turn.args, ring.ahead(turn.rank(), distance));
                    turn.stage(post.clip(cell(distance, pieces.len)), block.clip(part(round)));
                }
                turn.publish(first + round, len);
            }
            // This is done while the post is on its way, and while the input is in the cache.
            keep_own::<R>(turn, part(round));
        }
        if let Some(round) = schedule.round(tick, 1) {
            for distance in writers::<R>(turn) {
                let from = ring.behind(turn.rank(), distance);
                turn.arrival(from, first + round).await?;
                let ours = turn
                    .post(from, first + round)
                    .clip(cell(if R::PERSONAL { distance } else { 1 }, pieces.len));
                turn.deliver(room::<R>(turn.args, from).clip(part(round)), ours);
            }
            turn.retire(first + round + 1);
        }
    }
    Ok(())
}

/// What leads each cell of an opening post: the length of the block that the cell is from, and of
/// the longest block that the writer knows of.
type Lengths = [u64; 2];
const LENGTHS: usize = size_of::<Lengths>();
/// The most data in a cell of an opening post.
const OPENING_BYTES: usize = 8 << 10;

/// A call in which only pairs of ranks know each block's length. An opening step checks those,
/// carries the first bytes, and tells everyone the longest block. Short calls need no more.
pub(super) async fn varied<R: Route>(mut turn: Turn<'_>) -> Result<()> {
    turn.begin().await;
    let (args, rank, ring) = (turn.args, turn.rank(), Ring::new(turn.size()));
    let opening = (cell_bytes::<R>(&turn) - LENGTHS).min(OPENING_BYTES);
    let mut longest = args.input.longest().max(args.output.longest());
    // The root of a gather alone knows the longest block, so it tells the others.
    let tells = R::TO_ROOT && rank == args.root_rank();
    if writes::<R>(&turn) || tells {
        let cell_len = LENGTHS + if tells { 0 } else { longest.min(opening) };
        let len = cells::<R>(&turn) * cell_len;
        turn.claim(0, len).await?;
        for distance in 1..cells::<R>(&turn) + 1 {
            let block =
                if tells { Span::EMPTY } else { data::<R>(args, ring.ahead(rank, distance)) };
            let cell = turn.room(0, len).clip(cell(distance, cell_len));
            cell.write::<Lengths>(0, [block.len() as u64, longest as u64]);
            cell.clip(LENGTHS..cell_len).copy_from(block);
        }
        turn.publish(0, len);
    }
    keep_own::<R>(&turn, 0..opening);
    let told = R::TO_ROOT && !tells;
    for distance in if told { writers::<Bcast>(&turn) } else { writers::<R>(&turn) } {
        let from = ring.behind(rank, distance);
        turn.arrival(from, 0).await?;
        let post = turn.post(from, 0);
        let ours = if R::PERSONAL {
            post.clip(cell(distance, post.len() / cells::<R>(&turn)))
        } else {
            post
        };
        let ([sent, known], room) = (ours.read::<Lengths>(0), room::<R>(args, from));
        if sent != room.len() as u64 {
            let [ours, theirs] =
                [room.len(), sent as usize].map(|bytes| args.signature.with_bytes(bytes));
            return Err(turn.mismatch(ours, from, theirs));
        }
        longest = longest.max(known as usize);
        room.copy_from(ours.clip(LENGTHS..usize::MAX));
    }
    turn.retire(1);
    if longest > opening {
        stream::<R>(&turn, 1, opening..longest).await?;
    }
    turn.end(writers::<R>(&turn).len() == turn.size() - 1);
    Ok(())
}

static_assertions::const_assert!(LENGTHS < LINE);
