//! Reads another rank's own memory with `process_vm_readv`, where the system allows that.
#![allow(unsafe_code)]

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use bytemuck::{Pod, Zeroable};
use scoll::SpanMut;

/// The most of one system call, which keeps well below the kernel's own limit of 2 GiB.
const MOST_BYTES: usize = 64 << 20;

/// In another PID namespace a rank's id may be that of some other process. So each copy also reads
/// this word, which that process will not have.
static MARK: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(0));

/// What the other ranks of a host need to read one process's own memory, with one copy in the place
/// of two.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct SingleCopy {
    process: u64,
    /// The address of its `MARK`.
    place: u64,
    mark: u64,
}

impl SingleCopy {
    /// The caller's, to be told to its peers.
    pub fn own() -> Self {
        let place = std::ptr::from_ref::<u64>(&MARK).expose_provenance() as u64;
        Self { process: std::process::id().into(), place, mark: *MARK }
    }

    /// Fills `output` from `address` on in that process's memory, and says whether the system allowed
    /// it. If not, `output` may hold anything.
    pub fn read(self, address: usize, output: SpanMut<'_>) -> bool {
        let Self { process, place, mark } = self;
        if !output.is_contiguous() {
            return false;
        }
        let part = |start: *mut u8, iov_len| libc::iovec { iov_base: start.cast(), iov_len };
        let remote = |address, len| part(std::ptr::without_provenance_mut(address), len);
        (0..output.len()).step_by(MOST_BYTES).all(|start| {
            let (room, mut found) = (output.clip(start..start + MOST_BYTES), (!mark).to_ne_bytes());
            let ours = [part(found.as_mut_ptr(), found.len()), part(room.as_mut_ptr(), room.len())];
            let theirs = [
                remote(place as usize, found.len()),
                remote(address.wrapping_add(start), room.len()),
            ];
            // SAFETY: both lists have two parts, and ours may be written. The kernel checks theirs.
            let read = unsafe {
                libc::process_vm_readv(process as i32, ours.as_ptr(), 2, theirs.as_ptr(), 2, 0)
            };
            read == (found.len() + room.len()) as isize && found == mark.to_ne_bytes()
        })
    }
}

#[test]
fn a_copy_needs_the_right_mark_and_memory_that_is_there() {
    let (own, data, mut found) = (SingleCopy::own(), [7u8; 9000], [0u8; 9000]);
    let address = data.as_ptr().expose_provenance();
    if !own.read(address, SpanMut::new(&mut found)) {
        let error = std::io::Error::last_os_error();
        assert!(matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOSYS)), "{error}");
        assert!(std::env::var_os("NO_SKIPS").is_none(), "CI must allow single copies");
        // Straight to stderr, which the test harness does not hide.
        _ = std::io::Write::write_all(
            &mut std::io::stderr(),
            b"skipped: single copies are refused here\n",
        );
        return;
    }
    assert!(found == data);
    assert!(!SingleCopy { mark: own.mark ^ 1, ..own }.read(address, SpanMut::new(&mut found)));
    assert!(!own.read(8, SpanMut::new(&mut found)));
}
