//! The six shapes against worked examples, and what holds of every tree.

use scoll_topo::pattern::{Hypercube, Ring, binomial_subtree, doublings, powers, reduction_split};
use scoll_topo::{Error, MAXTREEFANOUT, Node, Shape, Shape::*};

fn nodes(shape: Shape, size: usize, root: usize) -> Vec<Node> {
    (0..size).map(|rank| Node::new(shape, size, rank, root).unwrap()).collect()
}

#[test]
fn worked_examples() {
    let examples = [
        (Kary { fanout: 2 }, 7, 0, "0:[1,2] 1:[3,5] 2:[4,6]"),
        (Kary { fanout: 3 }, 9, 2, "2:[3,4,5] 3:[6,0] 4:[7,1] 5:[8]"),
        (Kary { fanout: 1 }, 3, 1, "1:[2] 2:[0]"),
        (Binomial, 8, 0, "0:[1,2,4] 1:[3,5] 2:[6] 3:[7]"),
        (Binomial, 6, 4, "4:[5,0,2] 5:[1,3]"),
        (InOrderBinomial, 8, 0, "0:[1,2,4] 2:[3] 4:[5,6] 6:[7]"),
        (Knomial { radix: 3 }, 10, 0, "0:[9,3,6,1,2] 3:[4,5] 6:[7,8]"),
        (Knomial { radix: usize::MAX }, 4, 0, "0:[1,2,3]"),
        (Chains { fanout: 3 }, 9, 0, "0:[1,4,7] 1:[2] 2:[3] 4:[5] 5:[6] 7:[8]"),
        (Chains { fanout: 2 }, 6, 4, "4:[5,2] 5:[0] 0:[1] 2:[3]"),
        (InOrderBinary, 9, 0, "8:[7,3] 7:[6,5] 5:[4] 3:[2,1] 1:[0]"),
    ];
    for (shape, size, root, expected) in examples {
        let inner = nodes(shape, size, root).into_iter().enumerate();
        let found: Vec<_> = inner
            .filter(|(_, node)| node.children().len() > 0)
            .map(|(rank, node)| {
                format!("{rank}:{:?}", Vec::from_iter(node.children())).replace(' ', "")
            })
            .collect();
        let mut expected: Vec<_> = expected.split(' ').collect();
        expected.sort();
        assert_eq!(found, expected, "{shape:?}");
    }
}

#[test]
fn every_shape_reaches_each_rank_exactly_once() {
    let mut shapes = vec![Binomial, InOrderBinomial, InOrderBinary];
    shapes.extend([1, 2, 3, 7, 32].map(|fanout| Kary { fanout }));
    shapes.extend([0, 1, 2, 5, 32, 99].map(|fanout| Chains { fanout }));
    shapes.extend([2, 3, 4, 8].map(|radix| Knomial { radix }));
    for shape in shapes {
        for size in (1..=70).chain([1000]) {
            for root in [0, size / 3, size - 1] {
                let nodes = nodes(shape, size, root);
                let top = if shape == InOrderBinary { size - 1 } else { root };
                assert_eq!((nodes[0].root(), nodes[top].parent()), (top, None));
                let mut visits = vec![0; size];
                let mut open = vec![top];
                while let Some(rank) = open.pop() {
                    visits[rank] += 1;
                    for child in nodes[rank].children() {
                        assert_eq!(nodes[child].parent(), Some(rank), "{shape:?} of {size}");
                        open.push(child);
                    }
                }
                assert_eq!(visits, vec![1; size], "{shape:?} of {size} from {root}");
            }
        }
    }
}

#[test]
fn the_in_order_shapes_keep_rank_order() {
    fn binary(nodes: &[Node], rank: usize) -> Vec<usize> {
        nodes[rank].children().rev().flat_map(|child| binary(nodes, child)).chain([rank]).collect()
    }
    fn binomial(nodes: &[Node], rank: usize) -> Vec<usize> {
        [rank].into_iter().chain(nodes[rank].children().flat_map(|c| binomial(nodes, c))).collect()
    }
    for size in 1..=40 {
        assert_eq!(binary(&nodes(InOrderBinary, size, 0), size - 1), Vec::from_iter(0..size));
        let tree = nodes(InOrderBinomial, size, 0);
        for rank in 0..size {
            assert_eq!(binomial(&tree, rank), Vec::from_iter(binomial_subtree(rank, size)));
        }
    }
}

#[test]
fn bad_arguments_are_errors_on_every_rank() {
    let error = |shape, size, rank, root| Node::new(shape, size, rank, root).unwrap_err();
    assert_eq!(error(Binomial, 0, 0, 0), Error::EmptyGroup);
    assert_eq!(error(Binomial, 4, 4, 0), Error::RankOutOfRange { rank: 4, size: 4 });
    assert_eq!(error(Binomial, 4, 0, 4), Error::RootOutOfRange { root: 4, size: 4 });
    for shape in
        [Kary { fanout: 0 }, Kary { fanout: 33 }, Knomial { radix: 0 }, Knomial { radix: 1 }]
    {
        assert!(matches!(error(shape, 4, 0, 0), Error::Fanout { .. }), "{shape:?}");
    }
    let widest = Node::new(Knomial { radix: 40 }, 33, 0, 0).unwrap();
    assert_eq!(widest.children().len(), MAXTREEFANOUT);
    assert!(matches!(error(Knomial { radix: 40 }, 34, 7, 0), Error::Capacity { limit: 32, .. }));
}

#[test]
fn dumps_have_true_labels() {
    let dump = |shape, size, rank| Node::new(shape, size, rank, 0).unwrap().to_string();
    assert_eq!(
        dump(Kary { fanout: 5 }, 2, 0),
        "0 tree root 0 fanout 5 BM 0 nextsize 1 prev none [0] 1"
    );
    assert_eq!(dump(InOrderBinomial, 8, 6), "6 tree root 0 fanout 2 BM 1 nextsize 1 prev 4 [0] 7");
    assert_eq!(dump(Chains { fanout: 9 }, 4, 2), "2 chain root 0 fanout 3 nextsize 0 prev 0");
    assert_eq!(dump(Chains { fanout: 9 }, 1, 0), "0 chain root 0 fanout 0 nextsize 0 prev none");
    assert_eq!(dump(Chains { fanout: 99 }, 99, 98), "98 chain root 0 fanout 32 nextsize 0 prev 97");
}

#[test]
fn patterns() {
    assert!(doublings(1).eq([]) && doublings(8).eq([1, 2, 4]) && doublings(9).eq([1, 2, 4, 8]));
    assert!(powers(3, 10).eq([1, 3, 9]) && powers(1, 10).eq([1]));
    assert_eq!([2, 3, 4, 5, 8, 9].map(reduction_split), [1, 2, 2, 4, 4, 8]);
    assert!(Ring::new(4).others(2).eq([3, 0, 1]));
    assert_eq!(Ring::new(5).runs(3, 4), [3..5, 0..2]);
    let cube = Hypercube::new(6);
    assert_eq!([0, 1, 2, 3, 4, 5].map(|rank| cube.corner_of(rank)), [0, 0, 1, 1, 2, 3]);
    assert_eq!([0, 1, 2, 3, 4].map(|corner| cube.leader(corner)), [0, 2, 4, 5, 6]);
    assert_eq!((cube.corners(), cube.partner(3), cube.partner(4)), (4, Some(2), None));
}
