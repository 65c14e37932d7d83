//! Compiles the one kernel loop for each instruction set. A value of an [`Isa`] type proves that
//! the CPU has it.
#![allow(unsafe_code)]

use scoll_core_types::{Result, unlikely};

use crate::{Combine, Element, Fallback, KernelFn, Operands};

pub(crate) trait Isa: Copy {
    fn detect() -> Option<Self>;
    fn run<T: Element, O: Combine<T>>(self, operands: &Operands<'_>);

    /// [`run`](Self::run) as a kernel, which leaves short buffers to its fall-back.
    fn kernel<T: Element, O: Combine<T>, L: Least>(self) -> KernelFn;
}

/// A component's setting for the shortest buffer that it takes.
pub(crate) trait Least {
    fn bytes() -> usize;
}

#[inline(always)]
fn run_or_fall_back<T: Element, O: Combine<T>, L: Least>(
    isa: impl Isa,
    operands: &Operands<'_>,
    below: Fallback<'_>,
) {
    if operands.out().len() < L::bytes() {
        unlikely();
        if !below.is_empty() {
            return below.run(operands);
        }
    }
    isa.run::<T, O>(operands)
}

/// What the build targets anyway.
#[derive(Clone, Copy)]
pub(crate) struct Baseline;

impl Isa for Baseline {
    #[inline]
    fn detect() -> Option<Self> {
        Some(Self)
    }

    #[inline]
    fn run<T: Element, O: Combine<T>>(self, operands: &Operands<'_>) {
        operands.map(O::combine);
    }

    fn kernel<T: Element, O: Combine<T>, L: Least>(self) -> KernelFn {
        |operands, below| run_or_fall_back::<T, O, L>(Self, operands, below)
    }
}

macro_rules! isa {
    (
        $name:ident, $target:meta, $features:literal, $present:expr
        $(, short: $short:path)? $(; long: $long:path)?
    ) => {
        #[cfg($target)]
        #[derive(Clone, Copy)]
        pub(crate) struct $name(());

        #[cfg(not($target))]
        pub(crate) type $name = Absent;

        #[cfg($target)]
        impl Isa for $name {
            #[inline]
            fn detect() -> Option<Self> {
                $present.then_some(Self(()))
            }

            #[inline(always)]
            fn run<T: Element, O: Combine<T>>(self, operands: &Operands<'_>) {
                #[target_feature(enable = $features)]
                fn looped<T: Element, O: Combine<T>>(operands: &Operands<'_>) {
                    $({
                        use $long as shortcut;
                        if shortcut::<T, O>(operands) {
                            return;
                        }
                    })?
                    operands.map(O::combine);
                }
                // It keeps the loop out of its caller, which then has no registers to save. The
                // compiler would not heed the attribute on a function with features.
                #[inline(never)]
                fn apart<T: Element, O: Combine<T>>(_: $name, operands: &Operands<'_>) {
                    // SAFETY: there is a proof only if `detect` found these features.
                    unsafe { looped::<T, O>(operands) }
                }
                #[inline]
                #[target_feature(enable = $features)]
                fn vectorised<T: Element, O: Combine<T>>(operands: &Operands<'_>) {
                    $({
                        use $short as shortcut;
                        if shortcut::<T, O>(operands) {
                            return;
                        }
                    })?
                    apart::<T, O>($name(()), operands);
                }
                // SAFETY: `self` exists only if `detect` found these features.
                unsafe { vectorised::<T, O>(operands) }
            }

            // The kernel may make a proof of its own, since `self` was needed to get it.
            fn kernel<T: Element, O: Combine<T>, L: Least>(self) -> KernelFn {
                #[target_feature(enable = $features)]
                fn kernel<T: Element, O: Combine<T>, L: Least>(
                    operands: &Operands<'_>,
                    below: Fallback<'_>,
                ) {
                    run_or_fall_back::<T, O, L>($name(()), operands, below)
                }
                // Only code that has the features may take it for a plain function.
                #[target_feature(enable = $features)]
                fn plain<T: Element, O: Combine<T>, L: Least>() -> KernelFn {
                    kernel::<T, O, L>
                }
                // SAFETY: as for `run`.
                unsafe { plain::<T, O, L>() }
            }
        }
    };
}

#[cfg(target_feature = "sse2")]
cpufeatures::new!(has_avx2, "avx2");
// LLVM takes AVX-512 to imply AVX2 and FMA as well. Rust never fuses on its own.
#[cfg(target_feature = "sse2")]
cpufeatures::new!(has_avx512, "avx2", "fma", "avx512f", "avx512bw", "avx512dq", "avx512vl");

// Targets without vector registers, such as those for operating systems, get none of these.
isa!(
    Avx2,
    target_feature = "sse2",
    "avx2",
    has_avx2::get(),
    short: crate::short::combine;
    long: crate::max_avx2::combine
);
isa!(
    Avx512,
    target_feature = "sse2",
    "avx512f,avx512bw,avx512dq,avx512vl",
    has_avx512::get(),
    short: narrowly;
    long: crate::max_avx512::combine
);
isa!(Neon, all(target_arch = "aarch64", target_feature = "neon"), "neon", true);

/// On some CPUs the wide units slow the clock down, for the program too. So this computes a few vectors
/// with AVX2, and says whether it did.
#[cfg(target_feature = "sse2")]
#[inline]
#[target_feature(enable = "avx2")]
fn narrowly<T: Element, O: Combine<T>>(operands: &Operands<'_>) -> bool {
    const WIDE_FROM: usize = 512;
    let is_short = operands.out().len() < WIDE_FROM;
    if is_short {
        Avx2(()).run::<T, O>(operands);
    }
    is_short
}

/// An instruction set of another architecture.
#[derive(Clone, Copy)]
pub(crate) enum Absent {}

impl Isa for Absent {
    #[inline]
    fn detect() -> Option<Self> {
        None
    }

    fn run<T: Element, O: Combine<T>>(self, _: &Operands<'_>) {
        match self {}
    }

    fn kernel<T: Element, O: Combine<T>, L: Least>(self) -> KernelFn {
        match self {}
    }
}

pub(crate) fn run_widest<T: Element, O: Combine<T>>(operands: &Operands<'_>) {
    if let Some(isa) = Avx512::detect() {
        isa.run::<T, O>(operands);
    } else if let Some(isa) = Avx2::detect() {
        isa.run::<T, O>(operands);
    } else {
        // On AArch64 the baseline has NEON.
        Baseline.run::<T, O>(operands);
    }
}

/// The 2-buffer form: `inout[i] = input[i] op inout[i]`, with the widest vectors of this CPU.
#[inline]
pub fn reduce<T: Element, O: Combine<T>>(input: &[T], inout: &mut [T], _op: O) -> Result<()> {
    run_widest::<T, O>(&Operands::two(input, inout)?);
    Ok(())
}

/// The 3-buffer form: `out[i] = left[i] op right[i]`, with the widest vectors of this CPU.
#[inline]
pub fn reduce_into<T: Element, O: Combine<T>>(
    left: &[T],
    right: &[T],
    out: &mut [T],
    _op: O,
) -> Result<()> {
    run_widest::<T, O>(&Operands::three(left, right, out)?);
    Ok(())
}
