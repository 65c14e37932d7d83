//! Datatypes, and what can be asked of them.

pub(crate) mod array;
pub(crate) mod create;
pub(crate) mod fortran;
pub(crate) mod pack;
mod recipe;

use recipe::{Ingredient, Recipe};
use scoll_mpi::datatype::{Datatype as Core, pair_of};

use super::handle::{constant_handles, object};
use super::keyval::Attributes;
use super::prelude::*;

pub(crate) struct Datatype {
    core: Core,
    recipe: Arc<Recipe>,
    /// Whether it is predefined, or one of Fortran's that cannot be freed either.
    is_permanent: bool,
    name: Mutex<Vec<u8>>,
    pub(super) attributes: Attributes<Datatype>,
}

object!(Datatype, "datatype", ERR_TYPE, DATATYPE_NULL);
constant_handles!("Datatype");

impl std::ops::Deref for Datatype {
    type Target = Core;

    #[inline(always)]
    fn deref(&self) -> &Core {
        &self.core
    }
}

impl Datatype {
    fn new(core: Core, recipe: impl Into<Arc<Recipe>>) -> Self {
        let (name, attributes) = Default::default();
        Self { core, recipe: recipe.into(), is_permanent: false, name, attributes }
    }
}

pub(super) fn predefine() {
    let recipe = Arc::new(Recipe::new(COMBINER_NAMED));
    for &(name, handle) in DATATYPES {
        if let Some(core) = Core::named(name) {
            let datatype = Datatype::new(core, recipe.clone());
            handle.define(Datatype {
                is_permanent: true,
                name: Mutex::new(name.into()),
                ..datatype
            });
        }
    }
}

/// The predefined datatype with this name.
fn named(name: Option<&str>) -> Option<Handle<Datatype>> {
    DATATYPES.iter().find(|named| Some(named.0) == name).map(|named| named.1)
}

pub(crate) fn type_commit(datatype: Out<Handle<Datatype>>) -> Result {
    datatype.get()?.get().map(|datatype| datatype.commit())
}

pub(crate) fn type_free(place: Out<Handle<Datatype>>) -> Result {
    let handle = place.get()?;
    let datatype = handle.share()?;
    ensure!(!datatype.is_permanent, ERR_TYPE, "a predefined datatype cannot be freed");
    datatype.attributes.clear(handle)?;
    place.free().map(drop)
}

pub(crate) fn type_size(datatype: Handle<Datatype>, size: Out<impl Integer>) -> Result {
    size.put_or_undefined(Some(datatype.get()?.map().size()))
}

pub(crate) fn type_get_extent<N: Integer>(
    datatype: Handle<Datatype>,
    lower: Out<N>,
    extent: Out<N>,
) -> Result {
    let map = datatype.get()?.map();
    lower.put(map.lower()).and(extent.put(map.extent()))
}

pub(crate) fn type_get_true_extent<N: Integer>(
    datatype: Handle<Datatype>,
    lower: Out<N>,
    extent: Out<N>,
) -> Result {
    let map = datatype.get()?.map();
    lower.put(map.true_lower()).and(extent.put(map.true_extent()))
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
    let name =
        |handle| DATATYPES.iter().find(|named| named.1 == handle).map_or("", |named| named.0);
    pair.set(named(pair_of(name(value), name(index))).unwrap_or(DATATYPE_NULL))
}

fn check_small(datatype: Handle<Datatype>) -> Result {
    let is_small = datatype.get()?.recipe.numbers[2].is_empty();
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
    let recipe = &datatype.get()?.recipe;
    for (len, numbers) in [integers, addresses, counts].into_iter().zip(&recipe.numbers) {
        len.put(numbers.len())?;
    }
    types.put(recipe.types.len())?;
    combiner.set(recipe.combiner)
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
    let recipe = &datatype.get()?.recipe;
    ensure!(!datatype.is_predefined(), ERR_TYPE, "a named datatype has no contents");
    let lengths = recipe.numbers.iter().map(Vec::len).chain([recipe.types.len()]);
    for (len, room) in lengths.zip([max_integers, max_addresses, max_counts, max_types]) {
        ensure!(len <= room.count()?, ERR_ARG, "an array is too short for {len} values");
    }
    integers.fill(max_integers, recipe.numbers[0].iter().map(|&number| number as c_int))?;
    addresses.fill(max_addresses, recipe.numbers[1].iter().map(|&number| number as isize))?;
    counts.fill(max_counts, recipe.numbers[2].iter().copied())?;
    recipe.types.iter().enumerate().try_for_each(|(at, ingredient)| match ingredient {
        Ingredient::Permanent(handle) => types.at(at).set(*handle),
        Ingredient::Derived(core, recipe) => {
            let datatype = Datatype::new(core.duplicate(), recipe.clone());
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
