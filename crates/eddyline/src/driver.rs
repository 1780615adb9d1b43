//! What does a loop's I/O. Most programs never need this module.
//!
//! - To choose between io_uring and epoll, set [`LoopOptions::backend`](crate::event_loop::LoopOptions::backend).
//! - To test without a kernel, use a [`simulated`] network.
//! - To write a driver of your own, implement [`Driver`] and set
//!   [`LoopOptions::custom_driver`](crate::event_loop::LoopOptions::custom_driver). It can wrap one that [`open`] gives.

pub use eddyline_driver::{
    Address, Backend, Buffer, Clock, Close, Completion, Datagram, Datagrams, Driver, Ecn, FileRegion, Interest,
    Outcome, Output, Route, Segment, Socket, SocketOptions, Token, Transfer, Transmit, UringOptions, open, simulated,
};
