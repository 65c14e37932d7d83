//! A serial model of every collective: the buffers that a rank starts with, and what they must
//! hold afterwards. It shares no code with the algorithms.
#![allow(dead_code, reason = "each test crate uses a part")]

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::Debug;
use std::ops::Range;

use scoll::Collective::{self, *};
use scoll::kernels::{ElementType, Op, Operator, Pod, Reduction, UserOp};
use scoll::{Call, Root};

pub(crate) fn hash(words: &[usize]) -> u64 {
    words.iter().fold(0x243f_6a88_85a3_08d3, |state, &word| {
        let mixed = (state ^ word as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9).rotate_left(31)
    })
}

/// An element type with an operator, and the same operator written out.
pub(crate) trait Algebra: Copy + Default {
    type Element: Pod + PartialEq + Debug;
    const NAME: &'static str;

    fn element(noise: u64) -> Self::Element;
    fn combine(left: Self::Element, right: Self::Element) -> Self::Element;
    fn lowered() -> Reduction<'static>;
}

struct Lowered(Reduction<'static>);

impl<'a, T> Operator<'a, T> for Lowered {
    fn reduction(self) -> Reduction<'a> {
        self.0
    }
}

macro_rules! algebra {
    ($(#[$doc:meta])* $name:ident: $element:ty, |$noise:ident| $make:expr, |$a:ident, $b:ident| $combine:expr, $lowered:expr) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default)]
        pub(crate) struct $name;

        impl Algebra for $name {
            type Element = $element;
            const NAME: &'static str = stringify!($name);

            fn element($noise: u64) -> $element {
                $make
            }

            fn combine($a: $element, $b: $element) -> $element {
                $combine
            }

            fn lowered() -> Reduction<'static> {
                $lowered
            }
        }
    };
}

algebra! {
    /// Any order gives the same result.
    Integers: u16, |noise| noise as u16, |a, b| a.wrapping_add(b), Reduction::Builtin(Op::Sum, ElementType::Uint16)
}

algebra! {
    /// Integers under MAX.
    Maxima: u16, |noise| noise as u16, |a, b| a.max(b), Reduction::Builtin(Op::Max, ElementType::Uint16)
}

algebra! {
    /// Of such different sizes that each bracketing rounds differently.
    Floats: f32, |noise| (noise as i32) as f32 / (1u32 << ((noise >> 32) % 12)) as f32, |a, b| a + b,
    Reduction::Builtin(Op::Sum, ElementType::Float)
}

algebra! {
    /// Upper triangular 2x2 matrices under multiplication, which is associative but does not
    /// commute. Their 12 bytes divide no chunk.
    Matrices: [u32; 3], |noise| [noise as u32 | 1, (noise >> 16) as u32, (noise >> 32) as u32 | 1],
    |a, b| [a[0].wrapping_mul(b[0]), a[0].wrapping_mul(b[1]).wrapping_add(a[1].wrapping_mul(b[2])), a[2].wrapping_mul(b[2])],
    Reduction::User(const { &UserOp::ordered(Matrices::combine) })
}

algebra! {
    /// Not even associative, so only the one tree gives the expected result.
    Brackets: u64, |noise| noise, |a, b| hash(&[a as usize, b as usize]),
    Reduction::User(const { &UserOp::ordered(Brackets::combine) })
}

/// A run of m values splits after the largest power of two below m.
pub(crate) fn tree<A: Algebra>(
    ranks: Range<usize>,
    value: &impl Fn(usize) -> A::Element,
) -> A::Element {
    if ranks.len() == 1 {
        return value(ranks.start);
    }
    let middle = ranks.start + ranks.len().next_power_of_two() / 2;
    A::combine(tree::<A>(ranks.start..middle, value), tree::<A>(middle..ranks.end, value))
}

/// The tree within each host, and then over the hosts in the order of their lowest ranks.
fn two_level_tree<A: Algebra>(hosts: &[usize], value: &impl Fn(usize) -> A::Element) -> A::Element {
    let firsts = (0..hosts.len()).filter(|&rank| !hosts[..rank].contains(&hosts[rank]));
    let sums = Vec::from_iter(firsts.map(|first| {
        let ranks =
            Vec::from_iter((first..hosts.len()).filter(|&rank| hosts[rank] == hosts[first]));
        tree::<A>(0..ranks.len(), &|at| value(ranks[at]))
    }));
    tree::<A>(0..sums.len(), &|at| sums[at])
}

