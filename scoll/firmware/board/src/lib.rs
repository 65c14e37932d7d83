//! All that the images know of their boards: QEMU's `mps2-an386` (Cortex-M4F) and `virt` (RISC-V).
//! A port to another board replaces this crate.
#![no_std]

#[cfg_attr(target_arch = "arm", path = "mps2.rs")]
#[cfg_attr(target_arch = "riscv32", path = "virt.rs")]
mod machine;
mod stack;

#[cfg(feature = "log")]
use defmt_semihosting as _;
pub use machine::Uart;
pub use semihosting::process::exit;
pub use stack::report_stack;

/// The exit status after a fault of the CPU.
const FAULT: i32 = 3;

/// Runs an expression at reset, and exits with success.
#[macro_export]
macro_rules! entry {
    ($body:expr) => {
        #[unsafe(export_name = "main")]
        extern "C" fn reset() -> ! {
            $body;
            $crate::exit(0)
        }
    };
}

/// Runs a function at reset. Its error or a panic is logged, and makes the exit status 1.
#[cfg(feature = "log")]
#[macro_export]
macro_rules! main {
    ($main:path) => {
        $crate::entry!($main().unwrap_or_else(|error| $crate::fail(&error)));

        #[panic_handler]
        fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
            $crate::fail(info)
        }
    };
}

/// Logs the reason, and exits with status 1.
#[cfg(feature = "log")]
pub fn fail(reason: &dyn core::fmt::Display) -> ! {
    defmt::error!("{}", defmt::Display2Format(reason));
    exit(1)
}
