//! Packing into the program's own buffer, natively or as the portable `external32`.

use scoll_core_types::{ElementType, Span, SpanMut};
use scoll_runtime::scoll::kernels::rare::{Rare, quad_to_x87, x87_to_quad};

use super::basic::Basic;
use super::map::{Parts, TypeMap};
use crate::mpi::buffer::{Keep, bytes};
use crate::mpi::op::Operand;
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
    let part = bytes(packed, size, 1)?.clip(start as usize..start as usize + len);
    position.put(start as usize + len).map(|()| part)
}

fn total(count: impl Integer, size: usize) -> Result<usize> {
    count
        .count()?
        .checked_mul(size)
        .filter(|&len| len <= isize::MAX as usize)
        .ok_or_else(super::map::too_large)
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
    let data = keep.span(data, count.count()?, datatype.get()?)?;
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
    let room = keep.span(room, count.count()?, datatype.get()?)?;
    advance(packed, size, position, room.len()).map(|data| room.copy_from(*data))
}

pub(crate) fn pack_size<N: Integer>(
    count: N,
    datatype: Handle<Datatype>,
    comm: Handle<Comm>,
    size: Out<N>,
) -> Result {
    size.put(total(count, comm.get().and(datatype.get())?.map.size())?)
}

fn external_size(representation: In<u8>, count: impl Integer, map: &TypeMap) -> Result<usize> {
    let is_known = representation.text()? == b"external32";
    ensure!(is_known, ERR_UNSUPPORTED_DATAREP, "the only representation is external32");
    total(count, map.external_size)
}

pub(crate) fn pack_external_size(
    representation: In<u8>,
    count: impl Integer,
    datatype: Handle<Datatype>,
    size: Out<impl Integer>,
) -> Result {
    size.put(external_size(representation, count, &datatype.get()?.map)?)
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
    let mut data = *keep.span(data, count.count()?, datatype)?;
    let mut room =
        advance(packed, size, position, external_size(representation, count, &datatype.map)?)?;
    each_word(&datatype.map, count.count()?, &mut |basic| {
        let native = read(&mut data, basic.width, cfg!(target_endian = "big"));
        write(
            &mut room,
            basic.external_width,
            true,
            if is_x87(basic) { x87_to_quad(native) } else { native },
        );
    });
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
    let mut room = keep.span(room, count.count()?, datatype)?;
    let mut data =
        *advance(packed, size, position, external_size(representation, count, &datatype.map)?)?;
    each_word(&datatype.map, count.count()?, &mut |basic| {
        let external = read(&mut data, basic.external_width, true);
        let native = match basic.operand {
            Some(Operand::Table(ElementType::Long)) => external as i32 as u128,
            _ if is_x87(basic) => quad_to_x87(external),
            _ => external,
        };
        write(&mut room, basic.width, cfg!(target_endian = "big"), native);
    });
    Ok(())
}

fn each_word(map: &TypeMap, count: usize, visit: &mut dyn FnMut(Basic)) {
    for _ in 0..if map.size() == 0 { 0 } else { count } {
        match &map.parts {
            Parts::Basic(basic) => (0..basic.words).for_each(|_| visit(*basic)),
            Parts::Sequence(parts) => {
                parts.iter().for_each(|(count, map)| each_word(map, *count, visit))
            }
        }
    }
}

/// Takes a number of `width` bytes off the front.
fn read(data: &mut Span<'_>, width: usize, is_big_endian: bool) -> u128 {
    let mut word = [0; 16];
    SpanMut::new(&mut word[..width]).copy_from(*data);
    *data = data.clip(width..usize::MAX);
    if is_big_endian {
        word[..width].reverse();
    }
    u128::from_le_bytes(word)
}

fn write(room: &mut SpanMut<'_>, width: usize, is_big_endian: bool, value: u128) {
    let word = &mut value.to_le_bytes()[..width];
    if is_big_endian {
        word.reverse();
    }
    room.copy_from(Span::new(word));
    *room = room.clip(width..usize::MAX);
}

/// In `external32` a `long double` is IEEE binary128.
fn is_x87(basic: Basic) -> bool {
    cfg!(target_arch = "x86_64")
        && matches!(
            basic.operand,
            Some(Operand::Table(ElementType::LongDouble) | Operand::Rare(Rare::LongDoubleComplex))
        )
}
