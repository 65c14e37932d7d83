//! Makes a C program's global and static variables symmetric.
//!
//! Their pages are copied into the PE's region, which is then mapped over them. So they keep their
//! addresses, and peers reach them as they do the heap. Constants are only copied.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::ptr::{null_mut, with_exposed_provenance_mut as pointer};
use std::sync::OnceLock;

use rustix::fs::SeekFrom;
use rustix::mm::{MapFlags, MremapFlags, ProtFlags};

use crate::error::{Result, While};

const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// The addresses of the program's data, in whole pages. Its libraries' data is not symmetric.
#[derive(Clone, Default)]
pub(super) struct Image {
    start: usize,
    variables: Vec<Range<usize>>,
    constants: Vec<Range<usize>>,
}

/// What has been mapped, and the offset of its start in the file.
struct Moved {
    image: Image,
    file: OwnedFd,
    offset: usize,
    process: u32,
}

type Snapshot = (*mut c_void, Range<usize>);

static MOVED: OnceLock<Moved> = OnceLock::new();

thread_local! {
    /// While this thread forks: a private copy of each range of variables. It has no destructor,
    /// since exit handlers may fork too.
    static COPIES: RefCell<ManuallyDrop<Vec<Snapshot>>> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

fn page_size() -> usize {
    // SAFETY: it only reads a number.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

impl Image {
    pub(super) fn of_program() -> Self {
        unsafe extern "C" fn first(
            info: *mut libc::dl_phdr_info,
            _: usize,
            image: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader describes the program first, and `image` is the caller's.
            unsafe {
                let headers =
                    std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
                *image.cast() = Image::new((*info).dlpi_addr as usize, headers);
            }
            1
        }
        let mut image = Self::default();
        // SAFETY: the callback is given what it expects.
        unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut image).cast()) };
        image
    }

    fn new(base: usize, headers: &[libc::Elf64_Phdr]) -> Self {
        let page = page_size();
        let bytes = |header: &libc::Elf64_Phdr| {
            let start = base.wrapping_add(header.p_vaddr as usize);
            start / page * page..start + header.p_memsz as usize
        };
        let relocated = headers.iter().find(|header| header.p_type == libc::PT_GNU_RELRO);
        let sealed =
            relocated.map(bytes).map_or(0..0, |bytes| bytes.start..bytes.end / page * page);
        let loaded = || {
            headers
                .iter()
                .filter(|header| header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_R != 0)
        };
        // Some linkers keep constants with the code.
        let has_own_constants = loaded().any(|header| header.p_flags == libc::PF_R);
        let mut image = Self {
            start: loaded().map(|header| bytes(header).start).min().unwrap_or(0),
            ..Self::default()
        };
        for header in
            loaded().filter(|header| header.p_flags & libc::PF_X == 0 || !has_own_constants)
        {
            let (start, end) = (bytes(header).start, bytes(header).end.next_multiple_of(page));
            let middle = match header.p_flags & libc::PF_W {
                0 => end,
                _ if sealed.contains(&start) => sealed.end.min(end),
                _ => start,
            };
            image.constants.extend((start < middle).then_some(start..middle));
            image.variables.extend((middle < end).then_some(middle..end));
        }
        image
    }

    fn ranges(&self) -> impl Iterator<Item = &Range<usize>> {
        self.variables.iter().chain(&self.constants)
    }

    /// The room that it needs in a region.
    pub(super) fn bytes(&self) -> usize {
        self.ranges().map(|range| range.end - self.start).max().unwrap_or(0)
    }

    /// The offsets from `address` to the end of its range, if it is in one.
    #[inline]
    pub(super) fn find(&self, address: usize) -> Option<Range<usize>> {
        let range = self.ranges().find(|range| range.contains(&address))?;
        Some(address - self.start..range.end - self.start)
    }

    /// Moves the program's data to `offset` in `file`, which has zeros there.
    ///
    /// # Safety
    /// It is called once in a process.
    pub(super) unsafe fn share(&self, file: OwnedFd, offset: usize) -> Result<()> {
        // SAFETY: the caller's promise, and the other threads are held meanwhile.
        unsafe { super::pause::alone(|| self.move_to(&file, offset)) }
            .during("making the program's variables symmetric")?;
        _ = MOVED.set(Moved { image: self.clone(), file, offset, process: std::process::id() });
        // SAFETY: the handlers are functions of this library, which is not unloaded.
        unsafe {
            libc::pthread_atfork(
                Some(before_fork),
                Some(after_fork::<false>),
                Some(after_fork::<true>),
            )
        };
        Ok(())
    }

    /// # Safety
    /// No other thread runs meanwhile.
    unsafe fn move_to(&self, file: &OwnedFd, offset: usize) -> rustix::io::Result<()> {
        let (page, place) = (page_size(), |address: usize| (offset + address - self.start) as u64);
        for address in self.ranges().flat_map(|range| range.clone().step_by(page)) {
            // SAFETY: the page is mapped and readable, and nothing writes it.
            let words = unsafe { std::slice::from_raw_parts(pointer::<u64>(address), page / 8) };
            // A large array that has not been touched stays free of cost.
            if words.iter().fold(0, |all, word| all | word) != 0 {
                rustix::io::pwrite(file, bytemuck::cast_slice(words), place(address))?;
            }
        }
        for range in &self.variables {
            let (start, flags) = (pointer(range.start), MapFlags::SHARED | MapFlags::FIXED);
            // SAFETY: the new pages have the bytes of those that they replace.
            unsafe {
                rustix::mm::mmap(start, range.len(), ACCESS, flags, file, place(range.start))
            }?;
        }
        Ok(())
    }
}

/// A child must get variables of its own, as they were at the fork.
extern "C" fn before_fork() {
    let Some(moved) = MOVED.get().filter(|moved| moved.process == std::process::id()) else {
        return;
    };
    for range in &moved.image.variables {
        // SAFETY: it is where the kernel likes.
        let copy = unsafe {
            rustix::mm::mmap_anonymous(null_mut(), range.len(), ACCESS, MapFlags::PRIVATE)
        };
        let (copy, first) =
            (copy.unwrap_or(null_mut()), moved.offset + range.start - moved.image.start);
        // Reading a hole through the mapping would fill it.
        let seek = |to| {
            rustix::fs::seek(&moved.file, to)
                .map_or(range.len(), |at| range.len().min(at as usize - first))
        };
        let mut end = 0;
        while !copy.is_null() && end < range.len() {
            let start = seek(SeekFrom::Data((first + end) as u64));
            end = seek(SeekFrom::Hole((first + start) as u64));
            // SAFETY: both have the range's length, and these bytes lie within that.
            unsafe {
                copy.cast::<u8>().add(start).copy_from(pointer(range.start + start), end - start)
            };
        }
        COPIES.with_borrow_mut(|copies| copies.push((copy, range.clone())));
    }
}

extern "C" fn after_fork<const IS_CHILD: bool>() {
    for (copy, Range { start, end }) in ManuallyDrop::into_inner(COPIES.take()) {
        // SAFETY: the copy is this thread's, and a child has no other thread.
        unsafe {
            if !IS_CHILD && !copy.is_null() {
                _ = rustix::mm::munmap(copy, end - start);
            } else if IS_CHILD
                && (copy.is_null()
                    || rustix::mm::mremap_fixed(
                        copy,
                        end - start,
                        end - start,
                        MremapFlags::MAYMOVE,
                        pointer(start),
                    )
                    .is_err())
            {
                crate::error::warn(format_args!("no memory for the variables of a forked child"));
                libc::_exit(1);
            }
        }
    }
}
