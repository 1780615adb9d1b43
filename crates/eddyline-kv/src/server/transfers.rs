//! The connections of `MIGRATE` to other servers. They are on the executor's loop.

use std::collections::BTreeMap;
use std::time::Duration;

use eddyline::channel::{Backpressure, Limits};
use eddyline::pool::{self, Lease, Pool};
use eddyline::task::JoinHandle;
use eddyline::{Client, Connection, Pipeline, time};

use crate::engine::{Outcome, Target, Transfer};
use crate::error::{Error, Result};
use crate::resp::{ClientCodec, Replies, Value};

/// As in Redis, a connection stays open this long for the next command.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const NOT_CONNECTED: Error = Error::fixed("IOERR error or timeout connecting to the client");
const NO_ANSWER: Error = Error::fixed("IOERR error or timeout reading to target instance");

#[derive(Default)]
pub(super) struct Transfers {
    pools: BTreeMap<Target, Pool<Connection<Replies>>>,
    tasks: Vec<JoinHandle<()>>,
}

impl Transfers {
    /// Carries out a transfer in a task, which ends by calling `report`.
    pub(super) fn start(&mut self, transfer: Transfer, report: impl FnOnce(Outcome) + 'static) {
        self.pools.retain(|_, pool| pool.usage().leased + pool.usage().idle > 0);
        self.tasks.retain(|task| !task.is_finished());
        let pool =
            self.pools.entry(transfer.target.clone()).or_insert_with_key(|target| new_pool(&target.address)).clone();
        self.tasks.push(eddyline::spawn(async move {
            let mut outcome = Outcome::default();
            if let Err(error) = send(&pool, transfer, &mut outcome).await {
                outcome.error.get_or_insert(error);
            }
            report(outcome);
        }));
    }
}

impl Drop for Transfers {
    fn drop(&mut self) {
        self.tasks.drain(..).for_each(JoinHandle::abort);
    }
}

fn new_pool(address: &str) -> Pool<Connection<Replies>> {
    let address = address.to_owned();
    let connect = async move || {
        // The commands are in memory already, and each transfer has a timeout of its own.
        let limits = Limits { max_backlog_bytes: u64::MAX, stall_timeout: Duration::MAX, ..Limits::default() };
        let connection = Client::new().limits(limits).open(&*address, Pipeline::new().then(ClientCodec::new())).await?;
        connection.set_backpressure(Backpressure::KeepReading);
        Ok(connection)
    };
    Pool::new(connect).limits(pool::Limits { idle_timeout: IDLE_TIMEOUT, ..pool::Limits::default() })
}

async fn send(pool: &Pool<Connection<Replies>>, transfer: Transfer, outcome: &mut Outcome) -> Result {
    let mut connection = prepare(pool, &transfer).await?;
    let count = transfer.commands.len();
    // A write that fails shows as a reply that does not come.
    transfer.commands.into_iter().for_each(|command| _ = connection.handle().write(command));
    for _ in 0..count {
        let refusal = next_reply(&mut connection, transfer.timeout).await?.err();
        outcome.accepted.push(refusal.is_none());
        outcome.error = outcome.error.take().or(refusal);
    }
    connection.release();
    Ok(())
}

/// A connection that has logged in and selected the database. No key is sent before, since it could land in another.
async fn prepare(pool: &Pool<Connection<Replies>>, transfer: &Transfer) -> Result<Lease<Connection<Replies>>> {
    let credentials = transfer.target.credentials.iter().map(Vec::as_slice);
    let login = (credentials.len() > 0).then(|| Value::command([&b"AUTH"[..]].into_iter().chain(credentials)));
    let db = transfer.db.to_string();
    let commands: Vec<_> = login.into_iter().chain([Value::command(["SELECT", &db])]).collect();
    'connect: loop {
        let connection = time::timeout(transfer.timeout, pool.acquire()).await;
        let mut connection = connection.ok().and_then(std::result::Result::ok).ok_or(NOT_CONNECTED)?;
        commands.iter().for_each(|command| _ = connection.handle().write(command.clone().into_owned()));
        for _ in &commands {
            match next_reply(&mut connection, transfer.timeout).await {
                // The target may have closed an idle connection a moment ago.
                Err(_) if connection.is_reused() && (connection.peer_has_ended() || connection.error().is_some()) => {
                    continue 'connect;
                }
                reply => reply??,
            }
        }
        return Ok(connection);
    }
}

/// The outer error is that of the connection, and the inner one is the target's refusal.
async fn next_reply(connection: &mut Connection<Replies>, timeout: Duration) -> Result<Result> {
    loop {
        match time::timeout(timeout, connection.read()).await {
            Ok(Ok(Some(Value::Simple(status)))) if *status == *b"OK" => return Ok(Ok(())),
            Ok(Ok(Some(Value::Error(text)))) => {
                return Ok(Err(
                    format!("ERR Target instance replied with error: {}", String::from_utf8_lossy(&text)).into()
                ));
            }
            Err(_) if connection.last_sent() + timeout > time::now() => {}
            _ => return Err(NO_ANSWER),
        }
    }
}
