//! How much memory the process has, and the part that a loop reuses so that handling a message allocates nothing.

pub use eddyline_driver::pool;
pub use eddyline_driver::sys::memory_limit::memory_limit as limit;
pub use eddyline_driver::sys::release_free_memory;
