//! What every transport must get right. Threads run it, and so do the processes of `test-cluster`.
//! Each expected value is worked out from the PEs' numbers alone.

use scoll_runtime::symmetric::{Heap, Integer, Set, Symmetric};
use scoll_runtime::{Result, Sum, Team, UserOp};

const UNTOUCHED: u64 = u64::MAX;

/// What PE `pe` has at `index` in round `round`.
fn value(round: usize, pe: usize, index: usize) -> u64 {
    ((round as u64) << 48) + ((pe as u64) << 32) + index as u64
}

fn puts_and_gets(heap: &Heap, longest: usize) -> Result<()> {
    let (pe, pes) = (heap.pe(), heap.pes());
    let (next, previous) = ((pe + 1) % pes, (pe + pes - 1) % pes);
    let (bytes, flag) = (heap.alloc::<u8>(8 * longest + 9)?, heap.alloc::<u64>(1)?);
    for (round, len) in [0, 1, 2, 4, 7, 8, 1000, 8 * longest].into_iter().enumerate() {
        let pattern = |pe: usize| Vec::from_iter((0..len).map(|at| (at % 251 + pe + round) as u8));
        bytes.put(next, round, &pattern(pe))?;
        heap.fence()?;
        flag.fetch_add(next, 0, 1)?;
        flag.wait_until(0, |count| count > round as u64)?;
        assert!(bytes.slice(round..round + len)?.to_vec() == pattern(previous), "a put of {len}");
        let mut back = vec![0; len];
        bytes.get(next, round, &mut back)?;
        assert!(back == pattern(pe), "a get of {len}");
        heap.barrier_all()?;
    }
    bytes.free().and(flag.free())
}

/// All PEs, the owner too, work on the same words at once.
fn atomics<T: Integer + From<u32> + Into<u64>>(heap: &Heap) -> Result<()> {
    const TURNS: u64 = 40;
    let (pe, pes, words) = (heap.pe() as u32, heap.pes() as u64, heap.alloc::<T>(7)?);
    let (owner, mut tickets, mut swapped) = (heap.pes() - 1, 0, 0);
    for _ in 0..TURNS {
        tickets += words.fetch_add(owner, 0, 1.into())?.into();
        let mut seen: u64 = words.fetch(owner, 1)?.into();
        loop {
            let found = words
                .compare_swap(owner, 1, (seen as u32).into(), (seen as u32 + 2).into())?
                .into();
            if std::mem::replace(&mut seen, found) == found {
                break;
            }
        }
        swapped += words.swap(owner, 2, (pe + 1).into())?.into();
    }
    // A word has two bits for each of this many PEs.
    let writers = pes.min(16);
    if u64::from(pe) < writers {
        for (index, turns) in [(3, 2), (5, 1)] {
            (0..turns)
                .try_for_each(|_| words.fetch_or(owner, index, (3 << (2 * pe)).into()).map(drop))?;
        }
        (0..3).try_for_each(|_| words.fetch_xor(owner, 4, (1 << pe).into()).map(drop))?;
        words.fetch_and(owner, 5, (!(2 << (2 * pe))).into())?;
    }
    let sums = heap.alloc::<u64>(2)?;
    sums.put(heap.pe(), 0, &[tickets, swapped])?;
    heap.all().reduce(&sums, &sums, Sum)?;

    let mut found = [T::from(0); 7];
    words.get(owner, 0, &mut found)?;
    let (found, all, pairs) = (found.map(T::into), TURNS * pes, (1 << (2 * writers)) - 1);
    assert_eq!(found, [all, 2 * all, found[2], pairs, (1 << writers) - 1, pairs / 3, 0]);
    assert_eq!(sums.to_vec(), [all * (all - 1) / 2, all * (pes + 1) / 2 - found[2]]);
    sums.free().and(words.free())
}

