//! The collectives, and `MPI_Reduce_local`.

use std::ffi::{c_int, c_void};

use scoll_core_types::Collective::{self, *};
use scoll_core_types::SpanMut;
use scoll_runtime::{Call, Error};

use crate::arguments::{self, Buffer, Handle, element, reduction};
use crate::failure::{Result, guard};
use crate::table::COMM_SELF;
use crate::world::team;

const UNUSED: Buffer = Buffer(std::ptr::null(), 0, 0);

/// Translates any collective with equal blocks. A buffer that the standard says is ignored is not
/// looked at.
///
/// # Safety
/// The standard's rules for the call.
#[inline(always)]
unsafe fn run(
    collective: Collective,
    send: Buffer,
    receive: Buffer,
    op: Handle,
    root: c_int,
    comm: Handle,
) -> Result {
    // SAFETY: the caller's promise, here and for each buffer below.
    let team = unsafe { team(comm) }?;
    let root = arguments::root(root)?;
    let is_root = team.rank() == root;
    // The blocks in each buffer, if it is used.
    let (one, all) = (Some(1), Some(team.size()));
    let (sent, received) = match collective {
        Barrier => (None, None),
        Bcast => (None, one),
        Reduce => (one, one.filter(|_| is_root)),
        Gather => (one, all.filter(|_| is_root)),
        Scatter => (all.filter(|_| is_root), one),
        Allgather => (one, all),
        Alltoall => (all, all),
        ReduceScatterBlock => (all, one),
        _ => (one, one),
    };
    let unit = if collective.is_reduction() { element(receive.2)?.size() } else { 1 };
    let mut front = None;
    // SAFETY: as above. A scatter in place never writes its buffer.
    let call = unsafe {
        let call = |buffer| Call::untyped(collective, unit, buffer);
        match (sent, received) {
            (Some(blocks), _) if collective == Scatter && receive.is_in_place() => {
                call(send.output(blocks)?)
            }
            (Some(sent), Some(received)) if send.is_in_place() && collective != Scatter => {
                let buffer = receive.output(sent.max(received))?;
                front = (collective == ReduceScatterBlock).then_some(buffer);
                call(buffer)
            }
            _ => {
                let call = match received {
                    Some(blocks) => call(receive.output(blocks)?),
                    None => call(SpanMut::EMPTY),
                };
                match sent {
                    Some(blocks) => call.with_input(send.input(blocks)?),
                    None => call,
                }
            }
        }
    };
    let call = if collective.is_reduction() {
        call.with_reduction(reduction(op, element(receive.2)?)?)
    } else {
        call
    };
    team.run(call.with_root(root))?;
    if let Some(buffer) = front {
        // scoll leaves the result in the rank's own block, and MPI wants it first.
        let len = buffer.len() / team.size();
        buffer.copy_from(*buffer.clip(team.rank() * len..(team.rank() + 1) * len));
    }
    Ok(())
}

/// Exports functions of the standard's three shapes, each of which may have a root.
macro_rules! export {
    ($($shape:ident $name:ident $collective:ident $($root:ident)?;)*) => {$(export!(@$shape $name $collective $($root)?);)*};
    (@reduction $name:ident $collective:ident $($root:ident)?) => {
        export!(@function $name $collective $($root)?; (send: *const c_void, receive: *mut c_void, count: c_int, datatype: Handle, op: Handle)
            Buffer(send, count, datatype), Buffer(receive, count, datatype), op);
    };
    (@movement $name:ident $collective:ident $($root:ident)?) => {
        export!(@function $name $collective $($root)?; (send: *const c_void, sent: c_int, send_type: Handle, receive: *mut c_void, received: c_int, receive_type: Handle)
            Buffer(send, sent, send_type), Buffer(receive, received, receive_type), 0);
    };
    (@function $name:ident $collective:ident $($root:ident)?; ($($argument:ident: $type:ty),*) $send:expr, $receive:expr, $op:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type,)* $($root: c_int,)? comm: Handle) -> c_int {
            // SAFETY: the standard's rules for the call.
            guard(stringify!($name), || unsafe { run($collective, $send, $receive, $op, 0 $(+ $root)?, comm) })
        }
    };
}

export!(@function MPI_Barrier Barrier; () UNUSED, UNUSED, 0);
export!(@function MPI_Bcast Bcast root; (buffer: *mut c_void, count: c_int, datatype: Handle) UNUSED, Buffer(buffer, count, datatype), 0);
export! {
    reduction MPI_Reduce Reduce root;
    reduction MPI_Allreduce Allreduce;
    reduction MPI_Reduce_scatter_block ReduceScatterBlock;
    reduction MPI_Scan Scan;
    movement MPI_Gather Gather root;
    movement MPI_Scatter Scatter root;
    movement MPI_Allgather Allgather;
    movement MPI_Alltoall Alltoall;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Reduce_local(
    input: *const c_void,
    inout: *mut c_void,
    count: c_int,
    datatype: Handle,
    op: Handle,
) -> c_int {
    guard("MPI_Reduce_local", || {
        // SAFETY: the standard's rules for the call.
        let (team, input, inout) = unsafe {
            (
                team(COMM_SELF)?,
                Buffer(input, count, datatype).input(1)?,
                Buffer(inout, count, datatype).output(1)?,
            )
        };
        let kernel =
            team.kernels().kernel(reduction(op, element(datatype)?)?).map_err(Error::Call)?;
        kernel.apply(input, *inout, inout);
        Ok(())
    })
}
