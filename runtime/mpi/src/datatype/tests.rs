use std::sync::Arc;

use scoll_core_types::{Span, SpanMut};

use super::fortran::TypeClass;
use super::*;
use crate::Class;

fn named(name: &str) -> Arc<TypeMap> {
    Datatype::named(name).unwrap().map
}

/// The offset of every byte of `count` elements.
fn offsets(map: &TypeMap, count: usize) -> Vec<isize> {
    map.runs(count).unwrap().flat_map(|(start, len)| start..start + len as isize).collect()
}

/// A random type, and the offsets of its bytes as the standard's definitions give them.
fn random(rng: &mut fastrand::Rng, depth: u32) -> Result<(Arc<TypeMap>, Vec<isize>)> {
    if depth == 0 {
        let (name, size) = [("MPI_CHAR", 1), ("MPI_SHORT", 2), ("MPI_DOUBLE", 8)][rng.usize(..3)];
        return Ok((named(name), (0..size).collect()));
    }
    let (old, bytes) = random(rng, depth - 1)?;
    let (count, len, stride) = (rng.usize(..4), rng.usize(..4), rng.i64(-5..6));
    let blocks = Vec::from_iter((0..count).map(|_| (rng.i64(-40..40), rng.usize(..3))));
    let extent = old.extent() as i64;
    let (map, blocks) = match rng.u8(..4) {
        0 => (
            TypeMap::vector(count, len, stride, &old)?,
            (0..count as i64).map(|at| (at * stride * extent, len)).collect(),
        ),
        1 => (TypeMap::indexed(blocks.clone(), Unit::Bytes, &old)?, blocks),
        2 => (TypeMap::structure(blocks.iter().map(|&(at, len)| (at, len, &old)))?, blocks),
        _ => (old.resized(rng.isize(-9..9), rng.isize(-9..30)), vec![(0, 1)]),
    };
    let starts = blocks.iter().flat_map(|&(at, len)| (0..len as i64).map(move |i| at + i * extent));
    let all = starts.flat_map(|start| bytes.iter().map(move |byte| start as isize + byte));
    Ok((map.into(), all.collect()))
}

#[test]
fn the_runs_are_the_type_map_s_bytes_joined() -> Result {
    let rng = &mut fastrand::Rng::with_seed(1);
    for depth in (0..2000).map(|round| round % 5) {
        let (map, bytes) = random(rng, depth)?;
        let second = bytes.iter().map(|byte| byte + map.extent());
        assert_eq!(offsets(&map, 2), Vec::from_iter(bytes.iter().copied().chain(second)));
        let runs = Vec::from_iter(map.runs(2)?);
        assert!(runs.windows(2).all(|two| two[0].0 + two[0].1 as isize != two[1].0));
        let bounds = bytes.iter().min().zip(bytes.iter().max());
        let bounds = bounds.map_or((0, 0), |(&low, high)| (low, high + 1 - low));
        assert_eq!((map.size(), (map.true_lower(), map.true_extent())), (bytes.len(), bounds));
    }
    Ok(())
}

#[test]
fn pairs_have_the_extent_of_their_struct_and_not_its_padding() {
    let (short, double) = (named("MPI_SHORT_INT"), named("MPI_DOUBLE_INT"));
    assert_eq!((offsets(&short, 1), short.extent()), (vec![0, 1, 4, 5, 6, 7], 8));
    assert_eq!((double.size(), double.extent()), (12, 16));
    assert_eq!([20, 22, 24].map(|bytes| double.elements_in(bytes)), [Some(3), None, Some(4)]);
    assert_eq!(double.bytes_in(3), Some(20));
    assert_eq!(pair_of("MPI_DOUBLE", "MPI_INT"), Some("MPI_DOUBLE_INT"));
}

#[test]
fn parts_of_arrays() -> Result {
    let byte = named("MPI_BYTE");
    let sections = [Section { size: 3, start: 1, len: 2 }, Section { size: 4, start: 2, len: 1 }];
    assert_eq!(offsets(&TypeMap::subarray(&sections, Order::C, &byte)?, 2), [6, 10, 18, 22]);
    assert_eq!(offsets(&TypeMap::subarray(&sections, Order::Fortran, &byte)?, 1), [7, 8]);
    let dealt = [(3, Distribution::Block(None)), (7, Distribution::Cyclic(Some(2)))]
        .map(|(size, distribution)| Distributed { size, processes: 2, distribution });
    assert_eq!(offsets(&TypeMap::darray(4, 3, &dealt, Order::C, &byte)?, 1), [16, 17, 20]);
    assert!(TypeMap::darray(5, 3, &dealt, Order::C, &byte).is_err());
    Ok(())
}

#[test]
fn types_that_are_too_large_or_too_deep_are_refused() {
    let int = named("MPI_INT");
    let class = |made: Result<TypeMap>| made.err().map(|error| error.class());
    assert_eq!(class(TypeMap::contiguous(1 << 61, &int)), Some(Class::ValueTooLarge));
    assert_eq!(class(TypeMap::vector(3, 1, i64::MAX, &int)), Some(Class::ValueTooLarge));
    let deepest = (0..MAX_DEPTH).fold(int, |old, _| TypeMap::contiguous(1, &old).unwrap().into());
    assert_eq!(class(TypeMap::contiguous(1, &deepest)), Some(Class::Type));
}

#[test]
fn a_long_has_four_big_endian_bytes_in_external32() -> Result {
    let (long, mut packed, mut back) = (named("MPI_LONG"), [0u8; 8], [0i64; 2]);
    assert_eq!(external::size(&long, 2)?, 8);
    external::encode(&long, Span::new(&[0x0102_0304i64, -2]), SpanMut::new(&mut packed));
    assert_eq!(packed, [1, 2, 3, 4, 255, 255, 255, 254]);
    external::decode(&long, Span::new(&packed), SpanMut::new(&mut back));
    assert_eq!(back, [0x0102_0304, -2]);
    Ok(())
}

#[test]
fn fortran_s_kinds() {
    assert_eq!(fortran::of_size(TypeClass::Complex, 16), Some("MPI_COMPLEX16"));
    assert_eq!(fortran::of_size(TypeClass::Real, 1), None);
    assert_eq!([9, 10].map(fortran::integer), [Some("MPI_INTEGER4"), Some("MPI_INTEGER8")]);
    assert_eq!((fortran::real(6, 38), fortran::complex(34, 0)), (Some("MPI_REAL8"), None));
}
