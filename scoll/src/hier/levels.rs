//! The two-level algorithms. A piece goes *up* to the leaders, *across* among them, and *down*
//! again. While the leaders pass one piece across, the next goes up and the last comes down.

use core::future::poll_fn;
use core::pin::{Pin, pin};
use core::task::Poll;

use super::{Hosts, Seat};
use crate::Collective::*;
use crate::call::Blocks;
use crate::context::pieces;
use crate::{Arena, Args, Collective, Context, Result, Span, SpanMut, Team};

/// The pieces that are on their way at once.
const STAGES: usize = 3;

/// One team's part of the scratch memory and of the arena.
struct Level<'a> {
    team: Option<&'a Team<'a>>,
    args: &'a Args<'a>,
    scratch: SpanMut<'a>,
    arena: Arena<'a>,
}

/// A call on one level.
struct Part<'a> {
    collective: Collective,
    root: u32,
    input: Span<'a>,
    output: SpanMut<'a>,
}

impl<'a> Level<'a> {
    /// Ranks that are not of this level, or have no part, do nothing.
    async fn run(&mut self, part: Option<Part<'a>>) -> Result<()> {
        let (Some(team), Some(Part { collective, root, input, output })) = (self.team, part) else {
            return Ok(());
        };
        let args = self.args.part(collective, root as usize, input, output);
        Context::on_top(team, &args, self.scratch).pass_on(self.arena.reborrow())?.await
    }
}

/// Some bytes of a call, which go to one rank or to all.
#[derive(Clone, Copy)]
struct Piece<'a> {
    input: Span<'a>,
    /// Empty on a rank that does not get the result.
    output: SpanMut<'a>,
    /// Where the leaders keep their sums.
    sum: SpanMut<'a>,
    root: Option<usize>,
}

/// What this rank does with a piece at each stage.
struct Route<'a> {
    cx: Context<'a>,
    seats: &'a [Seat],
    own: Seat,
}

impl<'a> Route<'a> {
    fn root(&self, piece: Piece<'a>) -> Option<Seat> {
        piece.root.map(|root| self.seats[root])
    }

