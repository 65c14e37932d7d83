//! Measures the stack by painting it.

use semihosting::io::{Write, stdout};

const PAINT: u32 = 0xc5a3_9e71;
const PAINTED_WORDS: usize = 16 << 10;

/// Runs `work`, and writes the most stack that it used to the debugger, in four little-endian
/// bytes. Interrupts must be off, as they are after reset.
#[inline(never)]
pub fn report_stack(work: fn()) {
    let top = crate::machine::stack_pointer();
    let word = |depth: usize| (top - 4 * depth) as *mut u32;
    for depth in 1..PAINTED_WORDS {
        // SAFETY: nothing lives below the stack pointer, and the stack is longer than this.
        unsafe { word(depth).write_volatile(PAINT) };
    }
    core::hint::black_box(work)();
    let mut depth = PAINTED_WORDS - 1;
    // SAFETY: as above.
    while depth > 0 && unsafe { word(depth).read_volatile() } == PAINT {
        depth -= 1;
    }
    _ = stdout().and_then(|mut out| out.write(&(4 * depth as u32).to_le_bytes()));
}
