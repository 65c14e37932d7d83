//! Log lines, for `log` on hosts and `defmt` on firmware. With neither feature they vanish.
//!
//! A line starts with `file:line - function()`. It appears if its level is at most the
//! [verbosity](set_verbosity).

use core::fmt;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// The level of errors, which always appear.
pub const ERROR: u8 = 0;
/// The level of component selection, and of traced calls.
pub const SELECTION: u8 = 10;
/// The level at which each call names its algorithm.
pub const ALGORITHM: u8 = 12;
/// The level of single sends and receives.
pub const PROTOCOL: u8 = 14;

const HAS_SINK: bool = cfg!(any(feature = "log", all(feature = "defmt", target_os = "none")));

static VERBOSITY: AtomicU8 = AtomicU8::new(ERROR);

/// Sets the highest level that appears, for the whole process.
pub fn set_verbosity(level: u8) {
    VERBOSITY.store(level, Relaxed);
}

/// Whether lines of `level` appear.
#[inline]
pub fn enabled(level: u8) -> bool {
    HAS_SINK && level <= VERBOSITY.load(Relaxed)
}

/// Logs a line at a level: `verbose!(SELECTION, "chose {name}")`.
#[macro_export]
macro_rules! verbose {
    ($level:expr, $($format:tt)+) => {
        if $crate::logging::enabled($level) {
            fn here() {}
            let site = (file!(), line!(), ::core::any::type_name_of_val(&here));
            $crate::logging::emit($level, site, format_args!($($format)+));
        }
    };
}

/// Writes a line of the log for [`verbose!`](crate::verbose), from a file, a line and the path of a
/// function.
#[cold]
pub fn emit(level: u8, (file, line, path): (&str, u32, &str), text: fmt::Arguments<'_>) {
    let function = path.rsplit("::").skip(1).find(|name| !name.starts_with('{')).unwrap_or(path);
    let lead = if level == ERROR { "Error: " } else { "" };
    sink(level, format_args!("{lead}{file}:{line} - {function}() {text}"));
}

#[allow(unused_variables, reason = "there may be no sink")]
fn sink(level: u8, line: fmt::Arguments<'_>) {
    #[cfg(feature = "log")]
    log::log!(target: "scoll", if level == ERROR { log::Level::Error } else { log::Level::Info }, "{line}");
    #[cfg(all(feature = "defmt", target_os = "none"))]
    match level {
        ERROR => defmt::error!("{}", defmt::Display2Format(&line)),
        _ => defmt::info!("{}", defmt::Display2Format(&line)),
    }
}
