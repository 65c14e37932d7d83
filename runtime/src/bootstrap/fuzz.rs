//! Gives a launcher's place to arbitrary bytes.

use std::io::{Read, Result, Write};

use super::exchange::{FencedStore, decode};
use super::job_map::{JobMap, RankInfo};
use super::pmi::Pmi;
use super::store::StoreExchange;
use super::torch::Torch;
use crate::net::{Contact, Directory};

const LIMIT: usize = 1000;

/// Replies with its bytes, whatever it is asked.
struct Script<'a>(&'a [u8]);

impl Read for Script<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Script<'_> {
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

fn exercise(mut store: impl FencedStore) {
    let value = store.get(0, "key", LIMIT);
    assert!(value.map_or(0, |value| value.len()) <= LIMIT);
    _ = store.put("key", b"value").and_then(|()| store.fence());
}

/// The bytes are a launcher's replies, and then what other ranks have stored there.
pub fn launcher(bytes: &[u8]) {
    let greeted =
        [b"cmd=response_to_init rc=0\ncmd=my_kvsname kvsname=k\ncmd=get_result value=", bytes]
            .concat();
    [bytes, &greeted]
        .into_iter()
        .filter_map(|replies| Pmi::connect(Script(replies)).ok())
        .for_each(exercise);
    _ = StoreExchange::open(Torch(Script(bytes)), "", (1, 2), std::time::Duration::ZERO);
    if let Ok(Ok(job_map)) = decode::<Vec<RankInfo>>(bytes)
        .map(|entries| (entries.len(), entries))
        .map(|(size, entries)| JobMap::new(entries, [0; 32]).map(|job_map| job_map.is_for(size)))
    {
        assert!(job_map);
    }
    if let Ok(contacts) = decode::<Vec<Contact>>(bytes) {
        let size = contacts.len();
        assert!(Directory::new(contacts).is_for(size));
    }
    _ = (
        decode::<JobMap>(bytes).map(|job_map| job_map.is_for(2)),
        decode::<Directory>(bytes).map(|directory| directory.is_for(2)),
    );
}
