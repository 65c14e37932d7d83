//! Checks a call against its team, and resolves in-place forms into an input and an output.
//!
//! All of it is inlined, so that a caller who names the collective keeps only its own checks.

use scoll_op_kernels::{Kernel, Kernels};

use super::{Blocks, Purpose};
use crate::Collective::{self, *};
use crate::{Call, Error, Result, Root, Signature, Span, SpanMut, TeamFacts};

const INPUT: &str = "the input";
const OUTPUT: &str = "the output";

/// A checked call. A side that this rank does not use is empty, and in an in-place call the input
/// is the matching part of the output or the other way round.
#[derive(Clone, Copy)]
pub struct Args<'a> {
    pub(crate) collective: Collective,
    pub(crate) root: Root,
    pub(crate) in_place: bool,
    /// Whether the output may be longer than the block that comes for it.
    pub(crate) has_spare_room: bool,
    /// The size of the operator's elements, or 1 if there is no operator.
    element_size: usize,
    /// One block, or all of them where all ranks know that they vary; 0 where only pairs know.
    pub(crate) bytes: usize,
    /// With sequence number 0 until the call starts.
    pub(crate) signature: Signature,
    pub(crate) input: Blocks<'a, Span<'a>>,
    pub(crate) output: Blocks<'a, SpanMut<'a>>,
    pub(crate) kernel: Option<Kernel<'a>>,
}

impl<'a> Args<'a> {
    /// Which collective it is.
    #[inline]
    pub fn collective(&self) -> Collective {
        self.collective
    }

    /// What all ranks must agree on. Its `Display` describes the call.
    #[inline]
    pub fn signature(&self) -> Signature {
        self.signature
    }

    /// The root; rank 0 if the collective has none.
    #[inline]
    pub fn root(&self) -> Root {
        self.root
    }

    /// Whether the output may be [longer](Call::with_spare_room) than the block that comes for it.
    #[inline]
    pub fn has_spare_room(&self) -> bool {
        self.has_spare_room
    }

    /// The operator of a reduction.
    #[inline]
    pub fn kernel(&self) -> Option<Kernel<'a>> {
        self.kernel
    }

    /// The whole input.
    #[inline]
    pub fn input(&self) -> Span<'a> {
        self.input.all
    }

    /// The whole output.
    #[inline]
    pub fn output(&self) -> SpanMut<'a> {
        self.output.all
    }

    /// The part of the input that is meant for `rank`, if the input has a block per rank.
    #[inline]
    pub fn input_block(&self, rank: usize) -> Span<'a> {
        self.input.block(rank)
    }

    /// The part of the output that comes from `rank`, if the output has a block per rank.
    #[inline]
    pub fn output_block(&self, rank: usize) -> SpanMut<'a> {
        self.output.block(rank)
    }

    #[inline(always)]
    pub(crate) fn root_rank(&self) -> usize {
        if let Root::Rank(root) = self.root { root } else { 0 }
    }

    #[inline(always)]
    pub(crate) fn element_size(&self) -> usize {
        self.element_size
    }

    /// A call that does a part of this one, and carries its signature. `input` is one block.
    pub(crate) fn part(
        &self,
        collective: Collective,
        root: usize,
        input: Span<'a>,
        output: SpanMut<'a>,
    ) -> Self {
        let (bytes, kernel) = (input.len(), self.kernel.filter(|_| collective.is_reduction()));
        Self {
            collective,
            root: Root::Rank(root),
            in_place: input.overlaps(*output),
            has_spare_room: false,
            element_size: kernel.map_or(1, |_| self.element_size),
            bytes,
            signature: self.signature,
            input: Blocks::equal(input, bytes),
            output: Blocks::equal(output, bytes),
            kernel,
        }
    }

    /// `out = left op right`.
    #[inline(always)]
    pub(crate) fn combine(&self, left: Span<'_>, right: Span<'_>, out: SpanMut<'_>) {
        crate::fold::combine(self.kernel, left, right, out);
    }
}

/// How one side of a call is divided.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    Unused,
    Whole,
    Equal,
    Listed,
}