/// PE 0 makes no call that could serve its peers, and yet their operations finish.
fn while_the_target_computes(heap: &Heap) -> Result<()> {
    let (words, done) = (heap.alloc::<u32>(heap.pes())?, heap.alloc::<u64>(1)?);
    if heap.pe() == 0 {
        while done.to_vec() != [heap.pes() as u64 - 1] {
            std::thread::yield_now();
        }
    } else {
        words.put(0, heap.pe(), &[40])?;
        heap.quiet()?;
        assert_eq!(words.fetch_add(0, heap.pe(), 2)?, 40);
        let mut back = [0];
        words.get(0, heap.pe(), &mut back)?;
        assert_eq!(back, [42]);
        done.fetch_add(0, 0, 1)?;
    }
    words.free().and(done.free())
}

/// The one tree, written out again.
fn tree_sum(terms: &[f64]) -> f64 {
    match terms.len() {
        1 => terms[0],
        len => {
            tree_sum(&terms[..len.next_power_of_two() / 2])
                + tree_sum(&terms[len.next_power_of_two() / 2..])
        }
    }
}

struct Arrays<'h> {
    source: Symmetric<'h, u64>,
    target: Symmetric<'h, u64>,
    floats: Symmetric<'h, f64>,
    arrivals: Symmetric<'h, u64>,
}

