//! The collectives: MPI's arguments, turned into a plan that can be run any number of times.

mod neighbor;
mod plan;
mod side;

pub use neighbor::Exchange;
pub use plan::{Arguments, Plan};
pub(crate) use plan::{Epilogue, explain};
pub use scoll_core_types::Collective;
pub use scoll_runtime::Root;
pub use side::{Elements, Ranges, Side, Spacing};
