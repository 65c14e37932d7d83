#![doc = include_str!("../README.md")]

mod bootstrap;
pub mod cpus;
mod endpoint;
mod error;
mod fork;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod health;
mod limits;
mod net;
mod oversubscribed;
mod p2p;
mod process;
mod requests;
mod session;
pub mod settings;
pub mod symmetric;
mod sync;
mod team;
mod wait;

pub use bootstrap::{Store, abort};
pub use error::{Error, Result};
pub use limits::{MAX_RANKS, MAX_RANKS_ON_HOST};
pub use p2p::Traffic;
pub use scoll;
pub use scoll::kernels::{
    And, LogicalAnd, LogicalOr, LogicalXor, Max, MaxLoc, Min, MinLoc, Or, Prod, Sum, Xor,
};
pub use scoll::kernels::{
    Complex, ExactSum, F128, Located, LongDouble, Operator, Pod, UserOp, bf16, f16,
};
pub use scoll::{Call, Root};
pub use session::Session;
#[doc(inline)]
pub use settings::Config;
pub use team::raw;
pub use team::{Failed, InFlight, OwnedRequest, Persistent, Received, Request, Scope, Team};

/// Joins the job that this process was started in, and returns the team of all its ranks.
/// With no launcher, the process is a job of one rank. Dropping the last team leaves the job.
///
/// It reads the `SCOLL_*` settings; [`Config`] sets them from the program, and a [`Session`] can
/// start in other ways.
pub fn init() -> Result<Team> {
    Config::from_env().init()
}

/// Runs `rank` on `size` threads, each with its own world team, and returns their results in rank
/// order. If ranks fail, the error is the one that caused the others. A panic is passed on.
pub fn threads<R: Send>(size: usize, rank: impl Fn(Team) -> Result<R> + Sync) -> Result<Vec<R>> {
    Config::from_env().threads(size, rank)
}
