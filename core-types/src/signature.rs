//! What a rank says about the call that it is making.

use core::fmt;

use bytemuck::{Pod, Zeroable};

use crate::named::named_enum;
use crate::{ElementType, Op};

named_enum! {
    /// A collective operation. A component has one slot for each.
    Collective {
        Allgather "allgather",
        Allgatherv "allgatherv",
        Allreduce "allreduce",
        Alltoall "alltoall",
        Alltoallv "alltoallv",
        Alltoallw "alltoallw",
        Barrier "barrier",
        Bcast "bcast",
        Exscan "exscan",
        Gather "gather",
        Gatherv "gatherv",
        Reduce "reduce",
        ReduceScatter "reduce_scatter",
        Scan "scan",
        Scatter "scatter",
        Scatterv "scatterv",
        ReduceScatterBlock "reduce_scatter_block",
    }
}

impl Collective {
    /// Whether it takes an operator.
    #[inline]
    pub const fn is_reduction(self) -> bool {
        use Collective::*;
        matches!(self, Allreduce | Exscan | Reduce | ReduceScatter | ReduceScatterBlock | Scan)
    }

    /// Whether it takes a root.
    #[inline]
    pub const fn has_root(self) -> bool {
        use Collective::*;
        matches!(self, Bcast | Gather | Gatherv | Reduce | Scatter | Scatterv)
    }

    /// Whether only the two ranks at its ends know the length of a block.
    #[inline]
    pub const fn is_sized_by_pair(self) -> bool {
        matches!(self, Self::Alltoallv | Self::Alltoallw | Self::Gatherv | Self::Scatterv)
    }
}

/// The facts of a collective call on which all ranks must agree. It travels in the header of
/// every message, and the receiver compares it with its own. Any bytes are a valid signature.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct Signature {
    /// The sequence number; a byte each for collective, operator and element type; a flag; and
    /// the trail.
    call: u64,
    /// The root, then the digest of the counts.
    shape: u64,
    bytes: u64,
}

static_assertions::assert_eq_size!(Signature, [u8; 24]);

const MIX: u64 = 0x9e37_79b9_7f4a_7c15;
const COLLECTIVE: u32 = 32;
const OP: u32 = 40;
const ELEMENT: u32 = 48;
const IN_PLACE: u64 = 1 << 56;
const TRAIL: u64 = !0 << 57;
/// In the place of a length that only pairs of ranks know.
const BY_PAIR: u64 = u64::MAX;
const FINALIZE: u8 = 0xff;
/// Set in the number of a collective that is part of making a team.
const MAKES_TEAM: u8 = 0x40;
const USER_OP: u8 = 0xfe;
const COMMUTATIVE_USER_OP: u8 = 0xff;

// Optional fields hold their value plus one, so that zero means absent.
impl Signature {
    /// Call number `sequence` of its team. `bytes` is one rank's block, or 0 where blocks vary.
    #[inline]
    pub const fn new(collective: Collective, sequence: u32, bytes: usize) -> Self {
        let call = sequence as u64 | (collective as u64 + 1) << COLLECTIVE;

        Self {
            call,
            shape: 0,
            bytes: if collective.is_sized_by_pair() { BY_PAIR } else { bytes as u64 },
        }
    }

    /// A point-to-point message, whose tag stands in the place of the sequence number.
    #[inline]
    pub const fn message(tag: u32) -> Self {
        Self { call: tag as u64, shape: 0, bytes: 0 }
    }

    /// The call with which all ranks leave their job.
    pub const FINALIZE: Self = Self { call: (FINALIZE as u64) << COLLECTIVE, shape: 0, bytes: 0 };

    /// Replaces the few bits that it carries of the [`digest`](Self::digest) of the team's earlier
    /// calls. By them a later call finds a disagreement that nobody waited on.
    #[inline]
    pub const fn with_trail(self, digest: u64) -> Self {
        Self { call: self.call & !TRAIL | digest & TRAIL, ..self }
    }

    /// Adds this call to the digest of those before it.
    #[inline]
    pub const fn digest(&self, before: u64) -> u64 {
        let call = (self.call & !TRAIL)
            ^ self.shape.rotate_left(7)
            ^ self.bytes.rotate_left(24).wrapping_mul(MIX);
        (before.rotate_left(29) ^ call).wrapping_mul(MIX)
    }

