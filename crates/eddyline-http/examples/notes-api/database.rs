//! SQLite on a stage, so that no query blocks a loop and an overloaded database answers 503 at once.

use std::path::PathBuf;

use eddyline::stage::{self, Closures};
use rusqlite::Connection;

use crate::error::Result;

const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS users (id INTEGER PRIMARY KEY, name TEXT UNIQUE NOT NULL, token_hash BLOB UNIQUE NOT NULL);
    CREATE TABLE IF NOT EXISTS notes (
        id INTEGER PRIMARY KEY AUTOINCREMENT, owner INTEGER NOT NULL, text TEXT NOT NULL, tags TEXT NOT NULL,
        file_name TEXT, file BLOB
    );
    CREATE INDEX IF NOT EXISTS notes_by_owner ON notes (owner, id);
";

/// The stage has one thread, which owns the connection, since SQLite lets only one connection write at a time.
pub(crate) struct Database(Closures<Connection>);

impl Database {
    pub(crate) fn open(path: impl Into<PathBuf>) -> rusqlite::Result<Self> {
        let path = path.into();
        let connect = move || Connection::open(&path).and_then(|it| it.execute_batch(SCHEMA).map(|()| it));
        // A file that cannot be used stops the start, rather than failing the first request.
        connect()?;
        let stage = stage::request("database").threads(1..=1);
        Ok(Self(stage.closures_with(move || connect().expect("the database could be opened at the start"))))
    }

    /// Runs `work` on the stage. `held_bytes` is what it owns, which counts against the queue's limit.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        held_bytes: usize,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        Ok(self.0.run_with_holding(held_bytes, work).await??)
    }
}
