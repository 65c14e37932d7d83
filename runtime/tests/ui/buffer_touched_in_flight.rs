use scoll_runtime::{Call, Result, Sum, Team};

fn scoped(world: &Team) -> Result<()> {
    let mut buffer = [1, 2];
    world.scope(|scope| {
        let request = scope.start(Call::allreduce(&mut buffer, Sum))?;
        buffer[0] = 3;
        request.wait()
    })
}

fn freed_within_the_scope(world: &Team) -> Result<()> {
    world.scope(|scope| {
        let mut buffer = [1, 2];
        scope.receive(&mut buffer, 0, 0)?;
        Ok(())
    })
}

fn persistent(world: &Team) -> Result<()> {
    let mut call = world.persistent([1, 2], |buffer| Call::allreduce(buffer, Sum))?;
    let in_flight = call.start()?;
    call.buffers()?[0] = 3;
    in_flight.wait().map(drop)
}

fn main() {}
