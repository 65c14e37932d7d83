//! Hints that start a cache line on its way. They never fault, and do nothing on CPUs other than
//! x86-64 and AArch64.
#![allow(unsafe_code)]

macro_rules! hint {
    ($(#[$doc:meta])* $name:ident, $x86:literal, $arm:literal) => {
        $(#[$doc])*
        #[inline(always)]
        #[allow(unused_variables, reason = "other CPUs have no hint")]
        pub fn $name(line: *const u8) {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: a prefetch has no effect that a program can see, whatever its address.
            unsafe {
                core::arch::asm!($x86, in(reg) line.addr(), options(nomem, nostack, preserves_flags));
            }
            #[cfg(target_arch = "aarch64")]
            // SAFETY: a prefetch has no effect that a program can see, whatever its address.
            unsafe {
                core::arch::asm!($arm, in(reg) line.addr(), options(nomem, nostack, preserves_flags));
            }
        }
    };
}

hint!(
/// Asks for a copy of the line.
to_read, "prefetcht0 [{}]", "prfm pldl1keep, [{}]");
hint!(
/// Takes the line from every other core.
to_write, "prefetchw [{}]", "prfm pstl1keep, [{}]");
