//! Telling a service manager such as systemd how the process's main server is doing.
//!
//! Nothing is sent unless the manager has asked for it through `NOTIFY_SOCKET`.

use std::collections::HashSet;
use std::time::Duration;

use sd_notify::NotifyState;

use super::ServerHandle;
use crate::{event_loop, task, time};

/// The variables through which a manager asks. They are meant for one process, and not for those that it starts.
pub(crate) const VARIABLES: [&str; 2] = ["NOTIFY_SOCKET", "WATCHDOG_USEC"];

/// Says that `server` is ready, and returns once it has said that it is stopping.
pub(crate) async fn report_on(server: &ServerHandle) {
    if let Some(timeout) = sd_notify::watchdog_enabled() {
        task::spawn_background(feed_watchdog(timeout));
    }
    notify(NotifyState::Ready);
    server.no_longer_ready().await;
    notify(NotifyState::Stopping);
}

/// Sends signs of life, except while any loop of the process stays in one turn, so that the manager restarts a server
/// with a stuck worker.
async fn feed_watchdog(timeout: Duration) {
    let mut busy_before = HashSet::new();
    loop {
        let turns = event_loop::all().into_iter().filter_map(|handle| Some((handle.id(), handle.busy_turn()?)));
        let busy: HashSet<_> = turns.collect();
        if busy.is_disjoint(&busy_before) {
            notify(NotifyState::Watchdog);
        }
        busy_before = busy;
        time::sleep(timeout / 4).await;
    }
}

fn notify(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(std::slice::from_ref(&state)) {
        tracing::warn!(%error, "cannot send {state} to the service manager");
    }
}
