//! Stands in for `verbs.rs` in a build without the `verbs` feature. No value of its types exists.

use std::os::fd::BorrowedFd;

use scoll::Span;

use super::socket::Socket;
use super::{Broken, Frame};
use crate::settings::Verbs;

pub(crate) enum Device {}
pub(crate) enum Link {}
pub(crate) enum Registration {}

impl Device {
    pub(crate) fn open(_: &Verbs) -> Result<Self, String> {
        Err("this build of scoll has no verbs: build it with `cargo xtask dist --verbs`, or with \
             the `verbs` feature of scoll-runtime"
            .into())
    }

    pub(crate) fn describe(&self) -> String {
        match *self {}
    }
}

impl Registration {
    pub(crate) fn window(&self) -> (u64, u32) {
        match *self {}
    }
}

impl Link {
    pub(crate) fn new(device: &Device, _: Socket) -> Result<Self, Broken> {
        match *device {}
    }

    pub(crate) fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        match *self {}
    }

    pub(crate) fn stir(&mut self) {}

    pub(crate) fn most_payload(&self) -> usize {
        match *self {}
    }

    pub(crate) fn write(&mut self, _: Frame, _: Span<'_>) -> Result<bool, Broken> {
        match *self {}
    }

    pub(crate) fn read<R>(
        &mut self,
        _: impl FnOnce(Frame, Span<'_>) -> R,
    ) -> Result<Option<R>, Broken> {
        match *self {}
    }

    pub(crate) fn register(&self, _: Span<'static>, _: bool) -> Option<Registration> {
        match *self {}
    }

    pub(crate) fn write_remote(&mut self, _: &Registration, _: (u64, u32)) -> Result<bool, Broken> {
        match *self {}
    }

    pub(crate) fn is_drained(&self) -> bool {
        match *self {}
    }
}
