//! The keys of attributes, and their callbacks.

use super::failure::check_callback;
use super::prelude::*;

pub(super) type Copier<T> =
    extern "C" fn(Handle<T>, c_int, Address, Address, Address, Out<c_int>) -> c_int;
pub(super) type Deleter<T> = extern "C" fn(Handle<T>, c_int, Address, Address) -> c_int;

pub(crate) struct Key<T> {
    pub(super) copy: Option<Copier<T>>,
    pub(super) delete: Option<Deleter<T>>,
    pub(super) state: Address,
}

pub(super) type Attributes<T> = scoll_mpi::attribute::Attributes<Key<T>>;

impl<T> scoll_mpi::attribute::Key for Key<T> {
    type Owner = Handle<T>;
    type Value = Address;

    fn copy(&self, owner: Handle<T>, number: c_int, value: Address) -> Result<Option<Address>> {
        let Some(copy) = self.copy else { return Ok(None) };
        if copy as usize == COMM_DUP_FN {
            return Ok(Some(value));
        }
        let (mut copied, mut wanted) = (value, 0);
        let place = Address::new(&raw mut copied);
        check_callback(
            copy(owner, number, self.state, value, place, Out::new(&mut wanted)),
            "copy",
        )?;
        Ok((wanted != 0).then_some(copied))
    }

    fn delete(&self, owner: Handle<T>, number: c_int, value: Address) -> Result {
        check_callback(
            self.delete.map_or(SUCCESS, |delete| delete(owner, number, value, self.state)),
            "delete",
        )
    }
}
