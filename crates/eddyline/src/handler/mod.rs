//! Ready-made handlers that fit any link.

mod idle;

pub use self::idle::{IdleEvents, IdleTimeout};
