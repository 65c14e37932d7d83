//! Datatypes, and what can be asked of them.

pub(crate) mod array;
pub(super) mod basic;
pub(crate) mod create;
pub(crate) mod fortran;
mod map;
pub(crate) mod pack;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

pub(super) use map::TypeMap;

use super::attribute::Attributes;
use super::handle::object;
use super::op::Operand;
use super::prelude::*;

pub(crate) struct Datatype {
    /// Its size once it is committed, if it is dense, and else 0: all that most calls need.
    dense_size: AtomicUsize,
    /// What an element is to the predefined operators, if they take it.
    pub(super) operand: Option<Operand>,
    pub(super) map: Arc<TypeMap>,
    is_committed: AtomicBool,
    is_permanent: bool,
    name: Mutex<Vec<u8>>,
    pub(super) attributes: Attributes<Datatype>,
}

object!(Datatype, "datatype", ERR_TYPE, DATATYPE_NULL);

impl Datatype {
    pub(super) fn new(map: impl Into<Arc<TypeMap>>) -> Self {
        Self {
            dense_size: AtomicUsize::new(0),
            operand: None,
            map: map.into(),
            is_committed: AtomicBool::new(false),
            is_permanent: false,
            name: Mutex::default(),
            attributes: Attributes::default(),
        }
    }

    fn permanent(map: TypeMap, name: &str, operand: Option<Operand>) -> Self {
        let datatype =
            Self { operand, is_permanent: true, name: Mutex::new(name.into()), ..Self::new(map) };
        datatype.commit();
        datatype
    }

    pub(super) fn commit(&self) {
        self.is_committed.store(true, Relaxed);
        self.dense_size.store(if self.map.is_dense() { self.map.size() } else { 0 }, Relaxed);
    }

    #[inline(always)]
    pub(super) fn dense_size(&self) -> Option<usize> {
        Some(self.dense_size.load(Relaxed)).filter(|&size| size != 0)
    }

    /// Its map, for a call that moves data.
    pub(super) fn committed(&self) -> Result<&Arc<TypeMap>> {
        ensure!(self.is_committed.load(Relaxed), ERR_TYPE, "the datatype needs MPI_Type_commit");
        Ok(&self.map)
    }
}

pub(crate) fn type_commit(datatype: Out<Handle<Datatype>>) -> Result {
    datatype.get()?.get().map(Datatype::commit)
}

pub(crate) fn type_free(place: Out<Handle<Datatype>>) -> Result {
    let handle = place.get()?;
    let datatype = handle.share()?;
    ensure!(!datatype.is_permanent, ERR_TYPE, "a predefined datatype cannot be freed");
    datatype.attributes.clear(handle)?;
    place.free().map(drop)
}

pub(crate) fn type_size(datatype: Handle<Datatype>, size: Out<impl Integer>) -> Result {
    size.put_or_undefined(Some(datatype.get()?.map.size()))
}

pub(crate) fn type_get_extent<N: Integer>(
    datatype: Handle<Datatype>,
    lower: Out<N>,
    extent: Out<N>,
) -> Result {
    let map = &datatype.get()?.map;
    lower.put(map.lower).and(extent.put(map.extent))
}

pub(crate) fn type_get_true_extent<N: Integer>(
    datatype: Handle<Datatype>,
    lower: Out<N>,
    extent: Out<N>,
) -> Result {
    let map = &datatype.get()?.map;
    lower.put(map.true_lower).and(extent.put(map.true_extent))
}

pub(crate) fn type_get_name(datatype: Handle<Datatype>, name: Out<u8>, len: Out<c_int>) -> Result {
    let text = if datatype == DATATYPE_NULL {
        b"MPI_DATATYPE_NULL".into()
    } else {
        lock(&datatype.get()?.name).clone()
    };
    len.put(name.put_text(MAX_OBJECT_NAME, &text)?)
}

pub(crate) fn type_set_name(datatype: Handle<Datatype>, name: In<u8>) -> Result {
    *lock(&datatype.get()?.name) = name.text()?.trim_ascii_end().into();
    Ok(())
}

