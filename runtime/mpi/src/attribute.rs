//! The attributes that a program caches on a communicator or another object.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::Result;
use crate::sync::lock;

/// A key's callbacks. No lock is held while one runs, so it may use any attributes.
pub trait Key {
    /// How the callbacks are told of the object.
    type Owner: Copy;
    /// What the program stores.
    type Value: Copy;

    /// The value that a duplicate of `owner` gets under the key `number`, if any.
    fn copy(
        &self,
        owner: Self::Owner,
        number: i32,
        value: Self::Value,
    ) -> Result<Option<Self::Value>>;

    /// Says that `value` is about to be deleted. It stays if this fails.
    fn delete(&self, owner: Self::Owner, number: i32, value: Self::Value) -> Result;
}

/// One object's attributes, by the numbers that the binding gave their keys.
pub struct Attributes<K: Key>(Mutex<Table<K>>);

struct Table<K: Key> {
    /// Each attribute's place in `order`, its key, which outlives its number here, and its value.
    values: BTreeMap<i32, (u64, Arc<K>, K::Value)>,
    /// The keys' numbers, the oldest attribute's first.
    order: BTreeMap<u64, i32>,
}

impl<K: Key> Default for Attributes<K> {
    fn default() -> Self {
        Self(Mutex::new(Table { values: BTreeMap::new(), order: BTreeMap::new() }))
    }
}

impl<K: Key> Table<K> {
    fn remove(&mut self, number: i32) {
        if let Some((place, ..)) = self.values.remove(&number) {
            self.order.remove(&place);
        }
    }

    fn insert(&mut self, number: i32, key: Arc<K>, value: K::Value) {
        self.remove(number);
        let place = self.order.last_key_value().map_or(0, |(last, _)| last + 1);
        self.order.insert(place, number);
        self.values.insert(number, (place, key, value));
    }
}

impl<K: Key> Attributes<K> {
    fn find(&self, number: i32) -> Option<(u64, Arc<K>, K::Value)> {
        lock(&self.0).values.get(&number).cloned()
    }

    /// The value under a key.
    pub fn get(&self, number: i32) -> Option<K::Value> {
        lock(&self.0).values.get(&number).map(|&(.., value)| value)
    }

    /// Stores a value, after deleting the one that the key had.
    pub fn set(&self, owner: K::Owner, number: i32, key: Arc<K>, value: K::Value) -> Result {
        self.delete(owner, number)?;
        lock(&self.0).insert(number, key, value);
        Ok(())
    }

    /// Deletes the value under a key, if there is one.
    pub fn delete(&self, owner: K::Owner, number: i32) -> Result {
        if let Some((_, key, value)) = self.find(number) {
            key.delete(owner, number, value)?;
            lock(&self.0).remove(number);
        }
        Ok(())
    }

    /// Deletes them all, the newest first.
    pub fn clear(&self, owner: K::Owner) -> Result {
        let newest = || lock(&self.0).order.last_key_value().map(|(_, &number)| number);
        std::iter::from_fn(newest).try_for_each(|number| self.delete(owner, number))
    }

    /// Gives a duplicate of `owner` what the keys say that it gets, the oldest first.
    pub fn copy_to(&self, owner: K::Owner, duplicate: &Self) -> Result {
        let numbers = Vec::from_iter(lock(&self.0).order.values().copied());
        for number in numbers {
            if let Some((_, key, value)) = self.find(number)
                && let Some(copied) = key.copy(owner, number, value)?
            {
                lock(&duplicate.0).insert(number, key, copied);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Doubles even values for a duplicate, records deletions, and will not delete 13.
    #[derive(Default)]
    struct Recorder(Mutex<Vec<u32>>);

    impl Key for Recorder {
        type Owner = ();
        type Value = u32;

        fn copy(&self, (): (), _: i32, value: u32) -> Result<Option<u32>> {
            Ok(value.is_multiple_of(2).then_some(2 * value))
        }

        fn delete(&self, (): (), _: i32, value: u32) -> Result {
            ensure!(value != 13, Other, "it stays");
            lock(&self.0).push(value);
            Ok(())
        }
    }

    #[test]
    fn values_are_replaced_copied_and_cleared_newest_first() -> Result {
        let (key, [first, second]) = (Arc::<Recorder>::default(), <[Attributes<_>; 2]>::default());
        for (number, value) in [(9, 2), (3, 5), (7, 4), (9, 6)] {
            first.set((), number, key.clone(), value)?;
        }
        first.copy_to((), &second)?;
        assert_eq!([9, 3, 7].map(|number| second.get(number)), [Some(12), None, Some(8)]);
        first.clear(())?;
        assert_eq!(*lock(&key.0), [2, 6, 4, 5]);
        assert_eq!(first.get(9), None);
        Ok(())
    }

    #[test]
    fn a_value_stays_if_its_deletion_fails() -> Result {
        let (key, attributes) = (Arc::<Recorder>::default(), Attributes::default());
        attributes.set((), 1, key.clone(), 13)?;
        assert!(attributes.set((), 1, key, 14).is_err() && attributes.clear(()).is_err());
        assert_eq!(attributes.get(1), Some(13));
        Ok(())
    }
}
