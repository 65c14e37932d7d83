//! The buffers of buffered sends.

use scoll_mpi::buffered::{Attachment, Scope};

use crate::mpi::comm::{COMM_SELF, Comm};
use crate::mpi::prelude::*;
use crate::mpi::request::Made;
use crate::mpi::request::Request;

fn attach(comm: Handle<Comm>, scope: Scope, address: Address, size: impl Integer) -> Result {
    let size = (!address.is(BUFFER_AUTOMATIC)).then(|| size.count()).transpose()?;
    ensure!(size == Some(0) || !address.is(0), ERR_BUFFER, "the buffer is null");
    comm.get()?
        .attach_buffer(scope, Attachment { address: address.get().expose_provenance(), size })
}

fn detach(comm: Handle<Comm>, scope: Scope, place: Address, size: Out<impl Integer>) -> Result {
    let size = place.store(Address::NULL).and(size.required())?;
    let had = comm.get()?.detach_buffer(scope)?.unwrap_or(Attachment { address: 0, size: None });
    place.store(Address::new(std::ptr::with_exposed_provenance::<u8>(had.address)))?;
    size.put_or_undefined(Some(had.size.unwrap_or(0)))
}

fn start_flush(comm: Handle<Comm>, scope: Scope, made: Made) -> Result {
    let comm = comm.get()?;
    Request::create(comm, made, || scoll_mpi::request::Request::flush(comm, scope).map(Some))
}

pub(crate) fn buffer_attach(address: Address, size: impl Integer) -> Result {
    attach(COMM_SELF, Scope::Process, address, size)
}

pub(crate) fn buffer_detach(address: Address, size: Out<impl Integer>) -> Result {
    detach(COMM_SELF, Scope::Process, address, size)
}

pub(crate) fn buffer_flush() -> Result {
    COMM_SELF.get()?.flush_buffer(Scope::Process)
}

pub(crate) fn buffer_iflush(made: Made) -> Result {
    start_flush(COMM_SELF, Scope::Process, made)
}

pub(crate) fn comm_attach_buffer(
    comm: Handle<Comm>,
    address: Address,
    size: impl Integer,
) -> Result {
    attach(comm, Scope::Comm, address, size)
}

pub(crate) fn comm_detach_buffer(
    comm: Handle<Comm>,
    address: Address,
    size: Out<impl Integer>,
) -> Result {
    detach(comm, Scope::Comm, address, size)
}

pub(crate) fn comm_flush_buffer(comm: Handle<Comm>) -> Result {
    comm.get()?.flush_buffer(Scope::Comm)
}

pub(crate) fn comm_iflush_buffer(comm: Handle<Comm>, made: Made) -> Result {
    start_flush(comm, Scope::Comm, made)
}
