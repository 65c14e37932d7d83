//! Communicators, messages, collectives and requests together, on ranks that are threads.

use scoll_core_types::{Span, SpanMut};

use super::*;
use crate::buffer::Buffer;
use crate::buffered::{Attachment, Scope};
use crate::collective::{Arguments, Collective, Elements, Exchange, Plan, Root};
use crate::datatype::Datatype;
use crate::message::{Incoming, Mode, Outgoing, Source, match_message, transfer};
use crate::op::{Op, Reducer};
use crate::topology::{Adjacent, Grid};
use crate::{Class, Group, Likeness};

fn job(size: usize, rank: impl Fn(&Comm) -> Result + Sync) {
    let run = |team| {
        let world = Comm::world(team);
        rank(&world).and_then(|()| world.finalize()).unwrap();
        Ok(())
    };
    scoll_runtime::threads(size, run).unwrap();
}

fn buffer(values: &mut [i32]) -> Buffer<'_> {
    // SAFETY: the tests' counts fit their arrays.
    unsafe { Buffer::from_raw(values.as_mut_ptr().cast()) }
}

fn int() -> Datatype {
    Datatype::named("MPI_INT").unwrap()
}

fn receive<'c>(comm: &'c Comm, room: &'c mut [i32], tag: i32) -> Result<Request<'c>> {
    let work = Work::Receive(Incoming::new(comm, SpanMut::new(room), Source::Any, Some(tag))?);
    // SAFETY: the request borrows the room, and no test leaks one.
    Ok(unsafe { Request::new(comm, &Keep::new(), work) }?.unwrap())
}

fn send(comm: &Comm, data: &[i32], to: i32, tag: i32, mode: Mode) -> Result {
    transfer(comm, Some(Outgoing::new(comm, Span::new(data), Some(to), tag, mode)?), None).1
}

#[test]
fn a_search_finds_the_request_that_completes() {
    job(2, |world| {
        if world.rank() == 1 {
            world.team()?.barrier()?;
            return send(world, &[5, 6], 0, 1, Mode::Synchronous);
        }
        let (mut first, mut second) = ([0], [0]);
        let requests = [receive(world, &mut first, 0)?, receive(world, &mut second, 1)?];
        let search = |waits| find_complete(requests.iter().enumerate(), waits);
        assert!(search(false) == Search::Pending && !test_all(requests.iter()));
        world.team()?.barrier()?;
        assert_eq!(search(true), Search::Found(1));
        for (status, result) in [requests[1].peek(), requests[1].wait()] {
            assert!(
                matches!(status, Status::Received(got) if (got.from, got.tag, got.bytes) == (1, 1, 4))
            );
            assert_eq!(result.unwrap_err().class(), Class::Truncate);
        }
        requests[0].cancel();
        assert_eq!((requests[0].wait().0, search(true)), (Status::Cancelled, Search::Inactive));
        drop(requests);
        assert_eq!((first, second), ([0], [5]));
        Ok(())
    });
}

#[test]
fn a_matched_message_is_received_only_on_its_own_communicator() {
    job(1, |world| {
        let (other, mut room) = (world.duplicate()?, [0]);
        send(world, &[8], 0, 3, Mode::Standard)?;
        let (_, message) = match_message(world, Source::Any, None, true)?.unwrap();
        let receive = Some(Incoming::matched(SpanMut::new(&mut room), message.as_ref()));
        let classes = [&other, world, world]
            .map(|comm| transfer(comm, None, receive).1.err().map(|it| it.class()));
        assert_eq!((classes, room), ([Some(Class::Comm), None, Some(Class::Request)], [8]));
        Ok(())
    });
}

#[test]
fn buffered_sends_are_limited_by_their_buffer_until_they_are_received() {
    job(2, |world| {
        let (mut data, attachment) =
            (vec![7; 1 << 18], Attachment { address: 64, size: Some(3 << 19) });
        if world.rank() == 1 {
            world.team()?.barrier()?;
            data.fill(0);
            receive(world, &mut data, 0)?.wait().1?;
            assert!(data.iter().all(|&value| value == 7));
            return Ok(());
        }
        let refusal = || send(world, &data, 1, 0, Mode::Buffered).unwrap_err().class();
        assert_eq!(refusal(), Class::Buffer);
        world.attach_buffer(Scope::Process, attachment)?;
        send(world, &data, 1, 0, Mode::Buffered)?;
        assert!(refusal() == Class::Buffer && Request::flush(world, Scope::Process)?.is_pending());
        world.team()?.barrier()?;
        assert_eq!(world.detach_buffer(Scope::Process)?, Some(attachment));
        Ok(())
    });
}

#[test]
fn a_persistent_reduce_scatter_in_place_leaves_each_share_at_the_front() {
    job(3, |world| {
        let (keep, int, mut data) = (Keep::new(), int(), [0; 3]);
        let (to, side) = (buffer(&mut data), Elements(1, &int));
        let arguments = Arguments {
            collective: Collective::ReduceScatterBlock,
            send: (Buffer::IN_PLACE, side),
            receive: (to, side),
            reducer: Some(Reducer::predefined(Op::Sum, &int)?),
            root: Root::Rank(0),
        };
        let plan = Plan::new(world, &keep, [None, None], arguments)?;
        // SAFETY: `data` outlives the request, and is touched only while that is inactive.
        let request = unsafe { Request::persistent(world, &keep, Work::Collective(&plan)) }?;
        for round in 1..4 {
            to.bytes(3, 4)?.copy_from(Span::new(&[round, 10 * round, 100 * round]));
            request.start()?;
            assert_eq!(request.start().unwrap_err().class(), Class::Request);
            request.wait().1?;
            assert_eq!(to.bytes(1, 4)?.read::<i32>(0), [3, 30, 300][world.rank()] * round);
        }
        Ok(())
    });
}

