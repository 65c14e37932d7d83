//! Info objects, which also work before `MPI_Init`.

use scoll_mpi::Info;

use super::handle::{constant_handles, object};
use super::phase::check_running;
use super::prelude::*;

object!(Info, "info", ERR_INFO, INFO_NULL);
constant_handles!("Info");

/// What is known of how the process was started.
pub(super) fn environment(world_size: Option<usize>) -> Info {
    let system = rustix::system::uname();
    let known = [
        ("maxprocs", world_size.map_or(Vec::new(), |size| size.to_string().into())),
        ("host", system.nodename().to_bytes().into()),
        ("arch", system.machine().to_bytes().into()),
    ];
    Info::environment(known, MAX_INFO_VAL as usize - 1)
}

impl Handle<Info> {
    /// An info of hints, which may be null.
    pub(super) fn hints(&self) -> Result<Option<&Info>> {
        (*self != INFO_NULL).then(|| self.get()).transpose()
    }

    fn changeable(&self) -> Result<&Info> {
        ensure!(*self != INFO_ENV, ERR_INFO, "MPI_INFO_ENV cannot be changed");
        self.get()
    }
}

fn checked_key(key: &In<u8>) -> Result<&[u8]> {
    let is_valid = |key: &&[u8]| (1..MAX_INFO_KEY as usize).contains(&key.len());
    key.text()
        .ok()
        .filter(is_valid)
        .ok_or_else(|| fail!(ERR_INFO_KEY, "a key has 1 to {} bytes", MAX_INFO_KEY - 1))
}

/// Says whether the key is there, and if so passes its value on.
fn look_up(
    info: Handle<Info>,
    key: In<u8>,
    found: Out<c_int>,
    then: impl FnOnce(&[u8]) -> Result,
) -> Result {
    let value = info.get()?.get(checked_key(&key)?);
    found.flag(value.is_some())?;
    value.map_or(Ok(()), |value| then(&value))
}

pub(crate) fn info_create(made: Out<Handle<Info>>) -> Result {
    made.create(Info::default())
}

pub(crate) fn info_create_env(
    _argc: c_int,
    _argv: Out<Out<u8>>,
    made: Out<Handle<Info>>,
) -> Result {
    made.create(environment(check_running().ok().map(|started| started.world_size)))
}

pub(crate) fn info_dup(info: Handle<Info>, made: Out<Handle<Info>>) -> Result {
    made.create(info.get()?.clone())
}

pub(crate) fn info_free(info: Out<Handle<Info>>) -> Result {
    info.free().map(drop)
}

pub(crate) fn info_set(info: Handle<Info>, key: In<u8>, value: In<u8>) -> Result {
    let (info, key) = (info.changeable()?, checked_key(&key)?);
    let value = value.text().ok().filter(|value| value.len() < MAX_INFO_VAL as usize);
    info.set(
        key,
        value.ok_or_else(|| {
            fail!(ERR_INFO_VALUE, "a value has at most {} bytes", MAX_INFO_VAL - 1)
        })?,
    );
    Ok(())
}

pub(crate) fn info_delete(info: Handle<Info>, key: In<u8>) -> Result {
    info.changeable()?.delete(checked_key(&key)?)
}

pub(crate) fn info_get(
    info: Handle<Info>,
    key: In<u8>,
    most: c_int,
    value: Out<u8>,
    found: Out<c_int>,
) -> Result {
    look_up(info, key, found, |text| value.put_text(most.count()? + 1, text).map(drop))
}

pub(crate) fn info_get_string(
    info: Handle<Info>,
    key: In<u8>,
    room: Out<c_int>,
    value: Out<u8>,
    found: Out<c_int>,
) -> Result {
    look_up(info, key, found, |text| {
        value.put_text(room.get()?, text)?;
        room.put(text.len() + 1)
    })
}

pub(crate) fn info_get_valuelen(
    info: Handle<Info>,
    key: In<u8>,
    len: Out<c_int>,
    found: Out<c_int>,
) -> Result {
    look_up(info, key, found, |text| len.put(text.len()))
}

pub(crate) fn info_get_nkeys(info: Handle<Info>, count: Out<c_int>) -> Result {
    count.put(info.get()?.key_count())
}

pub(crate) fn info_get_nthkey(info: Handle<Info>, index: c_int, key: Out<u8>) -> Result {
    let found = info.get()?.key(index as usize);
    let found = found.ok_or_else(|| fail!(ERR_ARG, "there is no key number {index}"))?;
    key.put_text(MAX_INFO_KEY, &found).map(drop)
}
