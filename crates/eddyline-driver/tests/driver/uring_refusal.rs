//! What every crate's tests do where the kernel refuses io_uring, as it does in most containers.

use std::env;
use std::io::{self, Write};
use std::sync::OnceLock;

const SWITCH: &str = "EDDYLINE_REQUIRE_URING";

/// Whether the io_uring tests can run, going by the first `open_ring` that is given.
///
/// # Panics
/// If they cannot and the switch is set, so that a run that was meant to cover io_uring cannot pass without it.
pub(crate) fn can_test_uring<T>(open_ring: impl FnOnce() -> io::Result<T>) -> bool {
    static REFUSAL: OnceLock<Option<io::Error>> = OnceLock::new();
    // Written directly, because the test harness hides what a passing test prints.
    let tell = |error: &io::Error| _ = writeln!(io::stderr(), "the io_uring tests cannot run here: {error}");
    let Some(refusal) = REFUSAL.get_or_init(|| open_ring().inspect_err(tell).err()) else { return true };
    let is_required = env::var_os(SWITCH).is_some_and(|value| !value.is_empty() && value != "0");
    assert!(!is_required, "{SWITCH} is set, but io_uring is refused: {refusal}");
    false
}