/// `sets` are one set with two sync arrays. Barriers use the first, and the other calls the second.
fn collectives(
    heap: &Heap,
    [gate, set]: [Set<'_>; 2],
    members: &[usize],
    arrays: &Arrays<'_>,
    counts: &[usize],
    keeps_order: bool,
) -> Result<()> {
    let Arrays { source, target, floats, arrivals } = arrays;
    let (pe, size, mut round) = (heap.pe(), members.len(), 0);
    let index = members.iter().position(|&member| member == pe).expect("it is a member");
    assert_eq!((set.index(), set.size()), (Some(index), size));
    let before = arrivals.to_vec()[0];
    gate.barrier()?;
    for turn in 1..=20 {
        members.iter().try_for_each(|&member| arrivals.fetch_add(member, 0, 1).map(drop))?;
        gate.barrier()?;
        assert!(arrivals.to_vec()[0] >= before + turn * size as u64, "a barrier let it go early");
    }

    for &count in counts {
        let room = 3 * size * count + size * size + 1;
        // `expected` has the round, and gives the target's first elements.
        let mut check =
            |what: &str, call: &dyn Fn() -> Result<()>, expected: &dyn Fn(usize) -> Vec<u64>| {
                round += 1;
                source.put(pe, 0, &Vec::from_iter((0..room).map(|at| value(round, pe, at))))?;
                target.put(pe, 0, &vec![UNTOUCHED; room])?;
                gate.barrier()?;
                call()?;
                let mut expected = expected(round);
                expected.resize(room, UNTOUCHED);
                assert!(
                    target.slice(..room)?.to_vec() == expected,
                    "{what} of {count} on PE {pe} of {members:?}"
                );
                Ok::<_, scoll_runtime::Error>(())
            };
        let run = |round, member, first, len| {
            (first..first + len).map(move |at| value(round, member, at))
        };
        let (block, own_len) =
            (source.slice(..count)?, |index: usize| index % 3 * (count + 1) % (2 * count + 2));
        for root in [0, size - 1] {
            let received = if index == root { 0 } else { count };
            check("broadcast", &|| set.broadcast(target, &block, root), &|round| {
                run(round, members[root], 0, received).collect()
            })?;
        }
        check("fcollect", &|| set.fcollect(target, &block), &|round| {
            members.iter().flat_map(|&member| run(round, member, 0, count)).collect()
        })?;
        check(
            "collect",
            &|| {
                set.collect(target, &source.slice(..own_len(index))?)
                    .map(|len| assert_eq!(len, (0..size).map(own_len).sum()))
            },
            &|round| {
                (0..size).flat_map(|from| run(round, members[from], 0, own_len(from))).collect()
            },
        )?;
        let sums = |round| {
            Vec::from_iter(
                (0..count).map(|at| members.iter().map(|&member| value(round, member, at)).sum()),
            )
        };
        check("reduce", &|| set.reduce(target, &block, Sum), &sums)?;
        let in_place = || {
            target.put(pe, 0, &block.to_vec())?;
            gate.barrier().and_then(|()| set.reduce(target, &target.slice(..count)?, Sum))
        };
        check("reduce in place", &in_place, &sums)?;
        let last = UserOp::ordered(|_: u64, right: u64| right);
        check("ordered reduce", &|| set.reduce(target, &block, &last), &|round| {
            run(round, members[size - 1], 0, count).collect()
        })?;
        check("alltoall", &|| set.alltoall(target, &source.slice(..size * count)?), &|round| {
            members.iter().flat_map(|&member| run(round, member, index * count, count)).collect()
        })?;
        check(
            "strided alltoall",
            &|| set.alltoall_strided((target, 2), (source, 3), count),
            &|round| {
                let block = |member| {
                    (0..count).flat_map(move |at| {
                        [value(round, member, 3 * (index * count + at)), UNTOUCHED]
                    })
                };
                members.iter().copied().flat_map(block).collect()
            },
        )?;

        let term = |index: usize| [1e16, 1.0, -1e16, 3.0, 0.1][index % 5] * (1 + index / 5) as f64;
        floats.put(pe, 0, &vec![term(index); count])?;
        gate.barrier()?;
        let sum = floats.slice(..count)?;
        set.reduce(&sum, &sum, Sum)?;
        if keeps_order {
            assert!(
                sum.to_vec() == vec![tree_sum(&Vec::from_iter((0..size).map(term))); count],
                "the order of a sum"
            );
        }
        gate.barrier()?;
    }
    Ok(())
}

/// The even and the odd PEs work at once, through the same sync arrays; then all do. Unless it
/// `keeps_order`, the algorithm of reductions need not follow the one tree.
pub(crate) fn sets(heap: &Heap, counts: &[usize], keeps_order: bool) -> Result<()> {
    let (pe, pes) = (heap.pe(), heap.pes());
    let room = 3 * pes * counts.iter().max().unwrap_or(&0) + pes * pes + 1;
    let arrays = Arrays {
        source: heap.alloc(room)?,
        target: heap.alloc(room)?,
        floats: heap.alloc(room)?,
        arrivals: heap.alloc(1)?,
    };
    let sync = [heap.alloc_sync()?, heap.alloc_sync()?];
    for (start, log_stride) in [(pe % 2, 1), (0, 0)] {
        let members = Vec::from_iter((start..pes).step_by(1 << log_stride));
        let set = |sync| heap.set(start, log_stride, members.len(), sync);
        collectives(
            heap,
            [set(&sync[0])?, set(&sync[1])?],
            &members,
            &arrays,
            counts,
            keeps_order,
        )?;
        heap.barrier_all()?;
        assert_eq!(sync.each_ref().map(Symmetric::to_vec), [[-1; 3]; 2]);
        heap.barrier_all()?;
    }
    collectives(heap, [heap.all(); 2], &Vec::from_iter(0..pes), &arrays, &counts[..2], keeps_order)
}

/// Returns the way to the PEs that share no memory with this one, or `shm` if all do.
pub(crate) fn run(world: &Team, longest: usize) -> Result<&'static str> {
    let (pes, longest) = (world.size(), longest / world.size());
    let heap = Heap::new(world, 72 * (pes * longest + pes * pes) + (16 << 10))?;
    puts_and_gets(&heap, longest)?;
    atomics::<u32>(&heap)?;
    atomics::<u64>(&heap)?;
    while_the_target_computes(&heap)?;
    // They lie on both sides of a note, and of the lengths at which the work is shared out.
    sets(&heap, &[0, 3, 61, longest], true)?;
    let way = (0..pes).map(|pe| heap.transport_to(pe)).find(|&way| way != "shm").unwrap_or("shm");
    heap.finalize().map(|()| way)
}
