#![doc = include_str!("../README.md")]

mod choice;
mod connection;
mod device;
mod error;
mod memory;
mod queues;

pub use choice::Wanted;
pub use connection::{Connection, Remote, Started};
pub use device::{Device, devices};
pub use error::{Error, NoDevice, Result};
pub use memory::{Access, Registration, Window};
pub use queues::Endpoint;
