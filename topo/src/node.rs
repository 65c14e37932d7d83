//! One rank's place in a tree.

use core::fmt;

use heapless::Vec;
use scoll_core_types::logging::ALGORITHM;
use scoll_core_types::{Error, Group, Result, verbose};

use crate::pattern::Ring;
use crate::shapes;

/// The most children that a node can have.
pub const MAXTREEFANOUT: usize = 32;

/// The shape of a tree. The crate's front page has an example of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shape {
    /// Levels filled in turn, with a node's children one level's width apart.
    Kary {
        /// From 1, which is a line, to [`MAXTREEFANOUT`].
        fanout: usize,
    },
    /// A node's parent lacks its highest bit.
    Binomial,
    /// A node's parent lacks its lowest bit, so each subtree is a run of ranks.
    InOrderBinomial,
    /// A binomial tree with digits of any radix, and the largest subtree first.
    Knomial {
        /// At least 2. The root may not get more than [`MAXTREEFANOUT`] children.
        radix: usize,
    },
    /// Lines of nearly equal length that hang from the root.
    Chains {
        /// The number of lines, which is brought within 1 to [`MAXTREEFANOUT`].
        fanout: usize,
    },
    /// Rooted at the last rank. Second child, first child and node together are in rank order.
    InOrderBinary,
}

/// One rank's parent and children. Its `Display` is the dump, on one line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    shape: Shape,
    rank: usize,
    root: usize,
    fanout: usize,
    parent: Option<usize>,
    children: Vec<u32, MAXTREEFANOUT>,
}

impl Node {
    /// The node of `rank` among `size` ranks. [`Shape::InOrderBinary`] does not use `root`.
    ///
    /// Whether a shape can be built does not depend on `rank`: all ranks fail or none does.
    pub fn new(shape: Shape, size: usize, rank: usize, root: usize) -> Result<Self> {
        Group::all(size)?;
        if rank >= size {
            return Err(Error::RankOutOfRange { rank, size });
        }
        if root >= size {
            return Err(Error::RootOutOfRange { root, size });
        }
        let fanout = checked_fanout(shape, size)?;
        let (origin, root) =
            if shape == Shape::InOrderBinary { (0, size - 1) } else { (root, root) };
        let ring = Ring::new(size);
        let mut children = Vec::new();
        // The checked fanout leaves room for every child, so no push fails.
        let child = &mut |v| _ = children.push(ring.ahead(origin, v) as u32);
        let v = ring.behind(rank, origin);
        let parent = match shape {
            Shape::Kary { .. } => shapes::kary(size, v, fanout, child),
            Shape::Binomial => shapes::binomial(size, v, child),
            Shape::InOrderBinomial => shapes::in_order_binomial(size, v, child),
            Shape::Knomial { .. } => shapes::knomial(size, v, fanout, child),
            Shape::Chains { .. } => shapes::chains(size, v, fanout, child),
            Shape::InOrderBinary => shapes::in_order_binary(size, v, child),
        };
        let parent = parent.map(|v| ring.ahead(origin, v));
        Ok(Self { shape, rank, root, fanout, parent, children })
    }

    /// The rank at the top of the tree.
    pub fn root(&self) -> usize {
        self.root
    }

    /// The fanout or radix that was asked for, 2 if the shape takes none, or the number of chains.
    pub fn fanout(&self) -> usize {
        self.fanout
    }

    /// Whether the shape is one of the two binomial ones.
    pub fn is_binomial(&self) -> bool {
        matches!(self.shape, Shape::Binomial | Shape::InOrderBinomial)
    }

    /// The parent, which the root lacks.
    pub fn parent(&self) -> Option<usize> {
        self.parent
    }

    /// The children, in the shape's order.
    pub fn children(&self) -> impl DoubleEndedIterator<Item = usize> + ExactSizeIterator + Clone {
        self.children.iter().map(|&child| child as usize)
    }
}

fn checked_fanout(shape: Shape, size: usize) -> Result<usize> {
    match shape {
        Shape::Kary { fanout: fanout @ 1..=MAXTREEFANOUT } => Ok(fanout),
        Shape::Kary { fanout } => Err(Error::Fanout { fanout, least: 1, most: MAXTREEFANOUT }),
        Shape::Knomial { radix: fanout @ 0..2 } => {
            Err(Error::Fanout { fanout, least: 2, most: MAXTREEFANOUT })
        }
        Shape::Knomial { radix } if shapes::knomial_root_children(size, radix) > MAXTREEFANOUT => {
            Err(Error::Capacity { what: "children of a k-nomial root", limit: MAXTREEFANOUT })
        }
        Shape::Knomial { radix } => Ok(radix),
        Shape::Chains { fanout } => {
            let allowed = fanout.clamp(1, MAXTREEFANOUT);
            if allowed != fanout {
                verbose!(ALGORITHM, "a chain fanout of {fanout} becomes {allowed}");
            }
            Ok(allowed.min(size - 1))
        }
        Shape::Binomial | Shape::InOrderBinomial | Shape::InOrderBinary => Ok(2),
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rank, root, fanout, .. } = self;
        if let Shape::Chains { .. } = self.shape {
            write!(f, "{rank} chain root {root} fanout {fanout}")?;
        } else {
            let flag = u8::from(self.is_binomial());
            write!(f, "{rank} tree root {root} fanout {fanout} BM {flag}")?;
        }
        write!(f, " nextsize {} prev ", self.children.len())?;
        match self.parent {
            Some(parent) => write!(f, "{parent}")?,
            None => f.write_str("none")?,
        }
        self.children().enumerate().try_for_each(|(index, child)| write!(f, " [{index}] {child}"))
    }
}