type Key = (&'static str, [usize; 4]);

/// Saves a thousand simulated ranks from each working out the same result.
fn remembered<T: Pod>(key: Key, work_out: impl FnOnce() -> T) -> T {
    thread_local!(static KNOWN: RefCell<HashMap<Key, Vec<u8>>> = RefCell::default());
    KNOWN.with_borrow_mut(|known| {
        bytemuck::pod_read_unaligned(
            known.entry(key).or_insert_with(|| bytemuck::bytes_of(&work_out()).into()),
        )
    })
}

/// A rank of a team. Between groups, the root is in group 0.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    /// The caller's group, 0 or 1, and the size of the other.
    pub(crate) between: Option<(usize, usize)>,
}

impl Place {
    pub(crate) fn within(rank: usize, size: usize) -> Self {
        Self { rank, size, between: None }
    }
}

/// One call, the same for all ranks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Case {
    pub(crate) collective: Collective,
    /// Elements in a block. Where blocks vary, they have from none to twice as many.
    pub(crate) len: usize,
    pub(crate) root: usize,
    pub(crate) in_place: bool,
    pub(crate) seed: usize,
    /// Makes the blocks of the v and w forms all `len` long too.
    pub(crate) even: bool,
}

/// One rank's arguments, and what its output must become.
pub(crate) struct Buffers<A: Algebra> {
    case: Case,
    place: Place,
    input: Vec<A::Element>,
    output: Vec<A::Element>,
    input_blocks: Vec<Range<usize>>,
    output_blocks: Vec<Range<usize>>,
    expected: Vec<A::Element>,
}

/// Blocks in reverse order with gaps between them, or else side by side in rank order.
fn lay_out(lengths: Vec<usize>, scattered: bool) -> (Vec<Range<usize>>, usize) {
    let (mut blocks, mut end) = (vec![0..0; lengths.len()], 0);
    for at in 0..lengths.len() {
        let (rank, gap) = if scattered { (lengths.len() - 1 - at, at % 3) } else { (at, 0) };
        blocks[rank] = end + gap..end + gap + lengths[rank];
        end = blocks[rank].end;
    }
    (blocks, end)
}

impl Case {
    pub(crate) fn new(collective: Collective, len: usize) -> Self {
        Self { collective, len, root: 0, in_place: false, seed: 0, even: false }
    }

    /// Every collective, in place and not, at each length. The root moves on from case to case.
    pub(crate) fn all(size: usize, lengths: &[usize]) -> Vec<Self> {
        let each = Collective::ALL
            .iter()
            .flat_map(|&collective| lengths.iter().map(move |&len| Self::new(collective, len)));
        let both = each.flat_map(|case| [false, true].map(|in_place| Self { in_place, ..case }));
        both.enumerate()
            .map(|(seed, case)| Self { seed, root: hash(&[seed]) as usize % size, ..case })
            .collect()
    }

    /// The elements that `from` has for `to`. Each is a group and a rank.
    fn count(&self, place: Place, from: (usize, usize), to: (usize, usize)) -> usize {
        let varied = |a: (usize, usize), b: (usize, usize)| {
            let noise = hash(&[self.seed, a.0, a.1, b.0, b.1]) as usize;
            if self.even {
                self.len
            } else {
                [0, self.len, noise / 4 % (2 * self.len + 1), 2 * self.len][noise % 4]
            }
        };
        match self.collective {
            Barrier => 0,
            // Between groups the totals must agree, and blocks may differ by direction.
            ReduceScatter | ReduceScatterBlock if place.between.is_some() => {
                self.len * place.between.map_or(0, |(_, other)| other)
            }
            Allgather | Alltoall => self.len * (1 + from.0),
            Gatherv | Allgatherv => varied(from, from),
            Scatterv | ReduceScatter => varied(to, to),
            Alltoallv | Alltoallw if self.in_place => varied(from.min(to), from.max(to)),
            Alltoallv | Alltoallw => varied(from, to),
            _ => self.len,
        }
    }

    pub(crate) fn buffers<A: Algebra>(self, place: Place) -> Buffers<A> {
        self.buffers_on(place, &[])
    }

