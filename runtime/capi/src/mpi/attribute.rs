//! Attributes of communicators and datatypes.

use std::sync::OnceLock;

use super::codes::LAST_USED;
use super::comm::{COMM_WORLD, Comm};
use super::datatype::Datatype;
use super::handle::{Object, from_int, object, to_int};
use super::keyval::{Copier, Deleter, Key};
use super::prelude::*;

/// The keys of one kind of object are told from the other's by their lowest bit.
trait Keyed: Object {
    const PARITY: c_int;
}

impl Keyed for Comm {
    const PARITY: c_int = 0;
}

impl Keyed for Datatype {
    const PARITY: c_int = 1;
}

object!(Key<Comm>, "attribute key", ERR_KEYVAL, Handle::new(KEYVAL_INVALID as usize));
object!(Key<Datatype>, "attribute key", ERR_KEYVAL, Handle::new(KEYVAL_INVALID as usize));

fn key_handle<T: Keyed>(number: c_int) -> Result<Handle<Key<T>>> {
    let is_own = number & 1 == T::PARITY && !from_int::<()>(number).is_predefined();
    ensure!(is_own, ERR_KEYVAL, "{number} is not a key that the program made for a {}", T::NOUN);
    Ok(from_int((number as u32 >> 1) as c_int))
}

macro_rules! functions {
    ($type:ty: $create:ident $free:ident $set:ident $get:ident $delete:ident, $predefined:expr) => {
        pub(crate) fn $create(
            copy: Option<Copier<$type>>,
            delete: Option<Deleter<$type>>,
            made: Out<c_int>,
            state: Address,
        ) -> Result {
            made.required()?
                .set(to_int(Handle::insert(Key { copy, delete, state })?) << 1 | <$type>::PARITY)
        }

        pub(crate) fn $free(number: Out<c_int>) -> Result {
            key_handle::<$type>(number.get()?)?.remove()?;
            number.set(KEYVAL_INVALID)
        }

        pub(crate) fn $set(owner: Handle<$type>, number: c_int, value: Address) -> Result {
            let (object, key) = (owner.share()?, key_handle::<$type>(number)?.share()?);
            object.attributes.set(owner, number, key, value)
        }

        pub(crate) fn $get(
            owner: Handle<$type>,
            number: c_int,
            value: Address,
            found: Out<c_int>,
        ) -> Result {
            let stored = match (owner.get()?.attributes.get(number), $predefined(number)) {
                (Some(stored), _) => Some(stored),
                (None, Some(predefined)) => predefined,
                (None, None) => key_handle::<$type>(number)?.get().map(|_| None)?,
            };
            found.flag(stored.is_some())?;
            stored.map_or(Ok(()), |stored| value.store(stored))
        }

        pub(crate) fn $delete(owner: Handle<$type>, number: c_int) -> Result {
            let object = owner.share()?;
            if object.attributes.get(number).is_none() {
                key_handle::<$type>(number)?.get()?;
            }
            object.attributes.delete(owner, number)
        }
    };
}

functions!(Comm: comm_create_keyval comm_free_keyval comm_set_attr comm_get_attr comm_delete_attr, predefined);
functions!(Datatype: type_create_keyval type_free_keyval type_set_attr type_get_attr type_delete_attr, |_| None);

/// For a predefined key, its value if it is set. Every communicator has them.
fn predefined(number: c_int) -> Option<Option<Address>> {
    let value: &'static c_int = match number {
        TAG_UB => &c_int::MAX,
        IO => &ANY_SOURCE,
        HOST => &PROC_NULL,
        WTIME_IS_GLOBAL => &0,
        APPNUM => {
            static NUMBER: OnceLock<Option<c_int>> = OnceLock::new();
            let number = || COMM_WORLD.find()?.team().ok()?.application_number()?.try_into().ok();
            return Some(NUMBER.get_or_init(number).as_ref().map(|number| Address::new(number)));
        }
        LASTUSEDCODE => return Some(Some(Address::new(LAST_USED.as_ptr()))),
        UNIVERSE_SIZE => return Some(None),
        _ => return None,
    };
    Some(Some(Address::new(value)))
}
