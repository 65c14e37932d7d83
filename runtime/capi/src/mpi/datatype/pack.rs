//! Packing into the program's own buffer, natively or as the portable `external32`.

use scoll_mpi::SpanMut;
use scoll_mpi::buffer::Keep;
use scoll_mpi::datatype::{TypeMap, external};

use crate::mpi::comm::Comm;
use crate::mpi::datatype::Datatype;
use crate::mpi::prelude::*;

/// The next `len` bytes of a packed buffer. The position moves past them.
fn advance<'a, N: Integer>(
    packed: Address,
    size: N,
    position: Out<N>,
    len: usize,
) -> Result<SpanMut<'a>> {
    let (size, start) = (size.count()?, position.get()?.wide());
    ensure!((0..=size as i64).contains(&start), ERR_ARG, "position {start} is outside the buffer");
    let left = size - start as usize;
    ensure!(len <= left, ERR_TRUNCATE, "{len} bytes are needed, and the buffer has {left} left");
    let part = packed.buffer().bytes(size, 1)?.clip(start as usize..start as usize + len);
    position.put(start as usize + len).map(|()| part)
}

pub(crate) fn pack<N: Integer>(
    data: Address,
    count: N,
    datatype: Handle<Datatype>,
    packed: Address,
    size: N,
    position: Out<N>,
    comm: Handle<Comm>,
) -> Result {
    let keep = comm.get().map(|_| Keep::new())?;
    let data = keep.span(data.buffer(), count.count()?, datatype.get()?)?;
    advance(packed, size, position, data.len()).map(|room| room.copy_from(*data))
}

pub(crate) fn unpack<N: Integer>(
    packed: Address,
    size: N,
    position: Out<N>,
    room: Address,
    count: N,
    datatype: Handle<Datatype>,
    comm: Handle<Comm>,
) -> Result {
    let keep = comm.get().map(|_| Keep::new())?;
    let room = keep.span(room.buffer(), count.count()?, datatype.get()?)?;
    advance(packed, size, position, room.len()).map(|data| room.copy_from(*data))
}

pub(crate) fn pack_size<N: Integer>(
    count: N,
    datatype: Handle<Datatype>,
    comm: Handle<Comm>,
    size: Out<N>,
) -> Result {
    size.put(comm.get().and(datatype.get())?.map().packed_size(count.count()?)?)
}

fn external_size(representation: In<u8>, count: impl Integer, map: &TypeMap) -> Result<usize> {
    let is_known = representation.text()? == b"external32";
    ensure!(is_known, ERR_UNSUPPORTED_DATAREP, "the only representation is external32");
    external::size(map, count.count()?)
}

pub(crate) fn pack_external_size(
    representation: In<u8>,
    count: impl Integer,
    datatype: Handle<Datatype>,
    size: Out<impl Integer>,
) -> Result {
    size.put(external_size(representation, count, datatype.get()?.map())?)
}

pub(crate) fn pack_external<N: Integer>(
    representation: In<u8>,
    data: Address,
    count: impl Integer,
    datatype: Handle<Datatype>,
    packed: Address,
    size: N,
    position: Out<N>,
) -> Result {
    let (keep, datatype) = (Keep::new(), datatype.get()?);
    let data = *keep.span(data.buffer(), count.count()?, datatype)?;
    let room =
        advance(packed, size, position, external_size(representation, count, datatype.map())?)?;
    external::encode(datatype.map(), data, room);
    Ok(())
}

pub(crate) fn unpack_external<N: Integer>(
    representation: In<u8>,
    packed: Address,
    size: N,
    position: Out<N>,
    room: Address,
    count: impl Integer,
    datatype: Handle<Datatype>,
) -> Result {
    let (keep, datatype) = (Keep::new(), datatype.get()?);
    let room = keep.span(room.buffer(), count.count()?, datatype)?;
    let data =
        *advance(packed, size, position, external_size(representation, count, datatype.map())?)?;
    external::decode(datatype.map(), data, room);
    Ok(())
}