    /// A rank's buffers on a team whose ranks have these `hosts`, if it is given.
    pub(crate) fn buffers_on<A: Algebra>(self, place: Place, hosts: &[usize]) -> Buffers<A> {
        let Self { collective, root, in_place, seed, .. } = self;
        let (group, peers) = place.between.unwrap_or((0, place.size));
        let other = place.between.map_or(0, |_| 1 - group);
        let (me, peer) = ((group, place.rank), |rank| (other, rank));
        let is_root = me == (0, root);
        let is_member = other == 0;
        // Element `at` of what `from` has for `to`, which matters only if blocks differ by receiver.
        let personal = matches!(collective, Scatter | Scatterv | Alltoall | Alltoallv | Alltoallw);
        let value = |from: (usize, usize), to: usize, at: usize| {
            A::element(hash(&[seed, from.0, from.1, to * usize::from(personal), at]))
        };
        let filler = |len: usize| Vec::from_iter((0..len).map(|at| A::element(hash(&[at]))));
        let scattered =
            matches!(collective, Gatherv | Scatterv | Allgatherv | Alltoallv | Alltoallw);
        let one = |used: bool, len| lay_out(vec![len; usize::from(used)], false);
        let each = |used: bool, count, len: &dyn Fn(usize) -> usize| {
            lay_out((0..if used { count } else { 0 }).map(len).collect(), scattered)
        };
        let sent = |to| self.count(place, me, peer(to));
        let received = |from| self.count(place, peer(from), me);

        let (input_blocks, input_len) = match collective {
            Barrier => one(false, 0),
            Bcast => one(is_root, self.len),
            Scatter | Scatterv => each(is_root, peers, &sent),
            Alltoall | Alltoallv | Alltoallw => each(true, peers, &sent),
            ReduceScatter | ReduceScatterBlock => each(true, place.size, &sent),
            Reduce | Gather | Gatherv => one(is_member, sent(0)),
            _ => one(true, sent(0)),
        };
        let (output_blocks, output_len) = match collective {
            Barrier => one(false, 0),
            Bcast => one(is_member && !is_root, self.len),
            Scatter | Scatterv => one(is_member, received(root)),
            Reduce => one(is_root, self.len),
            Gather | Gatherv => each(is_root, peers, &received),
            Allgather | Allgatherv | Alltoall | Alltoallv | Alltoallw => {
                each(true, peers, &received)
            }
            _ => one(true, received(0)),
        };
        let mut input = filler(input_len);
        for (to, block) in input_blocks.iter().enumerate() {
            // A reduction's input is one vector, however it is divided.
            let start = if collective.is_reduction() { 0 } else { block.start };
            block.clone().for_each(|at| input[at] = value(me, to, at - start));
        }
        let own_start = input_blocks
            .get(place.rank)
            .filter(|_| matches!(collective, ReduceScatter | ReduceScatterBlock))
            .map_or(0, |own| own.start);
        let operands = match collective {
            Scan => place.rank + 1,
            Exscan => place.rank,
            _ => peers,
        };
        // The user's operators here do not commute.
        let follows_hosts = hosts.iter().any(|&host| host != hosts[0])
            && matches!(A::lowered(), Reduction::Builtin(..));
        let result = |block: usize, at: usize| match collective {
            Allreduce | Reduce | ReduceScatter | ReduceScatterBlock if follows_hosts => {
                two_level_tree::<A>(hosts, &|rank| value(peer(rank), 0, own_start + at))
            }
            _ if collective.is_reduction() => {
                let reduce =
                    || tree::<A>(0..operands, &|rank| value(peer(rank), 0, own_start + at));
                if operands < 100 {
                    reduce()
                } else {
                    remembered((A::NAME, [seed, other, operands, own_start + at]), reduce)
                }
            }
            Bcast | Scatter | Scatterv => value((0, root), place.rank, at),
            _ => value(peer(block), place.rank, at),
        };

        // In place, the longer side is the one buffer, and the shorter is this rank's block of it.
        let mut output = filler(output_len);
        let mut written = output_blocks.clone();
        if in_place || collective == Bcast {
            if !input_blocks.is_empty()
                && matches!(collective, Gather | Gatherv | Allgather | Allgatherv)
                && !output_blocks.is_empty()
            {
                output[output_blocks[place.rank].clone()].copy_from_slice(&input);
            } else if !input_blocks.is_empty() {
                output = input.clone();
                if output_blocks.len() == 1
                    && matches!(collective, Scatter | Scatterv | ReduceScatter | ReduceScatterBlock)
                {
                    written = vec![input_blocks[place.rank].clone()];
                }
            }
        }
        let mut expected = output.clone();
        for (index, block) in written.into_iter().enumerate().filter(|_| operands > 0) {
            block.clone().for_each(|at| expected[at] = result(index, at - block.start));
        }
        let bytes = |blocks: Vec<Range<usize>>| {
            let unit = if collective == Alltoallw { size_of::<A::Element>() } else { 1 };
            blocks.into_iter().map(|block| block.start * unit..block.end * unit).collect()
        };
        Buffers {
            case: self,
            place,
            input,
            output,
            input_blocks: bytes(input_blocks),
            output_blocks: bytes(output_blocks),
            expected,
        }
    }
}

