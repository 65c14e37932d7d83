//! How the ranks of a host come to share a segment.
#![allow(unsafe_code)]

use std::io;
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use scoll::shared::Place;

use crate::handoff::{self, explain};
use crate::{Doorbell, MAX_RANKS, Node, Segment};

/// A rank that is halfway into its node, for a host that has rounds of its own in which to agree on
/// a name and to synchronise. [`Node::join`] does it all with an allgather.
pub struct Joining {
    name: String,
    index: usize,
    socket: UnixDatagram,
    /// Where local rank 0 hands out the memory.
    listener: Option<UnixListener>,
}

impl Joining {
    /// Opens all that the peers will look for. `name` is one that only this node's ranks use.
    pub fn begin(name: String, index: usize) -> io::Result<Self> {
        let socket = Doorbell::bind(&name, index).map_err(explain(
            "opening a socket (is `ulimit -n` too low, or is a rank there twice?)",
        ))?;
        let listener = (index == 0).then(|| handoff::listen(&name)).transpose()?;
        Ok(Self { name, index, socket, listener })
    }

    /// The socket by which the peers see that this rank is alive. No other process should hold it.
    pub fn socket(&self) -> &UnixDatagram {
        &self.socket
    }

    /// Makes or fetches the memory, once all ranks of the node have begun. All give the same
    /// arguments: `members` and `places` are as in [`Node`], and `secret` is known to nobody else.
    ///
    /// # Safety
    /// The processes that know `secret` use the memory only through this crate.
    pub unsafe fn finish(
        self,
        secret: &str,
        members: Vec<u32>,
        places: Vec<Place>,
        has_network: bool,
    ) -> io::Result<Node> {
        let (Self { name, index, socket, listener }, count) = (self, members.len());
        if !(index < count && count <= MAX_RANKS && places.len() == count && members.is_sorted()) {
            return Err(io::Error::other(format!(
                "a node has 1 to {MAX_RANKS} ranks, in ascending order and each with a place"
            )));
        }
        let memory = match listener {
            Some(listener) => {
                let memory = Segment::create(count).map_err(explain("making shared memory"))?;
                handoff::serve(&listener, secret, &memory, count - 1).map(|()| memory)
            }
            None => handoff::fetch(&name, secret),
        }?;
        // SAFETY: local rank 0 has made it for this many ranks, and the caller's promise.
        let segment = unsafe { Segment::map(memory, count) }
            .map_err(explain("mapping shared memory (is `ulimit -v` too low?)"))?;
        let doorbell = Doorbell::new(Arc::new(segment), name, index, socket, has_network);
        Ok(Node::new(doorbell, members, places))
    }
}

/// What each rank tells the others. The name and the secret are local rank 0's.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    name: u128,
    secret: u128,
    world_rank: u32,
    place: [u16; 2],
    padding: u64,
}

impl Node {
    /// Joins the ranks of one host and network namespace, which all call this.
    ///
    /// `allgather` is called twice. It takes some bytes from each of those ranks, and gives every
    /// one those of all, in the order of their world ranks. `place` numbers the rank's NUMA node
    /// and its cache.
    ///
    /// # Safety
    /// Whoever sees the gathered bytes uses the memory only through this crate.
    pub unsafe fn join(
        world_rank: u32,
        place: [u16; 2],
        mut allgather: impl FnMut(&[u8]) -> io::Result<Vec<Vec<u8>>>,
    ) -> io::Result<Self> {
        let mut random = [0u128; 2];
        getrandom::fill(bytemuck::bytes_of_mut(&mut random))
            .map_err(|error| io::Error::other(error.to_string()))?;
        let own = Entry { name: random[0], secret: random[1], world_rank, place, padding: 0 };
        let garbled =
            || io::Error::other("the allgather must give the bytes of each rank of the host");
        let read = |bytes: &Vec<u8>| bytemuck::try_pod_read_unaligned(bytes).map_err(|_| garbled());
        let all: Vec<Entry> =
            allgather(bytemuck::bytes_of(&own))?.iter().map(read).collect::<io::Result<_>>()?;
        let index = all.iter().position(|entry| entry.name == own.name).ok_or_else(garbled)?;
        let joining = Joining::begin(format!("scoll.{:x}", all[0].name), index);
        // A rank that has failed takes part, so that the others do not wait for it.
        let have_begun = allgather(&[joining.is_ok().into()])?;
        let joining = joining?;
        if let Some(failed) = have_begun.iter().position(|has_begun| *has_begun != [1]) {
            return Err(io::Error::other(format!(
                "local rank {failed} could not open its sockets"
            )));
        }
        let members = all.iter().map(|entry| entry.world_rank).collect();
        let places =
            all.iter().map(|entry| Place::new(entry.place[0].into(), entry.place[1].into()));
        // SAFETY: the caller's promise.
        unsafe {
            joining.finish(&format!("{:032x}", all[0].secret), members, places.collect(), false)
        }
    }
}

#[cfg(not(loom))]
#[test]
fn an_allgather_is_enough_to_share_memory() {
    use std::sync::atomic::Ordering::Relaxed;
    use std::sync::{Barrier, Mutex};
    let (board, fence) = (Mutex::new(vec![Vec::new(); 3]), Barrier::new(3));
    let rank = |index: usize| {
        let allgather = |bytes: &[u8]| {
            fence.wait();
            board.lock().unwrap()[index] = bytes.to_vec();
            fence.wait();
            Ok(board.lock().unwrap().clone())
        };
        // SAFETY: only these threads see the bytes.
        let node = unsafe { Node::join(10 * index as u32, [0, 0], allgather) }.unwrap();
        node.segment.host().alarms.fetch_add(1 << index, Relaxed);
        fence.wait();
        assert_eq!((node.index, &node.members[..]), (index, &[0, 10, 20][..]));
        assert_eq!(node.segment.host().alarms.load(Relaxed), 0b111);
    };
    std::thread::scope(|scope| (0..3).for_each(|index| drop(scope.spawn(move || rank(index)))));
}
