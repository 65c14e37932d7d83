//! Info objects.

use std::os::unix::ffi::OsStringExt;
use std::sync::Mutex;

use indexmap::IndexMap;

use crate::Result;
use crate::sync::lock;

/// Up to this many keys, deleting one leaves the others in order. Beyond it the last takes its
/// place, which the standard allows and which takes constant time.
const MOST_KEPT_IN_ORDER: usize = 1024;

/// Keys with their values, in the order in which they were first set. The binding limits their
/// lengths.
#[derive(Debug, Default)]
pub struct Info(Mutex<IndexMap<Vec<u8>, Vec<u8>>>);

impl Clone for Info {
    fn clone(&self) -> Self {
        Self(Mutex::new(lock(&self.0).clone()))
    }
}

impl Info {
    /// What `MPI_INFO_ENV` says of how the process was started. `known` has what only the caller
    /// knows. Values that are empty or have more than `longest` bytes are left out.
    pub fn environment(
        known: impl IntoIterator<Item = (&'static str, Vec<u8>)>,
        longest: usize,
    ) -> Self {
        let (info, mut arguments) =
            (Self::default(), std::env::args_os().map(OsStringExt::into_vec));
        let command = [
            ("command", arguments.next().unwrap_or_default()),
            ("argv", Vec::from_iter(arguments).join(&b' ')),
        ];
        let folder = std::env::current_dir().unwrap_or_default().into_os_string().into_vec();
        for (key, value) in command.into_iter().chain(known).chain([("wdir", folder)]) {
            if (1..=longest).contains(&value.len()) {
                info.set(key, value);
            }
        }
        info
    }

    /// Adds a key, or replaces its value.
    pub fn set(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        lock(&self.0).insert(key.as_ref().into(), value.as_ref().into());
    }

    /// The value of a key.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<Vec<u8>> {
        lock(&self.0).get(key.as_ref()).cloned()
    }

    /// Removes a key, which must be there.
    pub fn delete(&self, key: &[u8]) -> Result {
        let mut pairs = lock(&self.0);
        let is_short = pairs.len() <= MOST_KEPT_IN_ORDER;
        let removed = if is_short { pairs.shift_remove(key) } else { pairs.swap_remove(key) };
        removed.map(drop).ok_or_else(|| fail!(InfoNoKey, "there is no key {}", key.escape_ascii()))
    }

    /// The number of keys.
    pub fn key_count(&self) -> usize {
        lock(&self.0).len()
    }

    /// The key with this number, counted from 0.
    pub fn key(&self, index: usize) -> Option<Vec<u8>> {
        lock(&self.0).get_index(index).map(|(key, _)| key.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Class;

    #[test]
    fn keys_keep_the_order_in_which_they_were_first_set() -> Result {
        let info = Info::default();
        ["c", "a", "d", "b", "a"]
            .into_iter()
            .enumerate()
            .for_each(|(at, key)| info.set(key, [at as u8]));
        let copy = info.clone();
        info.delete(b"c")?;
        assert_eq!(Vec::from_iter((0..4).filter_map(|at| info.key(at))).concat(), b"adb");
        assert_eq!((info.get("a"), copy.key_count()), (Some(vec![4]), 4));
        assert_eq!(info.delete(b"c").unwrap_err().class(), Class::InfoNoKey);
        Ok(())
    }

    #[test]
    fn a_long_one_is_emptied_from_the_front() -> Result {
        let info = Info::default();
        (0..5000).for_each(|number| info.set(number.to_string(), "x"));
        let deleted = std::iter::from_fn(|| info.key(0)).map(|key| info.delete(&key));
        assert_eq!(deleted.collect::<Result<Vec<()>>>()?.len(), 5000);
        Ok(())
    }
}
