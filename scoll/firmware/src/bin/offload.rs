//! A reduction offload, as on a smart NIC: the board is rank 0 of a job, and does the combining in
//! the other ranks' allreduce. It links only the two algorithms and four kernels that it names.
#![no_std]
#![no_main]

use core::mem::MaybeUninit;

use scoll::kernels::{Direct, ElementType, Max, Op, Operator, Pod, Prod, Sum};
use scoll::tuned::{Algorithm, allreduces, bcasts};
use scoll::{BareTeam, Call, Error, Group, Result, TeamSpec, Workspace};
use scoll_firmware_board::Uart;
use scoll_firmware_serial::offload::{ANNOUNCER, BOARD, MAX_BYTES, RANKS, Request, SCRATCH_BYTES};
use scoll_firmware_serial::{Line, Link};

scoll_firmware_board::main!(serve);

struct Serial(Uart);

impl Line for Serial {
    fn read(&mut self, room: &mut [u8]) -> Result<usize> {
        Ok(room.iter_mut().map_while(|byte| self.0.read().map(|next| *byte = next)).count())
    }

    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        Ok(bytes.iter().map_while(|&byte| self.0.write(byte)).count())
    }
}

fn run(team: &BareTeam<'_>, algorithm: &'static Algorithm, call: Call<'_>) -> Result<()> {
    let (mut arena, mut scratch) = ([MaybeUninit::uninit(); 2048], [0; SCRATCH_BYTES]);
    let workspace = Workspace { arena: &mut arena, scratch: &mut scratch };
    team.run(algorithm.with_defaults(), call, workspace, || Ok(()))
}

/// Takes part with `count` times the value that changes nothing.
fn combine<T: Pod>(
    team: &BareTeam<'_>,
    op: impl for<'a> Operator<'a, T>,
    neutral: T,
    count: usize,
) -> Result<()> {
    let mut memory = [0u64; MAX_BYTES / 8];
    let long = Error::Capacity { what: "bytes in a vector", limit: MAX_BYTES };
    let vector = bytemuck::cast_slice_mut(&mut memory).get_mut(..count).ok_or(long)?;
    vector.fill(neutral);
    run(team, &allreduces::LINEAR, Call::allreduce(vector, op))
}

fn serve() -> Result<()> {
    let link = Link::<_, 8>::new(Serial(Uart::open()), BOARD);
    let team =
        &BareTeam::new(TeamSpec::new(Group::all(RANKS)?, BOARD.into(), &link, SCRATCH_BYTES))?;
    loop {
        let mut request = [Request::STOP];
        run(team, &bcasts::LINEAR, Call::bcast(&mut request, ANNOUNCER))?;
        let Some((op, element, count)) = request[0].call() else { return Ok(()) };
        match (op, element) {
            (Op::Sum, ElementType::Float) => combine(team, Direct(Sum), -0.0f32, count),
            (Op::Sum, ElementType::Double) => combine(team, Direct(Sum), -0.0f64, count),
            (Op::Prod, ElementType::Float) => combine(team, Direct(Prod), 1.0f32, count),
            (Op::Max, ElementType::Int32) => combine(team, Direct(Max), i32::MIN, count),
            _ => Err(Error::UnsupportedOp { op, element }),
        }?;
        defmt::info!(
            "combined {} x {=str} by {=str} for {} ranks",
            count,
            element.name(),
            op.name(),
            RANKS - 1
        );
    }
}
