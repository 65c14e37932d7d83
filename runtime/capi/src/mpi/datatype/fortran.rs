//! Fortran's types, found by their size or by their precision and range.

use std::collections::BTreeMap;

use scoll_mpi::datatype::fortran::{self, TypeClass};

use super::{Recipe, named};
use crate::mpi::datatype::Datatype;
use crate::mpi::prelude::*;

type Made = Out<Handle<Datatype>>;

pub(crate) fn type_match_size(class: c_int, size: c_int, found: Made) -> Result {
    let known = match class {
        TYPECLASS_LOGICAL => Some(TypeClass::Logical),
        TYPECLASS_INTEGER => Some(TypeClass::Integer),
        TYPECLASS_REAL => Some(TypeClass::Real),
        TYPECLASS_COMPLEX => Some(TypeClass::Complex),
        _ => None,
    };
    let handle = named(known.and_then(|class| fortran::of_size(class, size as usize)));
    found.set(
        handle
            .ok_or_else(|| fail!(ERR_ARG, "the type class {class} has no type of {size} bytes"))?,
    )
}

/// Equal arguments always give one handle, which cannot be freed.
fn parameterised(combiner: c_int, arguments: &[c_int], like: Option<&str>, made: Made) -> Result {
    static MADE: Mutex<BTreeMap<Vec<c_int>, Handle<Datatype>>> = Mutex::new(BTreeMap::new());
    let like = named(like).filter(|_| arguments.iter().any(|&argument| argument != UNDEFINED));
    let like =
        like.ok_or_else(|| fail!(ERR_ARG, "no Fortran type has this precision and range"))?;
    let (mut known, key) = (lock(&MADE), [&[combiner], arguments].concat());
    if !known.contains_key(&key) {
        let mut recipe = Recipe::new(combiner);
        arguments.iter().for_each(|&argument| _ = recipe.number(argument));
        let datatype = Datatype::new(like.get()?.duplicate(), recipe);
        known.insert(key.clone(), Handle::insert(Datatype { is_permanent: true, ..datatype })?);
    }
    made.set(known[&key])
}

pub(crate) fn type_create_f90_integer(range: c_int, made: Made) -> Result {
    parameterised(COMBINER_F90_INTEGER, &[range], fortran::integer(range), made)
}

pub(crate) fn type_create_f90_real(precision: c_int, range: c_int, made: Made) -> Result {
    parameterised(COMBINER_F90_REAL, &[precision, range], fortran::real(precision, range), made)
}

pub(crate) fn type_create_f90_complex(precision: c_int, range: c_int, made: Made) -> Result {
    parameterised(
        COMBINER_F90_COMPLEX,
        &[precision, range],
        fortran::complex(precision, range),
        made,
    )
}
