//! The six shapes against worked examples, and at the largest size, where 32 bits get tight.

use scoll::topo::{Node, Shape, Shape::*};
use scoll::{Group, Result};

/// The children of each rank.
const EXAMPLES: [(Shape, &[&[usize]]); 6] = [
    (Kary { fanout: 2 }, &[&[1, 2], &[3, 5], &[4, 6], &[], &[], &[], &[]]),
    (Binomial, &[&[1, 2, 4], &[3, 5], &[6], &[7], &[], &[], &[], &[]]),
    (InOrderBinomial, &[&[1, 2, 4], &[], &[3], &[], &[5, 6], &[], &[7], &[]]),
    (
        Knomial { radix: 3 },
        &[&[9, 3, 6, 1, 2], &[], &[], &[4, 5], &[], &[], &[7, 8], &[], &[], &[]],
    ),
    (Chains { fanout: 3 }, &[&[1, 4, 7], &[2], &[3], &[], &[5], &[6], &[], &[8], &[]]),
    (InOrderBinary, &[&[], &[0], &[], &[2, 1], &[], &[4], &[], &[6, 5], &[7, 3]]),
];

/// Parents and children know each other.
fn check_family(shape: Shape, size: usize, rank: usize, root: usize) -> Result<()> {
    let node = |rank| Node::new(shape, size, rank, root);
    let own = node(rank)?;
    match own.parent() {
        Some(parent) => assert!(node(parent)?.children().any(|child| child == rank)),
        None => assert_eq!(own.root(), rank),
    }
    own.children()
        .try_for_each(|child| node(child).map(|child| assert_eq!(child.parent(), Some(rank))))
}

pub fn check() -> Result<()> {
    for (shape, example) in EXAMPLES {
        for (rank, &children) in example.iter().enumerate() {
            let node = Node::new(shape, example.len(), rank, 0)?;
            assert!(node.children().eq(children.iter().copied()), "{shape:?} gives {node}");
        }
    }
    let shapes = EXAMPLES.map(|(shape, _)| shape);
    for shape in shapes.into_iter().chain([Kary { fanout: 32 }, Chains { fanout: 32 }]) {
        for size in (1..=40).chain([Group::MAX_SIZE - 1, Group::MAX_SIZE]) {
            for rank in (0..size).rev().step_by(size / 64 + 1) {
                check_family(shape, size, rank, 0)?;
                check_family(shape, size, rank, size / 3)?;
            }
        }
    }
    defmt::info!("trees: {} shapes, of 1 to {} ranks", shapes.len(), Group::MAX_SIZE);
    Ok(())
}
