//! The controllers. Each is a small state machine that is told what happened and never reads a clock.

mod admission;
mod batch_size;
mod pool_size;
mod response_time;

pub(super) use admission::{Load, ServiceTime, predicted_wait, still_in_time};
pub(super) use batch_size::BatchSize;
pub(super) use pool_size::{PoolSize, Sample};
pub(super) use response_time::ResponseTime;
