//! `mps2-an386`, with its CMSDK UART.

const DATA: *mut u32 = 0x4000_4000 as _;
const STATE: *mut u32 = 0x4000_4004 as _;
const CONTROL: *mut u32 = 0x4000_4008 as _;
const BAUD_DIVIDER: *mut u32 = 0x4000_4010 as _;

/// Bits of the state, where they mean that a buffer is full, and of the control, where they enable.
const TRANSMIT: u32 = 1;
const RECEIVE: u32 = 2;

/// The first serial port.
pub struct Uart(());

impl Uart {
    /// Switches it on.
    pub fn open() -> Self {
        // SAFETY: these are the UART's registers, and nothing else uses SysTick.
        let mut timer = unsafe {
            BAUD_DIVIDER.write_volatile(16);
            CONTROL.write_volatile(TRANSMIT | RECEIVE);
            cortex_m::Peripherals::steal().SYST
        };
        // QEMU notices that the UART is on only when something wakes it, as a running timer does.
        timer.set_clock_source(cortex_m::peripheral::syst::SystClkSource::Core);
        timer.set_reload(250_000);
        timer.clear_current();
        timer.enable_counter();
        Self(())
    }

    /// The next byte, if one has come.
    pub fn read(&mut self) -> Option<u8> {
        // SAFETY: these are the UART's registers.
        unsafe { (STATE.read_volatile() & RECEIVE != 0).then(|| DATA.read_volatile() as u8) }
    }

    /// Sends a byte, if there is room.
    pub fn write(&mut self, byte: u8) -> Option<()> {
        // SAFETY: these are the UART's registers.
        unsafe { (STATE.read_volatile() & TRANSMIT == 0).then(|| DATA.write_volatile(byte.into())) }
    }
}

pub(crate) fn stack_pointer() -> usize {
    cortex_m::register::msp::read() as usize
}

#[cortex_m_rt::exception(trampoline = false)]
unsafe fn HardFault() -> ! {
    crate::exit(crate::FAULT)
}
