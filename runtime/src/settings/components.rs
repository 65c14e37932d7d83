//! Gives each session its own values of the components' settings.
//!
//! A component is a static, and so holds one value of each. A session puts its own values there, under
//! a lock, whenever components are asked what they offer.

use std::sync::{Mutex, MutexGuard};

use scoll::component::Setting;

use crate::sync::lock;

/// A setting that some session has written.
struct Written {
    setting: &'static Setting,
    /// The value before any session's, or the one that the program has set itself since.
    default: i32,
    last: i32,
}

static WRITTEN: Mutex<Vec<Written>> = Mutex::new(Vec::new());

/// The sole right to write components' settings.
pub(crate) struct Writer(MutexGuard<'static, Vec<Written>>);

impl Writer {
    pub(super) fn lock() -> Self {
        Self(lock(&WRITTEN))
    }

    fn entry(&mut self, setting: &'static Setting) -> &mut Written {
        let (current, found) =
            (setting.get(), self.0.iter().position(|one| std::ptr::eq(one.setting, setting)));
        let index = found.unwrap_or_else(|| {
            self.0.push(Written { setting, default: current, last: current });
            self.0.len() - 1
        });
        let entry = &mut self.0[index];
        if entry.last != current {
            (entry.default, entry.last) = (current, current);
        }
        entry
    }

    pub(super) fn default(&mut self, setting: &'static Setting) -> i32 {
        self.entry(setting).default
    }

    pub(super) fn write(&mut self, setting: &'static Setting, value: i32) {
        self.entry(setting).last = value;
        setting.set(value);
    }
}
