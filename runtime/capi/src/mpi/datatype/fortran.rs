//! Fortran's types, found by their size or by their precision and range.

use std::collections::BTreeMap;

use super::map::{Recipe, TypeMap};
use crate::mpi::prelude::*;

type Made = Out<Handle<Datatype>>;

const INTEGERS: [Handle<Datatype>; 5] = [INTEGER1, INTEGER2, INTEGER4, INTEGER8, INTEGER16];
const REALS: [Handle<Datatype>; 4] = [REAL2, REAL4, REAL8, REAL16];
const COMPLEXES: [Handle<Datatype>; 4] = [COMPLEX4, COMPLEX8, COMPLEX16, COMPLEX32];

pub(crate) fn type_match_size(class: c_int, size: c_int, found: Made) -> Result {
    let candidates: &[_] = match class {
        TYPECLASS_LOGICAL => &[LOGICAL1, LOGICAL2, LOGICAL4, LOGICAL8, LOGICAL16],
        TYPECLASS_INTEGER => &INTEGERS,
        TYPECLASS_REAL => &REALS,
        TYPECLASS_COMPLEX => &COMPLEXES,
        _ => &[],
    };
    let fits =
        |handle: &&Handle<Datatype>| handle.get().is_ok_and(|it| it.map.size() == size as usize);
    let none = || fail!(ERR_ARG, "the type class {class} has no type of {size} bytes");
    found.set(*candidates.iter().find(fits).ok_or_else(none)?)
}

/// The same arguments always give the same handle, which cannot be freed.
fn parameterised(
    combiner: c_int,
    arguments: &[c_int],
    like: Option<Handle<Datatype>>,
    made: Made,
) -> Result {
    static MADE: Mutex<BTreeMap<Vec<c_int>, Handle<Datatype>>> = Mutex::new(BTreeMap::new());
    let like = like.filter(|_| arguments.iter().any(|&argument| argument != UNDEFINED));
    let like =
        like.ok_or_else(|| fail!(ERR_ARG, "no Fortran type has this precision and range"))?;
    let (mut known, key) = (lock(&MADE), [&[combiner], arguments].concat());
    if !known.contains_key(&key) {
        let (like, mut recipe) = (like.get()?, Recipe::new(combiner));
        arguments.iter().for_each(|&argument| _ = recipe.number(argument));
        let map = TypeMap::clone(&like.map).made_by(recipe)?;
        known.insert(key.clone(), Handle::insert(Datatype::permanent(map, "", like.operand))?);
    }
    made.set(known[&key])
}

/// Which real holds so many decimal digits and such exponents. Compilers never choose `REAL2`.
fn real_kind(precision: c_int, range: c_int) -> Option<usize> {
    let limits = [(6, 37), (15, 307), (33, 4931)];
    limits.iter().position(|limit| precision <= limit.0 && range <= limit.1).map(|kind| kind + 1)
}

pub(crate) fn type_create_f90_integer(range: c_int, made: Made) -> Result {
    let kind = [2, 4, 9, 18, 38].iter().position(|&limit| range <= limit);
    parameterised(COMBINER_F90_INTEGER, &[range], kind.map(|kind| INTEGERS[kind]), made)
}

pub(crate) fn type_create_f90_real(precision: c_int, range: c_int, made: Made) -> Result {
    let like = real_kind(precision, range).map(|kind| REALS[kind]);
    parameterised(COMBINER_F90_REAL, &[precision, range], like, made)
}

pub(crate) fn type_create_f90_complex(precision: c_int, range: c_int, made: Made) -> Result {
    let like = real_kind(precision, range).map(|kind| COMPLEXES[kind]);
    parameterised(COMBINER_F90_COMPLEX, &[precision, range], like, made)
}
