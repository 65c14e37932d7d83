//! Buffered sends. Messages are copied to the heap; the attached buffer only limits their total.

use std::sync::Weak;
use std::task::Poll;

use super::Outgoing;
use crate::mpi::buffer::Keep;
use crate::mpi::prelude::*;
use crate::mpi::request::{Job, Made, wait_until};

pub(crate) struct Attached {
    address: Address,
    size: usize,
    /// The sends that may be unfinished, with their bytes, and the sum of those.
    sends: Vec<(Weak<Request>, usize)>,
    used: usize,
}

type Place = Mutex<Option<Attached>>;

/// The buffer of communicators that have none of their own.
static COMMON: Place = Mutex::new(None);

fn is_pending(send: &Weak<Request>) -> bool {
    send.upgrade().is_some_and(|send| send.is_pending())
}

pub(super) fn send(comm: &Arc<Comm>, message: Outgoing<'_>) -> Result {
    let mut place =
        Some(lock(&comm.buffer)).filter(|own| own.is_some()).unwrap_or_else(|| lock(&COMMON));
    let none = || fail!(ERR_BUFFER, "a buffered send needs MPI_Buffer_attach first");
    let (buffer, len) = (place.as_mut().ok_or_else(none)?, message.data.len());
    let size = if buffer.address.is(BUFFER_AUTOMATIC) { usize::MAX } else { buffer.size };
    if len > size - buffer.used || buffer.sends.len() == buffer.sends.capacity() {
        buffer.sends.retain(|(send, _)| is_pending(send));
        buffer.sends.reserve(buffer.sends.len());
        buffer.used = buffer.sends.iter().map(|(_, len)| len).sum();
    }
    let left = size - buffer.used;
    ensure!(
        len <= left,
        ERR_BUFFER,
        "{len} bytes do not fit the {left} left in the attached buffer"
    );
    let keep = Keep::new();
    let job = Job::Messages(Some(message.copied(&keep)?), None);
    let request = Request::started(comm.clone(), &keep, job)?;
    buffer.sends.push((Arc::downgrade(&request), len));
    buffer.used += len;
    request.orphan();
    Ok(())
}

fn attach(place: &Place, address: Address, size: impl Integer) -> Result {
    let mut place = lock(place);
    ensure!(place.is_none(), ERR_BUFFER, "a buffer is attached already");
    let size = if address.is(BUFFER_AUTOMATIC) { 0 } else { size.count()? };
    ensure!(size == 0 || !address.is(0), ERR_BUFFER, "the buffer is null");
    *place = Some(Attached { address, size, sends: Vec::new(), used: 0 });
    Ok(())
}

/// Tells whether the sends that were made until now have finished.
fn flushed(place: &Place) -> impl FnMut() -> bool + use<> {
    let mut sends = lock(place).as_ref().map_or(Vec::new(), |buffer| buffer.sends.clone());
    move || {
        while sends.pop_if(|(send, _)| !is_pending(send)).is_some() {}
        sends.is_empty()
    }
}

fn detach(place: &Place, address: Address, size: Out<impl Integer>) -> Result {
    wait_until(flushed(place))?;
    let mut place = lock(place);
    let (was_at, had) = place.as_ref().map_or((Address::NULL, 0), |it| (it.address, it.size));
    address.store(was_at).and(size.put_or_undefined(Some(had)))?;
    *place = None;
    Ok(())
}

fn start_flush(place: &Place, comm: Handle<Comm>, made: Made) -> Result {
    let mut is_flushed = flushed(place);
    let task = move || if is_flushed() { Poll::Ready(Ok(())) } else { Poll::Pending };
    Request::task(comm.share()?, made, |_| Ok(task))
}

pub(crate) fn buffer_attach(address: Address, size: impl Integer) -> Result {
    attach(&COMMON, address, size)
}

pub(crate) fn buffer_detach(address: Address, size: Out<impl Integer>) -> Result {
    detach(&COMMON, address, size)
}

pub(crate) fn buffer_flush() -> Result {
    wait_until(flushed(&COMMON))
}

pub(crate) fn buffer_iflush(made: Made) -> Result {
    start_flush(&COMMON, COMM_SELF, made)
}

pub(crate) fn comm_attach_buffer(
    comm: Handle<Comm>,
    address: Address,
    size: impl Integer,
) -> Result {
    attach(&comm.get()?.buffer, address, size)
}

pub(crate) fn comm_detach_buffer(
    comm: Handle<Comm>,
    address: Address,
    size: Out<impl Integer>,
) -> Result {
    detach(&comm.get()?.buffer, address, size)
}

pub(crate) fn comm_flush_buffer(comm: Handle<Comm>) -> Result {
    wait_until(flushed(&comm.get()?.buffer))
}

pub(crate) fn comm_iflush_buffer(comm: Handle<Comm>, made: Made) -> Result {
    start_flush(&comm.get()?.buffer, comm, made)
}
