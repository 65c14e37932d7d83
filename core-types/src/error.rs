//! What can go wrong, and what to do about it.

use core::fmt;

use crate::{Collective, ElementType, Op, Signature};

/// The result of a scoll call.
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// Why a peer will not answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Departure {
    /// It finalized, or freed the team, in good order.
    Left,
    /// It panicked, was killed, or exited without finalizing.
    Died,
    /// One of its own calls failed part-way.
    Failed,
    /// No address of its host leads to it.
    Unreachable,
    /// Its host has stopped answering.
    Silent,
}

/// A failed call.
///
/// A bad argument is refused before anything is sent, and the team stays usable. An error in the
/// middle of a collective leaves the team failed: every later call on it returns that error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum Error {
    /// A group or tree of no ranks.
    EmptyGroup,
    /// The process at `address` is twice in a group, or in both of two groups.
    RepeatedMember { address: usize },
    /// `rank` is not below `size`.
    RankOutOfRange { rank: usize, size: usize },
    /// `root` is not below `size`.
    RootOutOfRange { root: usize, size: usize },
    /// A tree's `fanout` or radix is not within `least..=most`.
    Fanout { fanout: usize, least: usize, most: usize },
    /// The argument `what` has `actual` elements where the call needs `expected`.
    Length { what: &'static str, actual: usize, expected: usize },
    /// The buffer `what` has `actual` elements, which are not `size` equal blocks.
    Indivisible { what: &'static str, actual: usize, size: usize },
    /// The block of `rank` does not lie within the buffer `what`.
    BlockOutside { what: &'static str, rank: usize },
    /// A byte that the call writes is also part of its input.
    Overlap,
    /// The operator table does not have this pair, or not for reductions.
    UnsupportedOp { op: Op, element: ElementType },
    /// The call makes no sense as made, for the stated reason.
    Invalid(&'static str),
    /// A fixed capacity is used up.
    Capacity { what: &'static str, limit: usize },
    /// No component of the `framework` is available.
    NoComponent { framework: &'static str },
    /// No selected component provides this collective.
    EmptySlot(Collective),
    /// This process, `rank`, and `peer` made different calls on the team with the id `team`. Both
    /// are addresses in the job.
    Mismatch { team: u64, rank: usize, ours: Signature, peer: usize, theirs: Signature },
    /// Ranks wait for each other in a circle, in which this one waits for the address `peer`.
    Deadlock { peer: usize },
    /// The process at the address `peer` sent more than the receive had `room` for, in bytes.
    Truncated { peer: usize, sent: usize, room: usize },
    /// The process at the address `peer` will not take part.
    PeerLost { peer: usize, departure: Departure },
    /// An earlier collective on this team was dropped before it finished.
    Abandoned,
    /// An operator, a component or the transport panicked during a collective on this team.
    Panicked,
}

struct TeamName(u64);

impl fmt::Display for TeamName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0 { f.write_str("world") } else { write!(f, "team {:x}", self.0) }
    }
}

impl Error {
    /// How messages call the team with this id: `world` for 0, and else as in `team 10002`.
    pub fn team_name(id: u64) -> impl fmt::Display {
        TeamName(id)
    }

    /// [`Error::Length`], unless the two agree.
    #[inline]
    pub fn check_length(what: &'static str, actual: usize, expected: usize) -> Result<()> {
        if actual == expected { Ok(()) } else { Err(Self::Length { what, actual, expected }) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::EmptyGroup => f.write_str("a group needs at least one rank"),
            Self::RepeatedMember { address } => {
                write!(f, "rank {address} is listed twice; members must be distinct")
            }
            Self::RankOutOfRange { rank, size } => {
                write!(f, "rank {rank} is out of range: it must be below the size, {size}")
            }
            Self::RootOutOfRange { root, size } => {
                write!(f, "root {root} is out of range: it must be below the size, {size}")
            }
            Self::Fanout { fanout, least, most } => {
                write!(f, "a fanout of {fanout} is out of range: use {least} to {most}")
            }
            Self::Length { what, actual, expected } => {
                write!(f, "{what} has a length of {actual}, but this call needs {expected}")
            }
            Self::Indivisible { what, actual, size } => write!(
                f,
                "{what} has a length of {actual}, but needs one equal block for each of {size} \
                 ranks: pass a multiple of {size}"
            ),
            Self::BlockOutside { what, rank } => write!(
                f,
                "the block of rank {rank} lies outside {what}: check its count and offset"
            ),
            Self::Overlap => {
                f.write_str("the input and output buffers overlap: use the in-place form")
            }
            Self::UnsupportedOp { op, element } => {
                write!(f, "the operator {op} cannot reduce elements of type {element}")
            }
            Self::Invalid(reason) => f.write_str(reason),
            Self::Capacity { what, limit } => write!(f, "too many {what}: the limit is {limit}"),
            Self::NoComponent { framework } => write!(
                f,
                "no {framework} component is available: check the list that includes or \
                 excludes them"
            ),
            Self::EmptySlot(collective) => write!(
                f,
                "no selected component provides {collective}: include one that does, such as basic"
            ),
            Self::Mismatch { team, rank, ours, peer, theirs } => {
                let (team, call) = (TeamName(team), ours.sequence());
                if ours.differs_from(&theirs) {
                    write!(
                        f,
                        "mismatched calls: rank {rank} called {ours} as call {call} on {team}"
                    )?;
                    write!(f, ", but rank {peer} called {theirs}")?;
                } else {
                    write!(f, "mismatched calls: ranks {rank} and {peer} made different calls on")?;
                    write!(f, " {team} before {ours}, which is call {call}")?;
                }
                if call != theirs.sequence() {
                    write!(f, " as call {}", theirs.sequence())?;
                }
                if let Some(part) = ours.difference(&theirs) {
                    write!(f, " (the {part} differ)")?;
                }
                f.write_str("; all ranks must make the same calls in the same order")
            }
            Self::Deadlock { peer } => write!(
                f,
                "deadlock: this rank waits for rank {peer}, and ranks wait for each other in a \
                 circle; make calls on different teams in the same order on all ranks"
            ),
            Self::Truncated { peer, sent, room } => write!(
                f,
                "a message of {sent} bytes from rank {peer} was truncated: the buffer holds {room}"
            ),
            Self::PeerLost { peer, departure } => {
                let cause = match departure {
                    Departure::Left => "finalized or freed the team without making this call",
                    Departure::Died => "died: it panicked, was killed or exited without finalizing",
                    Departure::Failed => "gave up after an error in a collective: see its message",
                    Departure::Unreachable => {
                        "cannot be reached: check the network between the hosts"
                    }
                    Departure::Silent => {
                        "is lost: its host has stopped answering, or the network is down"
                    }
                };
                write!(f, "rank {peer} {cause}")
            }
            Self::Abandoned => f.write_str(
                "a collective on this team was dropped before it finished, so the ranks are out \
                 of step: wait for every call that you start",
            ),
            Self::Panicked => f.write_str(
                "an operator or a component panicked during a collective on this team, so the \
                 ranks are out of step: see the panic's message",
            ),
        }
    }
}

impl core::error::Error for Error {}
