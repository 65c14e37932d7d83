//! Copies of memory that other PEs may be reading or writing at the same moment.
//!
//! Safe code can make a put meet a get, and to the compiler a race between plain accesses is
//! undefined. So symmetric memory is reached only by atomics, by the kernel, by devices and by the
//! copies here. A copy that races gets some old bytes and some new.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use scoll::active::Strides;
use scoll::kernels::{ElementType, Kernel, Op, Operands, UserKernel};
use scoll::{Span, SpanMut};

/// Copies as many bytes as both spans have. They may overlap. One aligned word is moved whole, since
/// some PE may wait on it.
#[inline]
pub(super) fn copy(target: SpanMut<'_>, source: Span<'_>) {
    let (to, from, len) =
        (target.as_mut_ptr(), source.as_ptr().cast_mut(), target.len().min(source.len()));
    macro_rules! whole {
        ($atomic:ty) => {
            // SAFETY: both spans have that many bytes and are aligned. A relaxed load of at most a
            // word is allowed on memory that is read-only.
            unsafe {
                let value = <$atomic>::from_ptr(from.cast()).load(Relaxed);
                std::sync::atomic::fence(Acquire);
                <$atomic>::from_ptr(to.cast()).store(value, Release)
            }
        };
    }
    let is_aligned = (to.addr() | from.addr()) & len.wrapping_sub(1) == 0;
    match len {
        0 => {}
        1 => whole!(AtomicU8),
        2 if is_aligned => whole!(AtomicU16),
        4 if is_aligned => whole!(AtomicU32),
        8 if is_aligned => whole!(AtomicU64),
        // SAFETY: both spans have that many bytes.
        _ => unsafe { copy_bytes(to, from, len) },
    }
}

/// [`copy`] for `count` elements that lie apart.
pub(super) fn copy_strided(target: SpanMut<'_>, source: Span<'_>, by: Strides, count: usize) {
    by.elements(target, source, count).for_each(|(to, from)| copy(to, from));
}

/// A `memmove` whose loads and stores count as relaxed atomic ones of single bytes.
///
/// # Safety
/// Both pointers are valid for `len` bytes.
#[cfg(all(any(target_arch = "x86_64", target_arch = "aarch64"), not(miri)))]
#[inline(always)]
unsafe fn copy_bytes(to: *mut u8, from: *const u8, len: usize) {
    unsafe extern "C" fn routine(to: *mut u8, from: *const u8, len: usize) {
        // SAFETY: the caller of `copy_bytes` has promised it.
        let (to, from) = unsafe { (SpanMut::from_raw(to, len), Span::from_raw(from, len)) };
        scoll_shm::copy::from_shared(to, from, len);
    }
    // SAFETY: this is a call by the C convention. The compiler sees only an assembly block, and the
    // machine code behind it moves bytes without looking at them, as atomics on each would.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!(
            "call {}", sym routine, in("rdi") to, in("rsi") from, in("rdx") len, clobber_abi("C")
        );
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!(
            "bl {}", sym routine, in("x0") to, in("x1") from, in("x2") len, clobber_abi("C")
        );
    }
}

/// # Safety
/// Both pointers are valid for `len` bytes.
#[cfg(not(all(any(target_arch = "x86_64", target_arch = "aarch64"), not(miri))))]
unsafe fn copy_bytes(to: *mut u8, from: *const u8, len: usize) {
    for step in 0..len {
        let at = if to.cast_const() < from { step } else { len - 1 - step };
        // SAFETY: the byte lies within both.
        unsafe {
            let byte = AtomicU8::from_ptr(from.add(at).cast_mut()).load(Relaxed);
            AtomicU8::from_ptr(to.add(at)).store(byte, Relaxed);
        }
    }
}

/// Runs a kernel on private copies of its operands, so that they cannot change under it.
pub(super) struct Staged<'a> {
    pub(super) kernel: Kernel<'a>,
    pub(super) row: Option<(Op, ElementType)>,
}

impl UserKernel for Staged<'_> {
    fn element_size(&self) -> usize {
        self.kernel.element_size()
    }

    fn is_commutative(&self) -> bool {
        self.kernel.is_commutative()
    }

    fn stands_for(&self) -> Option<(Op, ElementType)> {
        self.row
    }

    fn apply(&self, operands: &Operands<'_>) {
        const PIECE: usize = 1 << 10;
        let (element, out) = (self.element_size(), operands.out());
        let step = (PIECE / element).max(1) * element;
        let (mut short, mut long) = ([0u8; 2 * PIECE], Vec::new());
        let room = SpanMut::new(short.get_mut(..2 * step).unwrap_or_else(|| {
            long.resize(2 * step, 0);
            &mut long
        }));
        for start in (0..out.len()).step_by(step) {
            let piece = start..out.len().min(start + step);
            let (left, right) = (room.clip(0..piece.len()), room.clip(step..step + piece.len()));
            copy(left, operands.left().clip(piece.clone()));
            copy(right, operands.right().clip(piece.clone()));
            self.kernel.apply(*left, *right, right);
            copy(out.clip(piece), *right);
        }
    }
}
