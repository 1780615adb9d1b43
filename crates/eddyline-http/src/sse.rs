//! Server-sent events: a response that stays open and carries messages to a browser's `EventSource`.
//!
//! ```
//! use std::time::Duration;
//! use eddyline_http::{Router, sse};
//!
//! let router = Router::new().get("/ticks", |_| {
//!     sse::stream(async |events| {
//!         for tick in 1.. {
//!             events.send(sse::Event::new(tick.to_string()).name("tick")).await?;
//!             eddyline::time::sleep(Duration::from_secs(1)).await;
//!         }
//!         Ok(())
//!     })
//! });
//! ```

use std::fmt::Write;
use std::time::Duration;

use eddyline::{task, time};
use futures_lite::FutureExt;

use crate::{Body, BodySender, Disconnected, Response};

/// A comment goes out this often. It keeps proxies from closing a quiet stream, and finds out if the client has gone.
const HEARTBEAT: Duration = Duration::from_secs(15);

/// A response whose events come from `produce`, which runs on this loop until it returns, the client goes
/// away or the server stops.
pub fn stream(produce: impl AsyncFnOnce(&Events) -> Result<(), Disconnected> + 'static) -> Response {
    let (sender, body) = Body::endless();
    task::spawn_background(async move {
        let events = Events(sender);
        let heartbeat = async {
            while time::timeout(HEARTBEAT, events.0.disconnected()).await.is_err() {
                events.0.send(":\n\n").await?;
            }
            Err(Disconnected)
        };
        if heartbeat.or(produce(&events)).await.is_ok() {
            events.0.finish();
        }
    });
    Response::typed("content-type: text/event-stream\r\ncache-control: no-cache\r\nx-accel-buffering: no\r\n", body)
}

/// The way to one client.
#[derive(Debug)]
pub struct Events(BodySender);

impl Events {
    /// Sends an event, or a string as the data of one. It waits while the client is behind.
    ///
    /// # Errors
    /// If the client has gone.
    pub async fn send(&self, event: impl Into<Event>) -> Result<(), Disconnected> {
        self.0.send(event.into().0 + "\n").await
    }
}

/// One event. No text given to it can end it early or start another field.
#[derive(Clone, Debug)]
#[must_use]
pub struct Event(String);

impl Event {
    /// An event with this data, which may have several lines.
    pub fn new(data: impl AsRef<str>) -> Self {
        let lines = data.as_ref().split("\r\n").flat_map(|part| part.split(['\r', '\n']));
        lines.fold(Self(String::new()), |event, line| event.field("data", line))
    }

    /// Names the event's type, in place of `message`. Line breaks become spaces.
    pub fn name(self, name: &str) -> Self {
        self.field("event", &name.replace(['\r', '\n'], " "))
    }

    /// Sets what the client sends as `Last-Event-ID` when it reconnects. Line breaks become spaces.
    pub fn id(self, id: &str) -> Self {
        self.field("id", &id.replace(['\r', '\n', '\0'], " "))
    }

    /// Sets how long the client waits before it reconnects.
    pub fn retry(self, delay: Duration) -> Self {
        self.field("retry", &delay.as_millis().to_string())
    }

    fn field(mut self, name: &str, value: &str) -> Self {
        writeln!(self.0, "{name}: {value}").expect("a string takes every write");
        self
    }
}

impl<T: AsRef<str>> From<T> for Event {
    fn from(data: T) -> Self {
        Self::new(data)
    }
}
