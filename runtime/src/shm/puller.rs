//! Reads another rank's own memory with `process_vm_readv`, where the system allows that.
#![allow(unsafe_code)]

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use rustix::time::ClockId;
use scoll::SpanMut;
use scoll::shared::Puller;

/// The most of one system call, which keeps well below the kernel's own limit of 2 GiB.
const MOST_BYTES: usize = 64 << 20;

/// In another PID namespace a rank's id may be that of some other process. So each pull also reads
/// this word, which that process will not have.
static MARK: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(0));

pub(super) struct KernelPuller {
    process: u32,
}

impl KernelPuller {
    pub(super) fn new() -> Self {
        Self { process: std::process::id() }
    }
}

// SAFETY: the kernel writes only to `found` and the output, and the mark shows whose bytes they are.
unsafe impl Puller for KernelPuller {
    fn name(&self) -> [u64; 3] {
        [self.process.into(), std::ptr::from_ref::<u64>(&MARK).expose_provenance() as u64, *MARK]
    }

    fn pull(&self, [process, place, mark]: [u64; 3], address: usize, output: SpanMut<'_>) -> bool {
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

    fn now(&self) -> u64 {
        let time = rustix::time::clock_gettime(ClockId::Monotonic);
        time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
    }
}

#[test]
fn a_pull_needs_the_right_mark_and_memory_that_is_there() {
    let (puller, data, mut found) = (KernelPuller::new(), [7u8; 9000], [0u8; 9000]);
    let (name @ [process, place, mark], address) =
        (puller.name(), data.as_ptr().expose_provenance());
    if !puller.pull(name, address, SpanMut::new(&mut found)) {
        let error = std::io::Error::last_os_error();
        assert!(matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOSYS)), "{error}");
        // Straight to stderr, which the test harness does not hide.
        _ = std::io::Write::write_all(&mut std::io::stderr(), b"skipped: pulls are refused here\n");
        return;
    }
    assert!(found == data);
    assert!(!puller.pull([process, place, mark ^ 1], address, SpanMut::new(&mut found)));
    assert!(!puller.pull(name, 8, SpanMut::new(&mut found)));
}