#[test]
fn persistent_exchanges_on_a_ring_of_two_start_in_any_order_and_miss_a_wildcard() {
    const LEN: usize = 9000;
    job(2, |world| {
        let (ring, int) = (world.with_grid(Grid::new([(2, true)])?)?.unwrap(), int());
        // Each word is its exchange, its sender and the sender's edge.
        let words = |call, rank: usize, edges: [i32; 2]| {
            edges.map(|edge| vec![call + 10 * rank as i32 + edge; LEN]).concat()
        };
        let mut sent = [100, 200].map(|call| words(call, ring.rank(), [0, 1]));
        let (mut got, mut requests) = ([(); 2].map(|()| vec![0; 2 * LEN]), Vec::new());
        for (sent, got) in sent.iter_mut().zip(&mut got) {
            let (keep, side) = (Keep::new(), Elements(LEN, &int));
            let exchange = Exchange::new(
                &ring,
                &keep,
                [None, None],
                (buffer(sent), side),
                (buffer(got), side),
            )?;
            // SAFETY: the buffers are read only when the requests have been waited for.
            requests.push(unsafe { Request::persistent(&ring, &keep, Work::Exchange(&exchange)) }?);
        }
        requests.rotate_left(ring.rank());
        let wildcard = Incoming::new(&ring, SpanMut::EMPTY, Source::Any, None)?;
        // SAFETY: it has no buffer.
        let wildcard =
            unsafe { Request::new(&ring, &Keep::new(), Work::Receive(wildcard)) }?.unwrap();
        requests.iter().try_for_each(Request::start)?;
        requests.iter().try_for_each(|request| request.wait().1)?;
        assert!(
            wildcard.is_pending()
                && got == [100, 200].map(|call| words(call, 1 - ring.rank(), [1, 0]))
        );
        Ok(())
    });
}

#[test]
fn the_edges_of_a_distributed_graph_reach_both_their_ends() {
    job(3, |world| {
        let given: [[&[i32]; 3]; 3] = [[&[1, 2], &[2, 2], &[5, 6]], [&[]; 3], [&[0], &[2], &[7]]];
        let [from, to, weights] = given[world.rank()];
        let graph = world.with_edges(from.to_vec(), &Adjacent::new(to, Some(weights), 3)?)?;
        let found = graph
            .topology()?
            .distributed()?
            .each_ref()
            .map(|it| (it.ranks(), it.weights().unwrap()));
        let expected: [[(&[usize], &[i32]); 2]; 3] = [
            [(&[], &[]), (&[2], &[7])],
            [(&[], &[]), (&[2], &[5])],
            [(&[1, 2, 0], &[5, 6, 7]), (&[2], &[6])],
        ];
        assert_eq!(found, expected[world.rank()]);
        Ok(())
    });
}

#[test]
fn communicators_are_split_joined_and_compared() {
    job(4, |world| {
        let (rank, side) = (world.rank() as i32, world.rank() % 2);
        let half = world.split(Some(side), -rank)?.unwrap();
        assert_eq!(half.group().members(), [[2, 0], [3, 1]][side]);
        let between = half.create_inter(0, || Ok((world, 3 - side as i32, 9)))?;
        assert_eq!(between.remote_group()?.members(), [[3, 1], [2, 0]][side]);
        let merged = between.merge(side == 0)?;
        assert_eq!(merged.group().members(), [3, 1, 2, 0]);
        let later = world.start_duplicate()?;
        assert!(later.team().is_err());
        Request::duplicate(world, &later)?.wait().1?;
        let expected =
            [Likeness::Identical, Likeness::Congruent, Likeness::Similar, Likeness::Unequal];
        assert_eq!([world, &later, &merged, &half].map(|other| world.compare(other)), expected);
        let pair = later.create_among(&Group::of([3, 0]), 1)?;
        assert_eq!(pair.map(|pair| pair.rank()), [Some(1), None, None, Some(0)][world.rank()]);
        Ok(())
    });
}

#[test]
fn a_generalized_request_ends_with_the_second_of_its_two_events() {
    job(1, |world| {
        let (generalized, request) = Generalized::start(world, ())?;
        assert!(!request.test() && !generalized.complete(world)? && request.test());
        assert!(generalized.complete(world).is_err() && generalized.release()?);
        Ok(())
    });
}

#[test]
fn polling_for_a_message_from_anybody_ends_when_a_rank_has_died() {
    let classes = std::sync::Mutex::new(Vec::new());
    let rank = |world: &Comm| -> Result {
        let receive = Incoming::new(world, SpanMut::EMPTY, Source::Any, None)?;
        let both = (Outgoing::new(world, Span::EMPTY, None, 0, Mode::Standard)?, receive);
        let (keep, mut requests) = (Keep::new(), Vec::new());
        for work in [Work::Receive(receive), Work::SendReceive(&both)] {
            // SAFETY: they have no buffers.
            requests.extend(unsafe { Request::new(world, &keep, work) }?);
        }
        world.team()?.barrier()?;
        assert_eq!(world.rank(), 0, "rank 1 dies on purpose");
        loop {
            match find_complete(requests.iter().enumerate(), false) {
                Search::Found(at) => {
                    classes.lock().unwrap().push(requests[at].wait().1.unwrap_err().class())
                }
                Search::Pending => {}
                Search::Inactive => return Ok(()),
            }
        }
    };
    let job = || scoll_runtime::threads(2, |team| Ok(rank(&Comm::world(team)).is_ok()));
    assert!(std::panic::catch_unwind(job).is_err());
    assert_eq!(*classes.lock().unwrap(), [Class::ProcAborted; 2]);
}
