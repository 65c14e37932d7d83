//! `libmpi_abi.so.1`: the MPI 5 standard ABI. It only translates; `docs/mpi.md` says what it has.
//!
//! Every function's safety contract is the MPI standard's. A panic cannot leave an `extern "C"`
//! function: it ends the process.
#![allow(unsafe_code, non_snake_case)]

mod arguments;
mod collectives;
mod failure;
mod table;
mod world;