/// The input and the output of a rank that is the root, or that contributes to or receives from
/// it. Within a group the root has both roles.
#[inline(always)]
fn sides(collective: Collective, is_root: bool, is_member: bool) -> (Side, Side) {
    let used = |side, used| if used { side } else { Side::Unused };
    let (root, member) = (|side| used(side, is_root), used(Side::Whole, is_member));
    match collective {
        Bcast => (root(Side::Whole), used(Side::Whole, is_root || is_member)),
        Reduce => (member, root(Side::Whole)),
        Gather => (member, root(Side::Equal)),
        Gatherv => (member, root(Side::Listed)),
        Scatter => (root(Side::Equal), member),
        Scatterv => (root(Side::Listed), member),
        Allreduce | Scan | Exscan => (Side::Whole, Side::Whole),
        Allgather => (Side::Whole, Side::Equal),
        Allgatherv => (Side::Whole, Side::Listed),
        ReduceScatterBlock => (Side::Equal, Side::Whole),
        ReduceScatter => (Side::Listed, Side::Whole),
        Alltoall => (Side::Equal, Side::Equal),
        Alltoallv | Alltoallw => (Side::Listed, Side::Listed),
        _ => (Side::Unused, Side::Unused),
    }
}

impl<'a> Call<'a> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn check(
        self,
        team: &TeamFacts,
        rank: usize,
        kernels: Option<&'a Kernels>,
    ) -> Result<Args<'a>> {
        let Self { collective, root, unit, .. } = self;
        let between = team.remote_size.is_some();
        let separate = self.input.filter(|_| collective != Bcast);
        let in_place = separate.is_none();
        if between {
            self.check_between_groups()?;
        }
        let root_rank = self.root_rank(team, rank)?;
        let is_root = if between { root == Root::Here } else { root_rank == Some(rank) };
        let (input_side, output_side) = sides(collective, is_root, matches!(root, Root::Rank(_)));
        let kernel = self.kernel(kernels)?;

        // A reduce-scatter is divided among the caller's own group, even between groups.
        let count =
            if kernel.is_some() { team.size } else { team.remote_size.unwrap_or(team.size) };
        // Within a group, a side that is not divided is as long as one block of the other.
        let own_block = |side, len| (side == Side::Whole && !in_place && !between).then_some(len);
        let source = separate.unwrap_or(*self.output);
        let mut output = match output_side {
            Side::Unused => Blocks::equal(SpanMut::EMPTY, 0),
            Side::Whole => Blocks::equal(self.output, self.output.len()),
            Side::Equal => {
                let known = own_block(input_side, source.len());
                Blocks::equal(
                    self.output,
                    block_len(OUTPUT, self.output.len(), unit, count, known)?,
                )
            }
            Side::Listed => Blocks::listed_apart(self.output, unit, self.output_blocks, count)?,
        };
        let mut input = match input_side {
            Side::Unused => Blocks::equal(Span::EMPTY, 0),
            Side::Whole => Blocks::equal(source, source.len()),
            _ if in_place && input_side == output_side => output.read(),
            Side::Equal if output_side == Side::Equal && source.len() == self.output.len() => {
                Blocks::equal(source, output.longest())
            }
            Side::Equal => {
                let known = own_block(output_side, self.output.len());
                Blocks::equal(source, block_len(INPUT, source.len(), unit, count, known)?)
            }
            Side::Listed => Blocks::listed(INPUT, source, unit, self.input_blocks, count)?,
        };

        let has_spare_room = self.has_spare_room && collective == Scatterv;
        let both_used = input_side != Side::Unused && output_side != Side::Unused;
        if in_place && both_used && input_side != output_side {
            if input_side == Side::Whole {
                input = Blocks::equal(*output.block(rank), output.block(rank).len());
            } else {
                if input_side == Side::Listed && kernel.is_some() {
                    Blocks::listed_apart(self.output, unit, self.input_blocks, count)?;
                }
                let (start, len) = (input.offset_of(rank), input.len_of(rank));
                output = Blocks::equal(self.output.clip(start..start + len), len);
            }
        } else if !in_place && both_used {
            if !between || kernel.is_some() {
                let (from, to) = (input.len_of(rank), output.len_of(rank));
                if has_spare_room && from < to {
                    output = Blocks::equal(self.output.clip(0..from), from);
                } else if from != to {
                    let what = if output_side == Side::Whole {
                        OUTPUT
                    } else {
                        "this rank's block of the output"
                    };
                    return Err(Error::Length { what, actual: to / unit, expected: from / unit });
                }
            }
            if input.overlaps(&output.read()) {
                return Err(Error::Overlap);
            }
        }

        let bytes = match collective {
            // Between groups, blocks may differ by direction. Each pair compares its own.
            _ if between || collective.is_sized_by_pair() => 0,
            Allgatherv => output.lengths().sum(),
            ReduceScatter => input.lengths().sum(),
            _ if input_side == Side::Unused => output.longest(),
            _ => input.longest(),
        };
        // Closures would not always be inlined here.
        let mut signature = Signature::new(collective, 0, bytes);
        if let Some(root) = root_rank {
            signature = signature.with_root(root);
        }
        if let Some(kernel) = kernel {
            signature = kernel.sign(signature);
        }
        let signature = match collective {
            Allgatherv if !between => signature.with_counts(output.lengths()),
            ReduceScatter if !between => signature.with_counts(input.lengths()),
            Alltoall | Alltoallv | Alltoallw if in_place => signature.with_in_place(),
            _ => signature,
        };
        let signature = match self.purpose {
            Purpose::Program => signature,
            Purpose::MakeTeam => signature.making_team(),
            Purpose::Finalize => Signature::FINALIZE,
        };
        let element_size = if kernel.is_some() { unit } else { 1 };
        Ok(Args {
            collective,
            root,
            in_place,
            has_spare_room,
            element_size,
            bytes,
            signature,
            input,
            output,
            kernel,
        })
    }

    #[inline(always)]
    fn check_between_groups(&self) -> Result<()> {
        match self.collective {
            Scan | Exscan => {
                Err(Error::Invalid("scans are not defined between groups: use a plain team"))
            }
            Barrier | Bcast => Ok(()),
            _ if self.input.is_some() => Ok(()),
            _ => Err(Error::Invalid("a call between groups cannot be in place: pass an input too")),
        }
    }

    /// The root's rank in its own group, if there is a root and this rank knows it.
    #[inline(always)]
    fn root_rank(&self, team: &TeamFacts, rank: usize) -> Result<Option<usize>> {
        let size = team.remote_size.unwrap_or(team.size);
        match self.root {
            _ if !self.collective.has_root() => Ok(None),
            Root::Rank(root) if root < size => Ok(Some(root)),
            Root::Rank(root) => Err(Error::RootOutOfRange { root, size }),
            _ if team.remote_size.is_none() => {
                Err(Error::Invalid("this kind of root is for calls between groups: pass a rank"))
            }
            Root::Here => Ok(Some(rank)),
            Root::Sibling => Ok(None),
        }
    }

    #[inline(always)]
    fn kernel(&self, kernels: Option<&'a Kernels>) -> Result<Option<Kernel<'a>>> {
        let kernel = match self.reduction {
            _ if !self.collective.is_reduction() => return Ok(None),
            None => return Err(Error::Invalid("a reduction needs an operator")),

            Some(reduction) => reduction.kernel(kernels)?,
        };
        Error::check_length("an element of the buffer", self.unit, kernel.element_size())?;
        Ok(Some(kernel))
    }
}

/// The bytes in each of the `count` equal blocks of a buffer, which must be `known` if that is.
#[inline(always)]
fn block_len(
    what: &'static str,
    len: usize,
    unit: usize,
    count: usize,
    known: Option<usize>,
) -> Result<usize> {
    match known {
        Some(block) if block.checked_mul(count) == Some(len) => Ok(block),
        Some(block) => Err(Error::Length {
            what,
            actual: len / unit,
            expected: (block / unit).saturating_mul(count),
        }),
        None if len.is_multiple_of(unit * count) => Ok(len / count),
        None => Err(Error::Indivisible { what, actual: len / unit, size: count }),
    }
}
