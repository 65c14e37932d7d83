//! Images whose sizes are compared with that of `size-empty`.
#![no_std]

/// Makes an image that runs a function and reports the stack that it used.
#[macro_export]
macro_rules! measure {
    ($work:expr) => {
        scoll_firmware_board::entry!(scoll_firmware_board::report_stack($work));

        #[panic_handler]
        fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
            scoll_firmware_board::exit(1)
        }
    };
}
