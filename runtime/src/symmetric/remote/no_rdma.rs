//! Stands in for `rdma.rs` in a build without the `verbs` feature. No value of its types exists.

use std::io::{BufReader, Result};
use std::sync::Arc;

use scoll::active::Atomic;
use scoll::{Span, SpanMut};

use super::wire::Line;
use crate::endpoint::Endpoint;
use crate::net::verbs::Device;
use crate::symmetric::mapping::Mapping;

pub(super) enum Rdma {}
pub(super) enum Served {}
pub(super) enum Queue {}

impl Rdma {
    pub(super) fn new(device: &Device, _: &Arc<Mapping>, _: &Endpoint) -> Result<Self> {
        match *device {}
    }

    pub(super) fn has_atomics(&self) -> bool {
        match *self {}
    }

    pub(super) fn accept(&self, _: &mut BufReader<Line>) -> Result<Served> {
        match *self {}
    }

    pub(super) fn connect(self: &Arc<Self>, _: &mut Line) -> Result<Queue> {
        match **self {}
    }
}

impl Queue {
    pub(super) fn drain(&mut self) -> Result<()> {
        match *self {}
    }

    pub(super) fn write(&mut self, _: usize, _: Span<'_>) -> Result<()> {
        match *self {}
    }

    pub(super) fn read(&mut self, _: usize, _: SpanMut<'_>) -> Result<()> {
        match *self {}
    }

    pub(super) fn atomic(&mut self, _: usize, _: Atomic) -> Result<u64> {
        match *self {}
    }
}
