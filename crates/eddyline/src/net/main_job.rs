//! A server as the main job of its process, which signals end.

use std::io;
use std::time::{Duration, Instant};

use futures_lite::{FutureExt, future};

use super::{ServerHandle, service_manager};
use crate::signal::StopSignals;
use crate::stage;

/// Starts a server and runs it until SIGTERM, SIGINT or its shutdown. Then drains it, and the stages.
pub(crate) async fn run_until_signalled(
    start: impl Future<Output = io::Result<ServerHandle>>,
    deadline: Duration,
) -> io::Result<()> {
    let mut signals = StopSignals::new()?;
    let signalled = async {
        signals.first().await;
        Ok(None)
    };
    let Some(server) = async { start.await.map(Some) }.or(signalled).await? else { return Ok(()) };
    // The first signal is caught even during a drain that began otherwise. Only the second ends the process.
    let obey_signal = async {
        let signal = signals.first().await;
        server.wait_out_drain_delay().await;
        match server.settings().on_stop_signal.as_ref().zip(signal) {
            Some((callback, signal)) => (callback.0)(signal),
            None => server.shutdown(),
        }
        future::pending().await
    };
    let drain = async {
        service_manager::report_on(&server).await;
        server.stopping().await;
        tracing::info!(connections = server.connections(), "shutting down");
        let began = Instant::now();
        server.stopped().await;
        began
    };
    let began = obey_signal.or(drain).await;
    if !stage::drain(deadline.saturating_sub(began.elapsed())) {
        tracing::warn!("the shutdown deadline has passed while stages still have jobs");
    }
    server.failure().map_or(Ok(()), |error| Err(error.into()))
}
