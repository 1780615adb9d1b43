//! The application that `seda` and `seda-classic` both serve.

use std::time::Duration;

use eddyline_http::{Error, Request, Result};
use rustix::time::{ClockId, clock_gettime};

const MAX_WORK: Duration = Duration::from_secs(10);

/// `/add?a=2&b=3` is `5`.
pub(crate) fn add(request: &Request) -> Result<String> {
    show(i64::checked_add(request.query("a")?, request.query("b")?))
}

/// `/pow?a=2&b=10` is `1024`.
pub(crate) fn pow(request: &Request) -> Result<String> {
    show(i64::checked_pow(request.query("a")?, request.query("b")?))
}

/// `/work?us=500` spends 500 µs of its thread's CPU time.
pub(crate) fn work(request: &Request) -> Result<&'static str> {
    let work = Duration::from_micros(request.query("us")?);
    if work > MAX_WORK {
        return Err(Error::bad_request(format!("one request may ask for {MAX_WORK:?} of work at most")));
    }
    let end = cpu_time() + work;
    while cpu_time() < end {}
    Ok("done")
}

fn show(result: Option<i64>) -> Result<String> {
    result.map(|number| number.to_string()).ok_or_else(|| Error::bad_request("the result does not fit in 64 bits"))
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().expect("a thread's CPU time is not negative")
}