impl<A: Algebra> Buffers<A> {
    pub(crate) fn call(&mut self) -> Call<'_> {
        let Self { case, place, input, output, input_blocks: from, output_blocks: to, .. } = self;
        let op = Lowered(A::lowered());
        let root = match place.between {
            Some((0, _)) if place.rank == case.root => Root::Here,
            Some((0, _)) => Root::Sibling,
            _ => Root::Rank(case.root),
        };
        match (case.collective, case.in_place) {
            (Barrier, _) => Call::barrier(),
            (Bcast, _) => Call::bcast(output, root),
            (Reduce, true) => Call::reduce(output, op, root),
            (Reduce, false) => Call::reduce_into(input, output, op, root),
            (Allreduce, true) => Call::allreduce(output, op),
            (Allreduce, false) => Call::allreduce_into(input, output, op),
            (Scan, true) => Call::scan(output, op),
            (Scan, false) => Call::scan_into(input, output, op),
            (Exscan, true) => Call::exscan(output, op),
            (Exscan, false) => Call::exscan_into(input, output, op),
            (ReduceScatter, true) => Call::reduce_scatter(output, from, op),
            (ReduceScatter, false) => Call::reduce_scatter_into(input, from, output, op),
            (ReduceScatterBlock, true) => Call::reduce_scatter_block(output, op),
            (ReduceScatterBlock, false) => Call::reduce_scatter_block_into(input, output, op),
            (Gather, true) => Call::gather(output, root),
            (Gather, false) => Call::gather_into(input, output, root),
            (Gatherv, true) => Call::gatherv(output, to, root),
            (Gatherv, false) => Call::gatherv_into(input, output, to, root),
            (Scatter, true) => Call::scatter(output, root),
            (Scatter, false) => Call::scatter_into(input, output, root),
            (Scatterv, true) => Call::scatterv(output, from, root),
            (Scatterv, false) => Call::scatterv_into(input, from, output, root),
            (Allgather, true) => Call::allgather(output),
            (Allgather, false) => Call::allgather_into(input, output),
            (Allgatherv, true) => Call::allgatherv(output, to),
            (Allgatherv, false) => Call::allgatherv_into(input, output, to),
            (Alltoall, true) => Call::alltoall(output),
            (Alltoall, false) => Call::alltoall_into(input, output),
            (Alltoallv, true) => Call::alltoallv(output, to),
            (Alltoallv, false) => Call::alltoallv_into(input, from, output, to),
            (Alltoallw, true) => Call::alltoallw(bytemuck::cast_slice_mut(output), to),
            (Alltoallw, false) => Call::alltoallw_into(
                bytemuck::cast_slice(input),
                from,
                bytemuck::cast_slice_mut(output),
                to,
            ),
            (other, _) => unreachable!("{other} has no model"),
        }
    }

    /// Panics unless the whole output, gaps included, is as the model says.
    pub(crate) fn check(&self, context: &str) {
        if let Some(at) = (0..self.output.len()).find(|&at| self.output[at] != self.expected[at]) {
            let (found, expected) = (self.output[at], self.expected[at]);
            panic!(
                "{context}: {} {:?} at {:?}: element {at} is {found:?}, not {expected:?}",
                A::NAME,
                self.case,
                self.place
            );
        }
    }
}
