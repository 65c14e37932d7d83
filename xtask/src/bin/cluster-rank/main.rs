//! One rank of the jobs that `cargo xtask test-cluster` starts. It panics at a wrong result.

#[path = "../../../../scoll/tests/support/model.rs"]
mod model;
#[path = "../../../../runtime/tests/support/programs.rs"]
#[allow(dead_code, reason = "the launcher checks the errors")]
mod programs;
mod resources;
mod roles;
mod suite;
#[path = "../../../../runtime/tests/symmetric/scenarios.rs"]
mod symmetric;

use clap::Parser;
use scoll_runtime::Result;

#[derive(Parser)]
enum Role {
    /// Checks every collective, and prints the calls, the hosts and the bytes sent each way
    Suite {
        /// The most elements of a call on one rank
        #[arg(default_value_t = 300_001)]
        longest: usize,
    },
    /// Checks every shared-memory algorithm in a team of several domains
    Large,
    /// Runs one random program with one random fault
    Fault { seed: u64 },
    /// Runs random programs for at least this long, and checks that memory and files stay flat
    Soak { seconds: u64 },
    /// Makes collective calls, while the last rank does something else
    Mishap { mishap: roles::Mishap },
    /// The last rank aborts, while the others sleep outside any call
    Abort { code: i32 },
    /// Prints the number of each rank's program
    Applications,
    /// Starts several sessions
    Sessions {
        /// Starts one more when all have ended
        #[arg(long)]
        again: bool,
    },
    /// Prints the median seconds of several long allreduces
    Bandwidth { bytes: usize },
    /// Broadcasts one byte more than 2 GiB
    Huge,
    /// Makes many barriers, and checks that waiting takes little CPU time
    Crowd,
    /// Talks to its two neighbours, and prints the most memory and files that any rank has
    Census,
    /// Checks the symmetric heap and active sets, and prints the way to the last rank
    Symmetric { longest: usize },
}

fn main() -> Result<()> {
    let (role, world) = (Role::parse(), scoll_runtime::init()?);
    match role {
        Role::Suite { longest } => suite::run(&world, longest)?,
        Role::Large => suite::large(&world)?,
        Role::Fault { seed } => {
            let fault = programs::Fault::new(seed, world.size());
            if !programs::run(&world, seed, Some(fault), roles::kill_self)? {
                return Ok(());
            }
        }
        Role::Soak { seconds } => resources::soak(&world, seconds)?,
        Role::Mishap { mishap } => return roles::mishap(world, mishap),
        Role::Bandwidth { bytes } => roles::bandwidth(&world, bytes)?,
        Role::Symmetric { longest } => {
            let way = symmetric::run(&world, longest)?;
            if world.rank() == 0 {
                println!("{way}");
            }
        }
        Role::Abort { code } => roles::abort(&world, code)?,
        Role::Applications => {
            let (own, mut all) =
                (world.application_number().unwrap_or(usize::MAX), vec![0; world.size()]);
            world.allgather_into(&[own], &mut all)?;
            if world.rank() == 0 {
                println!("{all:?}");
            }
        }
        Role::Sessions { again } => return roles::sessions(world, again),
        Role::Huge => roles::huge(&world)?,
        Role::Crowd => roles::crowd(&world)?,
        Role::Census => resources::census(&world)?,
    }
    world.finalize()
}
