//! Memory that a loop reuses, so that handling a message allocates nothing.

pub use eddyline_driver::pool;
pub use eddyline_driver::sys::release_free_memory;
