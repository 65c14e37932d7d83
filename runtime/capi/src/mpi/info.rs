//! Info objects, which also work before `MPI_Init`.

use std::os::unix::ffi::OsStringExt;

use super::handle::object;
use super::prelude::*;

/// Keys with their values, in the order in which they were first set.
#[derive(Default)]
pub(crate) struct Info(Mutex<Vec<(Vec<u8>, Vec<u8>)>>);

object!(Info, "info", ERR_INFO, INFO_NULL);

impl Info {
    pub(super) fn set(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        let (mut pairs, key, value) = (lock(&self.0), key.as_ref(), value.as_ref().into());
        match pairs.iter_mut().find(|pair| pair.0 == key) {
            Some(pair) => pair.1 = value,
            None => pairs.push((key.into(), value)),
        }
    }

    pub(super) fn value(&self, key: &[u8]) -> Option<Vec<u8>> {
        lock(&self.0).iter().find(|pair| pair.0 == key).map(|pair| pair.1.clone())
    }

    pub(super) fn copy(&self) -> Self {
        Self(Mutex::new(lock(&self.0).clone()))
    }

    /// What is known of how the process was started.
    pub(super) fn environment() -> Self {
        let (info, mut arguments) =
            (Self::default(), std::env::args_os().map(OsStringExt::into_vec));
        let system = rustix::system::uname();
        let values = [
            ("command", arguments.next().unwrap_or_default()),
            ("argv", Vec::from_iter(arguments).join(&b' ')),
            (
                "maxprocs",
                COMM_WORLD.get().map_or(Vec::new(), |world| world.size().to_string().into()),
            ),
            ("host", system.nodename().to_bytes().into()),
            ("arch", system.machine().to_bytes().into()),
            ("wdir", std::env::current_dir().unwrap_or_default().into_os_string().into_vec()),
        ];
        for (key, value) in values {
            if (1..MAX_INFO_VAL as usize).contains(&value.len()) {
                info.set(key, value);
            }
        }
        info
    }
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
    let value = info.get()?.value(checked_key(&key)?);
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
    made.create(Info::environment())
}

pub(crate) fn info_dup(info: Handle<Info>, made: Out<Handle<Info>>) -> Result {
    made.create(info.get()?.copy())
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
    let (mut pairs, key) = (lock(&info.changeable()?.0), checked_key(&key)?);
    let at = pairs.iter().position(|pair| pair.0 == key);
    pairs
        .remove(at.ok_or_else(|| fail!(ERR_INFO_NOKEY, "there is no key {}", key.escape_ascii()))?);
    Ok(())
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
    count.put(lock(&info.get()?.0).len())
}

pub(crate) fn info_get_nthkey(info: Handle<Info>, index: c_int, key: Out<u8>) -> Result {
    let pairs = lock(&info.get()?.0);
    let pair = pairs
        .get(index as usize)
        .ok_or_else(|| fail!(ERR_ARG, "there is no key number {index}"))?;
    key.put_text(MAX_INFO_KEY, &pair.0).map(drop)
}
