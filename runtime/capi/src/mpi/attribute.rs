//! Attributes of communicators and datatypes. No lock is held while a callback runs.

use std::sync::OnceLock;

use super::error::codes::LAST_USED;
use super::handle::{Object, from_int, object, to_int};
use super::prelude::*;

type Copier<T> = extern "C" fn(Handle<T>, c_int, Address, Address, Address, Out<c_int>) -> c_int;
type Deleter<T> = extern "C" fn(Handle<T>, c_int, Address, Address) -> c_int;

pub(crate) struct Key<T> {
    copy: Option<Copier<T>>,
    delete: Option<Deleter<T>>,
    state: Address,
}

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

/// A key's number, the key, which outlives its handle here, and the value.
type Attribute<T> = (c_int, Arc<Key<T>>, Address);

/// The oldest comes first.
pub(crate) struct Attributes<T>(Mutex<Vec<Attribute<T>>>);

impl<T> Default for Attributes<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

fn key_handle<T: Keyed>(number: c_int) -> Result<Handle<Key<T>>> {
    let is_own = number & 1 == T::PARITY && !from_int::<()>(number).is_predefined();
    ensure!(is_own, ERR_KEYVAL, "{number} is not a key that the program made for a {}", T::NOUN);
    Ok(from_int((number as u32 >> 1) as c_int))
}

impl<T> Attributes<T> {
    fn find(&self, number: c_int) -> Option<Attribute<T>> {
        lock(&self.0).iter().find(|attribute| attribute.0 == number).cloned()
    }

    fn delete(&self, owner: Handle<T>, number: c_int) -> Result {
        if let Some((_, key, value)) = self.find(number) {
            let code = key.delete.map_or(SUCCESS, |delete| delete(owner, number, value, key.state));
            Failure::check_callback(code, "delete")?;
            lock(&self.0).retain(|attribute| attribute.0 != number);
        }
        Ok(())
    }

    /// Deletes them all, the newest first.
    pub(super) fn clear(&self, owner: Handle<T>) -> Result {
        let newest = || lock(&self.0).last().map(|attribute| attribute.0);
        std::iter::from_fn(newest).try_for_each(|number| self.delete(owner, number))
    }

    /// Gives a duplicate of `owner` what the copy functions say that it gets.
    pub(super) fn copy_to(&self, owner: Handle<T>, duplicate: &Self) -> Result {
        let attributes = lock(&self.0).clone();
        for (number, key, value) in attributes {
            let (mut copied, mut wanted) = (value, 0);
            match key.copy {
                Some(copy) if copy as usize == COMM_DUP_FN => wanted = 1,
                Some(copy) => {
                    let place = Address::new(&raw mut copied);
                    let code = copy(owner, number, key.state, value, place, Out::new(&mut wanted));
                    Failure::check_callback(code, "copy")?;
                }
                None => {}
            }
            if wanted != 0 {
                lock(&duplicate.0).push((number, key, copied));
            }
        }
        Ok(())
    }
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
            object.attributes.delete(owner, number)?;
            lock(&object.attributes.0).push((number, key, value));
            Ok(())
        }

        pub(crate) fn $get(
            owner: Handle<$type>,
            number: c_int,
            value: Address,
            found: Out<c_int>,
        ) -> Result {
            let stored = match (owner.get()?.attributes.find(number), $predefined(number)) {
                (Some((.., stored)), _) => Some(stored),
                (None, Some(predefined)) => predefined,
                (None, None) => key_handle::<$type>(number)?.get().map(|_| None)?,
            };
            found.flag(stored.is_some())?;
            stored.map_or(Ok(()), |stored| value.store(stored))
        }

        pub(crate) fn $delete(owner: Handle<$type>, number: c_int) -> Result {
            let object = owner.share()?;
            if object.attributes.find(number).is_none() {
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
            let number = || super::with_world(|world| world.application_number())??.try_into().ok();
            return Some(NUMBER.get_or_init(number).as_ref().map(|number| Address::new(number)));
        }
        LASTUSEDCODE => return Some(Some(Address::new(LAST_USED.as_ptr()))),
        UNIVERSE_SIZE => return Some(None),
        _ => return None,
    };
    Some(Some(Address::new(value)))
}