    /// Only the number and the collective, which is all that every rank knows between groups.
    #[inline]
    pub const fn outline(&self) -> Self {
        Self { call: self.call & !(!0 << OP), shape: 0, bytes: 0 }
    }

    /// Whether the two cannot be the same call, whatever came before them. Between groups, the
    /// root's siblings know neither the root nor the operator.
    pub fn differs_from(&self, other: &Self) -> bool {
        if (self.shape as u32 == 0) != (other.shape as u32 == 0) {
            return self.outline() != other.outline();
        }
        self.with_trail(0) != other.with_trail(0)
    }

    /// The first part in which two calls differ.
    pub(crate) fn difference(&self, other: &Self) -> Option<&'static str> {
        let parts = |call: &Self| {
            let field = |shift| u64::from(call.field(shift));
            [
                field(COLLECTIVE),
                call.shape << 32,
                field(OP),
                field(ELEMENT),
                call.bytes,
                call.shape,
                call.call & IN_PLACE,
            ]
        };
        let names = [
            "collectives",
            "roots",
            "operators",
            "element types",
            "counts",
            "counts",
            "in-place forms",
        ];
        names
            .into_iter()
            .zip(parts(self).into_iter().zip(parts(other)))
            .find(|(_, (ours, theirs))| ours != theirs)
            .map(|(name, _)| name)
    }

    /// Whether both ranks made the same calls before, as far as the trail can tell.
    pub const fn has_trail_of(&self, other: &Self) -> bool {
        (self.call ^ other.call) & TRAIL == 0
    }

    /// Replaces the sequence number.
    #[inline]
    pub const fn with_sequence(self, sequence: u32) -> Self {
        Self { call: self.call >> 32 << 32 | sequence as u64, ..self }
    }

    /// Adds the root of a rooted call.
    #[inline]
    pub const fn with_root(self, root: usize) -> Self {
        Self { shape: self.shape | (root as u32).wrapping_add(1) as u64, ..self }
    }

    /// Adds the built-in operator and the element type of a reduction.
    #[inline]
    pub const fn with_op(self, op: Op, element: ElementType) -> Self {
        let fields = (op as u64 + 1) << OP | (element.canonical() as u64 + 1) << ELEMENT;
        Self { call: self.call | fields, ..self }
    }

    /// Adds a user's operator, of which only the commutativity can be compared.
    #[inline]
    pub const fn with_user_op(self, commutative: bool) -> Self {
        let op = if commutative { COMMUTATIVE_USER_OP } else { USER_OP };
        Self { call: self.call | (op as u64) << OP, ..self }
    }

    /// Marks a call that must be in place on every rank or on none.
    #[inline]
    pub const fn with_in_place(self) -> Self {
        Self { call: self.call | IN_PLACE, ..self }
    }

    /// Marks a collective that is part of making a team, so that it agrees with no call of the
    /// program's own.
    #[inline]
    pub const fn making_team(self) -> Self {
        Self { call: self.call | (MAKES_TEAM as u64) << COLLECTIVE, ..self }
    }

    /// Adds a digest of block lengths that every rank passes alike.
    #[inline]
    pub fn with_counts(self, lengths: impl Iterator<Item = usize>) -> Self {
        let mix = |digest: u64, length| (digest.rotate_left(29) ^ length as u64).wrapping_mul(MIX);
        Self { shape: self.shape | (lengths.fold(1, mix) >> 32 | 1) << 32, ..self }
    }

    /// Replaces the length, for calls in which it is agreed pair by pair.
    #[inline]
    pub const fn with_bytes(self, bytes: usize) -> Self {
        Self { bytes: bytes as u64, ..self }
    }

    /// The call's number on its team, or a message's tag.
    #[inline]
    pub const fn sequence(&self) -> u32 {
        self.call as u32
    }

    /// Whether it is that of a point-to-point [`message`](Self::message).
    pub const fn is_message(&self) -> bool {
        (self.call >> COLLECTIVE) as u8 == 0
    }

    /// Whether its length is left for each pair of ranks to [fill in](Self::with_bytes).
    #[inline]
    pub const fn lacks_length(&self) -> bool {
        self.bytes == BY_PAIR
    }

    /// The length of one block.
    #[inline]
    pub const fn bytes(&self) -> u64 {
        if self.bytes == BY_PAIR { 0 } else { self.bytes }
    }

    fn field(&self, shift: u32) -> u8 {
        (self.call >> shift) as u8
    }
}

