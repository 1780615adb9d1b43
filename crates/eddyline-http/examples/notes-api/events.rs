//! Telling a user's open event streams, on any loop, about changes to that user's notes.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use async_channel::Sender;
use eddyline_http::sse::{self, Event};
use eddyline_http::{Request, Response};

use crate::auth;
use crate::error::Result;

/// A stream that falls this far behind is ended. Its client then reconnects, and lists the notes again.
const MAX_WAITING_EVENTS: usize = 256;

#[derive(Default)]
pub(crate) struct Subscribers(Mutex<HashMap<i64, Vec<Sender<Event>>>>);

impl Subscribers {
    pub(crate) fn publish(&self, user: i64, change: &str, note: i64) {
        if let Some(streams) = self.lock().get_mut(&user) {
            streams.retain(|stream| stream.try_send(Event::new(note.to_string()).name(change)).is_ok());
        }
    }

    fn add(&self, user: i64, stream: Sender<Event>) {
        let mut all = self.lock();
        let streams = all.entry(user).or_default();
        streams.retain(|stream| !stream.is_closed());
        streams.push(stream);
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<i64, Vec<Sender<Event>>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) fn subscribe(request: &Request<'_>) -> Result<Response> {
    let (sender, receiver) = async_channel::bounded(MAX_WAITING_EVENTS);
    request.state::<Subscribers>().add(auth::user(request)?, sender);
    Ok(sse::stream(async move |events| {
        while let Ok(event) = receiver.recv().await {
            events.send(event).await?;
        }
        Ok(())
    }))
}
