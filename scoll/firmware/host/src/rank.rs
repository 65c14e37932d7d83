//! A host process in the offload's job. It has an ordinary team, with the `basic` component.

use std::io::{self, ErrorKind, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytemuck::bytes_of;
use fastrand::Rng;
use scoll::component::{Available, Filter, Threading};
use scoll::kernels::{Combine, Element, Max, Operator, Prod, Sum, builtin};
use scoll::tuned::Rules;
use scoll::{COMPONENTS, Call, Error, Framework, Group, Team, TeamSpec, Workspace};
use scoll_firmware_serial::offload::{ANNOUNCER, RANKS, Request, SCRATCH_BYTES};
use scoll_firmware_serial::{Line, Link};

pub const WRONG_BITS: &str = "does not have the bits of the tree";

struct Socket(UnixStream);

fn moved(result: io::Result<usize>) -> scoll::Result<usize> {
    match result {
        Ok(len @ 1..) => Ok(len),
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Ok(0)
        }
        _ => Err(Error::Invalid("the line to the switch has closed")),
    }
}

impl Line for Socket {
    fn read(&mut self, room: &mut [u8]) -> scoll::Result<usize> {
        moved(self.0.read(room))
    }

    fn write(&mut self, bytes: &[u8]) -> scoll::Result<usize> {
        moved(self.0.write(bytes))
    }
}

fn call(team: &Team<'_>, call: Call<'_>) -> scoll::Result<()> {
    let (mut arena, mut scratch) =
        ([MaybeUninit::uninit(); Workspace::ARENA_BYTES], [0; SCRATCH_BYTES]);
    team.run(call, Workspace { arena: &mut arena, scratch: &mut scratch }, || {
        std::thread::sleep(Duration::from_millis(1));
        Ok(())
    })
}

/// Has the board reduce `count` random values, and compares them with plain arithmetic.
fn check<T: Element, O: Combine<T> + for<'a> Operator<'a, T>>(
    team: &Team<'_>,
    (op, plain): (O, fn(T, T) -> T),
    count: u16,
    random: fn(&mut Rng) -> T,
) -> Result<()> {
    let input = |rank: usize| {
        let mut rng = Rng::with_seed(rank as u64);
        Vec::from_iter((0..count).map(|_| random(&mut rng)))
    };
    let mut vector = input(team.spec().rank);
    call(team, Call::bcast(&mut [Request::allreduce(O::OP, T::TYPE, count)], ANNOUNCER))?;
    call(team, Call::allreduce(&mut vector, op))?;

    let inputs: [_; RANKS - 1] = [1, 2, 3, 4, 5].map(input);
    for (index, found) in vector.iter().enumerate() {
        let [a, b, c, d, e] = inputs.each_ref().map(|input| input[index]);
        // ((0+1)+(2+3))+(4+5), where the board's value changes nothing.
        let expected = plain(plain(a, plain(b, c)), plain(d, e));
        ensure!(
            bytes_of(found) == bytes_of(&expected),
            "element {index} of the {} of {} {WRONG_BITS}",
            O::OP,
            T::TYPE
        );
    }
    Ok(())
}

pub fn run(rank: u8) -> Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.set_nonblocking(true)?;
    let link = Link::<_, 8>::new(Socket(socket), rank);
    let framework = Framework::new(
        Available::find(COMPONENTS, Filter::new("basic"), Threading::default())?,
        Available::find(builtin::COMPONENTS, Filter::default(), Threading::default())?,
        Rules::default(),
    )?;
    let team = &Team::new(
        &framework,
        TeamSpec::new(Group::all(RANKS)?, rank.into(), &link, SCRATCH_BYTES),
    )?;
    for count in [0, 1, 300] {
        check(team, (Sum, |a, b| a + b), count, |rng| (rng.f32() - 0.5) * 1e4)?;
    }
    check(team, (Sum, |a, b| a + b), 70, |rng| (rng.f64() - 0.5) * 1e4)?;
    check(team, (Prod, |a, b| a * b), 70, |rng| rng.f32() + 0.5)?;
    check(team, (Max, i32::max), 70, |rng| rng.i32(..))?;
    call(team, Call::bcast(&mut [Request::STOP], ANNOUNCER))?;
    eprintln!("every result has the bits of the tree");
    Ok(())
}
