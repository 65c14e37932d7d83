//! The transport of tests in which shared memory is to do all the work.
#![allow(unsafe_code)]

use scoll::{Delivery, Error, Header, Pattern, Result, Span, SpanMut, Ticket, Transport};

pub(crate) struct Unplugged;

// SAFETY: it takes no buffer.
unsafe impl Transport for Unplugged {
    unsafe fn post_send(&self, _: usize, _: &Header, _: Span<'_>) -> Result<Option<Ticket>> {
        Err(Error::Invalid("the ring was to do it all"))
    }

    unsafe fn post_receive(&self, _: &Pattern, _: SpanMut<'_>) -> Result<Ticket> {
        Err(Error::Invalid("the ring was to do it all"))
    }

    fn poll(&self, _: Ticket) -> std::task::Poll<Result<Delivery>> {
        unreachable!("it gives no ticket")
    }

    fn cancel(&self, _: Ticket) {}
}