/// Shows the call as in `reduce(8 x f32, sum, root 0)`.
impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let collective = match Collective::from_number(self.field(COLLECTIVE).wrapping_sub(1)) {
            None if self.field(COLLECTIVE) == FINALIZE => return f.write_str("finalize()"),
            None if self.field(COLLECTIVE) & MAKES_TEAM != 0 => return f.write_str("make_team()"),
            None => return write!(f, "send(tag {})", self.sequence()),
            Some(Collective::Barrier) => return f.write_str("barrier()"),
            Some(collective) => collective,
        };
        match ElementType::from_number(self.field(ELEMENT).wrapping_sub(1)) {
            Some(ty) => write!(f, "{collective}({} x {ty}", self.bytes / ty.size() as u64)?,
            None if self.bytes == BY_PAIR => write!(f, "{collective}(blocks of any length")?,
            None => write!(f, "{collective}({} bytes", self.bytes)?,
        }
        match (self.field(OP), Op::from_number(self.field(OP).wrapping_sub(1))) {
            (_, Some(op)) => write!(f, ", {op}")?,
            (USER_OP, _) => f.write_str(", non-commutative user op")?,
            (COMMUTATIVE_USER_OP, _) => f.write_str(", commutative user op")?,
            _ => {}
        }
        if let Some(root) = (self.shape as u32).checked_sub(1) {
            write!(f, ", root {root}")?;
        }
        if self.shape >> 32 != 0 {
            write!(f, ", counts with digest {:08x}", self.shape >> 32)?;
        }
        f.write_str(if self.call & IN_PLACE == 0 { ")" } else { ", in place)" })
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::string::ToString;

    use super::*;

    #[test]
    fn shows_every_field() {
        let reduce = Signature::new(Collective::Reduce, 41, 32);
        let built_in = reduce.with_op(Op::Sum, ElementType::Float).with_root(0);
        assert_eq!(built_in.to_string(), "reduce(8 x f32, sum, root 0)");
        assert_eq!(built_in.sequence(), 41);
        let user = reduce.with_user_op(false).with_root(3);
        assert_eq!(user.to_string(), "reduce(32 bytes, non-commutative user op, root 3)");
        let alltoall = Signature::new(Collective::Alltoall, 0, 4).with_in_place();
        assert_eq!(alltoall.to_string(), "alltoall(4 bytes, in place)");
        let gatherv = Signature::new(Collective::Gatherv, 0, 0).with_root(1);
        assert_eq!(gatherv.to_string(), "gatherv(blocks of any length, root 1)");
        assert_eq!(gatherv.with_bytes(0).to_string(), "gatherv(0 bytes, root 1)");
        assert_eq!(Signature::message(7).to_string(), "send(tag 7)");
        assert_eq!(alltoall.making_team().to_string(), "make_team()");
    }

    #[test]
    fn the_part_that_differs_is_named() {
        let call =
            |bytes, element| Signature::new(Collective::Reduce, 1, bytes).with_op(Op::Sum, element);
        let first = call(16, ElementType::Float);
        assert_eq!(first.difference(&call(32, ElementType::Float)), Some("counts"));
        assert_eq!(first.difference(&call(32, ElementType::Double)), Some("element types"));
        assert_eq!(first.with_root(0).difference(&first.with_root(1)), Some("roots"));
        assert_eq!(first.difference(&first.with_sequence(9)), None);
    }

    #[test]
    fn names_of_one_type_agree_and_reordered_counts_do_not() {
        let call = Signature::new(Collective::ReduceScatter, 1, 8);
        let sum = |element| call.with_op(Op::Sum, element);
        assert_eq!(sum(ElementType::Int), sum(ElementType::Int32));
        assert_ne!(sum(ElementType::Uint32), sum(ElementType::Int32));
        assert_ne!(call.with_counts([0, 8].into_iter()), call.with_counts([8, 0].into_iter()));
    }
}