pub(crate) fn type_get_value_index(
    value: Handle<Datatype>,
    index: Handle<Datatype>,
    pair: Out<Handle<Datatype>>,
) -> Result {
    value.get().and(index.get())?;
    let found = basic::PAIRS.iter().find(|(.., parts)| parts.0 == value && parts.1 == index);
    pair.set(found.map_or(DATATYPE_NULL, |found| found.0))
}

fn check_small(datatype: Handle<Datatype>) -> Result {
    let is_small = datatype.get()?.map.recipe.numbers[2].is_empty();
    ensure!(is_small, ERR_TYPE, "the datatype was made with large counts: use the _c form");
    Ok(())
}

pub(crate) fn type_get_envelope(
    datatype: Handle<Datatype>,
    integers: Out<c_int>,
    addresses: Out<c_int>,
    types: Out<c_int>,
    combiner: Out<c_int>,
) -> Result {
    check_small(datatype)?;
    type_get_envelope_c(datatype, integers, addresses, Out::new(&mut 0), types, combiner)
}

pub(crate) fn type_get_envelope_c<N: Integer>(
    datatype: Handle<Datatype>,
    integers: Out<N>,
    addresses: Out<N>,
    counts: Out<N>,
    types: Out<N>,
    combiner: Out<c_int>,
) -> Result {
    let recipe = &datatype.get()?.map.recipe;
    for (len, numbers) in [integers, addresses, counts].into_iter().zip(&recipe.numbers) {
        len.put(numbers.len())?;
    }
    types.put(recipe.types.len())?;
    combiner.set(if datatype.is_predefined() { COMBINER_NAMED } else { recipe.combiner })
}

pub(crate) fn type_get_contents(
    datatype: Handle<Datatype>,
    max_integers: c_int,
    max_addresses: c_int,
    max_types: c_int,
    integers: Out<c_int>,
    addresses: Out<isize>,
    types: Out<Handle<Datatype>>,
) -> Result {
    check_small(datatype)?;
    type_get_contents_c(
        datatype,
        max_integers,
        max_addresses,
        0,
        max_types,
        integers,
        addresses,
        Out::new(&mut 0),
        types,
    )
}

pub(crate) fn type_get_contents_c<N: Integer>(
    datatype: Handle<Datatype>,
    max_integers: N,
    max_addresses: N,
    max_counts: N,
    max_types: N,
    integers: Out<c_int>,
    addresses: Out<isize>,
    counts: Out<i64>,
    types: Out<Handle<Datatype>>,
) -> Result {
    let recipe = &datatype.get()?.map.recipe;
    ensure!(!datatype.is_predefined(), ERR_TYPE, "a named datatype has no contents");
    let lengths = recipe.numbers.iter().map(Vec::len).chain([recipe.types.len()]);
    for (len, room) in lengths.zip([max_integers, max_addresses, max_counts, max_types]) {
        ensure!(len <= room.count()?, ERR_ARG, "an array is too short for {len} values");
    }
    integers.fill(max_integers, recipe.numbers[0].iter().map(|&number| number as c_int))?;
    addresses.fill(max_addresses, recipe.numbers[1].iter().map(|&number| number as isize))?;
    counts.fill(max_counts, recipe.numbers[2].iter().copied())?;
    recipe.types.iter().enumerate().try_for_each(|(at, (map, handle))| match handle {
        Some(handle) => types.at(at).set(*handle),
        None => {
            let datatype = Datatype::new(map.clone());
            datatype.commit();
            types.at(at).create(datatype)
        }
    })
}

pub(crate) fn get_address(location: Address, address: Out<isize>) -> Result {
    address.set(location.get().expose_provenance() as isize)
}

pub(crate) fn aint_add(base: isize, displacement: isize) -> isize {
    base.wrapping_add(displacement)
}

pub(crate) fn aint_diff(first: isize, second: isize) -> isize {
    first.wrapping_sub(second)
}
