//! OpenSHMEM's collectives on active sets, over [`OneSided`] memory.
//!
//! They are a framework of their own: [`Table::select`] asks each [`SetComponent`] about a set, and
//! [`Table::run`] makes a [`SetCall`], which blocks.
//!
//! | Component | Priority | Takes |
//! |---|---|---|
//! | `basic` | 75 | every set; it has the named [`Algorithm`]s, which signal through the sync array |
//! | `shared` | 85 | sets that have a [board](SetFacts::board); it reads peers' buffers in place |

mod algorithm;
mod basic;
mod board;
mod call;
mod error;
mod set;
mod shared;
mod signals;
mod slot;
mod table;

pub use algorithm::{Algorithm, Forced};
pub use board::board_bytes;
pub use call::{Buffer, SetCall, SyncArray};
pub use error::SetError;
pub use scoll_core_types::{Atomic, OneSided, Strides, Word, Writers};
pub use set::ActiveSet;
pub use slot::Slot;
pub use table::{SetComponent, SetContext, SetFacts, SetModule, Table};

/// The result of a call on an active set.
pub type Result<T, E = SetError> = core::result::Result<T, E>;

/// What each word of a sync array holds before and after a call.
pub const SYNC_VALUE: i64 = -1;

/// The components that come with the crate.
pub static COMPONENTS: &[&dyn SetComponent] = &[&basic::BASIC, &shared::SHARED];