    fn up(&self, piece: Piece<'a>) -> Option<Part<'a>> {
        let (input, output) = (piece.input, piece.sum);
        match (self.cx.args.collective, self.root(piece)) {
            (Bcast, Some(root)) => {
                (root.host == self.own.host).then_some(Part::bcast(piece, root.place))
            }
            (Barrier, _) => Some(Part { collective: Barrier, root: 0, input, output }),
            _ if self.own.place == 0 => Some(Part { collective: Reduce, root: 0, input, output }),
            _ => Some(Part { collective: Reduce, root: 0, input, output: SpanMut::EMPTY }),
        }
    }

    fn across(&self, piece: Piece<'a>) -> Part<'a> {
        let (collective, root, output) = match (self.cx.args.collective, self.root(piece)) {
            (Bcast, Some(root)) => return Part::bcast(piece, root.host),
            (Barrier, _) => (Barrier, 0, piece.sum),
            (_, None) => (Allreduce, 0, piece.sum),
            (_, Some(root)) if root == self.own => (Reduce, root.host, piece.output),
            (_, Some(root)) if root.host == self.own.host => (Reduce, root.host, piece.sum),
            (_, Some(root)) => (Reduce, root.host, SpanMut::EMPTY),
        };
        Part { collective, root, input: *piece.sum, output }
    }

    async fn down(&self, piece: Piece<'a>, local: &mut Level<'a>) -> Result<()> {
        let (Some(rank), Some(root)) = (piece.root, self.root(piece)) else {
            return local.run(Some(Part::bcast(piece, 0))).await;
        };
        let is_near = root.host == self.own.host;
        if self.cx.args.collective == Bcast {
            local.run((!is_near).then_some(Part::bcast(piece, 0))).await
        } else if !is_near || root.place == 0 {
            Ok(())
        } else if self.own.place == 0 {
            self.cx.send(rank, *piece.sum)?.await
        } else if self.own == root {
            let leader = self.seats.iter().position(|seat| seat.host == root.host);
            self.cx.receive(leader.unwrap_or(0), piece.output)?.await
        } else {
            Ok(())
        }
    }

    async fn pipeline(
        &self,
        [local, leaders]: &mut [Level<'a>; 2],
        mut pieces: impl Iterator<Item = Piece<'a>>,
    ) -> Result<()> {
        let [mut rising, mut crossing, mut falling] = [pieces.next(), None, None];
        while rising.or(crossing).or(falling).is_some() {
            let across = leaders.run(crossing.map(|piece| self.across(piece)));
            let within = async {
                local.run(rising.and_then(|piece| self.up(piece))).await?;
                let Some(piece) = falling else { return Ok(()) };
                self.down(piece, local).await
            };
            both(pin!(across), pin!(within)).await?;
            [rising, crossing, falling] = [pieces.next(), rising, crossing];
        }
        Ok(())
    }

    /// Each host's blocks lie side by side in a row of `table`, and the leaders swap rows.
    async fn allgather(
        &self,
        [local, leaders]: &mut [Level<'a>; 2],
        table: SpanMut<'a>,
    ) -> Result<()> {
        let (args, team) = (self.cx.args, self.cx.team());
        let (len, here) =
            (args.input.all.len(), local.team.map_or(0, |team| team.spec().group.size()));
        let rows = Blocks::equal(
            table.clip(0..team.hosts * team.most_on_host * len),
            team.most_on_host * len,
        );
        let row = rows.block(self.own.host as usize);
        let output = row.clip(0..if self.own.place == 0 { here * len } else { 0 });
        local
            .run(Some(Part { collective: Gather, root: 0, input: args.input.all, output }))
            .await?;
        leaders
            .run(Some(Part { collective: Allgather, root: 0, input: *row, output: rows.all }))
            .await?;
        local
            .run(Some(Part { collective: Bcast, root: 0, input: *rows.all, output: rows.all }))
            .await?;
        for (rank, seat) in self.seats.iter().enumerate() {
            let row = Blocks::equal(*rows.block(seat.host as usize), len);
            args.output.block(rank).copy_from(row.block(seat.place as usize));
        }
        Ok(())
    }
}

impl<'a> Part<'a> {
    fn bcast(piece: Piece<'a>, root: u32) -> Self {
        Self { collective: Bcast, root, input: *piece.output, output: piece.output }
    }
}

/// Ends when both have, or at the first error.
fn both<'f>(
    first: Pin<&'f mut dyn Future<Output = Result<()>>>,
    second: Pin<&'f mut dyn Future<Output = Result<()>>>,
) -> impl Future<Output = Result<()>> {
    let mut unfinished = [Some(first), Some(second)];
    poll_fn(move |task| {
        for slot in &mut unfinished {
            if let Some(future) = slot
                && future.as_mut().poll(task)?.is_ready()
            {
                *slot = None;
            }
        }
        if unfinished.iter().all(Option::is_none) { Poll::Ready(Ok(())) } else { Poll::Pending }
    })
}

pub(super) async fn run<'a>(
    mut cx: Context<'a>,
    hosts: &'a Hosts<'a>,
    ticket: u32,
    arena: Arena<'a>,
) -> Result<()> {
    poll_fn(|_| if hosts.queue.is_serving(ticket) { Poll::Ready(()) } else { Poll::Pending }).await;
    let (args, rank, total) = (cx.args, cx.rank(), cx.scratch().len());
    let [near, far] = arena.halves();
    let mut level =
        |team, bytes, arena| Level { team, args, scratch: cx.take_scratch(bytes), arena };
    let levels = &mut [
        level(Some(&hosts.local), total / 4, near),
        level(hosts.leaders.as_ref(), total / 2, far),
    ];
    let (route, spare) = (Route { cx, seats: hosts.seats, own: hosts.seats[rank] }, cx.scratch());

    let whole_elements = |bytes: usize| bytes - bytes % args.element_size();
    // Where all get the result, the output holds the leaders' sums too.
    let to_all = |input: Span<'a>, output: SpanMut<'a>, root| {
        pieces(output.len(), whole_elements(total / 2)).map(move |bytes| {
            let output = output.clip(bytes.clone());
            Piece { input: input.clip(bytes), output, sum: output, root }
        })
    };
    let sums = Blocks::equal(spare, whole_elements(spare.len() / STAGES));
    let to_one = |input: Span<'a>, root| {
        let output = if root == rank { args.output.all } else { SpanMut::EMPTY };
        pieces(input.len(), sums.longest())
            .map(move |bytes| (input.clip(bytes.clone()), output.clip(bytes), Some(root)))
    };
    let with_sum = |(index, (input, output, root)): (usize, (Span<'a>, _, _))| Piece {
        input,
        output,
        sum: sums.block(index % STAGES).clip(0..input.len()),
        root,
    };

    let (input, output) = (args.input, args.output.all);
    let blocks = (0..cx.size()).map(|rank| input.block(rank));
    match args.collective {
        Allgather => route.allgather(levels, spare).await?,
        Allreduce | Barrier | Bcast => {
            let root = (args.collective == Bcast).then_some(args.root_rank());
            route.pipeline(levels, to_all(input.all, output, root)).await?;
        }
        Reduce => {
            route
                .pipeline(levels, to_one(input.all, args.root_rank()).enumerate().map(with_sum))
                .await?
        }
        // Short blocks are reduced together, and each rank keeps its own.
        _ if blocks.clone().map(Span::len).sum::<usize>() <= spare.len() => {
            let len = blocks.clone().fold(0, |len, block| {
                spare.clip(len..usize::MAX).copy_from(block);
                len + block.len()
            });
            route.pipeline(levels, to_all(*spare, spare.clip(0..len), None)).await?;
            output.copy_from(*spare.clip(blocks.take(rank).map(Span::len).sum()..len));
        }
        _ => {
            let each = blocks.enumerate().flat_map(|(owner, block)| to_one(block, owner));
            route.pipeline(levels, each.enumerate().map(with_sum)).await?;
        }
    }
    hosts.queue.leave(ticket);
    Ok(())
}
