//! A JSON API for notes, with tokens, SQLite on a stage, file uploads and live events.
//!
//! ```text
//! cargo run --release --example notes-api 127.0.0.1:8080 notes.db
//! curl localhost:8080/users --json '{"name": "ada"}'    # gives a token
//! curl localhost:8080/notes --oauth2-bearer $TOKEN --json '{"text": "Buy tea", "tags": ["home"]}'
//! curl 'localhost:8080/notes?tag=home' --oauth2-bearer $TOKEN
//! curl localhost:8080/notes/1/attachment --oauth2-bearer $TOKEN -X PUT -F file=@list.txt
//! curl localhost:8080/events --oauth2-bearer $TOKEN
//! ```
//!
//! Without a second argument the notes are kept in memory. `cargo test --example notes-api` runs its tests.

mod auth;
mod database;
mod error;
mod events;
mod notes;
#[cfg(test)]
mod tests;

use std::time::Duration;

use eddyline::Server;
use eddyline_http::middleware::{Compression, Cors, JsonErrors, RateLimit, RequestId, Timeout, Trace};
use eddyline_http::{Http, Limits, Router};

use crate::database::Database;

/// The longest request, and so the longest attachment.
const MAX_BODY_BYTES: usize = 8 << 20;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().init();
    let mut arguments = std::env::args().skip(1);
    let address = arguments.next().unwrap_or("127.0.0.1:8080".into());
    let database = Database::open(arguments.next().unwrap_or(":memory:".into()))?;

    let http = Http::new(app(database)).limits(Limits { max_body_bytes: MAX_BODY_BYTES, ..Limits::default() });
    Ok(Server::bind(address)?.on_listening(|server| eprintln!("listening on {}", server.address())).run(http)?)
}

fn app(database: Database) -> Router {
    let public = Router::new().layer(RateLimit::new(5, Duration::from_secs(60))).post_async("/users", auth::sign_up);
    let private = Router::new()
        .middleware_async(auth::require_user)
        .get_async("/notes", notes::list)
        .post_async("/notes", notes::create)
        .get_async("/notes/{id}", notes::show)
        .delete_async("/notes/{id}", notes::delete)
        .put_async("/notes/{id}/attachment", notes::attach)
        .get_async("/notes/{id}/attachment", notes::download)
        .get("/events", events::subscribe);

    Router::new()
        .state(database)
        .state(events::Subscribers::default())
        .layer(RequestId)
        .layer(Trace)
        // A browser never adds a bearer token by itself, so no other site can borrow one.
        .layer(Cors::any_origin())
        .layer(Compression::new())
        .layer(JsonErrors)
        .layer(Timeout::new(Duration::from_secs(60)))
        .merge(public)
        .merge(private)
}
