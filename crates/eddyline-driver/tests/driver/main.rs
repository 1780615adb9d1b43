//! The drivers, tested through the `Driver` trait.

#[macro_use]
mod rig;

mod contract;
mod counting;
mod datagrams;
mod descriptors;
mod kernel;
mod memory;
mod output;
mod process;
mod simulation;
mod spent;
mod uring_refusal;
