//! `virt`, with its 16550 UART.

use {riscv as _, riscv_rt as _};

const DATA: *mut u8 = 0x1000_0000 as _;
const LINE_STATUS: *mut u8 = 0x1000_0005 as _;

const DATA_READY: u8 = 1;
const TRANSMITTER_EMPTY: u8 = 1 << 5;

/// The first serial port.
pub struct Uart(());

impl Uart {
    /// Takes it as it is after reset.
    pub fn open() -> Self {
        Self(())
    }

    /// The next byte, if one has come.
    pub fn read(&mut self) -> Option<u8> {
        // SAFETY: these are the UART's registers.
        unsafe { (LINE_STATUS.read_volatile() & DATA_READY != 0).then(|| DATA.read_volatile()) }
    }

    /// Sends a byte, if there is room.
    pub fn write(&mut self, byte: u8) -> Option<()> {
        // SAFETY: these are the UART's registers.
        unsafe {
            (LINE_STATUS.read_volatile() & TRANSMITTER_EMPTY != 0)
                .then(|| DATA.write_volatile(byte))
        }
    }
}

pub(crate) fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: it only copies a register.
    unsafe { core::arch::asm!("mv {}, sp", out(reg) pointer) };
    pointer
}

#[unsafe(export_name = "ExceptionHandler")]
extern "C" fn exception(_: &riscv_rt::TrapFrame) -> ! {
    crate::exit(crate::FAULT)
}
